/* All-gather: every rank ends with every rank's share. Each form moves the fewest bytes. */
#include "engine/algorithms/algorithm.h"

static void one_shot(struct plan_builder *plan, const struct layout *layout, int rank, int root)
{
    (void)root;
    const int ranks = layout->ranks;
    plan_reduce(plan, false);
    plan_from(plan, input_of(rank, rank));
    for (int distance = 1; distance < ranks; distance++)
        plan_to(plan, link_with(rank_after(rank, distance, ranks), rank));
    plan_to(plan, output_of(rank, rank));

    plan_copy(plan);
    for (int distance = 1; distance < ranks; distance++) {
        const int peer = rank_after(rank, -distance, ranks);
        plan_pair(plan, link_with(peer, peer), output_of(rank, peer));
    }
}

static void zero_copy(struct plan_builder *plan, const struct layout *layout, int rank, int root)
{
    (void)root;
    const int ranks = layout->ranks;
    plan_reduce(plan, false);
    plan_from(plan, input_of(rank, rank));
    for (int distance = 1; distance <= ranks; distance++)
        plan_to(plan, output_of(rank_after(rank, distance, ranks), rank));
}

static void ring(struct plan_builder *plan, const struct layout *layout, int rank, int root)
{
    (void)root;
    const int ranks = layout->ranks;
    for (int hop = 0; hop < ranks; hop++) {
        const int chunk = ring_after(layout, rank, -hop);
        plan_reduce(plan, false);
        plan_from(plan, hop == 0 ? input_of(rank, chunk)
                                 : link_with(ring_after(layout, rank, -1), chunk));
        if (hop < ranks - 1)
            plan_to(plan, link_with(ring_after(layout, rank, 1), chunk));
        plan_to(plan, output_of(rank, chunk));
    }
}

const struct algorithm all_gather_one_shot = {OPERATION_ALL_GATHER,
                                              ALGORITHM_ONE_SHOT,
                                              false,
                                              on_one_island_or_few_ranks,
                                              one_shot,
                                              effort_of_staged_shares,
                                              NULL};
const struct algorithm all_gather_zero_copy = {OPERATION_ALL_GATHER,
                                               ALGORITHM_ONE_SHOT,
                                               true,
                                               on_one_island,
                                               zero_copy,
                                               effort_of_direct_shares,
                                               NULL};
const struct algorithm all_gather_ring = {OPERATION_ALL_GATHER,
                                          ALGORITHM_RING,
                                          false,
                                          on_any_layout,
                                          ring,
                                          effort_of_shares_in_a_ring,
                                          NULL};
