/* Reading nccl.conf and the environment, and opening the process's log. */
#include "nccl/process_settings.h"

#include <pthread.h>
#include <stdio.h>

#include "common/device/device.h"
#include "common/error.h"
#include "common/nccl_abi.h"
#include "common/parse.h"
#include "common/settings/conf_file.h"
#include "common/sizes.h"

static pthread_once_t started = PTHREAD_ONCE_INIT;
static struct log shared_log;
static muster_status conf_status;
static muster_error conf_error;

/* A job has no table to report a fallback or a diagnosis in, so warnings are on by default. */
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
    *seconds = 0; /* the engine's default */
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
