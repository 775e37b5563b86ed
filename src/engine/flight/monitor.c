/* The thread beside each rank that keeps its flight record up, and speaks for it. */
#include "engine/flight/monitor.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/error.h"
#include "common/exec/executor_status.h"
#include "common/threads.h"
#include "engine/flight/heartbeat.h"
#include "transport/bootstrap/rank_sockets.h"

#define GPU_PATIENCE_NS (300 * NS_PER_MS)

/* A presider that has given no ruling by then, or has hung up, is lost, and another takes over. */
#define PRESIDER_PATIENCE_NS (LONGEST_INQUEST_NS + 600 * NS_PER_MS)

enum { EVENTS_PER_TURN = 64 };

struct witness {
    struct witness_config config;
    pthread_t thread;
    int bell; /* wakes the thread */
    atomic_bool stopping;
    atomic_bool concluded; /* `ruling` no longer changes */
    pthread_mutex_t sealing;

    /* The thread's. */
    struct rank_sockets port;
    struct lookout lookout;
    int stalled_looks;
    uint64_t preside_at; /* 0 until it has testified */
    uint32_t presider;   /* the lowest rank that has summoned it */
    struct testimony testimony;
    struct inquest inquest;
    struct ruling ruling;
};

static bool is_sealed(const struct witness *witness)
{
    return record_word(&witness->config.record->front.failure.at_ns) != 0;
}

void witness_seal(struct witness *witness, muster_status status, const char *text)
{
    pthread_mutex_lock(&witness->sealing);
    if (!is_sealed(witness)) {
        struct record_failure failure = {clock_now(), status, ""};
        snprintf(failure.text, sizeof failure.text, "%s", text);
        RECORD_PUT(witness->config.record->front.failure, failure);
    }
    pthread_mutex_unlock(&witness->sealing);
    (void)eventfd_write(witness->bell, 1);
}

/* Time for a lower rank's summons to arrive; a large job takes longer to call. */
static uint64_t deference_ns(const struct witness *witness)
{
    const uint32_t rank = witness->config.record->front.head.rank;
    return rank ? 25 * NS_PER_MS * (uint64_t)(32 - __builtin_clz(rank)) + 300 * NS_PER_US * rank
                : 0;
}

static void testify(struct witness *witness)
{
    if (witness->preside_at)
        return;
    /* The seal is whole once its writer has let go. */
    pthread_mutex_lock(&witness->sealing);
    pthread_mutex_unlock(&witness->sealing);
    lookout_finish(&witness->lookout);
    fetcher_refresh(witness->config.fetcher, GPU_PATIENCE_NS);
    testimony_take(&witness->testimony, witness->config.record);
    record_tidy_front(&witness->testimony.front);
    witness->preside_at = clock_now() + deference_ns(witness);
}

static void stand_back(struct witness *witness)
{
    inquest_close(&witness->inquest);
    witness->testimony.presides = false;
    witness->preside_at = clock_now() + PRESIDER_PATIENCE_NS + deference_ns(witness);
}

static void answer_summons(struct witness *witness, struct rank_socket *caller)
{
    const struct record *record = witness->config.record;
    if (caller->hello.rank >= record->front.head.ranks) {
        rank_sockets_drop(&witness->port, caller);
        return;
    }
    muster_error reason;
    error_format(&reason, REMOTE_ERROR_TAG "it has met a failure", (int)caller->hello.rank);
    witness_seal(witness, MUSTER_PEER, reason.text);
    testify(witness);
    witness->presider = (uint32_t)size_min(witness->presider, caller->hello.rank);
    if (!witness->inquest.hearing || caller->hello.rank < record->front.head.rank)
        stand_back(witness);
    rank_sockets_send(&witness->port, caller, WIRE_CONTRIBUTION, &witness->testimony,
                      sizeof witness->testimony);
}

static void accept_ruling(struct witness *witness)
{
    struct ruling *ruling = &witness->ruling;
    inquest_close(&witness->inquest);
    record_put(witness->config.record->front.presences, ruling->presences,
               sizeof ruling->presences);
    witness->config.on_ruling(witness->config.context, ruling);
    witness->concluded = true;
}

static void hear_ruling(struct witness *witness, const struct rank_socket *caller)
{
    struct ruling *ruling = &witness->ruling;
    if (witness->concluded || !wire_unpack(&caller->reader, WIRE_RESULT, ruling, sizeof *ruling))
        return;
    ruling->presider = caller->hello.rank;
    ruling->failure[sizeof ruling->failure - 1] = '\0';
    ruling->diagnosis[sizeof ruling->diagnosis - 1] = '\0';
    ruling->cause_count = (uint32_t)size_min(ruling->cause_count, COUNT_OF(ruling->causes));
    for (uint32_t i = 0; i < ruling->cause_count; i++)
        run_fact_sanitize_cause(&ruling->causes[i].fact);
    accept_ruling(witness);
}

