/*
 * Tree all-reduce inside one island: half of the buffer goes up and down each of two binary trees,
 * which are laid over the ring's order. Fewer hops than the ring, and fewer peers than two-shot.
 */
#include "engine/algorithms/algorithm.h"
#include "engine/algorithms/rail_trees.h"

struct half {
    struct plan_builder *plan;
    const struct layout *layout;
    int rank;
    int chunk; /* and the number of its tree */
    struct branch branch;
};

static struct operand_ref link_at(const struct half *half, int place)
{
    return plan_link(half->layout->ring[place], half->chunk);
}

static void to_children(const struct half *half)
{
    for (int i = 0; i < half->branch.child_count; i++)
        plan_to(half->plan, link_at(half, half->branch.children[i]));
    plan_to(half->plan, plan_output(half->rank, half->chunk));
}

static void go_up(const struct half *half)
{
    const bool top = half->branch.parent == NOBODY;
    plan_reduce(half->plan, top);
    plan_from(half->plan, plan_input(half->rank, half->chunk));
    for (int i = 0; i < half->branch.child_count; i++)
        plan_from_partial(half->plan, link_at(half, half->branch.children[i]),
                          half->branch.subtrees[i].count);
    if (top)
        to_children(half);
    else
        plan_to(half->plan, link_at(half, half->branch.parent));
}

static void go_down(const struct half *half)
{
    if (half->branch.parent == NOBODY)
        return;
    plan_reduce(half->plan, false);
    plan_from(half->plan, link_at(half, half->branch.parent));
    to_children(half);
}

/* A leaf is the first to send and the last to hear. */
static void describe(struct plan_builder *plan, const struct layout *layout, int rank, int root)
{
    (void)root;
    const int place = layout->ring_index_of[rank];
    const int leafy = tree_with_leaf(layout->ranks, place);
    struct half halves[TREES];
    for (int i = 0; i < TREES; i++) {
        halves[i] = (struct half){plan, layout, rank, leafy ^ i,
                                  branch_of_tree(layout->ranks, leafy ^ i, place)};
        go_up(&halves[i]);
    }
    for (int i = TREES; i-- > 0;)
        go_down(&halves[i]);
}

static struct algo_cost effort(const struct layout *layout)
{
    const int ranks = layout->ranks;
    const int depth = 31 - __builtin_clz(ranks);
    const int degree = tree_degree(ranks);
    return (struct algo_cost){.chunks = TREES,
                              .hops = 2 * depth,
                              .peers = (int)size_min(degree, 2),
                              .traffic = ranks > 1 ? (degree + 1.0) / TREES : 0,
                              .passes = 2};
}

const struct algorithm all_reduce_island_trees = {
    OPERATION_ALL_REDUCE, ALGORITHM_TREE, false, on_one_island, describe, effort, NULL};
