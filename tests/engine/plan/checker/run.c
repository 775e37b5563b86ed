/*
 * The plan checker's schedule: takes each rank as far as its links let it, until all have finished
 * or none can move. A slot must be read in the operation and slice that sent it, so every slice
 * computes what the first does, and only the first carries values.
 */
#include <stdlib.h>

#include "common/exec/work.h"
#include "tests/engine/plan/checker/internal.h"

struct checker_slot {
    uint32_t operation;
    uint32_t slice;
    uint32_t value;
    uint32_t hops;
    uint16_t chunk;
    uint16_t step; /* of its sender */
};

struct checker_fifo {
    uint32_t sent;
    uint32_t received;
    uint32_t credit;
    struct checker_slot slots[FIFO_DEPTH];
};

enum { SIGNAL_CHUNK = UINT16_MAX }; /* the chunk of a slot without data */

enum checker_phase { PHASE_ENTRY_BARRIER, PHASE_STEPS, PHASE_EXIT_BARRIER, PHASES };

/* All that one rank tells another. */
struct rank_pair {
    struct checker_fifo queues[PROTOCOL_COUNT];
    struct {
        int after; /* 1 + the operation of the last such barrier */
        uint32_t hops;
    } arrivals[PHASES];
};

struct rank_progress {
    int operation;
    enum checker_phase phase;
    uint32_t slice;
    struct step_id step_at;
    uint32_t hops;
    enum awaited awaited; /* these two describe its last wait */
    uint32_t peer;
};

struct checker_state {
    struct checker_operation *operations;
    int count;
    int ranks;
    const struct layout *layout;
    struct checker_buffers *buffers; /* by operation */
    struct rank_pair *pairs;         /* by sender, then by receiver */
    struct rank_progress *progress_of;
    bool moved; /* something changed that another rank may be waiting for */
    uint32_t hops;
    int failed_operation; /* the operation that a failure belongs to */
    muster_error *error;
};

static const struct plan *plan_of(const struct checker_state *run,
                                  const struct rank_progress *progress)
{
    return &run->operations[progress->operation].collective->plans[progress->step_at.rank];
}

static struct rank_pair *pair_of(const struct checker_state *run, uint32_t from, uint32_t to)
{
    return &run->pairs[(size_t)from * run->ranks + to];
}

/* An operand of the rank's current step, or one of the signals that follow the operands. */
struct link_use {
    struct checker_fifo *queue; /* NULL unless it is a link */
    uint32_t peer;
    uint16_t chunk;
    bool receives;
};

static int use_count(const struct plan *plan, const struct step *step)
{
    return step->sources + step->destinations + (int)step_signal_count(plan, step);
}

static struct link_use link_use_at(const struct checker_state *run,
                                   const struct rank_progress *progress, const struct step *step,
                                   int index)
{
    const struct plan *plan = plan_of(run, progress);
    const int operands = step->sources + step->destinations;
    struct link_use use = {0};
    if (index < operands) {
        const struct operand *operand = &plan_operands(plan)[step->first_operand + index];
        if (operand->kind != OPERAND_LINK)
            return use;
        use = (struct link_use){NULL, plan_peers(plan)[operand->peer], operand->chunk,
                                index < step->sources};
    } else {
        const struct step_signal signal = step_signal_at(plan, step, index - operands);
        use = (struct link_use){NULL, plan_peers(plan)[signal.peer], SIGNAL_CHUNK, signal.awaited};
    }
    struct rank_pair *pair = use.receives ? pair_of(run, use.peer, progress->step_at.rank)
                                          : pair_of(run, progress->step_at.rank, use.peer);
    use.queue = &pair->queues[run->operations[progress->operation].protocol];
    return use;
}

static bool keep_waiting(struct rank_progress *progress, enum awaited awaited, uint32_t peer)
{
    progress->awaited = awaited;
    progress->peer = peer;
    return false;
}

