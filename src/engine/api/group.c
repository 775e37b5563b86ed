/* The operations that a communicator has collected. */
#include "engine/api/group.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"

enum { MAX_OPERATIONS = 1 << 20, INSERTION_SORT_MAX = 8 };

static muster_status use_stream(struct group *group, void *stream, muster_error *error)
{
    if (group->has_stream && group->stream != stream)
        return FAIL(error, MUSTER_INVALID, "the operations of a group must name one stream");
    group->stream = stream;
    group->has_stream = true;
    return MUSTER_OK;
}

/* `array` points to the pointer that may move. */
static muster_status grow_array(void *array, size_t count, size_t *capacity, size_t item,
                                muster_error *error)
{
    if (count < *capacity)
        return MUSTER_OK;
    if (count >= MAX_OPERATIONS)
        return FAIL(error, MUSTER_INVALID, "a group holds at most %d operations", MAX_OPERATIONS);
    void *items = NULL;
    memcpy(&items, array, sizeof items);
    items = realloc(items, size_max(8, 2 * count) * item);
    if (!items)
        return FAIL_MEMORY(error, "out of memory");
    memcpy(array, &items, sizeof items);
    *capacity = size_max(8, 2 * count);
    return MUSTER_OK;
}

muster_status group_add_work(struct group *group, const struct work *work, void *stream,
                             muster_error *error)
{
    TRY(use_stream(group, stream, error));
    TRY(grow_array(&group->works, group->work_count, &group->work_capacity, sizeof *work, error));
    group->works[group->work_count] = *work;
    group->works[group->work_count++].empty_calls = group->empty_calls;
    group->empty_calls = 0;
    return MUSTER_OK;
}

muster_status group_add_p2p_op(struct group *group, const struct p2p_op *p2p_op, void *stream,
                               muster_error *error)
{
    if (p2p_op->bytes > 0)
        TRY(use_stream(group, stream, error));
    TRY(grow_array(&group->p2p_ops, group->p2p_count, &group->p2p_capacity, sizeof *p2p_op, error));
    group->p2p_ops[group->p2p_count++] = *p2p_op;
    return MUSTER_OK;
}

static int by_key(const void *a, const void *b)
{
    const uint32_t first = ((const struct p2p_op *)a)->after;
    const uint32_t second = ((const struct p2p_op *)b)->after;
    return (first > second) - (first < second);
}

/* Most groups have a few p2p ops, and then an insertion sort ends before qsort has started. */
static void sort_by_key(struct p2p_op *items, size_t count)
{
    if (count > INSERTION_SORT_MAX) {
        qsort(items, count, sizeof *items, by_key);
        return;
    }
    for (size_t next = 1; next < count; next++)
        for (size_t i = next; i > 0 && items[i - 1].after > items[i].after; i--) {
            const struct p2p_op item = items[i];
            items[i] = items[i - 1];
            items[i - 1] = item;
        }
}

/* Clears only the entries that the group uses, since most groups name few of a job's ranks. */
static void clear_for_peers(const struct group *group, uint32_t by_peer[][2])
{
    for (size_t i = 0; i < group->p2p_count; i++)
        by_peer[group->p2p_ops[i].peer][0] = by_peer[group->p2p_ops[i].peer][1] = 0;
}

/* A send and the matching receive on the peer get the same key, except for its last bit. */
static muster_status sort_p2p_ops(struct group *group, int rank, int ranks, muster_error *error)
{
    const uint32_t most = (UINT32_C(1) << 31) / ranks; /* so that the keys fit */
    uint32_t earlier[ranks][2];
    clear_for_peers(group, earlier);
    for (size_t i = 0; i < group->p2p_count; i++) {
        struct p2p_op *item = &group->p2p_ops[i];
        const int ahead = item->kind == P2P_OP_SEND ? item->peer - rank : rank - item->peer;
        const uint32_t distance = (ahead + ranks) % ranks;
        if (earlier[item->peer][item->kind] == most)
            return FAIL(error, MUSTER_INVALID,
                        "among %d ranks, a group holds at most %u sends to one peer, and as many "
                        "receives from it",
                        ranks, most);
        item->after = (earlier[item->peer][item->kind]++ * ranks + distance) * 2 + item->kind;
    }
    sort_by_key(group->p2p_ops, group->p2p_count);
    return MUSTER_OK;
}

