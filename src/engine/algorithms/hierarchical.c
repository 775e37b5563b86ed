/*
 * Rail-aligned reduce-scatter, all-gather and all-reduce: every rail's ring carries an equal part,
 * and each byte enters an island once.
 *
 * Each island is the root of one round (see rail_steps.h), which travels both ways around the ring.
 * That halves the hops, and lets a channel have two slots in flight. An island handles the rounds
 * in the order of their roots' distance from it. The hop inside the island is made separately for
 * each round, and lags by one round, so that it overlaps with the rail's next hop.
 *
 * NVLSTree is the same all-reduce, with the NVSwitches making the hop inside each island.
 */
#include "engine/algorithms/rail_nvls.h"

/* A series of rounds, in the order in which they are broadcast. They are reduced in reverse. */
struct round_series {
    struct rail_context ctx;
    int count;
    int parts; /* of an all-reduce, which alternate; 0 if the chunks are the ranks' shards */
};

/* This rank's island first, then the island before it, the island after it, and so on outwards. */
static int root_island_at(const struct rail_context *ctx, int turn)
{
    const int distance = turn % 2 ? -(turn + 1) / 2 : turn / 2;
    return rank_after(ctx->island, distance, ctx->layout->islands);
}

static int layer_count(const struct layout *layout)
{
    return (int)size_divide_up(layout->max_island_size, rail_count(layout));
}

/*
 * Shards travel in layers of one shard for each rail. The first layer has the leaders' own shards.
 * The other shards are assigned round-robin through the whole job, so that no rail gets all the
 * shards that are left over.
 */
static int shard_on_rail(const struct layout *layout, int island, int layer, int rail)
{
    const int rails = rail_count(layout);
    const int shift = layer > 0 ? layout->first[island] % rails : 0;
    const int local_rank = layer * rails + rank_after(rail, -shift, rails);
    return local_rank < layout_island_size(layout, island) ? layout_rank(layout, island, local_rank)
                                                           : NO_NODE;
}

/* The round is empty beyond the ends of the series. */
static struct rail_round round_at(const struct round_series *series, int index)
{
    struct rail_round round = {0};
    if (index < 0 || index >= series->count)
        return round;
    const struct layout *layout = series->ctx.layout;
    const int islands = layout->islands;
    const int rails = rail_count(layout);
    const int tree_root =
        root_island_at(&series->ctx, series->parts ? index / series->parts : index % islands);
    const struct tree_node node = rail_ring_node(islands, series->ctx.island, tree_root);
    for (int rail = 0; rail < rails; rail++) {
        const int owner =
            series->parts ? NO_NODE : shard_on_rail(layout, tree_root, index / islands, rail);
        const int chunk =
            series->parts ? (index % series->parts * islands + tree_root) * rails + rail : owner;
        if (chunk != NO_NODE)
            round.items[round.count++] = (struct rail_chunk){rail, chunk, owner, node};
    }
    return round;
}

/* With only two rounds there is no lag: the second round must fill the wait for the first. */
static int lag_of(const struct round_series *series)
{
    return series->count > 2;
}

/* A round of an all-reduce has no owner. At its root, one step reduces it and sends it back. */
static void reduce_or_reverse(const struct rail_context *ctx, const struct rail_round *round)
{
    const struct rail_chunk *item = rail_round_own_chunk(ctx, round);
    if (item && item->node.parent == NO_NODE && item->owner == NO_NODE) {
        plan_reduce(ctx->plan, true);
        rail_add_sources_below(ctx, item);
        rail_add_destinations_below(ctx, item);
    } else {
        rail_reduce_up(ctx, round);
    }
}

static void reduce_series(const struct round_series *series)
{
    const int lag = lag_of(series);
    for (int index = series->count - 1; index >= -lag; index--) {
        const struct rail_round next = round_at(series, index);
        const struct rail_round current = round_at(series, index + lag);
        rail_inputs_to_leaders(&series->ctx, &next);
        reduce_or_reverse(&series->ctx, &current);
        rail_leaders_to_owners(&series->ctx, &current);
    }
}

/* The parts of an all-reduce are broadcast in the order in which their reductions completed. */
static int broadcast_index(const struct round_series *series, int turn)
{
    if (!series->parts || turn < 0)
        return turn;
    return turn + series->parts - 1 - 2 * (turn % series->parts);
}

static void broadcast_series(const struct round_series *series)
{
    const int lag = lag_of(series);
    for (int turn = 0; turn < series->count + lag; turn++) {
        const struct rail_round current = round_at(series, broadcast_index(series, turn));
        const struct rail_round previous = round_at(series, broadcast_index(series, turn - lag));
        rail_owners_to_leaders(&series->ctx, &current);
        if (turn >= series->parts)
            rail_forward_down(&series->ctx, &current);
        rail_send_to_island(&series->ctx, &current);
        rail_outputs_from_leaders(&series->ctx, &previous);
    }
}

