/*
 * The plan checker's schedule: takes each rank as far as its links let it, until all have finished
 * or none can move. A slot must be read in the operation and slice that sent it, so every slice
 * computes what the first does, and only the first carries values.
 */
#include <stdlib.h>

#include "common/exec/work.h"
#include "tests/engine/plan/checker/internal.h"

struct slot {
    uint32_t operation;
    uint32_t slice;
    uint32_t value;
    uint32_t hops;
    uint16_t chunk;
    uint16_t step; /* of its sender */
};

struct queue {
    uint32_t sent;
    uint32_t received;
    uint32_t credit;
    struct slot slots[FIFO_DEPTH];
};

enum phase { PHASE_GREETING, PHASE_STEPS, PHASE_FAREWELL, PHASES };

/* All that one rank tells another. */
struct pair {
    struct queue queues[PROTOCOL_COUNT];
    struct {
        int after; /* 1 + the operation of the last such barrier */
        uint32_t hops;
    } arrivals[PHASES];
};

struct runner {
    int operation;
    enum phase phase;
    uint32_t slice;
    struct site site;
    uint32_t hops;
    enum awaited awaited; /* these two describe its last wait */
    uint32_t peer;
};

struct run {
    const struct checker_operation *operations;
    int count;
    int ranks;
    const struct layout *layout;
    struct buffers *buffers; /* by operation */
    struct pair *pairs;      /* by sender, then by receiver */
    struct runner *runners;
    bool moved; /* something changed that another rank may be waiting for */
    uint32_t hops;
    int blamed; /* the operation that a failure belongs to */
    muster_error *error;
};

static const struct plan *plan_of(const struct run *run, const struct runner *runner)
{
    return &run->operations[runner->operation].collective->plans[runner->site.rank];
}

static struct pair *pair_of(const struct run *run, uint32_t from, uint32_t to)
{
    return &run->pairs[(size_t)from * run->ranks + to];
}

/* NULL unless operand `index` of the runner's step is a link. */
static struct queue *queue_of(const struct run *run, const struct runner *runner,
                              const struct step *step, int index, uint32_t *peer)
{
    const struct plan *plan = plan_of(run, runner);
    const struct operand *operand = &plan_operands(plan)[step->first_operand + index];
    if (operand->kind != OPERAND_LINK)
        return NULL;
    *peer = plan_peers(plan)[operand->peer];
    struct pair *pair = index < step->sources ? pair_of(run, *peer, runner->site.rank)
                                              : pair_of(run, runner->site.rank, *peer);
    return &pair->queues[run->operations[runner->operation].protocol];
}

static bool keep_waiting(struct runner *runner, enum awaited awaited, uint32_t peer)
{
    runner->awaited = awaited;
    runner->peer = peer;
    return false;
}

/* A step that starts to wait hands back the slots that LL has kept, on all its source links. */
static bool step_can_run(struct run *run, struct runner *runner, const struct step *step)
{
    bool ready = true;
    for (int i = 0; i < step->sources + step->destinations; i++) {
        uint32_t peer = 0;
        struct queue *queue = queue_of(run, runner, step, i, &peer);
        if (queue && i < step->sources) {
            run->moved |= queue->credit != queue->received;
            queue->credit = queue->received;
            if (ready && queue->received == queue->sent)
                ready = keep_waiting(runner, AWAIT_DATA, peer);
        } else if (queue && ready && !slot_is_free(queue->sent, queue->credit)) {
            ready = keep_waiting(runner, AWAIT_CREDIT, peer);
        }
    }
    return ready;
}

static muster_status receive(struct run *run, struct runner *runner, const struct step *step,
                             uint32_t *carried)
{
    const struct operand *operands = &plan_operands(plan_of(run, runner))[step->first_operand];
    for (int i = 0; i < step->sources; i++) {
        uint32_t peer = 0;
        struct queue *queue = queue_of(run, runner, step, i, &peer);
        if (!queue)
            continue;
        const struct slot *slot = &queue->slots[queue->received++ % FIFO_DEPTH];
        if (slot->operation != (uint32_t)runner->operation || slot->slice != runner->slice ||
            slot->chunk != operands[i].chunk)
            return FAIL_AT(run->error, runner->site,
                           "expects slice %u of chunk %u, but rank %u, step %u sent slice %u of "
                           "chunk %u in operation %u",
                           runner->slice, operands[i].chunk, peer, slot->step, slot->slice,
                           slot->chunk, slot->operation);
        carried[i] = slot->value;
        if (runner->slice == 0)
            runner->hops = size_max(runner->hops, slot->hops);
        if (run->operations[runner->operation].protocol == PROTOCOL_SIMPLE)
            queue->credit = queue->received;
    }
    return MUSTER_OK;
}

