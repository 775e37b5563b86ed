/*
 * Writing the operations of one communicator into its flight record, from NCCL's events. Only one
 * thread at a time may call these functions.
 *
 * NCCL reports an operation when it launches it, and an operation in a graph at each replay. It
 * numbers the calls of each function separately, so the log gives them numbers of its own.
 */
#ifndef MUSTER_PROFILER_OPERATION_LOG_H
#define MUSTER_PROFILER_OPERATION_LOG_H

#include "common/nccl_profiler.h"
#include "common/record/record.h"
#include "profiler/handle.h"

struct operation_log;

/* Which of its kernels NCCL reports. An operation without a reported kernel is CALL_UNTIMED. */
enum kernel_reports {
    KERNELS_NONE,
    KERNELS_ALL,

    /*
     * NCCL 2.29 to 2.32.3 launch a broadcast without any event, unless NCCL_ALLGATHERV_ENABLE is 0.
     * The GPU counts that kernel and the host does not, so each later kernel event of the
     * communicator describes an earlier operation.
     */
    KERNELS_UNTIL_BROADCAST
};

/* NULL if there is no memory. */
struct operation_log *operation_log_create(struct record *record, enum kernel_reports reports);
void operation_log_free(struct operation_log *log);

/* ---- The program's call, which may be blocked before its launch */

/* For a send or a receive, only `captured` is set. */
void operation_log_enter_call(struct operation_log *log, const struct nccl_coll_api *call);

/* Returns true if NCCL has hidden a broadcast. */
bool operation_log_leave_call(struct operation_log *log);

/* ---- The launch of a kernel. A function that ignores its event returns zeros */

/* `has_kernels` is false if NCCL is no longer asked for them. */
void operation_log_start_group(struct operation_log *log, bool has_kernels);
struct handle operation_log_add_collective(struct operation_log *log, struct handle comm,
                                           const struct nccl_coll *coll);
struct handle operation_log_add_message(struct operation_log *log, struct handle comm,
                                        const struct nccl_p2p *p2p);

/* True if NCCL has left out collectives. The record could then differ from those of its peers. */
bool operation_log_has_gap(const struct operation_log *log);

/* True if a broadcast has made later operations untimed. */
bool operation_log_has_lost_times(const struct operation_log *log);

/* ---- One channel of a collective, a send or a receive. `gpu_ns` is 0 if NCCL does not give it */

struct handle operation_log_start_kernel(struct operation_log *log, struct handle task,
                                         uint64_t gpu_ns);
void operation_log_stop_kernel(struct operation_log *log, struct handle kernel, uint64_t gpu_ns);

/* Writes what the rank waits for. `network_steps` is from connections_publish. */
void operation_log_publish_waits(struct operation_log *log, uint64_t network_steps, uint64_t now);

#endif