static void serve_port(struct witness *witness)
{
    for (int i = 0; i < EVENTS_PER_TURN; i++) {
        const struct rank_sockets_event event = rank_sockets_wait(&witness->port, 0);
        if (event.kind == RANK_SOCKETS_IDLE)
            return;
        if (event.kind == RANK_SOCKETS_ADMITTED)
            answer_summons(witness, event.client);
        if (event.kind == RANK_SOCKETS_MESSAGE)
            hear_ruling(witness, event.client);
        if (event.kind == RANK_SOCKETS_LOST && event.client->hello.rank == witness->presider)
            witness->preside_at = clock_now() + INQUEST_NS + deference_ns(witness);
        if (event.kind == RANK_SOCKETS_MESSAGE || event.kind == RANK_SOCKETS_LOST)
            rank_sockets_drop(&witness->port, event.client);
    }
}

/* After a pause the others may have left, and it would blame them for that. */
static void preside(struct witness *witness)
{
    const struct witness_config *config = &witness->config;
    const struct record_front *own = &witness->testimony.front;
    const bool overslept = clock_now() - witness->preside_at > INQUEST_NS;
    witness->testimony.presides = !own->pulse.paused_ns && !overslept &&
                                  inquest_open(&witness->inquest, config->record,
                                               &witness->testimony, config->ids, config->settings);
    if (witness->testimony.presides)
        return;
    witness->ruling.presider = own->head.rank;
    memcpy(witness->ruling.presences, own->presences, sizeof own->presences);
    accept_ruling(witness);
}

/* Returns when it next has work. */
static uint64_t attend_inquest(struct witness *witness)
{
    testify(witness);
    if (!witness->inquest.hearing && clock_now() >= witness->preside_at)
        preside(witness);
    if (!witness->inquest.hearing)
        return witness->concluded ? 0 : witness->preside_at;
    const enum inquest_state state = inquest_advance(&witness->inquest, &witness->ruling);
    if (state == INQUEST_YIELDED)
        stand_back(witness);
    else if (state == INQUEST_CONCLUDED)
        accept_ruling(witness);
    return clock_now() + NS_PER_MS;
}

static uint64_t keep_watch(struct witness *witness)
{
    const struct witness_config *config = &witness->config;
    const uint64_t now = clock_now();
    lookout_look(&witness->lookout, now);
    const bool stalled =
        record_word(&config->record->front.calls) && executor_status_stall(config->exec_status);
    /* A rank that finds calls that differ waits for the others to make theirs. */
    witness->stalled_looks = stalled ? witness->stalled_looks + 1 : 0;
    if (witness->stalled_looks > (int)(WITNESS_ARRIVAL_NS / LOOKOUT_PAUSE_NS) + 1)
        config->on_stall(config->context);
    config->on_look(config->context);
    return now + LOOKOUT_PAUSE_NS;
}

static void *run(void *argument)
{
    struct witness *witness = argument;
    while (!witness->stopping || witness_is_busy(witness)) {
        uint64_t due = CLOCK_NEVER;
        if (!witness->concluded)
            due = is_sealed(witness) ? attend_inquest(witness) : keep_watch(witness);
        struct pollfd sources[] = {{witness->bell, POLLIN, 0}, {witness->port.poller, POLLIN, 0}};
        (void)poll(sources, COUNT_OF(sources), clock_poll_timeout(due));
        if (sources[0].revents)
            (void)eventfd_read(witness->bell, &(eventfd_t){0});
        if (sources[1].revents)
            serve_port(witness);
    }
    return NULL;
}

static muster_status open_parts(struct witness *witness, muster_error *error)
{
    const struct witness_config *config = &witness->config;
    const struct unique_id *id = &config->ids[config->record->front.head.rank];
    witness->port.poller = -1;
    if (config->listener >= 0)
        TRY(rank_sockets_open(&witness->port, id, config->listener, error));
    witness->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    const muster_status status = witness->bell < 0
                                     ? FAIL_ERRNO(error, "cannot start the flight recorder")
                                     : thread_start(&witness->thread, run, witness, error);
    if (status != MUSTER_OK && config->listener >= 0)
        rank_sockets_close(&witness->port);
    return status;
}

muster_status witness_start(struct witness **witness, const struct witness_config *config,
                            muster_error *error)
{
    struct witness *made = calloc(1, sizeof *made);
    if (!made) {
        if (config->listener >= 0)
            close(config->listener);
        return FAIL_MEMORY(error, "out of memory");
    }
    made->config = *config;
    made->bell = -1;
    made->presider = UINT32_MAX;
    made->lookout.record = config->record;
    made->lookout.exec_status = config->exec_status;
    pthread_mutex_init(&made->sealing, NULL);
    const muster_status status = open_parts(made, error);
    if (status == MUSTER_OK)
        *witness = made;
    else
        witness_free(made);
    return status;
}

const struct ruling *witness_ruling(const struct witness *witness)
{
    return witness->concluded ? &witness->ruling : NULL;
}

bool witness_is_busy(const struct witness *witness)
{
    return is_sealed(witness) && !witness->concluded;
}

void witness_stop(struct witness *witness)
{
    if (!witness)
        return;
    witness->stopping = true;
    (void)eventfd_write(witness->bell, 1);
    pthread_join(witness->thread, NULL);
    if (witness->config.listener >= 0)
        rank_sockets_close(&witness->port);
}

void witness_free(struct witness *witness)
{
    if (!witness)
        return;
    if (witness->bell >= 0)
        close(witness->bell);
    pthread_mutex_destroy(&witness->sealing);
    free(witness);
}