/* A step that starts to wait returns the credits that LL has kept, on all its source links. */
static bool step_can_run(struct checker_state *run, struct rank_progress *progress,
                         const struct step *step)
{
    bool ready = true;
    for (int i = 0; i < use_count(plan_of(run, progress), step); i++) {
        const struct link_use use = link_use_at(run, progress, step, i);
        struct checker_fifo *queue = use.queue;
        if (queue && use.receives) {
            run->moved |= queue->credit != queue->received;
            queue->credit = queue->received;
            if (ready && queue->received == queue->sent)
                ready = keep_waiting(progress, AWAIT_DATA, use.peer);
        } else if (queue && ready && !slot_is_free(queue->sent, queue->credit)) {
            ready = keep_waiting(progress, AWAIT_CREDIT, use.peer);
        }
    }
    return ready;
}

static muster_status receive(struct checker_state *run, struct rank_progress *progress,
                             const struct step *step, uint32_t *carried)
{
    for (int i = 0; i < use_count(plan_of(run, progress), step); i++) {
        const struct link_use use = link_use_at(run, progress, step, i);
        struct checker_fifo *queue = use.queue;
        if (!queue || !use.receives)
            continue;
        const struct checker_slot *slot = &queue->slots[queue->received++ % FIFO_DEPTH];
        if (slot->operation != (uint32_t)progress->operation || slot->slice != progress->slice ||
            slot->chunk != use.chunk)
            return FAIL_AT(run->error, progress->step_at,
                           "expects slice %u of chunk %u, but rank %u, step %u sent slice %u of "
                           "chunk %u in operation %u",
                           progress->slice, use.chunk, use.peer, slot->step, slot->slice,
                           slot->chunk, slot->operation);
        carried[i] = slot->value;
        if (progress->slice == 0) {
            progress->hops = size_max(progress->hops, slot->hops);
            scratch_hear(&run->buffers[progress->operation].scratch, progress->step_at.rank,
                         (struct step_id){use.peer, slot->step});
        }
        if (run->operations[progress->operation].protocol == PROTOCOL_SIMPLE)
            queue->credit = queue->received;
    }
    return MUSTER_OK;
}

static void publish(struct checker_state *run, const struct rank_progress *progress,
                    const struct step *step, const uint32_t *carried)
{
    for (int i = step->sources; i < use_count(plan_of(run, progress), step); i++) {
        const struct link_use use = link_use_at(run, progress, step, i);
        struct checker_fifo *queue = use.queue;
        if (!queue || use.receives)
            continue;
        const bool counts =
            !run->layout || !layout_same_island(run->layout, progress->step_at.rank, (int)use.peer);
        queue->slots[queue->sent++ % FIFO_DEPTH] = (struct checker_slot){
            progress->operation,     progress->slice, progress->slice == 0 ? carried[i] : 0,
            progress->hops + counts, use.chunk,       progress->step_at.step};
    }
}

/* Moves on to the next step or slice, in the order that plan.h gives. */
static void next_turn(const struct checker_operation *operation, const struct plan *plan,
                      struct rank_progress *progress)
{
    const bool pairs = plan->interleaves && operation->protocol == PROTOCOL_SIMPLE;
    if (pairs && progress->slice % 2 == 0 && progress->slice + 1 < operation->slices) {
        progress->slice++;
    } else if (++progress->step_at.step < plan->step_count) {
        progress->slice -= pairs && progress->slice % 2;
    } else {
        progress->step_at.step = 0;
        progress->slice++;
    }
}

