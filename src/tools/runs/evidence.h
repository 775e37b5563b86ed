/* Reading the typed facts in a benchmark's JSON. Nothing else may decide by a run's notes. */
#ifndef MUSTER_TOOLS_RUNS_EVIDENCE_H
#define MUSTER_TOOLS_RUNS_EVIDENCE_H

#include <jansson.h>

#include "common/run_record/run_record.h"

/*
 * In the order of enum record_kind, and within a kind as they were found. Only Muster's engine
 * tells its transports, fallbacks and stragglers. Each half of a row with wrong data is a record.
 */
struct run_evidence {
    struct run_record *list;
    int count;
    bool typed; /* false if the file is too old to have more than failovers and wrong data */
};

/*
 * A NULL document has no records. A name that this version does not know is an error, since it may
 * stand for a fault. After an error there is nothing to free.
 */
muster_status run_evidence_read(struct run_evidence *evidence, const json_t *document,
                                muster_error *error);
muster_status run_evidence_add(struct run_evidence *evidence, const struct run_record *record,
                               muster_error *error);
void run_evidence_free(struct run_evidence *evidence);

enum { RECORD_ANY = -1 };

/* The first record of that kind with that `what`, or with RECORD_ANY; NULL if there is none. */
const struct run_record *run_evidence_find(const struct run_evidence *evidence,
                                           enum record_kind kind, int what);

#endif
