/* Statistics of iteration times, defined as in nccl-tests. */
#ifndef MUSTER_PERF_MEASURE_STATISTICS_H
#define MUSTER_PERF_MEASURE_STATISTICS_H

#include "formats/results.h"

/* In microseconds, except `variation`. All are NaN when every iteration is skipped. */
struct statistics {
    double min;
    double max;
    double mean;
    double median; /* the upper of two */
    double p95;    /* the least time that 95% do not exceed */
    double p99;
    double deviation; /* of these times, not an estimate for others */
    double variation; /* the deviation, in percent of the mean */
};

struct statistics statistics_of(const struct iteration_times *times);

#endif
