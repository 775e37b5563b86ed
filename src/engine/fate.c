/* A communicator's failure. */
#include "engine/fate.h"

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
        fate->status = status;
    }
    if (fate->watch)
        watch_abort(fate->watch);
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
    fate->watch = NULL;
    pthread_mutex_unlock(&fate->lock);
    pthread_mutex_unlock(&fate->telling);
}

void fate_close(struct fate *fate)
{
    pthread_mutex_destroy(&fate->telling);
    pthread_mutex_destroy(&fate->lock);
}

void fate_bind(struct fate *fate, struct bootstrap *bootstrap, struct watch *watch)
{
    pthread_mutex_lock(&fate->lock);
    fate->bootstrap = bootstrap;
    fate->watch = watch;
    pthread_mutex_unlock(&fate->lock);
    if (fate->status != MUSTER_OK)
        fate_fail(fate, fate->status, "");
}

muster_status fate_stall(struct fate *fate, const struct stall *stall, uint64_t timeout_ns)
{
    static const char *const awaited[] = {
        [AWAIT_DATA] = "data from",
        [AWAIT_CREDIT] = "a free slot at",
        [AWAIT_GREETING] = "the arrival of",
        [AWAIT_FAREWELL] = "the end of the direct accesses of",
    };
    const bool collective = stall->operation != OPERATION_TRANSFER;
    const char *operation = operation_names[stall->operation];
    muster_error error;
    if (stall->mismatch) {
        error_format(&error, "operation #%" PRIu64 " (%s): rank %u called it with another %s",
                     stall->number, operation, stall->peer,
                     collective ? "count, type, operator or root, or called another collective"
                                : "size");
        return fate_fail(fate, MUSTER_INVALID, error.text);
    }
    error_format(&error,
                 "operation #%" PRIu64 " (%s) waited %g s for %s rank %u (%s %u, channel %u: "
                 "expected %" PRIu64 ", saw %" PRIu64 ")",
                 stall->number, operation, (double)timeout_ns / NS_PER_S, awaited[stall->awaited],
                 stall->peer, collective ? "step" : "message", stall->step, stall->channel,
                 stall->expected, stall->seen);
    return fate_fail(fate, MUSTER_TIMEOUT, error.text);
}
