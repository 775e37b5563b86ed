/*
 * The plan checker's buffers: what each chunk holds, and whether accesses to it conflict.
 *
 * Only zero-copy plans share buffers. Their barriers order them with all that comes before and
 * after, and between the barriers they exchange no signal. So there, one access happens before
 * another only if one rank makes both, in different steps, and any other pair with a write is a
 * hazard.
 */
#include <stdlib.h>

#include "tests/engine/plan/checker/internal.h"

/* A chunk of an output. In place, the reads of the input count as reads of it. */
struct cell {
    uint32_t value; /* zero until it is written */
    struct site writer;
    struct site readers[2]; /* of different ranks, so that one is not the next writer's */
    uint8_t reader_count;
    bool untouched; /* its value is the input itself, copied in place */
};

/* One operand of a step that is running. */
struct access {
    struct site site;
    const struct operand *operand;
    uint32_t owner;
    struct cell *cell; /* NULL for a link, and for an input that no write can reach */
};

muster_status buffers_open(struct buffers *buffers, const struct collective *collective,
                           muster_error *error)
{
    buffers->collective = collective;
    buffers->chunks = collective->plans[0].chunks;
    buffers->cells = calloc((size_t)collective->ranks * buffers->chunks, sizeof *buffers->cells);
    if (!buffers->cells)
        return FAIL(error, MUSTER_NO_MEMORY, "out of memory");
    return values_open(&buffers->values, collective, error);
}

void buffers_close(struct buffers *buffers)
{
    free(buffers->cells);
    values_close(&buffers->values);
}

/* `member` picks one of the buffers behind a multicast operand, counting from the rank's own. */
static struct access access_of(const struct buffers *buffers, struct site site,
                               const struct operand *operand, int member)
{
    const struct plan *plan = &buffers->collective->plans[site.rank];
    struct access access = {site, operand,
                            operand_is_multicast(operand)
                                ? (uint32_t)((site.rank + member) % buffers->collective->ranks)
                                : operand_rank(operand, plan, site.rank),
                            NULL};
    if (operand->kind != OPERAND_LINK &&
        (buffers->collective->in_place || !operand_is_input(operand)))
        access.cell = &buffers->cells[(size_t)access.owner * buffers->chunks + operand->chunk];
    return access;
}

static muster_status refuse_race(const struct access *access, const char *deed, struct site other,
                                 const char *other_deed, muster_error *error)
{
    return FAIL_AT(error, access->site,
                   "%s chunk %u of rank %u, which rank %u, step %u %s, and nothing orders the two",
                   deed, access->operand->chunk, access->owner, other.rank, other.step, other_deed);
}

/* Where data changes its chunk, a value must say which it came from. */
static uint32_t value_in(const struct buffers *buffers, uint32_t rank, uint32_t chunk)
{
    return value_of_input(rank) +
           (buffers->collective->transposes ? chunk * buffers->collective->ranks : 0);
}

static muster_status read_buffer(const struct buffers *buffers, const struct access *access,
                                 uint32_t *value, muster_error *error)
{
    struct cell *cell = access->cell;
    const bool input = operand_is_input(access->operand);
    *value = value_in(buffers, access->owner, access->operand->chunk);
    if (!cell || (cell->untouched && input))
        return MUSTER_OK;
    if (cell->value && cell->writer.rank != access->site.rank)
        return refuse_race(access, "reads", cell->writer, "writes", error);
    if (cell->value && input)
        return FAIL_AT(error, access->site,
                       "reads input chunk %u of rank %u, which in place step %u has overwritten",
                       access->operand->chunk, access->owner, cell->writer.step);
    if (!cell->value && !input)
        return FAIL_AT(error, access->site,
                       "reads output chunk %u of rank %u, which it has not written",
                       access->operand->chunk, access->owner);
    if (!input)
        *value = cell->value;
    if (cell->reader_count == 0 ||
        (cell->reader_count == 1 && cell->readers[0].rank != access->site.rank))
        cell->readers[cell->reader_count++] = access->site;
    return MUSTER_OK;
}

static muster_status write_buffer(const struct buffers *buffers, const struct access *access,
                                  uint32_t value, bool onto_itself, muster_error *error)
{
    struct cell *cell = access->cell;
    if (buffers->collective->goal[cell - buffers->cells].count == 0)
        return FAIL_AT(error, access->site, "writes chunk %u of rank %u, which is no output",
                       access->operand->chunk, access->owner);
    if (cell->value && (cell->untouched || cell->writer.rank != access->site.rank ||
                        cell->writer.step == access->site.step))
        return refuse_race(access, "writes", cell->writer, "writes", error);
    for (int i = 0; i < cell->reader_count && !onto_itself; i++)
        if (cell->readers[i].rank != access->site.rank)
            return refuse_race(access, "writes", cell->readers[i], "reads", error);
    cell->untouched = onto_itself;
    cell->value = value;
    cell->writer = access->site;
    return MUSTER_OK;
}

