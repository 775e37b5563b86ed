/* A test case is half a row: one size, type and operator, in place or out of place. */
#ifndef MUSTER_PERF_MEASURE_TEST_CASE_H
#define MUSTER_PERF_MEASURE_TEST_CASE_H

#include "perf/measure/sweep.h"
#include "perf/rank.h"

struct test_case {
    struct rank *rank;
    enum placement placement;
    struct buffer_shape shape;
    struct pattern pattern;
    struct op_args args;
    bool checkable;

    /* Where each buffer starts. In place, `args` points further in. */
    char *input;
    char *output;
    uint64_t stride;          /* the bytes that an operation may touch in either buffer */
    uint64_t requested_bytes; /* at least as many, in whole elements, and the same in every group */
};

struct buffer_shape test_case_shape(const struct job *job, const struct sweep_point *point,
                                    int group_rank);

/* Also tells the backend the operator and scalar of what follows. */
muster_status test_case_init(struct test_case *test, struct rank *rank,
                             const struct sweep_point *point, enum placement placement);

/* The verifier's fill or poison. */
typedef muster_status span_writer(void *memory, const struct span *span, void *stream,
                                  muster_error *error);

/* Writes a span and waits. */
muster_status test_case_write(const struct test_case *test, span_writer *writer, char *memory,
                              struct span span);

/* The part of a span from element `done` that is short enough to show progress. */
struct span test_case_piece(struct span span, uint64_t done);

/* Runs the operation once, untimed and unchecked. */
muster_status test_case_run_once(const struct test_case *test);

/* Runs a test case's iterations: directly, or as replays of a graph. */
struct test_case_loop {
    const struct test_case *test;
    uint64_t operations; /* in each iteration */

    /* Successive operations use successive slots of the buffers, and wrap around. */
    uint64_t pitch;
    uint64_t slots;
    uint64_t slot; /* the next; with a graph, that of its first operation */

    void *graph;
    bool timed;       /* -z and -I apply */
    uint64_t step_ns; /* of one step, as last seen; 0 before the first */

    /* Sums over all runs. */
    uint64_t elapsed_ns;
    uint64_t enqueue_ns;
};

/* Takes steps, each an iteration or a replay, from the instant `start` until they have finished. */
muster_status test_case_loop_run(struct test_case_loop *loop, uint64_t steps, uint64_t start);

/*
 * All ranks call it, with idle streams. Under -G, it makes a graph of some iterations and launches
 * it once, so that every later step is a replay.
 */
muster_status test_case_loop_capture(struct test_case_loop *loop, uint64_t iterations);

/* Frees any graph. Call it after a failure too: NCCL cannot abort while such a graph exists. */
void test_case_loop_release(struct test_case_loop *loop);

#endif
