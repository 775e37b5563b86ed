/*
 * Alltoall: shard j of rank i becomes shard i of rank j, in one hop. This is the only collective in
 * which data changes its chunk. A slot has the number of its destination chunk.
 */
#include "engine/algorithms/algorithm.h"

static void one_shot(struct plan_builder *plan)
{
    const int rank = plan->rank, ranks = plan->ranks;
    plan_copy(plan);
    for (int distance = 1; distance < ranks; distance++) {
        const int peer = rank_after(rank, distance, ranks);
        plan_pair(plan, plan_input(rank, peer), plan_link(peer, rank));
    }

    plan_copy(plan);
    plan_pair(plan, plan_input(rank, rank), plan_output(rank, rank));
    for (int distance = 1; distance < ranks; distance++) {
        const int peer = rank_after(rank, -distance, ranks);
        plan_pair(plan, plan_link(peer, peer), plan_output(rank, peer));
    }
}

static void zero_copy(struct plan_builder *plan)
{
    const int rank = plan->rank, ranks = plan->ranks;
    plan_copy(plan);
    for (int distance = 1; distance <= ranks; distance++) {
        const int peer = rank_after(rank, distance, ranks);
        plan_pair(plan, plan_input(rank, peer), plan_output(peer, rank));
    }
}

static struct algo_cost one_shot_cost(const struct layout *layout)
{
    const int ranks = layout->ranks;
    return algo_cost_shards(ranks, 1, ranks - 1, 2 * ranks);
}

static struct algo_cost zero_copy_cost(const struct layout *layout)
{
    const int ranks = layout->ranks;
    return algo_cost_shards(ranks, 2, ranks - 1, ranks + 1);
}

DEFINE_ALGORITHM(alltoall_one_shot, OPERATION_ALLTOALL, ALGORITHM_ONE_SHOT, false, on_one_island,
                 one_shot, .cost = one_shot_cost);
DEFINE_ALGORITHM(alltoall_zero_copy, OPERATION_ALLTOALL, ALGORITHM_ONE_SHOT, true, on_one_island,
                 zero_copy, .cost = zero_copy_cost);
