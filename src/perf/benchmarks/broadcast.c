/* broadcast_perf: every rank ends with the root's input. */
#include "perf/workload/shapes.h"

static struct span expect(const struct pattern *pattern, const struct buffer_shape *shape,
                          uint64_t at)
{
    return (struct span){*pattern, shape->role.root, at, shape->output_count - at};
}

const struct benchmark benchmark_broadcast = {
    .name = "broadcast",
    .operation = OPERATION_BROADCAST,
    .rooted = true,
    .shape = shape_whole_buffer,
    .bus_factor = factor_one,
    .run = run_collective,
    .expect = expect,
};
