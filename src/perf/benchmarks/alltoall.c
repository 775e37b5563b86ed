/* alltoall_perf: every rank ends with its shard of each rank's input. */
#include "perf/workload/shapes.h"

static struct span expect(const struct pattern *pattern, const struct buffer_shape *shape,
                          uint64_t at)
{
    return span_of_own_shard(pattern, shape, (int)(at / shape->count), at % shape->count);
}

const struct benchmark benchmark_alltoall = {
    .name = "alltoall",
    .operation = OPERATION_ALLTOALL,
    .shape = shape_shards,
    .bus_factor = factor_other_shards,
    .run = run_collective,
    .expect = expect,
};