static struct round_series shard_series(struct plan_builder *plan)
{
    return (struct round_series){rail_context_for(plan),
                                 layer_count(plan->layout) * plan->layout->islands, 0};
}

static void reduce_scatter(struct plan_builder *plan)
{
    const struct round_series series = shard_series(plan);
    reduce_series(&series);
}

static void all_gather(struct plan_builder *plan)
{
    const struct round_series series = shard_series(plan);
    broadcast_series(&series);
}

/* The cost's chunks say how many parts there are. */
static struct round_series all_reduce_series(struct plan_builder *plan)
{
    const int rounds = plan->chunks / rail_count(plan->layout);
    return (struct round_series){rail_context_for(plan), rounds, rounds / plan->layout->islands};
}

static void all_reduce(struct plan_builder *plan)
{
    const struct round_series series = all_reduce_series(plan);
    reduce_series(&series);
    broadcast_series(&series);
}

static void nvls_tree(struct plan_builder *plan)
{
    const struct round_series series = all_reduce_series(plan);
    struct scratch_ring ring = {plan, .shape = nvls_scratch_shape(plan->layout)};
    const int lag = lag_of(&series);
    plan_add_island(plan);
    plan->multicast = plan->zero_copy;
    for (int index = series.count - 1; index >= -lag; index--) {
        const struct rail_round next = round_at(&series, index);
        const struct rail_round current = round_at(&series, index + lag);
        rail_nvls_copy_in(&series.ctx, &ring, &next);
        rail_nvls_reduce_up(&series.ctx, &ring, &current);
    }
    for (int turn = 0; turn < series.count + lag; turn++) {
        const struct rail_round current = round_at(&series, broadcast_index(&series, turn));
        const struct rail_round previous = round_at(&series, broadcast_index(&series, turn - lag));
        rail_nvls_forward_down(&series.ctx, &ring, &current);
        rail_nvls_copy_out(&series.ctx, &ring, &previous);
    }
}

/* Two islands have only one direction, so they use as many parts as a link can hold and answer. */
static int long_parts(const struct layout *layout)
{
    return layout->islands == 2 ? FIFO_DEPTH - 1 : 2;
}

static struct algo_cost shards_cost(const struct layout *layout)
{
    const int rails = rail_count(layout);
    const int ranks = layout->ranks;
    const int hops = layer_count(layout) * (layout->islands / 2);
    struct algo_cost cost = rail_steps_cost(layout, rails, hops);
    cost.chunks = ranks;
    cost.hops = hops + (layout->max_island_size > 1) + (layout->max_island_size > rails);
    cost.traffic = (layout->max_island_size - 1.0) * (double)size_divide_up(ranks, rails) / ranks;
    cost.passes = 1 + 1.0 / rails;
    cost.net_traffic = (double)size_divide_up(ranks - layout->min_island_size, rails) / ranks;
    cost.host_traffic = (double)(ranks - layout->min_island_size) / ranks;
    cost.overlapped = true;
    return cost;
}

static struct algo_cost all_reduce_cost(const struct layout *layout)
{
    const int islands = layout->islands;
    struct algo_cost cost = rail_steps_cost(layout, rail_count(layout), islands / 2 * 2);
    cost.chunks *= islands;
    cost.host_traffic = 2.0 * (islands - 1) / islands;
    cost.net_traffic = cost.host_traffic / rail_count(layout);
    cost.overlapped = true;
    return cost;
}

static struct algo_cost in_long_parts(const struct layout *layout, struct algo_cost cost)
{
    cost.chunks *= long_parts(layout);
    return cost;
}

static struct algo_cost long_cost(const struct layout *layout)
{
    return in_long_parts(layout, all_reduce_cost(layout));
}

/* The two barriers take the place of the hops inside the islands. Only leaders use own buffers. */
static struct algo_cost as_zero_copy(const struct layout *layout, struct algo_cost cost)
{
    cost.hops = cost.net_hops + 2;
    cost.passes = 2.0 / rail_count(layout);
    return cost;
}

static struct algo_cost zero_copy_shards_cost(const struct layout *layout)
{
    return as_zero_copy(layout, shards_cost(layout));
}

static struct algo_cost zero_copy_cost(const struct layout *layout)
{
    return as_zero_copy(layout, all_reduce_cost(layout));
}

static struct algo_cost zero_copy_long_cost(const struct layout *layout)
{
    return in_long_parts(layout, zero_copy_cost(layout));
}

/* In each direction, a leader's link carries the whole buffer once, and its rail's part once more.
 */
