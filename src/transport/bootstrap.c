/*
 * A rank's side of the bootstrap. Callers write to the hub; only the listener thread reads from it.
 * The hub times the exchanges, since it alone knows who is missing. A rank's own deadlines are
 * later, and expire only when the hub itself is stuck.
 */
#include "transport/bootstrap.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "common/error.h"
#include "transport/bootstrap_id.h"

/* What a hub that is alive may take to answer on a crowded machine. */
#define GRACE_NS (WIRE_FAILURE_HOLD_NS + 2 * NS_PER_S)

struct bootstrap {
    struct bootstrap_config config;
    int hub_pid;
    int socket;
    pthread_t listener;
    pthread_mutex_t send_lock;

    pthread_mutex_t lock; /* guards all below */
    pthread_cond_t changed;
    struct wire_reader result; /* has a payload while it waits for its caller */
    bool disconnected;
    bool leaving;

    /* The first failure is claimed, and then published: only from then on can it be seen. */
    muster_status claimed;
    muster_error failure;
    atomic_bool published;
};

static void claim(struct bootstrap *bootstrap, muster_status status, const char *text)
{
    if (bootstrap->claimed != MUSTER_OK)
        return;
    bootstrap->claimed = status;
    error_format(&bootstrap->failure, "%s", text);
}

static void publish(struct bootstrap *bootstrap)
{
    if (atomic_exchange(&bootstrap->published, true))
        return;
    /* This confirms the news to the hub, and ends the listener. */
    shutdown(bootstrap->socket, SHUT_RDWR);
    const struct bootstrap_config *config = &bootstrap->config;
    if (config->alarm && !bootstrap->leaving)
        config->alarm(config->context, bootstrap->claimed, bootstrap->failure.text);
    pthread_cond_broadcast(&bootstrap->changed);
}

static void blame_hub(struct bootstrap *bootstrap, muster_status status, const char *deed)
{
    muster_error error;
    error_format(&error, "rank 0 (pid %d) %s", bootstrap->hub_pid, deed);
    claim(bootstrap, status, error.text);
    publish(bootstrap);
}

/* With the lock held. False once the deadline has passed. */
static bool await_change(struct bootstrap *bootstrap, uint64_t deadline)
{
    const struct timespec time = {(time_t)(deadline / NS_PER_S), (long)(deadline % NS_PER_S)};
    return pthread_cond_timedwait(&bootstrap->changed, &bootstrap->lock, &time) != ETIMEDOUT;
}

/* A message that cannot be sent ends the connection, which the listener reports. */
static void tell_hub(struct bootstrap *bootstrap, enum wire_kind kind, const void *payload,
                     size_t length, uint64_t deadline)
{
    const struct wire_message message = {{kind, (uint32_t)length}, payload};
    pthread_mutex_lock(&bootstrap->send_lock);
    if (wire_write_until(bootstrap->socket, &message, deadline) != WIRE_COMPLETE)
        shutdown(bootstrap->socket, SHUT_RDWR);
    pthread_mutex_unlock(&bootstrap->send_lock);
}

static bool accept_failure(struct bootstrap *bootstrap, const struct wire_reader *message)
{
    struct wire_failure failure;
    if (message->header.length != sizeof failure)
        return false;
    memcpy(&failure, message->payload, sizeof failure);
    if (failure.status == MUSTER_OK || failure.status > MUSTER_ABORTED)
        return false;
    failure.error.text[sizeof failure.error.text - 1] = '\0';
    claim(bootstrap, (muster_status)failure.status, failure.error.text);
    publish(bootstrap);
    return true;
}

/* False for a message that makes no sense. */
static bool accept_message(struct bootstrap *bootstrap, struct wire_reader *message)
{
    bool accepted = false;
    pthread_mutex_lock(&bootstrap->lock);
    if (message->header.kind == WIRE_FAILURE) {
        accepted = accept_failure(bootstrap, message);
    } else if (message->header.kind == WIRE_RESULT && !bootstrap->result.payload) {
        bootstrap->result = *message;
        message->payload = NULL;
        accepted = true;
    }
    pthread_mutex_unlock(&bootstrap->lock);
    pthread_cond_broadcast(&bootstrap->changed);
    return accepted;
}

