/* Agreeing on one instant between hosts whose clocks differ. */
#ifndef MUSTER_PERF_MEASURE_CLOCK_SYNC_H
#define MUSTER_PERF_MEASURE_CLOCK_SYNC_H

#include <stdint.h>

#include "muster.h"

struct rank;
struct rank_place;

/* Only the first rank of each host, its leader, uses this. */
struct clock_sync {
    uint64_t offset_ns; /* ahead of rank 0's clock, modulo 2^64 */
    uint64_t measured_at;
};

/* When a rank came to a barrier, by its own clock. Only a leader's offset counts. */
struct clock_arrival {
    uint64_t instant;
    uint64_t offset_ns;
};

/* Replaces every rank's instant with that of the last arrival, by that rank's clock. */
void clock_sync_find_last(struct clock_arrival *all, const struct rank_place *places, int ranks);

/* A barrier, which tells when the last rank came to it, by this rank's clock. */
muster_status clock_sync_barrier(struct rank *rank, uint64_t *last_arrival);

#endif
