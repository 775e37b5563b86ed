/* What the records of one communicator show. */
#ifndef MUSTER_TOOLS_ANALYZE_COMM_ANALYSIS_H
#define MUSTER_TOOLS_ANALYZE_COMM_ANALYSIS_H

#include "engine/diagnosis/diagnosis.h"
#include "engine/diagnosis/straggler.h"
#include "perf/output/chrome_trace.h"
#include "tools/analyze/record_index.h"

struct comm_analysis {
    const struct comm_records *comm;
    struct record_rank_info rank_infos[RECORD_MAX_RANKS];
    struct rank_set missing, truncated;
    /* Ranks without a record that may be stalled, as far as the others show. */
    struct rank_set unknown;
    uint64_t operations;                                 /* of the rank that has called the most */
    char failure[sizeof(struct record_failure){0}.text]; /* the first; empty for none */
    struct diagnosis diagnosis;
    bool waits_elsewhere; /* a rank waits in another communicator, whose records are missing */

    /* These are looked for only where the diagnosis has no cause. */
    struct late_rank late_rank;
    struct slow_link slow_link;
};

/* Also adds the records to `timeline`, unless that is NULL. */
muster_status comm_analysis_make(struct comm_analysis *analysis, const struct record_index *index,
                                 const struct comm_records *comm, struct chrome_trace *timeline,
                                 muster_error *error);

static inline bool comm_analysis_has_finding(const struct comm_analysis *analysis)
{
    return *analysis->failure || analysis->diagnosis.cause_count > 0 ||
           analysis->late_rank.rank >= 0 || analysis->slow_link.rank >= 0;
}

static inline bool comm_analysis_is_inconclusive(const struct comm_analysis *analysis)
{
    return !comm_analysis_has_finding(analysis) &&
           (rank_set_first(&analysis->unknown) >= 0 || analysis->waits_elsewhere);
}

#endif
