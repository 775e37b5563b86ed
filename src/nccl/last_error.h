/* NCCL's results, and the text of the last error, which ncclGetLastError gives. */
#ifndef MUSTER_NCCL_LAST_ERROR_H
#define MUSTER_NCCL_LAST_ERROR_H

#include "common/nccl_abi.h"
#include "muster.h"

#define TRY_NCCL(call)                     \
    do {                                   \
        const nccl_result tried_ = (call); \
        if (tried_ != NCCL_SUCCESS)        \
            return tried_;                 \
    } while (0)

/* Makes a text the last error, logs it, and gives `result`. */
#define FAIL_NCCL(result, ...) (last_error_log(__VA_ARGS__), (result))

void last_error_log(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Makes a text the last error, without logging it. */
void last_error_set(const char *text);

/* The last error that this thread has set. */
const char *last_error_of_thread(void);

/* Gives NCCL's result for a status. A failure is also logged as the last error of `call`. */
nccl_result last_error_from_status(muster_status status, const char *call,
                                   const muster_error *error);
nccl_result last_error_nccl_result(muster_status status);

#endif
