#!/usr/bin/env bats
# How scripts/test counts, over a Criterion program whose outcomes are known.
# shellcheck disable=SC2016,SC2154 # the fakes expand their own variables; support.bash sets others

setup_file() {
    cc -fsanitize=address "$BATS_TEST_DIRNAME/outcomes.c" -lcriterion \
        -o "$BATS_FILE_TMPDIR/muster_tests"
}

setup() {
    load support
    fake nvidia-smi 'echo Fake H200'
    unset CUDA_VISIBLE_DEVICES
}

run_prebuilt() {
    run "$scripts/test" --prebuilt "$BATS_FILE_TMPDIR" "$@"
}

@test "a skipped test shows with its reason, and is no pass" {
    run_prebuilt --filter '*good/*'
    expect 0 "skipped prebuilt: good/skips: needs a unicorn"
    [[ ${lines[-1]} == "2 passed, 0 failed, 1 skipped" ]]
}

@test "--quick leaves out the slow suites" {
    run_prebuilt --quick --filter '*good/*'
    expect 0 "1 passed, 0 failed, 1 skipped"
}

@test "a failure, a crash and a leak each fail the run" {
    run_prebuilt --filter '!(gpu_*)'
    expect 1 "the reason" "FAILED prebuilt: bad/crashes" "bad/leaks: a sanitizer reports" \
        "2 passed, 3 failed, 1 skipped"
    run_prebuilt
    expect 1 "bad/*: a sanitizer reports" "passed prebuilt: good/passes" "needs a unicorn"
    ASAN_OPTIONS=detect_leaks=0 run_prebuilt
    expect 1 "FAILED prebuilt: bad/fails" "FAILED prebuilt: bad/crashes" "passed prebuilt: bad/leaks"
}

@test "a run in which nothing ran does not pass" {
    run_prebuilt --filter 'absent/*'
    expect 1 "no test ran"
    run_prebuilt --filter good/skips
    expect 1 "0 passed, 0 failed, 1 skipped"
}

@test "a program that cannot start fails" {
    fake muster_tests 'echo "no libcriterion.so.3" >&2; exit 127'
    run "$scripts/test" --prebuilt "$work/bin"
    expect 1 "no libcriterion.so.3" "0 passed, 1 failed"
}

@test "compute-sanitizer runs where there is a GPU, and its verdict counts" {
    fake compute-sanitizer 'shift 4; "$@"; exit "$FAKE_ERRORS"'
    FAKE_ERRORS=0 run_prebuilt --filter 'gpu_*'
    expect 0 "2 passed, 0 failed, 0 skipped"
    FAKE_ERRORS=1 run_prebuilt --filter 'gpu_*'
    expect 1 "FAILED compute-sanitizer: gpu_sanitized/passes" "1 passed, 1 failed"
    CUDA_VISIBLE_DEVICES='' run_prebuilt --filter 'gpu_*'
    expect 0 "skipped compute-sanitizer" "1 passed, 0 failed, 1 skipped"
}

@test "bad options of scripts/test get one line and status 2" {
    for options in "--stages default,nonsense" --filter --fast "--prebuilt $work"; do
        # shellcheck disable=SC2086 # an option and its value
        run "$scripts/test" $options
        expect 2
        ((${#lines[@]} == 1))
    done
}