static muster_status run_steps(struct checker_state *run, struct rank_progress *progress)
{
    const struct checker_operation *operation = &run->operations[progress->operation];
    const struct plan *plan = plan_of(run, progress);
    uint32_t carried[2 * STEP_MAX_WIDTH] = {0};
    if (plan->step_count == 0)
        progress->slice = operation->slices;
    for (; progress->slice < operation->slices; next_turn(operation, plan, progress)) {
        const struct step *step = &plan_steps(plan)[progress->step_at.step];
        if (!step_can_run(run, progress, step))
            return MUSTER_OK;
        TRY(receive(run, progress, step, carried));
        if (progress->slice == 0)
            TRY(buffers_run_step(&run->buffers[progress->operation], progress->step_at, carried,
                                 run->error));
        publish(run, progress, step, carried);
        run->moved = true;
    }
    progress->slice--;
    progress->step_at.step = last_step(plan);
    progress->phase = PHASE_EXIT_BARRIER;
    return MUSTER_OK;
}

/* A peer cannot reach its next barrier of a kind before this rank has passed this one. */
static bool pass_barrier(struct checker_state *run, struct rank_progress *progress)
{
    const struct plan *plan = plan_of(run, progress);
    const enum checker_phase phase = progress->phase;
    const int after = progress->operation + 1;
    uint32_t hops = progress->hops;
    bool passed = true;
    for (int i = 0; i < plan->island_peers && plan->zero_copy; i++) {
        const uint32_t peer = plan_peers(plan)[i];
        struct rank_pair *out = pair_of(run, progress->step_at.rank, peer);
        const struct rank_pair *in = pair_of(run, peer, progress->step_at.rank);
        run->moved |= out->arrivals[phase].after != after;
        out->arrivals[phase].after = after;
        out->arrivals[phase].hops = progress->hops + !run->layout;
        hops = size_max(hops, in->arrivals[phase].hops);
        if (passed && in->arrivals[phase].after != after)
            passed = keep_waiting(
                progress, phase == PHASE_ENTRY_BARRIER ? AWAIT_ENTRY_BARRIER : AWAIT_EXIT_BARRIER,
                peer);
    }
    if (passed)
        progress->hops = hops;
    return passed;
}

static muster_status advance(struct checker_state *run, struct rank_progress *progress)
{
    while (progress->operation < run->count) {
        run->failed_operation = progress->operation;
        if (progress->phase == PHASE_ENTRY_BARRIER && pass_barrier(run, progress))
            progress->phase = PHASE_STEPS;
        if (progress->phase == PHASE_STEPS)
            TRY(run_steps(run, progress));
        if (progress->phase != PHASE_EXIT_BARRIER || !pass_barrier(run, progress))
            break;
        run->hops = size_max(run->hops, progress->hops);
        *progress =
            (struct rank_progress){progress->operation + 1, .step_at.rank = progress->step_at.rank};
    }
    return MUSTER_OK;
}

/* Follows the waits to their cause: a rank that has finished, or a cycle. */
static muster_status fail_deadlock(struct checker_state *run, const struct rank_progress *progress)
{
    static const char *const awaited[] = {[AWAIT_DATA] = "data from",
                                          [AWAIT_CREDIT] = "a free slot at",
                                          [AWAIT_ENTRY_BARRIER] = "the entry barrier with",
                                          [AWAIT_EXIT_BARRIER] = "the exit barrier with"};
    for (int i = 0; i < run->ranks && run->progress_of[progress->peer].operation < run->count; i++)
        progress = &run->progress_of[progress->peer];
    const struct rank_progress *peer = &run->progress_of[progress->peer];
    muster_error state = {"has finished"};
    if (peer->operation < run->count)
        error_format(&state, "waits in step %u for %s rank %u", peer->step_at.step,
                     awaited[peer->awaited], peer->peer);
    run->failed_operation = progress->operation;
    return FAIL_AT(run->error, progress->step_at,
                   "waits for ever in slice %u for %s rank %u, which %s", progress->slice,
                   awaited[progress->awaited], progress->peer, state.text);
}

