# Judges the series that bench-report.awk tracks. Targets must hold, and decide the exit status.
# Goals are what tuning aims for.

BEGIN {
    NOT_SLOWER = 1 / 1.03
    TARGETED = "^(all_gather|reduce_scatter|broadcast|reduce|alltoall|sendrecv)$"
}

function verdict(met, target, found) {
    verdicts = verdicts sprintf("%-6s %s, %s: %s\n", met ? "met" : "MISSED", subject, target, found)
    missed += !met
    judged++
}

function goal(reached, aim, found) {
    goals = goals sprintf("%-7s %s, %s: %s\n", reached ? "reached" : "short", subject, aim, found)
}

function worst_of(series, format) {
    return sprintf(format " (%s)", lowest[series], lowest_at[series])
}

function mean_of(series) {
    return exp(log_sum[series] / log_count[series])
}

function judge(series, bound, target, format) {
    verdict(lowest[series] >= bound, target, worst_of(series, format))
}

function aim_at(series, bound, aim, format) {
    goal(lowest[series] >= bound, aim, worst_of(series, format))
}

function judge_mean(bound) {
    verdict(mean_of("registered") >= bound, "registered, geometric mean of " bound "x",
            sprintf("%.3fx", mean_of("registered")))
}

function aim_at_mean(series) {
    goal(mean_of(series) >= 2, series ", geometric mean of 2x", sprintf("%.3fx", mean_of(series)))
}

function judge_limit(percent) {
    if (gpus == 1)
        judge("limit", percent, "registered, " percent "% of the memory limit at 1 GiB", "%.1f%%")
}

function judge_gpu() {
    if (benchmark == "all_reduce") {
        judge("registered", NOT_SLOWER, "registered, not slower than NCCL's better mode", "%.3fx")
        if (ranks == 8)
            judge_mean(1.5)
        judge_limit(90)
        judge("plain", NOT_SLOWER, "plain, not slower than NCCL -R 0", "%.3fx")
        judge("plain top", 1.3, "plain, 1.3x at 1 GiB", "%.3fx")
    } else if (benchmark ~ TARGETED && ranks == 8) {
        judge("same mode", NOT_SLOWER, "registered, not slower than NCCL -R 2", "%.3fx")
        judge_mean(1.25)
        if (benchmark != "broadcast" && benchmark != "reduce")
            judge_limit(85)
        judge("plain", NOT_SLOWER, "plain, not slower than NCCL -R 0", "%.3fx")
    }
}

# The engines start in their default modes. Runs saved without these times have no such goal.
function aim_at_start(    muster, nccl) {
    if (!((section, "nccl-plain", "start") in samples))
        return
    muster = median(section SUBSEP "muster-registered" SUBSEP "start", "Muster's start")
    nccl = median(section SUBSEP "nccl-plain" SUBSEP "start", "NCCL's start")
    goal(muster <= nccl / 2, "the first row in half of NCCL's time",
         sprintf("%.2f s and %.2f s", muster / 1000, nccl / 1000))
}

function aim_gpu() {
    if (benchmark == "all_reduce" && gpus == 1)
        aim_at("limit", 94, "registered, 94% of the memory limit at 1 GiB", "%.1f%%")
    if (ranks != 8)
        return
    aim_at_mean("registered")
    aim_at_mean("plain")
    if (benchmark == "all_reduce") {
        aim_at("small", 3, "3x NCCL's better mode at 8 B", "%.3fx")
        aim_at_start()
    }
}

function judge_cpu() {
    judge("large", 2, "2x Open MPI from 1 MiB up", "%.3fx")
    verdict(1 / lowest["small"] <= 1.5, "at most 1.5x Open MPI's time at 8 B",
            sprintf("%.3fx its time (%s)", 1 / lowest["small"], lowest_at["small"]))
}

function judge_tcp() {
    if (benchmark != "all_reduce" || ranks != 2)
        return
    if (on_gpu) {
        judge("large", 2, "2x NCCL's sockets at 256 MiB", "%.3fx")
        judge("small", NOT_SLOWER, "not slower than NCCL's sockets at 8 B", "%.3fx")
    } else {
        judge("large", 1.3, "1.3x Open MPI's TCP from 1 MiB up", "%.3fx")
    }
}
