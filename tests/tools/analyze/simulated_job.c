/* A simulated training job. Each rank runs one collective at a time, which needs all its ranks. */
#include "tests/tools/analyze/simulated_job.h"

#include <criterion/criterion.h>

#include "tests/support/rng.h"
#include "tests/tools/analyze/synthetic_job.h"

enum group { WORLD, TENSOR, DATA, GROUPS };
enum { HOST_RANKS = 8, LAYERS = 3, CALLS_PER_STEP = LAYERS + 3 };

#define TIMEOUT_NS (600 * NS_PER_S)
#define OPENED_NS NS_PER_S

struct call {
    enum group group;
    enum operation operation;
    uint64_t bytes;
    uint64_t start_ns, end_ns; /* 0 if that never happens */
};

struct rank {
    struct call *calls;
    int count, next;
    uint64_t stop_ns; /* its last heartbeat */
    bool is_closed;
    enum process_state state;
};

struct simulation {
    const struct simulated_job *job;
    struct rng rng;
    int ranks, fault_call, run_ahead;
    struct rank *all;
    uint64_t fault_ns, last_end_ns, read_ns;
};

static int size_of(const struct simulation *sim, enum group group)
{
    return group == WORLD    ? sim->ranks
           : group == TENSOR ? sim->job->tensor_ranks
                             : sim->job->data_ranks;
}

static int place_in(const struct simulation *sim, enum group group, int rank)
{
    const int width = sim->job->tensor_ranks;
    return group == WORLD ? rank : group == TENSOR ? rank % width : rank / width;
}

/* The job's rank at that place of the communicator that `rank` is in. */
static int member(const struct simulation *sim, enum group group, int rank, int place)
{
    return rank +
           (place - place_in(sim, group, rank)) * (group == DATA ? sim->job->tensor_ranks : 1);
}

static void write_program(struct simulation *sim, int index, bool has_equal_layers)
{
    const struct simulated_job *job = sim->job;
    struct rank *rank = &sim->all[index];
    rank->calls = calloc((size_t)job->steps * CALLS_PER_STEP + 1, sizeof *rank->calls);
    for (int i = 0; i < job->steps * CALLS_PER_STEP; i++) {
        const int part = i % CALLS_PER_STEP;
        const bool is_faulty = index == job->culprit && i == sim->fault_call;
        struct call call = {WORLD, OPERATION_ALL_REDUCE, .bytes = 4096};
        if (part < LAYERS)
            call = (struct call){TENSOR, OPERATION_ALL_REDUCE,
                                 .bytes = 64 * MIB << (has_equal_layers ? 0 : part)};
        else if (part < LAYERS + 2)
            call = (struct call){DATA,
                                 part == LAYERS ? OPERATION_REDUCE_SCATTER : OPERATION_ALL_GATHER,
                                 .bytes = 256 * MIB};
        call.bytes += is_faulty && job->fault == SIMULATED_MISMATCHES ? 1024 : 0;
        if (!is_faulty || job->fault != SIMULATED_SKIPS)
            rank->calls[rank->count++] = call;
    }
}

/* The rank computes, and then starts its next call. */
static void start_next(struct simulation *sim, int index, uint64_t now)
{
    const struct simulated_job *job = sim->job;
    struct rank *rank = &sim->all[index];
    const bool is_culprit = index == job->culprit, at_fault = rank->next == sim->fault_call;
    now += 4 * NS_PER_MS + rng_below(&sim->rng, 400 * NS_PER_US);
    if (is_culprit && job->fault == SIMULATED_IS_SLOW && rank->next % CALLS_PER_STEP == 0)
        now += 20 * NS_PER_MS;
    if (is_culprit && job->fault == SIMULATED_CHECKPOINTS &&
        (at_fault || rank->next == rank->count - 2))
        now += 60 * NS_PER_S;
    if (is_culprit && at_fault)
        sim->fault_ns = now - rng_below(&sim->rng, 4 * NS_PER_MS);
    const bool stops =
        job->fault == SIMULATED_ALL_PAUSE ||
        (is_culprit && job->fault >= SIMULATED_DIES && job->fault <= SIMULATED_SLEEPS);
    if (rank->next < rank->count && !(stops && at_fault))
        rank->calls[rank->next].start_ns = now;
}

