/* Writing a rank's calls into its flight record. For the thread that makes them. */
#ifndef MUSTER_ENGINE_FLIGHT_CALL_LOG_H
#define MUSTER_ENGINE_FLIGHT_CALL_LOG_H

#include "common/record/record.h"
#include "kernels/executor.h"

/* Start from zeros. Without a record, all calls do nothing. */
struct journal {
    struct record *record;
    uint64_t history;
    const char *methods[RECORD_METHODS];

    /* Of the last call on a stream. */
    void *stream;
    uint64_t called_ns, asked_ns;
    bool captured;

    atomic_bool has_captured; /* any call so far; for any thread */
};

/* The record's index for the name of a method, which must be a static string. */
uint8_t journal_method(struct journal *journal, const char *name);

/* What the calls of a batch share. */
struct occasion {
    uint64_t called_ns;
    uint8_t flags;
    uint8_t p2p_op_method;
    const struct work *shared_out; /* the collective whose shares the p2p ops are; or NULL */
};

/* On a GPU: fills in the time, and whether the call goes into a graph. */
void journal_date(struct journal *journal, struct occasion *occasion,
                  bool (*captures)(void *stream), void *stream);

void journal_note(struct journal *journal, const struct executor_batch *batch,
                  struct occasion occasion);

/* In host memory: the last call has lasted until now, in handing its data to the network. */
void journal_prolong(struct journal *journal);

#endif
