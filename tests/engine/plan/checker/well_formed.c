/* The plan checker's first pass: whether executors can run each plan at all. */
#include "tests/engine/plan/checker/internal.h"

static muster_status check_operand(const struct plan *plan, struct step_id step_at,
                                   const struct operand *operand, bool source, muster_error *error)
{
    const bool has_peer = !operand_is_local(operand) && !operand_is_multicast(operand);
    if (operand->chunk >= plan->chunks || (has_peer && operand->peer >= plan->peer_count) ||
        (operand_is_scratch(operand) && operand->peer >= plan->scratch_slots))
        return FAIL_AT(error, step_at, "names a kind, chunk or peer that does not exist");
    if (!source && operand_is_input(operand, source))
        return FAIL_AT(error, step_at, "writes an input");
    if (operand->kind == OPERAND_ALL_BUFFERS && !plan->multicast)
        return FAIL_AT(error, step_at, "multicasts in a plan that is not marked so");
    if (operand->kind == OPERAND_ALL_BUFFERS && !plan->zero_copy && plan->island_peers > 0)
        return FAIL_AT(error, step_at, "multicasts on buffers without barriers");
    if (operand->kind == OPERAND_LINK && !plan->has_links)
        return FAIL_AT(error, step_at, "uses a link in a plan that is not marked so");

    /* The CUDA executor keeps no slot counters for the peers of its barriers. */
    const bool in_island = has_peer && operand->peer < plan->island_peers;
    if (operand->kind == OPERAND_LINK && in_island)
        return FAIL_AT(error, step_at, "sends data by a link that is for barriers or signals");
    if (operand->kind != OPERAND_LINK && has_peer && !(plan->zero_copy && in_island))
        return FAIL_AT(error, step_at, "names the buffer of a peer with which it has no barriers");
    return MUSTER_OK;
}

/* Only slots have room for whole vectors, unless the engine has checked the buffers. */
static muster_status check_nvls(const struct plan *plan, struct step_id step_at,
                                const struct step *step, muster_error *error)
{
    const struct operand *operands = &plan_operands(plan)[step->first_operand];
    const int count = step->sources + step->destinations;
    bool multicasts = false;
    bool has_buffer = false;
    for (int i = 0; i < count; i++) {
        multicasts |= operand_is_multicast(&operands[i]);
        has_buffer |= operands[i].kind < OPERAND_LINK;
    }
    if (multicasts != (step->kind == STEP_NVLS) || (multicasts && count != 2))
        return FAIL_AT(error, step_at, "must be an NVLS step with two operands, or not multicast");
    if (multicasts && has_buffer && !plan->multicast)
        return FAIL_AT(error, step_at, "moves whole vectors in a buffer that may not have them");
    return MUSTER_OK;
}

static muster_status check_signals(const struct plan *plan, struct step_id step_at,
                                   const struct step *step, muster_error *error)
{
    const uint32_t signals = step_signal_count(plan, step);
    if (signals > 0 && (plan->zero_copy || !plan->has_links))
        return FAIL_AT(error, step_at,
                       "signals in a plan that is zero-copy or marked as without links");
    if (step->sources + step->destinations + signals > 2 * STEP_MAX_WIDTH)
        return FAIL_AT(error, step_at, "has no room for its signals");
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
    if (step->kind > STEP_NVLS ||
        (uint64_t)step->first_operand + step->sources + step->destinations > plan->operand_count)
        return FAIL_AT(error, step_at, "has a kind or operands that do not exist");
    const bool may_be_empty =
        step->kind == STEP_COPY && (step->awaits_island || step->signals_island);
    if ((size_min(step->sources, step->destinations) == 0 && !may_be_empty) ||
        size_max(step->sources, step->destinations) > STEP_MAX_WIDTH ||
        (step->kind == STEP_COPY && step->sources != step->destinations))
        return FAIL_AT(error, step_at, "has %u sources and %u destinations", step->sources,
                       step->destinations);
    if (step->kind == STEP_COPY && step->completes)
        return FAIL_AT(error, step_at, "is a copy, which cannot complete a value");
    if (transposes && step->kind != STEP_COPY)
        return FAIL_AT(error, step_at, "reduces, where data must only be moved");
    TRY(check_nvls(plan, step_at, step, error));
    TRY(check_signals(plan, step_at, step, error));
    return check_operands(plan, step_at, step, transposes, error);
}

static muster_status check_peers(const struct plan *plan, int rank, int ranks, muster_error *error)
{
    bool taken[PLAN_MAX_RANKS] = {0};
    taken[rank] = true;
    if (plan->peer_count > PLAN_MAX_PEERS || plan->island_peers > plan->peer_count)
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

/* The mark decides what an entry message holds, and so whether a rank falls back. */
static muster_status check_marks(const struct checker_collective *collective, int rank,
                                 muster_error *error)
{
    const struct plan *plan = &collective->plans[rank];
    for (int i = 0; i < plan->island_peers; i++)
        if (collective->plans[plan_peers(plan)[i]].multicast != plan->multicast)
            return FAIL(error, MUSTER_INVALID, "only one of ranks %d and %u is marked as multicast",
                        rank, plan_peers(plan)[i]);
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
        if (plan->interleaves && (plan->zero_copy || plan->scratch_slots > 0))
            return FAIL(error, MUSTER_INVALID, "rank %d interleaves more than its links", rank);
        TRY(check_peers(plan, rank, ranks, error));
        for (int step = 0; step < plan->step_count; step++)
            TRY(check_step(plan, (struct step_id){rank, step}, collective->transposes, error));
    }
    for (int rank = 0; rank < ranks; rank++)
        TRY(check_marks(collective, rank, error));
    for (size_t i = 0; i < (size_t)ranks * chunks; i++)
        if (collective->goal[i].first + collective->goal[i].count > ranks)
            return FAIL(error, MUSTER_INVALID, "the goal of rank %zu names ranks that do not exist",
                        i / chunks);
    return MUSTER_OK;
}
