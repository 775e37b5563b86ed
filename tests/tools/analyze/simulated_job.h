/*
 * A simulated training job, with tensor-parallel and data-parallel communicators and one for the
 * whole job, and the flight records that it leaves after a fault.
 */
#ifndef MUSTER_TESTS_TOOLS_ANALYZE_SIMULATED_JOB_H
#define MUSTER_TESTS_TOOLS_ANALYZE_SIMULATED_JOB_H

#include "tools/analyze/record_index.h"

enum simulated_fault {
    /* These deserve no accusation. */
    SIMULATED_RUNS,
    SIMULATED_ENDS,
    SIMULATED_ALL_PAUSE,
    SIMULATED_ALL_KILLED,
    SIMULATED_CHECKPOINTS, /* the culprit has kept the others waiting twice, for a minute */

    SIMULATED_DIES,
    SIMULATED_EXITS,
    SIMULATED_FREEZES,
    SIMULATED_SLEEPS,
    SIMULATED_SKIPS,
    SIMULATED_MISMATCHES,
    SIMULATED_LOSES_LINK, /* to the next rank of a communicator */
    SIMULATED_IS_SLOW,    /* once in each step */
    SIMULATED_FAULTS
};

struct simulated_job {
    uint64_t seed;
    int tensor_ranks, data_ranks; /* the job has their product */
    int steps;
    enum simulated_fault fault;
    int culprit;
    bool from_nccl;

    /* The launcher has killed the other ranks: soon after a death, or else after their timeout. */
    bool is_torn_down;
};

/* Every collective moves this many bytes in a nanosecond. */
enum { SIMULATED_RATE = 100 };

/* Adds a digest of each record to the index, and groups it. */
void simulated_job_index(const struct simulated_job *job, struct record_index *index);
void simulated_job_free_index(struct record_index *index);

/* Writes records/nodeH/ID-RANK.flight below the test's folder. All its processes are gone. */
void simulated_job_write(const struct simulated_job *job);

#endif
