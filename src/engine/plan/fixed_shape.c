/*
 * Recognising the plans of fixed shape. For a one-shot, this tries the input and the output with
 * and without scattering, and keeps the first shape that matches all of a plan.
 */
#include "engine/plan/builder.h"

struct shape_match {
    const struct plan *plan;
    uint32_t rank;
    uint32_t ranks;
    struct fixed_shape shape;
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
    struct fixed_shape *shape = &match->shape;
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

/*
 * Whether the operands are the own chunk of every rank, once each: `local` for this rank, and
 * `remote` for the others. Sources must be in rank order.
 */
static bool names_all_ranks(const struct shape_match *match, const struct operand *operands,
                            uint32_t count, enum operand_kind local, enum operand_kind remote)
{
    uint8_t named = 0;
    bool fits = count == match->ranks;
    for (uint32_t i = 0; i < count && fits; i++) {
        const bool is_remote = is_chunk(operands[i], remote, match->shape.own_chunk);
        const uint32_t rank = is_remote ? plan_peers(match->plan)[operands[i].peer] : match->rank;
        fits = (is_remote || is_chunk(operands[i], local, match->shape.own_chunk)) &&
               add_rank(&named, rank) && (local == OPERAND_OUTPUT || rank == i);
    }
    return fits;
}

static uint8_t other_ranks(const struct shape_match *match)
{
    return ((1U << match->ranks) - 1) & ~(1U << match->rank);
}

/* The result goes to the rank's own output, and in some shapes to every other rank too. */
static bool match_result(struct shape_match *match, const struct step *step,
                         const struct operand *operands, enum operand_kind remote)
{
    const struct operand *to = &operands[step->sources];
    match->shape.result_to_all = step->destinations > 1;
    return match->shape.result_to_all
               ? names_all_ranks(match, to, step->destinations, OPERAND_OUTPUT, remote)
               : is_chunk(*to, OPERAND_OUTPUT, match->shape.own_chunk);
}

static bool match_reduction(struct shape_match *match, const struct step *step,
                            const struct operand *operands)
{
    struct fixed_shape *shape = &match->shape;
    const bool zero_copy = match->plan->zero_copy;
    shape->reduces = true;
    shape->receives = other_ranks(match);
    return step->completes && !shape->copies_own_chunk &&
           names_all_ranks(match, operands, step->sources, OPERAND_INPUT,
                           zero_copy ? OPERAND_PEER_INPUT : OPERAND_LINK) &&
           match_result(match, step, operands, zero_copy ? OPERAND_PEER_OUTPUT : OPERAND_LINK);
}

static const struct operand *operands_of(const struct shape_match *match, const struct step *step)
{
    return &plan_operands(match->plan)[step->first_operand];
}

static bool match_step(struct shape_match *match, const struct step *step)
{
    const struct operand *operands = operands_of(match, step);
    const bool pairwise = step->kind == STEP_COPY;
    if (match->shape.reduces || step->kind == STEP_NVLS || step->awaits_island ||
        step->signals_island)
        return false;
    if (!pairwise && (step->sources > 1 || step->completes))
        return match_reduction(match, step, operands);
    bool fits = true;
    for (int i = 0; i < step->destinations && fits; i++)
        fits = match_copy(match, operands[pairwise ? i : 0], operands[step->sources + i]);
    return fits;
}

/* The last step of a two-shot copies every other rank's result. */
static bool match_gather(const struct shape_match *match, const struct step *step)
{
    struct shape_match gather = {match->plan, match->rank, match->ranks,
                                 .shape.gathers_output = true};
    return step->kind == STEP_COPY && match_step(&gather, step) && !gather.shape.sends &&
           !gather.shape.copies_own_chunk && gather.shape.receives == other_ranks(match);
}

/* A kernel waits once for credits and then once for data in each shot, so the plan must do the
 * same. */
static bool match_staged(struct shape_match *match)
{
    const struct step *steps = plan_steps(match->plan);
    const struct fixed_shape *shape = &match->shape;
    const int count = match->plan->step_count;
    if (!match_step(match, &steps[0]) || (shape->sends && shape->receives))
        return false;
    const uint8_t sends = shape->sends;
    if (count > 1 && !(sends && match_step(match, &steps[1]) && shape->sends == sends))
        return false;
    if (!shape->result_to_all)
        return count <= 2;
    return count == 3 && shape->scatters_input && sends == other_ranks(match) &&
           match_gather(match, &steps[2]);
}

static bool match_zero_copy(struct shape_match *match)
{
    const struct step *step = plan_steps(match->plan);
    const struct operand *operands = operands_of(match, step);
    match->shape.sends = other_ranks(match); /* the barriers' messages */
    if (match->plan->step_count > 1 || match->plan->has_links || step->kind != STEP_REDUCE ||
        match->plan->island_peers + 1U != match->ranks)
        return false;
    if (step->sources > 1 || step->completes)
        return match_reduction(match, step, operands);
    return is_chunk(operands[0], OPERAND_INPUT, match->shape.own_chunk) &&
           match_result(match, step, operands, OPERAND_PEER_OUTPUT);
}

struct fixed_shape fixed_shape_of(const struct plan *plan, int rank, int ranks)
{
    const bool is_possible = ranks > 1 && ranks <= FIXED_SHAPE_RANKS && plan->step_count > 0 &&
                             (plan->chunks == 1 || plan->chunks == ranks);
    for (unsigned variant = 0; variant < 4 && is_possible; variant++) {
        struct shape_match match = {plan, rank, ranks,
                                    .shape = {.own_chunk = plan->chunks > 1 ? rank : 0,
                                              .scatters_input = variant & 1,
                                              .gathers_output = variant & 2}};
        if (plan->zero_copy ? plan->chunks == ranks && match_zero_copy(&match)
                            : match_staged(&match))
            return match.shape;
    }
    return (struct fixed_shape){0};
}
