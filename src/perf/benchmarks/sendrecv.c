/* sendrecv_perf: every rank sends its buffer to the next rank, round a ring. */
#include "common/error.h"
#include "perf/workload/shapes.h"

static int previous(int rank, int ranks)
{
    return (rank + ranks - 1) % ranks;
}

static muster_status run(struct session *session, const struct op_args *call,
                         const struct buffer_shape *shape)
{
    const struct backend *engine = session->engine;
    const int rank = shape->role.rank;
    const int ranks = shape->role.ranks;
    TRY(engine->group_begin(session));
    TRY(engine->send(session, call, (rank + 1) % ranks));
    TRY(engine->receive(session, call, previous(rank, ranks)));
    return engine->group_end(session);
}

static struct span expect(const struct pattern *pattern, const struct buffer_shape *shape,
                          uint64_t at)
{
    return (struct span){*pattern, previous(shape->role.rank, pattern->ranks), at,
                         shape->output_count - at};
}

const struct benchmark benchmark_sendrecv = {
    .name = "sendrecv",
    .operation = OPERATION_P2P,
    .shows_op = true,
    .unchecked_in_place = true,
    .shape = shape_whole_buffer,
    .bus_factor = factor_one,
    .run = run,
    .expect = expect,
};
