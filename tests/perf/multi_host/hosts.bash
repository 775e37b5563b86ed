# shellcheck shell=bash disable=SC2317 # the scenes are called by name
# hosts.bash SCENARIO: what an operator sees of a job on several hosts. hosts_test.c runs each scenario
# inside scripts/netns-bed, with the programs on the PATH.
set -euo pipefail
. "$(dirname "$0")/../../../scripts/lib/common.sh"
. "$root/scripts/dev/testbed/hosts.sh"

export NCCL_IB_TIMEOUT=16
too_short=75

give_up() {
    complain "$@"
    tail -n 40 "$job/out.0" "$job"/err.* >&2
    exit 1
}

# ---- Acting

start_short_job() {
    start_job "$1" all_reduce_perf -b 8 -e 8 -n 1 -J "$job/results.json" "${@:2}"
}

start_traffic() {
    NCCL_DEBUG=WARN NCCL_DEBUG_FILE=$job/log.%p start_job "$1" all_reduce_perf -b 256K -e 256K \
        -d double -n 8 --soak "$soak" -J "$job/results.json" "${@:2}"
    soon has_printed_a_row
}

# soon COMMAND...: if the job ends first, the scenario is played again with a longer one.
soon() {
    await 30 "$@" && return
    (($? == 2)) || give_up "waited in vain for: $*"
    finish_job 0
    [[ ${statuses[0]} != [01] ]] || exit "$too_short"
    give_up "the job ended with ${statuses[*]} before: $*"
}

# lose HOST RAIL KIND
lose() {
    soon carries_data "$1" "$2"
    count_failovers
    cut_rail "$@"
    soon has_more_losses_than "$losses"
}

# ---- Checking

# ends_with STATUS [SECONDS]
ends_with() {
    finish_job "${2:-90}"
    [[ ${statuses[*]} =~ ^($1 )*$1$ ]] || give_up "the ranks exited with ${statuses[*]}, not $1"
}

# shows FILE PATTERN...
shows() {
    local pattern
    for pattern in "${@:2}"; do
        grep -qE -- "$pattern" "$job/$1" || give_up "$1 has no line like: $pattern"
    done
}

saved() {
    [[ $(jq "$1" "$job/results.json") == true ]] ||
        give_up "not true of the JSON: $1; $(jq -c 'del(.results, .env)' "$job/results.json")"
}

# In place, some benchmarks have nothing to check.
is_verified() {
    shows out.0 '^# Out of bounds values : 0 OK' "^# Links between the $1 hosts use TCP"
    awk '!/^#/ && NF { rows++; wrong += $9 != "0" || ($13 != "0" && $13 != "N/A") }
        END { exit !rows || wrong }' "$job/out.0" || give_up "a row is wrong or unchecked"
}

has_no_failover() {
    ! grep -q Failover "$job"/{out,err}.* || give_up "there is a failover"
    saved '.muster.failovers == []'
}

# all_say STATUS PATTERN
all_say() {
    local rank
    ends_with "$1"
    for rank in "${!pids[@]}"; do shows "err.$rank" "$2"; done
    ! grep -q '^cause' "$job"/err.* || give_up "a rank is blamed"
}

# ---- Scenes

every_benchmark() {
    local name
    for name in all_reduce all_gather reduce_scatter broadcast reduce alltoall alltoallv gather \
        scatter sendrecv hypercube; do
        start_job "$1" "${name}_perf" -b 64 -e 256K -f 64 -d int64 -r 2 -n 2
        ends_with 0
        is_verified "$NETNS_BED_HOSTS"
    done
}

every_benchmark_is_right_on_even_hosts() { every_benchmark 2,2; }
every_benchmark_is_right_on_uneven_hosts() { every_benchmark 1,2,1; }

every_rail_carries_a_share() {
    local shape rail before=() sent
    for shape in 1,1 3,3; do
        for rail in 0 1 2; do count_bytes 0 "$rail" && before[rail]=$bytes; done
        start_job "$shape" all_reduce_perf -b 4M -e 4M -d double -n 4
        ends_with 0
        for rail in 0 1 2; do count_bytes 0 "$rail" && sent[rail]=$((bytes - before[rail])); done
        for rail in 0 1 2; do
            ((10 * sent[rail] > sent[0] + sent[1] + sent[2])) ||
                give_up "on hosts of $shape ranks, the rails carried ${sent[*]} bytes"
        done
    done
}