static void end_connection(struct bootstrap *bootstrap, enum wire_progress cause, bool expected)
{
    pthread_mutex_lock(&bootstrap->lock);
    if (cause == WIRE_NO_MEMORY)
        blame_hub(bootstrap, MUSTER_NO_MEMORY, "sent a message for which this rank has no memory");
    else if (cause != WIRE_CLOSED)
        blame_hub(bootstrap, MUSTER_PEER, "sent a message that makes no sense");
    else if (!expected)
        blame_hub(bootstrap, MUSTER_PEER, "is gone: it was killed, crashed or exited early");
    bootstrap->disconnected = true;
    pthread_cond_broadcast(&bootstrap->changed);
    pthread_mutex_unlock(&bootstrap->lock);
}

static void *listen_to_hub(void *argument)
{
    struct bootstrap *bootstrap = argument;
    const size_t limit = (size_t)bootstrap->config.ranks * BOOTSTRAP_MAX_BYTES;
    enum wire_progress progress = WIRE_COMPLETE;
    bool rank_zero_left = false;
    for (bool understood = true; understood;) {
        struct wire_reader message = {0};
        progress = wire_read_until(bootstrap->socket, &message, limit, WIRE_NEVER);
        if (progress == WIRE_COMPLETE && message.header.kind == WIRE_FAREWELL) {
            rank_zero_left = true;
            tell_hub(bootstrap, WIRE_NOTED, NULL, 0, clock_now() + GRACE_NS);
        } else {
            understood = progress == WIRE_COMPLETE && accept_message(bootstrap, &message);
        }
        wire_reader_reset(&message);
    }
    end_connection(bootstrap, progress, rank_zero_left);
    return NULL;
}

static uint64_t exchange_deadline(const struct bootstrap_config *config)
{
    return wire_later(clock_now() + GRACE_NS, config->timeout_ns);
}

static muster_status check_config(const struct bootstrap_config *config, muster_error *error)
{
    if (config->ranks < 1 || config->ranks > BOOTSTRAP_MAX_RANKS)
        return FAIL(error, MUSTER_INVALID, "a job has 1 to %d ranks, not %d", BOOTSTRAP_MAX_RANKS,
                    config->ranks);
    if (config->rank < 0 || config->rank >= config->ranks)
        return FAIL(error, MUSTER_INVALID, "there is no rank %d in a job of %d ranks", config->rank,
                    config->ranks);
    if (config->timeout_ns == 0)
        return FAIL(error, MUSTER_INVALID, "the timeout must be more than zero");
    return MUSTER_OK;
}

static struct bootstrap *create(const struct bootstrap_config *config, int socket, int hub_pid)
{
    struct bootstrap *bootstrap = calloc(1, sizeof *bootstrap);
    if (!bootstrap)
        return NULL;
    bootstrap->config = *config;
    bootstrap->socket = socket;
    bootstrap->hub_pid = hub_pid;
    pthread_mutex_init(&bootstrap->send_lock, NULL);
    pthread_mutex_init(&bootstrap->lock, NULL);
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&bootstrap->changed, &attributes);
    pthread_condattr_destroy(&attributes);
    return bootstrap;
}

static void destroy(struct bootstrap *bootstrap)
{
    wire_close(bootstrap->socket);
    wire_reader_reset(&bootstrap->result);
    pthread_cond_destroy(&bootstrap->changed);
    pthread_mutex_destroy(&bootstrap->lock);
    pthread_mutex_destroy(&bootstrap->send_lock);
    free(bootstrap);
}

muster_status bootstrap_join(struct bootstrap **bootstrap, const muster_id *id,
                             const struct bootstrap_config *config, muster_error *error)
{
    struct wire_id hub;
    int socket = -1;
    *bootstrap = NULL;
    TRY(check_config(config, error));
    TRY(bootstrap_id_read(&hub, id, error));
    TRY(bootstrap_id_connect(&socket, &hub, config, exchange_deadline(config), error));

    struct bootstrap *joined = create(config, socket, hub.pid);
    if (!joined) {
        wire_close(socket);
        return FAIL(error, MUSTER_NO_MEMORY, "no memory for the bootstrap");
    }
    const muster_status status = wire_thread_start(&joined->listener, listen_to_hub, joined, error);
    if (status == MUSTER_OK)
        *bootstrap = joined;
    else
        destroy(joined);
    return status;
}

