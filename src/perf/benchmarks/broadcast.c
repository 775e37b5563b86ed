/* broadcast_perf: every rank ends with the root's input. */
#include "perf/workload/shapes.h"

static struct buffer_shape shape_of(uint64_t elements, struct rank_role role)
{
    struct buffer_shape shape = shape_whole_buffer(elements, role);
    if (role.rank != role.root)
        shape.input_count = 0;
    return shape;
}

static struct span expect(const struct pattern *pattern, const struct buffer_shape *shape,
                          uint64_t at)
{
    return (struct span){*pattern, shape->role.root, at, shape->output_count - at};
}

const struct benchmark benchmark_broadcast = {
    .name = "broadcast",
    .operation = OPERATION_BROADCAST,
    .rooted = true,
    .shape = shape_of,
    .bus_factor = factor_one,
    .run = run_collective,
    .expect = expect,
};
