/* -M: how much GPU memory each stage of a run takes. Without -M, these do nothing. */
#ifndef MUSTER_PERF_FOOTPRINT_H
#define MUSTER_PERF_FOOTPRINT_H

#include "perf/job.h"

/* All ranks call it, when they have reached a stage. */
muster_status footprint_sample(struct rank *rank, enum stage stage);

/* After the last stage. */
void footprint_report(const struct rank *rank);

#endif
