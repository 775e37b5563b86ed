/*
 * The communicators that this process records. Their slots are never freed, so an event that comes
 * after its communicator's end finds another generation there, and is ignored.
 *
 * NCCL's events take only their communicator's lock, and no system call is made while it is held.
 * The table's lock keeps records mapped while the heartbeat uses them, and is taken first.
 */
#include "profiler/comm_table.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/error.h"
#include "common/threads.h"

/* A launcher ends the other ranks soon after the first has died. The last beats tell their order.
 */
#define BEAT_PERIOD_NS (20 * NS_PER_MS)

#define EXIT_TIMEOUT_NS (200 * NS_PER_MS)

/* A program that keeps making communicators must not fill the folder. */
enum { CLOSED_KEPT = 16 };

struct slot {
    atomic_uint generation; /* 0 while the slot is free */
    unsigned uses;
    atomic_bool tried_to_open;
    struct record_head self;
    enum kernel_reports reports;

    pthread_mutex_t lock;
    struct record_file file; /* it and `log` change only with both locks */
    struct operation_log *log;
    struct connections connections;
};

static struct {
    pthread_mutex_t lock;
    bool has_thread;
    int used; /* no later slot has ever been taken */
    struct slot slots[MAX_COMMS];
    char *closed[MAX_COMMS + CLOSED_KEPT]; /* the paths of closed records, oldest first */
    int closed_count;
} table = {.lock = PTHREAD_MUTEX_INITIALIZER};

void comm_table_warn(atomic_bool *has_said, const char *what, const char *reason)
{
    if (!atomic_exchange(has_said, true))
        dprintf(STDERR_FILENO, "muster: pid %d goes on without %s: %s\n", (int)getpid(), what,
                reason);
}

static void complain_once(const char *reason)
{
    static atomic_bool has_said;
    comm_table_warn(&has_said, "a flight record", reason);
}

static bool is_current(struct handle handle)
{
    return handle.generation && table.slots[handle.slot].generation == handle.generation;
}

/* ---- The heartbeat. The callers of these functions hold the table's lock */

/* Returns the record, which no event uses any longer. */
static struct record_file detach_record(struct slot *slot)
{
    pthread_mutex_lock(&slot->lock);
    const struct record_file file = slot->file;
    struct operation_log *log = slot->log;
    slot->file = (struct record_file){0};
    slot->log = NULL;
    pthread_mutex_unlock(&slot->lock);
    operation_log_free(log);
    return file;
}

static bool is_beating(const struct slot *slot)
{
    return slot->log && !slot->file.record->front.heartbeat.closed_ns;
}

static void beat(struct slot *slot)
{
    struct record *record = slot->file.record;
    pthread_mutex_lock(&slot->lock);
    const uint64_t now = clock_now();
    operation_log_publish_waits(slot->log, connections_publish(&slot->connections, &record->front),
                                now);
    const bool has_gap = operation_log_has_gap(slot->log);
    const bool has_lost_times = operation_log_has_lost_times(slot->log);
    pthread_mutex_unlock(&slot->lock);
    RECORD_PUT(record->front.heartbeat.beat_ns, now);
    record_update_totals(record);
    static atomic_bool has_said;
    if (has_lost_times && record->front.head.rank == 0)
        comm_table_warn(&has_said, "the times of operations",
                        "NCCL reports wrong times after a broadcast; set NCCL_ALLGATHERV_ENABLE=0 "
                        "on all ranks");
    if (has_gap) {
        struct record_file file = detach_record(slot);
        record_close(&file, false);
        complain_once("NCCL leaves out collectives, as it does in graphs without kernel events, "
                      "or after its event mask was changed");
    }
}

static void end_heartbeat(struct record *record)
{
    RECORD_PUT(record->front.heartbeat.closed_ns, clock_now());
}

static void *run_heartbeat(void *unused)
{
    for (bool any = true; any; clock_sleep(BEAT_PERIOD_NS)) {
        any = false;
        pthread_mutex_lock(&table.lock);
        for (struct slot *slot = table.slots; slot < table.slots + table.used; slot++) {
            if (is_beating(slot))
                beat(slot);
            any |= slot->generation != 0;
        }
        table.has_thread = any;
        pthread_mutex_unlock(&table.lock);
    }
    return unused;
}

/* ---- The process. The library is never unloaded, so its thread may outlive NCCL's dlclose */

/* The records are the parent's, and a thread that the child lacks may hold any of the locks. */
static void forget_after_fork(void)
{
    pthread_mutex_init(&table.lock, NULL);
    for (struct slot *slot = table.slots; slot < table.slots + table.used; slot++) {
        pthread_mutex_init(&slot->lock, NULL);
        slot->generation = 0;
        slot->log = NULL;
    }
    table.has_thread = false;
    table.closed_count = 0;
}

__attribute__((constructor)) static void handle_forks(void)
{
    pthread_atfork(NULL, NULL, forget_after_fork);
}

/*
 * NCCL's threads may still run, so the records stay mapped. A signal handler may have called exit
 * while its thread held a lock, so this waits for only one lock, and not for long.
 */
