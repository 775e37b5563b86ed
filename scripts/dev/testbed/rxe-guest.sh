# shellcheck shell=dash
# What scripts/rxe-vm's guest does under BusyBox, once it has its modules.

mount_files() {
    mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 host /host
    mount -t tmpfs changes /changes
    mkdir /changes/upper /changes/work
    mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work root /root
    cd /root || exit
    mount -t proc proc proc
    mount -t sysfs sys sys
    mount -t devtmpfs dev dev
    mkdir dev/shm dev/pts
    mount -t tmpfs shm dev/shm
    mount -t devpts pts dev/pts
    mount -t tmpfs run run
    ln -s /proc/self/fd dev/fd
    ln -s fd/0 dev/stdin
    ln -s fd/1 dev/stdout
    ln -s fd/2 dev/stderr
}

describe_rails() {
    echo "link set lo up"
    for rail in 0 1; do
        echo "link add br$rail up type bridge"
        for host in a:1 b:2; do
            nic=${host%:*}$rail
            echo "link add $nic mtu 4200 type veth peer name sw_$nic mtu 4200"
            echo "link set sw_$nic master br$rail up"
            echo "address add 10.0.$rail.${host#*:}/24 dev $nic"
            echo "link set $nic up"
        done
    done
}

mount_files
hostname localhost
ulimit -l unlimited
export HOME=/run PATH=/usr/sbin:/usr/bin:/sbin:/bin RXE_VM=1

# All four addresses are local. Soft-RoCE routes by its own interface, so its packets do cross the
# switch, but the far end has to accept them and answer ARP.
echo 1 >proc/sys/net/ipv4/conf/all/accept_local
echo 1 >proc/sys/net/ipv4/conf/all/arp_ignore
describe_rails | chroot . /bin/ip -batch -
for nic in a0 a1 b0 b1; do
    echo "link add rxe_$nic type rxe netdev $nic"
done | chroot . /usr/bin/rdma -b -

# A PID namespace ends whatever the command leaves running, so that its output ends too.
cp /io/command run/command
{
    status=0
    chroot . /usr/bin/unshare --pid --fork /bin/bash /run/command </root/dev/null 2>&1 || status=$?
    echo "$status" >/io/status
} | cat >"$(echo dev/vport*p1)"
