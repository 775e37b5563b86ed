/*
 * The plan checker's buffers: what each chunk holds, and whether accesses to it conflict.
 *
 * Only zero-copy plans share buffers. Their barriers order them with all that comes before and
 * after. Between the barriers, one access counts as before another only if one rank makes both, in
 * different steps, and any other pair with a write is a hazard.
 */
#include <stdlib.h>

#include "tests/engine/plan/checker/internal.h"

/* A chunk of an output. In place, the reads of the input count as reads of it. */
struct chunk_state {
    uint32_t value; /* zero until it is written */
    struct step_id writer;
    struct step_id readers[2]; /* of different ranks, so one is not the next writer */
    uint8_t reader_count;
    bool untouched; /* its value is the input itself, copied in place */
};

/* One operand of a step that is running. */
struct chunk_access {
    struct step_id step_at;
    const struct operand *operand;
    uint32_t owner;
    struct chunk_state *chunk_state; /* NULL for a slot, and for an input that no write can reach */
};

muster_status buffers_open(struct checker_buffers *buffers,
                           const struct checker_collective *collective, muster_error *error)
{
    buffers->collective = collective;
    buffers->chunks = collective->plans[0].chunks;
    buffers->chunk_states =
        calloc((size_t)collective->ranks * buffers->chunks, sizeof *buffers->chunk_states);
    if (!buffers->chunk_states)
        return FAIL(error, MUSTER_NO_MEMORY, "out of memory");
    TRY(scratch_open(&buffers->scratch, collective, error));
    return values_open(&buffers->values, collective, error);
}

void buffers_close(struct checker_buffers *buffers)
{
    free(buffers->chunk_states);
    scratch_close(&buffers->scratch);
    values_close(&buffers->values);
}

/* `member` picks one of the ranks behind a multicast operand: the rank itself, then its peers. */
static struct chunk_access access_of(const struct checker_buffers *buffers, struct step_id step_at,
                                     const struct operand *operand, bool source, int member)
{
    const struct plan *plan = &buffers->collective->plans[step_at.rank];
    struct chunk_access access = {step_at, operand, step_at.rank, NULL};
    if (!operand_is_multicast(operand))
        access.owner = operand_rank(operand, plan, step_at.rank);
    else if (member > 0)
        access.owner = plan_peers(plan)[member - 1];
    if (operand->kind != OPERAND_LINK && !operand_is_scratch(operand) &&
        (buffers->collective->in_place || !operand_is_input(operand, source)))
        access.chunk_state =
            &buffers->chunk_states[(size_t)access.owner * buffers->chunks + operand->chunk];
    return access;
}

static muster_status fail_race(const struct chunk_access *access, const char *action,
                               struct step_id other, const char *other_action, muster_error *error)
{
    return FAIL_AT(error, access->step_at,
                   "%s chunk %u of rank %u, which rank %u, step %u %s, and nothing orders the two",
                   action, access->operand->chunk, access->owner, other.rank, other.step,
                   other_action);
}

/* Where data changes its chunk, a value must say which it came from. */
static uint32_t value_in(const struct checker_buffers *buffers, uint32_t rank, uint32_t chunk)
{
    return value_of_input(rank) +
           (buffers->collective->transposes ? chunk * buffers->collective->ranks : 0);
}

static muster_status read_buffer(const struct checker_buffers *buffers,
                                 const struct chunk_access *access, uint32_t *value,
                                 muster_error *error)
{
    struct chunk_state *chunk_state = access->chunk_state;
    const bool input = operand_is_input(access->operand, true);
    *value = value_in(buffers, access->owner, access->operand->chunk);
    if (!chunk_state || (chunk_state->untouched && input))
        return MUSTER_OK;
    if (chunk_state->value && chunk_state->writer.rank != access->step_at.rank)
        return fail_race(access, "reads", chunk_state->writer, "writes", error);
    if (chunk_state->value && input)
        return FAIL_AT(error, access->step_at,
                       "reads input chunk %u of rank %u, which in place step %u has overwritten",
                       access->operand->chunk, access->owner, chunk_state->writer.step);
    if (!chunk_state->value && !input)
        return FAIL_AT(error, access->step_at,
                       "reads output chunk %u of rank %u, which it has not written",
                       access->operand->chunk, access->owner);
    if (!input)
        *value = chunk_state->value;
    if (chunk_state->reader_count == 0 ||
        (chunk_state->reader_count == 1 && chunk_state->readers[0].rank != access->step_at.rank))
        chunk_state->readers[chunk_state->reader_count++] = access->step_at;
    return MUSTER_OK;
}

