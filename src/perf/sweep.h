/* The rows of a run: for each type, for each operator, each size. */
#ifndef MUSTER_PERF_SWEEP_H
#define MUSTER_PERF_SWEEP_H

#include "perf/options.h"

enum { SWEEP_MAX_ROWS = 1000000 };

struct sweep_point {
    uint64_t bytes;
    muster_type type;
    muster_op op;
};

/* Refuses a sweep that is empty, endless or longer than SWEEP_MAX_ROWS. */
muster_status sweep_validate(const struct options *options, muster_error *error);

/* The largest size of a valid sweep that is at most `limit`, which must admit the first. */
uint64_t sweep_top(const struct options *options, uint64_t limit);

struct sweep_point sweep_first(const struct options *options);

/* False after the last row. `top` comes from sweep_top. */
bool sweep_next(const struct options *options, uint64_t top, struct sweep_point *point);

#endif
