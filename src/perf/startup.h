/* Start-up: processes meet, compare what they were asked to do, and seat their ranks. */
#ifndef MUSTER_PERF_STARTUP_H
#define MUSTER_PERF_STARTUP_H

#include "perf/job.h"

/* What needs no other process and no device. Call it before there are threads. */
muster_status startup_validate(struct job *job, muster_error *error);

/*
 * True when the job's ranks are ready to run. Otherwise either the watchdog has a failure, or all
 * processes have agreed to refuse: process 0 has said why, and the verdict is set.
 */
bool startup_run(struct job *job);

#endif
