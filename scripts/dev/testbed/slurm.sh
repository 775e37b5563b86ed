# shellcheck shell=bash disable=SC2154 # netns-bed sets the variables
# Slurm in the bed of netns-bed: slurmctld beside the hosts, and a slurmd on each host.

slurm_conf=/run/slurm/slurm.conf

# A slurmd that runs as root sets its jobs' groups, which the bed's user namespace does not allow.
# So Slurm and its users are the user `daemon` of an inner namespace.
as_slurm_user=(env "SLURM_CONF=$slurm_conf" unshare --map-user=daemon --map-group=daemon)

# As on a cluster, the hosts' names and Slurm's traffic are on a management network.
add_management_network() {
    local host
    ip link add management up type bridge mcast_snooping 0
    ip address add 10.78.0.254/24 dev management
    printf '127.0.0.1 localhost\n10.78.0.254 login %s\n' "$HOSTNAME" >/run/hosts
    for ((host = 0; host < NETNS_BED_HOSTS; host++)); do
        ip link add "h${host}m" master management up type veth peer name admin netns "host$host"
        printf '%s\n' "address add 10.78.0.$((host + 1))/24 dev admin" 'link set admin up' |
            ip -netns "host$host" -batch -
        echo "10.78.0.$((host + 1)) host$host" >>/run/hosts
    done
}

# The bed is closed to the outside, so Slurm needs no authentication.
write_slurm_conf() {
    printf '%s\n' ClusterName=bed "SlurmctldHost=${HOSTNAME%%.*}(10.78.0.254)" SlurmUser=daemon \
        SlurmdUser=daemon AuthType=auth/none CredType=cred/none ProctrackType=proctrack/linuxproc \
        TaskPlugin=task/none MpiDefault=none MailProg=/bin/true SlurmdParameters=config_overrides \
        MessageTimeout=5 SlurmdTimeout=30 SchedulerParameters=sched_interval=1 \
        StateSaveLocation=/run/slurm SlurmdSpoolDir=/run/slurm/%n \
        SlurmctldPidFile=/run/slurm/slurmctld.pid SlurmdPidFile=/run/slurm/%n.pid \
        SlurmctldLogFile=/run/slurm/slurmctld.log SlurmdLogFile=/run/slurm/%n.log \
        "NodeName=host[0-$((NETNS_BED_HOSTS - 1))] CPUs=1" \
        'PartitionName=all Nodes=ALL Default=YES State=UP' "$@" >"$slurm_conf"
    # The hosts have no cgroups. Nothing here uses them, and version 1 does not look for them.
    echo CgroupPlugin=cgroup/v1 >/run/slurm/cgroup.conf
    [[ ! -e /run/topology.conf ]] || {
        echo TopologyPlugin=topology/tree >>"$slurm_conf"
        cp /run/topology.conf /run/slurm/
    }
}

start_slurm() {
    local host try program
    for program in slurmctld slurmd srun; do have "$program" || skip "$program is not installed"; done
    mkdir /run/slurm
    add_management_network
    write_slurm_conf "$@"
    "${as_slurm_user[@]}" slurmctld -i || fail "slurmctld does not start: $(tail /run/slurm/*.log)"
    for ((host = 0; host < NETNS_BED_HOSTS; host++)); do
        mkdir "/run/slurm/host$host"
        (on "$host" "${as_slurm_user[@]}" slurmd) ||
            fail "slurmd does not start: $(tail "/run/slurm/host$host.log")"
    done
    for ((try = 0; try < 300; try++)); do
        [[ $("${as_slurm_user[@]}" sinfo --noheader --format=%t | sort -u) == *unk* ]] || return 0
        sleep 0.1
    done
    fail "the nodes have not registered with slurmctld: $(tail -n 3 /run/slurm/*.log)"
}