/* A result that came before a failure still counts: other ranks may have acted on it. */
static bool await_result(struct bootstrap *bootstrap, void *all, size_t length, uint64_t deadline)
{
    struct wire_reader *result = &bootstrap->result;
    for (bool in_time = true; !result->payload && !bootstrap->published;) {
        if (bootstrap->disconnected)
            blame_hub(bootstrap, MUSTER_PEER, "left the job while this rank waits for it");
        else if (!in_time)
            blame_hub(bootstrap, MUSTER_TIMEOUT, "does not answer: it is stopped or stuck");
        else
            in_time = await_change(bootstrap, deadline);
    }
    const bool arrived = result->payload && result->header.length == length;
    if (result->payload && !arrived)
        blame_hub(bootstrap, MUSTER_PEER, "sent a result of the wrong size");
    if (arrived && length > 0)
        memcpy(all, result->payload, length);
    wire_reader_reset(result);
    return arrived;
}

muster_status bootstrap_all_gather(struct bootstrap *bootstrap, const void *mine, size_t bytes,
                                   void *all, muster_error *error)
{
    TRY(bootstrap_status(bootstrap, error));
    if (bytes > BOOTSTRAP_MAX_BYTES)
        return FAIL(error, MUSTER_INVALID, "an exchange takes at most %d bytes a rank, not %zu",
                    BOOTSTRAP_MAX_BYTES, bytes);
    const uint64_t deadline = exchange_deadline(&bootstrap->config);
    tell_hub(bootstrap, WIRE_SHARE, mine, bytes, deadline);
    pthread_mutex_lock(&bootstrap->lock);
    const bool arrived = await_result(bootstrap, all, bytes * bootstrap->config.ranks, deadline);
    pthread_mutex_unlock(&bootstrap->lock);
    return arrived ? MUSTER_OK : bootstrap_status(bootstrap, error);
}

muster_status bootstrap_barrier(struct bootstrap *bootstrap, muster_error *error)
{
    return bootstrap_all_gather(bootstrap, NULL, 0, NULL, error);
}

/*
 * The listener publishes the failure when the hub has passed it on. Any earlier, and this process
 * could exit with the hub in it before the others have heard.
 */
void bootstrap_fail(struct bootstrap *bootstrap, muster_status status, const char *text)
{
    const uint64_t deadline = clock_now() + GRACE_NS;
    pthread_mutex_lock(&bootstrap->lock);
    claim(bootstrap, status == MUSTER_OK ? MUSTER_ABORTED : status, text);
    pthread_mutex_unlock(&bootstrap->lock);

    const char *claimed_text = bootstrap->failure.text;
    tell_hub(bootstrap, WIRE_FAIL, claimed_text, strlen(claimed_text), deadline);

    pthread_mutex_lock(&bootstrap->lock);
    for (bool in_time = true; in_time && !bootstrap->published && !bootstrap->disconnected;)
        in_time = await_change(bootstrap, deadline);
    publish(bootstrap);
    pthread_mutex_unlock(&bootstrap->lock);
}

muster_status bootstrap_status(struct bootstrap *bootstrap, muster_error *error)
{
    if (!bootstrap->published)
        return MUSTER_OK;
    /* The lock is free again once the alarm has returned. */
    pthread_mutex_lock(&bootstrap->lock);
    const muster_status status = FAIL(error, bootstrap->claimed, "%s", bootstrap->failure.text);
    pthread_mutex_unlock(&bootstrap->lock);
    return status;
}

void bootstrap_leave(struct bootstrap *bootstrap)
{
    if (!bootstrap)
        return;
    const uint64_t hold = bootstrap->config.rank == 0 ? WIRE_FAREWELL_HOLD_NS : 0;
    const uint64_t deadline = clock_now() + hold + GRACE_NS;
    pthread_mutex_lock(&bootstrap->lock);
    bootstrap->leaving = true;
    pthread_mutex_unlock(&bootstrap->lock);

    tell_hub(bootstrap, WIRE_GOODBYE, NULL, 0, deadline);

    pthread_mutex_lock(&bootstrap->lock);
    for (bool in_time = true; in_time && !bootstrap->disconnected;)
        in_time = await_change(bootstrap, deadline);
    pthread_mutex_unlock(&bootstrap->lock);
    shutdown(bootstrap->socket, SHUT_RDWR);
    pthread_join(bootstrap->listener, NULL);
    destroy(bootstrap);
}

const struct bootstrap_config *bootstrap_config(const struct bootstrap *bootstrap)
{
    return &bootstrap->config;
}
