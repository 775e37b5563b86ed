/* Running one collective's plan on a CPU. */
#include <string.h>

#include "kernels/cpu/fifo.h"
#include "kernels/cpu/reduce.h"
#include "kernels/cpu/run.h"

struct job {
    struct work_run *run;
    const struct endpoint *self;
    const struct work *work;
    struct stall *lack;
};

static struct fifo fifo_with(const struct job *job, uint32_t peer_index)
{
    return fifo_open(job->self, plan_peers(&job->run->sliced->plan)[peer_index], TRAFFIC_COLLECTIVE,
                     job->work->protocol);
}

static void place_buffer(const struct job *job, const struct operand *operand, uint32_t index)
{
    const bool is_input = operand->kind == OPERAND_INPUT || operand->kind == OPERAND_PEER_INPUT;
    uint64_t base = (uintptr_t)(is_input ? job->work->input : job->work->output);
    const uint64_t *scalar = &job->work->scalar;
    if (operand->kind >= OPERAND_PEER_INPUT) {
        const uint64_t *said = job->run->greetings[operand->peer];
        base = said[is_input ? ENTRY_INPUT : ENTRY_OUTPUT];
        scalar = &said[ENTRY_SCALAR];
    }
    job->run->places[index] =
        (char *)(uintptr_t)(base + slice_start(job->run->sliced, operand->chunk, job->run->offset));
    if (is_input && job->work->op == MUSTER_MULSUM)
        job->run->scalars[index] = scalar;
}

static bool place_slot(const struct job *job, uint32_t index, bool is_source)
{
    struct work_run *run = job->run;
    const struct fifo *fifo = &run->fifos[index];
    const uint32_t length = run->lengths[index];
    run->places[index] = is_source ? (char *)fifo_filled_slot(fifo, length, run->history,
                                                              run->unpacked[index], job->lack)
                                   : fifo_free_slot(fifo, run->unpacked[index], job->lack);
    return run->places[index];
}

static bool resolve_operands(const struct job *job, const struct step *step,
                             const struct operand *operands)
{
    struct work_run *run = job->run;
    const uint32_t sources = step->sources;
    const uint32_t count = sources + step->destinations;
    for (uint32_t index = run->next; index < count; index++) {
        const struct operand operand = operands[index];
        run->lengths[index] =
            slice_length(run->sliced, job->work->bytes, operand.chunk, run->offset);
        if (index < sources)
            run->scalars[index] = NULL;
        if (operand.kind != OPERAND_LINK) {
            place_buffer(job, &operand, index);
            continue;
        }
        run->fifos[index] = fifo_with(job, operand.peer);
        if (!place_slot(job, index, index < sources)) {
            run->next = index;
            return false;
        }
    }
    run->next = 0;
    return true;
}

/*
 * Writing past the caches spares reading a line before it is overwritten, but is slower for a line
 * that is cached, as all are in place. So a middling reduction goes half each way: only peers'
 * outputs are streamed. A middling copy is up to twice as fast through the caches.
 */
static int streamed_destinations(const struct job *job, const struct step *step,
                                 const struct operand *operands)
{
    enum { MIDDLING = 2 * MIB, LARGE = 16 * MIB }; /* the outputs of all ranks */
    const uint64_t outputs = job->work->bytes * job->self->ranks;
    if (!job->run->sliced->plan.zero_copy || job->work->input == job->work->output ||
        outputs < (step->completes ? MIDDLING : LARGE))
        return 0;
    int count = 0;
    while (count < step->destinations &&
           (outputs >= LARGE || operands[step->sources + count].kind == OPERAND_PEER_OUTPUT))
        count++;
    return count;
}

static void move_data(const struct job *job, const struct step *step,
                      const struct operand *operands)
{
    const struct work_run *run = job->run;
    const bool pairwise = step->kind == STEP_COPY;
    const int streamed = streamed_destinations(job, step, operands);
    for (int i = 0; i < (pairwise ? step->sources : 1); i++)
        cpu_reduce(&(struct cpu_reduction){
            .sources = (const char *const *)&run->places[i],
            .scalars = &run->scalars[i],
            .destinations = &run->places[step->sources + i],
            .source_count = pairwise ? 1 : step->sources,
            .destination_count = pairwise ? 1 : step->destinations,
            .bytes = run->lengths[i],
            .type = job->work->type,
            .op = job->work->op,
            .divisor = step->completes && job->work->op == MUSTER_AVG ? job->self->ranks : 0,
            .streamed = streamed,
            .operands = &operands[i],
        });
}

static void swap_bytes(char *a, char *b, uint32_t length)
{
    enum { PIECE = 4096 };
    char kept[PIECE];
    for (uint32_t done = 0; done < length; done += PIECE) {
        const size_t bytes = size_min(length - done, PIECE);
        memcpy(kept, a + done, bytes);
        memcpy(a + done, b + done, bytes);
        memcpy(b + done, kept, bytes);
    }
}

/* See work_swaps. A source's chunk is the peer's rank, and a destination's the own. */
static void swap_data(const struct work_run *run, const struct step *step,
                      const struct operand *operands)
{
    for (int from = 0, to = step->sources; from < step->sources; from++, to++) {
        const uint32_t first = swap_first_part(run->lengths[from]);
        if (operands[to].chunk < operands[from].chunk)
            swap_bytes(run->places[from], run->places[to], first);
        else if (operands[to].chunk > operands[from].chunk)
            swap_bytes(run->places[from] + first, run->places[to] + first,
                       run->lengths[from] - first);
    }
}

