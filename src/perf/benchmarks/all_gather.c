/* all_gather_perf: every rank ends with all ranks' inputs, in their order. */
#include "perf/workload/shapes.h"

const struct benchmark benchmark_all_gather = {
    .name = "all_gather",
    .operation = OPERATION_ALL_GATHER,
    .shape = shape_gathering,
    .bus_factor = factor_other_shards,
    .run = run_collective,
    .expect = expect_gathered,
};
