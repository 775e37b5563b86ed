# What the tests of the scripts share. Bats sets $status and $output.
# shellcheck disable=SC2154,SC2034

scripts=$BATS_TEST_DIRNAME/../../scripts
work=$BATS_TEST_TMPDIR

# fake NAME BODY: puts a program first in PATH.
fake() {
    mkdir -p "$work/bin"
    printf '#!/bin/bash\n%s\n' "$2" >"$work/bin/$1"
    chmod +x "$work/bin/$1"
    PATH=$work/bin:$PATH
}

# expect STATUS [TEXT...]: of the last `run`. Runs of spaces count as one.
expect() {
    local text squeezed
    squeezed=$(tr -s ' ' <<<"$output")
    if ((status != $1)); then
        printf 'status %d, not %d, after:\n%s\n' "$status" "$1" "$output"
        return 1
    fi
    for text in "${@:2}"; do
        if [[ $squeezed != *"$text"* ]]; then
            printf 'no "%s" in:\n%s\n' "$text" "$output"
            return 1
        fi
    done
}
