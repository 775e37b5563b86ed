/* Reading nccl.conf and the environment, and opening the process's log. */
#include "nccl/process_settings.h"

#include <pthread.h>
#include <stdio.h>

#include "common/device/device.h"
#include "common/error.h"
#include "common/format.h"
#include "common/parse.h"
#include "common/settings/conf_file.h"
#include "common/sizes.h"
#include "nccl/api.h"

enum { DEFAULT_TIMEOUT_SECONDS = 600 };

static pthread_once_t started = PTHREAD_ONCE_INIT;
static struct log shared_log;
static muster_status conf_status;
static muster_error conf_error;

static pthread_mutex_t text_lock = PTHREAD_MUTEX_INITIALIZER;
static char process_text[LAST_ERROR_SIZE];
static _Thread_local char thread_text[LAST_ERROR_SIZE];

/* A job has no table in which to report a fallback or a diagnosis, so warnings are on by default.
 */
muster_status process_settings_local(struct local_settings *local, muster_error *error)
{
    const muster_status status = local_settings_read(local, error);
    const char *asked = parse_environment("NCCL_DEBUG");
    const bool silenced = asked && parse_choice("", asked, (const char *const[]){"NONE"}, 1,
                                                &(int){0}, NULL) == MUSTER_OK;
    if (local->debug >= LOG_WARN || silenced)
        return status;
    local->debug = LOG_WARN;
    if (!local->debug_file[0])
        snprintf(local->debug_file, sizeof local->debug_file, "/dev/stderr");
    return status;
}

static void start(void)
{
    struct conf_notes notes;
    struct local_settings local;
    conf_status = conf_files_load("", &notes, &conf_error);
    (void)process_settings_local(&local, NULL);
    local.ignored = 0; /* each communicator logs the ignored variables itself */
    log_open(&shared_log, &local, -1);
    if (parse_environment("NCCL_DEBUG"))
        log_line(&shared_log, LOG_VERSION, "Muster %s is loaded in place of NCCL %d.%d",
                 muster_version(), NCCL_ABI_VERSION / 10000, NCCL_ABI_VERSION / 100 % 100);
    if (notes.taken.text[0])
        log_line(&shared_log, LOG_INFO, "%s", notes.taken.text);
    for (int i = 0; i < notes.warning_count; i++)
        log_line(&shared_log, LOG_INFO, "%s", notes.warnings[i].text);
}

const struct log *process_settings_log(void)
{
    pthread_once(&started, start);
    return &shared_log;
}

muster_status process_settings_load(muster_error *error)
{
    pthread_once(&started, start);
    return conf_status == MUSTER_OK ? MUSTER_OK : FAIL(error, conf_status, "%s", conf_error.text);
}

muster_status process_settings_timeout(double *seconds, muster_error *error)
{
    const char *text = parse_environment("MUSTER_TIMEOUT");
    *seconds = DEFAULT_TIMEOUT_SECONDS;
    return text ? parse_number("MUSTER_TIMEOUT", text, 0.1, 1e9, seconds, error) : MUSTER_OK;
}

muster_status process_settings_device(int *device, muster_error *error)
{
    enum { AUTO, GPU, CPU };
    static const char *const names[] = {[AUTO] = "auto", [GPU] = "gpu", [CPU] = "cpu"};
    const char *text = parse_environment("MUSTER_DEVICE");
    int choice = AUTO, count = 0;
    const struct device_ops *gpus = NULL;
    *device = MUSTER_HOST;
    if (text)
        TRY(parse_choice("MUSTER_DEVICE", text, names, COUNT_OF(names), &choice, error));
    if (choice == CPU)
        return MUSTER_OK;
    TRY(device_lookup(0, &gpus, error));
    TRY(gpus->count(&count, error));
    *device = gpus->current();
    return MUSTER_OK;
}

/* ---- Errors */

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

nccl_result ncclGetVersion(int *version)
{
    if (!version)
        return FAIL_NCCL(NCCL_INVALID_ARGUMENT, "%s was given NULL", __func__);
    *version = NCCL_ABI_VERSION;
    return NCCL_SUCCESS;
}
ALSO_FOR_PROFILERS(ncclGetVersion);

/* Every new communicator reads NCCL_DEBUG for itself, so there is nothing to reset. */
void ncclResetDebugInit(void)
{
}
ALSO_FOR_PROFILERS(ncclResetDebugInit);
