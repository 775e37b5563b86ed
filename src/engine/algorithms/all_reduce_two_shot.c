/*
 * Two-shot all-reduce: rank r collects shard r from everyone, reduces it, and
 * sends the result to everyone. Two hops, and the fewest bytes.
 */
#include "engine/algorithms/algorithm.h"

/* Each rank starts with a different peer, so that no rank is everyone's first target. */
static void describe(struct plan_builder *plan)
{
    const int rank = plan->rank, ranks = plan->ranks;
    plan_copy(plan);
    for (int distance = 1; distance < ranks; distance++) {
        const int peer = rank_after(rank, distance, ranks);
        plan_pair(plan, plan_input(rank, peer), plan_link(peer, peer));
    }

    plan_reduce(plan, true);
    plan_from_all(plan, rank);
    for (int distance = 1; distance < ranks; distance++)
        plan_to(plan, plan_link(rank_after(rank, distance, ranks), rank));
    plan_to(plan, plan_output(rank, rank));

    plan_copy(plan);
    for (int distance = 1; distance < ranks; distance++) {
        const int peer = rank_after(rank, -distance, ranks);
        plan_pair(plan, plan_link(peer, peer), plan_output(rank, peer));
    }
}

/* On registered buffers, rank r reduces shard r of all inputs, straight into all outputs. */
static void describe_zero_copy(struct plan_builder *plan)
{
    const int rank = plan->rank, ranks = plan->ranks;
    /* In rank order, as in the staged plan, so that registering buffers never changes a result. */
    plan_reduce(plan, true);
    for (int peer = 0; peer < ranks; peer++)
        plan_from(plan, plan_input(peer, rank));
    for (int distance = 1; distance <= ranks; distance++)
        plan_to(plan, plan_output((rank + distance) % ranks, rank));
}

static struct algo_cost cost(const struct layout *layout)
{
    const int ranks = layout->ranks;
    return (struct algo_cost){.chunks = ranks,
                              .hops = 2,
                              .peers = ranks - 1,
                              .traffic = 2.0 * (ranks - 1) / ranks,
                              .passes = 2};
}

/* Every byte is read once and written once. */
static struct algo_cost zero_copy_cost(const struct layout *layout)
{
    struct algo_cost once = cost(layout);
    once.passes /= layout->ranks;
    return once;
}

DEFINE_ALGORITHM(all_reduce_two_shot, OPERATION_ALL_REDUCE, ALGORITHM_TWO_SHOT, false,
                 on_one_island, describe, .cost = cost, .interleaves = true);
DEFINE_ALGORITHM(all_reduce_zero_copy, OPERATION_ALL_REDUCE, ALGORITHM_TWO_SHOT, true,
                 on_one_island, describe_zero_copy, .cost = zero_copy_cost);