static muster_status check_drained(struct checker_state *run, int operation)
{
    const struct checker_operation *what = &run->operations[operation];
    for (int rank = 0; rank < run->ranks; rank++) {
        const struct plan *plan = &what->collective->plans[rank];
        for (int i = 0; i < plan->peer_count; i++) {
            const uint32_t peer = plan_peers(plan)[i];
            const struct checker_fifo *queue = &pair_of(run, rank, peer)->queues[what->protocol];
            const struct checker_slot *slot = &queue->slots[queue->received % FIFO_DEPTH];
            if (queue->received != queue->sent && slot->operation == (uint32_t)operation)
                return FAIL_AT(run->error, ((struct step_id){rank, slot->step}),
                               "sends a slot that rank %u never reads", peer);
        }
    }
    return MUSTER_OK;
}

static muster_status run_to_the_end(struct checker_state *run)
{
    for (int rank = 0; rank < run->ranks; rank++)
        run->progress_of[rank].step_at.rank = rank;
    do {
        run->moved = false;
        for (int rank = 0; rank < run->ranks; rank++)
            TRY(advance(run, &run->progress_of[rank]));
    } while (run->moved);
    for (int rank = 0; rank < run->ranks; rank++)
        if (run->progress_of[rank].operation < run->count)
            return fail_deadlock(run, &run->progress_of[rank]);
    for (run->failed_operation = 0; run->failed_operation < run->count; run->failed_operation++) {
        TRY(check_drained(run, run->failed_operation));
        TRY(buffers_reach_goal(&run->buffers[run->failed_operation], run->error));
    }
    return MUSTER_OK;
}

static bool needs_simple(const struct checker_collective *collective)
{
    bool needs = false;
    for (int rank = 0; rank < collective->ranks; rank++)
        needs |= collective->plans[rank].island_peers > 0;
    return needs;
}

static muster_status prepare(struct checker_state *run, const struct checker_operation *operations)
{
    run->operations = calloc(run->count, sizeof *run->operations);
    run->buffers = calloc(run->count, sizeof *run->buffers);
    if (!run->operations || !run->buffers)
        return FAIL(run->error, MUSTER_NO_MEMORY, "out of memory");
    for (int i = 0; i < run->count; i++) {
        struct checker_operation *operation = &run->operations[i];
        *operation = operations[i];
        if (needs_simple(operation->collective))
            operation->protocol = PROTOCOL_SIMPLE;
        run->failed_operation = i;
        if (operation->collective->ranks != run->ranks || operation->slices == 0)
            return FAIL(run->error, MUSTER_INVALID, "it needs a slice, and the ranks of the first");
        TRY(checker_well_formed(operation->collective, run->error));
        TRY(buffers_open(&run->buffers[i], operation->collective, run->error));
    }
    run->pairs = calloc((size_t)run->ranks * run->ranks, sizeof *run->pairs);
    run->progress_of = calloc(run->ranks, sizeof *run->progress_of);
    return run->pairs && run->progress_of ? MUSTER_OK
                                          : FAIL(run->error, MUSTER_NO_MEMORY, "out of memory");
}

muster_status checker_run(const struct checker_operation *operations, int count,
                          const struct layout *layout, int *hops, muster_error *error)
{
    if (count < 1)
        return FAIL(error, MUSTER_INVALID, "there is no operation to check");
    struct checker_state run = {NULL, count, operations[0].collective->ranks, layout,
                                .error = error};
    muster_status status = prepare(&run, operations);
    if (status == MUSTER_OK)
        status = run_to_the_end(&run);
    static const char *const names[PROTOCOL_COUNT] = {"LL", "Simple", "LL128"};
    if (status == MUSTER_INVALID)
        error_format(error, "operation %d (%s): %s", run.failed_operation,
                     names[run.operations[run.failed_operation].protocol], error->text);
    *hops = (int)run.hops;
    for (int i = 0; i < count && run.buffers; i++)
        buffers_close(&run.buffers[i]);
    free(run.operations);
    free(run.buffers);
    free(run.pairs);
    free(run.progress_of);
    return status;
}
