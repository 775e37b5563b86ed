/* Naming the rank or the link that slows a run down. All ranks call these together. */
#ifndef MUSTER_PERF_STRAGGLERS_H
#define MUSTER_PERF_STRAGGLERS_H

#include "perf/job.h"

/* After a measurement, which ended with that many operations in a row. */
muster_status stragglers_observe(struct rank *rank, uint64_t operations);

/* After the last row. Rank 0 writes the comments. */
muster_status stragglers_report(struct rank *rank);

#endif
