/* The stages of an all-reduce across islands that use NVLS inside each island. */
#include "engine/algorithms/rail_nvls.h"

static void send_signal(struct scratch_ring *ring)
{
    plan_signal_island(ring->plan);
    ring->signals++;
}

static void await_signals(struct scratch_ring *ring, int count)
{
    while (ring->signals < count)
        send_signal(ring);
    for (; ring->waits < count; ring->waits++)
        plan_await_island(ring->plan);
}

/* Returns the set's first slot, as scratch_ring_drain does. The steps that use it must follow. */
static int scratch_ring_begin_fill(struct scratch_ring *ring)
{
    const int set = ring->fills % ring->shape.sets;
    await_signals(ring, ring->free_after[set]);
    return set * ring->shape.width;
}

static void scratch_ring_end_fill(struct scratch_ring *ring)
{
    send_signal(ring);
    ring->full_after[ring->fills++ % ring->shape.sets] = ring->signals;
}

static int scratch_ring_drain(struct scratch_ring *ring)
{
    const int set = ring->drains++ % ring->shape.sets;
    await_signals(ring, ring->full_after[set]);
    ring->free_after[set] = ring->signals + 1;
    return set * ring->shape.width;
}

/* All ranks of the island take every turn of the ring, also where they move no data. */
static bool uses_ring(const struct rail_context *ctx, const struct rail_round *round)
{
    return !ctx->plan->zero_copy && round->count > 0;
}

static struct operand_ref whole_island(const struct rail_context *ctx, int first_slot,
                                       const struct rail_chunk *item)
{
    return ctx->plan->zero_copy ? plan_all_buffers(item->chunk)
                                : plan_all_scratch(first_slot + item->rail, item->chunk);
}

void rail_nvls_copy_in(const struct rail_context *ctx, struct scratch_ring *ring,
                       const struct rail_round *round)
{
    if (!uses_ring(ctx, round))
        return;
    const int first_slot = scratch_ring_begin_fill(ring);
    plan_copy(ctx->plan);
    for (const struct rail_chunk *item = round->items; item < round->items + round->count; item++)
        plan_pair(ctx->plan, plan_input(ctx->rank, item->chunk),
                  plan_scratch(first_slot + item->rail, item->chunk));
    scratch_ring_end_fill(ring);
}

/* A step through the switch has one source, so the island's sum waits in the leader's own slot. */
void rail_nvls_reduce_up(const struct rail_context *ctx, struct scratch_ring *ring,
                         const struct rail_round *round)
{
    const int first_slot = uses_ring(ctx, round) ? scratch_ring_drain(ring) : 0;
    const struct rail_chunk *item = rail_round_own_chunk(ctx, round);
    if (!item)
        return;
    const bool is_leaf = item->node.child_count == 0;
    const bool is_root = item->node.parent == NO_NODE;
    const struct operand_ref sum = plan_scratch(first_slot + item->rail, item->chunk);
    plan_nvls(ctx->plan, false);
    plan_pair(ctx->plan, whole_island(ctx, first_slot, item),
              is_leaf ? rail_link(ctx, item, item->node.parent) : sum);
    if (is_leaf)
        return;
    plan_reduce(ctx->plan, is_root);
    plan_from_partial(ctx->plan, sum, layout_island_size(ctx->layout, ctx->island));
    rail_add_children_as_sources(ctx, item);
    if (is_root)
        rail_add_destinations_below(ctx, item);
    else
        plan_to(ctx->plan, rail_link(ctx, item, item->node.parent));
}

/* A leader with children has the result in its output by now. */
static void multicast_result(const struct rail_context *ctx, int first_slot,
                             const struct rail_chunk *item)
{
    struct operand_ref result = plan_output(ctx->rank, item->chunk);
    if (item->node.child_count == 0) {
        result = rail_link(ctx, item, item->node.parent);
    } else if (!ctx->plan->zero_copy) { /* the output may not be made of whole vectors */
        plan_copy(ctx->plan);
        plan_from(ctx->plan, result);
        result = plan_scratch(first_slot + item->rail, item->chunk);
        plan_to(ctx->plan, result);
    }
    plan_nvls(ctx->plan, false);
    plan_pair(ctx->plan, result, whole_island(ctx, first_slot, item));
}

void rail_nvls_forward_down(const struct rail_context *ctx, struct scratch_ring *ring,
                            const struct rail_round *round)
{
    const struct rail_chunk *item = rail_round_own_chunk(ctx, round);
    if (item && item->node.child_count > 0 && item->node.parent != NO_NODE)
        rail_forward_down(ctx, round);
    const int first_slot = uses_ring(ctx, round) ? scratch_ring_begin_fill(ring) : 0;
    if (item)
        multicast_result(ctx, first_slot, item);
    if (uses_ring(ctx, round))
        scratch_ring_end_fill(ring);
}

void rail_nvls_copy_out(const struct rail_context *ctx, struct scratch_ring *ring,
                        const struct rail_round *round)
{
    if (!uses_ring(ctx, round))
        return;
    const int first_slot = scratch_ring_drain(ring);
    plan_copy(ctx->plan);
    for (const struct rail_chunk *item = round->items; item < round->items + round->count; item++)
        if (item->rail != ctx->local_rank || item->node.child_count == 0)
            plan_pair(ctx->plan, plan_scratch(first_slot + item->rail, item->chunk),
                      plan_output(ctx->rank, item->chunk));
}
