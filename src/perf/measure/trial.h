/* A trial is half a row: one size, type and operator, in place or out of place. */
#ifndef MUSTER_PERF_MEASURE_TRIAL_H
#define MUSTER_PERF_MEASURE_TRIAL_H

#include "perf/measure/sweep.h"
#include "perf/rank.h"

struct trial {
    struct rank *rank;
    enum placement placement;
    struct buffer_shape shape;
    struct pattern pattern;
    struct op_args call;
    bool checkable;

    char *input;
    char *output;
    uint64_t stride;          /* the bytes that an operation may touch in either buffer */
    uint64_t requested_bytes; /* at least as many, in whole elements, and the same in every group */
};

struct buffer_shape trial_shape(const struct job *job, const struct sweep_point *point,
                                int group_rank);

/* Also tells the engine the operator and scalar of what follows. */
muster_status trial_init(struct trial *trial, struct rank *rank, const struct sweep_point *point,
                         enum placement placement);

/* Starts one operation, `offset` bytes into the buffers. */
muster_status trial_enqueue(const struct trial *trial, uint64_t offset);

/* The verifier's fill or poison. */
typedef muster_status span_writer(void *memory, const struct span *span, void *stream,
                                  muster_error *error);

/* Writes a span and waits. */
muster_status trial_write(const struct trial *trial, span_writer *writer, char *memory,
                          struct span span);

/* The part of a span from element `done` that is short enough to show progress. */
struct span trial_piece(struct span span, uint64_t done);

/* Runs the operation once, untimed and unchecked. */
muster_status trial_run_once(const struct trial *trial);

#endif