static void publish(struct run *run, const struct runner *runner, const struct step *step,
                    const uint32_t *carried)
{
    const struct operand *operands = &plan_operands(plan_of(run, runner))[step->first_operand];
    for (int i = step->sources; i < step->sources + step->destinations; i++) {
        uint32_t peer = 0;
        struct queue *queue = queue_of(run, runner, step, i, &peer);
        if (!queue)
            continue;
        const bool counts =
            !run->layout || !layout_same_island(run->layout, runner->site.rank, (int)peer);
        queue->slots[queue->sent++ % FIFO_DEPTH] = (struct slot){
            runner->operation,     runner->slice,     runner->slice == 0 ? carried[i] : 0,
            runner->hops + counts, operands[i].chunk, runner->site.step};
    }
}

static muster_status run_steps(struct run *run, struct runner *runner)
{
    const struct plan *plan = plan_of(run, runner);
    uint32_t carried[2 * STEP_MAX_WIDTH] = {0};
    for (; runner->slice < run->operations[runner->operation].slices; runner->slice++) {
        for (; runner->site.step < plan->step_count; runner->site.step++) {
            const struct step *step = &plan_steps(plan)[runner->site.step];
            if (!step_can_run(run, runner, step))
                return MUSTER_OK;
            TRY(receive(run, runner, step, carried));
            if (runner->slice == 0)
                TRY(buffers_run_step(&run->buffers[runner->operation], runner->site, carried,
                                     run->error));
            publish(run, runner, step, carried);
            run->moved = true;
        }
        runner->site.step = 0;
    }
    runner->slice--;
    runner->site.step = last_step(plan);
    runner->phase = PHASE_FAREWELL;
    return MUSTER_OK;
}

/* A peer cannot reach its next barrier of a kind before this rank has passed this one. */
static bool pass_barrier(struct run *run, struct runner *runner)
{
    const struct plan *plan = plan_of(run, runner);
    const enum phase phase = runner->phase;
    const int after = runner->operation + 1;
    uint32_t hops = runner->hops;
    bool passed = true;
    for (int i = 0; i < plan->peer_count && plan->zero_copy; i++) {
        const uint32_t peer = plan_peers(plan)[i];
        struct pair *out = pair_of(run, runner->site.rank, peer);
        const struct pair *in = pair_of(run, peer, runner->site.rank);
        run->moved |= out->arrivals[phase].after != after;
        out->arrivals[phase].after = after;
        out->arrivals[phase].hops = runner->hops + 1;
        hops = size_max(hops, in->arrivals[phase].hops);
        if (passed && in->arrivals[phase].after != after)
            passed = keep_waiting(
                runner, phase == PHASE_GREETING ? AWAIT_ENTRY_BARRIER : AWAIT_EXIT_BARRIER, peer);
    }
    if (passed)
        runner->hops = hops;
    return passed;
}

static muster_status advance(struct run *run, struct runner *runner)
{
    while (runner->operation < run->count) {
        run->blamed = runner->operation;
        if (runner->phase == PHASE_GREETING && pass_barrier(run, runner))
            runner->phase = PHASE_STEPS;
        if (runner->phase == PHASE_STEPS)
            TRY(run_steps(run, runner));
        if (runner->phase != PHASE_FAREWELL || !pass_barrier(run, runner))
            break;
        run->hops = size_max(run->hops, runner->hops);
        *runner = (struct runner){runner->operation + 1, .site.rank = runner->site.rank};
    }
    return MUSTER_OK;
}

