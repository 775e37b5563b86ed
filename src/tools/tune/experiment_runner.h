/* Running the benchmark with a choice of settings, in all processes at once. */
#ifndef MUSTER_TOOLS_TUNE_EXPERIMENT_RUNNER_H
#define MUSTER_TOOLS_TUNE_EXPERIMENT_RUNNER_H

#include "formats/results.h"
#include "launch/child_job.h"
#include "tools/tune/search_space.h"

enum { MAX_ARGUMENTS = 32 };

struct experiment_result {
    struct tuned_job job;
    char engine_version[32];
    int sizes;
    uint64_t bytes[MAX_SIZES];
    double log_times_us[MAX_SIZES]; /* logarithms of the medians, averaged over both placements */
};

struct experiment_runner {
    struct process_group group;
    enum operation operation;
    char *arguments[MAX_ARGUMENTS]; /* the program and its options, with room for -J */
    int argument_count;

    /* Process 0 sets these. */
    struct tuned_job job;
    double limit_seconds; /* after which a run counts as hung */
};

/* For process 0. Sets the experiment's outcome, reason and seconds. */
void experiment_runner_run(struct experiment_runner *runner, struct experiment *experiment,
                           struct experiment_result *result);

/* For process 0. Tells the other processes that there are no more experiments. */
void experiment_runner_finish(struct experiment_runner *runner, enum exit_status verdict);

/* For the other processes. Takes part in every experiment, and gives process 0's verdict. */
muster_status experiment_runner_follow(struct experiment_runner *runner, enum exit_status *verdict,
                                       muster_error *error);

#endif
