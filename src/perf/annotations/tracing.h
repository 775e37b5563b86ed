/* Adding the ranks' flight records to the file of --trace. All ranks call these together. */
#ifndef MUSTER_PERF_ANNOTATIONS_TRACING_H
#define MUSTER_PERF_ANNOTATIONS_TRACING_H

#include "perf/rank.h"

/* With idle streams, and outside any measurement. */
muster_status tracing_collect(struct rank *rank);

/* After the last row. Rank 0 says what the trace lacks. */
muster_status tracing_finish(struct rank *rank);

#endif
