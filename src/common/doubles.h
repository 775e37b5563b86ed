/* Sorting doubles, and their median. */
#ifndef MUSTER_COMMON_DOUBLES_H
#define MUSTER_COMMON_DOUBLES_H

#include <stdlib.h>

static inline int doubles_compare(const void *one, const void *other)
{
    const double a = *(const double *)one, b = *(const double *)other;
    return (a > b) - (a < b);
}

static inline void doubles_sort(double *values, size_t count)
{
    qsort(values, count, sizeof *values, doubles_compare);
}

/* Also sorts the values. There must be at least one. */
static inline double doubles_median(double *values, size_t count)
{
    doubles_sort(values, count);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

#endif
