# Prints tables of the median times that bench-read.awk has read, and what bench-targets.awk finds.
# A ratio is the peer's time over Muster's, so above 1 Muster is faster. Both placements count.

BEGIN {
    MIB = 1048576
    GIB = 1073741824
    placement_name[1] = "out of place"
    placement_name[2] = "in place"
}

function least(a, b) {
    return a < b ? a : b
}

# The functions below work on the current `section`, its `benchmark` and `ranks`, and the current
# `placement` and `size`, which is the size asked for.

function time_of(name) {
    return median(section SUBSEP name SUBSEP size SUBSEP placement,
                  benchmark ", " name " with " ranks " ranks at " size_name(size))
}

function nccl_time(name) {
    if ((section, name "-wide") in ran)
        return least(time_of(name), time_of(name "-wide"))
    return time_of(name)
}

# All ranks' inputs are read and their outputs written, in the same memory.
function least_time(    sizes) {
    sizes = ranks + 1
    if (benchmark ~ /^(all_reduce|alltoallv?|sendrecv)$/)
        sizes = 2 * ranks
    if (benchmark ~ /^(gather|scatter)$/)
        sizes = 2
    return sizes * rounded[section, size] / (copy_rate * 1000)
}

# Keeps the geometric mean of a series, its lowest value, and where that was.
function track(series, value) {
    log_sum[series] += log(value)
    log_count[series]++
    if (!(series in lowest) || value < lowest[series]) {
        lowest[series] = value
        lowest_at[series] = size_name(size) ", " placement_name[placement]
    }
}

function gpu_row(    registered, plain, nccl_registered, nccl_plain, nccl_best, share) {
    registered = time_of("muster-registered")
    plain = time_of("muster-plain")
    nccl_plain = nccl_time("nccl-plain")
    nccl_registered = nccl_time("nccl-registered")
    nccl_best = least(nccl_plain, nccl_registered)
    track("same mode", nccl_registered / registered)
    track("registered", nccl_best / registered)
    track("plain", nccl_plain / plain)
    if (size == 8)
        track("small", nccl_best / registered)
    printf "%8s %11.2f %11.2f %7.2f %11.2f %11.2f %7.2f", size_name(size), registered, nccl_best,
           nccl_best / registered, plain, nccl_plain, nccl_plain / plain
    if (gpus == 1) {
        share = 100 * least_time() / registered
        printf " %6.1f%%", share
    }
    printf "\n"
    if (size == GIB)
        track("plain top", nccl_plain / plain)
    if (size == GIB && gpus == 1)
        track("limit", share)
}

function cpu_row(    registered, plain, mpi) {
    registered = time_of("muster-registered")
    plain = time_of("muster-plain")
    mpi = time_of("mpi")
    track("either mode", least(mpi / registered, mpi / plain))
    if (size >= MIB)
        track("large", mpi / registered)
    if (size == 8)
        track("small", mpi / registered)
    printf "%8s %11.2f %11.2f %7.2f %11.2f %7.2f\n", size_name(size), mpi, registered,
           mpi / registered, plain, mpi / plain
}

function tcp_row(    muster, peer) {
    muster = time_of("muster-tcp")
    peer = time_of("peer-tcp")
    if (size >= (on_gpu ? 256 * MIB : MIB))
        track("large", peer / muster)
    if (size == 8)
        track("small", peer / muster)
    printf "%8s %11.2f %11.2f %7.2f\n", size_name(size), muster, peer, peer / muster
}

function print_table() {
    printf "\n%s, %s: median times in us\n", subject, placement_name[placement]
    if (over_tcp)
        printf "%8s %11s %11s %7s\n", "size", "Muster", on_gpu ? "NCCL" : "Open MPI", "ratio"
    else if (on_gpu)
        printf "%8s %11s %11s %7s %11s %11s %7s%s\n", "size", "registered", "NCCL best", "ratio",
               "plain", "NCCL -R 0", "ratio", gpus == 1 ? "   limit" : ""
    else
        printf "%8s %11s %11s %7s %11s %7s\n", "size", "Open MPI", "registered", "ratio", "plain",
               "ratio"
    for (size = 8; size <= top[section]; size *= factor_of[section]) {
        # A size that rounds to nothing measures nothing.
        if ((section, size) in rounded && rounded[section, size] == 0)
            continue
        if (over_tcp)
            tcp_row()
        else if (on_gpu)
            gpu_row()
        else
            cpu_row()
    }
}

