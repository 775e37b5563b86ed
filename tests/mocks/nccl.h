/* What a test can see and set in the fake NCCL, through its symbol "mock_nccl". */
#ifndef MUSTER_TESTS_MOCKS_NCCL_H
#define MUSTER_TESTS_MOCKS_NCCL_H

#include <stdbool.h>

/* Buffers and streams must be strings, which the call log quotes. */
struct mock_nccl {
    char call_log[1024];
    int version;      /* 0 for 2.32.3 */
    int result;       /* of every call */
    int later_result; /* what ncclCommGetAsyncError reports */
    bool declines;    /* registering succeeds without a handle */
};

#endif
