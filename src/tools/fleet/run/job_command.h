/* The command that starts a job, through srun or mpirun. */
#ifndef MUSTER_TOOLS_FLEET_RUN_JOB_COMMAND_H
#define MUSTER_TOOLS_FLEET_RUN_JOB_COMMAND_H

#include "launch/child_process.h"
#include "tools/fleet/run/fleet_run.h"

enum { JOB_ENV_LISTS = 2 };

/* Returns a list of words; or NULL. Each process of the job prints an empty line when it starts. */
json_t *job_command_words(const struct fleet_run *run, const struct fleet_job *job);

void job_command_variables(const struct fleet_run *run, struct env_changes lists[JOB_ENV_LISTS]);

/* The name of the job in Slurm. */
muster_error job_command_name(const struct fleet_run *run, const struct fleet_job *job);

#endif
