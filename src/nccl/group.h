/* Each thread's group. A call outside ncclGroupStart and ncclGroupEnd is a group of its own. */
#ifndef MUSTER_NCCL_GROUP_H
#define MUSTER_NCCL_GROUP_H

#include "nccl/comm_state.h"

/*
 * A job is a call that waits for other ranks: connecting, splitting, registering or ending. One
 * thread may make such calls for several ranks, in a group. So jobs run in rounds, where all begin
 * before any ends, and each communicator has one job at a time, in the order of the calls.
 *
 * This is the start of a structure from malloc. Both steps run as the owner of both communicators.
 */
struct group_job {
    const char *call;
    nccl_comm *comms[2];                         /* the second may be NULL */
    nccl_result (*begin)(struct group_job *job); /* may be NULL; it must not wait for a rank */
    nccl_result (*end)(struct group_job *job);   /* only if begin has succeeded */
    /* If begin has failed, ends the waits for this rank in its round. May be NULL. */
    void (*fail_others)(const struct group_job *job, const struct group_job *round);
    bool may_run_async; /* then its steps must fail its first communicator */

    struct group_job *next;
    nccl_result result;
};

/*
 * Call these around an operation. Entering acquires the communicator until the group ends, and sets
 * the stream to give to the engine. Leave with the operation's result, even if entering has failed;
 * leaving returns the result of the call.
 */
nccl_result group_enter(nccl_comm *comm, void **stream, const char *call);
nccl_result group_leave(nccl_result result);

/* Takes over a copy of the structure that starts with `job`, and gives the call's result. */
nccl_result group_add_job(const struct group_job *job, size_t size);

#endif
