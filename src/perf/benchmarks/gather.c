/* gather_perf: the root ends with all ranks' inputs, in their order. */
#include "perf/workload/shapes.h"

const struct benchmark benchmark_gather = {
    .name = "gather",
    .operation = OPERATION_GATHER,
    .rooted = true,
    .root_receives = true,
    .shape = shape_gathering,
    .bus_factor = factor_other_shards,
    .run = run_collective,
    .expect = expect_gathered,
};
