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
