/* reduce_perf: the root ends with the reduction of all ranks' inputs. */
#include "perf/workload/shapes.h"

const struct benchmark benchmark_reduce = {
    .name = "reduce",
    .operation = OPERATION_REDUCE,
    .reduces = true,
    .rooted = true,
    .root_receives = true,
    .shape = shape_whole_buffer,
    .bus_factor = factor_one,
    .run = run_collective,
    .expect = expect_reduction,
};
