/* Collectives that only move shares, as messages. */
#include "engine/api/alltoall_p2p.h"

static bool has_message(const struct work *work, int from, int to)
{
    return work->operation == OPERATION_ALLTOALL ||
           work->root == (work->operation == OPERATION_GATHER ? to : from);
}

/* A gather's shard is numbered by its sender at both ends, and a scatter's by its receiver. */
static struct p2p_op make_op(const struct work *work, enum p2p_op_kind kind, int from, int to,
                             int ranks)
{
    const bool sends = kind != P2P_OP_RECEIVE;
    const bool by_sender =
        work->operation == OPERATION_ALLTOALL ? !sends : work->operation == OPERATION_GATHER;
    const uint64_t bytes = work->bytes / ranks;
    const uintptr_t whole = (uintptr_t)(sends ? work->input : work->output);
    return (struct p2p_op){.buffer = (char *)(whole + (by_sender ? from : to) * bytes),
                           .bytes = bytes,
                           .peer = sends ? to : from,
                           .operation = work->operation,
                           .kind = kind};
}

size_t alltoall_p2p_list_ops(const struct work *work, int rank, int ranks, struct p2p_op *list)
{
    size_t count = 0;
    if (has_message(work, rank, rank)) {
        list[0] = make_op(work, P2P_OP_LOCAL, rank, rank, ranks);
        list[0].target = make_op(work, P2P_OP_RECEIVE, rank, rank, ranks).buffer;
        count = list[0].target != list[0].buffer;
    }
    /* In each round the ranks form pairs, so a shard is sent in the launch that overwrites it. */
    for (int round = 0; round < ranks; round++) {
        const int peer = (round + ranks - rank) % ranks;
        if (peer != rank && has_message(work, rank, peer))
            list[count++] = make_op(work, P2P_OP_SEND, rank, peer, ranks);
        if (peer != rank && has_message(work, peer, rank)) {
            list[count] = make_op(work, P2P_OP_RECEIVE, peer, rank, ranks);
            list[count++].in_place =
                work->operation == OPERATION_ALLTOALL && work->input == work->output;
        }
    }
    return count;
}
