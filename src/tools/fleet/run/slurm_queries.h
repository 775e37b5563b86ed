/* Asking Slurm about nodes and jobs. Each question has a deadline. */
#ifndef MUSTER_TOOLS_FLEET_RUN_SLURM_QUERIES_H
#define MUSTER_TOOLS_FLEET_RUN_SLURM_QUERIES_H

#include "tools/fleet/run/fleet_run.h"

/* Sets each host's state, reason and GPUs. */
muster_status slurm_read_nodes(struct fleet_run *run, muster_error *error);

/* True, with the outcome, if Slurm would never start the job. */
bool slurm_refuses(const struct fleet_run *run, const struct fleet_job *job,
                   struct job_outcome *outcome);

/* Fails once the allocation that this process runs in has ended. */
muster_status slurm_check_allocation(const struct fleet_run *run, muster_error *error);

/*
 * For a job without a result. If Slurm never gave it its hosts, or took them away again, the
 * outcome becomes END_NOT_RUN.
 */
void slurm_explain(const struct fleet_run *run, const struct fleet_job *job,
                   struct job_outcome *outcome);

#endif
