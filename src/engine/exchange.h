/* Recognising the plans that a GPU can run without interpreting their steps. */
#ifndef MUSTER_ENGINE_EXCHANGE_H
#define MUSTER_ENGINE_EXCHANGE_H

#include "common/plan.h"

/* All zeros unless the exchange would do exactly what the plan does. */
struct exchange_shape exchange_of(const struct plan *plan, int rank, int ranks);

#endif
