/* Tries each way to deal the buffers, and keeps the first that accounts for all of a plan. */
#include "engine/plan/one_shot_shape.h"

struct reading {
    const struct plan *plan;
    uint32_t rank;
    uint32_t ranks;
    struct one_shot_shape shape;
};

static bool is_chunk(struct operand operand, enum operand_kind kind, uint32_t chunk)
{
    return operand.kind == kind && operand.chunk == chunk;
}

/* False for a rank that the set has already. */
static bool add_rank(uint8_t *set, uint32_t rank)
{
    const bool is_new = !(*set >> rank & 1);
    *set |= 1U << rank;
    return is_new;
}

static bool read_copy(struct reading *reading, struct operand from, struct operand to)
{
    struct one_shot_shape *shape = &reading->shape;
    const uint32_t *peers = plan_peers(reading->plan);
    const uint32_t own = shape->own_chunk;
    if (to.kind == OPERAND_LINK)
        return is_chunk(from, OPERAND_INPUT, shape->scatters_input ? peers[to.peer] : own) &&
               add_rank(&shape->sends, peers[to.peer]);
    if (from.kind == OPERAND_LINK)
        return is_chunk(to, OPERAND_OUTPUT, shape->gathers_output ? peers[from.peer] : own) &&
               (shape->gathers_output || !(shape->receives || shape->keeps)) &&
               add_rank(&shape->receives, peers[from.peer]);
    shape->keeps = true;
    return is_chunk(from, OPERAND_INPUT, own) && is_chunk(to, OPERAND_OUTPUT, own) &&
           (shape->gathers_output || !shape->receives);
}

static bool read_reduction(struct reading *reading, const struct step *step,
                           const struct operand *operands)
{
    struct one_shot_shape *shape = &reading->shape;
    bool fits = step->completes && step->sources == reading->ranks && step->destinations == 1 &&
                is_chunk(operands[step->sources], OPERAND_OUTPUT, shape->own_chunk) &&
                !shape->keeps;
    for (uint32_t i = 0; i < reading->ranks && fits; i++)
        fits = i == reading->rank ? is_chunk(operands[i], OPERAND_INPUT, shape->own_chunk)
                                  : operands[i].kind == OPERAND_LINK &&
                                        plan_peers(reading->plan)[operands[i].peer] == i &&
                                        add_rank(&shape->receives, i);
    shape->reduces = true;
    return fits;
}

static bool read_step(struct reading *reading, const struct step *step)
{
    const struct operand *operands = &plan_operands(reading->plan)[step->first_operand];
    const bool pairwise = step->kind == STEP_COPY;
    if (reading->shape.reduces)
        return false;
    if (!pairwise && (step->sources > 1 || step->completes))
        return read_reduction(reading, step, operands);
    bool fits = true;
    for (int i = 0; i < step->destinations && fits; i++)
        fits = read_copy(reading, operands[pairwise ? i : 0], operands[step->sources + i]);
    return fits;
}

/* An exchange waits once for room at its peers and then once for their data, so its plan must too.
 */
static bool read_plan(struct reading *reading)
{
    const struct step *steps = plan_steps(reading->plan);
    if (!read_step(reading, &steps[0]) || (reading->shape.sends && reading->shape.receives))
        return false;
    const uint8_t sends = reading->shape.sends;
    return reading->plan->step_count == 1 ||
           (sends && read_step(reading, &steps[1]) && reading->shape.sends == sends);
}

struct one_shot_shape one_shot_shape_of(const struct plan *plan, int rank, int ranks)
{
    const bool may_be = ranks > 1 && ranks <= ONE_SHOT_RANKS && !plan->zero_copy &&
                        plan->step_count <= 2 && (plan->chunks == 1 || plan->chunks == ranks);
    for (unsigned deals = 0; deals < 4 && may_be; deals++) {
        struct reading reading = {plan, rank, ranks,
                                  .shape = {.own_chunk = plan->chunks > 1 ? rank : 0,
                                            .scatters_input = deals & 1,
                                            .gathers_output = deals & 2}};
        if (read_plan(&reading))
            return reading.shape;
    }
    return (struct one_shot_shape){0};
}
