/* Algorithms: pure functions from the job's layout, a rank and the root to that rank's plan. */
#ifndef MUSTER_ENGINE_ALGORITHMS_ALGORITHM_H
#define MUSTER_ENGINE_ALGORITHMS_ALGORITHM_H

#include "common/exec/layout.h"
#include "common/log.h"
#include "common/settings/settings.h"
#include "engine/plan/builder.h"
#include "engine/plan/collective.h"

/* What the cost model needs to know of an algorithm. All amounts are for the busiest rank. */
struct algo_cost {
    int chunks;
    int hops;       /* signals that must arrive one after another */
    int peers;      /* that it sends to, or receives from, at once */
    double traffic; /* bytes that it sends, or receives, for each byte of the whole buffer */
    double passes;  /* likewise, bytes that it reads and writes in its own buffers */
    bool pipelined; /* no rank waits for an answer, so on average a rank sees half the hops */

    /* For several islands. `peers` and `traffic` then count only what stays inside an island. */
    bool overlapped;     /* the islands' links and the network work at the same time */
    int net_hops;        /* how many of the hops cross the network */
    double net_traffic;  /* like `traffic`, across the network; times `chunks`, slots per slice */
    double host_traffic; /* the same for the busiest island */
    int variants;        /* of its plan, which divide the channels and `net_traffic`; 0 for none */
};

struct algorithm {
    enum operation operation;
    enum algorithm_family family;
    bool zero_copy;
    bool (*applies)(const struct layout *layout);
    void (*describe)(struct plan_builder *plan);
    struct algo_cost (*cost)(const struct layout *layout);

    /* Optional. It is used instead under Simple when a channel would have several slices. */
    const struct algorithm *pipelined_variant;

    bool interleaves; /* see common/exec/plan.h */
};

#define DEFINE_ALGORITHM(name, ...) const struct algorithm name = {__VA_ARGS__}

/* Each algorithm works for one rank or more, and also in place unless it is an alltoall. */
extern const struct algorithm all_reduce_one_shot, all_reduce_two_shot, all_reduce_zero_copy,
    all_reduce_ring, all_reduce_island_trees;
extern const struct algorithm all_gather_one_shot, all_gather_zero_copy, all_gather_ring;
extern const struct algorithm reduce_scatter_one_shot, reduce_scatter_zero_copy,
    reduce_scatter_ring;
extern const struct algorithm alltoall_one_shot, alltoall_zero_copy;
extern const struct algorithm broadcast_one_shot, broadcast_zero_copy, broadcast_ring;
extern const struct algorithm reduce_one_shot, reduce_zero_copy, reduce_ring;
extern const struct algorithm gather_one_shot, gather_zero_copy;
extern const struct algorithm scatter_one_shot, scatter_zero_copy;

extern const struct algorithm all_reduce_nvls, all_gather_nvls, reduce_scatter_nvls;
extern const struct algorithm all_reduce_nvls_staged, all_reduce_nvls_interleaved,
    all_gather_nvls_staged, reduce_scatter_nvls_staged;

/* These need several islands. */
extern const struct algorithm all_reduce_tree, all_reduce_rail_trees, all_reduce_hierarchical,
    all_reduce_hierarchical_long;
extern const struct algorithm all_gather_hierarchical, reduce_scatter_hierarchical;
extern const struct algorithm all_reduce_hierarchical_zero_copy,
    all_reduce_hierarchical_zero_copy_long, all_gather_hierarchical_zero_copy,
    reduce_scatter_hierarchical_zero_copy;
extern const struct algorithm all_reduce_nvls_tree, all_reduce_nvls_tree_long,
    all_reduce_nvls_tree_zero_copy, all_reduce_nvls_tree_zero_copy_long;
extern const struct algorithm broadcast_tree, broadcast_rail_trees, broadcast_hierarchical,
    broadcast_hierarchical_long;
extern const struct algorithm reduce_tree, reduce_rail_trees, reduce_hierarchical,
    reduce_hierarchical_long;
extern const struct algorithm all_reduce_rail_rings, all_gather_rail_rings,
    reduce_scatter_rail_rings, broadcast_rail_rings, reduce_rail_rings;
extern const struct algorithm alltoall_two_phase;

/* All algorithms. If several cost the same, the first is chosen. */
enum { ALGORITHM_COUNT = 58 };
extern const struct algorithm *const algorithms[ALGORITHM_COUNT];

static inline bool algorithm_uses_nvls(const struct algorithm *algorithm)
{
    return algorithm->family == ALGORITHM_NVLS || algorithm->family == ALGORITHM_NVLS_TREE;
}

/* For the rails' rings, `layout` is one of the rings in rings.h. Free the plan with plan_free. */
muster_status algorithm_plan(const struct algorithm *algorithm, const struct layout *layout,
                             int rank, int root, struct plan *plan, muster_error *error);

/* Logs at INFO the rank's neighbours in each ring and tree. Rank 0 also logs the ring's order. */
void algorithms_log(const struct layout *layout, int rank, const struct log *log);
void algorithms_log_rail_rings(const struct layout *layout, int rank, const struct log *log);

/* The choices for `applies`. All-pairs algorithms cross the network only with few ranks. */
bool on_any_layout(const struct layout *layout);
bool on_one_island(const struct layout *layout);
bool on_one_island_or_few_ranks(const struct layout *layout);

/* The rank that lies `distance` after `rank`, modulo `ranks`. */
static inline int rank_after(int rank, int distance, int ranks)
{
    return (rank + distance + ranks) % ranks;
}

/* The same in the ring that passes through one island after another. */
static inline int ring_after(const struct layout *layout, int rank, int distance)
{
    return layout->ring[rank_after(layout->ring_index_of[rank], distance, layout->ranks)];
}

/* If a buffer is divided among all ranks except the root, chunk c belongs to rank root + c + 1. */
static inline int owner_of(int chunk, int root, int ranks)
{
    return rank_after(root, chunk + 1, ranks);
}

static inline int chunk_of(int rank, int root, int ranks)
{
    return rank_after(rank, -root - 1, ranks);
}

/* Costs that several algorithms have. With shards, a rank moves all shards but its own. */
struct algo_cost algo_cost_shards(int ranks, int hops, int peers, int chunk_passes);
struct algo_cost algo_cost_staged_shards(const struct layout *layout);
struct algo_cost algo_cost_zero_copy_shards(const struct layout *layout);
struct algo_cost algo_cost_ring_shards(const struct layout *layout);
struct algo_cost algo_cost_star(const struct layout *layout);
struct algo_cost algo_cost_chain(const struct layout *layout);

/* Each takes the cost for one island, and moves to the network fields what crosses the network. */
struct algo_cost algo_cost_add_net_all_pairs(const struct layout *layout, struct algo_cost cost);
struct algo_cost algo_cost_add_net_ring(const struct layout *layout, struct algo_cost cost);

#endif
