/* Running one collective's plan on a CPU. */
#include <string.h>

#include "kernels/cpu/reduce.h"
#include "kernels/cpu/run.h"

struct run_context {
    struct work_run *run;
    const struct endpoint *self;
    const struct work *work;
    struct stall *stall;
};

static struct fifo fifo_with(const struct run_context *ctx, uint32_t peer_index)
{
    return fifo_open(ctx->self, plan_peers(ctx->run->plan)[peer_index], TRAFFIC_COLLECTIVE,
                     ctx->work->protocol);
}

static char *scratch_slot(const struct run_context *ctx, char *scratch,
                          const struct operand *operand)
{
    return scratch + scratch_offset(&ctx->self->scratch, 0, operand->peer);
}

/* A multicast operand gets this rank's own address. */
static void resolve_buffer(const struct run_context *ctx, const struct operand *operand,
                           uint32_t index, bool is_source)
{
    if (operand->kind == OPERAND_SCRATCH || operand->kind == OPERAND_ALL_SCRATCH) {
        ctx->run->addresses[index] = scratch_slot(ctx, ctx->self->scratch.own, operand);
        return;
    }
    const bool is_input = operand->kind == OPERAND_INPUT || operand->kind == OPERAND_PEER_INPUT ||
                          (operand->kind == OPERAND_ALL_BUFFERS && is_source);
    uint64_t base = (uintptr_t)(is_input ? ctx->work->input : ctx->work->output);
    const uint64_t *scalar = &ctx->work->scalar;
    if (operand->kind == OPERAND_PEER_INPUT || operand->kind == OPERAND_PEER_OUTPUT) {
        const uint64_t *fields = ctx->run->entry_messages[operand->peer];
        base = fields[is_input ? ENTRY_INPUT : ENTRY_OUTPUT];
        scalar = &fields[ENTRY_SCALAR];
    }
    ctx->run->addresses[index] =
        (char *)(uintptr_t)(base + slice_start(ctx->run->sliced, operand->chunk, ctx->run->offset));
    if (is_input && ctx->work->op == MUSTER_MULSUM)
        ctx->run->scalars[index] = scalar;
}

static bool resolve_slot(const struct run_context *ctx, uint32_t index, bool is_source)
{
    struct work_run *run = ctx->run;
    const struct fifo *fifo = &run->fifos[index];
    const uint32_t length = run->lengths[index];
    run->addresses[index] = is_source
                                ? (char *)fifo_poll_receive_slot(fifo, length, run->call_hash,
                                                                 run->unpacked[index], ctx->stall)
                                : fifo_poll_send_slot(fifo, run->unpacked[index], ctx->stall);
    return run->addresses[index];
}

static bool resolve_operands(const struct run_context *ctx, const struct step *step,
                             const struct operand *operands)
{
    struct work_run *run = ctx->run;
    const uint32_t sources = step->sources;
    const uint32_t count = sources + step->destinations;
    for (uint32_t index = run->next; index < count; index++) {
        const struct operand operand = operands[index];
        run->lengths[index] =
            slice_length(run->sliced, ctx->work->bytes, operand.chunk, run->offset);
        if (index < sources)
            run->scalars[index] = NULL;
        if (operand.kind != OPERAND_LINK) {
            resolve_buffer(ctx, &operand, index, index < sources);
            continue;
        }
        run->fifos[index] = fifo_with(ctx, operand.peer);
        if (!resolve_slot(ctx, index, index < sources)) {
            run->next = index;
            return false;
        }
    }
    const struct plan *plan = run->plan;
    for (run->next = size_max(run->next, count); run->next < count + step_signal_count(plan, step);
         run->next++) {
        const struct step_signal signal = step_signal_at(plan, step, run->next - count);
        run->lengths[run->next] = 0;
        run->fifos[run->next] = fifo_with(ctx, signal.peer);
        if (!resolve_slot(ctx, run->next, signal.awaited))
            return false;
    }
    run->next = 0;
    return true;
}

/*
 * A non-temporal store avoids reading a cache line before it is overwritten. But it is slower for a
 * line that is cached, as all lines of an in-place call are. So a reduction of medium size streams
 * only to peers' outputs. A copy of medium size is up to twice as fast through the caches.
 */
static int streamed_destinations(const struct run_context *ctx, const struct step *step,
                                 const struct operand *operands)
{
    enum { MEDIUM = 2 * MIB, LARGE = 16 * MIB }; /* the outputs of all ranks */
    const uint64_t outputs = ctx->work->bytes * ctx->self->ranks;
    const struct plan *plan = ctx->run->plan;
    if (!plan->zero_copy || plan->has_links || ctx->work->input == ctx->work->output ||
        outputs < (step->completes ? MEDIUM : LARGE))
        return 0;
    int count = 0;
    while (count < step->destinations &&
           (outputs >= LARGE || operands[step->sources + count].kind == OPERAND_PEER_OUTPUT))
        count++;
    return count;
}