static bool is_on_lost_link(const struct simulation *sim, int index)
{
    return sim->job->fault == SIMULATED_LOSES_LINK && index == sim->job->culprit &&
           sim->all[index].next == sim->fault_call;
}

/* Ends the call of that rank, if it is the first of its communicator and the others have joined it.
 */
static bool run_call(struct simulation *sim, int index)
{
    const struct call call = sim->all[index].calls[sim->all[index].next];
    uint64_t end_ns = 0;
    if (!call.start_ns || place_in(sim, call.group, index) != 0)
        return false;
    for (int place = 0; place < size_of(sim, call.group); place++) {
        const int other = member(sim, call.group, index, place);
        const struct call *theirs = &sim->all[other].calls[sim->all[other].next];
        if (!theirs->start_ns || theirs->group != call.group ||
            theirs->operation != call.operation || theirs->bytes != call.bytes ||
            is_on_lost_link(sim, other))
            return false;
        end_ns = size_max(end_ns, theirs->start_ns + call.bytes / SIMULATED_RATE);
    }
    for (int place = 0; place < size_of(sim, call.group); place++) {
        const int other = member(sim, call.group, index, place);
        sim->all[other].calls[sim->all[other].next++].end_ns = end_ns;
        start_next(sim, other, end_ns);
    }
    sim->last_end_ns = size_max(sim->last_end_ns, end_ns);
    return true;
}

static uint64_t jitter(struct simulation *sim, uint64_t ms)
{
    return rng_below(&sim->rng, ms * NS_PER_MS);
}

/* torchrun kills a host's other ranks once one has ended. Elsewhere, PyTorch's watchdog ends a
 * wait. */
static void tear_down(struct simulation *sim)
{
    const struct simulated_job *job = sim->job;
    const bool has_died = job->fault == SIMULATED_DIES || job->fault == SIMULATED_EXITS;
    for (int first = 0; first < sim->ranks; first += HOST_RANKS) {
        const bool lost_a_rank = has_died && first / HOST_RANKS == job->culprit / HOST_RANKS;
        const uint64_t ended_ns =
            sim->fault_ns + (lost_a_rank ? 0 : TIMEOUT_NS + jitter(sim, 5000));
        const uint64_t killed_ns = ended_ns + 100 * NS_PER_MS + jitter(sim, 900);
        bool has_ended = lost_a_rank;
        for (int index = first; index < first + HOST_RANKS && index < sim->ranks; index++) {
            struct rank *rank = &sim->all[index];
            const bool times_out = !has_ended && rank->calls[rank->next].start_ns;
            has_ended |= times_out;
            rank->state = PROCESS_GONE;
            rank->stop_ns = times_out ? ended_ns : killed_ns - jitter(sim, 20);
            rank->is_closed = times_out && rng_one_in(&sim->rng, 2);
        }
    }
    sim->read_ns = sim->fault_ns + 2 * TIMEOUT_NS;
}

static void end_ranks(struct simulation *sim)
{
    const struct simulated_job *job = sim->job;
    struct rank *culprit = &sim->all[job->culprit];
    const bool finishes = culprit->next == culprit->count && job->fault != SIMULATED_RUNS &&
                          job->fault != SIMULATED_ALL_KILLED;
    const bool is_cut_off = job->fault == SIMULATED_RUNS || job->fault == SIMULATED_ALL_KILLED;
    sim->read_ns = (finishes ? sim->last_end_ns : sim->fault_ns) + (is_cut_off ? 0 : 12 * NS_PER_S);
    for (struct rank *rank = sim->all; rank < sim->all + sim->ranks; rank++) {
        rank->stop_ns = sim->read_ns - jitter(sim, 20);
        rank->is_closed = job->fault == SIMULATED_ENDS && !job->is_torn_down;
        if (job->fault == SIMULATED_ENDS)
            rank->stop_ns -= jitter(sim, 11000);
        if (job->fault == SIMULATED_ENDS || job->fault == SIMULATED_ALL_KILLED)
            rank->state = PROCESS_GONE;
    }
    if (job->is_torn_down && job->fault >= SIMULATED_DIES && job->fault != SIMULATED_IS_SLOW)
        tear_down(sim);
    if (job->fault < SIMULATED_DIES || job->fault > SIMULATED_FREEZES)
        return;
    culprit->stop_ns = sim->fault_ns - jitter(sim, 20);
    culprit->is_closed = job->fault == SIMULATED_EXITS;
    culprit->state =
        job->fault == SIMULATED_FREEZES && !job->is_torn_down ? PROCESS_STOPPED : PROCESS_GONE;
}

