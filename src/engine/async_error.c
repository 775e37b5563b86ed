/* A communicator's failure. */
#include "engine/async_error.h"

#include <inttypes.h>

#include "common/clock.h"
#include "common/error.h"
#include "kernels/watch.h"

/* Returns the bootstrap to tell, which must happen outside the lock: telling it rings the alarm. */
static struct bootstrap *record(struct async_error *async_error, muster_status status,
                                const char *text)
{
    pthread_mutex_lock(&async_error->lock);
    if (async_error->status == MUSTER_OK) {
        error_format(&async_error->error, "%s", text);
        if (async_error->recorder)
            async_error->recorder(async_error->recorder_context, status, text);
        async_error->status = status;
    }
    if (async_error->exec_status)
        executor_status_abort(async_error->exec_status);
    struct bootstrap *bootstrap = async_error->bootstrap;
    pthread_mutex_unlock(&async_error->lock);
    return bootstrap;
}

void async_error_set(void *context, muster_status status, const char *text)
{
    record(context, status, text);
}

muster_status async_error_raise(struct async_error *async_error, muster_status status,
                                const char *text)
{
    pthread_mutex_lock(&async_error->propagate_lock);
    struct bootstrap *bootstrap = record(async_error, status, text);
    const muster_status first_status = async_error->status;
    if (bootstrap)
        bootstrap_fail(bootstrap, first_status, async_error->error.text);
    pthread_mutex_unlock(&async_error->propagate_lock);
    return first_status;
}

/* A thread that holds `telling` is passing the failure on already, or taking the bootstrap away. */
void async_error_raise_nowait(struct async_error *async_error, muster_status status,
                              const char *text)
{
    const bool propagates = pthread_mutex_trylock(&async_error->propagate_lock) == 0;
    struct bootstrap *bootstrap = record(async_error, status, text);
    if (propagates && bootstrap)
        bootstrap_announce(bootstrap, async_error->status, async_error->error.text);
    if (propagates)
        pthread_mutex_unlock(&async_error->propagate_lock);
}

void async_error_init(struct async_error *async_error)
{
    pthread_mutex_init(&async_error->lock, NULL);
    pthread_mutex_init(&async_error->propagate_lock, NULL);
}

void async_error_unbind(struct async_error *async_error)
{
    pthread_mutex_lock(&async_error->propagate_lock);
    pthread_mutex_lock(&async_error->lock);
    async_error->bootstrap = NULL;
    async_error->exec_status = NULL;
    pthread_mutex_unlock(&async_error->lock);
    pthread_mutex_unlock(&async_error->propagate_lock);
}

void async_error_destroy(struct async_error *async_error)
{
    pthread_mutex_destroy(&async_error->propagate_lock);
    pthread_mutex_destroy(&async_error->lock);
}

void async_error_bind(struct async_error *async_error, struct bootstrap *bootstrap,
                      struct executor_status *exec_status)
{
    pthread_mutex_lock(&async_error->lock);
    async_error->bootstrap = bootstrap;
    async_error->exec_status = exec_status;
    pthread_mutex_unlock(&async_error->lock);
    if (async_error->status != MUSTER_OK)
        async_error_raise(async_error, async_error->status, "");
}

void async_error_bind_recorder(struct async_error *async_error, bootstrap_alarm *recorder,
                               void *context)
{
    pthread_mutex_lock(&async_error->lock);
    async_error->recorder = recorder;
    async_error->recorder_context = context;
    if (async_error->status != MUSTER_OK)
        recorder(context, async_error->status, async_error->error.text);
    pthread_mutex_unlock(&async_error->lock);
}

muster_status async_error_from_stall(const struct stall *stall, uint64_t timeout_ns,
                                     muster_error *error)
{
    static const char *const awaited[] = {
        [AWAIT_DATA] = "data from",
        [AWAIT_CREDIT] = "a free slot at",
        [AWAIT_ENTRY_BARRIER] = "the arrival of",
        [AWAIT_EXIT_BARRIER] = "the end of the direct accesses of",
    };
    const bool collective = stall->operation != OPERATION_P2P;
    const char *operation = operation_names[stall->operation];
    if (stall->mismatch)
        return FAIL(
            error, MUSTER_INVALID, "operation #%" PRIu64 " (%s): rank %u called it with another %s",
            stall->number, operation, stall->peer,
            collective
                ? "count, type, operator or root, or called another collective, now or earlier"
                : "size, now or earlier");
    return FAIL(error, MUSTER_TIMEOUT,
                "operation #%" PRIu64 " (%s) waited %g s for %s rank %u (%s %u, channel %u: "
                "expected %" PRIu64 ", saw %" PRIu64 ")",
                stall->number, operation, (double)timeout_ns / NS_PER_S, awaited[stall->awaited],
                stall->peer, collective ? "step" : "message", stall->step, stall->channel,
                stall->expected, stall->seen);
}
