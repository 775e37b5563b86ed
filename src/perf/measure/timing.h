/* Timed iterations. */
#ifndef MUSTER_PERF_MEASURE_TIMING_H
#define MUSTER_PERF_MEASURE_TIMING_H

#include "perf/measure/test_case.h"

/* All ranks call it together, and get the same times. Under --soak it also checks. */
muster_status timing_run(const struct test_case *test, struct measurement *measurement);

/* Combines the time of one more rank as -a asks. For the mean, this gives the sum. */
double timing_fold(int64_t average, double so_far, double next);

#endif
