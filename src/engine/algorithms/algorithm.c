/* The costs that algorithms share, and building a rank's plan from an algorithm. */
#include "engine/algorithms/algorithm.h"

#include "common/error.h"

bool on_any_layout(const struct layout *layout)
{
    (void)layout;
    return true;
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
    struct plan_builder builder = {rank, ranks, algorithm->cost(layout).chunks, layout,
                                   .root = root};
    if (algorithm->zero_copy)
        plan_add_barriers(&builder);
    algorithm->describe(&builder);
    TRY(plan_finish(&builder, plan, error));
    plan->interleaves = algorithm->interleaves;
    plan->shape = fixed_shape_of(plan, rank, ranks);
    return MUSTER_OK;
}
