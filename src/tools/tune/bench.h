/* Running the benchmark with a choice of settings, in all processes at once. */
#ifndef MUSTER_TOOLS_TUNE_BENCH_H
#define MUSTER_TOOLS_TUNE_BENCH_H

#include "formats/results.h"
#include "launch/child_job.h"
#include "tools/tune/read_result.h"

enum { MOST_ARGUMENTS = 32 };

struct bench {
    struct crew crew;
    enum operation operation;
    char *arguments[MOST_ARGUMENTS]; /* the program and its options, with room for -J */
    int argument_count;

    /* Process 0 sets these. */
    struct job_facts facts;
    double limit_seconds; /* after which a run counts as hung */
};

/* In process 0. Sets the run's outcome, reason and seconds. */
void bench_run(struct bench *bench, struct run *run, struct reading *reading);

/* In process 0: there are no more runs. */
void bench_dismiss(struct bench *bench, enum exit_status verdict);

/* In the others: takes part in every run, and gives process 0's verdict. */
muster_status bench_follow(struct bench *bench, enum exit_status *verdict, muster_error *error);

#endif
