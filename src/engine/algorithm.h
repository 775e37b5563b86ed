/* Algorithms: pure functions from a rank and the number of ranks to that rank's plan. */
#ifndef MUSTER_ENGINE_ALGORITHM_H
#define MUSTER_ENGINE_ALGORITHM_H

#include "engine/plan_builder.h"

/* What the cost model needs to know of an algorithm. */
struct effort {
    int hops;       /* signals that must arrive one after another */
    int peers;      /* that a rank sends to at once */
    double traffic; /* bytes that a rank sends, for each byte of the buffer */
    double passes;  /* likewise, bytes that it reads and writes in its own buffers */
};

struct algorithm {
    const char *name;
    int max_ranks;
    void (*describe)(struct plan_builder *builder, int rank, int ranks);
    struct effort (*effort)(int ranks);
};

/* All of these are all-reduces, in place or not, from one rank up. */
extern const struct algorithm algorithm_one_shot;
extern const struct algorithm algorithm_two_shot;
extern const struct algorithm algorithm_interleaved;
extern const struct algorithm algorithm_zero_copy;
extern const struct algorithm algorithm_ring;

/* Free the plan with plan_free. */
muster_status algorithm_plan(const struct algorithm *algorithm, int rank, int ranks,
                             struct plan *plan, muster_error *error);

#endif
