/* reduce_scatter_perf: every rank ends with its shard of the reduction of all ranks' inputs. */
#include "perf/workload/shapes.h"

static struct span expect(const struct pattern *pattern, const struct buffer_shape *shape,
                          uint64_t at)
{
    return span_of_own_shard(pattern, shape, SPAN_RESULT, at);
}

const struct benchmark benchmark_reduce_scatter = {
    .name = "reduce_scatter",
    .operation = OPERATION_REDUCE_SCATTER,
    .reduces = true,
    .shape = shape_scattering,
    .bus_factor = factor_other_shards,
    .run = run_collective,
    .expect = expect,
};
