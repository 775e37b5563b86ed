/*
 * A series: further sweeps on the communicator and the buffers of the first, because starting takes
 * longer than a sweep. All processes must be given the same. They may differ in the benchmark, -b,
 * -e, -f, -n, -w, -N, -d, -o and -G. With -J, every sweep names a file of its own.
 */
#ifndef MUSTER_PERF_RUN_SERIES_H
#define MUSTER_PERF_RUN_SERIES_H

#include "perf/rank.h"

/* Refuses a series that could not run to its end. The first sweep has been validated. */
muster_status series_validate(const struct job *job, muster_error *error);

/* Equal on processes that were given the same later sweeps, word for word. */
uint64_t series_digest(const struct job *job);

/* On all ranks, after the first sweep. Each prints what its own program would, until one fails. */
muster_status series_run(struct rank *rank);

#endif