static void move_data(const struct run_context *ctx, const struct step *step,
                      const struct operand *operands)
{
    const struct work_run *run = ctx->run;
    const bool pairwise = step->kind == STEP_COPY;
    const int streamed = streamed_destinations(ctx, step, operands);
    for (int i = 0; i < (pairwise ? step->sources : 1); i++)
        cpu_reduce(&(struct cpu_reduction){
            .sources = (const char *const *)&run->addresses[i],
            .scalars = &run->scalars[i],
            .destinations = &run->addresses[step->sources + i],
            .source_count = pairwise ? 1 : step->sources,
            .destination_count = pairwise ? 1 : step->destinations,
            .bytes = run->lengths[i],
            .type = ctx->work->type,
            .op = ctx->work->op,
            .divisor = step->completes && ctx->work->op == MUSTER_AVG ? ctx->self->ranks : 0,
            .streamed = streamed,
            .operands = &operands[i],
        });
}

/* Lists the addresses that operand `index` of an NVLS step stands for, and returns their number. */
static int list_members(const struct run_context *ctx, const struct operand *operands, int index,
                        char **addresses)
{
    const struct work_run *run = ctx->run;
    const struct plan *plan = run->plan;
    const struct operand *operand = &operands[index];
    const int peers = operand->kind >= OPERAND_ALL_BUFFERS ? plan->island_peers : 0;
    for (int peer = 0; peer < peers; peer++) {
        if (operand->kind == OPERAND_ALL_SCRATCH)
            addresses[peer] =
                scratch_slot(ctx, ctx->self->scratch.of_rank[plan_peers(plan)[peer]], operand);
        else
            addresses[peer] =
                (char *)(uintptr_t)(run->entry_messages[peer][index ? ENTRY_OUTPUT : ENTRY_INPUT] +
                                    slice_start(run->sliced, operand->chunk, run->offset));
    }
    addresses[peers] = run->addresses[index];
    return peers + 1;
}

