/* Controls of a communicator for Muster's own programs. Not part of the public interface. */
#ifndef MUSTER_ENGINE_API_COMM_CONTROL_H
#define MUSTER_ENGINE_API_COMM_CONTROL_H

#include "common/settings/settings.h"
#include "muster.h"

/* An id for a rendezvous at NCCL_COMM_ID. It is the same in every process that makes it. */
muster_status comm_control_named_id(const struct local_settings *local, muster_id *id,
                                    muster_error *error);

/* An id for some ranks of a shrinkable communicator, even a failed one. All name one `first`. */
muster_status comm_control_shrink_id(muster_comm *comm, int first, muster_id *id,
                                     muster_error *error);

/* While this is on, a scalar is an address that the GPU reads when the operation runs. */
void comm_control_use_gpu_scalars(muster_comm *comm, bool on_gpu);

/*
 * While this is on, a failed operation blocks its stream, so that later work cannot take its output
 * for a result. Any thread may call it. It does nothing until the communicator is connected.
 */
void comm_control_block_stream_on_failure(muster_comm *comm, bool on);

/* Replaces muster_window_destroy for a window in use. It is freed with the communicator. */
void comm_control_defer_window_free(muster_window *window);

/* The end of the open group will run nothing. */
void comm_control_cancel_group(muster_comm *comm);

/* Call it after the last operation has ended. A rank that still waits for this rank then fails. */
void comm_control_withdraw(muster_comm *comm, bool revoked);

/* Fails the communicator without waiting, which starts a postmortem. Any thread may call it. */
void comm_control_fail(muster_comm *comm, muster_status status, const char *text);

/* Binds the calling thread near the rank's GPU. The notes already say if such binding fails. */
void comm_control_bind_thread(const muster_comm *comm);

#endif
