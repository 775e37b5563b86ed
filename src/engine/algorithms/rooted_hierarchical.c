/*
 * Broadcast and reduce across islands, as a round (see rail_steps.h) from or to the root's island.
 * It uses a tree on one rail, for the fewest slots; a tree on every rail; or a chain on every rail,
 * for the fewest bytes. No answer crosses the network, so slices follow each other without a pause.
 *
 * A root that leads a rail moves the buffer nearly twice inside its island: once as its owner, and
 * once as a leader. So the chain's pipelined variant has several rounds, and in each round a helper
 * rank replaces the root as the leader within that island.
 */
#include "engine/algorithms/rail_steps.h"

enum rooted_shape { ONE_TREE, RAIL_TREES, RAIL_CHAINS, LONG_CHAINS };

/* With eight ranks in an island, this is the fewest that leave a helper no busier than the root. */
enum { HELPER_RANKS = 3 };

struct rooted_plan {
    struct rail_context ctx;
    int count;
    struct rail_round rounds[HELPER_RANKS];

    /*
     * By how many rounds the hop inside the island lags, so that no rank waits for the slowest
     * leader. It is 0 without helpers, where a link to the root would carry two streams unevenly.
     */
    int lag;

    /* The chunks of the root's rail that helpers take: as on the rail, and as inside the island. */
    struct rail_chunk root_rail_chunks[HELPER_RANKS];
    struct rail_round helper_round;
};

/* As an inner node the root's island is nearer to the others. As a leaf it sends only once. */
static struct tree_node node_for(const struct rail_context *ctx, enum rooted_shape shape,
                                 int tree_root)
{
    const int islands = ctx->layout->islands;
    if (shape >= RAIL_CHAINS)
        return rail_chain_node(islands, ctx->island, tree_root);
    const int tree = rail_tree_with_leaf(islands, tree_root) ^ (shape == ONE_TREE);
    return rail_rerooted_tree_node(islands, tree, ctx->island, tree_root);
}

static struct rooted_plan rooted_for(struct plan_builder *plan, enum rooted_shape shape)
{
    const struct rail_context ctx = rail_context_for(plan);
    const struct layout *layout = ctx.layout;
    const int root = plan->root, root_local_rank = layout->local_rank_of[root];
    const int size = layout_island_size(layout, ctx.island);
    const int rails = shape == ONE_TREE ? 1 : rail_count(layout);
    const struct tree_node node = node_for(&ctx, shape, layout->island_of[root]);
    const bool has_helpers = shape == LONG_CHAINS && size > HELPER_RANKS;
    struct rooted_plan rooted = {ctx, .count = shape == LONG_CHAINS ? HELPER_RANKS : 1,
                                 .lag = has_helpers};
    for (int chunk = 0; chunk < rooted.count * rails; chunk++) {
        const int rail = shape == ONE_TREE ? root_local_rank % rail_count(layout) : chunk % rails;
        struct rail_chunk item = {rail, chunk, root, node};
        struct rail_round *round = &rooted.rounds[chunk / rails];
        if (has_helpers && node.parent == NO_NODE && rail == root_local_rank) {
            round = &rooted.helper_round;
            rooted.root_rail_chunks[round->count] = item;
            item.rail = rank_after(root_local_rank, 1 + round->count, size);
            item.node.child_count = 0;
        }
        round->items[round->count++] = item;
    }
    return rooted;
}

/* The helpers' round is the last. Beyond the ends, all rounds are empty. */
static const struct rail_round *round_at(const struct rooted_plan *rooted, int index)
{
    static const struct rail_round none;
    if (index == rooted->count)
        return &rooted->helper_round;
    return index >= 0 && index < rooted->count ? &rooted->rounds[index] : &none;
}

static void broadcast(struct rooted_plan rooted, int root)
{
    const struct rail_context *ctx = &rooted.ctx;
    for (int i = 0; i <= rooted.count + rooted.lag; i++) {
        if (i < rooted.helper_round.count && ctx->rank == root) {
            const struct rail_chunk *item = &rooted.root_rail_chunks[i];
            plan_copy(ctx->plan);
            plan_pair(ctx->plan, plan_input(root, item->chunk),
                      rail_link(ctx, item, item->node.children[0]));
        }
        rail_owners_to_leaders(ctx, round_at(&rooted, i));
        rail_forward_down(ctx, round_at(&rooted, i));
        rail_send_to_island(ctx, round_at(&rooted, i));
        rail_outputs_from_leaders(ctx, round_at(&rooted, i - rooted.lag));
    }
}

/* A helper sums the island, and the root adds what arrives on its rail. */
static void reduce_by_helpers(const struct rooted_plan *rooted, int root)
{
    const struct rail_context *ctx = &rooted->ctx;
    const struct rail_chunk *held = rail_round_own_chunk(ctx, &rooted->helper_round);
    const int own = layout_island_size(ctx->layout, ctx->island);
    if (held) {
        plan_reduce(ctx->plan, false);
        rail_add_sources_below(ctx, held);
        plan_to(ctx->plan, plan_link(root, held->chunk));
    }
    for (int i = 0; i < rooted->helper_round.count && ctx->rank == root; i++) {
        const struct rail_chunk *item = &rooted->root_rail_chunks[i];
        plan_reduce(ctx->plan, true);
        plan_from_partial(ctx->plan, rail_link(ctx, &rooted->helper_round.items[i], ctx->island),
                          own);
        plan_from_partial(ctx->plan, rail_link(ctx, item, item->node.children[0]),
                          ctx->layout->ranks - own);
        plan_to(ctx->plan, plan_output(root, item->chunk));
    }
}

