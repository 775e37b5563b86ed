/* Writing the operations of one communicator into its flight record, from NCCL's events. */
#include "profiler/operation_log.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/clock.h"

/* A channel runs a batch of up to 8 sends and 8 receives at once. */
enum { MAX_KERNELS = 16 * MAX_CHANNELS };

/* A channel that has started its part of a task, and has not finished it. */
struct kernel {
    struct handle task; /* zeros for a free entry */
    uint64_t number;
    uint64_t gpu_ns;
    uint16_t serial;
    uint16_t next_free;
    uint8_t operation;
};

/* The call that the program is in, until NCCL launches it. */
struct open_call {
    bool is_open;
    bool is_new; /* no wait has been published for it yet */
    uint8_t operation;
};

struct operation_log {
    struct record *record;
    uint64_t history;
    uint64_t next_sequence[COLLECTIVE_COUNT];
    enum kernel_reports reports;
    uint64_t hidden_broadcasts;
    bool has_gap, has_graphs, has_lost_times;
    const char *methods[RECORD_METHODS][2]; /* NCCL's own strings, for comparing addresses */

    struct open_call open_call;
    uint8_t flags;               /* of the next call */
    struct record_call p2p_call; /* all sends and receives of the current group; or zeros */

    /* The GPU's clock plus this offset is the host's clock. */
    uint64_t gpu_offset_ns, gpu_compared_ns;

    struct kernel kernels[MAX_KERNELS];
    uint16_t kernels_used, first_free; /* `first_free` is `kernels_used` if no entry is free */
    struct {
        uint64_t end_ns;
        uint32_t running;
    } channels[TIMESTAMP_COUNT]; /* of the operation that has the same place in `timestamps` */

    uint64_t events; /* that show progress */
    uint64_t published_events, published_steps, progress_ns;

    struct record_messages launched[]; /* by peer */
};

struct operation_log *operation_log_create(struct record *record, enum kernel_reports reports)
{
    struct operation_log *log =
        calloc(1, sizeof *log + record->front.head.ranks * sizeof *log->launched);
    if (log) {
        log->record = record;
        log->reports = reports;
        log->progress_ns = clock_now();
    }
    return log;
}

void operation_log_free(struct operation_log *log)
{
    free(log);
}

/* ---- NCCL's names */

static size_t find_name(const char *name, const char *const *names, size_t count, size_t otherwise)
{
    for (size_t i = 0; name && i < count; i++)
        if (names[i] && strcmp(name, names[i]) == 0)
            return i;
    return otherwise;
}

/* OPERATION_P2P for any function that is no collective. */
static enum operation operation_named(const char *function)
{
    static const char *const names[COLLECTIVE_COUNT] = {[OPERATION_ALL_REDUCE] = "AllReduce",
                                                        [OPERATION_ALL_GATHER] = "AllGather",
                                                        [OPERATION_REDUCE_SCATTER] =
                                                            "ReduceScatter",
                                                        [OPERATION_ALLTOALL] = "AlltoAll",
                                                        [OPERATION_BROADCAST] = "Broadcast",
                                                        [OPERATION_REDUCE] = "Reduce",
                                                        [OPERATION_GATHER] = "Gather",
                                                        [OPERATION_SCATTER] = "Scatter"};
    return find_name(function, names, COUNT_OF(names), OPERATION_P2P);
}

/* NCCL has no name for ncclUint8. */
static muster_type type_named(const char *type)
{
    static const char *const names[TYPE_COUNT] = {
        [MUSTER_INT8] = "ncclInt8",         [MUSTER_INT32] = "ncclInt32",
        [MUSTER_UINT32] = "ncclUint32",     [MUSTER_INT64] = "ncclInt64",
        [MUSTER_UINT64] = "ncclUint64",     [MUSTER_HALF] = "ncclFloat16",
        [MUSTER_FLOAT] = "ncclFloat32",     [MUSTER_DOUBLE] = "ncclFloat64",
        [MUSTER_BFLOAT16] = "ncclBfloat16", [MUSTER_F8E4M3] = "ncclFloat8e4m3",
        [MUSTER_F8E5M2] = "ncclFloat8e5m2"};
    return find_name(type, names, COUNT_OF(names), MUSTER_UINT8);
}

