/* Start-up: the processes form a group, compare their options, and assign devices to ranks. */
#ifndef MUSTER_PERF_RUN_STARTUP_H
#define MUSTER_PERF_RUN_STARTUP_H

#include "perf/job.h"

/* Checks what needs no other process and no device. Call it before there are threads. */
muster_status startup_validate(struct job *job, muster_error *error);

/*
 * True when the job's ranks are ready to run. Otherwise either the watchdog has a failure, or all
 * processes have agreed on a failure: process 0 has printed it, and the exit status is set.
 */
bool startup_run(struct job *job);

#endif
