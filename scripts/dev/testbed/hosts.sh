# shellcheck shell=bash disable=SC2034 # the scripts that include this file use its variables
# Jobs and faults on the hosts of a test bed: netns-bed's for TCP, or rxe-vm's for verbs. Outside
# both, there is one host and no rail. Include common.sh first. Waiting starts no process, nor does
# a cut in the guest, where that can take a second.

PATH=$PATH:/usr/sbin:/sbin
job=$(mktemp -d) # out.RANK and err.RANK of the current job
trap 'rm -rf "$job"' EXIT
mkfifo "$job/never"
exec {never}<>"$job/never"
pids=() statuses=() jobs_started=0

# ---- The bed
#   name_parts HOST RAIL        sets the NIC's name in Muster and in the kernel, and its switch port
#   use_rails COUNT             confines later jobs to the first rails
#   limit_rails COUNT RATE      bounds what their NICs send; not in the guest
#   cut_rail HOST RAIL KIND     and repair_rail likewise; netns-bed describes the kinds
#   become_host HOST COMMAND... replaces this shell

if [[ -n ${NETNS_BED_HOSTS-} ]]; then
    root_host=10.77.0.1
    name_parts() { nic=rail$2 interface=rail$2 port=h$1r$2; }
    use_rails() {
        local rail
        NCCL_SOCKET_IFNAME='=rail0'
        for ((rail = 1; rail < $1; rail++)); do NCCL_SOCKET_IFNAME+=,rail$rail; done
        export NCCL_SOCKET_IFNAME
    }
    limit_rails() {
        local host rail
        for ((host = 0; host < NETNS_BED_HOSTS; host++)); do
            for ((rail = 0; rail < $1; rail++)); do netns-bed limit "$host" "$rail" "$2"; done
        done
    }
    cut_rail() { netns-bed cut "$@"; }
    repair_rail() { netns-bed repair "$1" "$2"; }
    become_host() { NCCL_IB_DISABLE=1 exec netns-bed on "$@"; }
elif [[ -z ${RXE_VM-} ]]; then
    root_host=127.0.0.1
    become_host() { exec "${@:2}"; }
else
    root_host=127.0.0.1 sides=(a b)
    name_parts() { nic=rxe_${sides[$1]}$2 interface=${sides[$1]}$2 port=sw_${sides[$1]}$2; }
    use_rails() { if (($1 == 1)); then only_rail=0; else only_rail=''; fi; }
    exec {to_ip}> >(exec ip -batch - >&2) {to_tc}> >(exec tc -batch - >&2)
    switch_rail() { # down|up add|del HOST RAIL KIND
        case $5 in
        down) echo "link set ${sides[$3]}$4 $1" >&"$to_ip" ;;
        cable) echo "link set sw_${sides[$3]}$4 $1" >&"$to_ip" ;;
        drop) echo "link set br$4 $1" >&"$to_ip" ;;
        drop-in) echo "qdisc $2 dev sw_${sides[$3]}$4 root netem loss 100%" >&"$to_tc" ;;
        loss) echo "qdisc $2 dev sw_${sides[$3]}$4 root netem loss 40%" >&"$to_tc" ;;
        mtu | drop-data)
            local -A mtus=([mtu]=1500 [drop-data]=68)
            [[ $1 == down ]] || mtus[$5]=4200
            echo "link set sw_${sides[$3]}$4 mtu ${mtus[$5]}" >&"$to_ip"
            ;;
        esac
    }
    cut_rail() { switch_rail down add "$@"; }
    repair_rail() { switch_rail up del "$@"; }
    become_host() {
        NCCL_HOSTID=host$1 NCCL_IB_HCA=rxe_${sides[$1]}${only_rail-} NCCL_SOCKET_IFNAME=lo \
            exec "${@:2}"
    }
fi