static muster_status write_buffer(const struct checker_buffers *buffers,
                                  const struct chunk_access *access, uint32_t value,
                                  bool onto_itself, muster_error *error)
{
    struct chunk_state *chunk_state = access->chunk_state;
    if (buffers->collective->goal[chunk_state - buffers->chunk_states].count == 0)
        return FAIL_AT(error, access->step_at, "writes chunk %u of rank %u, which is no output",
                       access->operand->chunk, access->owner);
    if (chunk_state->value &&
        (chunk_state->untouched || chunk_state->writer.rank != access->step_at.rank ||
         chunk_state->writer.step == access->step_at.step))
        return fail_race(access, "writes", chunk_state->writer, "writes", error);
    for (int i = 0; i < chunk_state->reader_count && !onto_itself; i++)
        if (chunk_state->readers[i].rank != access->step_at.rank)
            return fail_race(access, "writes", chunk_state->readers[i], "reads", error);
    chunk_state->untouched = onto_itself;
    chunk_state->value = value;
    chunk_state->writer = access->step_at;
    return MUSTER_OK;
}

/* The caller has put a link's value there already. */
static muster_status read_operand(struct checker_buffers *buffers,
                                  const struct chunk_access *access, uint32_t *value,
                                  muster_error *error)
{
    if (operand_is_scratch(access->operand))
        return scratch_access(&buffers->scratch, access->step_at, access->operand, access->owner,
                              false, value, error);
    return access->operand->kind == OPERAND_LINK ? MUSTER_OK
                                                 : read_buffer(buffers, access, value, error);
}

static muster_status write_operand(struct checker_buffers *buffers,
                                   const struct chunk_access *access, uint32_t value,
                                   bool onto_itself, muster_error *error)
{
    if (operand_is_scratch(access->operand))
        return scratch_access(&buffers->scratch, access->step_at, access->operand, access->owner,
                              true, &value, error);
    return access->chunk_state ? write_buffer(buffers, access, value, onto_itself, error)
                               : MUSTER_OK;
}

static bool is_same_place(const struct chunk_access *one, const struct chunk_access *other)
{
    if (operand_is_scratch(one->operand) && operand_is_scratch(other->operand))
        return one->operand->peer == other->operand->peer;
    return one->chunk_state && one->chunk_state == other->chunk_state;
}

/* The pairs of a copy move at once, so only a pair itself may overwrite what it reads. */
static muster_status check_pairs(const struct chunk_access *accesses, int pairs, int pair,
                                 muster_error *error)
{
    const struct chunk_access *written = &accesses[pairs + pair];
    for (int other = 0; other < pairs; other++)
        if (other != pair && is_same_place(written, &accesses[other]))
            return fail_race(written, "writes", written->step_at, "reads", error);
    return MUSTER_OK;
}

/* An NVSwitch promises no order, so each rank's reduction gets an order that no other rank has. */
static muster_status run_multicast(struct checker_buffers *buffers, struct step_id step_at,
                                   struct step step, const struct operand *operands,
                                   uint32_t *carried, muster_error *error)
{
    const int members = buffers->collective->plans[step_at.rank].island_peers + 1;
    uint32_t sources[STEP_MAX_WIDTH] = {carried[0]};
    step.sources = operand_is_multicast(&operands[0]) ? members : 1;
    for (int member = 0; member < step.sources; member++) {
        const struct chunk_access access = access_of(buffers, step_at, &operands[0], true, member);
        TRY(read_operand(buffers, &access, &sources[member], error));
    }
    TRY(values_reduce(&buffers->values, step_at, &step, sources, &carried[1], error));
    for (int member = 0; member < (operand_is_multicast(&operands[1]) ? members : 1); member++) {
        const struct chunk_access access = access_of(buffers, step_at, &operands[1], false, member);
        TRY(write_operand(buffers, &access, carried[1], false, error));
    }
    return MUSTER_OK;
}

