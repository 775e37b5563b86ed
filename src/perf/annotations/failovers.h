/* Reporting each rank's failovers and bootstrap reconnects in the output. */
#ifndef MUSTER_PERF_ANNOTATIONS_FAILOVERS_H
#define MUSTER_PERF_ANNOTATIONS_FAILOVERS_H

#include "perf/backends/backend.h"

struct job;
struct rank;

struct failover_cursor {
    int next[SCOPES];
};

/* What one rank has reported so far. */
struct failovers_reported {
    struct failover_cursor cursor; /* under the job's `session_lock` */
    unsigned reconnects;
    int harmless; /* in rank 0: unreachable rails that were not needed */
};

/* All ranks together. Rank 0 prints and saves what is new, and every rank's summary counts it. */
muster_status failovers_report(struct rank *rank);

/*
 * For the watchdog, when the run ends unfinished: shows what this process knows and has not
 * reported, and records `error` in the file of results.
 */
void failovers_after_failure(struct job *job, const char *error);

#endif
