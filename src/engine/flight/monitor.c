/* The monitor of a rank: it updates the heartbeat, and takes part in postmortems. */
#include "engine/flight/monitor.h"

#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/host.h"
#include "common/shared_thread.h"
#include "engine/flight/registry.h"
#include "transport/bootstrap/rank_sockets.h"

struct monitor {
    struct monitor_config config;
    struct shared_task task;
    atomic_bool stopping;
    sem_t may_stop;
    atomic_bool concluded; /* `result` no longer changes */
    pthread_mutex_t failure_lock;

    /* Only the thread uses these fields. */
    struct rank_sockets sockets;
    struct long_wait seen[MAX_CHANNELS];
    uint64_t resumed_at;
    int stalled_updates;
    bool has_stopped;
    uint64_t gpu_request,
        gpu_deadline;       /* for the last timestamps; 0 until the record is finished */
    uint64_t coordinate_at; /* 0 until the snapshot is taken */
    uint32_t coordinator;   /* the lowest rank that has queried this rank */
    struct snapshot snapshot;
    struct postmortem postmortem;
    struct postmortem_result result;
};

/* ---- The heartbeat and the waits, which no operation writes */

#define HEARTBEAT_PERIOD_NS (100 * NS_PER_MS)

/* The shortest gap in the heartbeat that counts, and for how long a gap may explain a failure. */
#define MIN_GAP_NS NS_PER_S
#define GAP_MEMORY_NS (2 * NS_PER_S)

static void beat(struct monitor *monitor, uint64_t now)
{
    struct record_heartbeat *recorded = &monitor->config.record->front.heartbeat;
    if (recorded->beat_ns && now - recorded->beat_ns >= MIN_GAP_NS) {
        RECORD_PUT(recorded->paused_ns, now - recorded->beat_ns);
        monitor->resumed_at = now;
    } else if (now - monitor->resumed_at > GAP_MEMORY_NS) {
        RECORD_PUT(recorded->paused_ns, 0);
    }
    RECORD_PUT(recorded->beat_ns, now);
    RECORD_PUT(recorded->awaited_elsewhere, registry_awaited(monitor->config.record, now));
}

static uint64_t bits(uint64_t word, int from, int to)
{
    return word >> from & ((UINT64_C(1) << (to - from)) - 1);
}

static struct record_wait unpack_wait(struct long_wait published, uint64_t now)
{
    const uint64_t waited_ns = published.detail >> WAIT_TIME << WAIT_UNIT;
    return (struct record_wait){.number = published.number,
                                .since_ns = now - size_min(waited_ns, now),
                                .seen_ns = now,
                                .step = bits(published.detail, WAIT_STEP, WAIT_TIME),
                                .peer = bits(published.detail, 0, WAIT_AWAITED),
                                .operation = bits(published.detail, WAIT_OPERATION, WAIT_STEP),
                                .awaited = bits(published.detail, WAIT_AWAITED, WAIT_OPERATION)};
}

/* A GPU's wait lasts while it is renewed, and a thread's wait until it is withdrawn. */
static void copy_waits(struct monitor *monitor, uint64_t now)
{
    struct record_front *front = &monitor->config.record->front;
    for (int channel = 0; channel < MAX_CHANNELS; channel++) {
        struct long_wait published;
        RECORD_GET(published, monitor->config.exec_status->waits[channel]);
        if (memcmp(&published, &monitor->seen[channel], sizeof published) != 0)
            RECORD_PUT(front->waits[channel], published.number && published.detail
                                                  ? unpack_wait(published, now)
                                                  : (struct record_wait){0});
        else if (front->head.rank_info.device == MUSTER_HOST && front->waits[channel].number)
            RECORD_PUT(front->waits[channel].seen_ns, now);
        monitor->seen[channel] = published;
    }
}

/* The link self-tests have no operation numbers, and their stalls may still be withdrawn. */
static const struct stall *operation_stall(const struct monitor_config *config)
{
    return record_word(&config->record->front.calls) ? executor_status_stall(config->exec_status)
                                                     : NULL;
}