__attribute__((destructor)) static void close_at_exit(void)
{
    const uint64_t deadline = clock_now() + EXIT_TIMEOUT_NS;
    while (pthread_mutex_trylock(&table.lock) != 0) {
        if (clock_now() > deadline)
            return;
        clock_sleep(NS_PER_MS);
    }
    for (struct slot *slot = table.slots; slot < table.slots + table.used; slot++) {
        if (!is_beating(slot))
            continue;
        record_update_totals(slot->file.record);
        end_heartbeat(slot->file.record);
    }
    pthread_mutex_unlock(&table.lock);
}

/* ---- Communicators */

/* Only when a communicator is made, so that the end of a job loses no record. */
static void remove_old_records(void)
{
    const int surplus = table.closed_count > CLOSED_KEPT ? table.closed_count - CLOSED_KEPT : 0;
    for (int i = 0; i < surplus; i++) {
        unlink(table.closed[i]);
        free(table.closed[i]);
    }
    table.closed_count -= surplus;
    memmove(table.closed, table.closed + surplus, table.closed_count * sizeof *table.closed);
}

static muster_status take_slot(struct handle *comm, const struct record_head *self,
                               enum kernel_reports reports, muster_error *error)
{
    int index = 0;
    while (index < table.used && table.slots[index].generation)
        index++;
    if (index == MAX_COMMS)
        return FAIL(error, MUSTER_INVALID, "it has more than %d communicators", MAX_COMMS);
    if (!table.has_thread) {
        pthread_t thread;
        TRY(thread_start(&thread, run_heartbeat, NULL, error));
        pthread_detach(thread);
        table.has_thread = true;
    }
    struct slot *slot = &table.slots[index];
    if (index == table.used)
        pthread_mutex_init(&table.slots[table.used++].lock, NULL);
    slot->self = *self;
    slot->reports = reports;
    slot->tried_to_open = false;
    connections_clear(&slot->connections);
    slot->generation = slot->uses++ % ((1U << GENERATION_BITS) - 1) + 1;
    *comm = (struct handle){.kind = HANDLE_COMM, .slot = index, .generation = slot->generation};
    return MUSTER_OK;
}

struct handle comm_table_add(enum kernel_reports reports)
{
    struct record_head self;
    open_record_describe_self(&self);
    struct handle comm = {0};
    muster_error error;
    pthread_mutex_lock(&table.lock);
    remove_old_records();
    const muster_status status = take_slot(&comm, &self, reports, &error);
    pthread_mutex_unlock(&table.lock);
    if (status != MUSTER_OK)
        complain_once(error.text);
    return comm;
}

bool comm_table_open(struct handle comm, const struct comm_identity *identity)
{
    struct slot *slot = &table.slots[comm.slot];
    if (!is_current(comm) || slot->tried_to_open || atomic_exchange(&slot->tried_to_open, true))
        return false;
    struct record_file file = {0};
    muster_error error = {"out of memory"};
    struct operation_log *log = open_record(&file, slot->self, identity, &error) == MUSTER_OK
                                    ? operation_log_create(file.record, slot->reports)
                                    : NULL;
    if (!log) {
        record_close(&file, false);
        complain_once(error.text);
        return false;
    }
    RECORD_PUT(file.record->front.heartbeat.beat_ns, clock_now());
    pthread_mutex_lock(&table.lock);
    pthread_mutex_lock(&slot->lock);
    slot->file = file;
    slot->log = log;
    pthread_mutex_unlock(&slot->lock);
    pthread_mutex_unlock(&table.lock);
    return true;
}

void comm_table_remove(struct handle comm)
{
    struct slot *slot = &table.slots[comm.slot];
    struct record_file file = {0};
    pthread_mutex_lock(&table.lock);
    if (is_current(comm)) {
        /* After an abort, NCCL never reports the end of the kernels, so their waits remain. */
        if (is_beating(slot))
            beat(slot);
        if (slot->log)
            file = detach_record(slot);
        slot->generation = 0;
    }
    if (file.record) {
        end_heartbeat(file.record);
        if ((table.closed[table.closed_count] = strdup(file.path)))
            table.closed_count++;
    }
    pthread_mutex_unlock(&table.lock);
    record_close(&file, true);
}

/* ---- Events */

struct operation_log *comm_table_lock(struct handle handle)
{
    struct slot *slot = &table.slots[handle.slot];
    if (!is_current(handle))
        return NULL;
    pthread_mutex_lock(&slot->lock);
    if (is_current(handle) && slot->log)
        return slot->log;
    pthread_mutex_unlock(&slot->lock);
    return NULL;
}

void comm_table_unlock(struct handle handle)
{
    pthread_mutex_unlock(&table.slots[handle.slot].lock);
}

struct handle comm_table_start_proxy_op(struct handle task, int rank,
                                        const struct nccl_proxy_op *proxy_op)
{
    struct handle started = {0};
    if (!comm_table_lock(task))
        return started;
    struct slot *slot = &table.slots[task.slot];
    const struct record_head *head = &slot->file.record->front.head;
    /* Processes in different containers may have the same pid. CollNet has a peer of its own. */
    if (proxy_op->pid == head->rank_info.pid && (uint32_t)rank == head->rank &&
        (uint32_t)proxy_op->peer < head->ranks)
        started = connections_start_op(&slot->connections, task, proxy_op);
    comm_table_unlock(task);
    return started;
}

void comm_table_note_step(struct handle step, enum nccl_event_state state)
{
    if (is_current(step))
        connections_note_step(&table.slots[step.slot].connections, step, state);
}
