/* Bringing what befell each rank's rails into the output. */
#ifndef MUSTER_PERF_REPORTING_FAILOVERS_H
#define MUSTER_PERF_REPORTING_FAILOVERS_H

#include "perf/job.h"

/* All ranks together. Rank 0 prints and saves what is new, and every rank's summary counts it. */
muster_status failovers_report(struct rank *rank);

/*
 * For the watchdog, when the run ends unfinished: shows what this process knows and has not
 * reported, and records `error` in the file of results.
 */
void failovers_after_failure(struct job *job, const char *error);

#endif