static void reduce(struct rooted_plan rooted, int root)
{
    const struct rail_context *ctx = &rooted.ctx;
    for (int i = -rooted.lag; i < rooted.count; i++) {
        rail_inputs_to_leaders(ctx, round_at(&rooted, i + rooted.lag));
        rail_reduce_up(ctx, round_at(&rooted, i));
        rail_leaders_to_owners(ctx, round_at(&rooted, i));
    }
    reduce_by_helpers(&rooted, root);
}

/* The cost for the worst choice of root. */
static struct algo_cost cost_of(const struct layout *layout, enum rooted_shape shape)
{
    const int islands = layout->islands;
    const int rails = shape == ONE_TREE ? 1 : rail_count(layout);
    const bool chain = shape >= RAIL_CHAINS;
    struct algo_cost cost =
        rail_steps_cost(layout, rails, chain ? islands - 1 : rail_tree_diameter(islands));
    cost.host_traffic =
        chain ? 1 : (double)size_max(rail_tree_degree(islands) - (shape == RAIL_TREES), 1);
    cost.net_traffic = cost.host_traffic / rails;
    cost.pipelined = true;
    cost.overlapped = chain;
    if (shape == ONE_TREE && layout->max_island_size > 1 &&
        layout->max_island_size == rail_count(layout))
        cost.hops--; /* every root leads a rail */
    return cost;
}

/* A helper serves `local_peers` ranks once in each round, and once more for the root. */
static struct algo_cost long_cost(const struct layout *layout, int local_peers)
{
    struct algo_cost cost = cost_of(layout, LONG_CHAINS);
    cost.chunks *= HELPER_RANKS;
    if (layout->max_island_size > HELPER_RANKS) {
        const uint64_t busiest = size_max((uint64_t)local_peers * (HELPER_RANKS + 1),
                                          (uint64_t)(layout->max_island_size - 1) * HELPER_RANKS);
        cost.traffic = (double)size_max(cost.chunks, busiest) / cost.chunks;
    }
    return cost;
}

static struct algo_cost long_broadcast_cost(const struct layout *layout)
{
    return long_cost(layout, layout->max_island_size - 2);
}

static struct algo_cost long_reduce_cost(const struct layout *layout)
{
    return long_cost(layout, layout->max_island_size - 1);
}

static struct algo_cost tree_cost(const struct layout *layout)
{
    return cost_of(layout, ONE_TREE);
}

static struct algo_cost trees_cost(const struct layout *layout)
{
    return cost_of(layout, RAIL_TREES);
}

static struct algo_cost chains_cost(const struct layout *layout)
{
    return cost_of(layout, RAIL_CHAINS);
}

/* Defines the `describe` functions of one shape's broadcast and reduce. */
#define DESCRIBE(name, shape)                                        \
    static void broadcast_describe_##name(struct plan_builder *plan) \
    {                                                                \
        broadcast(rooted_for(plan, shape), plan->root);              \
    }                                                                \
    static void reduce_describe_##name(struct plan_builder *plan)    \
    {                                                                \
        reduce(rooted_for(plan, shape), plan->root);                 \
    }

DESCRIBE(tree, ONE_TREE)
DESCRIBE(trees, RAIL_TREES)
DESCRIBE(chains, RAIL_CHAINS)
DESCRIBE(long_chains, LONG_CHAINS)

DEFINE_ALGORITHM(broadcast_tree, OPERATION_BROADCAST, ALGORITHM_TREE, false, rail_steps_apply,
                 broadcast_describe_tree, .cost = tree_cost);
DEFINE_ALGORITHM(broadcast_rail_trees, OPERATION_BROADCAST, ALGORITHM_TREE, false,
                 rail_steps_apply_on_several_rails, broadcast_describe_trees, .cost = trees_cost);
DEFINE_ALGORITHM(broadcast_hierarchical, OPERATION_BROADCAST, ALGORITHM_HIERARCHICAL, false,
                 rail_steps_apply, broadcast_describe_chains, .cost = chains_cost,
                 .pipelined_variant = &broadcast_hierarchical_long);
DEFINE_ALGORITHM(broadcast_hierarchical_long, OPERATION_BROADCAST, ALGORITHM_HIERARCHICAL, false,
                 rail_steps_apply, broadcast_describe_long_chains, .cost = long_broadcast_cost);
DEFINE_ALGORITHM(reduce_tree, OPERATION_REDUCE, ALGORITHM_TREE, false, rail_steps_apply,
                 reduce_describe_tree, .cost = tree_cost);
DEFINE_ALGORITHM(reduce_rail_trees, OPERATION_REDUCE, ALGORITHM_TREE, false,
                 rail_steps_apply_on_several_rails, reduce_describe_trees, .cost = trees_cost);
DEFINE_ALGORITHM(reduce_hierarchical, OPERATION_REDUCE, ALGORITHM_HIERARCHICAL, false,
                 rail_steps_apply, reduce_describe_chains, .cost = chains_cost,
                 .pipelined_variant = &reduce_hierarchical_long);
DEFINE_ALGORITHM(reduce_hierarchical_long, OPERATION_REDUCE, ALGORITHM_HIERARCHICAL, false,
                 rail_steps_apply, reduce_describe_long_chains, .cost = long_reduce_cost);
