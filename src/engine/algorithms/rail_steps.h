/*
 * The steps from which plans across islands are made.
 *
 * A wave is at most one chunk for each rail. It is reduced up a tree of islands, or spread down
 * one, with a single all-pairs hop between the holders and the rest of each island:
 *
 *     up:    scatter, reduce, and in the top island hand_out
 *     down:  in the top island hand_in, then forward, spread, collect
 *
 * Every rank calls every stage, and gets a step only where it has a part. An algorithm is the order
 * of the stages of its waves, which decides what a channel does while the network is busy.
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

struct rail_context rail_context_for(struct plan_builder *plan, const struct layout *layout,
                                     int rank);

/* A chunk, and its way through the writer's island. */
struct rail_chunk {
    int rail;
    int chunk;
    int owner; /* in the top island, the rank whose buffer it comes from or is bound for */
    struct tree_node node;
};

struct rail_round {
    int count;
    struct rail_chunk items[MAX_RAILS];
};

/* The load that the writer holds, or NULL. */
const struct rail_chunk *rail_round_own_chunk(const struct rail_context *ctx,
                                              const struct rail_round *round);

/* The link with the holder of the load's rail in another island. */
struct operand_ref rail_link(const struct rail_context *ctx, const struct rail_chunk *item,
                             int island);

/* Inputs go to the holders. */
void rail_inputs_to_leaders(const struct rail_context *ctx, const struct rail_round *round);

/* A holder reduces its island's inputs and its children's sums, for its parent or the owner. */
void rail_reduce_up(const struct rail_context *ctx, const struct rail_round *round);

/* Owners take their results from the holders. */
void rail_leaders_to_owners(const struct rail_context *ctx, const struct rail_round *round);

/* Owners give their inputs to the holders. */
void rail_owners_to_leaders(const struct rail_context *ctx, const struct rail_round *round);

/* A holder passes on what its parent, or the owner, has sent. */
void rail_forward_down(const struct rail_context *ctx, const struct rail_round *round);

/* A holder that has served its children serves its island. One without any has done so already. */
void rail_send_to_island(const struct rail_context *ctx, const struct rail_round *round);

/* Outputs are filled from the holders. */
void rail_outputs_from_leaders(const struct rail_context *ctx, const struct rail_round *round);

/* The halves of rail_reduce_up and rail_forward_down, for the steps at which an all-reduce turns
 * round. */
void rail_add_sources_below(const struct rail_context *ctx, const struct rail_chunk *item);
void rail_add_destinations_below(const struct rail_context *ctx, const struct rail_chunk *item);

/* The `applies` of algorithms that are made of waves. */
bool rail_steps_apply(const struct layout *layout);
bool rail_steps_apply_on_several_rails(const struct layout *layout);

/* Whether so many trips of a wave, up or down, surely fit a plan. */
bool rail_steps_fit(const struct layout *layout, int trips);

/* What the islands' own hops cost, when the whole goes up and down on so many rails. */
struct algo_cost rail_steps_cost(const struct layout *layout, int rails, int net_hops);

#endif