static void simulate(struct simulation *sim, const struct simulated_job *job)
{
    *sim = (struct simulation){job, rng_create(job->seed),
                               .ranks = job->tensor_ranks * job->data_ranks};
    sim->all = calloc((size_t)sim->ranks, sizeof *sim->all);
    sim->fault_call =
        CALLS_PER_STEP + (int)rng_below(&sim->rng, (uint64_t)(job->steps - 3) * CALLS_PER_STEP);
    sim->run_ahead = job->from_nccl ? (int)rng_below(&sim->rng, 4) : 0;
    const bool has_equal_layers = rng_one_in(&sim->rng, 2);
    for (int index = 0; index < sim->ranks; index++) {
        write_program(sim, index, has_equal_layers);
        start_next(sim, index, OPENED_NS + NS_PER_S + jitter(sim, 3000));
    }
    for (bool has_run = true; has_run;) {
        has_run = false;
        for (int index = 0; index < sim->ranks; index++)
            has_run |= run_call(sim, index);
    }
    end_ranks(sim);
}

/* ---- The records */

/* Under PyTorch, the engine knows only a rank's place in the communicator. */
static struct record_head head_of(const struct simulation *sim, int index, enum group group)
{
    const int host = index / HOST_RANKS, place = place_in(sim, group, index);
    struct record_head head = {
        RECORD_MAGIC,
        RECORD_VERSION,
        .job = (uint64_t)(group + 1) << 60 | (uint64_t)member(sim, group, index, 0) << 32,
        .rank = (uint32_t)place,
        .ranks = (uint32_t)size_of(sim, group),
        .timeout_ns = TIMEOUT_NS,
        .ahead_ns = (uint64_t)host * 77 * NS_PER_S,
        .opened_unix_s = 1700000000 + group,
        .rank_info = {.pid_namespace = host_pid_namespace(),
                      .process = (uint64_t)index + 1,
                      .pid = INT32_MAX - index,
                      .device = (int16_t)(index % HOST_RANKS),
                      .job_rank = (uint16_t)(sim->job->from_nccl ? index : place)},
        .flags = sim->job->from_nccl ? RECORD_FROM_NCCL : 0,
        .gpu = "NVIDIA H100 80GB HBM3"};
    head.opened_ns = OPENED_NS + head.ahead_ns;
    head.bytes = (uint32_t)record_size(&head);
    snprintf(head.rank_info.host, sizeof head.rank_info.host, "node%d", host);
    return head;
}

/* The engine's kernels wait for their neighbours in a ring. */
static void add_wait(const struct simulation *sim, struct record *record, const struct call *call)
{
    struct record_front *front = &record->front;
    const uint32_t before = (front->head.rank + front->head.ranks - 1) % front->head.ranks;
    front->waits[0] = (struct record_wait){
        front->calls, call->start_ns + front->head.ahead_ns, front->heartbeat.beat_ns,
        .peer = sim->job->from_nccl ? RECORD_ANY_PEER : before, .operation = call->operation};
}

static void add_calls(const struct simulation *sim, struct record *record, int index,
                      enum group group)
{
    const struct rank *rank = &sim->all[index];
    struct record_front *front = &record->front;
    const uint64_t ahead_ns = front->head.ahead_ns;
    uint64_t history = 0;
    for (int i = 0, queued = 0; i < rank->count; i++) {
        const struct call *call = &rank->calls[i];
        const bool has_started = call->start_ns && call->start_ns <= rank->stop_ns;
        const bool has_ended = call->end_ns && call->end_ns <= rank->stop_ns;
        if (!has_started && queued-- <= 0)
            break;
        queued = has_started && !has_ended ? sim->run_ahead : queued;
        if (call->group != group)
            continue;
        const uint64_t number = front->collectives = ++front->calls;
        history = hash_word(hash_word(history, call->bytes), call->operation);
        struct record_call *entry = &record->calls[number % TIMESTAMP_COUNT];
        *entry = (struct record_call){number,
                                      number,
                                      history,
                                      call->bytes,
                                      .operation = call->operation,
                                      .type = MUSTER_FLOAT};
        entry->check = record_call_checksum(entry);
        if (has_started)
            record->timestamps[number % TIMESTAMP_COUNT] = (struct timestamp){
                number, call->start_ns + ahead_ns, has_ended ? call->end_ns + ahead_ns : 0};
        if (has_started && !has_ended)
            add_wait(sim, record, call);
        if (number % 512 == 0)
            record_update_totals(record);
    }
}

