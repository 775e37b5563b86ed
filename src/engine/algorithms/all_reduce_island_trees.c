/*
 * Tree all-reduce inside one island: half of the buffer goes up and down each of two binary trees,
 * which are laid over the ring's order. Fewer hops than the ring, and fewer peers than two-shot.
 */
#include "engine/algorithms/algorithm.h"
#include "engine/algorithms/rail_trees.h"

struct tree_half {
    struct plan_builder *plan;
    int chunk; /* and the number of its tree */
    struct tree_node node;
};

static struct operand_ref link_at(const struct tree_half *half, int ring_index)
{
    return plan_link(half->plan->layout->ring[ring_index], half->chunk);
}

static void to_children(const struct tree_half *half)
{
    for (int i = 0; i < half->node.child_count; i++)
        plan_to(half->plan, link_at(half, half->node.children[i]));
    plan_to(half->plan, plan_output(half->plan->rank, half->chunk));
}

static void reduce_up(const struct tree_half *half)
{
    const bool tree_root = half->node.parent == NO_NODE;
    plan_reduce(half->plan, tree_root);
    plan_from(half->plan, plan_input(half->plan->rank, half->chunk));
    for (int i = 0; i < half->node.child_count; i++)
        plan_from_partial(half->plan, link_at(half, half->node.children[i]),
                          half->node.subtrees[i].count);
    if (tree_root)
        to_children(half);
    else
        plan_to(half->plan, link_at(half, half->node.parent));
}

static void broadcast_down(const struct tree_half *half)
{
    if (half->node.parent == NO_NODE)
        return;
    plan_reduce(half->plan, false);
    plan_from(half->plan, link_at(half, half->node.parent));
    to_children(half);
}

/* A leaf is the first to send and the last to receive. */
static void describe(struct plan_builder *plan)
{
    const int rank = plan->rank, ranks = plan->ranks;
    const int ring_index = plan->layout->ring_index_of[rank];
    const int leaf_tree = rail_tree_with_leaf(ranks, ring_index);
    struct tree_half halves[TREES];
    for (int i = 0; i < TREES; i++) {
        halves[i] = (struct tree_half){plan, leaf_tree ^ i,
                                       rail_tree_node(ranks, leaf_tree ^ i, ring_index)};
        reduce_up(&halves[i]);
    }
    for (int i = TREES; i-- > 0;)
        broadcast_down(&halves[i]);
}

static struct algo_cost cost(const struct layout *layout)
{
    const int ranks = layout->ranks;
    const int depth = 31 - __builtin_clz(ranks);
    const int degree = rail_tree_degree(ranks);
    return (struct algo_cost){.chunks = TREES,
                              .hops = 2 * depth,
                              .peers = (int)size_min(degree, 2),
                              .traffic = ranks > 1 ? (degree + 1.0) / TREES : 0,
                              .passes = 2};
}

DEFINE_ALGORITHM(all_reduce_island_trees, OPERATION_ALL_REDUCE, ALGORITHM_TREE, false,
                 on_one_island, describe, .cost = cost);
