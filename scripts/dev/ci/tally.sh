# shellcheck shell=bash
# Counts results in the file $TALLY, so that several processes can add to it.

# record passed|FAILED|skipped NAME [LOG]
record() {
    local text
    text=$(printf '%-7s %s' "$1" "$2")
    echo "$text" >>"$TALLY"
    [[ -z ${3-} ]] || text+=$'\n'$(tail -n 100 "$3" | sed 's/^/        /')
    echo "$text"
}

# record_tap LABEL SUITE/TEST REPORT LOG: from Criterion's report. It shows the tests that a
# filter leaves out as skipped, so only the named one is read.
record_tap() {
    local results
    results=$(grep -sE "^(not )?ok - ${2/\//::}( |$)" "$3") || true
    if [[ -z $results ]] || grep -q '^not ok' <<<"$results"; then
        record FAILED "$1: $2" "$4"
    elif [[ $results == *'# SKIP'* ]]; then
        record skipped "$1: $2:${results##*# SKIP}"
    else
        record passed "$1: $2 (${results##*\(}"
    fi
}

# Prints the closing line. Succeeds if something passed and nothing failed.
close_tally() {
    echo
    awk '
        { count[$1]++ }
        $1 == "FAILED"
        END {
            if (count["passed"] + count["FAILED"] == 0)
                print "no test ran"
            printf "%d passed, %d failed, %d skipped\n", count["passed"], count["FAILED"],
                   count["skipped"]
            exit (count["FAILED"] > 0 || count["passed"] == 0)
        }' "$TALLY"
}