/* Index 0 has no name, and is used for any method that finds no room. */
static uint8_t method_of(struct operation_log *log, const char *algorithm, const char *protocol)
{
    for (uint8_t index = 1; algorithm && index < RECORD_METHODS; index++) {
        const char **known = log->methods[index];
        if (!known[0]) {
            struct record_method method = {""};
            snprintf(method.name, sizeof method.name, "%s%s%s", algorithm,
                     protocol && *protocol ? "/" : "", protocol ? protocol : "");
            RECORD_PUT(log->record->front.methods[index], method);
            known[0] = algorithm;
            known[1] = protocol;
        }
        if (known[0] == algorithm && known[1] == protocol)
            return index;
    }
    return 0;
}

/* ---- Calls */

static bool is_peer(const struct operation_log *log, int peer)
{
    const struct record_head *head = &log->record->front.head;
    return (uint32_t)peer < head->ranks && (uint32_t)peer != head->rank;
}

bool operation_log_leave_call(struct operation_log *log)
{
    log->open_call = (struct open_call){0};
    return log->hidden_broadcasts > 0;
}

void operation_log_start_group(struct operation_log *log, bool has_kernels)
{
    operation_log_leave_call(log);
    log->flags = has_kernels ? 0 : CALL_UNTIMED;
    log->p2p_call.number = 0;
}

static struct record_call next_call(struct operation_log *log, enum operation operation)
{
    const struct record_front *front = &log->record->front;
    const bool is_timed = log->reports != KERNELS_NONE && log->hidden_broadcasts == 0;
    const struct record_call call = {.number = front->calls + 1,
                                     .collectives =
                                         front->collectives + (operation != OPERATION_P2P),
                                     .history = log->history,
                                     .called_ns = clock_now(),
                                     .operation = operation,
                                     .flags = log->flags | (is_timed ? 0 : CALL_UNTIMED)};
    log->flags |= CALL_GROUPED;
    log->p2p_call.number = 0;
    return call;
}

static void put_call(struct record *record, struct record_call *call)
{
    call->check = record_call_checksum(call);
    RECORD_PUT(record->calls[call->number % TIMESTAMP_COUNT], *call);
    if (call->flags & CALL_UNTIMED)
        RECORD_PUT(record->timestamps[call->number % TIMESTAMP_COUNT],
                   (struct timestamp){call->number, call->called_ns, call->called_ns});
    RECORD_PUT(record->front.collectives, call->collectives);
    RECORD_PUT(record->front.calls, call->number);
}

static uint64_t put_collective(struct operation_log *log, enum operation operation,
                               const struct nccl_coll *coll)
{
    const struct record_head *head = &log->record->front.head;
    const bool reduces = operation == OPERATION_ALL_REDUCE ||
                         operation == OPERATION_REDUCE_SCATTER || operation == OPERATION_REDUCE;
    const bool counts_shard = operation != OPERATION_ALL_REDUCE &&
                              operation != OPERATION_BROADCAST && operation != OPERATION_REDUCE;
    const muster_type type = type_named(coll->type);
    struct record_call call = next_call(log, operation);
    call.bytes = coll->count * type_size(type) *
                 (counts_shard && !(head->flags & RECORD_RANKS_UNKNOWN) ? head->ranks : 1);
    call.type = reduces ? type : MUSTER_INT8;
    call.root = operation >= OPERATION_BROADCAST ? (uint16_t)coll->root : 0;
    call.method = method_of(log, coll->algorithm, coll->protocol);
    /* A symmetric kernel has no channels in the versions that do not report it. */
    call.flags |= coll->channels ? 0 : CALL_UNTIMED;
    call.history = log->history =
        hash_word(hash_word(log->history, call.bytes),
                  (uint64_t)call.root << 16 | (uint64_t)call.type << 8 | operation);
    put_call(log->record, &call);
    return call.number;
}