/* The pairs of a copy move at once, so only a pair itself may overwrite what it reads. */
static muster_status check_pairs(const struct access *accesses, int pairs, int pair,
                                 muster_error *error)
{
    const struct access *written = &accesses[pairs + pair];
    for (int other = 0; other < pairs; other++)
        if (other != pair && accesses[other].cell == written->cell)
            return refuse_race(written, "writes", written->site, "reads", error);
    return MUSTER_OK;
}

/* A switch promises no order, so each rank's reduction is given one that no other rank has. */
static muster_status run_multicast(struct buffers *buffers, struct site site, struct step step,
                                   const struct operand *operands, muster_error *error)
{
    const int ranks = buffers->collective->ranks;
    uint32_t sources[STEP_MAX_WIDTH] = {0};
    step.sources = operand_is_multicast(&operands[0]) ? ranks : 1;
    for (int member = 0; member < step.sources; member++) {
        const struct access access = access_of(buffers, site, &operands[0], member);
        TRY(read_buffer(buffers, &access, &sources[member], error));
    }
    uint32_t reduced = 0;
    TRY(values_reduce(&buffers->values, site, &step, sources, &reduced, error));
    for (int member = 0; member < (operand_is_multicast(&operands[1]) ? ranks : 1); member++) {
        const struct access access = access_of(buffers, site, &operands[1], member);
        if (access.cell)
            TRY(write_buffer(buffers, &access, reduced, false, error));
    }
    return MUSTER_OK;
}

muster_status buffers_run_step(struct buffers *buffers, struct site site, uint32_t *carried,
                               muster_error *error)
{
    const struct plan *plan = &buffers->collective->plans[site.rank];
    const struct step *step = &plan_steps(plan)[site.step];
    const struct operand *operands = &plan_operands(plan)[step->first_operand];
    if (plan->multicast)
        return run_multicast(buffers, site, *step, operands, error);
    struct access accesses[2 * STEP_MAX_WIDTH];
    for (int i = 0; i < step->sources; i++) {
        accesses[i] = access_of(buffers, site, &operands[i], 0);
        if (operands[i].kind != OPERAND_LINK)
            TRY(read_buffer(buffers, &accesses[i], &carried[i], error));
    }
    uint32_t reduced = 0;
    if (step->kind == STEP_REDUCE) {
        TRY(values_reduce(&buffers->values, site, step, carried, &reduced, error));
        values_count_inputs(&buffers->values, site, step, operands, carried);
    }
    for (int i = 0; i < step->destinations; i++) {
        const int index = step->sources + i;
        accesses[index] = access_of(buffers, site, &operands[index], 0);
        carried[index] = step->kind == STEP_COPY ? carried[i] : reduced;
        if (!accesses[index].cell)
            continue;
        if (step->kind == STEP_COPY)
            TRY(check_pairs(accesses, step->sources, i, error));
        const bool onto_itself = plan->zero_copy && step->kind == STEP_COPY &&
                                 operands[i].kind == OPERAND_INPUT &&
                                 accesses[i].cell == accesses[index].cell;
        TRY(write_buffer(buffers, &accesses[index], carried[index], onto_itself, error));
    }
    return MUSTER_OK;
}

static muster_status check_output(const struct buffers *buffers, uint32_t rank, uint32_t chunk,
                                  muster_error *error)
{
    const struct collective *collective = buffers->collective;
    const size_t index = (size_t)rank * buffers->chunks + chunk;
    const struct contributors wanted = collective->goal[index];
    const struct cell *cell = &buffers->cells[index];
    if (wanted.count == 0)
        return MUSTER_OK;
    if (!cell->value)
        return FAIL_AT(error, ((struct site){rank, last_step(&collective->plans[rank])}),
                       "is its last, and leaves the output unwritten");

    if (collective->transposes)
        return cell->value == value_in(buffers, chunk, rank)
                   ? MUSTER_OK
                   : FAIL_AT(error, cell->writer, "writes the wrong share");

    /* The first rank with the same goal has been matched, and the others must equal it. */
    size_t first = chunk;
    while (collective->goal[first].first != wanted.first ||
           collective->goal[first].count != wanted.count)
        first += buffers->chunks;
    if (first != index && buffers->cells[first].value == cell->value)
        return MUSTER_OK;
    TRY(values_match(&buffers->values, cell->value, wanted, collective->reduces, cell->writer,
                     error));
    if (first != index)
        return FAIL_AT(error, cell->writer,
                       "writes a result that is reduced in another order than that of rank %zu",
                       first / buffers->chunks);
    return MUSTER_OK;
}

muster_status buffers_reach_goal(const struct buffers *buffers, muster_error *error)
{
    for (int rank = 0; rank < buffers->collective->ranks; rank++)
        for (uint32_t chunk = 0; chunk < buffers->chunks; chunk++)
            if (check_output(buffers, rank, chunk, error) != MUSTER_OK)
                return FAIL(error, MUSTER_INVALID, "%s (chunk %u of rank %d)", error->text, chunk,
                            rank);
    if (buffers->values.miscounted)
        return FAIL_AT(error, buffers->values.miscounter,
                       "is wrong about how many inputs its sources hold");
    return MUSTER_OK;
}