static void add_stall(struct record_front *front, const struct stall *stall, uint64_t now)
{
    const uint64_t waited_ns = stall->mismatch ? 0 : front->head.timeout_ns;
    RECORD_PUT(front->waits[stall->channel % MAX_CHANNELS],
               (struct record_wait){.number = stall->number,
                                    .since_ns = now - size_min(waited_ns, now),
                                    .seen_ns = now,
                                    .step = (uint16_t)stall->step,
                                    .peer = stall->peer,
                                    .operation = stall->operation,
                                    .awaited = stall->awaited,
                                    .expired = !stall->mismatch,
                                    .mismatch = stall->mismatch});
}

/* What /proc shows of a rank's process, if that is stopped or gone. */
static enum liveness find_liveness(const struct record_rank_info *rank_info)
{
    const enum process_state state = host_process_state(rank_info->pid, rank_info->process);
    if (state == PROCESS_GONE)
        return LIVENESS_GONE;
    return state == PROCESS_STOPPED ? LIVENESS_STOPPED : LIVENESS_UNKNOWN;
}

/* After a failure: adds the last waits, the failed wait and lost local processes. */
static void finish_record(struct monitor *monitor)
{
    struct record *record = monitor->config.record;
    const struct record_head *head = &record->front.head;
    const uint64_t failed_at = record_word(&record->front.failure.at_ns);
    beat(monitor, clock_now());
    copy_waits(monitor, failed_at);
    const struct stall *stall = operation_stall(&monitor->config);
    if (stall)
        add_stall(&record->front, stall, failed_at);
    registry_note_waits(record, clock_now());

    const struct record_rank_info *rank_infos = record_rank_infos(record);
    uint8_t liveness[RECORD_MAX_RANKS] = {0};
    for (uint32_t rank = 0; rank < head->ranks; rank++) {
        if (rank > 0 && rank_infos[rank].process == rank_infos[rank - 1].process)
            liveness[rank] = liveness[rank - 1];
        else if (rank_infos[rank].pid_namespace == head->rank_info.pid_namespace &&
                 rank_infos[rank].process != head->rank_info.process)
            liveness[rank] = find_liveness(&rank_infos[rank]);
    }
    struct liveness_range ranges[RECORD_LIVENESS_RANGES];
    record_pack_liveness(ranges, liveness, head->ranks);
    record_put(record->front.liveness, ranges, sizeof ranges);
}

/* ---- The postmortem, and the task */

#define GPU_TIMEOUT_NS (300 * NS_PER_MS)

/* A coordinator that gives no result this long after its own limit, or hangs up, is replaced. */
#define COORDINATOR_GRACE_NS (600 * NS_PER_MS)

enum { EVENTS_PER_POLL = 64 };

static bool has_failed(const struct monitor *monitor)
{
    return record_word(&monitor->config.record->front.failure.at_ns) != 0;
}

void monitor_record_failure(struct monitor *monitor, muster_status status, const char *text)
{
    pthread_mutex_lock(&monitor->failure_lock);
    if (!has_failed(monitor)) {
        struct record_failure failure = {clock_now(), status, ""};
        snprintf(failure.text, sizeof failure.text, "%s", text);
        RECORD_PUT(monitor->config.record->front.failure, failure);
    }
    pthread_mutex_unlock(&monitor->failure_lock);
    shared_task_wake(&monitor->task);
}

/* Time for a lower rank's query to arrive. A large job takes longer to dial. */
static uint64_t coordinator_delay_ns(const struct monitor *monitor)
{
    const uint32_t rank = monitor->config.record->front.head.rank;
    return rank ? 25 * NS_PER_MS * (uint64_t)(32 - __builtin_clz(rank)) + 300 * NS_PER_US * rank
                : 0;
}

static void yield_coordination(struct monitor *monitor)
{
    postmortem_close(&monitor->postmortem);
    monitor->snapshot.is_coordinator = false;
    monitor->coordinate_at = clock_now() +
                             postmortem_longest_ns(monitor->config.record->front.head.ranks) +
                             COORDINATOR_GRACE_NS + coordinator_delay_ns(monitor);
}

static void answer_query(struct monitor *monitor, struct rank_socket *caller)
{
    monitor->coordinator = (uint32_t)size_min(monitor->coordinator, caller->hello.rank);
    if (!monitor->postmortem.query || caller->hello.rank < monitor->config.record->front.head.rank)
        yield_coordination(monitor);
    rank_sockets_send(&monitor->sockets, caller, WIRE_CONTRIBUTION, &monitor->snapshot,
                      sizeof monitor->snapshot);
}

