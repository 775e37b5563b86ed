/* The state of `muster fleet run`, which its parts share. */
#ifndef MUSTER_TOOLS_FLEET_RUN_FLEET_RUN_H
#define MUSTER_TOOLS_FLEET_RUN_FLEET_RUN_H

#include <string.h>

#include "common/host.h"
#include "tools/fleet/run/options.h"
#include "transport/socket/secret.h"

struct run_host {
    char own_name[HOST_NAME_SIZE]; /* by which its results name it */

    /* What sinfo said of it before this round. */
    int gpus;
    char state[24];
    char reason[160];
};

struct fleet_run {
    struct run_options options;
    struct run_host *hosts;
    struct isolation isolation;
    char rail_names[FLEET_MAX_RAILS][NIC_NAME_SIZE];
    int rail_count;
    bool has_own_gpus; /* every rank has a GPU to itself */

    /* By round and index, what each job has said: `log`, and `reason` or its own `findings`. */
    json_t *accounts;

    int lock;
    bool has_started_jobs;
    uint64_t began;
    double earlier_seconds; /* before it was resumed */
    char token[2 * sizeof(struct secret) + 1];
};

static const char *const job_kind_names[JOB_KINDS] = {"alone", "probe", "pair",
                                                      "load",  "group", "whole"};

/* How a job has ended. */
struct job_outcome {
    enum fleet_job_end end;
    bool is_final;
    int status;          /* of the launcher; -1 if it did not exit by itself */
    muster_error reason; /* unless it is done */
};

static inline bool text_begins_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

#endif
