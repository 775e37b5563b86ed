/* All-gather: every rank ends with every rank's shard. Each algorithm moves the fewest bytes. */
#include "engine/algorithms/rings.h"

static void one_shot(struct plan_builder *plan)
{
    const int rank = plan->rank, ranks = plan->ranks;
    plan_reduce(plan, false);
    plan_from(plan, plan_input(rank, rank));
    for (int distance = 1; distance < ranks; distance++)
        plan_to(plan, plan_link(rank_after(rank, distance, ranks), rank));
    plan_to(plan, plan_output(rank, rank));

    plan_copy(plan);
    for (int distance = 1; distance < ranks; distance++) {
        const int peer = rank_after(rank, -distance, ranks);
        plan_pair(plan, plan_link(peer, peer), plan_output(rank, peer));
    }
}

static void zero_copy(struct plan_builder *plan)
{
    const int rank = plan->rank, ranks = plan->ranks;
    plan_reduce(plan, false);
    plan_from(plan, plan_input(rank, rank));
    for (int distance = 1; distance <= ranks; distance++)
        plan_to(plan, plan_output(rank_after(rank, distance, ranks), rank));
}

static void ring(struct plan_builder *plan)
{
    const int rank = plan->rank, ranks = plan->ranks;
    for (int hop = 0; hop < ranks; hop++) {
        const int chunk = ring_after(plan->layout, rank, -hop);
        if (hop < ranks - 1)
            ring_forward(plan, -hop);
        plan_reduce(plan, false);
        plan_from(plan, hop == 0 ? plan_input(rank, chunk)
                                 : plan_link(ring_source(plan->layout, rank), chunk));
        if (hop < ranks - 1)
            plan_to(plan, plan_link(ring_target(plan->layout, rank), chunk));
        plan_to(plan, plan_output(rank, chunk));
    }
}

DEFINE_ALGORITHM(all_gather_one_shot, OPERATION_ALL_GATHER, ALGORITHM_ONE_SHOT, false,
                 on_one_island_or_few_ranks, one_shot, .cost = algo_cost_staged_shards,
                 .interleaves = true);
DEFINE_ALGORITHM(all_gather_zero_copy, OPERATION_ALL_GATHER, ALGORITHM_ONE_SHOT, true,
                 on_one_island, zero_copy, .cost = algo_cost_zero_copy_shards);
DEFINE_RINGS(all_gather, OPERATION_ALL_GATHER, ring, algo_cost_ring_shards);
