/* hypercube_perf: an all-gather in which pairs of ranks swap all they hold, in log n stages. */
#include "common/error.h"
#include "perf/workload/p2p.h"
#include "perf/workload/shapes.h"

static muster_status configure(void **state, int ranks, muster_error *error)
{
    *state = NULL;
    if ((ranks & (ranks - 1)) != 0)
        return FAIL(error, MUSTER_INVALID,
                    "a hypercube needs a number of ranks that is a power of two, not %d; "
                    "all_gather_perf takes any",
                    ranks);
    return MUSTER_OK;
}

/* The first stage sends from the input, so the rank's own shard can be copied meanwhile. */
static muster_status first_stage(struct session *session, const struct op_args *args,
                                 struct rank_role role)
{
    const uint64_t own = args->count * (uint64_t)role.rank;
    const int peer = role.rank ^ 1;
    TRY(session->backend->group_begin(session));
    if (args->input != (char *)args->output + own * role.element_size) {
        TRY(p2p_send(session, args, 0, args->count, role.rank));
        TRY(p2p_receive(session, args, own, args->count, role.rank));
    }
    if (peer < role.ranks) {
        TRY(p2p_send(session, args, 0, args->count, peer));
        TRY(p2p_receive(session, args, args->count * (uint64_t)peer, args->count, peer));
    }
    return session->backend->group_end(session);
}

static muster_status run(struct session *session, const struct op_args *args,
                         const struct buffer_shape *shape)
{
    const int rank = shape->role.rank;
    TRY(first_stage(session, args, shape->role));
    struct op_args onward = *args;
    onward.input = args->output;
    for (int held = 2; held < shape->role.ranks; held *= 2) {
        const int peer = rank ^ held;
        const uint64_t count = args->count * (uint64_t)held;
        TRY(session->backend->group_begin(session));
        TRY(p2p_send(session, &onward, count * (uint64_t)(rank / held), count, peer));
        TRY(p2p_receive(session, &onward, count * (uint64_t)(peer / held), count, peer));
        TRY(session->backend->group_end(session));
    }
    return MUSTER_OK;
}

const struct benchmark benchmark_hypercube = {
    .name = "hypercube",
    .operation = OPERATION_P2P,
    .has_stages = true,
    .configure = configure,
    .shape = shape_gathering,
    .size_factor = factor_other_shards,
    .bus_factor = factor_one,
    .run = run,
    .expect = expect_gathered,
};
