/* Agreeing on one instant between hosts whose clocks differ. */
#ifndef MUSTER_PERF_MEASURE_CLOCK_SYNC_H
#define MUSTER_PERF_MEASURE_CLOCK_SYNC_H

#include <stdint.h>

#include "muster.h"

struct job;
struct rank;

/* Only the first rank of each host, its leader, uses this. */
struct clock_sync {
    uint64_t offset_ns; /* ahead of rank 0's clock, modulo 2^64 */
    uint64_t measured_at;
};

/* Call it once the job's `rank_infos` are known. */
void clock_sync_choose_leaders(struct job *job);

/* A barrier, which tells when the last rank came to it, by this rank's clock. */
muster_status clock_sync_barrier(struct rank *rank, uint64_t *last_arrival);

#endif
