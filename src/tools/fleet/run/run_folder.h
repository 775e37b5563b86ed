/* The folder of --out, which holds all that is needed to resume a run. */
#ifndef MUSTER_TOOLS_FLEET_RUN_RUN_FOLDER_H
#define MUSTER_TOOLS_FLEET_RUN_RUN_FOLDER_H

#include "tools/fleet/run/fleet_run.h"

struct run_path {
    char text[PATH_MAX];
};

/* Creates and locks the folder. It must be empty, or hold a run with the same hosts and settings.
 */
muster_status run_folder_open(struct fleet_run *run, muster_error *error);

/* Replaces run.json. */
muster_status run_folder_save(const struct fleet_run *run, bool is_finished, muster_error *error);

/* A job's file with the ending "out" or "log", without the folder's own path and with it. */
struct run_path run_folder_job_name(const struct fleet_run *run, const struct fleet_job *job,
                                    const char *ending);
struct run_path run_folder_job_path(const struct fleet_run *run, const struct fleet_job *job,
                                    const char *ending);

/* Where the result of a job that is done is kept. */
struct run_path run_folder_result_path(const struct fleet_run *run, const struct fleet_job *job);

/* Removes the job's files, so that it runs again. */
void run_folder_forget_job(const struct fleet_run *run, const struct fleet_job *job);

/* `acceptance` is the result of a host alone, or NULL. From here on the job is not run again. */
muster_status run_folder_save_job(const struct fleet_run *run, const struct fleet_job *job,
                                  const struct job_outcome *outcome, const json_t *acceptance,
                                  muster_error *error);

/* False unless the same job has been saved. */
bool run_folder_load_job(const struct fleet_run *run, const struct fleet_job *job,
                         struct job_outcome *outcome);

#endif
