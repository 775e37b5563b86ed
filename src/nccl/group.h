/* Each thread's group. A call outside ncclGroupStart and ncclGroupEnd is a group of its own. */
#ifndef MUSTER_NCCL_GROUP_H
#define MUSTER_NCCL_GROUP_H

#include "nccl/group_job.h"

/*
 * Round an operation. Entering gives this thread the communicator's turn, until the group ends, and
 * the stream that the engine must be given. Leave with the operation's result, even after a failure
 * to enter; that gives the call's.
 */
nccl_result group_enter(nccl_comm *comm, void **stream, const char *call);
nccl_result group_leave(nccl_result result);

/* Takes over a copy of the structure that starts with `job`, and gives the call's result. */
nccl_result group_add_job(const struct group_job *job, size_t size);

#endif
