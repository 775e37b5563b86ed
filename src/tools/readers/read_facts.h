/* Reading the typed facts in a benchmark's JSON. Nothing else may decide by a run's notes. */
#ifndef MUSTER_TOOLS_READERS_READ_FACTS_H
#define MUSTER_TOOLS_READERS_READ_FACTS_H

#include <jansson.h>

#include "common/run_fact/run_fact.h"

/*
 * In the order of enum record_kind, and within a kind as they were found. Only Muster's engine
 * tells its transports, fallbacks and stragglers. Each half of a row with wrong data is a fact.
 */
struct saved_facts {
    struct run_fact *list;
    int count;
    bool is_complete; /* false if the file is too old to have more than failovers and wrong data */
};

/*
 * A NULL document has no facts. A name that this version does not know is an error, since it may
 * stand for a fault. After an error there is nothing to free.
 */
muster_status saved_facts_read(struct saved_facts *facts, const json_t *document,
                               muster_error *error);
muster_status saved_facts_add(struct saved_facts *facts, const struct run_fact *fact,
                              muster_error *error);
void saved_facts_free(struct saved_facts *facts);

enum { FACT_ANY = -1 };

/* The first fact of that kind with that `what`, or with FACT_ANY; NULL if there is none. */
const struct run_fact *saved_facts_find(const struct saved_facts *facts, enum fact_kind kind,
                                        int subkind);

#endif
