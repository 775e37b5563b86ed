/*
 * The plan checker's scratch. One access is before another if one rank makes both, or if the rank
 * of the second has received something that the other rank sent with or after the first.
 *
 * Every slice of every operation reuses a channel's scratch, with any plan and any size. So a slice
 * must touch another rank's scratch only after it has heard from that rank, and that rank must hear
 * of the last touch before its own slice ends. Then no two slices can meet, and it is enough to
 * follow one.
 */
#include <stdlib.h>

#include "tests/engine/plan/checker/internal.h"

struct slot_state {
    uint32_t value; /* zero until this slice has written it */
    uint16_t chunk;
    struct step_id writer;
    struct step_id readers[2]; /* each rank's last read since the write */
    uint8_t reader_count;
};

/* What a rank has to do with another. Each is 1 + a step of the other rank, or 0 for none. */
struct scratch_pair {
    uint16_t heard;
    uint16_t touched_by;
};

muster_status scratch_open(struct checker_scratch *scratch,
                           const struct checker_collective *collective, muster_error *error)
{
    const size_t ranks = collective->ranks;
    scratch->collective = collective;
    for (size_t rank = 0; rank < ranks; rank++)
        scratch->slots = size_max(scratch->slots, collective->plans[rank].scratch_slots);
    if (scratch->slots == 0)
        return MUSTER_OK;
    scratch->slot_states = calloc(ranks * scratch->slots, sizeof *scratch->slot_states);
    scratch->pairs = calloc(ranks * ranks, sizeof *scratch->pairs);
    return scratch->slot_states && scratch->pairs ? MUSTER_OK
                                                  : FAIL(error, MUSTER_NO_MEMORY, "out of memory");
}

void scratch_close(struct checker_scratch *scratch)
{
    free(scratch->slot_states);
    free(scratch->pairs);
}

static struct scratch_pair *pair_of(const struct checker_scratch *scratch, size_t rank,
                                    size_t other)
{
    return &scratch->pairs[rank * scratch->collective->ranks + other];
}

void scratch_hear(struct checker_scratch *scratch, uint32_t rank, struct step_id sender)
{
    if (scratch->pairs)
        pair_of(scratch, rank, sender.rank)->heard = sender.step + 1;
}

static bool is_before(const struct checker_scratch *scratch, struct step_id first,
                      struct step_id second)
{
    return first.rank == second.rank ||
           pair_of(scratch, second.rank, first.rank)->heard > first.step;
}

#define FAIL_ON_SLOT(format, ...)                                                                \
    FAIL_AT(error, step_at, "%s scratch slot %u of rank %u" format, writes ? "writes" : "reads", \
            operand->peer, owner, ##__VA_ARGS__)

muster_status scratch_access(struct checker_scratch *scratch, struct step_id step_at,
                             const struct operand *operand, uint32_t owner, bool writes,
                             uint32_t *value, muster_error *error)
{
    struct slot_state *slot = &scratch->slot_states[(size_t)owner * scratch->slots + operand->peer];
    if (owner != step_at.rank && !pair_of(scratch, step_at.rank, owner)->heard)
        return FAIL_ON_SLOT(", which may still be in an earlier slice or operation");
    if (owner != step_at.rank)
        pair_of(scratch, owner, step_at.rank)->touched_by = step_at.step + 1;
    if (slot->value && (!is_before(scratch, slot->writer, step_at) ||
                        (slot->writer.rank == step_at.rank && slot->writer.step == step_at.step)))
        return FAIL_ON_SLOT(", which rank %u, step %u writes, and nothing orders the two",
                            slot->writer.rank, slot->writer.step);
    if (writes) {
        for (int i = 0; i < slot->reader_count; i++)
            if (!is_before(scratch, slot->readers[i], step_at))
                return FAIL_ON_SLOT(", which rank %u, step %u reads, and nothing orders the two",
                                    slot->readers[i].rank, slot->readers[i].step);
        *slot = (struct slot_state){*value, operand->chunk, .writer = step_at};
        return MUSTER_OK;
    }
    if (!slot->value || slot->chunk != operand->chunk)
        return FAIL_ON_SLOT(", which does not hold chunk %u", operand->chunk);
    size_t index = 0;
    while (index < slot->reader_count && slot->readers[index].rank != step_at.rank)
        index++;
    if (index == COUNT_OF(slot->readers))
        return FAIL_ON_SLOT(", which has more readers than the checker can follow");
    slot->readers[index] = step_at;
    slot->reader_count = size_max(slot->reader_count, index + 1);
    *value = slot->value;
    return MUSTER_OK;
}

muster_status scratch_released(const struct checker_scratch *scratch, muster_error *error)
{
    const int ranks = scratch->pairs ? scratch->collective->ranks : 0;
    for (int owner = 0; owner < ranks; owner++) {
        for (int other = 0; other < ranks; other++) {
            const struct scratch_pair *pair = pair_of(scratch, owner, other);
            if (pair->touched_by > pair->heard)
                return FAIL_AT(error, ((struct step_id){other, pair->touched_by - 1}),
                               "touches the scratch of rank %d, which may by then be in a later "
                               "slice or operation",
                               owner);
        }
    }
    return MUSTER_OK;
}
