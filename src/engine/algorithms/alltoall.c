/*
 * Alltoall: shard j of rank i becomes shard i of rank j. This is the only collective in which data
 * changes its chunk. A slot has the number of its destination chunk.
 */
#include "engine/algorithms/algorithm.h"

static void one_shot(struct plan_builder *plan)
{
    const int rank = plan->rank, ranks = plan->ranks;
    plan_copy(plan);
    for (int distance = 1; distance < ranks; distance++) {
        const int peer = rank_after(rank, distance, ranks);
        plan_pair(plan, plan_input(rank, peer), plan_link(peer, rank));
    }

    plan_copy(plan);
    plan_pair(plan, plan_input(rank, rank), plan_output(rank, rank));
    for (int distance = 1; distance < ranks; distance++) {
        const int peer = rank_after(rank, -distance, ranks);
        plan_pair(plan, plan_link(peer, peer), plan_output(rank, peer));
    }
}

static void zero_copy(struct plan_builder *plan)
{
    const int rank = plan->rank, ranks = plan->ranks;
    plan_copy(plan);
    for (int distance = 1; distance <= ranks; distance++) {
        const int peer = rank_after(rank, distance, ranks);
        plan_pair(plan, plan_input(rank, peer), plan_output(peer, rank));
    }
}

/*
 * ---- Two phases, as with NCCL's PXN
 *
 * A shard first goes to the rank of its own island that is on its target's rail, and that rank
 * sends it along the rail. In a round, the islands form pairs. In a turn of that round, the local
 * ranks form pairs too, and two mates forward one shard for each other. So a rank has sent a shard
 * before it receives the shard that replaces it, and the plan works in place.
 *
 * As many rounds run together as an island has ranks, each with other mates, so that a step uses
 * all links in the island. A step also does all three stages, each for another turn.
 */
enum stage { TO_MATE, ALONG_RAIL, FROM_RAIL, STAGES };

/* By how many turns each stage lags. A link must be able to hold the slots that are under way. */
static const int stage_lags[STAGES] = {0, 1, FIFO_DEPTH - 1};

static int turn_count(const struct layout *layout)
{
    return (int)size_round_up(layout->islands, layout->max_island_size);
}

static void add_stage(struct plan_builder *plan, enum stage stage, int round, int turn)
{
    const struct layout *layout = plan->layout;
    const int rank = plan->rank, rail = layout->local_rank_of[rank];
    const int size = layout->max_island_size;
    const int far_island = rank_after(round, -layout->island_of[rank], layout->islands);
    const int mate_rail = rank_after(round + turn, -rail, size);
    const int mate = layout_local_peer(layout, rank, mate_rail);
    const int far_peer = layout_rank(layout, far_island, rail);
    const int far_mate = layout_rank(layout, far_island, mate_rail);
    if (stage == TO_MATE && mate != rank)
        plan_pair(plan, plan_input(rank, far_mate), plan_link(mate, rank));
    if (stage == ALONG_RAIL)
        plan_pair(plan, mate == rank ? plan_input(rank, far_peer) : plan_link(mate, mate),
                  far_peer == rank ? plan_output(rank, mate) : plan_link(far_peer, mate));
    if (stage == FROM_RAIL && far_peer != rank)
        plan_pair(plan, plan_link(far_peer, far_mate), plan_output(rank, far_mate));
}

static void two_phase(struct plan_builder *plan)
{
    const int islands = plan->layout->islands, size = plan->layout->max_island_size;
    const int turns = turn_count(plan->layout);
    for (int step = 0; step < turns + stage_lags[FROM_RAIL]; step++) {
        plan_copy(plan);
        for (enum stage stage = TO_MATE; stage < STAGES; stage++) {
            const int turn = step - stage_lags[stage];
            if (turn < 0)
                continue;
            const int first = turn / size * size;
            for (int round = first; round < first + size && round < islands; round++)
                add_stage(plan, stage, round, turn);
        }
    }
}

/* Every rank needs a rail that reaches every island. */
static bool two_phase_applies(const struct layout *layout)
{
    const int size = layout->max_island_size;
    return layout->islands > 1 && size > 1 && size == layout->min_island_size &&
           size <= ISLAND_MAX_RANKS && size + layout->islands - 2 <= PLAN_MAX_PEERS &&
           !layout->pxn_disabled;
}

/* Each step waits for a mate's previous step, and for the network's step before that. */
static struct algo_cost two_phase_cost(const struct layout *layout)
{
    const int ranks = layout->ranks, size = layout->max_island_size;
    const int turns = turn_count(layout);
    const double across = (double)(ranks - size) / ranks;
    return (struct algo_cost){.chunks = ranks,
                              .hops = turns + 1,
                              .peers = size - 1,
                              .traffic = (size - 1.0) / size,
                              .passes = 2,
                              .overlapped = true,
                              .net_hops = (turns + 1) / 2,
                              .net_traffic = across,
                              .host_traffic = across * size};
}

static struct algo_cost one_shot_cost(const struct layout *layout)
{
    const int ranks = layout->ranks;
    return algo_cost_shards(ranks, 1, ranks - 1, 2 * ranks);
}

static struct algo_cost zero_copy_cost(const struct layout *layout)
{
    const int ranks = layout->ranks;
    return algo_cost_shards(ranks, 2, ranks - 1, ranks + 1);
}

DEFINE_ALGORITHM(alltoall_one_shot, OPERATION_ALLTOALL, ALGORITHM_ONE_SHOT, false, on_one_island,
                 one_shot, .cost = one_shot_cost, .interleaves = true);
DEFINE_ALGORITHM(alltoall_zero_copy, OPERATION_ALLTOALL, ALGORITHM_ONE_SHOT, true, on_one_island,
                 zero_copy, .cost = zero_copy_cost);
DEFINE_ALGORITHM(alltoall_two_phase, OPERATION_ALLTOALL, ALGORITHM_HIERARCHICAL, false,
                 two_phase_applies, two_phase, .cost = two_phase_cost);
