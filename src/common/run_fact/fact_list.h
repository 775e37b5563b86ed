/* A list of facts about a run. A fact that holds for several ranks is kept once. */
#ifndef MUSTER_COMMON_RUN_FACT_FACT_LIST_H
#define MUSTER_COMMON_RUN_FACT_FACT_LIST_H

#include <pthread.h>

#include "common/exec/plan.h"
#include "common/run_fact/run_fact.h"

/* Plain bytes. The set of ranks replaces `fact.rank`, and may be empty. */
struct fact_entry {
    struct run_fact fact;
    uint64_t ranks[PLAN_MAX_RANKS / 64];
};

static inline bool fact_entry_has_rank(const struct fact_entry *entry, int rank)
{
    return entry->ranks[rank / 64] >> rank % 64 & 1;
}

static inline void fact_entry_add_rank(struct fact_entry *entry, int rank)
{
    if (rank >= 0 && rank < PLAN_MAX_RANKS)
        entry->ranks[rank / 64] |= UINT64_C(1) << rank % 64;
}

/* Start from zeros. The list has no limit, and any thread may add to it or read it. */
struct fact_list {
    pthread_mutex_t lock;
    struct fact_entry *entries;
    int count;
    bool incomplete; /* memory ran out, and the list's owner must report that */
};

/* Makes a fact without a peer, with the present time. */
struct run_fact run_fact_make(enum fact_kind kind, int subkind, enum fact_source source, int rank,
                              const char *format, ...) __attribute__((format(printf, 5, 6)));

/* Makes a fallback that degrades the run. */
struct run_fact run_fact_fault(enum fallback_kind kind, enum fact_source source, int rank,
                               const char *text);

/* Makes a cause that came from another process safe to use. */
void run_fact_sanitize_cause(struct run_fact *fact);

/* Both accept a NULL list. A known straggler keeps its time, and gets the higher figures. */
void fact_list_add(struct fact_list *list, struct run_fact fact);
void fact_list_add_entry(struct fact_list *list, const struct fact_entry *entry);

/* Copies an entry out, and returns false after the last entry. Accepts a NULL list. */
bool fact_list_get(struct fact_list *list, int index, struct fact_entry *entry);

muster_status fact_list_status(struct fact_list *list, muster_error *error);
void fact_list_free(struct fact_list *list);

#endif
