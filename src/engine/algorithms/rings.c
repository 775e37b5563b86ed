/* The order of each rail's ring, and a rank's neighbours in any ring. */
#include "engine/algorithms/rings.h"

/*
 * Ring k enters the islands on rails k and k + 1 in turn. With an odd number of islands, the last
 * island would be entered and left on rail k, so it is entered on a third rail if there is one.
 */
static int entry_rail(const struct layout *layout, int index, int island)
{
    const int rails = rail_count(layout);
    const bool is_odd_one = layout->islands % 2 && island == layout->islands - 1;
    return (index + (is_odd_one ? 2 : island % 2)) % rails;
}

static int place_in_island(const struct layout *layout, int island, int local_rank)
{
    return layout->ring_index_of[layout_rank(layout, island, local_rank)] - layout->first[island];
}

/*
 * The island's own ring is a cycle of good links. The path follows it up to the place before the
 * exit, and then takes the rest in the other direction. That needs no other link if the entry and
 * the exit are neighbours, and otherwise one.
 */
static void route_through(struct layout *ring, const struct layout *layout, int island, int entry,
                          int exit)
{
    const int size = layout_island_size(layout, island);
    const int start = place_in_island(layout, island, entry);
    const int turn =
        entry == exit ? size : rank_after(place_in_island(layout, island, exit), -start, size);
    uint8_t path[ISLAND_MAX_RANKS];
    for (int i = 0; i < size; i++) {
        const int place = rank_after(start, i < turn ? i : turn - 1 - i, size);
        path[i] = layout->local_rank_of[layout->ring[layout->first[island] + place]];
    }
    layout_set_ring(ring, island, path);
    ring->ring_returns[island] = entry == exit && size > 1 && !layout->pxn_disabled;
}

void rings_make_for_rail(struct layout *ring, const struct layout *layout, int index)
{
    /* In the order of the first island's ring, so that consecutive rails are neighbours in it. */
    int rails[MAX_RAILS] = {0};
    for (int place = 0, count = 0; place < layout_island_size(layout, 0); place++)
        if (layout->local_rank_of[layout->ring[place]] < rail_count(layout))
            rails[count++] = layout->local_rank_of[layout->ring[place]];
    *ring = *layout;
    for (int island = 0; island < layout->islands; island++)
        route_through(ring, layout, island, rails[entry_rail(layout, index, island)],
                      rails[entry_rail(layout, index, rank_after(island, 1, layout->islands))]);
}

static int first_of(const struct layout *layout, int island)
{
    return layout->ring[layout->first[island]];
}

static int last_of(const struct layout *layout, int island)
{
    return layout->ring[layout->first[island + 1] - 1];
}

int ring_source(const struct layout *layout, int rank)
{
    const int previous = ring_after(layout, rank, -1);
    const int island = layout->island_of[previous];
    return layout->ring_returns[island] && island != layout->island_of[rank]
               ? first_of(layout, island)
               : previous;
}

int ring_target(const struct layout *layout, int rank)
{
    const int island = layout->island_of[rank];
    return layout->ring_returns[island] && rank == last_of(layout, island)
               ? first_of(layout, island)
               : ring_after(layout, rank, 1);
}

/* The step comes before the rank's own step, so that it does not wait for the network. */
void ring_forward(struct plan_builder *plan, int distance)
{
    const struct layout *layout = plan->layout;
    const int island = layout->island_of[plan->rank];
    if (!layout->ring_returns[island] || plan->rank != first_of(layout, island))
        return;
    const int last = last_of(layout, island);
    const int chunk = ring_after(layout, last, distance);
    plan_copy(plan);
    plan_pair(plan, plan_link(last, chunk), plan_link(ring_after(layout, last, 1), chunk));
}

/* A chain goes round the root's island at once if the ring returns there. */
static int chain_parent(const struct layout *layout, int rank, int root)
{
    const int island = layout->island_of[rank];
    if (rank == root)
        return NO_NODE;
    return layout->ring_returns[island] && layout_same_island(layout, rank, root) &&
                   rank == first_of(layout, island)
               ? last_of(layout, island)
               : ring_source(layout, rank);
}

/* The ranks from `rank` to the ends of the chain. */
static int chain_size(const struct layout *layout, int rank, int root)
{
    const int island = layout->island_of[rank], root_island = layout->island_of[root];
    const int first = layout->first[island], size = layout_island_size(layout, island);
    const int place = layout->ring_index_of[rank], root_place = layout->ring_index_of[root];
    if (layout->ring_returns[island] && island == root_island) {
        const int inside = rank_after(root_place, -place, size);
        const bool reaches_first = rank_after(first, -place, size) < inside;
        return inside + (reaches_first ? layout->ranks - size : 0);
    }
    if (layout->ring_returns[island] && place > first)
        return first + size - place;
    const int end = layout->ring_returns[root_island] ? layout->first[root_island] : root_place;
    return rank_after(end, -place, layout->ranks);
}

struct chain_node ring_chain_node(const struct layout *layout, int rank, int root)
{
    const int island = layout->island_of[rank];
    const int last = last_of(layout, island);
    const int candidates[] = {ring_after(layout, last, 1), rank == last
                                                               ? first_of(layout, island)
                                                               : ring_after(layout, rank, 1)};
    struct chain_node node = {.parent = chain_parent(layout, rank, root)};
    for (int i = layout->islands == 1; i < 2; i++) {
        if (chain_parent(layout, candidates[i], root) != rank)
            continue;
        node.children[node.child_count] = candidates[i];
        node.sizes[node.child_count++] = chain_size(layout, candidates[i], root);
    }
    return node;
}

/* Where every island has one rank, the single ring is already the ring of the only rail. */
bool rings_apply_to_rails(const struct layout *layout)
{
    return layout->islands > 1 && layout->max_island_size > 1 &&
           layout->max_island_size <= ISLAND_MAX_RANKS;
}

struct algo_cost rings_cost_on_rails(const struct layout *layout, struct algo_cost single)
{
    const int rails = rail_count(layout);
    const bool returns =
        (rails == 1 || (rails == 2 && layout->islands % 2)) && !layout->pxn_disabled;
    struct algo_cost cost = single;
    cost.variants = rails;
    cost.net_traffic /= rails;
    if (!returns && rails == layout->max_island_size) /* each rank is one ring's exit */
        cost.traffic *= (rails - 1.0) / rails;
    return cost;
}