static bool is_hidden(const struct operation_log *log, enum operation operation)
{
    return operation == OPERATION_BROADCAST && log->reports == KERNELS_UNTIL_BROADCAST;
}

void operation_log_enter_call(struct operation_log *log, const struct nccl_coll_api *call)
{
    const enum operation operation = operation_named(call->function);
    log->has_graphs |= call->captured;
    if (is_hidden(log, operation)) {
        log->hidden_broadcasts++;
        log->flags = 0;
        /* A call's place among the replays of graphs may differ from rank to rank. */
        if (!log->has_graphs)
            put_collective(
                log, operation,
                &(struct nccl_coll){.count = call->count, .root = call->root, .type = call->type});
    } else if (!log->open_call.is_open || log->open_call.operation == OPERATION_P2P) {
        /* NCCL launches a group's collectives first. */
        log->open_call = (struct open_call){true, true, operation};
    }
}

struct handle operation_log_add_collective(struct operation_log *log, struct handle comm,
                                           const struct nccl_coll *coll)
{
    const enum operation operation = operation_named(coll->function);
    /* An NCCL that does report the broadcast has also counted its kernel. */
    log->hidden_broadcasts -= is_hidden(log, operation) && log->hidden_broadcasts > 0;
    if (operation == OPERATION_P2P || is_hidden(log, operation))
        return (struct handle){0};
    /* Without kernel events, NCCL repeats the number of a call in a graph, on some ranks only. */
    log->has_gap |= coll->sequence != log->next_sequence[operation]++;
    log->has_lost_times |= log->hidden_broadcasts > 0;
    return handle_make(comm, HANDLE_COLLECTIVE, operation, 0, put_collective(log, operation, coll));
}

/* Several channels may carry one message, and the first of them counts it. */
static void count_started_message(struct operation_log *log, struct handle task)
{
    struct record_messages started = log->record->messages[task.index];
    uint32_t *count = task.kind == HANDLE_SEND ? &started.sends : &started.receives;
    const uint32_t ahead = (task.serial - *count) % (1U << SERIAL_BITS);
    if (ahead < 1U << (SERIAL_BITS - 1))
        *count += ahead;
    RECORD_PUT(log->record->messages[task.index], started);
}

struct handle operation_log_add_message(struct operation_log *log, struct handle comm,
                                        const struct nccl_p2p *p2p)
{
    /* A copy within the rank waits for nobody, and not every version reports its kernel. */
    if (!p2p->function || !is_peer(log, p2p->peer))
        return (struct handle){0};
    struct record_call *call = &log->p2p_call;
    if (!call->number) {
        *call = next_call(log, OPERATION_P2P);
        call->root = (uint16_t)p2p->peer;
    }
    if (call->root != p2p->peer)
        call->root = RECORD_ANY_PEER;
    call->bytes += p2p->count * type_size(type_named(p2p->type));
    put_call(log->record, call);

    const bool is_send = strcmp(p2p->function, "Send") == 0;
    struct record_messages *launched = &log->launched[p2p->peer];
    const uint32_t serial = is_send ? ++launched->sends : ++launched->receives;
    const struct handle task = handle_make(comm, is_send ? HANDLE_SEND : HANDLE_RECEIVE,
                                           (uint64_t)p2p->peer, serial, call->number);
    if (call->flags & CALL_UNTIMED)
        count_started_message(log, task);
    return task;
}

bool operation_log_has_gap(const struct operation_log *log)
{
    return log->has_gap;
}

bool operation_log_has_lost_times(const struct operation_log *log)
{
    return log->has_lost_times;
}

