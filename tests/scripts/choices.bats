#!/usr/bin/env bats
# scripts/bench-choices, over a fake engine.
# shellcheck disable=SC2154 # support.bash sets variables

load support

# LL takes 10 us and 1 more for each KiB, and the others 20. The engine leaves LL above $SWITCH.
setup() {
    fake nvidia-smi 'echo Fake'
    fake alltoall_perf ''
    # shellcheck disable=SC2016 # the fake expands them
    fake mpirun '[[ -z ${BROKEN-} ]] || exit 1
        [[ $* =~ -e\ ([0-9]+).*-J\ (.*) ]]
        last=${BASH_REMATCH[1]} file=${BASH_REMATCH[2]} rows=() IFS=,
        for noise in 900 0 -5; do
            for ((size = 8; size <= last; size *= 2)); do
                protocol=$NCCL_PROTO time=20
                [[ -n $protocol ]] || { ((size <= SWITCH)) && protocol=LL || protocol=Simple; }
                [[ $protocol != LL ]] || time=$((10 + size / 1024))
                half="{\"time\": $((time + noise)), \"nwrong\": 0}"
                rows+=("{\"size\": $size, \"out_of_place\": $half, \"in_place\": $half,
                    \"muster\": {\"out_of_place\": {\"method\": \"one-shot/$protocol\"}}}")
            done
        done
        echo "{\"muster\": {\"status\": \"passed\", \"config\": {\"ranks\": 2}},
            \"results\": [${rows[*]}]}" >"$file"'
}

choices() {
    run env "$@" "$scripts/bench-choices" --prebuilt "$work/bin" --benchmark alltoall --ranks 2 \
        --runs 3 --output "$work/runs"
}

@test "a choice is judged against the median of the best other method" {
    choices SWITCH=8192
    expect 0 "met alltoall, 2 ranks, plain: at worst 0.90" "2 met, 0 missed"
    choices SWITCH=16384
    expect 1 "at worst 1.30 of another method's time (16384 B, one-shot/LL against one-shot/Simple)"
}

@test "a run that fails gives no verdict on the choices" {
    choices BROKEN=1
    expect 3 "FAILED, it exited with status 1: alltoall_perf with 2 ranks"
}
