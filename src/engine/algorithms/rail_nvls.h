/*
 * The stages of an all-reduce across islands whose NVSwitches make the hop inside each island: on
 * the callers' buffers in a zero-copy plan, and otherwise on scratch. They stand in for the stages
 * of rail_steps.h, and send the same across the network.
 *
 *     up:    copy_in, reduce_up
 *     down:  forward_down, copy_out
 */
#ifndef MUSTER_ENGINE_ALGORITHMS_RAIL_NVLS_H
#define MUSTER_ENGINE_ALGORITHMS_RAIL_NVLS_H

#include "engine/algorithms/nvls.h"
#include "engine/algorithms/rail_steps.h"

/*
 * The sets of a channel's scratch, which are filled, and later drained, in turn. Only a fill sends
 * a signal. With enough sets, the signal of a later fill also says that an earlier set has been
 * drained. Start from zeros, and set `plan` and `shape`.
 */
struct scratch_ring {
    struct plan_builder *plan;
    struct scratch_shape shape;
    int fills, drains;
    int signals, waits;

    /* By set, how many signals must have been awaited before it may be drained, or filled again. */
    int full_after[MAX_SCRATCH_SETS];
    int free_after[MAX_SCRATCH_SETS];
};

/* All ranks copy their inputs to scratch. */
void rail_nvls_copy_in(const struct rail_context *ctx, struct scratch_ring *ring,
                       const struct rail_round *round);

/* A leader reduces its island and its children's sums. At the root it sends the result back. */
void rail_nvls_reduce_up(const struct rail_context *ctx, struct scratch_ring *ring,
                         const struct rail_round *round);

/* A leader passes the result on to its children and to its island. */
void rail_nvls_forward_down(const struct rail_context *ctx, struct scratch_ring *ring,
                            const struct rail_round *round);

/* All ranks fill their outputs from scratch. */
void rail_nvls_copy_out(const struct rail_context *ctx, struct scratch_ring *ring,
                        const struct rail_round *round);

#endif
