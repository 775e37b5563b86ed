/* Synthetic flight records, of jobs and faults that no test machine has. */
#ifndef MUSTER_TESTS_TOOLS_ANALYZE_SYNTHETIC_JOB_H
#define MUSTER_TESTS_TOOLS_ANALYZE_SYNTHETIC_JOB_H

#include "common/clock.h"
#include "common/record/record.h"

/* Operation n starts at n of these on rank 0's clock, and lasts nearly until the next. */
#define SYNTHETIC_CYCLE_NS NS_PER_MS

struct synthetic_job {
    uint64_t id;
    int ranks;
    int ranks_per_host;
    uint64_t operations; /* all_reduce of 64 MiB, which all ranks have finished */
    bool stalled;        /* for 60 s in the next one, where each rank waits for the one before */
    bool frozen;

    /* Changes each rank's record before it is written; may be NULL. */
    void (*edit)(struct record *record, int rank);
};

/* Writes records/nodeH/ID-RANK.flight below the test's folder. Each host has a clock of its own. */
void synthetic_job_write(const struct synthetic_job *job);

/* Writes one record there. */
void synthetic_record_write(const struct record *record);

#endif
