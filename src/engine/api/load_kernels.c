/* Loading the kernels before a communicator is created, while no deadline of a rank is running. */
#include <stdlib.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/threads.h"
#include "engine/api/comm_create.h"
#include "engine/comm.h"

/* Compiling the PTX takes about 27 s. Ranks report to each other several times in a second. */
enum { LOAD_SECONDS = 180, LOAD_REPORT_MS = 50 };

struct kernel_load {
    struct comm_platform platform;
    int device;
    muster_status status;
    muster_error error;
    atomic_bool done;
};

static void *load_kernels(void *argument)
{
    struct kernel_load *load = argument;
    struct executor *executor = NULL;
    load->status = load->platform.device_ops->select(load->device, &load->error);
    if (load->status == MUSTER_OK)
        load->status = load->platform.executor_ops->open(&executor, &load->error);
    if (load->status == MUSTER_OK)
        load->platform.executor_ops->close(executor);
    load->done = true;
    return NULL;
}

static muster_status await_all_loads(struct kernel_load *load, struct bootstrap *bootstrap,
                                     atomic_uint *progress, muster_error *error)
{
    const struct bootstrap_config *config = bootstrap_config(bootstrap);
    const uint64_t began = clock_now();
    const uint64_t limit_ns = size_max(LOAD_SECONDS * NS_PER_S, config->timeout_ns);
    for (;; ++*progress) {
        for (int ms = 0; ms < LOAD_REPORT_MS && !load->done; ms++)
            clock_sleep(NS_PER_MS);
        const bool done = load->done;
        int64_t any_loading = !done;
        if (done && load->status != MUSTER_OK)
            return FAIL(error, load->status, "%s", load->error.text);
        if (!done && clock_now() - began > limit_ns)
            return FAIL(error, MUSTER_TIMEOUT, "GPU %d has not loaded the kernels in %g s",
                        load->device, (double)limit_ns / NS_PER_S);
        TRY(bootstrap_max(bootstrap, &any_loading, error));
        if (!any_loading)
            return MUSTER_OK;
    }
}

muster_status comm_create_load_kernels(const struct comm_platform *platform, int device,
                                       struct bootstrap *bootstrap, atomic_uint *progress,
                                       muster_error *error)
{
    if (device == MUSTER_HOST)
        return MUSTER_OK;
    struct comm_platform usual;
    if (!platform)
        TRY(comm_create_find_platform(device, &usual, error));
    struct kernel_load *load = malloc(sizeof *load);
    if (!load)
        return FAIL_MEMORY(error, "out of memory");
    *load = (struct kernel_load){platform ? *platform : usual, .device = device};
    pthread_t thread;
    muster_status status = thread_start(&thread, load_kernels, load, error);
    if (status == MUSTER_OK) {
        status = await_all_loads(load, bootstrap, progress, error);
        if (!load->done) { /* the thread keeps its memory, since the driver may never return */
            pthread_detach(thread);
            return status;
        }
        pthread_join(thread, NULL);
    }
    free(load);
    return status;
}
