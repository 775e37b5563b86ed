#!/usr/bin/env bats
# The check of includes, against the table of docs/internals/architecture.md.
# shellcheck disable=SC2154 # support.bash sets the variables

setup() {
    load support
    cd "$work" || return
}

# check FILE HEADER
check() {
    mkdir -p "${1%/*}"
    echo "#include \"$2\"" >"$1"
    run "$scripts/dev/ci/check_includes.py" "$scripts/../docs/internals/architecture.md" "$1"
}

@test "a folder may include itself, and what its row names" {
    for pair in src/kernels/cpu/a.c:kernels/executor.h src/engine/a.c:transport/net/bond/bond.h \
        src/perf/a.c:engine/api/comm_query.h verifiable/a.h:muster.h; do
        check "${pair%:*}" "${pair#*:}"
        expect 0
    done
}

@test "any other include is named" {
    for pair in src/common/a.c:engine/comm.h src/perf/a.c:engine/comm.h src/tools/a.c:nccl/api.h \
        src/engine/flight/a.c:engine/comm.h verifiable/a.c:kernels/cpu/reduce.h; do
        check "${pair%:*}" "${pair#*:}"
        expect 1 "${pair%:*}:1:" "may not include ${pair#*:}"
    done
    check src/common/a.c common/../engine/comm.h
    expect 1 "from the top of src"
}

@test "a new folder needs a row" {
    check src/engine_two/a.c common/error.h
    expect 1 "not in the table"
}
