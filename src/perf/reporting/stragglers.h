/* Naming the rank or the link that slows a run down. All ranks call these together. */
#ifndef MUSTER_PERF_REPORTING_STRAGGLERS_H
#define MUSTER_PERF_REPORTING_STRAGGLERS_H

#include "perf/job.h"

void stragglers_begin(struct rank *rank);

/* After a measurement, which ended with that many operations in a row. */
muster_status stragglers_observe(struct rank *rank, uint64_t operations);

/* Between two sweeps of a soak, or of -N. */
muster_status stragglers_end_sweep(struct rank *rank);

/* After the last row. Rank 0 writes the comments. */
muster_status stragglers_report(struct rank *rank);

/* Frees what rank 0 has kept. */
void stragglers_close(struct job *job);

#endif
