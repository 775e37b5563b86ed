/* sendrecv_perf: every rank sends its buffer to the next rank, round a ring. */
#include "common/error.h"
#include "perf/workload/shapes.h"

static int previous(int rank, int ranks)
{
    return (rank + ranks - 1) % ranks;
}

static muster_status run(struct session *session, const struct op_args *args,
                         const struct buffer_shape *shape)
{
    const struct backend *backend = session->backend;
    const int rank = shape->role.rank;
    const int ranks = shape->role.ranks;
    TRY(backend->group_begin(session));
    TRY(backend->send(session, args, (rank + 1) % ranks));
    TRY(backend->receive(session, args, previous(rank, ranks)));
    return backend->group_end(session);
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
