/* Turning an algorithm into one rank's plan. */
#include "engine/algorithm.h"

#include "common/error.h"

static bool is_exchange(const struct plan *plan, int rank, int ranks)
{
    if (plan->step_count != 2 || plan->chunks != 1 || plan->direct)
        return false;
    const struct step *send = &plan_steps(plan)[0];
    const struct step *reduce = &plan_steps(plan)[1];
    const struct operand *sent = &plan_operands(plan)[send->first_operand];
    const struct operand *reduced = &plan_operands(plan)[reduce->first_operand];
    bool fits = send->kind == STEP_REDUCE && !send->completes && send->sources == 1 &&
                send->destinations == ranks - 1 && reduce->kind == STEP_REDUCE &&
                reduce->completes && reduce->sources == ranks && reduce->destinations == 1 &&
                reduced[ranks].kind == OPERAND_OUTPUT;
    for (int i = 0; i < ranks && fits; i++)
        fits = sent[i].kind == (i == 0 ? OPERAND_INPUT : OPERAND_LINK) &&
               reduced[i].kind == (i == rank ? OPERAND_INPUT : OPERAND_LINK) &&
               (i == rank || plan_peers(plan)[reduced[i].peer] == (uint32_t)i);
    return fits;
}

muster_status algorithm_plan(const struct algorithm *algorithm, int rank, int ranks,
                             struct plan *plan, muster_error *error)
{
    if (ranks > algorithm->max_ranks)
        return FAIL(error, MUSTER_UNSUPPORTED, "%s runs with at most %d ranks, not %d",
                    algorithm->name, algorithm->max_ranks, ranks);
    struct plan_builder builder = {.rank = rank};
    algorithm->describe(&builder, rank, ranks);
    TRY(plan_finish(&builder, plan, error));
    plan->exchange = is_exchange(plan, rank, ranks);
    return MUSTER_OK;
}
