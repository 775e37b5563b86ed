/* reduce_perf: the root ends with the reduction of all ranks' inputs. */
#include "perf/workload/shapes.h"

static struct buffer_shape shape_of(uint64_t elements, struct rank_role role)
{
    struct buffer_shape shape = shape_whole_buffer(elements, role);
    if (role.rank != role.root)
        shape.output_count = 0;
    return shape;
}

const struct benchmark benchmark_reduce = {
    .name = "reduce",
    .operation = OPERATION_REDUCE,
    .reduces = true,
    .rooted = true,
    .shape = shape_of,
    .bus_factor = factor_one,
    .run = run_collective,
    .expect = expect_reduction,
};
