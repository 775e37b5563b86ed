/* scatter_perf: every rank ends with its shard of the root's input. */
#include "perf/workload/shapes.h"

static struct span expect(const struct pattern *pattern, const struct buffer_shape *shape,
                          uint64_t at)
{
    return span_of_own_shard(pattern, shape, shape->role.root, at);
}

const struct benchmark benchmark_scatter = {
    .name = "scatter",
    .operation = OPERATION_SCATTER,
    .rooted = true,
    .shape = shape_scattering,
    .bus_factor = factor_other_shards,
    .run = run_collective,
    .expect = expect,
};
