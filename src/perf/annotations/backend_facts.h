/* The backend's typed facts on their way into the file of -J. */
#ifndef MUSTER_PERF_ANNOTATIONS_BACKEND_FACTS_H
#define MUSTER_PERF_ANNOTATIONS_BACKEND_FACTS_H

#include "perf/rank.h"

/* On all ranks together: the facts of the whole job and of every group. It may be repeated. */
muster_status backend_facts_report(struct rank *rank);

/* After a failure, from any thread: those that this process's ranks know. */
void backend_facts_after_failure(struct job *job, struct fact_list *found);

#endif
