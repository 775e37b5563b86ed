/* The settings and the log that NCCL's interface keeps for the whole process. */
#ifndef MUSTER_NCCL_PROCESS_SETTINGS_H
#define MUSTER_NCCL_PROCESS_SETTINGS_H

#include "common/log.h"
#include "common/nccl_abi.h"

#define TRY_NCCL(call)                     \
    do {                                   \
        const nccl_result tried_ = (call); \
        if (tried_ != NCCL_SUCCESS)        \
            return tried_;                 \
    } while (0)

/* Makes a text the last error, logs it, and gives `result`. */
#define FAIL_NCCL(result, ...) (last_error_log(__VA_ARGS__), (result))

enum { LAST_ERROR_SIZE = 4096 };

void last_error_log(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Makes a text the last error, without logging it. */
void last_error_set(const char *text);

/* The last error that this thread has set. */
const char *last_error_of_thread(void);

/* Gives NCCL's result for a status. A failure is also logged as the last error of `call`. */
nccl_result last_error_from_status(muster_status status, const char *call,
                                   const muster_error *error);
nccl_result last_error_nccl_result(muster_status status);

/* The first call of either reads nccl.conf, and says that Muster is loaded. */
const struct log *process_settings_log(void);
muster_status process_settings_load(muster_error *error);

/* These three read the environment, so they belong to the program's own threads. */
muster_status process_settings_local(struct local_settings *local, muster_error *error);
muster_status process_settings_timeout(double *seconds, muster_error *error);

/* This thread's GPU; or MUSTER_HOST, if MUSTER_DEVICE says cpu. */
muster_status process_settings_device(int *device, muster_error *error);

#endif
