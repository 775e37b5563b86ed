/* Recognising the plans that a GPU can run without interpreting their steps. */
#ifndef MUSTER_ENGINE_PLAN_ONE_SHOT_SHAPE_H
#define MUSTER_ENGINE_PLAN_ONE_SHOT_SHAPE_H

#include "common/exec/plan.h"

/* All zeros unless the exchange would do exactly what the plan does. */
struct one_shot_shape one_shot_shape_of(const struct plan *plan, int rank, int ranks);

#endif
