/*
 * Reduce. In one-shot, every rank sends everything to the root. In the other algorithms the root
 * receives the buffer only once: from the end of a chain, or as a finished chunk from each other
 * rank.
 */
#include "engine/algorithms/rings.h"

static void one_shot(struct plan_builder *plan)
{
    const int rank = plan->rank, root = plan->root;
    plan_reduce(plan, rank == root);
    if (rank == root)
        plan_from_all(plan, 0);
    else
        plan_from(plan, plan_input(rank, 0));
    plan_to(plan, rank == root ? plan_output(root, 0) : plan_link(root, 0));
}

/* If there are other ranks, the root only takes part in the barriers. */
static void zero_copy(struct plan_builder *plan)
{
    const int rank = plan->rank, ranks = plan->ranks, root = plan->root;
    if (rank == root && ranks > 1)
        return;
    const int own = chunk_of(rank, root, ranks);
    plan_reduce(plan, true);
    for (int peer = 0; peer < ranks; peer++)
        plan_from(plan, plan_input(peer, own));
    plan_to(plan, plan_output(root, own));
}

static void chain(struct plan_builder *plan)
{
    const int rank = plan->rank, root = plan->root;
    const struct chain_node node = ring_chain_node(plan->layout, rank, root);
    plan_reduce(plan, rank == root);
    plan_from(plan, plan_input(rank, 0));
    for (int i = 0; i < node.child_count; i++)
        plan_from_partial(plan, plan_link(node.children[i], 0), node.sizes[i]);
    plan_to(plan, rank == root ? plan_output(root, 0) : plan_link(node.parent, 0));
}

static struct algo_cost zero_copy_cost(const struct layout *layout)
{
    const int ranks = layout->ranks;
    return (struct algo_cost){.chunks = ranks > 1 ? ranks - 1 : 1,
                              .hops = 2,
                              .peers = ranks - 1,
                              .traffic = ranks > 1,
                              .passes = ranks > 1 ? 1.0 / (ranks - 1) : 2};
}

DEFINE_ALGORITHM(reduce_one_shot, OPERATION_REDUCE, ALGORITHM_ONE_SHOT, false, on_one_island,
                 one_shot, .cost = algo_cost_star);
DEFINE_ALGORITHM(reduce_zero_copy, OPERATION_REDUCE, ALGORITHM_ONE_SHOT, true, on_one_island,
                 zero_copy, .cost = zero_copy_cost);
DEFINE_RINGS(reduce, OPERATION_REDUCE, chain, algo_cost_chain);
