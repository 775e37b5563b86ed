/* Each thread's group. A call outside ncclGroupStart and ncclGroupEnd is a group of its own. */
#ifndef MUSTER_NCCL_GROUP_H
#define MUSTER_NCCL_GROUP_H

#include "nccl/group_job.h"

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
