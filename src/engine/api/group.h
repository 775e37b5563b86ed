/* The operations that a communicator has collected. A lone operation is a group of one. */
#ifndef MUSTER_ENGINE_API_GROUP_H
#define MUSTER_ENGINE_API_GROUP_H

#include "kernels/executor.h"

/* Start from zeros. The arrays are kept between groups. */
struct group {
    int depth;
    void *stream;
    bool has_stream;       /* an operation that moves data has named it */
    muster_status refused; /* a call in this group was refused, so none of it may run */
    struct work *works;
    size_t work_count;
    size_t works_submitted;
    bool submitted; /* all of it, or as much as ever will be */
    size_t work_capacity;
    struct p2p_op *p2p_ops;
    size_t p2p_count;
    size_t p2p_capacity;
    struct p2p_op *shard_ops; /* of the work that is running as p2p ops */

    /*
     * Empty calls run no kernel, but count in the call hash: if only one rank's count is zero, its
     * next call must not take the empty call's place. So each empty call is added to the next call
     * that moves data. The last two fields outlive the group, and change only if it runs.
     */
    uint8_t empty_calls; /* collectives since the last work */
    uint8_t empty_calls_before;
    uint8_t empty_p2p_ops[PLAN_MAX_RANKS][2]; /* by peer and kind */
};

muster_status group_add_work(struct group *group, const struct work *work, void *stream,
                             muster_error *error);
muster_status group_add_p2p_op(struct group *group, const struct p2p_op *p2p_op, void *stream,
                               muster_error *error);

/*
 * Turns a rank's sends to itself into copies, and puts all p2p ops in an order that every rank
 * shares: first messages before second messages, and near peers before far peers. An executor can
 * then cut the list anywhere without a deadlock.
 */
muster_status group_order_p2p_ops(struct group *group, int rank, int ranks, muster_error *error);

/* For an ordered group that will run: signs its works, drops empty p2p ops, and sets `after`. */
void group_commit(struct group *group, int ranks);

/*
 * Lists an alltoall, a gather or a scatter as ordered p2p ops, at most two for each rank, and
 * returns how many. Across a network no plan sends these shards straight to their targets: it would
 * name every rank, and each link that a plan names needs many slots.
 */
size_t group_list_shard_ops(const struct work *work, int rank, int ranks, struct p2p_op *list);

void group_clear(struct group *group);
void group_free(struct group *group);

#endif
