/*
 * Two-shot all-reduce on registered buffers: rank r reads chunk r of every input, and writes the
 * result into every output. Every byte is read once and written once.
 */
#include "engine/algorithms/algorithm.h"

static void describe(struct plan_builder *plan, const struct layout *layout, int rank, int root)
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
                              .passes = 2.0 / ranks};
}

DEFINE_ALGORITHM(all_reduce_zero_copy, OPERATION_ALL_REDUCE, ALGORITHM_TWO_SHOT, true,
                 on_one_island, describe, .cost = cost);
