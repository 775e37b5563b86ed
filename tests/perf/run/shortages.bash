# shellcheck shell=bash
# shortages.bash [OPTION...]: runs a benchmark again and again, and makes another call for a resource
# fail in each run (tests/mocks/shortage.c). $BUILD is the folder of the programs.
#
# The process that meets the failure must exit 3 and name the limit, and nobody may blame another
# rank. A run may also pass, if its output is the usual one or says what it had to do without.
#
#   -p COUNT    processes (1)
#   -g COUNT    ranks in each (1)
#   -H          each process is a host of its own
#   -v PROCESS  where the calls fail (0)
#   -k KINDS    of calls ("allocation mapping descriptor thread")
#   -l          every later call fails too
#   -d DEPTH    only the first call from each chain of DEPTH callers fails (0: every call)
#   -s STEP     only every STEP-th of those (1)
#   -b COMMAND  the benchmark and its options (all_reduce_perf)
set -euo pipefail
. "$(dirname "$0")/../../../scripts/lib/common.sh"

processes=1 threads=1 hosts='' victim=0 kinds='allocation mapping descriptor thread' lasting=''
depth=0 step=1 benchmark=(all_reduce_perf)
while getopts p:g:Hv:k:ld:s:b: option; do
    case $option in
    p) processes=$OPTARG ;;
    g) threads=$OPTARG ;;
    H) hosts=yes ;;
    v) victim=$OPTARG ;;
    k) kinds=$OPTARG ;;
    l) lasting=+ ;;
    d) depth=$OPTARG ;;
    s) step=$OPTARG ;;
    b) read -ra benchmark <<<"$OPTARG" ;;
    *) exit 2 ;;
    esac
done

workers=6 # a run that fails mostly sleeps
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkfifo "$work/never"
exec {never}<>"$work/never"

# A message can name only a limit that is set. This one is too high to matter.
[[ $(ulimit -v) != unlimited ]] || ulimit -v $((1 << 40))
declare -A options=([allocation]=v [mapping]=v [descriptor]=n [thread]=v)
blame=$'(^|\n)cause|is gone|are gone|frozen|out of reach|firewall|Failover|stalled|does not answer'

# start PROCESS KIND NUMBER, in the folder $run.
start() {
    export MUSTER_RECORD_DIR=$run/records NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1
    if ((processes > 1)); then
        export RANK=$1 WORLD_SIZE=$processes MUSTER_JOB_TOKEN=$run
        export NCCL_COMM_ID=127.$(($$ / 256 % 256)).$(($$ % 256)).$((worker + 2)):19999
    fi
    [[ -z $hosts ]] || export NCCL_HOSTID=host$1
    (($1 != victim)) || export LD_PRELOAD=$BUILD/mocks/libshortage.so \
        MOCK_SHORTAGE="$2 $3 $lasting" MOCK_SHORTAGE_LOG=$run/log MOCK_SHORTAGE_DEPTH=$depth
    exec "$BUILD/${benchmark[0]}" --device cpu -g "$threads" -b 1K -e 1K -n 1 -w 0 \
        "${benchmark[@]:1}" >"$run/out.$1" 2>"$run/err.$1"
}

# ends_within TICKS PID...; a tick is 10 ms.
ends_within() {
    local tick
    for ((tick = 0; tick < $1; tick++)); do
        kill -0 "${@:2}" 2>/dev/null || return 0
        read -r -t 0.01 -u "$never" _ || true
    done
    return 1
}

# run_job KIND NUMBER: sets `statuses`. A process that fails before it has met the others cannot
# tell them, so they get the signal that a launcher would send.
run_job() {
    local pids=() process pid status
    statuses=() run=$work/$1.$2
    mkdir "$run"
    for ((process = 0; process < processes; process++)); do
        (cd "$run" && start "$process" "$@") &
        pids+=($!)
    done
    ends_within 2000 "${pids[victim]}" || kill -KILL "${pids[victim]}"
    ends_within 100 "${pids[@]}" || [[ -s $run/out.0 ]] || kill -TERM "${pids[@]}" 2>/dev/null || true
    ends_within 1000 "${pids[@]}" || kill -KILL "${pids[@]}" 2>/dev/null || true
    for pid in "${pids[@]}"; do
        status=0
        wait "$pid" 2>/dev/null || status=$?
        statuses+=("$status")
    done
}

# The output's comments, less the figures and the lines that depend on timing.
comments() {
    local line
    while read -r line; do
        [[ $line != '#'* || $line == '# Straggler'* || $line == *'memory usage'* ]] || echo "${line//[0-9 ]/}"
    done <"$run/out.0"
}

# find_fault KIND: prints what is wrong with the run, if anything.
find_fault() {
    local limit="\`ulimit -${options[$1]}\` is" process said
    if [[ ${statuses[*]} =~ ^(0 )*0$ ]]; then
        [[ $(comments) == "$usual" || $(<"$run/out.0") == *"$limit"* ]] ||
            echo "it passes with other output, and does not say why"
        return
    fi
    [[ ${statuses[*]} =~ ^(3 )*3$ ]] || echo "the exit statuses are ${statuses[*]}"
    [[ $(<"$run/err.$victim") == *"$limit"* ]] || echo "it does not name the limit"
    for ((process = 0; process < processes; process++)); do
        said=$(<"$run/err.$process")$(<"$run/out.$process")
        # Where the process could not tell the others, they can only say that it has left.
        ((process == victim)) || [[ ! $said =~ "rank "([0-9]+)" "\([^\)]*\)" is gone" ]] ||
            ((BASH_REMATCH[1] != victim && BASH_REMATCH[1] / threads != victim)) ||
            said=${said/"${BASH_REMATCH[0]}"/}
        [[ ! $said =~ $blame ]] || echo "process $process blames something else"
    done
}

show_run() {
    local words
    echo "FAIL: $*"
    [[ -s $run/log ]] && read -ra words <"$run/log" && echo "${words[*]}" &&
        addr2line -fspe "$BUILD/${benchmark[0]}" "${words[@]:2}" </dev/null
    diff <(echo "$usual") <(comments) | grep '^>' || true
    head -n 5 "$run"/err.*
}

worker=0 usual='' runs=()
for kind in $kinds; do
    run_job "$kind" 0
    [[ ${statuses[*]} =~ ^(0 )*0$ ]] || fail "$(show_run "the run without a failure")"
    usual=$(comments)
    read -r _ calls <"$run/log"
    ((calls > 0)) || fail "the benchmark made no call of the kind $kind"
    for ((number = 1 + (step / 2) % calls; number <= calls; number += step)); do
        runs+=("$kind $number")
    done
done

for ((worker = 0; worker < workers; worker++)); do
    for ((i = worker; i < ${#runs[@]}; i += workers)); do
        read -r kind number <<<"${runs[i]}"
        run_job "$kind" "$number"
        fault=$(find_fault "$kind")
        [[ -z $fault ]] || show_run "$kind $number: ${fault//$'\n'/; }"
        echo "exit ${statuses[victim]}" >>"$work/statuses"
        rm -r "$run"
    done >"$work/faults.$worker" &
done
wait

cat "$work"/faults.*
faults=$(cat "$work"/faults.* | grep -c '^FAIL') || true
echo "$(wc -l <"$work/statuses") of ${#runs[@]} runs were made, $(grep -c 'exit 3' "$work/statuses")" \
    "exited 3, and $faults were wrong"
((faults == 0 && $(wc -l <"$work/statuses") == ${#runs[@]}))
