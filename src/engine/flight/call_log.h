/* Writing a rank's calls into its flight record. For the thread that makes the calls. */
#ifndef MUSTER_ENGINE_FLIGHT_CALL_LOG_H
#define MUSTER_ENGINE_FLIGHT_CALL_LOG_H

#include "common/record/record.h"
#include "kernels/executor.h"

/* Start from zeros. Without a record, all calls do nothing. */
struct call_log {
    struct record *record;
    uint64_t history;
    const char *methods[RECORD_METHODS];

    /* These describe the last call on a stream. */
    void *stream;
    uint64_t called_ns, asked_ns;
    bool captured;

    atomic_bool has_captured; /* any call so far; any thread may read it */
};

/* The record's index for the name of a method, which must be a static string. */
uint8_t call_log_method(struct call_log *call_log, const char *name);

/* What the calls of a batch share. */
struct call_context {
    uint64_t called_ns;
    uint8_t flags;
    uint8_t p2p_op_method;
    const struct work *as_collective; /* the collective whose shards the p2p ops are; or NULL */
};

/* On a GPU: fills in the time, and whether the call goes into a graph. */
void call_log_set_time(struct call_log *call_log, struct call_context *context,
                       bool (*captures)(void *stream), void *stream);

void call_log_append(struct call_log *call_log, const struct executor_batch *batch,
                     struct call_context context);

/* In host memory: the last call has lasted until now, because it was flushing the network. */
void call_log_extend_last(struct call_log *call_log);

#endif