/* After sorting, a send to this rank itself is directly followed by its receive. */
static muster_status pair_with_self(struct p2p_op *send, const struct p2p_op *receive,
                                    muster_error *error)
{
    if (send->kind != P2P_OP_SEND || !receive || receive->after != send->after + 1)
        return FAIL(error, MUSTER_INVALID,
                    "a rank's send to itself and its receive must be in one group");
    if (send->bytes != receive->bytes)
        return FAIL(error, MUSTER_INVALID,
                    "a rank sends itself %" PRIu64 " bytes, but receives %" PRIu64, send->bytes,
                    receive->bytes);
    send->kind = P2P_OP_LOCAL;
    send->target = receive->buffer;
    return MUSTER_OK;
}

muster_status group_order_p2p_ops(struct group *group, int rank, int ranks, muster_error *error)
{
    TRY(sort_p2p_ops(group, rank, ranks, error));
    size_t kept = 0;
    for (size_t i = 0; i < group->p2p_count; i++) {
        struct p2p_op item = group->p2p_ops[i];
        if (item.peer == rank) {
            i++;
            TRY(pair_with_self(&item, i < group->p2p_count ? &group->p2p_ops[i] : NULL, error));
            if (item.target == item.buffer)
                continue;
        }
        group->p2p_ops[kept++] = item;
    }
    group->p2p_count = kept;
    return MUSTER_OK;
}

void group_commit(struct group *group, int ranks)
{
    group->empty_calls_before = group->empty_calls;
    for (size_t i = 0; i < group->work_count; i++)
        work_sign(&group->works[i]);
    if (group->p2p_count == 0)
        return;
    uint32_t last[ranks][2];
    clear_for_peers(group, last);
    size_t kept = 0;
    for (size_t i = 0; i < group->p2p_count; i++) {
        struct p2p_op item = group->p2p_ops[i];
        item.after = 0;
        if (item.kind != P2P_OP_LOCAL) {
            uint8_t *empty = &group->empty_p2p_ops[item.peer][item.kind];
            item.empty_calls = *empty;
            *empty = item.bytes == 0 ? *empty + 1 : 0;
            if (item.bytes == 0)
                continue;
            item.after = last[item.peer][item.kind];
            last[item.peer][item.kind] = kept + 1;
        }
        group->p2p_ops[kept++] = item;
    }
    group->p2p_count = kept;
}

static bool has_shard(const struct work *work, int from, int to)
{
    return work->operation == OPERATION_ALLTOALL ||
           work->root == (work->operation == OPERATION_GATHER ? to : from);
}

/* A gather's shard is numbered by its sender at both ends, and a scatter's by its receiver. */
static struct p2p_op shard_op(const struct work *work, enum p2p_op_kind kind, int from, int to,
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

size_t group_list_shard_ops(const struct work *work, int rank, int ranks, struct p2p_op *list)
{
    size_t count = 0;
    if (has_shard(work, rank, rank)) {
        list[0] = shard_op(work, P2P_OP_LOCAL, rank, rank, ranks);
        list[0].target = shard_op(work, P2P_OP_RECEIVE, rank, rank, ranks).buffer;
        count = list[0].target != list[0].buffer;
    }
    /* In each round the ranks form pairs, so a shard is sent in the launch that overwrites it. */
    for (int round = 0; round < ranks; round++) {
        const int peer = (round + ranks - rank) % ranks;
        if (peer != rank && has_shard(work, rank, peer))
            list[count++] = shard_op(work, P2P_OP_SEND, rank, peer, ranks);
        if (peer != rank && has_shard(work, peer, rank)) {
            list[count] = shard_op(work, P2P_OP_RECEIVE, peer, rank, ranks);
            list[count++].in_place =
                work->operation == OPERATION_ALLTOALL && work->input == work->output;
        }
    }
    return count;
}

void group_clear(struct group *group)
{
    group->work_count = group->works_submitted = group->p2p_count = 0;
    group->submitted = group->has_stream = false;
    group->empty_calls = group->empty_calls_before;
    group->refused = MUSTER_OK;
}

void group_free(struct group *group)
{
    free(group->works);
    free(group->p2p_ops);
    free(group->shard_ops);
}
