/* What Muster's own callers need beyond muster.h. Not installed, and not promised. */
#ifndef MUSTER_ENGINE_API_COMM_CONTROL_H
#define MUSTER_ENGINE_API_COMM_CONTROL_H

#include "common/settings/settings.h"
#include "muster.h"

struct comm_platform;

/* Whether this build can use RDMA. */
bool comm_query_has_verbs(void);

/* An id for ranks that meet at NCCL_COMM_ID. It is the same in every process that makes it. */
muster_status comm_control_named_id(const struct local_settings *local, muster_id *id,
                                    muster_error *error);

/* muster_comm_begin, where NULL stands for the platform of the configuration's device. */
muster_status extras_begin_on(const struct comm_platform *platform, muster_comm **comm,
                              const muster_id *id, const muster_config *config,
                              muster_error *error);

/* muster_comm_begin, with settings that were read before, so that any thread may call it. */
muster_status extras_begin(muster_comm **comm, const muster_id *id, const muster_config *config,
                           const struct settings *settings, const struct local_settings *local,
                           muster_error *error);

/* muster_comm_split_begin, with the bounds on channels that `settings` has. */
muster_status extras_split_begin(muster_comm *parent, int color, int key,
                                 const struct settings *settings, muster_comm **child);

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

/* Fails a communicator that is connecting, because another rank could not begin. */
void extras_fail(muster_comm *comm, const char *cause);

/* The end of the open group will run nothing. */
void comm_control_cancel_group(muster_comm *comm);

/* After the last operation has ended: a rank that waits for this one in vain gets an error. */
void comm_control_withdraw(muster_comm *comm, bool revoked);

#endif
