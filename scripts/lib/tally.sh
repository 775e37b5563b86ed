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
