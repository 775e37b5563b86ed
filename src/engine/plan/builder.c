/* Writing a plan, step by step. */
#include "engine/plan/builder.h"

#include <stdlib.h>
#include <string.h>

#include "common/error.h"

static const char no_memory[] = "out of memory";

/* Arrays double whenever their length reaches a power of two, so they need no capacity field. */
static void *grow_array(struct plan_builder *builder, void *array, size_t length, size_t most,
                        size_t item)
{
    if (length == most)
        builder->error_text = "it is too long";
    if (builder->error_text || (length & (length - 1)) != 0)
        return array;
    void *grown = realloc(array, size_max(1, 2 * length) * item);
    if (!grown)
        builder->error_text = no_memory;
    return grown ? grown : array;
}

static struct step *last_step(const struct plan_builder *builder)
{
    return builder->step_count > 0 ? &builder->steps[builder->step_count - 1] : NULL;
}

static bool is_empty(const struct step *step)
{
    return step->sources + step->destinations == 0 && !step->signals_island;
}

static void drop_empty_step(struct plan_builder *builder)
{
    const struct step *last = last_step(builder);
    builder->step_count -= last && is_empty(last) && !last->awaits_island;
}

/* In a larger island, an executor has no room for a step's operands and all its signals. */
static bool signals_share_steps(const struct plan_builder *builder)
{
    return builder->island_peers < ISLAND_MAX_RANKS / 2;
}

static void add_step(struct plan_builder *builder)
{
    builder->steps = grow_array(builder, builder->steps, builder->step_count, PLAN_MAX_STEPS,
                                sizeof(struct step));
    if (!builder->error_text)
        builder->steps[builder->step_count++] =
            (struct step){.kind = STEP_COPY, .first_operand = builder->operand_count};
}

static void open_step(struct plan_builder *builder, enum step_kind kind, bool completes)
{
    drop_empty_step(builder);
    if (!last_step(builder) || !is_empty(last_step(builder)) || !signals_share_steps(builder))
        add_step(builder);
    if (builder->error_text)
        return;
    last_step(builder)->kind = kind;
    last_step(builder)->completes = completes;
}

void plan_await_island(struct plan_builder *builder)
{
    drop_empty_step(builder);
    add_step(builder);
    if (!builder->error_text)
        last_step(builder)->awaits_island = true;
}

void plan_signal_island(struct plan_builder *builder)
{
    drop_empty_step(builder);
    if (!last_step(builder) || last_step(builder)->signals_island || !signals_share_steps(builder))
        add_step(builder);
    if (!builder->error_text)
        last_step(builder)->signals_island = true;
}

void plan_nvls(struct plan_builder *builder, bool completes)
{
    open_step(builder, STEP_NVLS, completes);
}

void plan_copy(struct plan_builder *builder)
{
    open_step(builder, STEP_COPY, false);
}

void plan_reduce(struct plan_builder *builder, bool completes)
{
    open_step(builder, STEP_REDUCE, completes);
}

static uint8_t peer_index(struct plan_builder *builder, int rank)
{
    for (int index = 0; index < builder->peer_count; index++)
        if (builder->peers[index] == (uint32_t)rank)
            return index;
    if (builder->peer_count == PLAN_MAX_PEERS) {
        builder->error_text = "it has too many peers";
        return 0;
    }
    builder->peers[builder->peer_count] = rank;
    return builder->peer_count++;
}

static struct operand to_operand(struct plan_builder *builder, struct operand_ref ref)
{
    struct operand operand = {.kind = ref.kind, .inputs = 1, .chunk = ref.chunk};
    if (ref.chunk >= PLAN_MAX_CHUNKS)
        builder->error_text = "it has too many chunks";
    if (ref.kind >= OPERAND_SCRATCH && ref.rank >= PLAN_MAX_SCRATCH_SLOTS)
        builder->error_text = "it needs too much scratch";
    else if (ref.kind >= OPERAND_SCRATCH)
        operand.peer = ref.rank;
    else if (ref.rank != builder->rank)
        operand.peer = peer_index(builder, ref.rank);
    else if (ref.kind == OPERAND_LINK)
        builder->error_text = "a rank has no link with itself";
    else
        operand.kind = ref.kind == OPERAND_PEER_INPUT ? OPERAND_INPUT : OPERAND_OUTPUT;
    if (ref.chunk >= builder->chunks)
        builder->chunks = ref.chunk + 1;
    return operand;
}

