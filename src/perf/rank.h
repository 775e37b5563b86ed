/* How a rank waits: for the other ranks, and for its stream. Failures go into the rank's error. */
#ifndef MUSTER_PERF_RANK_H
#define MUSTER_PERF_RANK_H

#include "perf/job.h"

/* Both go over the harness's own bootstrap, never through the engine under test. */
muster_status rank_barrier(struct rank *rank);

/* `*all` receives every rank's record, and must be freed. */
muster_status rank_all_gather(struct rank *rank, const void *mine, size_t bytes, void **all);

/* The same for rank 0 alone. The others get NULL. */
muster_status rank_gather(struct rank *rank, const void *mine, size_t bytes, void **all);

/* Returns as soon as the stream is idle. Only rank_check_health tells whether its work succeeded.
 */
muster_status rank_wait_idle(struct rank *rank);

/* Fails if the run or the engine has. Otherwise it counts as progress. */
muster_status rank_check_health(struct rank *rank);

/* rank_wait_idle, then rank_check_health. */
muster_status rank_synchronize(struct rank *rank);

#endif
