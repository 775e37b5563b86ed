# Checks that the kernels' PTX orders memory at system scope. A narrower scope passes every test on
# one GPU and fails between two. Atomics are not judged: they are all in a rank's own memory.

function object(text) {
    print text
    objections++
}

function judge(opcode,    kind) {
    if (opcode ~ /^ld\..*\.nc\./)
        object(FILENAME ":" FNR ": " opcode " may return stale data of a peer")

    # These two order a block's own copy engine and barriers, and have no system scope to take.
    if (opcode ~ /^fence\.(proxy\.async|mbarrier_init)/)
        return
    if (opcode == "fence.proxy.alias") {
        alias_fences[kernel]++
        return
    }
    if (opcode ~ /^multimem\./) {
        multicasts[kernel] = 1
        kind = "multicast access"
    } else if (opcode ~ /^(fence|membar)\./)
        kind = "fence"
    else if (opcode ~ /^st.*\.(relaxed|release)\./)
        kind = "ordered store"
    else if (opcode ~ /\.relaxed\./)
        kind = "relaxed load"
    else if (opcode ~ /\.acquire\./)
        kind = "acquiring load"
    else
        return

    if (opcode ~ /\.sys(\.|$)/)
        seen[kind]++
    else
        object(FILENAME ":" FNR ": " opcode " lacks system scope")
}

/\.entry / {
    kernel = FILENAME ":" FNR
}

/(ld|st|fence|membar|multimem)\./ {
    sub(/\/\/.*/, "")
    count = split($0, words, /[ \t;{}]+/)
    for (i = 1; i <= count; i++)
        if (words[i] ~ /^(ld|st|fence|membar|multimem)\./)
            judge(words[i])
}

END {
    count = split("relaxed load,acquiring load,ordered store,fence", kinds, ",")
    for (i = 1; i <= count; i++)
        if (!seen[kinds[i]])
            object("there is no " kinds[i] " with system scope")
    for (kernel in multicasts)
        if (alias_fences[kernel] < 2)
            object(kernel ": this kernel multicasts without an alias fence at each barrier")
    exit (objections > 0)
}