function pair_time(name, which,    key) {
    key = section SUBSEP name SUBSEP which
    return (median(key SUBSEP 1, which " out of place") + median(key SUBSEP 2, which " in place")) / 2
}

function report_types(mode,    i, time, share, worst, worst_pair) {
    printf "\n%s, %s: all_reduce of 128 MiB, median times in us\n", subject, mode
    for (i = 1; i <= pairs; i++) {
        time = pair_time("muster-" mode, pair[i])
        share = time / pair_time("muster-" mode, "float sum")
        printf "%16s %11.2f %7.2f\n", pair[i], time, share
        if (share > worst) {
            worst = share
            worst_pair = pair[i]
        }
    }
    goal(worst <= 1.15, mode ", within 15% of float sum",
         sprintf("%.3fx its time (%s)", worst, worst_pair))
}

function report_section() {
    benchmark = benchmark_of[section]
    ranks = ranks_of[section]
    subject = benchmark ", " ranks " ranks" variant_of[section]
    if (benchmark == "types") {
        report_types("registered")
        report_types("plain")
        return
    }
    if (top[section] < (!on_gpu ? MIB : over_tcp ? 256 * MIB : GIB))
        give_up("the runs of " subject " are incomplete")
    split("", lowest)
    split("", log_sum)
    split("", log_count)
    if (on_gpu && ranks > gpus && !over_tcp)
        printf "\n%d ranks share GPUs under MPS: that measures memory, not links\n", ranks
    for (placement = 1; placement <= 1 + (in_place[section] && !unchecked_in_place[section]); placement++)
        print_table()
    if (over_tcp) {
        judge_tcp()
    } else if (on_gpu) {
        printf "\n%s, geometric means: registered %.3fx, plain %.3fx\n", subject,
               mean_of("registered"), mean_of("plain")
        judge_gpu()
        aim_gpu()
    } else if (ranks == 2) {
        if (benchmark == "all_reduce")
            judge_cpu()
        aim_at("either mode", NOT_SLOWER, "not slower than Open MPI at any size", "%.3fx")
    }
}

function report_verifier(    i, check, copy, worst, worst_kind) {
    printf "\nChecking 1 GiB: median times in us\n%14s %11s %11s %7s\n", "data", "check", "copy",
           "copies"
    for (i = 1; i <= kinds; i++) {
        check = median("check" SUBSEP kind[i], "checking " kind[i])
        copy = median("copy" SUBSEP kind[i], "copying " kind[i])
        printf "%14s %11.2f %11.2f %7.2f\n", kind[i], check, copy, check / copy
        if (check / copy > worst) {
            worst = check / copy
            worst_kind = kind[i]
        }
    }
    subject = "verifier"
    verdict(worst <= 3, "at most 3 copies of 1 GiB", sprintf("%.2f copies (%s)", worst, worst_kind))
}

END {
    if (gave_up)
        exit 3
    if (!complete || sections + kinds == 0)
        give_up("the runs are incomplete")
    copy_rate = median("copy", "copy_rate")
    printf "%scopy rate %.1f GB/s, bytes read plus bytes written\n", heading, copy_rate
    for (section = 1; section <= sections; section++)
        report_section()
    if (kinds)
        report_verifier()
    if (goals)
        printf "\nGoals, which do not decide the exit status\n%s", goals
    printf "\nTargets, each at its worst size and placement; not slower means within 3%%\n"
    printf "%s%d met, %d missed\n", verdicts, judged - missed, missed
    exit (missed > 0)
}
