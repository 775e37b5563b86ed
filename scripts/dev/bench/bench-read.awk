# Reads the runs that scripts/bench saved, for bench-report.awk. A section is one benchmark with one
# rank count, type and kind of launch.

function give_up(reason) {
    print "bench: cannot report: " reason >"/dev/stderr"
    gave_up = 1
    exit 3
}

function add_sample(key, value) {
    if (value !~ /^[0-9]+(\.[0-9]+)?$/ || value + 0 == 0)
        give_up("line " NR " has '" value "' for a measurement")
    sample[key, ++samples[key]] = value + 0
}

function median(key, what,    n, i, j, sorted) {
    n = samples[key] + 0
    if (n < 3)
        give_up("a median needs 3 runs, but there are " n " of " what)
    for (i = 1; i <= n; i++) {
        for (j = i; j > 1 && sorted[j - 1] > sample[key, i]; j--)
            sorted[j] = sorted[j - 1]
        sorted[j] = sample[key, i]
    }
    return (sorted[int((n + 1) / 2)] + sorted[int(n / 2) + 1]) / 2
}

function option(letter) {
    if (!match($0, " -" letter " [1-9][0-9]* "))
        give_up("the command in line " NR " has no -" letter)
    return substr($0, RSTART + 4, RLENGTH - 5) + 0
}

function size_name(bytes) {
    if (bytes >= GIB)
        return bytes / GIB " GiB"
    if (bytes >= MIB)
        return bytes / MIB " MiB"
    return bytes >= 1024 ? bytes / 1024 " KiB" : bytes " B"
}

NR == 1 && $0 != "muster-bench 1" { give_up("the file does not start with 'muster-bench 1'") }
/^links tcp$/ { over_tcp = 1 }
/^(links|date|cpu|gpu|driver|mpi|setting) / { heading = heading $0 "\n" }
/^device gpu$/ { on_gpu = 1 }
/^gpu / { gpus = $2 + 0 }
/^copy_rate / { add_sample("copy", $2) }
/^benchmark / { benchmark = $2 }
/^run / { configuration = $2; ran[sections, configuration] = 1 }
/^command / { size = option("b"); factor_of[sections] = option("f") == 8 ? 8 : 2 }
/^first_row / { add_sample(sections SUBSEP configuration SUBSEP "start", $2) }
/^end$/ { complete = 1 }

/^ranks / {
    benchmark_of[++sections] = benchmark
    ranks_of[sections] = $2 + 0
    variant_of[sections] = (NF < 3 || $3 == "float" || $3 == "all" ? "" : ", " $3) ($4 == "graph" ? ", in a graph" : "")
}

/^verify_time / {
    if (!(("check", $2 " " $3) in samples))
        kind[++kinds] = $2 " " $3
    add_sample("check" SUBSEP $2 " " $3, $4)
    add_sample("copy" SUBSEP $2 " " $3, $5)
}

/^# muster version / && !($0 in versions) {
    versions[$0] = 1
    heading = heading substr($0, 3) "\n"
}

/^ / && (NF != 13 || $9 != "0" || ($13 != "0" && $13 != "N/A")) {
    give_up("line " NR " is not a row of correct results")
}

/^ / && benchmark == "types" {
    if (!(($3 " " $4) in known_pairs))
        pair[known_pairs[$3 " " $4] = ++pairs] = $3 " " $4
    add_sample(sections SUBSEP configuration SUBSEP $3 " " $4 SUBSEP 1, $6)
    add_sample(sections SUBSEP configuration SUBSEP $3 " " $4 SUBSEP 2, $10)
    next
}

/^ / {
    # A share is rounded down to 16 bytes, and in alltoallv once more.
    if ($1 > size || $1 <= size - 32 * ranks_of[sections])
        give_up("line " NR " is not the row for " size_name(size))
    rounded[sections, size] = $1 + 0
    if ($1 > 0)
        add_sample(sections SUBSEP configuration SUBSEP size SUBSEP 1, $6)
    # A half that cannot be checked, such as sendrecv in place, is no result. NCCL's alltoall is one.
    if ($13 == "N/A") unchecked_in_place[sections] = 1
    if ($1 > 0 && $13 == "0") {
        add_sample(sections SUBSEP configuration SUBSEP size SUBSEP 2, $10)
        in_place[sections] = 1
    }
    top[sections] = size > top[sections] ? size : top[sections]
    size *= factor_of[sections]
}
