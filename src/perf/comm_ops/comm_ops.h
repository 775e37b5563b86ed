/* comm_ops_perf: the time to create and to destroy communicators, by init, split, shrink or grow.
 */
#ifndef MUSTER_PERF_COMM_OPS_COMM_OPS_H
#define MUSTER_PERF_COMM_OPS_COMM_OPS_H

#include "perf/rank.h"

/* All ranks call it together, and end with summaries that give the same verdict. */
muster_status comm_ops_run(struct rank *rank);

#endif
