/*
 * Gather and scatter: shards go to the root, or come from it, in one hop. With zero-copy each rank
 * moves its own shard, so that the root's SMs do not have to move all shards.
 */
#include "engine/algorithms/algorithm.h"

static void gather(struct plan_builder *plan)
{
    const int rank = plan->rank, ranks = plan->ranks, root = plan->root;
    plan_copy(plan);
    plan_pair(plan, plan_input(rank, rank),
              rank == root ? plan_output(root, root) : plan_link(root, rank));
    for (int peer = 0; peer < ranks && rank == root; peer++)
        if (peer != root)
            plan_pair(plan, plan_link(peer, peer), plan_output(root, peer));
}

static void scatter(struct plan_builder *plan)
{
    const int rank = plan->rank, ranks = plan->ranks, root = plan->root;
    plan_copy(plan);
    for (int peer = 0; peer < ranks && rank == root; peer++)
        if (peer != root)
            plan_pair(plan, plan_input(root, peer), plan_link(peer, peer));
    plan_pair(plan, rank == root ? plan_input(root, root) : plan_link(root, rank),
              plan_output(rank, rank));
}

static void zero_copy_gather(struct plan_builder *plan)
{
    const int rank = plan->rank, root = plan->root;
    plan_copy(plan);
    plan_pair(plan, plan_input(rank, rank), plan_output(root, rank));
}

static void zero_copy_scatter(struct plan_builder *plan)
{
    const int rank = plan->rank, root = plan->root;
    plan_copy(plan);
    plan_pair(plan, plan_input(root, rank), plan_output(rank, rank));
}

static struct algo_cost zero_copy_cost(const struct layout *layout)
{
    const int ranks = layout->ranks;
    return algo_cost_shards(ranks, 2, 1, 2);
}

DEFINE_ALGORITHM(gather_one_shot, OPERATION_GATHER, ALGORITHM_ONE_SHOT, false, on_one_island,
                 gather, .cost = algo_cost_staged_shards);
DEFINE_ALGORITHM(gather_zero_copy, OPERATION_GATHER, ALGORITHM_ONE_SHOT, true, on_one_island,
                 zero_copy_gather, .cost = zero_copy_cost);
DEFINE_ALGORITHM(scatter_one_shot, OPERATION_SCATTER, ALGORITHM_ONE_SHOT, false, on_one_island,
                 scatter, .cost = algo_cost_staged_shards);
DEFINE_ALGORITHM(scatter_zero_copy, OPERATION_SCATTER, ALGORITHM_ONE_SHOT, true, on_one_island,
                 zero_copy_scatter, .cost = zero_copy_cost);