/* ---- Kernels */

/* The two clocks drift apart by less than one part in this many. */
enum { DRIFT_PARTS = 10000 };

/* A longer delay means that the GPU's clock has been set. */
#define LONGEST_DELAY_NS NS_PER_S

/* NCCL's thread sees each time of the GPU after some delay. The least delay is taken to be none. */
static void compare_clocks(struct operation_log *log, uint64_t gpu_ns, uint64_t now)
{
    const uint64_t allowed = log->gpu_offset_ns + (now - log->gpu_compared_ns) / DRIFT_PARTS;
    const uint64_t delay = now - gpu_ns - allowed; /* huge if it is negative */
    log->gpu_offset_ns = log->gpu_compared_ns && delay < LONGEST_DELAY_NS ? allowed : now - gpu_ns;
    log->gpu_compared_ns = now;
}

static uint64_t host_time(struct operation_log *log, uint64_t gpu_ns)
{
    const uint64_t now = clock_now();
    if (!gpu_ns)
        return now;
    compare_clocks(log, gpu_ns, now);
    return gpu_ns + log->gpu_offset_ns;
}

/* An operation runs from its first channel's start until none of its channels is running. */
static void start_channel(struct operation_log *log, uint64_t number, uint64_t start_ns)
{
    const size_t place = number % TIMESTAMP_COUNT;
    struct timestamp *timestamp = &log->record->timestamps[place];
    if (timestamp->number > number)
        return;
    if (timestamp->number == number) {
        start_ns = size_min(start_ns, timestamp->start);
    } else {
        log->channels[place].running = 0;
        log->channels[place].end_ns = 0;
    }
    log->channels[place].running++;
    /* A reader must not find the new number with an earlier operation's times. */
    RECORD_PUT(timestamp->end, 0);
    RECORD_PUT(timestamp->start, start_ns);
    RECORD_PUT(timestamp->number, number);
}

struct handle operation_log_start_kernel(struct operation_log *log, struct handle task,
                                         uint64_t gpu_ns)
{
    const uint64_t calls = log->record->front.calls;
    const uint64_t age = (calls - task.number) % (1U << NUMBER_BITS);
    const bool is_collective = task.kind == HANDLE_COLLECTIVE;
    if (age >= calls ||
        (is_collective ? task.index >= COLLECTIVE_COUNT : !is_peer(log, task.index)))
        return (struct handle){0};
    if (log->record->calls[(calls - age) % TIMESTAMP_COUNT].flags & CALL_UNTIMED)
        return (struct handle){0};
    if (!is_collective)
        count_started_message(log, task);
    const uint16_t index = log->first_free;
    if (index == MAX_KERNELS)
        return (struct handle){0};
    struct kernel *kernel = &log->kernels[index];
    log->first_free = index == log->kernels_used ? ++log->kernels_used : kernel->next_free;
    *kernel = (struct kernel){.task = task,
                              .number = calls - age,
                              .gpu_ns = gpu_ns,
                              .serial = (kernel->serial + 1) % (1U << SERIAL_BITS),
                              .operation = is_collective ? task.index : OPERATION_P2P};
    start_channel(log, kernel->number, host_time(log, gpu_ns));
    log->events++;
    return handle_make(task, HANDLE_KERNEL, index, kernel->serial, 0);
}

static void stop_channel(struct operation_log *log, const struct kernel *kernel, uint64_t gpu_ns)
{
    const size_t place = kernel->number % TIMESTAMP_COUNT;
    struct timestamp *timestamp = &log->record->timestamps[place];
    if (timestamp->number != kernel->number)
        return;
    const uint64_t end_ns = host_time(log, gpu_ns);
    /* If the start was seen after a longer delay than the end, this keeps the GPU's duration. */
    if (kernel->gpu_ns && gpu_ns >= kernel->gpu_ns && gpu_ns - kernel->gpu_ns < end_ns)
        RECORD_PUT(timestamp->start,
                   size_min(timestamp->start, end_ns - (gpu_ns - kernel->gpu_ns)));
    log->channels[place].end_ns = size_max(log->channels[place].end_ns, end_ns);
    if (--log->channels[place].running == 0)
        RECORD_PUT(timestamp->end, size_max(log->channels[place].end_ns, timestamp->start));
}

