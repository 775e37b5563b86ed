/* Reading what a job has printed. */
#ifndef MUSTER_TOOLS_FLEET_RUN_JOB_RESULT_H
#define MUSTER_TOOLS_FLEET_RUN_JOB_RESULT_H

#include "tools/fleet/run/fleet_run.h"

/*
 * Loads a job's output, which may have a launcher's lines around it. It returns the JSON of accept
 * or links, and for the other jobs an object like accept's. NULL if the job gave no whole result.
 * `remark` then gets any reason that the output gives.
 */
json_t *job_result_load(const struct fleet_job *job, const char *path, muster_error *remark);

/* Gives the saved result of a job to the isolation, and keeps its account. */
muster_status job_result_record(struct fleet_run *run, const struct fleet_job *job,
                                muster_error *error);

#endif
