# Turns a benchmark's output into "SIZE TIME METHOD": the median over its cycles of the mean of both
# placements, and the method that its summary gives for that size.

/^ +[1-9]/ && NF == 13 {
    if (!($1 in count))
        sizes[++size_count] = $1
    # Kept in order, for the median.
    time = ($6 + $10) / 2
    for (i = ++count[$1]; i > 1 && times[$1, i - 1] > time; i--)
        times[$1, i] = times[$1, i - 1]
    times[$1, i] = time
}

/^# Method: / {
    for (i = 1; i <= size_count; i++)
        if (sizes[i] >= $5 && sizes[i] <= $7)
            methods[sizes[i]] = $3
}

END {
    for (i = 1; i <= size_count; i++)
        printf "%d %.2f %s\n", sizes[i], times[sizes[i], int((count[sizes[i]] + 1) / 2)], methods[sizes[i]]
}