/* False while it waits for the GPU. Queries that come meanwhile are answered afterwards. */
static bool take_snapshot(struct monitor *monitor)
{
    struct timestamp_thread *timestamps = monitor->config.timestamp_thread;
    if (!monitor->gpu_deadline) {
        /* The failure is completely written once its writer has released the lock. */
        pthread_mutex_lock(&monitor->failure_lock);
        pthread_mutex_unlock(&monitor->failure_lock);
        finish_record(monitor);
        monitor->gpu_request = timestamp_thread_request(timestamps);
        monitor->gpu_deadline = clock_now() + GPU_TIMEOUT_NS;
    }
    if (!timestamp_thread_poll(timestamps, monitor->gpu_request, monitor->gpu_deadline))
        return false;
    snapshot_take(&monitor->snapshot, monitor->config.record);
    record_sanitize_front(&monitor->snapshot.front);
    monitor->coordinate_at = clock_now() + coordinator_delay_ns(monitor);
    struct rank_socket *caller = NULL;
    TAILQ_FOREACH(caller, &monitor->sockets.clients, link)
    answer_query(monitor, caller);
    return true;
}

static void admit_query(struct monitor *monitor, struct rank_socket *caller)
{
    if (caller->hello.rank >= monitor->config.record->front.head.ranks) {
        rank_sockets_drop(&monitor->sockets, caller);
        return;
    }
    const muster_error reason =
        phrase(REMOTE_ERROR_TAG "it has met a failure", (int)caller->hello.rank);
    monitor_record_failure(monitor, MUSTER_PEER, reason.text);
    if (monitor->coordinate_at)
        answer_query(monitor, caller);
    else
        (void)take_snapshot(monitor);
}

static void accept_result(struct monitor *monitor)
{
    struct postmortem_result *result = &monitor->result;
    postmortem_close(&monitor->postmortem);
    record_put(monitor->config.record->front.liveness, result->liveness, sizeof result->liveness);
    monitor->config.on_result(monitor->config.context, result);
    monitor->concluded = true;
}

static void receive_result(struct monitor *monitor, const struct rank_socket *caller)
{
    struct postmortem_result *result = &monitor->result;
    const size_t bytes = caller->reader.header.length;
    if (monitor->concluded || bytes < offsetof(struct postmortem_result, causes) ||
        !wire_unpack(&caller->reader, WIRE_RESULT, result, size_min(bytes, sizeof *result)))
        return;
    result->coordinator = caller->hello.rank;
    result->failure[sizeof result->failure - 1] = '\0';
    result->diagnosis[sizeof result->diagnosis - 1] = '\0';
    result->cause_count = (uint32_t)size_min(result->cause_count, COUNT_OF(result->causes));
    for (uint32_t i = 0; i < result->cause_count; i++)
        run_fact_sanitize_cause(&result->causes[i].fact);
    accept_result(monitor);
}

static void serve_sockets(struct monitor *monitor)
{
    for (int i = 0; monitor->config.listener >= 0 && i < EVENTS_PER_POLL; i++) {
        const struct rank_sockets_event event = rank_sockets_wait(&monitor->sockets, 0);
        if (event.kind == RANK_SOCKETS_IDLE)
            return;
        if (event.kind == RANK_SOCKETS_ADMITTED)
            admit_query(monitor, event.client);
        if (event.kind == RANK_SOCKETS_MESSAGE)
            receive_result(monitor, event.client);
        if (event.kind == RANK_SOCKETS_LOST && event.client->hello.rank == monitor->coordinator)
            monitor->coordinate_at = clock_now() + POSTMORTEM_NS + coordinator_delay_ns(monitor);
        if (event.kind == RANK_SOCKETS_MESSAGE || event.kind == RANK_SOCKETS_LOST)
            rank_sockets_drop(&monitor->sockets, event.client);
    }
}

/* A paused rank does not coordinate: the other ranks may have left, and it would blame them. */
static void coordinate(struct monitor *monitor)
{
    const struct monitor_config *config = &monitor->config;
    const struct record_front *own = &monitor->snapshot.front;
    const bool was_paused = clock_now() - monitor->coordinate_at > POSTMORTEM_NS;
    monitor->snapshot.is_coordinator =
        !own->heartbeat.paused_ns && !was_paused &&
        postmortem_open(&monitor->postmortem, config->record, &monitor->snapshot, config->ids,
                        config->settings);
    if (monitor->snapshot.is_coordinator)
        return;
    monitor->result.coordinator = own->head.rank;
    memcpy(monitor->result.liveness, own->liveness, sizeof own->liveness);
    accept_result(monitor);
}

