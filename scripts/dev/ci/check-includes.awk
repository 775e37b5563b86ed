# awk -f check-includes.awk docs/internals/architecture.md FILE...: holds includes to the page's table of folders.

# The innermost row that holds the path.
function row_of(path,    row, best) {
    for (row in allowed)
        if (within(path, row) && length(row) > length(best))
            best = row
    return best
}

function within(path, place) {
    return path == place || index(path, place "/") == 1
}

function complain(text) {
    print FILENAME ":" FNR ": " text
    failed = 1
}

function check(header,    places, i) {
    if (header ~ /(^|\/)\.\.\//)
        return complain("name " header " from the top of src")
    for (i = split(allowed[row] " " row, places, " "); i > 0; i--)
        if (within(header, places[i]))
            return
    complain(row " may not include " header "; see " ARGV[1])
}

FNR == NR && /^\| Folder / { in_table = 1 }
FNR == NR && !/^\|/ { in_table = 0 }

FNR == NR && in_table && /^\| `/ {
    split($0, cells, "|")
    gsub(/[` ]|src\/|include\//, "", cells[2])
    gsub(/[`,]/, "", cells[4])
    allowed[cells[2]] = cells[4] " muster.h"
}

FNR == NR { next }

FNR == 1 {
    path = FILENAME
    sub(/^(src|include)\//, "", path)
    row = row_of(path)
    if (row == "")
        complain("its folder is not in the table of " ARGV[1])
}

row != "" && /^ *# *include *"/ {
    split($0, parts, "\"")
    check(parts[2])
}

END { exit failed }
