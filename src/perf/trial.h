/* A trial is half a row: one size, type and operator, in place or out of place. */
#ifndef MUSTER_PERF_TRIAL_H
#define MUSTER_PERF_TRIAL_H

#include "perf/job.h"
#include "perf/sweep.h"

struct trial {
    struct rank *rank;
    enum placement placement;
    struct shape shape;
    struct pattern pattern;
    struct call call;

    /* Successive operations use successive slots of the buffers, round and round. */
    char *input;
    char *output;
    uint64_t stride;
    uint64_t slots;
};

struct shape trial_shape(const struct job *job, const struct sweep_point *point, int member);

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

/* All ranks call these together, and get the same result. See timing.c and checking.c. */
muster_status trial_time(struct trial *trial, double *microseconds);
muster_status trial_check(struct trial *trial, struct measurement *measurement);

/* Runs the operation once, untimed and unchecked. */
muster_status trial_rehearse(struct trial *trial);

#endif
