/* The options of `muster fleet run`. */
#ifndef MUSTER_TOOLS_FLEET_RUN_OPTIONS_H
#define MUSTER_TOOLS_FLEET_RUN_OPTIONS_H

#include <limits.h>

#include "tools/command.h"
#include "tools/fleet/run/switch_layout.h"

enum { RUN_FLAG_COUNT = 24 };

extern const struct command_flag run_flags[RUN_FLAG_COUNT];

/* Start from zeros. */
struct run_options {
    const struct command_line *line;
    struct host_list hosts;
    const char *out;
    struct switch_layout layout;
    double blocking[FLEET_MAX_LEVELS];
    int64_t max_jobs;
    double start_seconds, job_seconds;

    json_t *launcher; /* its words; the first is a path */
    bool uses_slurm, is_in_allocation;
    char muster[PATH_MAX], all_reduce[PATH_MAX]; /* on the hosts */

    json_t *words[JOB_KINDS]; /* the user's options, for each kind of job */
    bool on_cpu, has_ranks;   /* by --device, and by -g */
    uint64_t max_bytes;       /* by -e; or 0 */
};

/* Free the options even if this fails. */
muster_status run_options_read(struct run_options *options, const struct command_line *line,
                               muster_error *error);
void run_options_free(struct run_options *options);

/* All but the hosts that a resumed run must have in common with its first part. */
json_t *run_options_settings(const struct run_options *options);

#endif
