/*
 * Rings through all ranks. A ring is a layout's `ring`, so each of the rails' rings is a copy of
 * the job's layout, and the same functions write the plans of all rings.
 *
 * A rail's ring crosses the network only between equal local ranks. So it leaves an island on the
 * rail on which it enters the next. Where it must enter and leave an island on the same rail, it
 * returns to the island's first rank, which forwards the data as in NCCL's PXN.
 */
#ifndef MUSTER_ENGINE_ALGORITHMS_RINGS_H
#define MUSTER_ENGINE_ALGORITHMS_RINGS_H

#include "engine/algorithms/algorithm.h"
#include "engine/algorithms/rail_trees.h"

/* Makes ring `index` of rail_count. Together the rings load every rail of every island equally. */
void rings_make_for_rail(struct layout *ring, const struct layout *layout, int index);

/* The ranks from which a rank receives, and to which it sends. */
int ring_source(const struct layout *layout, int rank);
int ring_target(const struct layout *layout, int rank);

/*
 * Call it before each step that sends to ring_target. In that step every rank sends the chunk of
 * the rank that lies `distance` after it. A rank that forwards gets a step for that.
 */
void ring_forward(struct plan_builder *plan, int distance);

/* The ring, cut before the root. A rank that would forward has a second child instead. */
struct chain_node {
    int parent; /* NO_NODE at the root */
    int child_count;
    int children[2];
    int sizes[2]; /* the ranks in each child's part of the chain */
};

struct chain_node ring_chain_node(const struct layout *layout, int rank, int root);

/* The `applies` of the rails' rings, and their cost from that of a single ring. */
bool rings_apply_to_rails(const struct layout *layout);
struct algo_cost rings_cost_on_rails(const struct layout *layout, struct algo_cost single);

/* One slice on each hop of a ring would leave its links idle between hops. A chain never waits so.
 */
#define RING_INTERLEAVES(operation) \
    ((operation) != OPERATION_BROADCAST && (operation) != OPERATION_REDUCE)

/* Defines NAME_ring and NAME_rail_rings. */
#define DEFINE_RINGS(name, operation, describe, single_cost)                                 \
    static struct algo_cost rail_rings_cost(const struct layout *layout)                     \
    {                                                                                        \
        return rings_cost_on_rails(layout, single_cost(layout));                             \
    }                                                                                        \
    DEFINE_ALGORITHM(name##_ring, operation, ALGORITHM_RING, false, on_any_layout, describe, \
                     .cost = (single_cost), .interleaves = RING_INTERLEAVES(operation));     \
    DEFINE_ALGORITHM(name##_rail_rings, operation, ALGORITHM_RAIL_RINGS, false,              \
                     rings_apply_to_rails, describe, .cost = rail_rings_cost,                \
                     .interleaves = RING_INTERLEAVES(operation))

#endif
