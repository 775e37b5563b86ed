/* The summary of a job: its time and busbw by communicator, collective and size. */
#ifndef MUSTER_TOOLS_ANALYZE_JOB_SUMMARY_H
#define MUSTER_TOOLS_ANALYZE_JOB_SUMMARY_H

#include "tools/analyze/job.h"
#include "tools/judge/thresholds/expected_busbw.h"

/* The operations of one communicator, collective and size class. Rates are in GB/s. */
struct summary_row {
    const struct job_comm *comm;
    enum operation operation;
    uint64_t count;
    uint64_t bytes; /* the mean size */
    double seconds; /* that the mean rank has spent in them, with its waits for the other ranks */
    double busbw, best_busbw;
    struct expected_busbw expected; /* at the size of the best operation */
};

/* Start from zeros. */
struct job_summary {
    struct summary_row *rows; /* by falling time */
    int row_count;

    /* Each communicator adds the figures of the rank that has called the most. */
    uint64_t called, counted;
    double seconds;  /* from the start of the first operation to the end of the last */
    bool has_graphs; /* of the engine, whose replays are not counted */
};

/* Free `rows` even after a failure. */
muster_status job_summary_make(struct job_summary *summary, const struct job_records *job,
                               const struct user_references *references, muster_error *error);

void job_summary_print(const struct job_summary *summary);

/* The members "summary" and "coverage"; NULL if memory runs out. */
json_t *job_summary_json(const struct job_summary *summary);

#endif
