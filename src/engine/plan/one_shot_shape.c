/*
 * Recognising the plans that the one-shot kernel can run. This tries the input and the output with
 * and without scattering, and keeps the first shape that matches all of a plan.
 */
#include "engine/plan/builder.h"

struct shape_match {
    const struct plan *plan;
    uint32_t rank;
    uint32_t ranks;
    struct one_shot_shape shape;
};

static bool is_chunk(struct operand operand, enum operand_kind kind, uint32_t chunk)
{
    return operand.kind == kind && operand.chunk == chunk;
}

/* False if the rank is in the set already. */
static bool add_rank(uint8_t *set, uint32_t rank)
{
    const bool is_new = !(*set >> rank & 1);
    *set |= 1U << rank;
    return is_new;
}

static bool match_copy(struct shape_match *match, struct operand from, struct operand to)
{
    struct one_shot_shape *shape = &match->shape;
    const uint32_t *peers = plan_peers(match->plan);
    const uint32_t own = shape->own_chunk;
    if (to.kind == OPERAND_LINK)
        return is_chunk(from, OPERAND_INPUT, shape->scatters_input ? peers[to.peer] : own) &&
               add_rank(&shape->sends, peers[to.peer]);
    if (from.kind == OPERAND_LINK)
        return is_chunk(to, OPERAND_OUTPUT, shape->gathers_output ? peers[from.peer] : own) &&
               (shape->gathers_output || !(shape->receives || shape->copies_own_chunk)) &&
               add_rank(&shape->receives, peers[from.peer]);
    shape->copies_own_chunk = true;
    return is_chunk(from, OPERAND_INPUT, own) && is_chunk(to, OPERAND_OUTPUT, own) &&
           (shape->gathers_output || !shape->receives);
}

static bool match_reduction(struct shape_match *match, const struct step *step,
                            const struct operand *operands)
{
    struct one_shot_shape *shape = &match->shape;
    bool fits = step->completes && step->sources == match->ranks && step->destinations == 1 &&
                is_chunk(operands[step->sources], OPERAND_OUTPUT, shape->own_chunk) &&
                !shape->copies_own_chunk;
    for (uint32_t i = 0; i < match->ranks && fits; i++)
        fits = i == match->rank ? is_chunk(operands[i], OPERAND_INPUT, shape->own_chunk)
                                : operands[i].kind == OPERAND_LINK &&
                                      plan_peers(match->plan)[operands[i].peer] == i &&
                                      add_rank(&shape->receives, i);
    shape->reduces = true;
    return fits;
}

static bool match_step(struct shape_match *match, const struct step *step)
{
    const struct operand *operands = &plan_operands(match->plan)[step->first_operand];
    const bool pairwise = step->kind == STEP_COPY;
    if (match->shape.reduces)
        return false;
    if (!pairwise && (step->sources > 1 || step->completes))
        return match_reduction(match, step, operands);
    bool fits = true;
    for (int i = 0; i < step->destinations && fits; i++)
        fits = match_copy(match, operands[pairwise ? i : 0], operands[step->sources + i]);
    return fits;
}

/* The kernel waits once for credits and then once for data, so the plan must do the same. */
static bool match_plan(struct shape_match *match)
{
    const struct step *steps = plan_steps(match->plan);
    if (!match_step(match, &steps[0]) || (match->shape.sends && match->shape.receives))
        return false;
    const uint8_t sends = match->shape.sends;
    return match->plan->step_count == 1 ||
           (sends && match_step(match, &steps[1]) && match->shape.sends == sends);
}

struct one_shot_shape one_shot_shape_of(const struct plan *plan, int rank, int ranks)
{
    const bool is_possible = ranks > 1 && ranks <= ONE_SHOT_RANKS && plan->island_peers == 0 &&
                             plan->step_count <= 2 && (plan->chunks == 1 || plan->chunks == ranks);
    for (unsigned variant = 0; variant < 4 && is_possible; variant++) {
        struct shape_match match = {plan, rank, ranks,
                                    .shape = {.own_chunk = plan->chunks > 1 ? rank : 0,
                                              .scatters_input = variant & 1,
                                              .gathers_output = variant & 2}};
        if (match_plan(&match))
            return match.shape;
    }
    return (struct one_shot_shape){0};
}
