/* A communicator's failure. */
#include "engine/async_error.h"

#include <inttypes.h>

#include "common/clock.h"
#include "common/error.h"
#include "kernels/watch.h"

/* Returns the bootstrap to tell, which must happen outside the lock: telling it rings the alarm. */
static struct bootstrap *record(struct fate *fate, muster_status status, const char *text)
{
    pthread_mutex_lock(&fate->lock);
    if (fate->status == MUSTER_OK) {
        error_format(&fate->error, "%s", text);
        if (fate->recorder)
            fate->recorder(fate->recorder_context, status, text);
        fate->status = status;
    }
    if (fate->exec_status)
        executor_status_abort(fate->exec_status);
    struct bootstrap *bootstrap = fate->bootstrap;
    pthread_mutex_unlock(&fate->lock);
    return bootstrap;
}

void fate_alarm(void *context, muster_status status, const char *text)
{
    record(context, status, text);
}

muster_status fate_fail(struct fate *fate, muster_status status, const char *text)
{
    pthread_mutex_lock(&fate->telling);
    struct bootstrap *bootstrap = record(fate, status, text);
    const muster_status standing = fate->status;
    if (bootstrap)
        bootstrap_fail(bootstrap, standing, fate->error.text);
    pthread_mutex_unlock(&fate->telling);
    return standing;
}

/* A thread that holds `telling` is passing the failure on already, or taking the bootstrap away. */
void fate_announce(struct fate *fate, muster_status status, const char *text)
{
    const bool tells = pthread_mutex_trylock(&fate->telling) == 0;
    struct bootstrap *bootstrap = record(fate, status, text);
    if (tells && bootstrap)
        bootstrap_announce(bootstrap, fate->status, fate->error.text);
    if (tells)
        pthread_mutex_unlock(&fate->telling);
}

void fate_open(struct fate *fate)
{
    pthread_mutex_init(&fate->lock, NULL);
    pthread_mutex_init(&fate->telling, NULL);
}

void fate_unbind(struct fate *fate)
{
    pthread_mutex_lock(&fate->telling);
    pthread_mutex_lock(&fate->lock);
    fate->bootstrap = NULL;
    fate->exec_status = NULL;
    pthread_mutex_unlock(&fate->lock);
    pthread_mutex_unlock(&fate->telling);
}

void fate_close(struct fate *fate)
{
    pthread_mutex_destroy(&fate->telling);
    pthread_mutex_destroy(&fate->lock);
}

void fate_bind(struct fate *fate, struct bootstrap *bootstrap, struct executor_status *exec_status)
{
    pthread_mutex_lock(&fate->lock);
    fate->bootstrap = bootstrap;
    fate->exec_status = exec_status;
    pthread_mutex_unlock(&fate->lock);
    if (fate->status != MUSTER_OK)
        fate_fail(fate, fate->status, "");
}

void fate_bind_recorder(struct fate *fate, bootstrap_alarm *recorder, void *context)
{
    pthread_mutex_lock(&fate->lock);
    fate->recorder = recorder;
    fate->recorder_context = context;
    if (fate->status != MUSTER_OK)
        recorder(context, fate->status, fate->error.text);
    pthread_mutex_unlock(&fate->lock);
}

muster_status fate_describe(const struct stall *stall, uint64_t timeout_ns, muster_error *error)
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
