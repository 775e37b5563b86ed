/* alltoall_perf: every rank ends with its share of each rank's input. */
#include "perf/workload/shapes.h"

static struct span expect(const struct pattern *pattern, const struct shape *shape, uint64_t at)
{
    return span_of_own_share(pattern, shape, (int)(at / shape->count), at % shape->count);
}

const struct benchmark benchmark_alltoall = {
    .name = "alltoall",
    .operation = OPERATION_ALLTOALL,
    .shape = shape_shares,
    .bus_factor = factor_other_shares,
    .run = benchmark_run_collective,
    .expect = expect,
};
