/* How many bytes each rank sends each other in alltoallv_perf, as its variables say. */
#ifndef MUSTER_PERF_WORKLOAD_ALLTOALLV_TRAFFIC_H
#define MUSTER_PERF_WORKLOAD_ALLTOALLV_TRAFFIC_H

#include <stdbool.h>
#include <stdint.h>

#include "muster.h"

struct alltoallv_traffic {
    int ranks;
    bool summary;
    bool from_matrix;
    double spread;           /* without a matrix */
    uint64_t max_rank_bytes; /* with one: the most that a rank sends, or receives */
    uint64_t amounts[];      /* its rows */
};

/* The benchmark's `configure`. The state is a struct alltoallv_traffic. */
muster_status alltoallv_traffic_create(void **state, int ranks, muster_error *error);

/* `shard` is what each rank would send each rank with even amounts. A matrix ignores it. */
uint64_t alltoallv_traffic_bytes(const struct alltoallv_traffic *traffic, uint64_t shard, int from,
                                 int to);

/* What `from` sends to the ranks below `below`, and what `to` receives from them. */
uint64_t alltoallv_traffic_sent(const struct alltoallv_traffic *traffic, uint64_t shard, int from,
                                int below);
uint64_t alltoallv_traffic_received(const struct alltoallv_traffic *traffic, uint64_t shard, int to,
                                    int below);

/* How many cells in a row of the matrix are above 0, and too small to be sent. */
int alltoallv_traffic_cells_rounded_away(const struct alltoallv_traffic *traffic, int from);

/* Differs where the amounts do. */
uint64_t alltoallv_traffic_digest(const void *state);

#endif
