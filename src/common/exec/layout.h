/*
 * How a job's ranks are grouped into islands. An island is a set of ranks that are all linked
 * through memory: a host, or the hosts of one NVLink domain, unless settings forbid shared memory.
 * The network connects the islands.
 */
#ifndef MUSTER_COMMON_EXEC_LAYOUT_H
#define MUSTER_COMMON_EXEC_LAYOUT_H

#include "common/exec/plan.h"

enum { ISLAND_MAX_RANKS = 128 };

/* Islands are sorted by their first ranks, and the ranks of an island are sorted too. */
struct layout {
    int ranks;
    int islands;
    int min_island_size; /* in ranks */
    int max_island_size;
    bool pxn_disabled; /* no rank may forward another rank's data to the network */
    uint16_t island_of[PLAN_MAX_RANKS];
    uint16_t local_rank_of[PLAN_MAX_RANKS]; /* a rank's index in its island */
    uint16_t first[PLAN_MAX_RANKS + 1];     /* by island, where its ranks start in `order` */
    uint16_t order[PLAN_MAX_RANKS];         /* all ranks, island by island */
    uint16_t ring[PLAN_MAX_RANKS];          /* the same, but along each island's best links */
    uint16_t ring_index_of[PLAN_MAX_RANKS]; /* a rank's index in `ring` */
    bool ring_returns[PLAN_MAX_RANKS];      /* by island: the ring leaves it by its first rank */
};

/* Ranks with equal keys share an island. If `keys` is NULL, all ranks do. */
void layout_make(struct layout *layout, const int *keys, int ranks);

/* Sets the order in which the ring visits an island's local ranks. At first it is ascending. */
void layout_set_ring(struct layout *layout, int island, const uint8_t *local_ranks);

static inline int layout_island_size(const struct layout *layout, int island)
{
    return layout->first[island + 1] - layout->first[island];
}

static inline int layout_rank(const struct layout *layout, int island, int local_rank)
{
    return layout->order[layout->first[island] + local_rank];
}

/* The same two for the island of `rank`. */
static inline int layout_local_ranks(const struct layout *layout, int rank)
{
    return layout_island_size(layout, layout->island_of[rank]);
}

static inline int layout_local_peer(const struct layout *layout, int rank, int local_rank)
{
    return layout_rank(layout, layout->island_of[rank], local_rank);
}

static inline bool layout_same_island(const struct layout *layout, int rank, int peer)
{
    return layout->island_of[rank] == layout->island_of[peer];
}

#endif
