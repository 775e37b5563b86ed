/* The plan checker's first pass: whether executors can run each plan at all. */
#include "tests/engine/plan/checker/internal.h"

static muster_status check_operand(const struct plan *plan, struct step_id step_at,
                                   const struct operand *operand, bool source, muster_error *error)
{
    const bool has_peer = !operand_is_local(operand) && !operand_is_multicast(operand);
    if (operand->kind > OPERAND_ALL_OUTPUTS || operand->chunk >= plan->chunks ||
        (has_peer && operand->peer >= plan->peer_count))
        return FAIL_AT(error, step_at, "names a kind, chunk or peer that does not exist");
    if (!source && operand_is_input(operand))
        return FAIL_AT(error, step_at, "writes an input");
    if (operand_is_multicast(operand) && !plan->multicast)
        return FAIL_AT(error, step_at, "multicasts in a plan that is not marked so");
    if (source && operand->kind == OPERAND_ALL_OUTPUTS)
        return FAIL_AT(error, step_at, "reads all outputs, which a switch can only write");
    if (has_peer && plan->multicast)
        return FAIL_AT(error, step_at, "names one peer in a multicast plan");

    /* The CUDA executor keeps no slot counters while it runs a zero-copy plan. */
    if (operand->kind == OPERAND_LINK && plan->zero_copy)
        return FAIL_AT(error, step_at, "uses a link in a zero-copy plan");
    if (operand->kind != OPERAND_LINK && has_peer && !plan->zero_copy)
        return FAIL_AT(error, step_at,
                       "names a peer's buffer in a plan that is not marked zero-copy");
    return MUSTER_OK;
}

static muster_status check_operands(const struct plan *plan, struct step_id step_at,
                                    const struct step *step, bool transposes, muster_error *error)
{
    const struct operand *operands = &plan_operands(plan)[step->first_operand];
    bool used[2][PLAN_MAX_PEERS] = {0};
    for (int i = 0; i < step->sources + step->destinations; i++) {
        const struct operand *operand = &operands[i];
        const bool source = i < step->sources;
        TRY(check_operand(plan, step_at, operand, source, error));

        /*
         * A slice's length follows from its chunk. The last chunks may be short, but shards are
         * not.
         */
        const int pair = source ? i : i - step->sources;
        const struct operand *origin = &operands[step->kind == STEP_COPY ? pair : 0];
        if (operand->chunk != origin->chunk && !transposes)
            return FAIL_AT(error, step_at, "mixes chunks %u and %u", origin->chunk, operand->chunk);
        if (operand->kind != OPERAND_LINK)
            continue;
        if (used[source][operand->peer])
            return FAIL_AT(error, step_at, "uses the link %s rank %u twice", source ? "from" : "to",
                           plan_peers(plan)[operand->peer]);
        used[source][operand->peer] = true;
    }
    return MUSTER_OK;
}

static muster_status check_step(const struct plan *plan, struct step_id step_at, bool transposes,
                                muster_error *error)
{
    const struct step *step = &plan_steps(plan)[step_at.step];
    if (step->kind > STEP_COPY ||
        (uint64_t)step->first_operand + step->sources + step->destinations > plan->operand_count)
        return FAIL_AT(error, step_at, "has a kind or operands that do not exist");
    if (size_min(step->sources, step->destinations) == 0 ||
        size_max(step->sources, step->destinations) > STEP_MAX_WIDTH ||
        (step->kind == STEP_COPY && step->sources != step->destinations))
        return FAIL_AT(error, step_at, "has %u sources and %u destinations", step->sources,
                       step->destinations);
    if (step->kind == STEP_COPY && step->completes)
        return FAIL_AT(error, step_at, "is a copy, which cannot complete a value");
    if (transposes && step->kind != STEP_COPY)
        return FAIL_AT(error, step_at, "reduces, where data must only be moved");
    return check_operands(plan, step_at, step, transposes, error);
}

static muster_status check_peers(const struct plan *plan, int rank, int ranks, muster_error *error)
{
    bool taken[PLAN_MAX_RANKS] = {0};
    taken[rank] = true;
    if (plan->peer_count > PLAN_MAX_PEERS)
        return FAIL(error, MUSTER_INVALID, "rank %d has %u peers", rank, plan->peer_count);
    for (int i = 0; i < plan->peer_count; i++) {
        const uint32_t peer = plan_peers(plan)[i];
        if (peer >= (uint32_t)ranks || taken[peer])
            return FAIL(error, MUSTER_INVALID,
                        "rank %d has a peer %u that is itself, repeated or no rank", rank, peer);
        taken[peer] = true;
    }
    return MUSTER_OK;
}

/* Only the barriers order a multicast address against the buffers' own, hence the single step. */
static muster_status check_multicast(const struct plan *plan, int rank, int ranks,
                                     muster_error *error)
{
    const struct step_id step_at = {rank, 0};
    if (plan->peer_count != ranks - 1 || (ranks > 1 && !plan->zero_copy))
        return FAIL_AT(error, step_at, "multicasts without barriers with every rank");
    if (plan->step_count != 1 || plan->operand_count != 2 || plan_steps(plan)->kind != STEP_REDUCE)
        return FAIL_AT(error, step_at, "multicasts, but not in one reduction with two operands");
    return MUSTER_OK;
}

muster_status checker_well_formed(const struct checker_collective *collective, muster_error *error)
{
    const int ranks = collective->ranks;
    if (ranks < 1 || ranks > PLAN_MAX_RANKS)
        return FAIL(error, MUSTER_INVALID, "plans have 1 to %d ranks, not %d", PLAN_MAX_RANKS,
                    ranks);
    const uint32_t chunks = collective->plans[0].chunks;
    for (int rank = 0; rank < ranks; rank++) {
        const struct plan *plan = &collective->plans[rank];
        if (plan->step_count == 0 && !plan->zero_copy)
            return FAIL(error, MUSTER_INVALID, "rank %d has no steps", rank);
        if (plan->chunks != chunks)
            return FAIL(error, MUSTER_INVALID, "rank %d has %u chunks, but rank 0 has %u", rank,
                        plan->chunks, chunks);
        TRY(check_peers(plan, rank, ranks, error));
        if (plan->multicast)
            TRY(check_multicast(plan, rank, ranks, error));
        for (int step = 0; step < plan->step_count; step++)
            TRY(check_step(plan, (struct step_id){rank, step}, collective->transposes, error));
    }
    for (size_t i = 0; i < (size_t)ranks * chunks; i++)
        if (collective->goal[i].first + collective->goal[i].count > ranks)
            return FAIL(error, MUSTER_INVALID, "the goal of rank %zu names ranks that do not exist",
                        i / chunks);
    return MUSTER_OK;
}
