/*
 * Two-shot all-reduce: rank r collects shard r from everyone, reduces it, and
 * sends the result to everyone. Two hops, and the fewest bytes.
 */
#include "engine/algorithms/algorithm.h"

/* Shard r of one part of the buffer is chunk `first` + r. */
struct buffer_part {
    struct plan_builder *plan;
    int rank;
    int ranks;
    int first;
};

/* Each rank starts with a different peer, so that no rank is everyone's first target. */
static void scatter(struct buffer_part part)
{
    plan_copy(part.plan);
    for (int distance = 1; distance < part.ranks; distance++) {
        const int peer = (part.rank + distance) % part.ranks;
        plan_pair(part.plan, plan_input(part.rank, part.first + peer),
                  plan_link(peer, part.first + peer));
    }
}

static void reduce(struct buffer_part part)
{
    const int chunk = part.first + part.rank;
    plan_reduce(part.plan, true);
    plan_from_all(part.plan, chunk);
    for (int distance = 1; distance < part.ranks; distance++)
        plan_to(part.plan, plan_link((part.rank + distance) % part.ranks, chunk));
    plan_to(part.plan, plan_output(part.rank, chunk));
}

static void gather(struct buffer_part part)
{
    plan_copy(part.plan);
    for (int distance = 1; distance < part.ranks; distance++) {
        const int peer = (part.rank + part.ranks - distance) % part.ranks;
        plan_pair(part.plan, plan_link(peer, part.first + peer),
                  plan_output(part.rank, part.first + peer));
    }
}

static void describe(struct plan_builder *plan, const struct layout *layout, int rank, int root)
{
    (void)root;
    const int ranks = layout->ranks;
    const struct buffer_part whole = {plan, rank, ranks, 0};
    scatter(whole);
    reduce(whole);
    gather(whole);
}

/* Two halves alternate, so that one half has work to do while the other's data is in flight. */
static void describe_interleaved(struct plan_builder *plan, const struct layout *layout, int rank,
                                 int root)
{
    (void)root;
    const int ranks = layout->ranks;
    const struct buffer_part low = {plan, rank, ranks, 0};
    const struct buffer_part high = {plan, rank, ranks, ranks};
    scatter(low);
    scatter(high);
    reduce(low);
    reduce(high);
    gather(low);
    gather(high);
}

/* On registered buffers, rank r reduces shard r of all inputs, straight into all outputs. */
static void describe_zero_copy(struct plan_builder *plan, const struct layout *layout, int rank,
                               int root)
{
    (void)root;
    const int ranks = layout->ranks;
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