# count_bytes HOST RAIL...: sets `bytes` to what the switches have passed to and from those NICs.
count_bytes() {
    local rail nic interface port table words
    read -rd '' table </proc/net/dev || true
    bytes=0
    for rail in "${@:2}"; do
        name_parts "$1" "$rail"
        [[ $table =~ $port:([0-9\ ]+) ]] || fail "the bed has no port $port"
        read -ra words <<<"${BASH_REMATCH[1]}"
        bytes=$((bytes + words[0] + words[8]))
    done
}

# ---- Waiting

pause() {
    read -r -t "$1" -u "$never" _ || true
}

# await SECONDS COMMAND...: until it succeeds. Fails with 1 when the time is up, or with 2 as soon
# as the job has ended.
await() {
    local deadline=$((${EPOCHREALTIME/./} + $1 * 1000000))
    until "${@:2}"; do
        ! job_has_ended || { "${@:2}" && return || return 2; }
        ((${EPOCHREALTIME/./} < deadline)) || return 1
        pause 0.02
    done
}

# carries_data HOST RAIL...: more passes now than probes and handshakes could account for.
carries_data() {
    local bytes before
    count_bytes "$@"
    before=$bytes
    pause 0.04
    count_bytes "$@"
    ((bytes - before >= 32768))
}

# ---- Jobs

# start_job SHAPE COMMAND...: a process for each rank. The shape 2,1 puts two on host 0 and one on
# host 1.
start_job() {
    local counts host rank=0 ranks=$((${1//,/+})) i
    IFS=, read -ra counts <<<"$1"
    pids=() statuses=() jobs_started=$((jobs_started + 1))
    for ((i = 0; i < ranks; i++)); do : >"$job/out.$i" 2>"$job/err.$i"; done
    for host in "${!counts[@]}"; do
        for ((i = 0; i < counts[host]; i++, rank++)); do
            RANK=$rank WORLD_SIZE=$ranks NCCL_COMM_ID=$root_host:$((20000 + jobs_started)) \
                MUSTER_JOB_TOKEN=a-token-for-this-bed MUSTER_DEVICE=cpu \
                become_host "$host" "${@:2}" >>"$job/out.$rank" 2>>"$job/err.$rank" &
            pids+=($!)
        done
    done
}

has_printed_a_row() {
    local line
    while read -r line; do [[ $line != [0-9]* ]] || return 0; done <"$job/out.0"
    return 1
}

# Not by `kill -0`, which also finds zombies: once a `read -t` has expired before it could sleep, as
# on a busy machine, bash 5.2 reaps no child until it waits for one.
job_has_ended() {
    local pid stat
    for pid in "${pids[@]}"; do
        read -r stat 2>/dev/null <"/proc/$pid/stat" || continue
        [[ ${stat##*) } == Z* ]] || return 1
    done
}

# finish_job SECONDS: kills what is left after that long, and sets `statuses`.
finish_job() {
    local pid status
    await "$1" job_has_ended || kill -KILL "${pids[@]}" 2>/dev/null || true
    for pid in "${pids[@]}"; do
        status=0
        wait "$pid" 2>/dev/null || status=$?
        statuses+=("$status")
    done
}

# ---- Failovers as they happen, for a job with NCCL_DEBUG=WARN and NCCL_DEBUG_FILE=$job/log.%p

# Sets `losses` and `returns` to the numbers of rails that all ranks have lost and taken back.
count_failovers() {
    local pid line
    losses=0 returns=0
    for pid in "${pids[@]}"; do
        [[ -e $job/log.$pid ]] || continue
        while read -r line; do
            case $line in
            *' lost: '* | *' unreachable: '*) losses=$((losses + 1)) ;;
            *' restored: '*) returns=$((returns + 1)) ;;
            esac
        done <"$job/log.$pid"
    done
}

has_more_losses_than() {
    count_failovers
    ((losses > $1))
}

has_all_rails() {
    count_failovers
    ((losses == returns))
}
