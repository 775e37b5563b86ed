/*
 * A communicator's failure. It may come from the caller, the executor or another rank, on any
 * thread; the first one stands, ends this rank's waits, and is passed on to the other ranks.
 */
#ifndef MUSTER_ENGINE_ASYNC_ERROR_H
#define MUSTER_ENGINE_ASYNC_ERROR_H

#include <pthread.h>
#include <stdatomic.h>

#include "common/exec/work.h"
#include "transport/bootstrap/bootstrap.h"

/* Start from zeros, and open it. */
struct async_error {
    _Atomic muster_status status;
    muster_error error; /* never changes once `status` is set */
    pthread_mutex_t
        propagate_lock; /* held for the whole of async_error_raise, and taken before `lock` */
    pthread_mutex_t lock;
    struct executor_status *exec_status;
    struct bootstrap *bootstrap;
    struct monitor *monitor;
};

void async_error_init(struct async_error *state);
void async_error_destroy(struct async_error *state);

/* Returns the failure that stands, once the other ranks have heard of it. */
muster_status async_error_raise(struct async_error *state, muster_status status, const char *text);

/* The same without waiting for that. */
void async_error_raise_nowait(struct async_error *state, muster_status status, const char *text);

/* The failure that an executor's report stands for. */
muster_status async_error_from_stall(const struct stall *stall, uint64_t timeout_ns,
                                     muster_error *error);

/* The bootstrap's alarm, with the async error as its context. */
bootstrap_failure_callback async_error_set;

/* Says whom a failure must reach, as they come to exist. An earlier failure reaches them now. */
void async_error_bind(struct async_error *state, struct bootstrap *bootstrap,
                      struct executor_status *exec_status);

/* The flight recorder hears of it first, while the waits still show. */
void async_error_bind_monitor(struct async_error *state, struct monitor *monitor);

/* Waits for a thread that is still passing a failure on; its news may be why the caller is here. */
void async_error_unbind(struct async_error *state);

#endif
