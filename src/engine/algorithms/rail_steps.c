/* The steps from which plans across islands are made. */
#include "engine/algorithms/rail_steps.h"

_Static_assert(ISLAND_MAX_RANKS - 1 + MAX_NET_PEERS <= PLAN_MAX_PEERS, "a leader names them all");

struct rail_context rail_context_for(struct plan_builder *plan)
{
    return (struct rail_context){plan, plan->layout, plan->rank,
                                 plan->layout->island_of[plan->rank],
                                 plan->layout->local_rank_of[plan->rank]};
}

const struct rail_chunk *rail_round_own_chunk(const struct rail_context *ctx,
                                              const struct rail_round *round)
{
    for (int i = 0; i < round->count; i++)
        if (round->items[i].rail == ctx->local_rank)
            return &round->items[i];
    return NULL;
}

struct operand_ref rail_link(const struct rail_context *ctx, const struct rail_chunk *item,
                             int island)
{
    return plan_link(layout_rank(ctx->layout, island, item->rail), item->chunk);
}

static bool is_owner(const struct rail_chunk *item, int rank)
{
    return item->node.parent == NO_NODE && item->owner == rank;
}

enum chunk_filter { ALL_CHUNKS, OWN_CHUNKS };
enum direction { TO_LEADERS, FROM_LEADERS };

/* Each rank starts with a different leader, so that no leader is every rank's first target. */
static void copy_with_leaders(const struct rail_context *ctx, const struct rail_round *round,
                              enum direction direction, enum chunk_filter filter)
{
    if (ctx->plan->zero_copy)
        return;
    plan_copy(ctx->plan);
    for (int i = 0; i < round->count; i++) {
        const struct rail_chunk *item = &round->items[(ctx->local_rank + 1 + i) % round->count];
        const bool owned = is_owner(item, ctx->rank);
        if (item->rail == ctx->local_rank || (filter == OWN_CHUNKS && !owned))
            continue;
        const struct operand_ref leader = rail_link(ctx, item, ctx->island);
        const struct operand_ref input = plan_input(ctx->rank, item->chunk);
        const struct operand_ref output = plan_output(ctx->rank, item->chunk);
        if (direction == TO_LEADERS)
            plan_pair(ctx->plan, input, leader);
        else /* An owner does not get back the chunk that it sent. */
            plan_pair(ctx->plan, filter == ALL_CHUNKS && owned ? input : leader, output);
    }
}

void rail_inputs_to_leaders(const struct rail_context *ctx, const struct rail_round *round)
{
    copy_with_leaders(ctx, round, TO_LEADERS, ALL_CHUNKS);
}

void rail_owners_to_leaders(const struct rail_context *ctx, const struct rail_round *round)
{
    copy_with_leaders(ctx, round, TO_LEADERS, OWN_CHUNKS);
}

void rail_outputs_from_leaders(const struct rail_context *ctx, const struct rail_round *round)
{
    copy_with_leaders(ctx, round, FROM_LEADERS, ALL_CHUNKS);
}

void rail_leaders_to_owners(const struct rail_context *ctx, const struct rail_round *round)
{
    copy_with_leaders(ctx, round, FROM_LEADERS, OWN_CHUNKS);
}

/* How a leader reaches a buffer of a rank of its island. */
static struct operand_ref reach(const struct rail_context *ctx, struct operand_ref buffer)
{
    return buffer.rank == ctx->rank || ctx->plan->zero_copy ? buffer
                                                            : plan_link(buffer.rank, buffer.chunk);
}

void rail_add_children_as_sources(const struct rail_context *ctx, const struct rail_chunk *item)
{
    for (int i = 0; i < item->node.child_count; i++)
        plan_from_partial(ctx->plan, rail_link(ctx, item, item->node.children[i]),
                          subtree_ranks(ctx->layout, item->node.subtrees[i]));
}

void rail_add_sources_below(const struct rail_context *ctx, const struct rail_chunk *item)
{
    for (int local_rank = 0; local_rank < layout_island_size(ctx->layout, ctx->island);
         local_rank++) {
        const int local_peer = layout_rank(ctx->layout, ctx->island, local_rank);
        plan_from(ctx->plan, reach(ctx, plan_input(local_peer, item->chunk)));
    }
    rail_add_children_as_sources(ctx, item);
}

