/* Ordering measured figures. */
#ifndef MUSTER_COMMON_FIGURES_H
#define MUSTER_COMMON_FIGURES_H

#include <stdlib.h>

static inline int figures_compare(const void *one, const void *other)
{
    const double a = *(const double *)one, b = *(const double *)other;
    return (a > b) - (a < b);
}

static inline void figures_sort(double *values, size_t count)
{
    qsort(values, count, sizeof *values, figures_compare);
}

/* Sorts them too. There must be at least one. */
static inline double figures_median(double *values, size_t count)
{
    figures_sort(values, count);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

#endif
