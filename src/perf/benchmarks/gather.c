/* gather_perf: the root ends with all ranks' inputs, in their order. */
#include "perf/workload/shapes.h"

static struct buffer_shape shape_of(uint64_t elements, struct rank_role role)
{
    struct buffer_shape shape = shape_gathering(elements, role);
    if (role.rank != role.root)
        shape.output_count = 0;
    return shape;
}

const struct benchmark benchmark_gather = {
    .name = "gather",
    .operation = OPERATION_GATHER,
    .rooted = true,
    .shape = shape_of,
    .bus_factor = factor_other_shards,
    .run = run_collective,
    .expect = expect_gathered,
};
