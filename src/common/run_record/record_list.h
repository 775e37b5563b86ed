/* Typed facts as they are collected: a fact that holds for several ranks is kept once. */
#ifndef MUSTER_COMMON_RUN_RECORD_RECORD_LIST_H
#define MUSTER_COMMON_RUN_RECORD_RECORD_LIST_H

#include <pthread.h>

#include "common/exec/plan.h"
#include "common/run_record/run_record.h"

/* Plain bytes. The set stands in for `record.rank`, and may be empty. */
struct record_entry {
    struct run_record record;
    uint64_t ranks[PLAN_MAX_RANKS / 64];
};

static inline bool record_entry_has(const struct record_entry *entry, int rank)
{
    return entry->ranks[rank / 64] >> rank % 64 & 1;
}

static inline void record_entry_include(struct record_entry *entry, int rank)
{
    if (rank >= 0 && rank < PLAN_MAX_RANKS)
        entry->ranks[rank / 64] |= UINT64_C(1) << rank % 64;
}

/* Start from zeros. It has no limit, and any thread may add to it or read it. */
struct record_list {
    pthread_mutex_t lock;
    struct record_entry *entries;
    int count;
    bool incomplete; /* memory ran out, which its owner must make an error */
};

/* A record without a peer, dated now. */
struct run_record record_make(enum record_kind kind, int what, enum record_source source, int rank,
                              const char *format, ...) __attribute__((format(printf, 5, 6)));

/* A fallback that degrades the run. */
struct run_record record_fault(enum fallback_kind kind, enum record_source source, int rank,
                               const char *text);

/* Makes a cause that came from another process safe to use. */
void record_tidy_cause(struct run_record *record);

/* Both accept a NULL list. A straggler that is there already keeps its date, and gets the higher
 * figures. */
void record_list_add(struct record_list *list, struct run_record record);
void record_list_add_entry(struct record_list *list, const struct record_entry *entry);

/* Copies an entry out; false after the last. Accepts a NULL list. */
bool record_list_get(struct record_list *list, int index, struct record_entry *entry);

muster_status record_list_status(struct record_list *list, muster_error *error);
void record_list_free(struct record_list *list);

#endif
