/* One-shot all-reduce: every rank sends its whole input to every other. One hop, most bytes. */
#include "engine/algorithms/algorithm.h"

static void describe(struct plan_builder *plan)
{
    const int rank = plan->rank, ranks = plan->ranks;
    if (ranks > 1) {
        plan_reduce(plan, false);
        plan_from(plan, plan_input(rank, 0));
        for (int distance = 1; distance < ranks; distance++)
            plan_to(plan, plan_link((rank + distance) % ranks, 0));
    }

    plan_reduce(plan, true);
    plan_from_all(plan, 0);
    plan_to(plan, plan_output(rank, 0));
}

static struct algo_cost cost(const struct layout *layout)
{
    const int ranks = layout->ranks;
    return algo_cost_add_net_all_pairs(layout, (struct algo_cost){.chunks = 1,
                                                                  .hops = 1,
                                                                  .peers = ranks - 1,
                                                                  .traffic = ranks - 1,
                                                                  .passes = ranks > 1 ? 3 : 2});
}

DEFINE_ALGORITHM(all_reduce_one_shot, OPERATION_ALL_REDUCE, ALGORITHM_ONE_SHOT, false,
                 on_one_island_or_few_ranks, describe, .cost = cost, .interleaves = true);
