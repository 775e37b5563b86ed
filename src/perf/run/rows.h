/* Measuring the rows of the sweep, from the first row to the summary. */
#ifndef MUSTER_PERF_RUN_ROWS_H
#define MUSTER_PERF_RUN_ROWS_H

#include "perf/rank.h"

/* All ranks call it together, and end with summaries that give the same verdict. */
muster_status rows_run(struct rank *rank);

#endif
