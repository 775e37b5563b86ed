/* Running a trial's iterations: directly, or as replays of a graph. */
#ifndef MUSTER_PERF_MEASURE_RUNNER_H
#define MUSTER_PERF_MEASURE_RUNNER_H

#include "perf/measure/trial.h"

struct trial_loop {
    const struct trial *trial;
    uint64_t operations; /* in each iteration */

    /* Successive operations use successive slots of the buffers, round and round. */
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
muster_status trial_loop_run(struct trial_loop *runner, uint64_t steps, uint64_t start);

/*
 * All ranks call it, with idle streams. Under -G, it makes a graph of some iterations and launches
 * it once, so that every later step is a replay.
 */
muster_status trial_loop_capture(struct trial_loop *runner, uint64_t iterations);

/* Frees the graph, if any. */
/* After a failure too: NCCL cannot abort while a graph of its operations exists. */
void trial_loop_release(struct trial_loop *runner);

#endif
