/*
 * NVLS: the NVSwitch reduces a chunk of all inputs as it is read, and copies a chunk to all outputs
 * as it is written. A rank's own chunk passes through the switch like the others.
 */
#include "engine/algorithms/algorithm.h"

static void all_reduce(struct plan_builder *plan, const struct layout *layout, int rank, int root)
{
    (void)layout, (void)root;
    plan_reduce(plan, true);
    plan_from(plan, all_inputs(rank));
    plan_to(plan, all_outputs(rank));
}

static void all_gather(struct plan_builder *plan, const struct layout *layout, int rank, int root)
{
    (void)layout, (void)root;
    plan_reduce(plan, false);
    plan_from(plan, input_of(rank, rank));
    plan_to(plan, all_outputs(rank));
}

static void reduce_scatter(struct plan_builder *plan, const struct layout *layout, int rank,
                           int root)
{
    (void)layout, (void)root;
    plan_reduce(plan, true);
    plan_from(plan, all_inputs(rank));
    plan_to(plan, output_of(rank, rank));
}

/* Each way, a rank's link carries the whole for one half, and its own chunk for the other. */
static struct effort all_reduce_effort(const struct layout *layout)
{
    struct effort effort = effort_of_direct_shares(layout);
    effort.traffic = 1 + 1.0 / layout->ranks;
    return effort;
}

static struct effort half_effort(const struct layout *layout)
{
    struct effort effort = effort_of_direct_shares(layout);
    effort.traffic = 1;
    return effort;
}

const struct algorithm all_reduce_nvls = {
    OPERATION_ALL_REDUCE, ALGORITHM_NVLS, true, on_one_island, all_reduce, all_reduce_effort, NULL};
const struct algorithm all_gather_nvls = {OPERATION_ALL_GATHER, ALGORITHM_NVLS, true, on_one_island,
                                          all_gather,           half_effort,    NULL};
const struct algorithm reduce_scatter_nvls = {
    OPERATION_REDUCE_SCATTER, ALGORITHM_NVLS, true, on_one_island,
    reduce_scatter,           half_effort,    NULL};