# each_nic_carried COUNT BYTES RANKS: in every operation and each direction, for that many ranks.
each_nic_carried() {
    saved "all(.results[].muster | .out_of_place, .in_place; .time_us as \$us | .nics | length == $1
        and all(.[]; .sent_bytes == $2 and .received_bytes == $2 and .ranks == $3
            and (.send_bw * \$us * 1000 / $2 - 1 | fabs) < 0.001 and .receive_bw == .send_bw))"
}

# A chunk has four slots of 32 KiB. The switch counts both directions of at least four operations.
rings_load_every_nic_equally() {
    local shape ranks each before
    export NCCL_BUFFSIZE=131072
    for shape in 2,2 2,2,2 4,4; do
        ranks=$((${shape//,/+})) each=$(((ranks - 1) << 17))
        rm -f "$job/results.json"
        count_bytes 1 1 && before=$bytes
        NCCL_ALGO=Ring start_job "$shape" all_reduce_perf -b $((ranks << 17)) -e $((ranks << 17)) \
            -d double -n 1 -w 0 -J "$job/results.json"
        ends_with 0
        shows out.0 '^# Method: rail-rings/Simple' '^# Out of bounds values : 0 OK'
        each_nic_carried $((${#shape} + 1)) "$each" $((${shape%%,*} / 2))
        count_bytes 1 1
        ((bytes - before >= 8 * each)) || give_up "the switch saw $((bytes - before)) bytes"
    done
}

# Sent directly, a shard arrives by the NIC of the sender's rail, which is another rank's own NIC.
a_two_phase_alltoall_keeps_to_the_rails() {
    local sweep=(alltoall_perf -b 3M -e 3M -d double -n 2 -w 0 -J "$job/results.json")
    NCCL_ALGO=alltoall:hierarchical start_job 2,2,2 "${sweep[@]}"
    ends_with 0
    is_verified 3
    shows out.0 '^# Method: hierarchical/Simple'
    each_nic_carried 6 $((2 << 20)) 1
    rm "$job/results.json"
    NCCL_PXN_DISABLE=1 NCCL_ALGO=alltoall:hierarchical start_job 2,2,2 "${sweep[@]}"
    ends_with 0
    shows out.0 '^# alltoall sends directly, because NCCL_PXN_DISABLE'
    each_nic_carried 6 $((2 << 20)) 2
}

a_stalled_rank_is_named_under_rings_and_two_phases() {
    local name
    for name in all_reduce alltoall; do
        MUSTER_FAULT=stall:4:3 NCCL_ALGO='Ring;alltoall:hierarchical' \
            start_job 2,2,2 "${name}_perf" -b 3M -e 3M -d double -T 3 -J "$job/results.json"
        ends_with 3
        saved '[.muster.causes[] | [.kind, .ranks]] == [["stuck", [4]]]'
        rm "$job/results.json"
    done
}

# The failover would come after -T, so the diagnosis of the stall must find the link.
a_dead_link_is_named_under_rings_and_two_phases() {
    local name
    for name in all_reduce alltoall; do
        NCCL_IB_TIMEOUT=22 NCCL_ALGO='Ring;alltoall:hierarchical' \
            start_job 2,2,2 "${name}_perf" -b 3M -e 3M -d double -n 1 -w 0 -T 4 --soak 60 \
            -J "$job/results.json"
        soon has_printed_a_row
        cut_rail 2 1 drop
        ends_with 3
        repair_rail 2 1
        saved '[.muster.causes[] | [.kind, .ranks, .nic]] == [["link", [5], "rail1"]]'
        rm "$job/results.json"
    done
}

the_log_shows_links_rings_and_trees() {
    NCCL_DEBUG=INFO start_job 2,2 all_reduce_perf -b 1M -e 1M -d double -n 1
    ends_with 0
    is_verified 2
    shows out.0 'link 0-1 uses shared memory' 'link 0-2: connected by TCP' \
        'link 0-2: rail rail0-rail0 sends and receives' 'Ring order: 0 1 \| 2 3$' \
        'Rail 0 tree 0: parent none, children 2'
    shows out.3 'link 3-1: connected by TCP' 'link 3-1: rail rail1-rail1 sends and receives' \
        'Ring: 2 -> 3 -> 0' 'Rail 1 tree 0: parent 1, children none'
}

a_failover_is_told_and_fails_the_run() {
    start_traffic 1,1
    lose 1 1 cable
    soon carries_data 1 0
    ends_with 1
    is_verified 2
    shows out.0 '^# Failover: rail lost from rank 1 \(host1 rail1\) to rank 0 .*: port down;' \
        '^# Test failure: .*--allow_degraded'
    saved '.muster.status == "failed" and (.errors | length) == 1 and any(.muster.failovers[];
        [.event, .rank, .nic, .cause, .degrades] == ["lost", 1, "rail1", "port down", true])'
}

an_allowed_failover_is_still_told_and_the_repaired_rail_carries_data() {
    start_traffic 2,1 --allow_degraded
    lose 0 1 drop
    repair_rail 0 1 drop
    soon has_all_rails
    soon carries_data 0 1
    ends_with 0
    is_verified 2
    shows out.0 '^# Failover: rail lost .*rail1.*no answer' '^# Failover: rail restored .*rail1'
    saved '.errors == [] and ([.muster.failovers[].event] | unique) == ["lost", "restored"]'
}

rails_fail_one_after_another_down_to_the_last() {
    start_traffic 1,2
    lose 0 3 down
    lose 1 1 drop-out
    lose 1 2 cable
    soon carries_data 0 0
    ends_with 1
    is_verified 2
    saved '([.muster.failovers[].nic] | unique) == ["rail1", "rail2", "rail3"]'
}

# The ranks meet over the rail with the wrong MTU.
rails_that_are_faulty_from_the_start_are_named_by_a_short_run() {
    cut_rail 1 0 mtu
    cut_rail 1 1 drop-data-out
    cut_rail 0 2 down
    start_short_job 1,1
    ends_with 1
    is_verified 2
    shows out.0 '^# Failover: rail unreachable .*rail0.*a wrong MTU' \
        '^# Failover: rail unreachable .*rail1.*no reply' \
        'should be a rail cannot be used: at host0, rail2 is switched off$'
    saved '([.muster.failovers[] | [.event, .nic]] | unique)
        == [["unreachable", "rail0"], ["unreachable", "rail1"]]'
}

# Only host 0 can see this, and the ranks' connection to rank 0 uses the rail too.
a_rail_that_stops_carrying_data_one_way_is_left() {
    soak=$((soak + 4)) start_traffic 1,1
    lose 1 0 drop-data-in
    ends_with 1
    is_verified 2
    saved '([.muster.failovers[] | [.event, .nic]] | unique) == [["lost", "rail0"]]'
}

a_short_outage_of_all_rails_is_survived() {
    NCCL_IB_TIMEOUT=18 start_traffic 1,1 --allow_degraded
    lose 1 1 down
    cut_rail 1 0 down
    pause 1.5
    repair_rail 1 0 down
    ends_with 0
    is_verified 2
    saved 'any(.muster.failovers[]; .event == "restored" and .nic == "rail0")'
}

# is_down DEGRADES NIC RANKS
is_down() {
    saved "[.muster.fallbacks[] | select(.kind == \"port_down\") | [.degrades, .nic, .ranks]]
        == [[$1, \"$2\", $3]]"
    rm "$job/results.json"
}

an_unplugged_interface_is_told_from_an_unused_one() {
    local host
    for host in 0 1 2; do netns-bed on "$host" ip link add spare up type veth peer name spare1; done
    start_short_job 1,1,1
    ends_with 0
    ! grep -q 'network interface' "$job/out.0" || give_up "an unused port is named"
    rm "$job/results.json"
    NCCL_SOCKET_IFNAME=rail,absent,spare start_short_job 1,1
    ends_with 1
    is_down true spare '[0, 1]'

    # Without its address, only the other hosts show what it is for. One of them is too few.
    netns-bed on 1 sh -c 'ip link set rail1 down; ip address flush dev rail1'
    start_short_job 1,1,1
    ends_with 1
    is_down true rail1 '[1]'
    start_short_job 1,1
    ends_with 0
    shows out.0 'may be meant as a rail is not used: at host1, rail1 is switched off$'
    is_down false rail1 '[1]'
}

links_names_an_interface_that_is_down_on_few_or_on_most_hosts() {
    netns-bed on 1 ip link set rail1 down
    start_job 1,1,1 muster links --device cpu --quick -g 1
    ends_with 1
    shows out.0 'host1 rail1 is down or missing'
    ! grep -q 'RDMA could not' "$job/out.0" || give_up "RDMA is blamed"
    netns-bed on 2 ip link set rail1 down
    netns-bed on 0 ip link set rail1 down
    NCCL_SOCKET_IFNAME='=rail0,rail1' start_job 1,1,1 muster links --device cpu --quick -g 1
    ends_with '[13]'
    shows out.0 'should be a rail cannot be used.*Check its cables'
    ! grep -q 'RDMA could not' "$job/out.0" || give_up "RDMA is blamed"
}

a_container_bridge_as_the_only_interface_is_named_by_both_ranks() {
    local host
    for host in 0 1; do
        netns-bed on "$host" sh -c 'ip link add docker0 up type veth peer name x; ip link set x up
            ip address add 172.17.0.1/16 dev docker0
            until ip link show docker0 | grep -q "state UP"; do sleep 0.02; done'
    done
    # shellcheck disable=SC2016
    local on_rank=(sh -c '[ $RANK != $0 ] || export NCCL_SOCKET_IFNAME=docker0; exec all_reduce_perf')
    start_job 1,1 "${on_rank[@]}" 1
    all_say 3 'between rank 0 \(rail0,rail1.*\) and rank 1 \(docker0\) has no rail, .*NCCL_SOCKET_IFNAME'
    start_job 1,1 "${on_rank[@]}" 0
    all_say 3 'offers the address that this host has on docker0: set NCCL_SOCKET_IFNAME'
}

# No RDMA device has that name, also on a machine that has some.
settings_that_ask_for_absent_rdma_are_named() {
    local without=(env -u NCCL_IB_DISABLE NCCL_IB_HCA=absent0 all_reduce_perf -b 8 -e 8 -n 1)
    start_job 1,1 "${without[@]}"
    ends_with 1
    shows out.0 'use TCP, because NCCL_IB_HCA=absent0 is set, but '
    NCCL_NET=ib start_job 1,1 "${without[@]}"
    all_say 3 'NCCL_NET=IB requires RDMA, but rank 0 on host0 cannot use it, because '
    NCCL_NET=IB start_short_job 1,1
    all_say 3 'NCCL_NET=IB requires RDMA, .*because NCCL_IB_DISABLE=1'
    NCCL_NET=SOCKET start_job 1,1 "${without[@]}"
    ends_with 0
    shows out.0 'use TCP, because NCCL_NET=Socket$'
}

without_a_rail_the_link_is_named() {
    soak=60 start_traffic 1,1 --allow_degraded
    lose 0 1 down
    cut_rail 0 0 down
    ends_with 3
    shows err.0 'link between rank 0 and rank 1 has no rail left: .*rail0-rail0: port down' \
        'rail1-rail1: port down'
    shows err.1 'rank 0'
    saved '.muster.status != "passed" and any(.errors[]; contains("no rail left"))'
    saved 'any(.muster.causes[]; .kind == "no_rail" and .nic == "rail0,rail1" and .ranks == [0])'
}

without_bonding_a_lost_rail_ends_the_job() {
    NCCL_NET_PLUGIN=none soak=60 start_traffic 1,1 --allow_degraded
    cut_rail 1 1 down
    ends_with 3
    shows err.0 'link between rank . and rank . .*NCCL_NET_PLUGIN=none.*rail1-rail1: port down'
}

a_killed_peer_is_no_failover() {
    soak=60 start_traffic 1,1,1
    kill -KILL "${pids[1]}"
    finish_job 30
    [[ ${statuses[*]} == '3 137 3' ]] || give_up "the ranks exited with ${statuses[*]}"
    shows err.0 'rank 1 .*is gone'
    saved '[.muster.causes[] | [.kind, .ranks]] == [["died", [1]]]'
    has_no_failover
}

# For six periods, which is twice what a silent rail is given.
a_stopped_peer_is_no_failover() {
    start_traffic 1,1
    kill -STOP "${pids[1]}" || exit "$too_short"
    pause 1.6
    kill -CONT "${pids[1]}" || exit "$too_short"
    ends_with 0
    is_verified 2
    has_no_failover
}

a_slow_link_is_named() {
    netns-bed limit 1 1 20mbit
    start_job 1,1,1 all_reduce_perf -b 2M -e 2M -d double -n 2 -w 0 --trace "$job/trace.json" \
        -J "$job/results.json"
    ends_with 0
    shows out.0 '^# Straggler: the link from rank 1 \(host1, .*NIC rail1, to .* is slow'
    saved '[.muster.stragglers[] | [.kind, .ranks, .nic, .value > 4]] == [["link", [1], "rail1", true]]'
    # Where the clocks are aligned, no rank ends an all_reduce before the others have begun it.
    [[ $(jq '[.traceEvents[] | select(.ph == "X")] | group_by(.args.number)
        | all(.[]; (map(.ts) | max) < (map(.ts + .dur) | min))' "$job/trace.json") == true ]] ||
        give_up "the clocks of the trace are not aligned"
    [[ $(jq '[.traceEvents[] | select(.cat == "nic") | [.pid, .name]] | unique | length' \
        "$job/trace.json") == 6 ]] || give_up "the trace lacks a NIC"
}

# stray_at HOST: from the other host, some connections to each of its ports, which then stay open.
stray_at() {
    local ports
    ports=$(netns-bed on "$1" ss -Hltn | awk '{ sub(/.*:/, "", $4); print $4 }' | sort -u)
    [[ -n $ports ]] || exit "$too_short"
    # shellcheck disable=SC2016,SC2086
    become_host $((1 - $1)) bash -c 'trap "" PIPE
        for port in "${@:3}"; do
            for words in "" "GET / HTTP/1.0\r\n\r\n" "\377\377\377\377%4000s" x "" "" "" ""; do
                exec {stray}<>"/dev/tcp/$1/$port" || exit
                printf "$words" >&"$stray"
            done
        done
        : >"$2" && exec sleep 100' - "$(netns-bed address "$1" 0)" "$job/strays.$1" $ports &
    soon test -e "$job/strays.$1"
}

# A rail is connected again while the strays still wait at the listener.
strays_disturb_nothing() {
    start_traffic 2,1 --allow_degraded
    stray_at 0
    stray_at 1
    lose 1 1 down
    repair_rail 1 1 down
    soon has_all_rails
    soon carries_data 1 1
    ends_with 0
    is_verified 2
    saved 'all(.muster.failovers[]; .nic == "rail1")'
}

# With rare probes, since those of all 64 would keep two cores busy.
sixty_four_processes() {
    local shape name
    shape=$(yes $((64 / NETNS_BED_HOSTS)) | head -n "$NETNS_BED_HOSTS" | paste -sd,) || true
    for name in all_reduce alltoall; do
        NCCL_IB_TIMEOUT=22 start_job "$shape" "${name}_perf" -b 64K -e 64K -d int64 -n 1 -w 0
        ends_with 0 260
        is_verified "$NETNS_BED_HOSTS"
        shows out.0 '^#  Rank 63 '
    done
}

eight_hosts_of_eight_processes_pass() { sixty_four_processes; }
sixty_four_hosts_pass() { sixty_four_processes; }

# The shell ignores failures within a command whose status is tested, but not within a job.
for soak in 2 8 32; do
    "$1" &
    wait $! && exit
    status=$?
    ((status == too_short)) || exit "$status"
    rm -f "$job"/strays.* "$job/results.json"
    for ((host = 0; host < NETNS_BED_HOSTS; host++)); do
        for ((rail = 0; rail < NETNS_BED_RAILS; rail++)); do repair_rail "$host" "$rail"; done
    done
done
give_up "even a run of $soak s ended too early"
