/* -M: how much memory each stage of a run takes. Without -M, this does nothing. */
#ifndef MUSTER_PERF_ANNOTATIONS_MEMORY_REPORT_H
#define MUSTER_PERF_ANNOTATIONS_MEMORY_REPORT_H

#include "perf/rank.h"

/* All ranks call it. `taken` receives the most that any has taken since the last call. */
muster_status memory_report_sample(struct rank *rank, int64_t *taken);

#endif
