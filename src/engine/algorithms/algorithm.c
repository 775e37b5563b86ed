/* The list of algorithms, and turning one into a rank's plan. */
#include "engine/algorithms/algorithm.h"

#include "common/error.h"
#include "engine/plan/one_shot_shape.h"

const struct algorithm *const algorithms[ALGORITHM_COUNT] = {
    &all_reduce_one_shot,
    &all_reduce_two_shot,
    &all_reduce_interleaved,
    &all_reduce_zero_copy,
    &all_reduce_ring,
    &all_reduce_island_trees,
    &all_gather_one_shot,
    &all_gather_zero_copy,
    &all_gather_ring,
    &reduce_scatter_one_shot,
    &reduce_scatter_zero_copy,
    &reduce_scatter_ring,
    &alltoall_one_shot,
    &alltoall_zero_copy,
    &broadcast_one_shot,
    &broadcast_zero_copy,
    &broadcast_ring,
    &reduce_one_shot,
    &reduce_zero_copy,
    &reduce_ring,
    &gather_one_shot,
    &gather_zero_copy,
    &scatter_one_shot,
    &scatter_zero_copy,
    &all_reduce_nvls,
    &all_gather_nvls,
    &reduce_scatter_nvls,
    &all_reduce_tree,
    &all_reduce_rail_trees,
    &all_reduce_hierarchical,
    &all_reduce_hierarchical_long,
    &all_gather_hierarchical,
    &reduce_scatter_hierarchical,
    &broadcast_tree,
    &broadcast_rail_trees,
    &broadcast_hierarchical,
    &broadcast_hierarchical_long,
    &reduce_tree,
    &reduce_rail_trees,
    &reduce_hierarchical,
    &reduce_hierarchical_long,
};

bool on_any_layout(const struct layout *layout)
{
    return layout->ranks <= PLAN_MAX_RANKS;
}

bool on_one_island(const struct layout *layout)
{
    return layout->islands == 1 && layout->ranks <= ISLAND_MAX_RANKS;
}

/* So few ranks have hardly a network peer that the ring and the trees do not give them anyway. */
bool on_one_island_or_few_ranks(const struct layout *layout)
{
    return on_one_island(layout) || layout->ranks <= 4;
}

struct effort effort_with_all_pairs(const struct layout *layout, struct effort effort)
{
    if (layout->islands == 1)
        return effort;
    const double per_peer = effort.traffic / effort.peers;
    effort.peers = layout->largest - 1;
    effort.traffic = per_peer * effort.peers;
    effort.net_hops = effort.hops;
    effort.net_traffic = per_peer * (layout->ranks - layout->smallest);
    effort.host_traffic = per_peer * layout->largest * (layout->ranks - layout->largest);
    return effort;
}

/* A path falls short of whole laps by a few hops, which at worst all lie inside an island. */
struct effort effort_round_the_ring(const struct layout *layout, struct effort effort)
{
    if (layout->islands == 1)
        return effort;
    const int laps = (int)size_divide_up(effort.hops, layout->ranks);
    const int spared = laps * layout->ranks - effort.hops;
    effort.net_hops =
        laps * layout->islands - (spared < layout->largest ? 0 : spared - layout->largest + 1);
    effort.net_traffic = effort.host_traffic = effort.traffic;
    effort.overlapped = true;
    if (layout->largest == 1)
        effort.traffic = effort.peers = 0;
    return effort;
}

struct effort effort_in_shares(int ranks, int hops, int peers, int chunk_passes)
{
    return (struct effort){.chunks = ranks,
                           .hops = hops,
                           .peers = peers,
                           .traffic = (ranks - 1.0) / ranks,
                           .passes = (double)chunk_passes / ranks};
}

struct effort effort_of_staged_shares(const struct layout *layout)
{
    const int ranks = layout->ranks;
    return effort_with_all_pairs(layout, effort_in_shares(ranks, 1, ranks - 1, ranks + 1));
}

struct effort effort_of_direct_shares(const struct layout *layout)
{
    const int ranks = layout->ranks;
    return effort_in_shares(ranks, 2, ranks - 1, 2);
}

struct effort effort_of_shares_in_a_ring(const struct layout *layout)
{
    const int ranks = layout->ranks;
    return effort_round_the_ring(layout, effort_in_shares(ranks, ranks - 1, 1, ranks + 1));
}

struct effort effort_of_a_star(const struct layout *layout)
{
    const int ranks = layout->ranks;
    return (struct effort){
        .chunks = 1, .hops = 1, .peers = ranks - 1, .traffic = ranks - 1, .passes = 2};
}

struct effort effort_of_a_chain(const struct layout *layout)
{
    const int ranks = layout->ranks;
    return effort_round_the_ring(layout, (struct effort){.chunks = 1,
                                                         .hops = ranks - 1,
                                                         .peers = 1,
                                                         .traffic = ranks > 1,
                                                         .passes = 2,
                                                         .pipelined = true});
}

muster_status algorithm_plan(const struct algorithm *algorithm, const struct layout *layout,
                             int rank, int root, struct plan *plan, muster_error *error)
{
    const int ranks = layout->ranks;
    if (!algorithm->applies(layout))
        return FAIL(error, MUSTER_UNSUPPORTED,
                    "this form of %s does not apply to %d ranks in %d islands",
                    operation_names[algorithm->operation], ranks, layout->islands);
    struct plan_builder builder = {
        .rank = rank, .ranks = ranks, .chunks = algorithm->effort(layout).chunks};
    if (algorithm->direct)
        plan_enclose(&builder);
    algorithm->describe(&builder, layout, rank, root);
    TRY(plan_finish(&builder, plan, error));
    plan->exchange = exchange_of(plan, rank, ranks);
    return MUSTER_OK;
}
