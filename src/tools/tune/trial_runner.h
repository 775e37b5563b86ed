/* Running the benchmark with a choice of settings, in all processes at once. */
#ifndef MUSTER_TOOLS_TUNE_TRIAL_RUNNER_H
#define MUSTER_TOOLS_TUNE_TRIAL_RUNNER_H

#include "formats/results.h"
#include "launch/child_job.h"
#include "tools/tune/search_space.h"

enum { MAX_ARGUMENTS = 32 };

struct trial_result {
    struct tuned_job job;
    char engine_version[32];
    int sizes;
    uint64_t bytes[MAX_SIZES];
    double times[MAX_SIZES]; /* as in struct trial: medians of the sweeps, over both placements */
};

struct trial_runner {
    struct process_group group;
    enum operation operation;
    char *arguments[MAX_ARGUMENTS]; /* the program and its options, with room for -J */
    int argument_count;

    /* Process 0 sets these. */
    struct tuned_job job;
    double limit_seconds; /* after which a run counts as hung */
};

/* In process 0. Sets the run's outcome, reason and seconds. */
void trial_runner_run(struct trial_runner *runner, struct trial *trial,
                      struct trial_result *result);

/* In process 0: there are no more runs. */
void trial_runner_finish(struct trial_runner *runner, enum exit_status verdict);

/* In the others: takes part in every run, and gives process 0's verdict. */
muster_status trial_runner_follow(struct trial_runner *runner, enum exit_status *verdict,
                                  muster_error *error);

#endif
