/* Start-up: the processes form a group, compare their options, and assign devices to ranks. */
#ifndef MUSTER_PERF_RUN_STARTUP_H
#define MUSTER_PERF_RUN_STARTUP_H

#include "perf/job.h"

/*
 * True when the job's ranks are ready to run. Otherwise either the watchdog has a failure, or all
 * processes have agreed on a failure: process 0 has printed it, and the exit status is set.
 */
bool startup_run(struct job *job);

#endif
