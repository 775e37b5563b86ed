/* Checked iterations. All ranks call these together, and get the same result. */
#ifndef MUSTER_PERF_MEASURE_CHECKING_H
#define MUSTER_PERF_MEASURE_CHECKING_H

#include "perf/measure/runner.h"

/* The iterations of -c. */
muster_status checking_run(const struct trial *trial, struct measurement *measurement);

/* Operations that run back to back, each with memory and data of its own. */
struct checked_batch {
    uint64_t slot;
    uint64_t number;
    uint64_t count;
};

/* A runner for such batches. Its slots bound their size, and so perhaps an iteration's. */
struct trial_loop checking_runner(const struct trial *trial);

/* Before and after the runner's next iterations. Ranks need a barrier in between. */
muster_status checking_begin(const struct trial_loop *runner, uint64_t iterations,
                             struct checked_batch *batch);
muster_status checking_end(const struct trial_loop *runner, const struct checked_batch *batch,
                           struct measurement *measurement);

#endif
