/* Checked iterations. All ranks call these together, and get the same result. */
#ifndef MUSTER_PERF_MEASURE_CHECKING_H
#define MUSTER_PERF_MEASURE_CHECKING_H

#include "perf/measure/test_case.h"

/* The iterations of -c. */
muster_status checking_run(const struct test_case *test, struct measurement *measurement);

/* Operations that run back to back, each with memory and data of its own. */
struct checked_batch {
    uint64_t slot;
    uint64_t number;
    uint64_t count;
};

/* A loop for such batches. Its slots bound their size, and so perhaps an iteration's. */
struct test_case_loop checking_loop(const struct test_case *test);

/* Before and after the loop's next iterations. Ranks need a barrier in between. */
muster_status checking_begin(const struct test_case_loop *loop, uint64_t iterations,
                             struct checked_batch *batch);
muster_status checking_end(const struct test_case_loop *loop, const struct checked_batch *batch,
                           struct measurement *measurement);

/* Adds one check to a measurement, given what this rank has found. */
muster_status checking_add_wrong_data(struct rank *rank, struct wrong_data found,
                                      struct measurement *measurement);

#endif
