/*
 * A job is a call that waits for other ranks: connecting, splitting, registering or ending. One
 * thread may make such calls for several ranks, in a group. So jobs run in rounds, where all begin
 * before any ends, and each communicator has one job at a time, in the order of the calls.
 */
#ifndef MUSTER_NCCL_GROUP_JOB_H
#define MUSTER_NCCL_GROUP_JOB_H

#include "nccl/comm_state.h"

/* The start of a structure from malloc. Both steps run as the owner of both communicators. */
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

/* Runs and frees a list. Returns NCCL_IN_PROGRESS if a background thread has taken it over. */
nccl_result group_job_run_all(struct group_job *list);

#endif
