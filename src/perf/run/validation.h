/* What a process can check and decide alone, with no other process and no device. */
#ifndef MUSTER_PERF_RUN_VALIDATION_H
#define MUSTER_PERF_RUN_VALIDATION_H

#include "perf/job.h"

/* Call it before there are threads. */
muster_status validation_run(struct job *job, muster_error *error);

#endif
