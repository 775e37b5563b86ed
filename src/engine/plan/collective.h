/* Which buffers each collective has. */
#ifndef MUSTER_ENGINE_PLAN_COLLECTIVE_H
#define MUSTER_ENGINE_PLAN_COLLECTIVE_H

#include <stdbool.h>

#include "common/types.h"

/*
 * Plans number the chunks through the whole buffer, whichever rank holds them. So a buffer of one
 * shard is given to the executor as the address at which the whole buffer would start. In place,
 * the input and the output are then equal.
 */
enum buffer_kind { BUFFER_WHOLE, BUFFER_OWN_SHARD, BUFFER_WHOLE_AT_ROOT };

struct collective_buffers {
    enum buffer_kind input;
    enum buffer_kind output;
    bool reduces;
    bool is_sharded; /* the whole buffer has a shard for each rank, and each shard is a chunk */
};

static inline struct collective_buffers collective_buffers(enum operation operation)
{
    static const struct collective_buffers buffers[COLLECTIVE_COUNT] = {
        [OPERATION_ALL_REDUCE] = {BUFFER_WHOLE, BUFFER_WHOLE, .reduces = true},
        [OPERATION_ALL_GATHER] = {BUFFER_OWN_SHARD, BUFFER_WHOLE, .is_sharded = true},
        [OPERATION_REDUCE_SCATTER] = {BUFFER_WHOLE, BUFFER_OWN_SHARD, .reduces = true,
                                      .is_sharded = true},
        [OPERATION_ALLTOALL] = {BUFFER_WHOLE, BUFFER_WHOLE, .is_sharded = true},
        [OPERATION_BROADCAST] = {BUFFER_WHOLE_AT_ROOT, BUFFER_WHOLE, .reduces = false},
        [OPERATION_REDUCE] = {BUFFER_WHOLE, BUFFER_WHOLE_AT_ROOT, .reduces = true},
        [OPERATION_GATHER] = {BUFFER_OWN_SHARD, BUFFER_WHOLE_AT_ROOT, .is_sharded = true},
        [OPERATION_SCATTER] = {BUFFER_WHOLE_AT_ROOT, BUFFER_OWN_SHARD, .is_sharded = true},
    };
    return buffers[operation];
}

static inline bool collective_has_root(enum operation operation)
{
    return operation >= OPERATION_BROADCAST;
}

/* The part of the whole buffer that one rank holds. */
struct buffer_range {
    uint64_t start;
    uint64_t bytes;
};

static inline struct buffer_range collective_buffer_range(enum buffer_kind kind, uint64_t whole,
                                                          int rank, int ranks, int root)
{
    if (kind == BUFFER_OWN_SHARD)
        return (struct buffer_range){whole / ranks * rank, whole / ranks};
    return (struct buffer_range){0, kind == BUFFER_WHOLE || rank == root ? whole : 0};
}

/* The ratio of busbw to algbw. */
static inline double collective_bus_factor(enum operation operation, int ranks)
{
    if (operation == OPERATION_P2P ||
        !(operation == OPERATION_ALL_REDUCE || collective_buffers(operation).is_sharded))
        return 1;
    return (operation == OPERATION_ALL_REDUCE ? 2.0 : 1.0) * (ranks - 1) / ranks;
}

#endif
