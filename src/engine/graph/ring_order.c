/*
 * Ordering a ring. Its worst hop sets its rate, and hops that share a far link divide that. So each
 * kind of hop costs more than a whole ring of the next better kind, and a depth-first search, cheap
 * hops first, looks for the least sum. On a PCI tree its first ring is already the best.
 */
#include "engine/graph/ring_order.h"

#include <string.h>

#include "common/settings/settings.h"

/* This is ample for eight GPUs. Beyond it, every rank keeps the same best ring so far. */
enum { MAX_VISITS = 20000 };

enum {
    NVLINK_GRADES = 12,
    PCI_GRADES = 2 * (PCI_SYS + 1),
    GRADES = NVLINK_GRADES + 2 * PCI_GRADES
};

struct ring_search {
    int size;
    int visits;
    double hop_costs[GRADES];
    double min_hop_cost;
    uint8_t grades[ISLAND_MAX_RANKS][ISLAND_MAX_RANKS];
    bool taken[ISLAND_MAX_RANKS];
    uint8_t path[ISLAND_MAX_RANKS];
    uint8_t best[ISLAND_MAX_RANKS];
    double best_cost;
};

/* Lower is better. Each halving of an NVLink rate adds one. */
static uint8_t grade_of(enum p2p_type type, struct gpu_path gpu_path)
{
    if (type == P2P_TYPE_SAME_GPU)
        return 0;
    if (type == P2P_TYPE_NVLINK)
        return size_min(__builtin_clz(gpu_path.nvlink_gbps | 1) - 18, NVLINK_GRADES - 1);
    return NVLINK_GRADES + (p2p_type_is_peer_memory(type) ? 0 : PCI_GRADES) +
           2 * gpu_path.distance + gpu_path.across_bridges;
}

static double hop_cost(const struct ring_search *search, int from, int to)
{
    return search->hop_costs[search->grades[from][to]];
}

static double closing_cost(const struct ring_search *search, const uint8_t *path)
{
    return hop_cost(search, path[search->size - 1], path[0]);
}

/* The free local rank after `previous`, in the order of grades and then of local ranks; or -1. */
static int next_candidate(const struct ring_search *search, int from, int previous)
{
    const uint8_t *grades = search->grades[from];
    int next = -1;
    for (int local_rank = 0; local_rank < search->size; local_rank++) {
        const bool later = previous < 0 || grades[local_rank] > grades[previous] ||
                           (grades[local_rank] == grades[previous] && local_rank > previous);
        if (!search->taken[local_rank] && later && (next < 0 || grades[local_rank] < grades[next]))
            next = local_rank;
    }
    return next;
}

/* NOLINTNEXTLINE(misc-no-recursion): one level for each rank of an island */
static void extend(struct ring_search *search, int local_rank, int length, double cost)
{
    const int hops_left = search->size - length;
    if (cost + hops_left * search->min_hop_cost >= search->best_cost)
        return;
    search->visits++;
    search->path[length] = local_rank;
    if (length + 1 == search->size &&
        cost + closing_cost(search, search->path) < search->best_cost) {
        search->best_cost = cost + closing_cost(search, search->path);
        memcpy(search->best, search->path, sizeof search->best);
    }
    search->taken[local_rank] = true;
    for (int next = next_candidate(search, local_rank, -1);
         next >= 0 && search->visits < MAX_VISITS; next = next_candidate(search, local_rank, next))
        extend(search, next, length + 1, cost + hop_cost(search, local_rank, next));
    search->taken[local_rank] = false;
}

/* Only the grades that occur raise the costs, so that sums stay exact. */
static void grade_hops(struct ring_search *search, const struct link_map *map, int island)
{
    bool occurs[GRADES] = {0};
    for (int local_rank = 0; local_rank < search->size; local_rank++) {
        const int rank = layout_rank(&map->layout, island, local_rank);
        for (int peer = 0; peer < search->size; peer++) {
            const uint8_t grade = grade_of(map->p2p_type[rank][peer], map->gpu_paths[rank][peer]);
            search->grades[local_rank][peer] = grade;
            occurs[grade] |= peer != local_rank;
        }
    }
    double next = search->min_hop_cost = 1;
    for (int grade = 0; grade < GRADES; grade++) {
        search->hop_costs[grade] = next;
        next *= occurs[grade] ? search->size + 1 : 1;
    }
}

static void find_best(struct ring_search *search)
{
    for (int local_rank = 0; local_rank < search->size; local_rank++) {
        search->best[local_rank] = local_rank;
        search->best_cost += local_rank > 0 ? hop_cost(search, local_rank - 1, local_rank) : 0;
    }
    search->best_cost += closing_cost(search, search->best);
    extend(search, 0, 0, 0);
}

/* In a job of several islands, the network takes the place of the single ring's last hop. */
static void put_worst_hop_last(struct ring_search *search)
{
    const int size = search->size;
    memcpy(search->path, search->best, sizeof search->path);
    int start = 0;
    for (int place = 1; place < size; place++)
        if (hop_cost(search, search->path[place - 1], search->path[place]) >
            hop_cost(search, search->path[(start + size - 1) % size], search->path[start]))
            start = place;
    for (int place = 0; place < size; place++)
        search->best[place] = search->path[(start + place) % size];
}

/* Hosts are mostly alike, and then one search serves them all. */
void ring_order_choose(struct link_map *map)
{
    struct layout *layout = &map->layout;
    struct ring_search last = {0};
    for (int island = 0; island < layout->islands; island++) {
        struct ring_search search = {.size = layout_island_size(layout, island)};
        grade_hops(&search, map, island);
        if (search.size != last.size ||
            memcmp(search.grades, last.grades, sizeof last.grades) != 0) {
            find_best(&search);
            if (layout->islands > 1)
                put_worst_hop_last(&search);
            last = search;
        }
        layout_set_ring(layout, island, last.best);
    }
}
