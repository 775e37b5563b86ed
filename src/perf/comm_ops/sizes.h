/* The numbers of ranks that comm_ops_perf sweeps through. Each uses the first ranks of the job. */
#ifndef MUSTER_PERF_COMM_OPS_SIZES_H
#define MUSTER_PERF_COMM_OPS_SIZES_H

#include "perf/cli/options.h"

/* Refuses options that contradict each other, or that leave nothing to test. */
muster_status comm_sizes_check(const struct comm_ops_options *options, int job_ranks,
                               muster_error *error);

/* The size after `ranks`, or the first size if `ranks` is 0. It gives 0 after the last. */
int comm_sizes_next(const struct comm_ops_options *options, int job_ranks, int ranks);

/* How many of `ranks` form the first part of a split, stay in a shrink, or begin a grow. */
int comm_sizes_smaller(const struct comm_ops_options *options, int ranks);

/* False if the test is impossible with that size. */
bool comm_sizes_can_test(const struct comm_ops_options *options, int ranks);

#endif
