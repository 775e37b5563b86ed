/* A communicator's first failure. */
#include "engine/async_error.h"

#include <inttypes.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/types.h"
#include "engine/flight/monitor.h"

/* Returns the bootstrap to tell. That must happen outside the lock, since it calls back here. */
static struct bootstrap *set_first(struct async_error *state, muster_status status,
                                   const char *text)
{
    pthread_mutex_lock(&state->lock);
    if (state->status == MUSTER_OK) {
        error_format(&state->error, "%s", text);
        if (state->monitor)
            monitor_record_failure(state->monitor, status, text);
        state->status = status;
    }
    if (state->exec_status)
        executor_status_abort(state->exec_status);
    struct bootstrap *bootstrap = state->bootstrap;
    pthread_mutex_unlock(&state->lock);
    return bootstrap;
}

void async_error_set(void *context, muster_status status, const char *text)
{
    set_first(context, status, text);
}

muster_status async_error_raise(struct async_error *state, muster_status status, const char *text)
{
    pthread_mutex_lock(&state->propagate_lock);
    struct bootstrap *bootstrap = set_first(state, status, text);
    const muster_status first_status = state->status;
    if (bootstrap)
        bootstrap_fail(bootstrap, first_status, state->error.text);
    pthread_mutex_unlock(&state->propagate_lock);
    return first_status;
}

/* A thread that holds `propagate_lock` is already passing the failure on, or is unbinding. */
void async_error_raise_nowait(struct async_error *state, muster_status status, const char *text)
{
    const bool propagates = pthread_mutex_trylock(&state->propagate_lock) == 0;
    struct bootstrap *bootstrap = set_first(state, status, text);
    if (propagates && bootstrap)
        bootstrap_fail_async(bootstrap, state->status, state->error.text);
    if (propagates)
        pthread_mutex_unlock(&state->propagate_lock);
}

void async_error_unbind(struct async_error *state)
{
    pthread_mutex_lock(&state->propagate_lock);
    pthread_mutex_lock(&state->lock);
    state->bootstrap = NULL;
    state->exec_status = NULL;
    pthread_mutex_unlock(&state->lock);
    pthread_mutex_unlock(&state->propagate_lock);
}

void async_error_bind(struct async_error *state, struct bootstrap *bootstrap,
                      struct executor_status *exec_status)
{
    pthread_mutex_lock(&state->lock);
    state->bootstrap = bootstrap;
    state->exec_status = exec_status;
    pthread_mutex_unlock(&state->lock);
    if (state->status != MUSTER_OK)
        async_error_raise(state, state->status, "");
}

void async_error_bind_monitor(struct async_error *state, struct monitor *monitor)
{
    pthread_mutex_lock(&state->lock);
    state->monitor = monitor;
    if (state->status != MUSTER_OK)
        monitor_record_failure(monitor, state->status, state->error.text);
    pthread_mutex_unlock(&state->lock);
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
