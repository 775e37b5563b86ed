/*
 * Tree all-reduce across islands: half of the buffer goes up and down each of two binary trees. The
 * fewest hops, and no island sends more than twice the buffer.
 *
 * The root of a tree and its first child do not wait for each other's answer: they exchange their
 * sums, and both add the two in the same order. That makes two islands one hop apart.
 */
#include "engine/algorithms/rail_steps.h"

struct tree_pass {
    struct rail_round round;
    bool exchanges; /* this rank leads a chunk at one end of the edge below the root */
};

/* The root and its first child each treat the other as their parent. */
static void add_chunk(const struct rail_context *ctx, struct tree_pass *pass, int tree, int rail,
                      int chunk)
{
    const int islands = ctx->layout->islands;
    struct tree_node node = rail_tree_node(islands, tree, ctx->island);
    bool at_root_edge = true;
    if (node.parent == NO_NODE) {
        node = (struct tree_node){
            node.children[0], node.child_count - 1, {node.children[1]}, {node.subtrees[1]}};
    } else {
        const struct tree_node upper = rail_tree_node(islands, tree, node.parent);
        at_root_edge = upper.parent == NO_NODE && upper.children[0] == ctx->island;
    }
    pass->exchanges |= at_root_edge && rail == ctx->local_rank;
    pass->round.items[pass->round.count++] = (struct rail_chunk){rail, chunk, NO_NODE, node};
}

/* The output holds this rank's sum until the other end's sum arrives. */
static void reduce_up(const struct rail_context *ctx, const struct tree_pass *pass)
{
    rail_inputs_to_leaders(ctx, &pass->round);
    rail_reduce_up(ctx, &pass->round);
    if (pass->exchanges)
        plan_to(ctx->plan, plan_output(ctx->rank, rail_round_own_chunk(ctx, &pass->round)->chunk));
}

static int odd_part(int number)
{
    return number / (number & -number);
}

/* An average takes the mean of its first source, which is exact for a power of two of inputs. */
static void from_both_ends(const struct rail_context *ctx, const struct rail_chunk *item)
{
    int own = layout_island_size(ctx->layout, ctx->island);
    for (int i = 0; i < item->node.child_count; i++)
        own += subtree_ranks(ctx->layout, item->node.subtrees[i]);
    const int inputs[] = {own, ctx->layout->ranks - own};
    const struct operand_ref sums[] = {plan_output(ctx->rank, item->chunk),
                                       rail_link(ctx, item, item->node.parent)};
    const int order = odd_part(inputs[1]) - odd_part(inputs[0]);
    const bool other_first = order ? order < 0 : item->node.parent < ctx->island;
    plan_from_partial(ctx->plan, sums[other_first], inputs[other_first]);
    plan_from_partial(ctx->plan, sums[!other_first], inputs[!other_first]);
}

static void broadcast_down(const struct rail_context *ctx, const struct tree_pass *pass)
{
    if (pass->exchanges) {
        const struct rail_chunk *item = rail_round_own_chunk(ctx, &pass->round);
        plan_reduce(ctx->plan, true);
        from_both_ends(ctx, item);
        rail_add_destinations_below(ctx, item);
    } else {
        rail_forward_down(ctx, &pass->round);
    }
    rail_send_to_island(ctx, &pass->round);
}

/* Every rail has both trees. A leaf is the first to send and the last to receive. */
static void on_all_rails(struct plan_builder *plan)
{
    const struct rail_context ctx = rail_context_for(plan);
    const int leaf_tree = rail_tree_with_leaf(plan->layout->islands, ctx.island);
    struct tree_pass as_leaf = {0};
    struct tree_pass as_inner = {0};
    for (int rail = 0; rail < rail_count(plan->layout); rail++) {
        add_chunk(&ctx, &as_leaf, leaf_tree, rail, rail * TREES + leaf_tree);
        add_chunk(&ctx, &as_inner, !leaf_tree, rail, rail * TREES + !leaf_tree);
    }
    reduce_up(&ctx, &as_leaf);
    reduce_up(&ctx, &as_inner);
    broadcast_down(&ctx, &as_inner);
    broadcast_down(&ctx, &as_leaf);
    rail_outputs_from_leaders(&ctx, &as_inner.round);
    rail_outputs_from_leaders(&ctx, &as_leaf.round);
}

/* Each tree has a rail to itself, which takes the fewest steps and slots. */
static void on_two_rails(struct plan_builder *plan)
{
    const struct rail_context ctx = rail_context_for(plan);
    struct tree_pass both = {0};
    for (int tree = 0; tree < TREES; tree++)
        add_chunk(&ctx, &both, tree, tree, tree);
    reduce_up(&ctx, &both);
    broadcast_down(&ctx, &both);
    rail_outputs_from_leaders(&ctx, &both.round);
}

static struct algo_cost cost_on(const struct layout *layout, int rails, int trees_per_rail)
{
    const int inner_edges = rail_tree_degree(layout->islands);
    struct algo_cost cost = rail_steps_cost(layout, rails, rail_tree_diameter(layout->islands));
    cost.chunks = rails * trees_per_rail;
    cost.net_traffic = (inner_edges + trees_per_rail - 1.0) / cost.chunks;
    cost.host_traffic = (inner_edges + 1.0) / TREES;
    return cost;
}

static struct algo_cost all_rails_cost(const struct layout *layout)
{
    struct algo_cost cost = cost_on(layout, rail_count(layout), TREES);
    cost.hops += layout->max_island_size > 1; /* the second tree's inputs follow the first's */
    return cost;
}

static struct algo_cost two_rails_cost(const struct layout *layout)
{
    return cost_on(layout, TREES, 1);
}

DEFINE_ALGORITHM(all_reduce_tree, OPERATION_ALL_REDUCE, ALGORITHM_TREE, false,
                 rail_steps_apply_on_several_rails, on_two_rails, .cost = two_rails_cost);
DEFINE_ALGORITHM(all_reduce_rail_trees, OPERATION_ALL_REDUCE, ALGORITHM_TREE, false,
                 rail_steps_apply, on_all_rails, .cost = all_rails_cost);
