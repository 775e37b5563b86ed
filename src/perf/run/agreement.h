/* Processes compare what they were asked to do, and agree on the outcome of each step. */
#ifndef MUSTER_PERF_RUN_AGREEMENT_H
#define MUSTER_PERF_RUN_AGREEMENT_H

#include "perf/job.h"

/* Returns every process's record, to be freed; NULL once the watchdog has a failure. */
void *terms_gather(struct job *job, const void *mine, size_t bytes);

/* True if no process refuses. `status` is this one's, explained in the job's error. */
bool terms_agree(struct job *job, muster_status status);

/* True if all run the same program with the same options. Also learns which share a machine. */
bool terms_settle(struct job *job);

#endif
