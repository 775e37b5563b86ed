/* What the records of one communicator show. */
#ifndef MUSTER_TOOLS_ANALYZE_COMM_ANALYSIS_H
#define MUSTER_TOOLS_ANALYZE_COMM_ANALYSIS_H

#include "tools/analyze/job.h"

/* It is large, so a job has only one, which serves its communicators in turn. */
struct comm_analysis {
    const struct job_comm *comm;
    struct evidence evidence;
    struct record_rank_info rank_infos[RECORD_MAX_RANKS];
    struct rank_set missing, truncated;
    /* Ranks without a record that may be stalled, as far as the others show. */
    struct rank_set unknown;
    uint64_t operations;                  /* of the rank that has called the most */
    const struct record_failure *failure; /* the first; or NULL */
    struct diagnosis diagnosis;
    bool waits_elsewhere; /* a rank waits in another communicator, whose records are missing */

    /* These are looked for only in the engine's records, and where the diagnosis has no cause. */
    struct late_rank late_rank;
    struct slow_link slow_link;
};

muster_status comm_analysis_make(struct comm_analysis *analysis, const struct job_records *job,
                                 const struct job_comm *comm, muster_error *error);

static inline const char *comm_analysis_failure(const struct comm_analysis *analysis)
{
    if (!analysis->failure)
        return "";
    return *analysis->failure->text ? analysis->failure->text : "of an unknown kind";
}

static inline bool comm_analysis_is_inconclusive(const struct comm_analysis *analysis)
{
    return !analysis->failure && analysis->diagnosis.cause_count == 0 &&
           analysis->late_rank.rank < 0 && analysis->slow_link.rank < 0 &&
           (rank_set_first(&analysis->unknown) >= 0 || analysis->waits_elsewhere);
}

#endif
