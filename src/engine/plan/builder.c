/* Writing a plan, step by step. */
#include "engine/plan/builder.h"

#include <stdlib.h>
#include <string.h>

#include "common/error.h"

static const char no_memory[] = "out of memory";

/* Arrays double whenever their length reaches a power of two, so they need no capacity field. */
static void *grow_array(struct plan_builder *builder, void *array, size_t length, size_t item)
{
    if (length == UINT16_MAX)
        builder->error_text = "it is too long";
    if (builder->error_text || (length & (length - 1)) != 0)
        return array;
    void *grown = realloc(array, size_max(1, 2 * length) * item);
    if (!grown)
        builder->error_text = no_memory;
    return grown ? grown : array;
}

static void drop_empty_step(struct plan_builder *builder)
{
    if (builder->step_count > 0 &&
        builder->steps[builder->step_count - 1].first_operand == builder->operand_count)
        builder->step_count--;
}

static void open_step(struct plan_builder *builder, enum step_kind kind, bool completes)
{
    drop_empty_step(builder);
    builder->steps = grow_array(builder, builder->steps, builder->step_count, sizeof(struct step));
    if (!builder->error_text)
        builder->steps[builder->step_count++] = (struct step){
            .kind = kind, .completes = completes, .first_operand = builder->operand_count};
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
    if (builder->peer_numbers[rank])
        return builder->peer_numbers[rank] - 1;
    if (builder->peer_count == PLAN_MAX_PEERS) {
        builder->error_text = "it has too many peers";
        return 0;
    }
    builder->peers[builder->peer_count] = rank;
    builder->peer_numbers[rank] = builder->peer_count + 1;
    return builder->peer_count++;
}

static struct operand to_operand(struct plan_builder *builder, struct operand_ref ref)
{
    struct operand operand = {.kind = ref.kind, .inputs = 1, .chunk = ref.chunk};
    if (ref.chunk >= PLAN_MAX_CHUNKS)
        builder->error_text = "it has too many chunks";
    if (ref.kind >= OPERAND_ALL_INPUTS)
        builder->multicast = true;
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
    builder->operands =
        grow_array(builder, builder->operands, builder->operand_count, sizeof(struct operand));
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

void plan_add_barriers(struct plan_builder *builder)
{
    builder->zero_copy = builder->ranks > 1;
    for (int rank = 0; rank < builder->ranks; rank++)
        if (rank != builder->rank)
            peer_index(builder, rank);
}

static void mark_steps(struct plan_builder *builder)
{
    for (size_t i = 0; i < builder->step_count; i++) {
        struct step *step = &builder->steps[i];
        int links = 0;
        for (int k = 0; k < step->sources + step->destinations; k++) {
            const struct operand operand = builder->operands[step->first_operand + k];
            const uint8_t kind = operand.kind;
            step->inputs += k < step->sources ? operand.inputs : 0;
            links += k < step->sources && kind == OPERAND_LINK;
            builder->zero_copy |= kind == OPERAND_PEER_INPUT || kind == OPERAND_PEER_OUTPUT;
        }
        step->receives_from_all = links == builder->ranks - 1;
    }
}

static void write_image(struct plan_builder *builder, struct plan *plan)
{
    mark_steps(builder);
    *plan = (struct plan){.step_count = builder->step_count,
                          .operand_count = builder->operand_count,
                          .chunks = builder->chunks,
                          .peer_count = builder->peer_count,
                          .zero_copy = builder->zero_copy,
                          .multicast = builder->multicast};
    plan->image = malloc(size_max(plan_image_bytes(plan), 1));
    if (!plan->image) {
        builder->error_text = no_memory;
        return;
    }
    if (plan->step_count > 0) {
        memcpy((void *)plan_steps(plan), builder->steps, plan->step_count * sizeof(struct step));
        memcpy((void *)plan_operands(plan), builder->operands,
               plan->operand_count * sizeof(struct operand));
    }
    memcpy((void *)plan_peers(plan), builder->peers, plan->peer_count * sizeof(uint32_t));
}

/* Inputs go in rank order, so results equal the staged plans'. A rank's own output goes last. */
static void add_unicast_operand(struct plan_builder *unicast, struct operand operand, bool source)
{
    const int chunk = operand.chunk;
    if (operand.kind == OPERAND_ALL_INPUTS)
        for (int rank = 0; rank < unicast->ranks; rank++)
            add_operand(unicast, plan_input(rank, chunk), source);
    else if (operand.kind == OPERAND_ALL_OUTPUTS)
        for (int distance = 1; distance <= unicast->ranks; distance++)
            add_operand(unicast, plan_output((unicast->rank + distance) % unicast->ranks, chunk),
                        source);
    else if (operand.kind <= OPERAND_OUTPUT)
        add_operand(
            unicast,
            (operand.kind == OPERAND_INPUT ? plan_input : plan_output)(unicast->rank, chunk),
            source);
    else
        add_operand(unicast,
                    (struct operand_ref){operand.kind, (int)unicast->peers[operand.peer], chunk},
                    source);
}

static void append_unicast_plan(struct plan_builder *builder, struct plan *plan)
{
    struct plan_builder unicast = {.rank = builder->rank, .ranks = builder->ranks};
    for (int i = 0; i < builder->peer_count; i++)
        peer_index(&unicast, (int)builder->peers[i]);
    for (const struct step *step = builder->steps; step < builder->steps + builder->step_count;
         step++) {
        open_step(&unicast, step->kind, step->completes);
        for (int i = 0; i < step->sources + step->destinations; i++)
            add_unicast_operand(&unicast, builder->operands[step->first_operand + i],
                                i < step->sources);
    }
    struct plan unicast_plan = {0};
    if (!unicast.error_text)
        write_image(&unicast, &unicast_plan);
    const size_t start = plan_image_bytes(plan);
    char *image = unicast.error_text
                      ? NULL
                      : realloc((void *)plan->image, start + plan_image_bytes(&unicast_plan));
    if (image) {
        plan->image = image;
        plan->unicast_bytes = plan_image_bytes(&unicast_plan);
        memcpy(image + start, unicast_plan.image, plan->unicast_bytes);
    } else {
        builder->error_text = unicast.error_text ? unicast.error_text : no_memory;
        plan_free(plan);
    }
    plan_free(&unicast_plan);
    free(unicast.steps);
    free(unicast.operands);
}

muster_status plan_finish(struct plan_builder *builder, struct plan *plan, muster_error *error)
{
    drop_empty_step(builder);
    if (!builder->error_text && builder->step_count == 0 && !builder->zero_copy)
        builder->error_text = "it is empty";
    if (!builder->error_text)
        write_image(builder, plan);
    if (!builder->error_text && builder->multicast)
        append_unicast_plan(builder, plan);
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
