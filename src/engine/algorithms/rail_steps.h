/*
 * The steps from which plans across islands are made.
 *
 * A round is at most one chunk for each rail. It is reduced up a tree of islands, or broadcast down
 * a tree, with a single all-pairs hop between the rails' leaders and the rest of each island. The
 * stages marked * have steps only in the root island:
 *
 *     up:    inputs_to_leaders, reduce_up, leaders_to_owners*
 *     down:  owners_to_leaders*, forward_down, send_to_island, outputs_from_leaders
 *
 * Every rank calls every stage, and gets a step only where it takes part. An algorithm is the order
 * of the stages of its rounds, which decides what a channel does while the network is busy.
 *
 * The hop inside an island goes through its FIFOs. In a zero-copy plan the leaders read and write
 * the island's buffers instead, so the other ranks have nothing to do. What crosses the network is
 * the same in both cases, so each island can choose for itself. rail_nvls.h has a third way.
 */
#ifndef MUSTER_ENGINE_ALGORITHMS_RAIL_STEPS_H
#define MUSTER_ENGINE_ALGORITHMS_RAIL_STEPS_H

#include "engine/algorithms/algorithm.h"
#include "engine/algorithms/rail_trees.h"

/* The rank whose plan is being written. */
struct rail_context {
    struct plan_builder *plan;
    const struct layout *layout;
    int rank;
    int island;
    int local_rank;
};

struct rail_context rail_context_for(struct plan_builder *plan);

/* A chunk, its rail, and the neighbours of this rank's island in the chunk's tree. */
struct rail_chunk {
    int rail;
    int chunk;
    int owner; /* in the root island, the rank whose buffer is the chunk's source or destination */
    struct tree_node node;
};

struct rail_round {
    int count;
    struct rail_chunk items[MAX_RAILS];
};

/* The chunk of the rail that this rank leads, or NULL. */
const struct rail_chunk *rail_round_own_chunk(const struct rail_context *ctx,
                                              const struct rail_round *round);

/* The link with the leader of the chunk's rail in `island`. */
struct operand_ref rail_link(const struct rail_context *ctx, const struct rail_chunk *item,
                             int island);

/* All ranks send their inputs to the leaders. */
void rail_inputs_to_leaders(const struct rail_context *ctx, const struct rail_round *round);

/* A leader reduces its island's inputs and its children's sums, for its parent or the owner. */
void rail_reduce_up(const struct rail_context *ctx, const struct rail_round *round);

/* The owners receive their results from the leaders. */
void rail_leaders_to_owners(const struct rail_context *ctx, const struct rail_round *round);

/* The owners send their inputs to the leaders. */
void rail_owners_to_leaders(const struct rail_context *ctx, const struct rail_round *round);

/* A leader forwards what its parent, or the owner, has sent. */
void rail_forward_down(const struct rail_context *ctx, const struct rail_round *round);

/* A leader with children sends to its island. A leaf has done that in rail_forward_down. */
void rail_send_to_island(const struct rail_context *ctx, const struct rail_round *round);

/* All ranks fill their outputs from the leaders. */
void rail_outputs_from_leaders(const struct rail_context *ctx, const struct rail_round *round);

/* The partial results of the islands below. */
void rail_add_children_as_sources(const struct rail_context *ctx, const struct rail_chunk *item);

/*
 * The sources of rail_reduce_up and the destinations of rail_forward_down, for the step in which an
 * all-reduce reverses its direction.
 */
void rail_add_sources_below(const struct rail_context *ctx, const struct rail_chunk *item);
void rail_add_destinations_below(const struct rail_context *ctx, const struct rail_chunk *item);

/* The `applies` of algorithms that are made of rounds. */
bool rail_steps_apply(const struct layout *layout);
bool rail_steps_apply_on_several_rails(const struct layout *layout);

/* Whether `trips` trips of a round, up or down, are sure to fit in a plan. */
bool rail_steps_fit(const struct layout *layout, int trips);

/* The cost of the hops inside the islands, when the buffer goes up and down on `rails` rails. */
struct algo_cost rail_steps_cost(const struct layout *layout, int rails, int net_hops);

#endif
