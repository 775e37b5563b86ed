/* What Muster's own callers need beyond muster.h. Not installed, and not promised. */
#ifndef MUSTER_ENGINE_API_COMM_CONTROL_H
#define MUSTER_ENGINE_API_COMM_CONTROL_H

#include "common/settings/settings.h"
#include "muster.h"

/* An id for ranks that meet at NCCL_COMM_ID. It is the same in every process that makes it. */
muster_status comm_control_named_id(const struct local_settings *local, muster_id *id,
                                    muster_error *error);

/*
 * An id for some ranks of a shrinkable communicator, even of one that has failed. All of them name
 * the same rank as their first.
 */
muster_status comm_control_shrink_id(muster_comm *comm, int first, muster_id *id,
                                     muster_error *error);

/* From now on, a scalar is memory that the GPU reads as the operation runs; or no longer. */
void comm_control_use_gpu_scalars(muster_comm *comm, bool on_gpu);

/*
 * While this is on, an operation that fails stays on its stream, so that nothing after it can take
 * its output for a result. From any thread; it does nothing until the communicator is connected.
 */
void comm_control_block_stream_on_failure(muster_comm *comm, bool on);

/* muster_window_destroy while operations may be using it; it is freed with the communicator. */
void comm_control_defer_window_free(muster_window *window);

/* The end of the open group will run nothing. */
void comm_control_cancel_group(muster_comm *comm);

/* After the last operation has ended: a rank that waits for this one in vain gets an error. */
void comm_control_withdraw(muster_comm *comm, bool revoked);

/* Fails the communicator without waiting, so that its ranks look for a cause. From any thread. */
void comm_control_fail(muster_comm *comm, muster_status status, const char *text);

/* Binds the calling thread near the rank's GPU. The notes already say if such binding fails. */
void comm_control_bind_thread(const muster_comm *comm);

#endif
