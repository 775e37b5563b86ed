/* all_reduce_perf: every rank ends with the reduction of all ranks' inputs. */
#include "perf/benchmark.h"

static double bus_factor(int ranks)
{
    /* The least a rank can send: n-1 shares to reduce, then n-1 to gather. */
    return 2.0 * (ranks - 1) / ranks;
}

static muster_status run(struct session *session, const struct call *call,
                         const struct shape *shape)
{
    (void)shape;
    return session->engine->collective(session, OPERATION_ALL_REDUCE, call);
}

const struct benchmark benchmark = {
    .name = "all_reduce",
    .reduces = true,
    .shape = shape_whole_buffer,
    .bus_factor = bus_factor,
    .run = run,
    .expect = expect_reduction,
};
