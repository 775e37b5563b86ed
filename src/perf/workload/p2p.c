/* Parts of a call's buffers as messages, and the collectives that can be made of them. */
#include "perf/workload/p2p.h"

#include "common/error.h"

muster_status p2p_send(struct session *session, const struct op_args *call, uint64_t at,
                       uint64_t count, int peer)
{
    struct op_args part = *call;
    part.input = (const char *)call->input + at * type_size(call->type);
    part.count = count;
    return count > 0 ? session->backend->send(session, &part, peer) : MUSTER_OK;
}

muster_status p2p_receive(struct session *session, const struct op_args *call, uint64_t at,
                          uint64_t count, int peer)
{
    struct op_args part = *call;
    part.output = (char *)call->output + at * type_size(call->type);
    part.count = count;
    return count > 0 ? session->backend->receive(session, &part, peer) : MUSTER_OK;
}

static bool sends(enum operation operation, int root, int from, int to)
{
    return (operation != OPERATION_GATHER || to == root) &&
           (operation != OPERATION_SCATTER || from == root);
}

muster_status p2p_collective(struct session *session, const struct op_args *call)
{
    const int rank = session->config.rank;
    const bool scatters =
        call->operation == OPERATION_ALLTOALL || call->operation == OPERATION_SCATTER;
    const bool gathers = call->operation != OPERATION_SCATTER;
    TRY(session->backend->group_begin(session));
    for (int peer = 0; peer < session->config.ranks; peer++) {
        const uint64_t shard = call->count * (uint64_t)peer;
        if (sends(call->operation, call->root, rank, peer))
            TRY(p2p_send(session, call, scatters ? shard : 0, call->count, peer));
        if (sends(call->operation, call->root, peer, rank))
            TRY(p2p_receive(session, call, gathers ? shard : 0, call->count, peer));
    }
    return session->backend->group_end(session);
}
