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
struct writer {
    struct plan_builder *plan;
    const struct layout *layout;
    int rank;
    int island;
    int local_rank;
};

struct writer writer_for(struct plan_builder *plan, const struct layout *layout, int rank);

/* A chunk, and its way through the writer's island. */
struct load {
    int rail;
    int chunk;
    int owner; /* in the top island, the rank whose buffer it comes from or is bound for */
    struct branch branch;
};

struct wave {
    int count;
    struct load loads[MAX_RAILS];
};

/* The load that the writer holds, or NULL. */
const struct load *wave_held(const struct writer *writer, const struct wave *wave);

/* The link with the holder of the load's rail in another island. */
struct operand_ref rail_link(const struct writer *writer, const struct load *load, int island);

/* Inputs go to the holders. */
void wave_scatter(const struct writer *writer, const struct wave *wave);

/* A holder reduces its island's inputs and its children's sums, for its parent or the owner. */
void wave_reduce(const struct writer *writer, const struct wave *wave);

/* Owners take their results from the holders. */
void wave_hand_out(const struct writer *writer, const struct wave *wave);

/* Owners give their inputs to the holders. */
void wave_hand_in(const struct writer *writer, const struct wave *wave);

/* A holder passes on what its parent, or the owner, has sent. */
void wave_forward(const struct writer *writer, const struct wave *wave);

/* A holder that has served its children serves its island. One without any has done so already. */
void wave_spread(const struct writer *writer, const struct wave *wave);

/* Outputs are filled from the holders. */
void wave_collect(const struct writer *writer, const struct wave *wave);

/* The halves of wave_reduce and wave_forward, for the steps at which an all-reduce turns round. */
void load_from_below(const struct writer *writer, const struct load *load);
void load_to_below(const struct writer *writer, const struct load *load);

/* The `applies` of algorithms that are made of waves. */
bool waves_apply(const struct layout *layout);
bool waves_apply_on_several_rails(const struct layout *layout);

/* Whether so many trips of a wave, up or down, surely fit a plan. */
bool waves_fit(const struct layout *layout, int trips);

/* What the islands' own hops cost, when the whole goes up and down on so many rails. */
struct algo_cost effort_of_waves(const struct layout *layout, int rails, int net_hops);

#endif
