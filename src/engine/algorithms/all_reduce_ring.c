/*
 * Ring all-reduce: each chunk travels once around the ring collecting contributions, and once more
 * as the result. The fewest bytes, and only to a neighbour, which suits PCIe and shared memory.
 */
#include "engine/algorithms/rings.h"

static void describe(struct plan_builder *plan)
{
    const int rank = plan->rank, ranks = plan->ranks;
    const int next = ring_target(plan->layout, rank);
    const int previous = ring_source(plan->layout, rank);
    const int last_hop = 2 * (ranks - 1);

    for (int hop = 0; hop <= last_hop; hop++) {
        const int chunk = ring_after(plan->layout, rank, -1 - hop % ranks);
        if (hop < last_hop)
            ring_forward(plan, -1 - hop % ranks);
        plan_reduce(plan, hop == ranks - 1);
        if (hop < ranks)
            plan_from(plan, plan_input(rank, chunk));
        if (hop > 0)
            plan_from_partial(plan, plan_link(previous, chunk), hop < ranks ? hop : 1);
        if (hop < last_hop)
            plan_to(plan, plan_link(next, chunk));
        if (hop >= ranks - 1)
            plan_to(plan, plan_output(rank, chunk));
    }
}

static struct algo_cost cost(const struct layout *layout)
{
    const int ranks = layout->ranks;
    return algo_cost_add_net_ring(layout, (struct algo_cost){.chunks = ranks,
                                                             .hops = 2 * (ranks - 1),
                                                             .peers = 1,
                                                             .traffic = 2.0 * (ranks - 1) / ranks,
                                                             .passes = 2});
}

DEFINE_RINGS(all_reduce, OPERATION_ALL_REDUCE, describe, cost);
