/*
 * Using the sets of a channel's scratch in turn, with the signals that this needs. A set is filled,
 * and later drained, in the same order. All ranks of the island must make the same calls, also
 * where they move no data.
 */
#ifndef MUSTER_ENGINE_ALGORITHMS_SCRATCH_RING_H
#define MUSTER_ENGINE_ALGORITHMS_SCRATCH_RING_H

#include "engine/algorithms/nvls.h"

/* Start from zeros, and set `plan` and `shape`. */
struct scratch_ring {
    struct plan_builder *plan;
    struct scratch_shape shape;
    int fills, drains;
    int signals, waits;

    /* By set, how many signals must have been awaited before it may be drained, or filled again. */
    int full_after[MAX_SCRATCH_SETS];
    int free_after[MAX_SCRATCH_SETS];
};

/* These two return the set's first slot. Add the steps that fill or drain it right after them. */
int scratch_ring_begin_fill(struct scratch_ring *ring);
int scratch_ring_drain(struct scratch_ring *ring);

void scratch_ring_end_fill(struct scratch_ring *ring);

#endif
