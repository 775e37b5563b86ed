/* What the records of one communicator show. */
#ifndef MUSTER_TOOLS_ANALYZE_COMM_ANALYSIS_H
#define MUSTER_TOOLS_ANALYZE_COMM_ANALYSIS_H

#include "engine/diagnosis/diagnosis.h"
#include "engine/diagnosis/straggler.h"
#include "perf/output/chrome_trace.h"
#include "tools/analyze/record_index.h"

struct dossier {
    const struct bundle *bundle;
    struct record_seat seats[PLAN_MAX_RANKS];
    struct crowd missing, cut;
    struct crowd unknown; /* those of them that may be stalled, for all that the others show */
    uint64_t operations;  /* of the rank that has called for most */
    char failure[sizeof(struct record_failure){0}.text]; /* the first; empty for none */
    struct diagnosis diagnosis;
    bool waits_elsewhere; /* a rank waits in another communicator, and no other is given */

    /* These are looked for only where the diagnosis has no cause. */
    struct latecomer latecomer;
    struct slow_link slow_link;
};

/* Also adds the records to `timeline`, unless that is NULL. */
muster_status dossier_make(struct dossier *dossier, const struct shelf *shelf,
                           const struct bundle *bundle, struct chrome_trace *timeline,
                           muster_error *error);

static inline bool dossier_has_finding(const struct dossier *dossier)
{
    return *dossier->failure || dossier->diagnosis.cause_count > 0 ||
           dossier->latecomer.rank >= 0 || dossier->slow_link.rank >= 0;
}

static inline bool dossier_is_inconclusive(const struct dossier *dossier)
{
    return !dossier_has_finding(dossier) &&
           (crowd_first(&dossier->unknown) >= 0 || dossier->waits_elsewhere);
}

#endif