/* Returns when the monitor next has work. */
static uint64_t run_postmortem(struct monitor *monitor)
{
    if (!monitor->coordinate_at && !take_snapshot(monitor))
        return clock_now() + NS_PER_MS;
    if (!monitor->postmortem.query && clock_now() >= monitor->coordinate_at)
        coordinate(monitor);
    if (!monitor->postmortem.query)
        return monitor->concluded ? 0 : monitor->coordinate_at;
    const enum postmortem_state state = postmortem_advance(&monitor->postmortem, &monitor->result);
    if (state == POSTMORTEM_YIELDED)
        yield_coordination(monitor);
    else if (state == POSTMORTEM_CONCLUDED)
        accept_result(monitor);
    return clock_now() + NS_PER_MS;
}

static uint64_t update_heartbeat(struct monitor *monitor)
{
    const struct monitor_config *config = &monitor->config;
    const uint64_t now = clock_now();
    beat(monitor, now);
    copy_waits(monitor, now);
    registry_note_waits(config->record, now);
    record_update_totals(config->record);
    /* A rank that finds calls that differ waits for the other ranks to make their calls. */
    monitor->stalled_updates = operation_stall(config) ? monitor->stalled_updates + 1 : 0;
    if (monitor->stalled_updates > (int)(MONITOR_ARRIVAL_NS / HEARTBEAT_PERIOD_NS) + 1)
        config->on_stall(config->context);
    config->on_heartbeat(config->context);
    return shared_task_next_period(HEARTBEAT_PERIOD_NS);
}

static uint64_t run(void *context)
{
    struct monitor *monitor = context;
    if (monitor->has_stopped)
        return CLOCK_NEVER;
    serve_sockets(monitor);
    if (monitor->stopping && !monitor_is_busy(monitor)) {
        monitor->has_stopped = true;
        sem_post(&monitor->may_stop);
        return CLOCK_NEVER;
    }
    if (monitor->concluded)
        return CLOCK_NEVER;
    return has_failed(monitor) ? run_postmortem(monitor) : update_heartbeat(monitor);
}

static muster_status open_parts(struct monitor *monitor, muster_error *error)
{
    const struct monitor_config *config = &monitor->config;
    const struct unique_id *id = &config->ids[config->record->front.head.rank];
    monitor->sockets.poller = -1;
    if (config->listener >= 0)
        TRY(rank_sockets_open(&monitor->sockets, id, config->listener, error));
    monitor->sockets.message_limit = sizeof monitor->result;
    monitor->task = (struct shared_task){run, monitor, .descriptor = monitor->sockets.poller};
    const muster_status status = shared_task_start(&monitor->task, SHARED_THREAD_MONITOR, error);
    if (status != MUSTER_OK && config->listener >= 0)
        rank_sockets_close(&monitor->sockets);
    return status;
}

muster_status monitor_start(struct monitor **monitor, const struct monitor_config *config,
                            muster_error *error)
{
    struct monitor *made = calloc(1, sizeof *made);
    if (!made) {
        if (config->listener >= 0)
            close(config->listener);
        return FAIL_MEMORY(error, "out of memory");
    }
    made->config = *config;
    sem_init(&made->may_stop, 0, 0);
    made->coordinator = UINT32_MAX;
    const muster_status status = open_parts(made, error);
    if (status == MUSTER_OK)
        *monitor = made;
    else
        monitor_free(made);
    return status;
}

const struct postmortem_result *monitor_result(const struct monitor *monitor)
{
    return monitor->concluded ? &monitor->result : NULL;
}

bool monitor_is_busy(const struct monitor *monitor)
{
    return has_failed(monitor) && !monitor->concluded;
}

void monitor_stop(struct monitor *monitor)
{
    if (!monitor)
        return;
    monitor->stopping = true;
    shared_task_wake(&monitor->task);
    while (sem_wait(&monitor->may_stop) != 0)
        continue;
    shared_task_stop(&monitor->task);
    if (monitor->config.listener >= 0)
        rank_sockets_close(&monitor->sockets);
}

void monitor_free(struct monitor *monitor)
{
    if (!monitor)
        return;
    sem_destroy(&monitor->may_stop);
    free(monitor);
}
