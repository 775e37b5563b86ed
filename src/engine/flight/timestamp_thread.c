/* The thread that copies a GPU's timestamps into the flight record. It leaves an idle GPU alone. */
#include "engine/flight/timestamp_thread.h"

#include <stdlib.h>

#include "common/error.h"
#include "common/threads.h"

#define PAUSE_NS (250 * NS_PER_MS)

struct timestamp_thread {
    struct timestamp_thread_config config;
    pthread_t thread;
    bool has_graphs; /* the record is not told of their launches */

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    uint64_t asked, served;
    bool stopping, stopped;
};

static bool may_have_timestamps(struct timestamp_thread *state)
{
    const struct record *record = state->config.record;
    const uint64_t calls = record_word(&record->front.calls);
    struct record_op last;
    if (calls == 0 || record_word(&record->front.failure.at_ns))
        return false;
    if (!record_get_op(record, calls, &last))
        return true;
    state->has_graphs |= last.call.flags & CALL_CAPTURED;
    return state->has_graphs || !last.end_ns;
}

static void fetch(const struct timestamp_thread_config *config)
{
    const bool answered = config->executor_ops->fetch_timestamps(config->executor, config->stream,
                                                                 clock_now() + PAUSE_NS);
    RECORD_PUT(config->record->front.heartbeat.gpu_silent, !answered);
}

static void *run(void *argument)
{
    struct timestamp_thread *state = argument;
    const struct timestamp_thread_config *config = &state->config;
    /* If this fails, so does every fetch. */
    (void)config->device_ops->select(config->record->front.head.rank_info.device, NULL);
    pthread_mutex_lock(&state->lock);
    while (!state->stopping) {
        const uint64_t asked = state->asked;
        if (asked > state->served || may_have_timestamps(state)) {
            pthread_mutex_unlock(&state->lock);
            fetch(config);
            pthread_mutex_lock(&state->lock);
            state->served = asked;
            pthread_cond_broadcast(&state->changed);
        }
        if (state->asked == state->served && !state->stopping)
            condition_wait(&state->changed, &state->lock, clock_now() + PAUSE_NS);
    }
    state->stopped = true;
    pthread_cond_broadcast(&state->changed);
    pthread_mutex_unlock(&state->lock);
    return NULL;
}

static void destroy(struct timestamp_thread *state)
{
    pthread_cond_destroy(&state->changed);
    free(state);
}

muster_status timestamp_thread_start(struct timestamp_thread **state,
                                     const struct timestamp_thread_config *config,
                                     muster_error *error)
{
    struct timestamp_thread *made = calloc(1, sizeof *made);
    if (!made)
        return FAIL_MEMORY(error, "out of memory");
    made->config = *config;
    condition_open(&made->changed);
    const muster_status status = thread_start(&made->thread, run, made, error);
    if (status == MUSTER_OK)
        *state = made;
    else
        destroy(made);
    return status;
}

void timestamp_thread_refresh(struct timestamp_thread *state, uint64_t timeout_ns)
{
    if (!state || record_word(&state->config.record->front.calls) == 0)
        return;
    const uint64_t deadline = clock_now() + timeout_ns;
    pthread_mutex_lock(&state->lock);
    const uint64_t mine = ++state->asked;
    pthread_cond_broadcast(&state->changed);
    for (bool in_time = true; in_time && state->served < mine;)
        in_time = condition_wait(&state->changed, &state->lock, deadline);
    if (state->served < mine)
        RECORD_PUT(state->config.record->front.heartbeat.gpu_silent, 1);
    pthread_mutex_unlock(&state->lock);
}

void timestamp_thread_halt(struct timestamp_thread *state, uint64_t deadline)
{
    if (!state)
        return;
    pthread_mutex_lock(&state->lock);
    state->stopping = true;
    pthread_cond_broadcast(&state->changed);
    for (bool in_time = true; in_time && !state->stopped;)
        in_time = condition_wait(&state->changed, &state->lock, deadline);
    pthread_mutex_unlock(&state->lock);
}

void timestamp_thread_stop(struct timestamp_thread *state)
{
    if (!state)
        return;
    timestamp_thread_halt(state, 0);
    pthread_join(state->thread, NULL);
    destroy(state);
}
