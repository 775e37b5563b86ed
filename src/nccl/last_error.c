/* NCCL's results, and the text of the last error. */
#include "nccl/last_error.h"

#include <pthread.h>
#include <stdio.h>

#include "common/format.h"
#include "common/sizes.h"
#include "nccl/api.h"
#include "nccl/process_settings.h"

enum { LAST_ERROR_SIZE = 4096 };

static pthread_mutex_t text_lock = PTHREAD_MUTEX_INITIALIZER;
static char process_text[LAST_ERROR_SIZE];
static _Thread_local char thread_text[LAST_ERROR_SIZE];

void last_error_set(const char *text)
{
    snprintf(thread_text, sizeof thread_text, "%s", text);
    pthread_mutex_lock(&text_lock);
    snprintf(process_text, sizeof process_text, "Muster: %s", text);
    pthread_mutex_unlock(&text_lock);
}

const char *last_error_of_thread(void)
{
    return thread_text;
}

void last_error_log(const char *format, ...)
{
    muster_error made;
    FORMAT_INTO(made.text, format);
    last_error_set(made.text);
    log_line(process_settings_log(), LOG_WARN, "%s", made.text);
}

nccl_result last_error_nccl_result(muster_status status)
{
    static const nccl_result results[] = {[MUSTER_OK] = NCCL_SUCCESS,
                                          [MUSTER_INVALID] = NCCL_INVALID_ARGUMENT,
                                          [MUSTER_UNSUPPORTED] = NCCL_INVALID_USAGE,
                                          [MUSTER_NO_MEMORY] = NCCL_SYSTEM_ERROR,
                                          [MUSTER_SYSTEM] = NCCL_SYSTEM_ERROR,
                                          [MUSTER_DEVICE] = NCCL_CUDA_ERROR,
                                          [MUSTER_PEER] = NCCL_REMOTE_ERROR,
                                          [MUSTER_TIMEOUT] = NCCL_REMOTE_ERROR,
                                          [MUSTER_ABORTED] = NCCL_INVALID_USAGE};
    return results[status];
}

nccl_result last_error_from_status(muster_status status, const char *call,
                                   const muster_error *error)
{
    return status == MUSTER_OK
               ? NCCL_SUCCESS
               : FAIL_NCCL(last_error_nccl_result(status), "%s: %s", call, error->text);
}

const char *ncclGetErrorString(nccl_result result)
{
    static const char *const texts[] = {
        [NCCL_SUCCESS] = "no error",
        [NCCL_CUDA_ERROR] = "a GPU, its driver or a link failed",
        [NCCL_SYSTEM_ERROR] = "the operating system refused, or memory ran out",
        [NCCL_INTERNAL_ERROR] = "internal error",
        [NCCL_INVALID_ARGUMENT] = "invalid argument",
        [NCCL_INVALID_USAGE] = "invalid usage",
        [NCCL_REMOTE_ERROR] = "another rank failed, vanished or stalled",
        [NCCL_IN_PROGRESS] = "the call is still in progress"};
    return (unsigned)result < COUNT_OF(texts) ? texts[result] : "unknown result";
}
ALSO_FOR_PROFILERS(ncclGetErrorString);

/* As in NCCL, the last error belongs to the process. Each thread gets its own copy. */
const char *ncclGetLastError(nccl_comm *comm)
{
    static _Thread_local char copy[LAST_ERROR_SIZE];
    (void)comm;
    pthread_mutex_lock(&text_lock);
    snprintf(copy, sizeof copy, "%s", process_text);
    pthread_mutex_unlock(&text_lock);
    return copy;
}
ALSO_FOR_PROFILERS(ncclGetLastError);
