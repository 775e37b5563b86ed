/* Copying a GPU's timestamps into a flight record. It leaves an idle GPU alone. */
#include "engine/flight/timestamp_thread.h"

#include <stdlib.h>

#include "common/error.h"
#include "common/shared_thread.h"

#define PAUSE_NS (250 * NS_PER_MS)

/* After this time, the thread's other records get their turn before a fetch goes on. */
#define FETCH_TURN_NS (2 * NS_PER_MS)
#define POLL_NS (50 * NS_PER_US)

struct timestamp_thread {
    struct timestamp_thread_config config;
    struct shared_task task;
    _Atomic uint64_t asked, served;

    /* Only the task uses these fields. */
    bool has_graphs;      /* the record is not told of their launches */
    uint64_t fetch_since; /* 0 unless a fetch is under way; a request renews it */
    uint64_t fetch_serves;
    uint64_t last_asked;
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

static uint64_t run(void *context)
{
    struct timestamp_thread *state = context;
    const struct timestamp_thread_config *config = &state->config;
    struct record_front *front = &config->record->front;
    const uint64_t asked = state->asked;
    if (!state->fetch_since) {
        if (asked == state->served && !may_have_timestamps(state))
            return shared_task_next_period(PAUSE_NS);
        /* If this fails, so does the fetch. */
        (void)config->device_ops->select(front->head.rank_info.device, NULL);
        state->fetch_since = clock_now();
        state->fetch_serves = asked;
    } else if (asked != state->last_asked) {
        /* The fetch may be behind a kernel that a failure is about to end. */
        state->fetch_since = clock_now();
    }
    state->last_asked = asked;
    const bool answered = config->executor_ops->fetch_timestamps(config->executor, config->stream,
                                                                 clock_now() + FETCH_TURN_NS);
    if (!answered && clock_now() - state->fetch_since < PAUSE_NS)
        return clock_now() + NS_PER_MS;
    RECORD_PUT(front->heartbeat.gpu_silent, !answered);
    state->fetch_since = answered ? 0 : state->fetch_since;
    state->served = answered ? size_max(state->served, state->fetch_serves) : asked;
    return asked > state->served ? 0 : shared_task_next_period(PAUSE_NS);
}

muster_status timestamp_thread_start(struct timestamp_thread **state,
                                     const struct timestamp_thread_config *config,
                                     muster_error *error)
{
    struct timestamp_thread *made = calloc(1, sizeof *made);
    if (!made)
        return FAIL_MEMORY(error, "out of memory");
    made->config = *config;
    made->task = (struct shared_task){run, made, .descriptor = -1};
    const muster_status status =
        shared_task_start(&made->task, config->record->front.head.rank_info.device, error);
    if (status == MUSTER_OK)
        *state = made;
    else
        free(made);
    return status;
}

uint64_t timestamp_thread_request(struct timestamp_thread *state)
{
    if (!state || record_word(&state->config.record->front.calls) == 0)
        return 0;
    const uint64_t request = ++state->asked;
    shared_task_wake(&state->task);
    return request;
}

bool timestamp_thread_poll(struct timestamp_thread *state, uint64_t request, uint64_t deadline)
{
    const bool late = clock_now() >= deadline;
    if (!state || state->served >= request)
        return true;
    if (late)
        RECORD_PUT(state->config.record->front.heartbeat.gpu_silent, 1);
    return late;
}

void timestamp_thread_refresh(struct timestamp_thread *state, uint64_t timeout_ns)
{
    const uint64_t deadline = clock_now() + timeout_ns;
    const uint64_t request = timestamp_thread_request(state);
    while (!timestamp_thread_poll(state, request, deadline))
        clock_sleep(POLL_NS);
}

void timestamp_thread_halt(struct timestamp_thread *state, uint64_t deadline)
{
    if (state)
        shared_task_halt(&state->task, deadline);
}

void timestamp_thread_stop(struct timestamp_thread *state)
{
    if (state)
        shared_task_stop(&state->task);
    free(state);
}
