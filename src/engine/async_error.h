/*
 * A communicator's first failure, like NCCL's async error. It may come from the caller, the
 * executor or another rank, on any thread. It ends this rank's waits, and is passed on to the other
 * ranks.
 */
#ifndef MUSTER_ENGINE_ASYNC_ERROR_H
#define MUSTER_ENGINE_ASYNC_ERROR_H

#include <pthread.h>
#include <stdatomic.h>

#include "common/exec/executor_status.h"
#include "transport/bootstrap/bootstrap.h"

/* Start from zeros. */
struct async_error {
    _Atomic muster_status status;
    muster_error error;             /* never changes once `status` is set */
    pthread_mutex_t propagate_lock; /* held while raising; taken before `lock` */
    pthread_mutex_t lock;
    struct executor_status *exec_status;
    struct bootstrap *bootstrap;
    struct monitor *monitor;
};

/* Returns the first failure, once the other ranks have been told of it. */
muster_status async_error_raise(struct async_error *state, muster_status status, const char *text);

void async_error_raise_nowait(struct async_error *state, muster_status status, const char *text);

/* Gives the status and the text for a stall that an executor has reported. */
muster_status async_error_from_stall(const struct stall *stall, uint64_t timeout_ns,
                                     muster_error *error);

/* The bootstrap's callback, whose context is the async error. It tells no other rank. */
bootstrap_failure_callback async_error_set;

/* Says what a failure must reach. Either may be NULL. An earlier failure reaches them now. */
void async_error_bind(struct async_error *state, struct bootstrap *bootstrap,
                      struct executor_status *exec_status);

/* A failure goes into the flight record first, while the record still shows the waits. */
void async_error_bind_monitor(struct async_error *state, struct monitor *monitor);

/* Waits for a thread that is still passing a failure on, which may be what woke the caller. */
void async_error_unbind(struct async_error *state);

#endif
