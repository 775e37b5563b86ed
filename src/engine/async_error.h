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
struct fate {
    _Atomic muster_status status;
    muster_error error;      /* never changes once `status` is set */
    pthread_mutex_t telling; /* held for the whole of fate_fail, and taken before `lock` */
    pthread_mutex_t lock;
    struct executor_status *exec_status;
    struct bootstrap *bootstrap;
    bootstrap_alarm *recorder;
    void *recorder_context;
};

void fate_open(struct fate *fate);
void fate_close(struct fate *fate);

/* Returns the failure that stands, once the other ranks have heard of it. */
muster_status fate_fail(struct fate *fate, muster_status status, const char *text);

/* The same without waiting for that. */
void fate_announce(struct fate *fate, muster_status status, const char *text);

/* The failure that an executor's report stands for. */
muster_status fate_describe(const struct stall *stall, uint64_t timeout_ns, muster_error *error);

/* The bootstrap's alarm, with the fate as its context. */
bootstrap_alarm fate_alarm;

/* Says whom a failure must reach, as they come to exist. An earlier failure reaches them now. */
void fate_bind(struct fate *fate, struct bootstrap *bootstrap, struct executor_status *exec_status);

/* The flight recorder hears of it first, while the waits still show. */
void fate_bind_recorder(struct fate *fate, bootstrap_alarm *recorder, void *context);

/* Waits for a thread that is still passing a failure on; its news may be why the caller is here. */
void fate_unbind(struct fate *fate);

#endif
