/* The list of algorithms, their shared costs, and building a rank's plan from an algorithm. */
#include "engine/algorithms/algorithm.h"

#include "common/error.h"

const struct algorithm *const algorithms[ALGORITHM_COUNT] = {&all_reduce_one_shot,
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
                                                             &reduce_hierarchical_long};

bool on_any_layout(const struct layout *layout)
{
    return layout->ranks <= PLAN_MAX_RANKS;
}

bool on_one_island(const struct layout *layout)
{
    return layout->islands == 1 && layout->ranks <= ISLAND_MAX_RANKS;
}

/* With so few ranks, the ring and the trees already connect almost every pair. */
bool on_one_island_or_few_ranks(const struct layout *layout)
{
    return on_one_island(layout) || layout->ranks <= 4;
}

struct algo_cost algo_cost_add_net_all_pairs(const struct layout *layout, struct algo_cost cost)
{
    if (layout->islands == 1)
        return cost;
    const double per_peer = cost.traffic / cost.peers;
    cost.peers = layout->max_island_size - 1;
    cost.traffic = per_peer * cost.peers;
    cost.net_hops = cost.hops;
    cost.net_traffic = per_peer * (layout->ranks - layout->min_island_size);
    cost.host_traffic =
        per_peer * layout->max_island_size * (layout->ranks - layout->max_island_size);
    return cost;
}

/* A path is a few hops short of whole laps. At worst, all of those hops lie inside an island. */
struct algo_cost algo_cost_add_net_ring(const struct layout *layout, struct algo_cost cost)
{
    if (layout->islands == 1)
        return cost;
    const int laps = (int)size_divide_up(cost.hops, layout->ranks);
    const int short_by = laps * layout->ranks - cost.hops;
    cost.net_hops =
        laps * layout->islands -
        (short_by < layout->max_island_size ? 0 : short_by - layout->max_island_size + 1);
    cost.net_traffic = cost.host_traffic = cost.traffic;
    cost.overlapped = true;
    if (layout->max_island_size == 1)
        cost.traffic = cost.peers = 0;
    return cost;
}

struct algo_cost algo_cost_shards(int ranks, int hops, int peers, int chunk_passes)
{
    return (struct algo_cost){.chunks = ranks,
                              .hops = hops,
                              .peers = peers,
                              .traffic = (ranks - 1.0) / ranks,
                              .passes = (double)chunk_passes / ranks};
}

struct algo_cost algo_cost_staged_shards(const struct layout *layout)
{
    const int ranks = layout->ranks;
    return algo_cost_add_net_all_pairs(layout, algo_cost_shards(ranks, 1, ranks - 1, ranks + 1));
}

struct algo_cost algo_cost_zero_copy_shards(const struct layout *layout)
{
    const int ranks = layout->ranks;
    return algo_cost_shards(ranks, 2, ranks - 1, 2);
}

struct algo_cost algo_cost_ring_shards(const struct layout *layout)
{
    const int ranks = layout->ranks;
    return algo_cost_add_net_ring(layout, algo_cost_shards(ranks, ranks - 1, 1, ranks + 1));
}

struct algo_cost algo_cost_star(const struct layout *layout)
{
    const int ranks = layout->ranks;
    return (struct algo_cost){
        .chunks = 1, .hops = 1, .peers = ranks - 1, .traffic = ranks - 1, .passes = 2};
}

struct algo_cost algo_cost_chain(const struct layout *layout)
{
    const int ranks = layout->ranks;
    return algo_cost_add_net_ring(layout, (struct algo_cost){.chunks = 1,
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
        .rank = rank, .ranks = ranks, .chunks = algorithm->cost(layout).chunks};
    if (algorithm->zero_copy)
        plan_add_barriers(&builder);
    algorithm->describe(&builder, layout, rank, root);
    TRY(plan_finish(&builder, plan, error));
    plan->one_shot = one_shot_shape_of(plan, rank, ranks);
    return MUSTER_OK;
}