muster_status buffers_run_step(struct checker_buffers *buffers, struct step_id step_at,
                               uint32_t *carried, muster_error *error)
{
    const struct plan *plan = &buffers->collective->plans[step_at.rank];
    const struct step *step = &plan_steps(plan)[step_at.step];
    const struct operand *operands = &plan_operands(plan)[step->first_operand];
    if (step->kind == STEP_NVLS)
        return run_multicast(buffers, step_at, *step, operands, carried, error);
    struct chunk_access accesses[2 * STEP_MAX_WIDTH];
    for (int i = 0; i < step->sources; i++) {
        accesses[i] = access_of(buffers, step_at, &operands[i], true, 0);
        TRY(read_operand(buffers, &accesses[i], &carried[i], error));
    }
    uint32_t reduced = 0;
    if (step->kind == STEP_REDUCE) {
        TRY(values_reduce(&buffers->values, step_at, step, carried, &reduced, error));
        values_count_inputs(&buffers->values, step_at, step, operands, carried);
    }
    for (int i = 0; i < step->destinations; i++) {
        const int index = step->sources + i;
        accesses[index] = access_of(buffers, step_at, &operands[index], false, 0);
        carried[index] = step->kind == STEP_COPY ? carried[i] : reduced;
        if (operands[index].kind == OPERAND_LINK)
            continue;
        if (step->kind == STEP_COPY)
            TRY(check_pairs(accesses, step->sources, i, error));
        const bool onto_itself = plan->zero_copy && step->kind == STEP_COPY &&
                                 operands[i].kind == OPERAND_INPUT &&
                                 is_same_place(&accesses[i], &accesses[index]);
        TRY(write_operand(buffers, &accesses[index], carried[index], onto_itself, error));
    }
    return MUSTER_OK;
}

static muster_status check_output(const struct checker_buffers *buffers, uint32_t rank,
                                  uint32_t chunk, muster_error *error)
{
    const struct checker_collective *collective = buffers->collective;
    const size_t index = (size_t)rank * buffers->chunks + chunk;
    const struct contributors wanted = collective->goal[index];
    const struct chunk_state *chunk_state = &buffers->chunk_states[index];
    if (wanted.count == 0)
        return MUSTER_OK;
    if (!chunk_state->value)
        return FAIL_AT(error, ((struct step_id){rank, last_step(&collective->plans[rank])}),
                       "is its last, and leaves the output unwritten");

    if (collective->transposes)
        return chunk_state->value == value_in(buffers, chunk, rank)
                   ? MUSTER_OK
                   : FAIL_AT(error, chunk_state->writer, "writes the wrong shard");

    /* The first rank with the same goal has been matched, and the others must equal it. */
    size_t first = chunk;
    while (collective->goal[first].first != wanted.first ||
           collective->goal[first].count != wanted.count)
        first += buffers->chunks;
    if (first != index && buffers->chunk_states[first].value == chunk_state->value)
        return MUSTER_OK;
    TRY(values_match(&buffers->values, chunk_state->value, wanted, collective->reduces,
                     chunk_state->writer, error));
    if (first != index)
        return FAIL_AT(error, chunk_state->writer,
                       "writes a result that is reduced in another order than that of rank %zu",
                       first / buffers->chunks);
    return MUSTER_OK;
}

muster_status buffers_reach_goal(const struct checker_buffers *buffers, muster_error *error)
{
    TRY(scratch_released(&buffers->scratch, error));
    for (int rank = 0; rank < buffers->collective->ranks; rank++)
        for (uint32_t chunk = 0; chunk < buffers->chunks; chunk++)
            if (check_output(buffers, rank, chunk, error) != MUSTER_OK)
                return FAIL(error, MUSTER_INVALID, "%s (chunk %u of rank %d)", error->text, chunk,
                            rank);
    if (buffers->values.miscounted)
        return FAIL_AT(error, buffers->values.miscounted_at,
                       "is wrong about how many inputs its sources hold");
    return MUSTER_OK;
}
