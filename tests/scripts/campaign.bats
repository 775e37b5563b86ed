#!/usr/bin/env bats
# scripts/campaign and scripts/bench-rails. The suites slow_hosts and rdma_campaign make real cuts.
# shellcheck disable=SC2016,SC2154 # the inner shells expand their variables; support.bash sets others

setup() {
    load support
}

@test "the campaigns and the rails are judged rightly" {
    PYTHONPATH=$scripts python3 "$BATS_TEST_DIRNAME/judges_test.py"
}

@test "a saved campaign with late failovers fails, unless it is untimed" {
    run "$scripts/campaign" --report "$scripts/../results/cuts-verbs.csv"
    expect 1 "MISSED by" "FAILED: 100 of 100"
    run "$scripts/campaign" --report "$scripts/../results/cuts-verbs.csv" --untimed
    expect 0 "MISSED by" "passed: 100 of 100"
}

@test "any text that a job prints arrives as JSON, but for lines with paths" {
    run bash -c '. "$0/lib/common.sh"; . "$0/dev/testbed/hosts.sh"; . "$0/dev/testbed/json.sh"
        start_job 2 sh -c "printf \"%s\n\" \"# \$0\" row; printf \"%s\n\" \"\$0\" $job >&2; exit 3" "$1"
        finish_job 60
        begin_object && put_job && put_file results "$job/none" && end_object' "$scripts" 'a\"b, & *'
    text='"a\\\"b, & *"'
    expect 0 "{\"statuses\":[3,3],\"comments\":[\"# ${text:1}],\"stderr\":[[$text],[$text]],\"results\":null}"
}

@test "the campaign and the rails' benchmark refuse what they cannot use" {
    echo hello >"$work/other"
    for script in campaign bench-rails; do
        for file in "$work/other" "$scripts/../results/all-cpu.csv" /bin/sh; do
            run "$scripts/$script" --report "$file"
            expect 2 "was not saved by $script"
        done
        run "$scripts/$script" --prebuilt "$work"
        expect 2 "there is no program"
        run "$scripts/$script" --output
        expect 2 "--output: expected one argument"
    done
    run "$scripts/campaign" --transport pigeon
    expect 2 "--transport: invalid choice"
    run "$scripts/campaign" --cuts 0
    expect 2 "--cuts: must be a whole number"
    run "$scripts/bench-rails" --parts rails,
    expect 2 "--parts: takes"
}

# Runs the campaign over the fake PyTorch and the fake NCCL, with the real plug-in and muster.
campaign_on_nccl() {
    local build=${BUILDDIR:-$scripts/../build}
    [[ -e $build/mocks/libfake_nccl.so ]] || skip "needs make tests"
    fake nvidia-cuda-mps-control ''
    MUSTER_NCCL_LIB='' FAKE_NCCL=$(realpath "$build/mocks/libfake_nccl.so") \
        PYTHONPATH=$BATS_TEST_DIRNAME/fake_torch run "$scripts/campaign" --nccl \
        --prebuilt "${programs:-$build}" --output "$work/nccl.csv" --untimed "$@"
}

@test "the campaign on NCCL makes its faults, and keeps only the wrong runs" {
    campaign_on_nccl --faults 2 --healthy 1 --stall 2
    expect 0 "passed: 3 of 3" "healthy, with a pause"
    [[ $(ls "$work") != *nccl-runs* ]]

    programs=$work/programs
    mkdir "$programs"
    cp "${BUILDDIR:-$scripts/../build}/libnccl-profiler-muster.so" "$programs"
    fake muster 'until [[ -e ${*: -1}/../fault ]]; do sleep 0.05; done
        echo "{\"stragglers\": [], \"causes\": [{\"kinds\": [\"stuck\"], \"ranks\": [0], \"in_doubt\": false, \"text\": \"it is stuck\"}]}"; exit 1'
    mv "$work/bin/muster" "$programs"
    campaign_on_nccl --faults 1
    expect 1 "FAILED: 0 of 1" "muster analyze said: it is stuck" "wrong runs are in $work/nccl-runs-"
    ls "$work"/nccl-runs-*/1/records-seen/*.flight "$work"/nccl-runs-*/1/rank-7.log
}
