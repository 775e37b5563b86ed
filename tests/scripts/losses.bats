#!/usr/bin/env bats
# How scripts/test-torch judges training.
# shellcheck disable=SC2154 # support.bash sets the variables

load support

@test "training must lower the loss, and end where NCCL does" {
    for case in "0:0.50004" "1:0.5001" "1:nan"; do
        printf '%s\n' "nccl "{ddp,fsdp}" 1 0.5 9" "muster "{"ddp 1 0.5","fsdp 1 ${case#*:}"} >"$work/losses"
        run "$scripts/dev/ci/check_training_loss.py" "$work/losses" 1
        expect "${case%:*}"
    done
    run "$scripts/dev/ci/check_training_loss.py" "$work/losses" 2
    expect 1 "there are 4 results"
    sed -i 's/ 1 / 0.55 /' "$work/losses"
    run "$scripts/dev/ci/check_training_loss.py" "$work/losses" 1
    expect 1 "did not fall"
}
