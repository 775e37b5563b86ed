/* all_reduce_perf: every rank ends with the reduction of all ranks' inputs. */
#include "perf/workload/shapes.h"

static double bus_factor(int ranks)
{
    /* The least a rank can send: n-1 shards to reduce, then n-1 to gather. */
    return 2.0 * (ranks - 1) / ranks;
}

const struct benchmark benchmark_all_reduce = {
    .name = "all_reduce",
    .operation = OPERATION_ALL_REDUCE,
    .reduces = true,
    .shape = shape_whole_buffer,
    .bus_factor = bus_factor,
    .run = run_collective,
    .expect = expect_reduction,
};
