/* The engine's typed facts on their way into the file of -J. */
#ifndef MUSTER_PERF_BACKENDS_RUN_RECORDS_H
#define MUSTER_PERF_BACKENDS_RUN_RECORDS_H

#include "perf/job.h"

/* On all ranks together: the facts of the whole job and of every group. It may be repeated. */
muster_status engine_records_report(struct rank *rank);

/* After a failure, from any thread: those that this process's ranks know. */
void engine_records_salvage(struct job *job, struct fact_list *found);

#endif
