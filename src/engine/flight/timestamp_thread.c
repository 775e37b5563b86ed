/* The thread that brings a GPU's stamps into the flight record. It leaves an idle GPU alone. */
#include "engine/flight/timestamp_thread.h"

#include <stdlib.h>

#include "common/error.h"
#include "common/threads.h"

#define PAUSE_NS (250 * NS_PER_MS)

struct fetcher {
    struct fetcher_config config;
    pthread_t thread;
    bool has_graphs; /* whose launches the record does not hear of */

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    uint64_t asked, served;
    bool stopping, stopped;
};

static bool may_have_news(struct fetcher *fetcher)
{
    const struct record *record = fetcher->config.record;
    const uint64_t calls = record_word(&record->front.calls);
    struct deed last;
    if (calls == 0 || record_word(&record->front.failure.at_ns))
        return false;
    if (!record_deed(record, calls, &last))
        return true;
    fetcher->has_graphs |= last.call.flags & CALL_CAPTURED;
    return fetcher->has_graphs || !last.end_ns;
}

static void fetch(const struct fetcher_config *config)
{
    const bool answered = config->executor_ops->fetch_timestamps(config->executor, config->stream,
                                                                 clock_now() + PAUSE_NS);
    RECORD_PUT(config->record->front.pulse.gpu_silent, !answered);
}

static void *run(void *argument)
{
    struct fetcher *fetcher = argument;
    const struct fetcher_config *config = &fetcher->config;
    /* If this fails, so does every fetch. */
    (void)config->device_ops->select(config->record->front.head.seat.device, NULL);
    pthread_mutex_lock(&fetcher->lock);
    while (!fetcher->stopping) {
        const uint64_t asked = fetcher->asked;
        if (asked > fetcher->served || may_have_news(fetcher)) {
            pthread_mutex_unlock(&fetcher->lock);
            fetch(config);
            pthread_mutex_lock(&fetcher->lock);
            fetcher->served = asked;
            pthread_cond_broadcast(&fetcher->changed);
        }
        if (fetcher->asked == fetcher->served && !fetcher->stopping)
            condition_wait(&fetcher->changed, &fetcher->lock, clock_now() + PAUSE_NS);
    }
    fetcher->stopped = true;
    pthread_cond_broadcast(&fetcher->changed);
    pthread_mutex_unlock(&fetcher->lock);
    return NULL;
}

static void destroy(struct fetcher *fetcher)
{
    pthread_cond_destroy(&fetcher->changed);
    pthread_mutex_destroy(&fetcher->lock);
    free(fetcher);
}

muster_status fetcher_start(struct fetcher **fetcher, const struct fetcher_config *config,
                            muster_error *error)
{
    struct fetcher *made = calloc(1, sizeof *made);
    if (!made)
        return FAIL_MEMORY(error, "out of memory");
    made->config = *config;
    pthread_mutex_init(&made->lock, NULL);
    condition_open(&made->changed);
    const muster_status status = thread_start(&made->thread, run, made, error);
    if (status == MUSTER_OK)
        *fetcher = made;
    else
        destroy(made);
    return status;
}

void fetcher_refresh(struct fetcher *fetcher, uint64_t patience_ns)
{
    if (!fetcher || record_word(&fetcher->config.record->front.calls) == 0)
        return;
    const uint64_t deadline = clock_now() + patience_ns;
    pthread_mutex_lock(&fetcher->lock);
    const uint64_t mine = ++fetcher->asked;
    pthread_cond_broadcast(&fetcher->changed);
    for (bool in_time = true; in_time && fetcher->served < mine;)
        in_time = condition_wait(&fetcher->changed, &fetcher->lock, deadline);
    if (fetcher->served < mine)
        RECORD_PUT(fetcher->config.record->front.pulse.gpu_silent, 1);
    pthread_mutex_unlock(&fetcher->lock);
}

void fetcher_halt(struct fetcher *fetcher, uint64_t deadline)
{
    if (!fetcher)
        return;
    pthread_mutex_lock(&fetcher->lock);
    fetcher->stopping = true;
    pthread_cond_broadcast(&fetcher->changed);
    for (bool in_time = true; in_time && !fetcher->stopped;)
        in_time = condition_wait(&fetcher->changed, &fetcher->lock, deadline);
    pthread_mutex_unlock(&fetcher->lock);
}

void fetcher_stop(struct fetcher *fetcher)
{
    if (!fetcher)
        return;
    fetcher_halt(fetcher, 0);
    pthread_join(fetcher->thread, NULL);
    destroy(fetcher);
}