static struct algo_cost nvls_zero_copy_cost(const struct layout *layout)
{
    struct algo_cost cost = zero_copy_cost(layout);
    cost.traffic = 1 + 1.0 / rail_count(layout);
    return cost;
}

static struct algo_cost nvls_zero_copy_long_cost(const struct layout *layout)
{
    return in_long_parts(layout, nvls_zero_copy_cost(layout));
}

static struct algo_cost nvls_cost(const struct layout *layout)
{
    struct algo_cost cost = all_reduce_cost(layout);
    cost.traffic = nvls_zero_copy_cost(layout).traffic;
    return cost;
}

static struct algo_cost nvls_long_cost(const struct layout *layout)
{
    return in_long_parts(layout, nvls_cost(layout));
}

/* These exclude jobs of several thousand islands. */
static bool shards_fit(const struct layout *layout)
{
    return rail_steps_fit(layout, layer_count(layout) * layout->islands);
}

static bool all_reduce_fits(const struct layout *layout)
{
    return rail_steps_fit(layout, 2 * long_parts(layout) * layout->islands);
}

static bool zero_copy_shards_fit(const struct layout *layout)
{
    return layout->max_island_size > 1 && shards_fit(layout);
}

static bool zero_copy_fits(const struct layout *layout)
{
    return layout->max_island_size > 1 && all_reduce_fits(layout);
}

/* A multicast object needs two GPUs. */
static bool nvls_fits(const struct layout *layout)
{
    return layout->min_island_size > 1 && all_reduce_fits(layout);
}

DEFINE_ALGORITHM(all_reduce_hierarchical, OPERATION_ALL_REDUCE, ALGORITHM_HIERARCHICAL, false,
                 all_reduce_fits, all_reduce, .cost = all_reduce_cost,
                 .pipelined_variant = &all_reduce_hierarchical_long);
DEFINE_ALGORITHM(all_reduce_hierarchical_long, OPERATION_ALL_REDUCE, ALGORITHM_HIERARCHICAL, false,
                 all_reduce_fits, all_reduce, .cost = long_cost);
DEFINE_ALGORITHM(all_gather_hierarchical, OPERATION_ALL_GATHER, ALGORITHM_HIERARCHICAL, false,
                 shards_fit, all_gather, .cost = shards_cost);
DEFINE_ALGORITHM(reduce_scatter_hierarchical, OPERATION_REDUCE_SCATTER, ALGORITHM_HIERARCHICAL,
                 false, shards_fit, reduce_scatter, .cost = shards_cost);
DEFINE_ALGORITHM(all_reduce_hierarchical_zero_copy, OPERATION_ALL_REDUCE, ALGORITHM_HIERARCHICAL,
                 true, zero_copy_fits, all_reduce, .cost = zero_copy_cost,
                 .pipelined_variant = &all_reduce_hierarchical_zero_copy_long);
DEFINE_ALGORITHM(all_reduce_hierarchical_zero_copy_long, OPERATION_ALL_REDUCE,
                 ALGORITHM_HIERARCHICAL, true, zero_copy_fits, all_reduce,
                 .cost = zero_copy_long_cost);
DEFINE_ALGORITHM(all_gather_hierarchical_zero_copy, OPERATION_ALL_GATHER, ALGORITHM_HIERARCHICAL,
                 true, zero_copy_shards_fit, all_gather, .cost = zero_copy_shards_cost);
DEFINE_ALGORITHM(reduce_scatter_hierarchical_zero_copy, OPERATION_REDUCE_SCATTER,
                 ALGORITHM_HIERARCHICAL, true, zero_copy_shards_fit, reduce_scatter,
                 .cost = zero_copy_shards_cost);
DEFINE_ALGORITHM(all_reduce_nvls_tree, OPERATION_ALL_REDUCE, ALGORITHM_NVLS_TREE, false, nvls_fits,
                 nvls_tree, .cost = nvls_cost, .pipelined_variant = &all_reduce_nvls_tree_long);
DEFINE_ALGORITHM(all_reduce_nvls_tree_long, OPERATION_ALL_REDUCE, ALGORITHM_NVLS_TREE, false,
                 nvls_fits, nvls_tree, .cost = nvls_long_cost);
DEFINE_ALGORITHM(all_reduce_nvls_tree_zero_copy, OPERATION_ALL_REDUCE, ALGORITHM_NVLS_TREE, true,
                 nvls_fits, nvls_tree, .cost = nvls_zero_copy_cost,
                 .pipelined_variant = &all_reduce_nvls_tree_zero_copy_long);
DEFINE_ALGORITHM(all_reduce_nvls_tree_zero_copy_long, OPERATION_ALL_REDUCE, ALGORITHM_NVLS_TREE,
                 true, nvls_fits, nvls_tree, .cost = nvls_zero_copy_long_cost);
