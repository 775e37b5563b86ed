/* Start-up: processes meet, compare what they were asked to do, and seat their ranks. */
#ifndef MUSTER_PERF_RUN_STARTUP_H
#define MUSTER_PERF_RUN_STARTUP_H

#include "perf/job.h"

/*
 * True when the job's ranks are ready to run. Otherwise either the watchdog has a failure, or all
 * processes have agreed to refuse: process 0 has said why, and the verdict is set.
 */
bool startup_run(struct job *job);

#endif
