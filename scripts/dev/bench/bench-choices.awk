# Judges a record of scripts/bench-choices. Plain buffers cannot use what needs registered ones, and
# two runs of one method differ only by noise.

$1 == "run" {
    job = $2 ", " $3 " ranks"
    registered = $4
    automatic = $5 == "auto"
    if (!(job in seen))
        jobs[seen[job] = ++job_count] = job
}

/^[0-9]/ && automatic {
    sizes[job, registered, ++size_count[job, registered]] = $1
    chosen[job, registered, $1] = $2
    method[job, registered, $1] = $3
}

/^[0-9]/ && !automatic {
    for (mode = registered; mode <= 1; mode++) {
        key = job SUBSEP mode SUBSEP $1
        if ($3 != method[key] && (!(key in best) || $2 < best[key])) {
            best[key] = $2
            rival[key] = $3
        }
    }
}

function judge(job, mode,    i, key, worst, at, over) {
    for (i = 1; i <= size_count[job, mode]; i++) {
        key = job SUBSEP mode SUBSEP sizes[job, mode, i]
        if (!(key in best))
            continue
        over += chosen[key] > 1.1 * best[key]
        if (chosen[key] / best[key] > worst) {
            worst = chosen[key] / best[key]
            at = sizes[job, mode, i] " B, " method[key] " against " rival[key]
        }
    }
    if (at == "") {
        print "bench-choices: the record has nothing to compare for " job > "/dev/stderr"
        exit 3
    }
    printf "%-6s %s, %s: at worst %.2f of another method's time (%s)%s\n", over ? "MISSED" : "met", job,
        mode ? "registered" : "plain", worst, at, over ? "; sizes over 1.1: " over : ""
    missed += over > 0
}

END {
    for (j = 1; j <= job_count; j++) {
        judge(jobs[j], 1)
        judge(jobs[j], 0)
    }
    printf "%d met, %d missed\n", 2 * job_count - missed, missed
    exit job_count == 0 ? 3 : missed > 0
}
