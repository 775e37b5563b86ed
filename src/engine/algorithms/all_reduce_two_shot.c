/*
 * Two-shot all-reduce: rank r collects shard r from everyone, reduces it, and
 * sends the result to everyone. Two hops, and the fewest bytes.
 */
#include "engine/algorithms/algorithm.h"

/*
 * In these three stages, shard r of one part of the buffer is chunk `first` + r. Each rank starts
 * with a different peer, so that no rank is everyone's first target.
 */
static void scatter(struct plan_builder *plan, int first)
{
    plan_copy(plan);
    for (int distance = 1; distance < plan->ranks; distance++) {
        const int peer = rank_after(plan->rank, distance, plan->ranks);
        plan_pair(plan, plan_input(plan->rank, first + peer), plan_link(peer, first + peer));
    }
}

static void reduce(struct plan_builder *plan, int first)
{
    const int chunk = first + plan->rank;
    plan_reduce(plan, true);
    plan_from_all(plan, chunk);
    for (int distance = 1; distance < plan->ranks; distance++)
        plan_to(plan, plan_link(rank_after(plan->rank, distance, plan->ranks), chunk));
    plan_to(plan, plan_output(plan->rank, chunk));
}

static void gather(struct plan_builder *plan, int first)
{
    plan_copy(plan);
    for (int distance = 1; distance < plan->ranks; distance++) {
        const int peer = rank_after(plan->rank, -distance, plan->ranks);
        plan_pair(plan, plan_link(peer, first + peer), plan_output(plan->rank, first + peer));
    }
}

static void describe(struct plan_builder *plan)
{
    scatter(plan, 0);
    reduce(plan, 0);
    gather(plan, 0);
}

/* Two halves alternate, so that one half has work to do while the other's data is in flight. */
static void describe_interleaved(struct plan_builder *plan)
{
    const int low = 0, high = plan->ranks;
    scatter(plan, low);
    scatter(plan, high);
    reduce(plan, low);
    reduce(plan, high);
    gather(plan, low);
    gather(plan, high);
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

static struct algo_cost interleaved_cost(const struct layout *layout)
{
    struct algo_cost halves = cost(layout);
    halves.chunks *= 2;
    return halves;
}

/* Every byte is read once and written once. */
static struct algo_cost zero_copy_cost(const struct layout *layout)
{
    struct algo_cost once = cost(layout);
    once.passes /= layout->ranks;
    return once;
}

DEFINE_ALGORITHM(all_reduce_two_shot, OPERATION_ALL_REDUCE, ALGORITHM_TWO_SHOT, false,
                 on_one_island, describe, .cost = cost,
                 .pipelined_variant = &all_reduce_interleaved);
DEFINE_ALGORITHM(all_reduce_interleaved, OPERATION_ALL_REDUCE, ALGORITHM_TWO_SHOT, false,
                 on_one_island, describe_interleaved, .cost = interleaved_cost);
DEFINE_ALGORITHM(all_reduce_zero_copy, OPERATION_ALL_REDUCE, ALGORITHM_TWO_SHOT, true,
                 on_one_island, describe_zero_copy, .cost = zero_copy_cost);