/* Follows the waits to their cause: a rank that has finished, or a cycle. */
static muster_status refuse_deadlock(struct run *run, const struct runner *runner)
{
    static const char *const awaited[] = {[AWAIT_DATA] = "data from",
                                          [AWAIT_CREDIT] = "a free slot at",
                                          [AWAIT_ENTRY_BARRIER] = "the first barrier with",
                                          [AWAIT_EXIT_BARRIER] = "the last barrier with"};
    for (int i = 0; i < run->ranks && run->runners[runner->peer].operation < run->count; i++)
        runner = &run->runners[runner->peer];
    const struct runner *peer = &run->runners[runner->peer];
    muster_error state = {"has finished"};
    if (peer->operation < run->count)
        error_format(&state, "waits in step %u for %s rank %u", peer->site.step,
                     awaited[peer->awaited], peer->peer);
    run->blamed = runner->operation;
    return FAIL_AT(run->error, runner->site, "waits for ever in slice %u for %s rank %u, which %s",
                   runner->slice, awaited[runner->awaited], runner->peer, state.text);
}

static muster_status check_drained(struct run *run, int operation)
{
    const struct checker_operation *what = &run->operations[operation];
    for (int rank = 0; rank < run->ranks; rank++) {
        const struct plan *plan = &what->collective->plans[rank];
        for (int i = 0; i < plan->peer_count; i++) {
            const uint32_t peer = plan_peers(plan)[i];
            const struct queue *queue = &pair_of(run, rank, peer)->queues[what->protocol];
            const struct slot *slot = &queue->slots[queue->received % FIFO_DEPTH];
            if (queue->received != queue->sent && slot->operation == (uint32_t)operation)
                return FAIL_AT(run->error, ((struct site){rank, slot->step}),
                               "sends a slot that rank %u never reads", peer);
        }
    }
    return MUSTER_OK;
}

static muster_status run_to_the_end(struct run *run)
{
    for (int rank = 0; rank < run->ranks; rank++)
        run->runners[rank].site.rank = rank;
    do {
        run->moved = false;
        for (int rank = 0; rank < run->ranks; rank++)
            TRY(advance(run, &run->runners[rank]));
    } while (run->moved);
    for (int rank = 0; rank < run->ranks; rank++)
        if (run->runners[rank].operation < run->count)
            return refuse_deadlock(run, &run->runners[rank]);
    for (run->blamed = 0; run->blamed < run->count; run->blamed++) {
        TRY(check_drained(run, run->blamed));
        TRY(buffers_reach_goal(&run->buffers[run->blamed], run->error));
    }
    return MUSTER_OK;
}

static muster_status prepare(struct run *run)
{
    run->buffers = calloc(run->count, sizeof *run->buffers);
    if (!run->buffers)
        return FAIL(run->error, MUSTER_NO_MEMORY, "out of memory");
    for (int i = 0; i < run->count; i++) {
        const struct checker_operation *operation = &run->operations[i];
        run->blamed = i;
        if (operation->collective->ranks != run->ranks || operation->slices == 0)
            return FAIL(run->error, MUSTER_INVALID, "it needs a slice, and the ranks of the first");
        TRY(checker_form(operation->collective, run->error));
        TRY(buffers_open(&run->buffers[i], operation->collective, run->error));
    }
    run->pairs = calloc((size_t)run->ranks * run->ranks, sizeof *run->pairs);
    run->runners = calloc(run->ranks, sizeof *run->runners);
    return run->pairs && run->runners ? MUSTER_OK
                                      : FAIL(run->error, MUSTER_NO_MEMORY, "out of memory");
}

muster_status checker_run(const struct checker_operation *operations, int count,
                          const struct layout *layout, int *hops, muster_error *error)
{
    if (count < 1)
        return FAIL(error, MUSTER_INVALID, "there is no operation to check");
    struct run run = {operations, count, operations[0].collective->ranks, layout, .error = error};
    muster_status status = prepare(&run);
    if (status == MUSTER_OK)
        status = run_to_the_end(&run);
    static const char *const names[PROTOCOL_COUNT] = {"LL", "Simple", "LL128"};
    if (status == MUSTER_INVALID)
        error_format(error, "operation %d (%s): %s", run.blamed,
                     names[operations[run.blamed].protocol], error->text);
    *hops = (int)run.hops;
    for (int i = 0; i < count && run.buffers; i++)
        buffers_close(&run.buffers[i]);
    free(run.buffers);
    free(run.pairs);
    free(run.runners);
    return status;
}
