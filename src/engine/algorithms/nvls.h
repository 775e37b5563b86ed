/* What the start-up test of NVLS shares with the algorithms. */
#ifndef MUSTER_ENGINE_ALGORITHMS_NVLS_H
#define MUSTER_ENGINE_ALGORITHMS_NVLS_H

#include "engine/plan/builder.h"

/* A channel's scratch is `sets` sets of `width` slots. Local rank i reduces slot i of each set. */
struct scratch_shape {
    int sets;
    int width;
};

enum { MAX_SCRATCH_SETS = 4 };

struct scratch_shape nvls_scratch_shape(const struct layout *layout);

/* An all_reduce among the ranks of the island only. Chunk c passes through slot c. */
void nvls_island_all_reduce(struct plan_builder *plan, struct scratch_shape shape);

#endif