/* Data first: a peer is more likely to be waiting for it than for a credit. */
static void publish_slots(const struct job *job, const struct step *step,
                          const struct operand *operands)
{
    const struct work_run *run = job->run;
    for (int index = step->sources + step->destinations; index-- > 0;) {
        if (operands[index].kind != OPERAND_LINK)
            continue;
        const struct fifo *fifo = &run->fifos[index];
        if (index < step->sources)
            fifo_hand_back(fifo);
        else
            fifo_publish(fifo, run->places[index], run->lengths[index], run->history);
    }
}

/* Returns after each slice, so that a long operation notices an abort. */
static enum executor_progress run_slice(const struct job *job)
{
    struct work_run *run = job->run;
    const struct plan *plan = &run->sliced->plan;
    for (const uint32_t first = run->step; run->step < plan->step_count; run->step++) {
        const struct step *step = &plan_steps(plan)[run->step];
        const struct operand *operands = &plan_operands(plan)[step->first_operand];
        if (!resolve_operands(job, step, operands))
            return run->step == first ? PROGRESS_BLOCKED : PROGRESS_MOVED;
        if (work_swaps(job->work, plan))
            swap_data(run, step, operands);
        else
            move_data(job, step, operands);
        publish_slots(job, step, operands);
    }
    run->step = 0;
    run->offset += run->sliced->slice_bytes;
    return run->offset < run->sliced->chunk_bytes ? PROGRESS_MOVED : PROGRESS_DONE;
}

static void greet_peers(const struct job *job)
{
    const struct work *work = job->work;
    job->run->all_registered = work->input_peer_offsets && work->output_peer_offsets;
    for (uint32_t index = 0; index < work->sliced.plan.peer_count; index++) {
        const struct fifo fifo = fifo_with(job, index);
        uint64_t said[ENTRY_FIELDS] = {
            [ENTRY_SCALAR] = work->scalar, [ENTRY_CALL_HASH] = job->run->history};
        if (work->input_peer_offsets && work->output_peer_offsets) {
            said[ENTRY_INPUT] = (uintptr_t)work->input + work->input_peer_offsets[fifo.peer];
            said[ENTRY_OUTPUT] = (uintptr_t)work->output + work->output_peer_offsets[fifo.peer];
        }
        fifo_greet(&fifo, said);
    }
}

static bool hear_greetings(const struct job *job)
{
    struct work_run *run = job->run;
    for (; run->next < run->sliced->plan.peer_count; run->next++) {
        const struct fifo fifo = fifo_with(job, run->next);
        uint64_t *said = run->greetings[run->next];
        if (!fifo_has_greeting(&fifo, run->history, said, job->lack))
            return false;
        run->all_registered &= work_allows_zero_copy(job->work, said);
    }
    run->next = 0;
    if (!run->all_registered)
        run->sliced = &job->work->staged;
    return true;
}

static void bid_farewells(const struct job *job)
{
    for (uint32_t index = 0; index < job->run->sliced->plan.peer_count; index++) {
        const struct fifo fifo = fifo_with(job, index);
        fifo_bid_farewell(&fifo);
    }
}

static bool hear_farewells(const struct job *job)
{
    for (; job->run->next < job->run->sliced->plan.peer_count; job->run->next++) {
        const struct fifo fifo = fifo_with(job, job->run->next);
        if (!fifo_has_farewell(&fifo, job->lack))
            return false;
    }
    return true;
}

static void start(const struct job *job)
{
    struct work_run *run = job->run;
    run->sliced = &job->work->sliced;
    if (run->sliced->plan.multicast) {
        run->spread = *run->sliced;
        run->spread.plan = plan_unicast(&run->sliced->plan);
        run->sliced = &run->spread;
    }
    run->history = *job->self->call_hashes =
        call_hash_next(*job->self->call_hashes, job->work->signature);
    run->offset = run->step = run->next = 0;
    run->phase = run->sliced->plan.zero_copy ? WORK_GREETING : WORK_STEPS;
    if (run->sliced->plan.zero_copy)
        greet_peers(job);
}

enum executor_progress work_run_advance(struct work_run *run, const struct endpoint *self,
                                        const struct work *work, struct stall *lack)
{
    const struct job job = {run, self, work, lack};
    if (run->phase == WORK_NEW)
        start(&job);
    if (run->phase == WORK_GREETING) {
        if (!hear_greetings(&job))
            return PROGRESS_BLOCKED;
        run->phase = WORK_STEPS;
    }
    if (run->phase == WORK_STEPS) {
        const enum executor_progress progress = run_slice(&job);
        if (progress != PROGRESS_DONE)
            return progress;
        if (run->sliced->plan.zero_copy) {
            bid_farewells(&job);
            run->phase = WORK_FAREWELL;
            return PROGRESS_MOVED;
        }
    }
    if (run->phase == WORK_FAREWELL && !hear_farewells(&job))
        return PROGRESS_BLOCKED;
    run->phase = WORK_NEW;
    return PROGRESS_DONE;
}
