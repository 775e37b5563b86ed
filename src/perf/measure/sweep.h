/* The rows of a run: for each type, for each operator, for each root, each size. */
#ifndef MUSTER_PERF_MEASURE_SWEEP_H
#define MUSTER_PERF_MEASURE_SWEEP_H

#include "perf/benchmark.h"

enum { SWEEP_MAX_ROWS = 1000000 };

struct sweep_point {
    uint64_t bytes;
    muster_type type;
    muster_op op;
    int root;
};

/* Each field of a point runs from its value in `first` up to its value in `last`. */
struct sweep {
    const struct options *options;
    struct sweep_point first;
    struct sweep_point last;
};

/*
 * Refuses a sweep that is empty, endless or longer than SWEEP_MAX_ROWS, whose rows all have size 0
 * on this group's `ranks`, or whose root is missing from the smallest group. `state` is the
 * benchmark's.
 */
muster_status sweep_init(struct sweep *sweep, const struct options *options,
                         const struct benchmark *benchmark, const void *state, int ranks,
                         int fewest_ranks, muster_error *error);

/* The largest size that is at most `limit`, which must be at least the first size. */
uint64_t sweep_max_size(const struct sweep *sweep, uint64_t limit);

/* `top` comes from sweep_max_size. */
uint64_t sweep_rows(const struct sweep *sweep, uint64_t top);

/* False after the last row. */
bool sweep_next(const struct sweep *sweep, uint64_t top, struct sweep_point *point);

#endif
