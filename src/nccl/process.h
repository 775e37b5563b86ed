/* What NCCL's interface keeps for a whole process: its settings, its log and its last error. */
#ifndef MUSTER_NCCL_PROCESS_H
#define MUSTER_NCCL_PROCESS_H

#include "common/log.h"
#include "common/nccl_abi.h"

#define TRY_NCCL(call)                     \
    do {                                   \
        const nccl_result tried_ = (call); \
        if (tried_ != NCCL_SUCCESS)        \
            return tried_;                 \
    } while (0)

/* Makes a text the last error, logs it, and gives `result`. */
#define REFUSE(result, ...) (process_complain(__VA_ARGS__), (result))

enum { COMPLAINT_SIZE = 4096 };

void process_complain(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Makes a text the last error, without logging it. */
void process_remember(const char *text);

/* The last that this thread gave to either. */
const char *process_own_complaint(void);

/* Gives NCCL's word for a status, and complains in the name of `call` unless all is well. */
nccl_result process_explain(muster_status status, const char *call, const muster_error *error);
nccl_result process_result(muster_status status);

/* The first call of either reads nccl.conf, and says that Muster is loaded. */
const struct log *process_log(void);
muster_status process_ready(muster_error *error);

/* These three read the environment, so they belong to the program's own threads. */
muster_status process_local_settings(struct local_settings *local, muster_error *error);
muster_status process_timeout(double *seconds, muster_error *error);

/* This thread's GPU; or MUSTER_HOST, if MUSTER_DEVICE says cpu. */
muster_status process_device(int *device, muster_error *error);

#endif
