/* Parts of a call's buffers as messages, and the collectives that can be made of them. */
#include "perf/workload/p2p.h"

#include "common/error.h"

muster_status p2p_send(struct session *session, const struct op_args *args, uint64_t at,
                       uint64_t count, int peer)
{
    struct op_args part = *args;
    part.input = (const char *)args->input + at * type_size(args->type);
    part.count = count;
    return count > 0 ? session->backend->send(session, &part, peer) : MUSTER_OK;
}

muster_status p2p_receive(struct session *session, const struct op_args *args, uint64_t at,
                          uint64_t count, int peer)
{
    struct op_args part = *args;
    part.output = (char *)args->output + at * type_size(args->type);
    part.count = count;
    return count > 0 ? session->backend->receive(session, &part, peer) : MUSTER_OK;
}

static bool sends(enum operation operation, int root, int from, int to)
{
    return (operation != OPERATION_GATHER || to == root) &&
           (operation != OPERATION_SCATTER || from == root);
}

muster_status p2p_collective(struct session *session, const struct op_args *args)
{
    const int rank = session->config.rank;
    const bool scatters =
        args->operation == OPERATION_ALLTOALL || args->operation == OPERATION_SCATTER;
    const bool gathers = args->operation != OPERATION_SCATTER;
    TRY(session->backend->group_begin(session));
    for (int peer = 0; peer < session->config.ranks; peer++) {
        const uint64_t shard = args->count * (uint64_t)peer;
        if (sends(args->operation, args->root, rank, peer))
            TRY(p2p_send(session, args, scatters ? shard : 0, args->count, peer));
        if (sends(args->operation, args->root, peer, rank))
            TRY(p2p_receive(session, args, gathers ? shard : 0, args->count, peer));
    }
    return session->backend->group_end(session);
}
