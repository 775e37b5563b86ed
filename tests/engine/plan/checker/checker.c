/* The plan checker's entry points, and its count of bytes. */
#include <string.h>

#include "tests/engine/plan/checker/internal.h"

muster_status checker_prove_sequence(const struct checker_operation *operations, int count,
                                     muster_error *error)
{
    int hops = 0;
    return checker_run(operations, count, NULL, &hops, error);
}

/*
 * What is safe in place is safe out of place, where the same reads conflict with fewer writes.
 * LL128 has the rules of LL, so one run stands for both.
 */
muster_status checker_prove(const struct checker_collective *collective, muster_error *error)
{
    TRY(checker_prove_sequence(
        &(struct checker_operation){collective, PROTOCOL_SIMPLE, FIFO_DEPTH + 1}, 1, error));
    return checker_prove_sequence(
        &(struct checker_operation){collective, PROTOCOL_LL, FIFO_DEPTH + 1}, 1, error);
}

/*
 * Until some rank has all of a value, each other contributor must have sent once. From then on,
 * each other holder must still receive once. If no holder contributes, that rank is not both.
 */
static uint64_t min_moves(const struct checker_collective *collective, uint32_t chunk)
{
    if (collective->transposes)
        return collective->ranks - 1;
    struct contributors widest = {0};
    uint64_t holders = 0;
    bool holder_contributes = false;
    for (int rank = 0; rank < collective->ranks; rank++) {
        const struct contributors wanted =
            collective->goal[(size_t)rank * collective->plans[0].chunks + chunk];
        if (wanted.count > widest.count) {
            widest = wanted;
            holders = 0;
            holder_contributes = false;
        }
        if (wanted.first == widest.first && wanted.count == widest.count) {
            holders++;
            holder_contributes |= rank >= widest.first && rank < widest.first + widest.count;
        }
    }
    return widest.count == 0 ? 0 : widest.count + holders - 1 - holder_contributes;
}

/*
 * A slot is counted where it is sent. Returns how many ranks the step sends to, or receives from.
 */
static int count_step(const struct checker_collective *collective, struct step_id step_at,
                      uint64_t chunk_bytes, uint64_t *link_bytes)
{
    const struct plan *plan = &collective->plans[step_at.rank];
    const struct step *step = &plan_steps(plan)[step_at.step];
    const size_t ranks = collective->ranks;
    bool reached[2][PLAN_MAX_PEERS] = {0};
    int peers[2] = {0};
    for (int i = 0; i < step->sources + step->destinations; i++) {
        const struct operand *operand = &plan_operands(plan)[step->first_operand + i];
        const bool sends = i >= step->sources;
        if (operand_is_multicast(operand))
            peers[sends] = plan->island_peers;
        if (operand_is_local(operand) || operand_is_multicast(operand))
            continue;
        const uint32_t peer = plan_peers(plan)[operand->peer];
        peers[sends] += !reached[sends][operand->peer];
        reached[sends][operand->peer] = true;
        if (sends)
            link_bytes[step_at.rank * ranks + peer] += chunk_bytes;
        else if (operand->kind != OPERAND_LINK)
            link_bytes[peer * ranks + step_at.rank] += chunk_bytes;
    }
    return peers[0] > peers[1] ? peers[0] : peers[1];
}

/* A switch takes a chunk from every rank and gives one to the reader, or the other way round. */
void checker_count_multicast(const struct checker_collective *collective, size_t rank,
                             uint64_t chunk_bytes, uint64_t *sent, uint64_t *received)
{
    const struct plan *own = &collective->plans[rank];
    for (int member = 0; member <= own->island_peers; member++) {
        const struct plan *plan = member ? &collective->plans[plan_peers(own)[member - 1]] : own;
        for (const struct step *step = plan_steps(plan); step < plan_steps(plan) + plan->step_count;
             step++) {
            for (int writes = 0; writes < 2 && step->kind == STEP_NVLS; writes++) {
                if (!operand_is_multicast(&plan_operands(plan)[step->first_operand + writes]))
                    continue;
                *(writes ? received : sent) += chunk_bytes;
                *(writes ? sent : received) += member == 0 ? chunk_bytes : 0;
            }
        }
    }
}

muster_status checker_measure(const struct checker_collective *collective, uint64_t chunk_bytes,
                              struct checker_traffic *traffic, uint64_t *link_bytes,
                              muster_error *error)
{
    *traffic = (struct checker_traffic){0};
    TRY(checker_run(&(struct checker_operation){collective, PROTOCOL_SIMPLE, 1}, 1, NULL,
                    &traffic->hops, error));
    const size_t ranks = collective->ranks;
    memset(link_bytes, 0, ranks * ranks * sizeof *link_bytes);
    for (size_t rank = 0; rank < ranks; rank++) {
        for (int step = 0; step < collective->plans[rank].step_count; step++) {
            const struct step_id step_at = {rank, step};
            const int peers = count_step(collective, step_at, chunk_bytes, link_bytes);
            traffic->peers = peers > traffic->peers ? peers : traffic->peers;
        }
    }
    for (size_t from = 0; from < ranks; from++) {
        uint64_t sent = 0;
        uint64_t received = 0;
        checker_count_multicast(collective, from, chunk_bytes, &sent, &received);
        for (size_t to = 0; to < ranks; to++) {
            sent += link_bytes[from * ranks + to];
            received += link_bytes[to * ranks + from];
            traffic->max_on_link = size_max(traffic->max_on_link, link_bytes[from * ranks + to]);
        }
        traffic->total += sent;
        traffic->max_at_rank = size_max(traffic->max_at_rank, size_max(sent, received));
    }
    for (uint32_t chunk = 0; chunk < collective->plans[0].chunks; chunk++)
        traffic->min_total += min_moves(collective, chunk) * chunk_bytes;
    return MUSTER_OK;
}

muster_status checker_count_crossings(const struct checker_collective *collective,
                                      const struct layout *layout, int *crossings,
                                      muster_error *error)
{
    return checker_run(&(struct checker_operation){collective, PROTOCOL_SIMPLE, 1}, 1, layout,
                       crossings, error);
}
