/* How a rank waits: for the other ranks, and for its stream. Failures go into the rank's error. */
#ifndef MUSTER_PERF_WAITING_H
#define MUSTER_PERF_WAITING_H

#include "perf/job.h"

/* Both go over the harness's own bootstrap, never through the engine under test. */
muster_status wait_barrier(struct rank *rank);

/* `*all` receives every rank's record, and must be freed. */
muster_status wait_gather(struct rank *rank, const void *mine, size_t bytes, void **all);

/* The same for rank 0 alone. The others get NULL. */
muster_status wait_collect(struct rank *rank, const void *mine, size_t bytes, void **all);

/* Returns as soon as the stream is idle. Only wait_health tells whether its work succeeded. */
muster_status wait_idle(struct rank *rank);

/* Fails if the run or the engine has. Otherwise it counts as progress. */
muster_status wait_health(struct rank *rank);

/* wait_idle, then wait_health. */
muster_status wait_finished(struct rank *rank);

#endif
