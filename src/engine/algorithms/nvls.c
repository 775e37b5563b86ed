/*
 * NVLS: the NVSwitch reduces a chunk of all inputs as it is read, and copies a chunk to all outputs
 * as it is written. A rank's own chunk passes through the switch like the others.
 */
#include "engine/algorithms/algorithm.h"

static void all_reduce(struct plan_builder *plan)
{
    const int rank = plan->rank;
    plan_reduce(plan, true);
    plan_from(plan, plan_all_inputs(rank));
    plan_to(plan, plan_all_outputs(rank));
}

static void all_gather(struct plan_builder *plan)
{
    const int rank = plan->rank;
    plan_reduce(plan, false);
    plan_from(plan, plan_input(rank, rank));
    plan_to(plan, plan_all_outputs(rank));
}

static void reduce_scatter(struct plan_builder *plan)
{
    const int rank = plan->rank;
    plan_reduce(plan, true);
    plan_from(plan, plan_all_inputs(rank));
    plan_to(plan, plan_output(rank, rank));
}

/* In each direction, a rank's link carries the whole buffer once, and its own chunk once more. */
static struct algo_cost all_reduce_cost(const struct layout *layout)
{
    struct algo_cost cost = algo_cost_zero_copy_shards(layout);
    cost.traffic = 1 + 1.0 / layout->ranks;
    return cost;
}

static struct algo_cost half_cost(const struct layout *layout)
{
    struct algo_cost cost = algo_cost_zero_copy_shards(layout);
    cost.traffic = 1;
    return cost;
}

DEFINE_ALGORITHM(all_reduce_nvls, OPERATION_ALL_REDUCE, ALGORITHM_NVLS, true, on_one_island,
                 all_reduce, .cost = all_reduce_cost);
DEFINE_ALGORITHM(all_gather_nvls, OPERATION_ALL_GATHER, ALGORITHM_NVLS, true, on_one_island,
                 all_gather, .cost = half_cost);
DEFINE_ALGORITHM(reduce_scatter_nvls, OPERATION_REDUCE_SCATTER, ALGORITHM_NVLS, true, on_one_island,
                 reduce_scatter, .cost = half_cost);
