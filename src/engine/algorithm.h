/* Algorithms: pure functions from a rank and the number of ranks to that rank's plan. */
#ifndef MUSTER_ENGINE_ALGORITHM_H
#define MUSTER_ENGINE_ALGORITHM_H

#include "engine/plan_builder.h"

struct algorithm {
    const char *name;
    int max_ranks;
    void (*describe)(struct plan_builder *builder, int rank, int ranks);
};

/* All of these are all-reduces, in place or not, from one rank up. */
extern const struct algorithm algorithm_one_shot;
extern const struct algorithm algorithm_two_shot;
extern const struct algorithm algorithm_zero_copy;
extern const struct algorithm algorithm_ring;

/* Free the plan with plan_free. */
muster_status algorithm_plan(const struct algorithm *algorithm, int rank, int ranks,
                             struct plan *plan, muster_error *error);

#endif