/* Where a leader's chunk comes from on its way down, and goes to on its way up. */
static struct operand_ref above(const struct rail_context *ctx, const struct rail_chunk *item,
                                struct operand_ref owners_buffer)
{
    if (item->node.parent != NO_NODE)
        return rail_link(ctx, item, item->node.parent);
    return reach(ctx, owners_buffer);
}

void rail_reduce_up(const struct rail_context *ctx, const struct rail_round *round)
{
    const struct rail_chunk *item = rail_round_own_chunk(ctx, round);
    if (!item)
        return;
    plan_reduce(ctx->plan, item->node.parent == NO_NODE);
    rail_add_sources_below(ctx, item);
    plan_to(ctx->plan, above(ctx, item, plan_output(item->owner, item->chunk)));
}

static void add_island_destinations(const struct rail_context *ctx, const struct rail_chunk *item)
{
    const int size = layout_island_size(ctx->layout, ctx->island);
    for (int distance = 1; distance < size; distance++) {
        const int local_rank = rank_after(ctx->local_rank, distance, size);
        const int local_peer = layout_rank(ctx->layout, ctx->island, local_rank);
        if (ctx->plan->zero_copy || !is_owner(item, local_peer))
            plan_to(ctx->plan, reach(ctx, plan_output(local_peer, item->chunk)));
    }
}

/* A step publishes only when all of it is done, so copies for the island must not delay a child. */
void rail_add_destinations_below(const struct rail_context *ctx, const struct rail_chunk *item)
{
    for (int i = 0; i < item->node.child_count; i++)
        plan_to(ctx->plan, rail_link(ctx, item, item->node.children[i]));
    if (item->node.child_count == 0)
        add_island_destinations(ctx, item);
    plan_to(ctx->plan, plan_output(ctx->rank, item->chunk));
}

void rail_forward_down(const struct rail_context *ctx, const struct rail_round *round)
{
    const struct rail_chunk *item = rail_round_own_chunk(ctx, round);
    if (!item)
        return;
    plan_reduce(ctx->plan, false);
    plan_from(ctx->plan, above(ctx, item, plan_input(item->owner, item->chunk)));
    rail_add_destinations_below(ctx, item);
}

void rail_send_to_island(const struct rail_context *ctx, const struct rail_round *round)
{
    const struct rail_chunk *item = rail_round_own_chunk(ctx, round);
    if (!item || item->node.child_count == 0)
        return;
    const bool from_owner = !ctx->plan->zero_copy && item->node.parent == NO_NODE &&
                            item->owner != NO_NODE && item->owner != ctx->rank;
    if (layout_island_size(ctx->layout, ctx->island) == 1 + from_owner)
        return;
    plan_reduce(ctx->plan, false);
    plan_from(ctx->plan, plan_output(ctx->rank, item->chunk));
    add_island_destinations(ctx, item);
}

bool rail_steps_apply(const struct layout *layout)
{
    return layout->islands > 1 && layout->max_island_size <= ISLAND_MAX_RANKS;
}

bool rail_steps_apply_on_several_rails(const struct layout *layout)
{
    return rail_steps_apply(layout) && rail_count(layout) > 1;
}

/*
 * A trip has two steps, and under NVLS a wait and a signal for each. It names the island's ranks
 * once, the leaders twice, and a few operands on the rail.
 */
bool rail_steps_fit(const struct layout *layout, int trips)
{
    const int64_t operands = layout->max_island_size + 2 * rail_count(layout) + 6;
    return rail_steps_apply(layout) && 7 * trips < PLAN_MAX_STEPS &&
           trips * operands < PLAN_MAX_OPERANDS;
}

struct algo_cost rail_steps_cost(const struct layout *layout, int rails, int net_hops)
{
    return (struct algo_cost){.chunks = rails,
                              .hops = net_hops + (layout->max_island_size > 1 ? 2 : 0),
                              .peers = layout->max_island_size - 1,
                              .traffic = (layout->max_island_size + rails - 2.0) / rails,
                              .passes = 2,
                              .net_hops = net_hops};
}
