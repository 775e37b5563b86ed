/* One verdict for a job: which of its communicators shows the cause, or which ranks slow it. */
#ifndef MUSTER_TOOLS_ANALYZE_JOB_ANALYSIS_H
#define MUSTER_TOOLS_ANALYZE_JOB_ANALYSIS_H

#include "tools/analyze/comm_analysis.h"
#include "tools/judge/verdict.h"

enum { MAX_SHOWN_COMMS = 8 };

enum job_state { JOB_UNKNOWN, JOB_RUNNING, JOB_ENDED };

/* Set the first three fields of `records`, and leave the rest zero. */
struct job_analysis {
    struct job_records records;
    struct comm_analysis *comm; /* of the communicator that was last selected */
    enum verdict verdict;
    enum job_state state;

    /* The indices of the communicators that the report shows. There is at least one. */
    int shown[MAX_SHOWN_COMMS];
    int shown_count;

    enum cause_weight weight; /* of the job's causes */
    bool is_stopped; /* it has a cause or a failure, and not just ranks that end one by one */
    int affected;    /* the other communicators that have stalled or failed */
    uint64_t longest_wait_ns;

    /* If there are none, the engine's own rule may find a straggler in a shown communicator. */
    struct late_job_rank late[MAX_LATE_RANKS];
    int late_count;
    bool hides_stragglers; /* records or times are missing, and no other rule applies */
};

/* Free the analysis even after a failure. */
muster_status job_analysis_make(struct job_analysis *analysis, muster_error *error);

/* Fills in `analysis->comm` for that shown communicator, with only the job's causes. */
muster_status job_analysis_select(struct job_analysis *analysis, int shown, muster_error *error);

void job_analysis_free(struct job_analysis *analysis);

#endif
