/* The engine's typed facts on their way into the file of -J. */
#ifndef MUSTER_PERF_REPORTING_BACKEND_RECORDS_H
#define MUSTER_PERF_REPORTING_BACKEND_RECORDS_H

#include "perf/rank.h"

/* On all ranks together: the facts of the whole job and of every group. It may be repeated. */
muster_status backend_records_report(struct rank *rank);

/* After a failure, from any thread: those that this process's ranks know. */
void backend_records_after_failure(struct job *job, struct fact_list *found);

#endif