static void add_operand(struct plan_builder *builder, struct operand_ref ref, bool source)
{
    if (!builder->error_text && builder->step_count == 0)
        builder->error_text = "an operand comes before the first step";
    builder->operands = grow_array(builder, builder->operands, builder->operand_count,
                                   PLAN_MAX_OPERANDS, sizeof(struct operand));
    if (builder->error_text)
        return;
    struct step *step = &builder->steps[builder->step_count - 1];
    uint8_t *width = source ? &step->sources : &step->destinations;
    if (*width == STEP_MAX_WIDTH) {
        builder->error_text = "a step is too wide";
        return;
    }
    const size_t at = source ? (size_t)step->first_operand + step->sources : builder->operand_count;
    memmove(&builder->operands[at + 1], &builder->operands[at],
            (builder->operand_count - at) * sizeof(struct operand));
    builder->operands[at] = to_operand(builder, ref);
    builder->operand_count++;
    ++*width;
}

void plan_from(struct plan_builder *builder, struct operand_ref source)
{
    add_operand(builder, source, true);
}

void plan_from_partial(struct plan_builder *builder, struct operand_ref source, int inputs)
{
    add_operand(builder, source, true);
    if (builder->error_text)
        return;
    const struct step *step = &builder->steps[builder->step_count - 1];
    builder->operands[step->first_operand + step->sources - 1].inputs = inputs;
}

void plan_to(struct plan_builder *builder, struct operand_ref destination)
{
    add_operand(builder, destination, false);
}

void plan_pair(struct plan_builder *builder, struct operand_ref source,
               struct operand_ref destination)
{
    plan_from(builder, source);
    plan_to(builder, destination);
}

void plan_from_all(struct plan_builder *builder, int chunk)
{
    for (int rank = 0; rank < builder->ranks; rank++)
        plan_from(builder,
                  rank == builder->rank ? plan_input(rank, chunk) : plan_link(rank, chunk));
}

void plan_add_island(struct plan_builder *builder)
{
    for (int i = 0; i < layout_local_ranks(builder->layout, builder->rank); i++)
        if (i != builder->layout->local_rank_of[builder->rank])
            peer_index(builder, layout_local_peer(builder->layout, builder->rank, i));
    builder->island_peers = builder->peer_count;
}

void plan_add_barriers(struct plan_builder *builder)
{
    plan_add_island(builder);
    builder->zero_copy = builder->island_peers > 0;
}

static void mark_operand(struct plan *plan, struct operand operand)
{
    plan->has_links |= operand.kind == OPERAND_LINK;
    plan->multicast |= operand.kind == OPERAND_ALL_BUFFERS;
    if (operand.kind == OPERAND_SCRATCH || operand.kind == OPERAND_ALL_SCRATCH)
        plan->scratch_slots = size_max(plan->scratch_slots, operand.peer + 1);
}

static void mark_steps(struct plan_builder *builder, struct plan *plan)
{
    for (size_t i = 0; i < builder->step_count; i++) {
        struct step *step = &builder->steps[i];
        int links = step->awaits_island ? builder->island_peers : 0;
        for (int k = 0; k < step->sources + step->destinations; k++) {
            const struct operand operand = builder->operands[step->first_operand + k];
            step->inputs += k < step->sources ? operand.inputs : 0;
            links += k < step->sources && operand.kind == OPERAND_LINK;
            mark_operand(plan, operand);
        }
        step->receives_from_all = links == builder->ranks - 1;
        plan->has_links |= step_signal_count(plan, step) > 0;
    }
}

static void write_image(struct plan_builder *builder, struct plan *plan)
{
    *plan = (struct plan){.step_count = builder->step_count,
                          .operand_count = builder->operand_count,
                          .chunks = builder->chunks,
                          .peer_count = builder->peer_count,
                          .island_peers = builder->island_peers,
                          .zero_copy = builder->zero_copy,
                          .multicast = builder->multicast};
    mark_steps(builder, plan);
    plan->image = malloc(size_max(plan_image_bytes(plan), 1));
    if (!plan->image) {
        builder->error_text = no_memory;
        return;
    }
    if (plan->step_count > 0)
        memcpy((void *)plan_steps(plan), builder->steps, plan->step_count * sizeof(struct step));
    if (plan->operand_count > 0)
        memcpy((void *)plan_operands(plan), builder->operands,
               plan->operand_count * sizeof(struct operand));
    memcpy((void *)plan_peers(plan), builder->peers, plan->peer_count * sizeof(uint32_t));
}

muster_status plan_finish(struct plan_builder *builder, struct plan *plan, muster_error *error)
{
    drop_empty_step(builder);
    if (!builder->error_text && builder->step_count == 0 && !builder->zero_copy)
        builder->error_text = "it is empty";
    if (!builder->error_text)
        write_image(builder, plan);
    free(builder->steps);
    free(builder->operands);
    if (builder->error_text == no_memory)
        return FAIL_MEMORY(error, "no memory for the plan of rank %d", builder->rank);
    if (builder->error_text)
        return FAIL(error, MUSTER_UNSUPPORTED, "cannot build the plan of rank %d: %s",
                    builder->rank, builder->error_text);
    return MUSTER_OK;
}

void plan_free(struct plan *plan)
{
    free((void *)plan->image);
    *plan = (struct plan){0};
}
