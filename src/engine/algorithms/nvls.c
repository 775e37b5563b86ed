/*
 * NVLS inside one island: the NVSwitch reduces a chunk of all ranks as it is read, and copies a
 * chunk to all ranks as it is written. A rank's own chunk passes through the switch like the
 * others.
 *
 * The switch reaches only memory that is bound to it. The zero-copy plans use the callers' windows.
 * The others copy into scratch, let the switch work there, and copy out.
 */
#include "engine/algorithms/nvls.h"

#include "engine/algorithms/algorithm.h"
#include "engine/algorithms/rail_trees.h"

static void all_reduce(struct plan_builder *plan)
{
    plan_nvls(plan, true);
    plan_pair(plan, plan_all_buffers(plan->rank), plan_all_buffers(plan->rank));
}

static void all_gather(struct plan_builder *plan)
{
    const int rank = plan->rank;
    plan_nvls(plan, false);
    plan_pair(plan, plan_input(rank, rank), plan_all_buffers(rank));
}

static void reduce_scatter(struct plan_builder *plan)
{
    const int rank = plan->rank;
    plan_nvls(plan, true);
    plan_pair(plan, plan_all_buffers(rank), plan_output(rank, rank));
}

struct scratch_shape nvls_scratch_shape(const struct layout *layout)
{
    if (layout->islands == 1)
        return (struct scratch_shape){2, layout->ranks};
    const int rails = rail_count(layout);
    return (struct scratch_shape){(int)size_min(MAX_SCRATCH_SETS, PLAN_MAX_SCRATCH_SLOTS / rails),
                                  rails};
}

static void copy_in(struct plan_builder *plan, int first, int count)
{
    plan_copy(plan);
    for (int chunk = first; chunk < first + count; chunk++)
        plan_pair(plan, plan_input(plan->rank, chunk), plan_scratch(chunk, chunk));
    plan_signal_island(plan);
}

static void copy_out(struct plan_builder *plan, int first, int count)
{
    plan_copy(plan);
    for (int chunk = first; chunk < first + count; chunk++)
        plan_pair(plan, plan_scratch(chunk, chunk), plan_output(plan->rank, chunk));
}

/* The sets alternate, so that one set has work to do while the other's signals are in flight. */
static void reduce_sets(struct plan_builder *plan, struct scratch_shape shape, int first, int end)
{
    const int local_rank = plan->layout->local_rank_of[plan->rank];
    for (int set = first; set < end; set++)
        copy_in(plan, set * shape.width, shape.width);
    for (int set = first; set < end; set++) {
        const int chunk = set * shape.width + local_rank;
        plan_await_island(plan);
        if (local_rank < shape.width) {
            plan_nvls(plan, true);
            plan_pair(plan, plan_all_scratch(chunk, chunk), plan_all_scratch(chunk, chunk));
        }
        plan_signal_island(plan);
    }
    for (int set = first; set < end; set++) {
        plan_await_island(plan);
        copy_out(plan, set * shape.width, shape.width);
    }
}

/* A link has no room for the signals of more than two sets. */
void nvls_island_all_reduce(struct plan_builder *plan, struct scratch_shape shape)
{
    plan_add_island(plan);
    for (int set = 0; set < shape.sets; set += 2)
        reduce_sets(plan, shape, set, (int)size_min(set + 2, shape.sets));
}

/* The cost's chunks say how many sets there are. */
static void staged_all_reduce(struct plan_builder *plan)
{
    nvls_island_all_reduce(plan, (struct scratch_shape){plan->chunks / plan->ranks, plan->ranks});
}

/* The first signal says that a rank has finished with what its scratch held before. */
static void staged_all_gather(struct plan_builder *plan)
{
    const int rank = plan->rank;
    plan_add_island(plan);
    copy_in(plan, rank, 1);
    plan_await_island(plan);
    plan_nvls(plan, false);
    plan_pair(plan, plan_scratch(rank, rank), plan_all_scratch(rank, rank));
    plan_signal_island(plan);
    plan_await_island(plan);
    copy_out(plan, 0, plan->ranks);
}

/* The last signal says that a rank's scratch may be used again. */
static void staged_reduce_scatter(struct plan_builder *plan)
{
    const int rank = plan->rank;
    plan_add_island(plan);
    copy_in(plan, 0, plan->ranks);
    plan_await_island(plan);
    plan_nvls(plan, true);
    plan_pair(plan, plan_all_scratch(rank, rank), plan_scratch(rank, rank));
    plan_signal_island(plan);
    plan_await_island(plan);
    copy_out(plan, rank, 1);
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

static struct algo_cost staged_cost(const struct layout *layout)
{
    struct algo_cost cost = all_reduce_cost(layout);
    cost.passes = 2;
    return cost;
}

static struct algo_cost interleaved_cost(const struct layout *layout)
{
    struct algo_cost cost = staged_cost(layout);
    cost.chunks *= nvls_scratch_shape(layout).sets;
    return cost;
}

static struct algo_cost staged_half_cost(const struct layout *layout)
{
    struct algo_cost cost = half_cost(layout);
    cost.passes = 1 + 1.0 / layout->ranks;
    return cost;
}

DEFINE_ALGORITHM(all_reduce_nvls, OPERATION_ALL_REDUCE, ALGORITHM_NVLS, true, on_one_island,
                 all_reduce, .cost = all_reduce_cost);
DEFINE_ALGORITHM(all_gather_nvls, OPERATION_ALL_GATHER, ALGORITHM_NVLS, true, on_one_island,
                 all_gather, .cost = half_cost);
DEFINE_ALGORITHM(reduce_scatter_nvls, OPERATION_REDUCE_SCATTER, ALGORITHM_NVLS, true, on_one_island,
                 reduce_scatter, .cost = half_cost);
DEFINE_ALGORITHM(all_reduce_nvls_staged, OPERATION_ALL_REDUCE, ALGORITHM_NVLS, false, on_one_island,
                 staged_all_reduce, .cost = staged_cost,
                 .pipelined_variant = &all_reduce_nvls_interleaved);
DEFINE_ALGORITHM(all_reduce_nvls_interleaved, OPERATION_ALL_REDUCE, ALGORITHM_NVLS, false,
                 on_one_island, staged_all_reduce, .cost = interleaved_cost);
DEFINE_ALGORITHM(all_gather_nvls_staged, OPERATION_ALL_GATHER, ALGORITHM_NVLS, false, on_one_island,
                 staged_all_gather, .cost = staged_half_cost);
DEFINE_ALGORITHM(reduce_scatter_nvls_staged, OPERATION_REDUCE_SCATTER, ALGORITHM_NVLS, false,
                 on_one_island, staged_reduce_scatter, .cost = staged_half_cost);
