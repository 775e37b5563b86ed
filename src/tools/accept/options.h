/* The options of `muster accept`, which include the user's own limits. */
#ifndef MUSTER_TOOLS_ACCEPT_OPTIONS_H
#define MUSTER_TOOLS_ACCEPT_OPTIONS_H

#include "common/settings/settings.h"
#include "common/types.h"
#include "tools/command.h"
#include "tools/judge/thresholds/references.h"
#include "tools/links/link_graph.h"
#include "tools/readers/saved_run.h"

enum { SWEEP_COUNT = 4, NOT_GIVEN = -1, ACCEPT_FLAG_COUNT = 19 };

extern const enum operation sweep_collectives[SWEEP_COUNT];
extern const struct command_flag accept_flags[ACCEPT_FLAG_COUNT];

struct accept_options {
    /* These are the same in all processes. */
    bool quick, on_cpu, oversubscribe, only_nccl;
    double soak_seconds, burn_seconds; /* the two parts of --soak */
    double timeout_seconds;
    double limit_seconds; /* or 0 */
    int64_t gpus;         /* of each process; or NOT_GIVEN */
    uint64_t max_bytes;   /* or 0 */

    /* These matter only in process 0. */
    int64_t expected_gpus, expected_nics; /* of each host; or NOT_GIVEN */
    double min_busbw[SWEEP_COUNT];        /* or 0 */
    struct saved_runs baseline;
    struct user_references references;
    struct link_limits links;
    struct local_settings local;
    bool without_mnnvl; /* a setting turns NVLink between hosts off */
    const char *out;
    bool replaces; /* an earlier result in `out` */
    const struct command_line *line;
};

/* Only process 0 reads the files that the options name. Free the options even if this fails. */
muster_status accept_options_read(struct accept_options *options, const struct command_line *line,
                                  bool is_process_0, muster_error *error);

/* These two are needed before the other options are read. The path may be NULL. */
muster_status accept_options_read_limit(const struct command_line *line, double *seconds,
                                        muster_error *error);
const char *accept_options_metrics_path(const struct command_line *line);

void accept_options_free(struct accept_options *options);

uint64_t accept_options_digest(const struct accept_options *options);

/* The baseline's run of a collective, or NULL. `of_nccl` chooses between two engines' runs. */
const struct saved_run *accept_options_baseline(const struct accept_options *options,
                                                enum operation operation, bool of_nccl);

/* Returns the baseline's run of any of sweep_collectives, or NULL. */
const struct saved_run *accept_options_any_baseline(const struct accept_options *options);

#endif
