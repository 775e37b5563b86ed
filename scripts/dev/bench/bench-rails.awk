# The report of scripts/bench-rails. Exits 1 if a target is missed, and 3 if a figure is missing.

function median(key,    n, i, j, sorted) {
    n = count[key]
    for (i = 1; i <= n; i++) {
        for (j = i; j > 1 && sorted[j - 1] > value[key, i]; j--)
            sorted[j] = sorted[j - 1]
        sorted[j] = value[key, i]
    }
    if (n < 3 || sorted[1] <= 0) {
        print "bench-rails: there are not three good runs of " key >"/dev/stderr"
        exit 3
    }
    return (sorted[int((n + 1) / 2)] + sorted[int(n / 2) + 1]) / 2
}

function judge(is_met, text) {
    verdicts = verdicts sprintf("%-7s%s\n", is_met ? "met" : "MISSED", text)
    missed += !is_met
}

function report_rails(    one, two) {
    one = median("rails 1")
    two = median("rails 2")
    printf "all_reduce over rate-limited TCP: %.1f MB/s on one rail, %.1f on two\n\n", one, two
    judge(two >= 1.8 * one, sprintf("two rails give 1.8x one: %.2fx", two / one))
}

function report_verbs(    ours, theirs) {
    ours = median("verbs muster")
    theirs = median("verbs ib_write_bw")
    printf "One Soft-RoCE rail: %.1f MB/s by broadcast, %.1f by ib_write_bw\n\n", ours, theirs
    judge(ours >= 0.8 * theirs, sprintf("80%% of ib_write_bw: %.1f%%", 100 * ours / theirs))
}

# Processes that outnumber the cores wait their turn, which is no cost of a rank.
function own_time(ranks) {
    return median("wall " ranks) * (ranks > cores ? cores / ranks : 1)
}

function judge_growth(name, ratio) {
    judge(ratio <= 8, sprintf("%s grows at most 8x from 8 to 64 ranks: %.2fx", name, ratio))
}

function report_growth(    ranks) {
    print "Starting, one small all_reduce and ending, for the worst rank, on " cores " cores:"
    print "ranks   wall (s)   per turn on a core (s)   CPU (s)   peak memory (MiB)"
    for (ranks = 8; ranks <= 64; ranks *= 2)
        printf "%5d %10.2f %24.3f %9.3f %19.1f\n", ranks, median("wall " ranks), own_time(ranks),
            median("cpu " ranks), median("memory " ranks) / 1024
    print ""
    judge_growth("the time of a rank", own_time(64) / own_time(8))
    judge_growth("its CPU time", median("cpu 64") / median("cpu 8"))
    judge_growth("its memory", median("memory 64") / median("memory 8"))
}

NR == 1 { cores = $3 }
NR > 1 && NF == 3 {
    value[$1 " " $2, ++count[$1 " " $2]] = $3 + 0
    has[$1] = 1
}

END {
    if (has["rails"] || !(has["verbs"] || has["wall"]))
        report_rails()
    if (has["verbs"])
        report_verbs()
    if (has["wall"])
        report_growth()
    printf "%s", verdicts
    exit missed > 0
}
