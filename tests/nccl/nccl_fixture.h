/* Ranks that one thread drives through NCCL's interface, in host memory or on GPU 0. */
#ifndef MUSTER_TESTS_NCCL_NCCL_FIXTURE_H
#define MUSTER_TESTS_NCCL_NCCL_FIXTURE_H

#include <criterion/criterion.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "muster.h"
#include "nccl/api.h"

enum { JOB_RANKS = 3, INT = MUSTER_INT32, SUM = MUSTER_SUM };

#define OK(call) cr_assert_eq((call), NCCL_SUCCESS, "%s: %s", #call, ncclGetLastError(NULL))
#define REFUSED(result, words, call)                                                        \
    cr_assert((call) == (result) && strstr(ncclGetLastError(NULL), words), "%s: %s", #call, \
              ncclGetLastError(NULL))
#define EACH_RANK(rank) for (int(rank) = 0; (rank) < JOB_RANKS; (rank)++)

/* Makes the call for every `rank`, in one group. */
#define IN_ONE_GROUP(call)    \
    do {                      \
        OK(ncclGroupStart()); \
        EACH_RANK (rank)      \
            OK(call);         \
        OK(ncclGroupEnd());   \
    } while (0)

extern nccl_comm *comms[JOB_RANKS];
extern void *streams[JOB_RANKS];

/* For a suite's `.init` and `.fini`. */
void fixture_in_host_memory(void);
void fixture_on_gpu(void);
void fixture_clean_up(void);

/* Sets `comms`, by ncclCommInitAll. */
void fixture_init_comms(void);

nccl_config fixture_config(void);
void *fixture_new_stream(void);

/* Integers from ncclMemAlloc: `first`, and then each `step` more. */
int32_t *fixture_new_series(size_t count, int32_t first, int32_t step);
void fixture_set_series(int32_t *numbers, size_t count, int32_t first, int32_t step);

/* Waits for all streams, and requires such a series. */
void fixture_require_series(const int32_t *numbers, size_t count, int32_t first, int32_t step);

/* Polls until the communicator is no longer in progress. */
nccl_result fixture_wait_result(nccl_comm *comm);

#endif