/* Does what an NVSwitch would do, with the peers' own addresses. */
static void move_multicast(const struct run_context *ctx, const struct operand *operands)
{
    static const uint64_t *const no_scalars[STEP_MAX_WIDTH];
    char *sources[STEP_MAX_WIDTH];
    char *destinations[STEP_MAX_WIDTH];
    cpu_reduce(&(struct cpu_reduction){
        .sources = (const char *const *)sources,
        .scalars = no_scalars,
        .destinations = destinations,
        .source_count = list_members(ctx, operands, 0, sources),
        .destination_count = list_members(ctx, operands, 1, destinations),
        .bytes = size_round_up(ctx->run->lengths[0], MULTICAST_VECTOR),
        .type = ctx->work->type,
        .op = ctx->work->op,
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

/* See work_swaps. A source's chunk is the peer's rank, and a destination's chunk is this rank. */
static void swap_data(const struct work_run *run, const struct step *step,
                      const struct operand *operands)
{
    for (int from = 0, to = step->sources; from < step->sources; from++, to++) {
        const uint32_t first = swap_first_part(run->lengths[from]);
        if (operands[to].chunk < operands[from].chunk)
            swap_bytes(run->addresses[from], run->addresses[to], first);
        else if (operands[to].chunk > operands[from].chunk)
            swap_bytes(run->addresses[from] + first, run->addresses[to] + first,
                       run->lengths[from] - first);
    }
}

/* Data first: a peer is more likely to be waiting for it than for a credit. */
static void publish_slots(const struct run_context *ctx, const struct step *step,
                          const struct operand *operands)
{
    const struct work_run *run = ctx->run;
    const struct plan *plan = run->plan;
    const int count = step->sources + step->destinations;
    for (int index = count + (int)step_signal_count(plan, step); index-- > 0;) {
        if (index < count && operands[index].kind != OPERAND_LINK)
            continue;
        const struct fifo *fifo = &run->fifos[index];
        if (index < count ? index < step->sources
                          : step_signal_at(plan, step, index - count).awaited)
            fifo_return_credit(fifo);
        else
            fifo_publish(fifo, run->addresses[index], run->lengths[index], run->call_hash);
    }
}

/* A CPU has one channel, so its slices take the variants in turn. */
static const struct plan *plan_of_slice(const struct sliced_plan *sliced, uint64_t offset)
{
    const struct plan *plan = &sliced->plan;
    return plan->variants ? &plan_variants(plan)[offset / sliced->slice_bytes % plan->variants]
                          : plan;
}

/* Returns after each slice or pair of slices, so that a long operation notices an abort. */
static enum executor_progress run_slice(const struct run_context *ctx)
{
    struct work_run *run = ctx->run;
    const uint32_t slice = run->sliced->slice_bytes;
    const struct plan *plan = run->plan = plan_of_slice(run->sliced, run->start);
    const bool interleaves = plan->interleaves && ctx->work->protocol == PROTOCOL_SIMPLE;
    const uint64_t stride =
        size_max(run->sliced->plan.variants, 1) * slice; /* to the variant's next slice */
    const uint32_t pair = interleaves && run->start + stride < run->sliced->chunk_bytes;
    for (const uint32_t first = run->turn; run->turn < (uint32_t)plan->step_count << pair;
         run->turn++) {
        run->step = run->turn >> pair;
        run->offset = run->start + (run->turn & pair) * stride;
        const struct step *step = &plan_steps(plan)[run->step];
        const struct operand *operands = &plan_operands(plan)[step->first_operand];
        if (!resolve_operands(ctx, step, operands))
            return run->turn == first ? PROGRESS_BLOCKED : PROGRESS_MOVED;
        if (work_swaps(ctx->work, plan))
            swap_data(run, step, operands);
        else if (step->kind == STEP_NVLS)
            move_multicast(ctx, operands);
        else
            move_data(ctx, step, operands);
        publish_slots(ctx, step, operands);
    }
    run->turn = run->step = 0;
    run->start += slice;
    if (interleaves && run->start % stride == 0) /* every variant has run a pair */
        run->start += stride;
    return run->start < run->sliced->chunk_bytes ? PROGRESS_MOVED : PROGRESS_DONE;
}

static void send_entries(const struct run_context *ctx)
{
    const struct work *work = ctx->work;
    ctx->run->all_registered = work->input_peer_offsets && work->output_peer_offsets;
    for (uint32_t index = 0; index < work->sliced.plan.island_peers; index++) {
        const struct fifo fifo = fifo_with(ctx, index);
        uint64_t fields[ENTRY_FIELDS] = {
            [ENTRY_SCALAR] = work_entry_scalar(work), [ENTRY_CALL_HASH] = ctx->run->call_hash};
        if (work->input_peer_offsets && work->output_peer_offsets) {
            fields[ENTRY_INPUT] = (uintptr_t)work->input + work->input_peer_offsets[fifo.peer];
            fields[ENTRY_OUTPUT] = (uintptr_t)work->output + work->output_peer_offsets[fifo.peer];
        }
        fifo_send_entry(&fifo, fields);
    }
}

static bool poll_entries(const struct run_context *ctx)
{
    struct work_run *run = ctx->run;
    for (; run->next < run->sliced->plan.island_peers; run->next++) {
        const struct fifo fifo = fifo_with(ctx, run->next);
        uint64_t *fields = run->entry_messages[run->next];
        if (!fifo_poll_entry(&fifo, run->call_hash, fields, ctx->stall))
            return false;
        run->all_registered &= work_allows_zero_copy(ctx->work, fields);
    }
    run->next = 0;
    if (!run->all_registered)
        run->sliced = &ctx->work->staged;
    return true;
}

static void send_exits(const struct run_context *ctx)
{
    for (uint32_t index = 0; index < ctx->run->sliced->plan.island_peers; index++) {
        const struct fifo fifo = fifo_with(ctx, index);
        fifo_send_exit(&fifo);
    }
}

static bool poll_exits(const struct run_context *ctx)
{
    for (; ctx->run->next < ctx->run->sliced->plan.island_peers; ctx->run->next++) {
        const struct fifo fifo = fifo_with(ctx, ctx->run->next);
        if (!fifo_poll_exit(&fifo, ctx->stall))
            return false;
    }
    return true;
}

static void start(const struct run_context *ctx)
{
    struct work_run *run = ctx->run;
    run->sliced = &ctx->work->sliced;
    run->plan = &run->sliced->plan;
    run->call_hash = *ctx->self->call_hashes =
        call_hash_next(*ctx->self->call_hashes, ctx->work->signature);
    run->start = run->turn = run->step = run->next = 0;
    run->phase = run->sliced->plan.zero_copy ? WORK_ENTRY_BARRIER : WORK_STEPS;
    if (run->sliced->plan.zero_copy)
        send_entries(ctx);
}

enum executor_progress work_run_advance(struct work_run *run, const struct endpoint *self,
                                        const struct work *work, struct stall *stall)
{
    const struct run_context ctx = {run, self, work, stall};
    if (run->phase == WORK_NEW)
        start(&ctx);
    if (run->phase == WORK_ENTRY_BARRIER) {
        if (!poll_entries(&ctx))
            return PROGRESS_BLOCKED;
        run->phase = WORK_STEPS;
    }
    if (run->phase == WORK_STEPS) {
        const enum executor_progress progress = run_slice(&ctx);
        if (progress != PROGRESS_DONE)
            return progress;
        if (run->sliced->plan.zero_copy) {
            send_exits(&ctx);
            run->phase = WORK_EXIT_BARRIER;
            return PROGRESS_MOVED;
        }
    }
    if (run->phase == WORK_EXIT_BARRIER && !poll_exits(&ctx))
        return PROGRESS_BLOCKED;
    run->phase = WORK_NEW;
    return PROGRESS_DONE;
}
