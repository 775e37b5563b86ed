/* Reduce-scatter: rank r ends with shard r of the reduction. All these move the fewest bytes. */
#include "engine/algorithms/rings.h"

static void one_shot(struct plan_builder *plan)
{
    const int rank = plan->rank, ranks = plan->ranks;
    plan_copy(plan);
    for (int distance = 1; distance < ranks; distance++) {
        const int peer = rank_after(rank, distance, ranks);
        plan_pair(plan, plan_input(rank, peer), plan_link(peer, peer));
    }

    plan_reduce(plan, true);
    plan_from_all(plan, rank);
    plan_to(plan, plan_output(rank, rank));
}

static void zero_copy(struct plan_builder *plan)
{
    const int rank = plan->rank, ranks = plan->ranks;
    plan_reduce(plan, true);
    for (int peer = 0; peer < ranks; peer++)
        plan_from(plan, plan_input(peer, rank));
    plan_to(plan, plan_output(rank, rank));
}

static void ring(struct plan_builder *plan)
{
    const int rank = plan->rank, ranks = plan->ranks;
    for (int hop = 0; hop < ranks; hop++) {
        const int chunk = ring_after(plan->layout, rank, -1 - hop);
        if (chunk != rank)
            ring_forward(plan, -1 - hop);
        plan_reduce(plan, chunk == rank);
        plan_from(plan, plan_input(rank, chunk));
        if (hop > 0)
            plan_from_partial(plan, plan_link(ring_source(plan->layout, rank), chunk), hop);
        plan_to(plan, chunk == rank ? plan_output(rank, chunk)
                                    : plan_link(ring_target(plan->layout, rank), chunk));
    }
}

DEFINE_ALGORITHM(reduce_scatter_one_shot, OPERATION_REDUCE_SCATTER, ALGORITHM_ONE_SHOT, false,
                 on_one_island_or_few_ranks, one_shot, .cost = algo_cost_staged_shards,
                 .interleaves = true);
DEFINE_ALGORITHM(reduce_scatter_zero_copy, OPERATION_REDUCE_SCATTER, ALGORITHM_ONE_SHOT, true,
                 on_one_island, zero_copy, .cost = algo_cost_zero_copy_shards);
DEFINE_RINGS(reduce_scatter, OPERATION_REDUCE_SCATTER, ring, algo_cost_ring_shards);