void operation_log_stop_kernel(struct operation_log *log, struct handle kernel, uint64_t gpu_ns)
{
    struct kernel *entry = &log->kernels[kernel.index % MAX_KERNELS];
    if (entry->task.kind == HANDLE_NONE || entry->serial != kernel.serial)
        return;
    stop_channel(log, entry, gpu_ns);
    entry->task = (struct handle){0};
    entry->next_free = log->first_free;
    log->first_free = (uint16_t)(entry - log->kernels);
    log->events++;
}

/* ---- Waits. NCCL does not say whom a kernel waits for; engine/diagnosis/infer_waits.c finds out
 */

struct wait_list {
    struct record_wait waits[MAX_CHANNELS];
    int count;
};

/* If the waits are too many, a single wait for any peer stands for them. */
static void add_wait(struct wait_list *list, struct record_wait wait)
{
    for (const struct record_wait *known = list->waits; known < list->waits + list->count; known++)
        if (known->peer == RECORD_ANY_PEER ||
            (known->peer == wait.peer && known->awaited == wait.awaited))
            return;
    if (list->count == MAX_CHANNELS) {
        *list = (struct wait_list){0};
        wait.peer = RECORD_ANY_PEER;
    }
    list->waits[list->count++] = wait;
}

/* Only the oldest running operation counts. The later ones may be waiting because of it. */
static void list_kernel_waits(const struct operation_log *log, struct wait_list *list)
{
    const struct kernel *end = log->kernels + log->kernels_used;
    uint64_t oldest = UINT64_MAX;
    for (const struct kernel *kernel = log->kernels; kernel < end; kernel++)
        if (kernel->task.kind != HANDLE_NONE)
            oldest = size_min(oldest, kernel->number);
    for (const struct kernel *kernel = log->kernels; kernel < end; kernel++) {
        const struct handle task = kernel->task;
        if (task.kind != HANDLE_NONE && kernel->number == oldest)
            add_wait(list,
                     (struct record_wait){
                         .number = oldest,
                         .peer = task.kind == HANDLE_COLLECTIVE ? RECORD_ANY_PEER : task.index,
                         .operation = kernel->operation,
                         .awaited = task.kind == HANDLE_SEND ? AWAIT_CREDIT : AWAIT_DATA});
    }
}

void operation_log_publish_waits(struct operation_log *log, uint64_t network_steps, uint64_t now)
{
    struct wait_list list = {0};
    list_kernel_waits(log, &list);
    /* A program that goes on making calls behind a kernel that waits has made no progress. */
    if (list.count == 0 && log->open_call.is_open) {
        add_wait(&list, (struct record_wait){.number = log->record->front.calls + 1,
                                             .peer = RECORD_ANY_PEER,
                                             .operation = log->open_call.operation,
                                             .awaited = AWAIT_CONNECT});
        log->events += log->open_call.is_new;
        log->open_call.is_new = false;
    }
    if (log->published_steps != network_steps)
        RECORD_PUT(log->record->front.network.written_ns, now);
    if (log->published_steps != network_steps || log->published_events != log->events)
        log->progress_ns = now;
    log->published_steps = network_steps;
    log->published_events = log->events;

    struct record_wait *recorded = log->record->front.waits;
    for (int i = 0; i < MAX_CHANNELS && (i < list.count || recorded[i].number); i++) {
        list.waits[i].since_ns = log->progress_ns;
        list.waits[i].seen_ns = now;
        RECORD_PUT(recorded[i], list.waits[i]);
    }
}