/* The culprit has sent a step that the next rank still waits for. */
static void add_lost_step(const struct simulation *sim, struct record *record, int index,
                          enum group group)
{
    const int culprit = sim->job->culprit, size = size_of(sim, group);
    const struct call *call = &sim->all[culprit].calls[sim->fault_call];
    const uint16_t sender = (uint16_t)place_in(sim, group, culprit), receiver = (sender + 1) % size;
    struct record_front *front = &record->front;
    if (sim->job->fault != SIMULATED_LOSES_LINK || call->group != group)
        return;
    front->network.written_ns = call->start_ns + front->head.ahead_ns;
    if (index == culprit && !sim->job->from_nccl)
        front->network.outages[0] = (struct record_outage){
            front->heartbeat.beat_ns - front->network.written_ns, .peer = receiver};
    else if (index == culprit)
        front->connections[0] = (struct record_connection){.sent = 9, .peer = receiver};
    else if (index == member(sim, group, culprit, receiver))
        front->connections[0] =
            (struct record_connection){.posted = 9, .arrived = 8, .peer = sender};
}

static void fill_record(const struct simulation *sim, struct record *record, int index,
                        enum group group)
{
    const struct rank *rank = &sim->all[index];
    memset(record, 0, sizeof *record);
    record->front.head = head_of(sim, index, group);
    record->front.heartbeat.beat_ns = rank->stop_ns + record->front.head.ahead_ns;
    record->front.heartbeat.closed_ns =
        rank->is_closed && sim->job->from_nccl ? record->front.heartbeat.beat_ns : 0;
    add_calls(sim, record, index, group);
    add_lost_step(sim, record, index, group);
}

static void add_digest(const struct simulation *sim, struct record *record, int rank,
                       struct record_index *index)
{
    const struct record_extent whole = {true, true, true, .is_whole = true};
    struct record_digest *digest = record_digest_make(record, &whole, &(struct record_state){0});
    cr_assert(digest);
    digest->state = (struct record_state){.read_ns = sim->read_ns + record->front.head.ahead_ns,
                                          .quiet_ns = sim->read_ns - sim->all[rank].stop_ns,
                                          .process = sim->all[rank].state};
    cr_assert_eq(record_index_add(index, digest, false, NULL), MUSTER_OK);
}

/* Without an index, it writes files. */
static void make_records(const struct simulated_job *job, struct record_index *index)
{
    struct simulation sim;
    struct record *record =
        calloc(1, record_size(&(struct record_head){.ranks = RECORD_MAX_RANKS}));
    simulate(&sim, job);
    for (int rank = 0; rank < sim.ranks; rank++)
        for (enum group group = 0; group < GROUPS; group++) {
            fill_record(&sim, record, rank, group);
            if (index)
                add_digest(&sim, record, rank, index);
            else
                synthetic_record_write(record);
        }
    for (int rank = 0; rank < sim.ranks; rank++)
        free(sim.all[rank].calls);
    free(sim.all);
    free(record);
}

void simulated_job_index(const struct simulated_job *job, struct record_index *index)
{
    *index = (struct record_index){.skipped = json_array()};
    make_records(job, index);
    cr_assert_eq(record_index_group(index, NULL), MUSTER_OK);
}

void simulated_job_free_index(struct record_index *index)
{
    for (int i = 0; i < index->count; i++)
        free(index->records[i].digest);
    record_index_free(index);
}

void simulated_job_write(const struct simulated_job *job)
{
    make_records(job, NULL);
}
