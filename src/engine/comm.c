/* A communicator's life: begin or split, end, status, abort and destroy. */
#include "engine/comm.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/exec/executor_status.h"
#include "engine/api/credits.h"
#include "engine/api/window.h"

enum { TEST_SECONDS = 10, DEFAULT_TIMEOUT_SECONDS = 600, LONGEST_TIMEOUT_SECONDS = 1000000000 };

const char *muster_version(void)
{
    return MUSTER_VERSION;
}

muster_status muster_id_create(muster_id *id, muster_error *error)
{
    return id ? bootstrap_listen(id, error) : FAIL(error, MUSTER_INVALID, "the id is NULL");
}

muster_status comm_check_config(const muster_config *config, muster_error *error)
{
    if (config->size != sizeof *config)
        return FAIL(error, MUSTER_INVALID, "muster_config.size is %zu, and must be %zu",
                    config->size, sizeof *config);
    if (config->ranks < 1 || config->ranks > PLAN_MAX_RANKS)
        return FAIL(error, MUSTER_INVALID, "a communicator has 1 to %d ranks, not %d",
                    PLAN_MAX_RANKS, config->ranks);
    if (config->rank < 0 || config->rank >= config->ranks)
        return FAIL(error, MUSTER_INVALID, "there is no rank %d among %d", config->rank,
                    config->ranks);
    if (!(config->timeout_seconds >= 0))
        return FAIL(error, MUSTER_INVALID, "the timeout must not be %g s", config->timeout_seconds);
    return MUSTER_OK;
}

static uint64_t timeout_of(const muster_config *config)
{
    const double seconds = config->timeout_seconds;
    if (seconds == 0 || seconds > LONGEST_TIMEOUT_SECONDS)
        return (seconds == 0 ? DEFAULT_TIMEOUT_SECONDS : LONGEST_TIMEOUT_SECONDS) * NS_PER_S;
    return (uint64_t)(seconds * NS_PER_S);
}

static muster_status connect_task(void *context, muster_error *error)
{
    muster_comm *comm = context;
    const muster_status status = (comm->split.parent ? split_connect : connect_comm)(comm, error);
    if (status == MUSTER_OK)
        return MUSTER_OK;
    const muster_status first_status = async_error_raise(&comm->async_error, status, error->text);
    if (comm->sibling.async_error && !comm->bootstrap)
        early_failure_broadcast(&comm->sibling);
    return first_status;
}

/* Starts connecting a communicator whose first fields are set, or frees it. */
static muster_status begin(muster_comm **comm, muster_comm *made, muster_error *error)
{
    made->last_method = "none";
    async_error_init(&made->async_error);
    if (!made->split.parent) {
        made->sibling = (struct early_failure_entry){
            .id = made->id, .rank = made->rank, .async_error = &made->async_error};
        early_failure_register(&made->sibling);
    }
    const muster_status status = async_job_begin(&made->task, connect_task, made, error);
    if (status == MUSTER_OK) {
        *comm = made;
    } else {
        early_failure_unregister(&made->sibling);
        free(made);
    }
    return status;
}

muster_status comm_create_find_platform(int device, struct comm_platform *platform,
                                        muster_error *error)
{
    const bool gpu = device != MUSTER_HOST;
    *platform = (struct comm_platform){.executor_ops = gpu ? &executor_cuda : &executor_cpu,
                                       .driver = gpu ? &gpu_driver_cuda : NULL};
    return device_lookup(device, &platform->device_ops, error);
}

muster_status comm_create_with_settings(const struct comm_platform *platform,
                                        const struct settings *settings,
                                        const struct local_settings *local, muster_comm **comm,
                                        const muster_id *id, const muster_config *config,
                                        muster_error *error)
{
    muster_comm *made = calloc(1, sizeof *made);
    if (!made)
        return FAIL_MEMORY(error, "out of memory");
    made->id = *id;
    made->rank = config->rank;
    made->ranks = config->ranks;
    made->device = config->device;
    made->timeout_ns = timeout_of(config);
    made->settings = *settings;
    made->local = *local;
    made->device_ops = platform->device_ops;
    made->executor_ops = platform->executor_ops;
    made->driver = platform->driver;
    made->given_topology = platform->topology;
    return begin(comm, made, error);
}

muster_status comm_create_on_platform(const struct comm_platform *platform, muster_comm **comm,
                                      const muster_id *id, const muster_config *config,
                                      muster_error *error)
{
    if (!comm || !id || !config)
        return FAIL(error, MUSTER_INVALID, "muster_comm_begin was given NULL");
    *comm = NULL;
    struct settings settings;
    struct local_settings local;
    struct comm_platform usual;
    TRY(comm_check_config(config, error));
    TRY(settings_read(&settings, config->ranks, error));
    TRY(local_settings_read(&local, error));
    if (!platform) {
        TRY(comm_create_find_platform(config->device, &usual, error));
        platform = &usual;
    }
    return comm_create_with_settings(platform, &settings, &local, comm, id, config, error);
}

muster_status muster_comm_begin(muster_comm **comm, const muster_id *id,
                                const muster_config *config, muster_error *error)
{
    return comm_create_on_platform(NULL, comm, id, config, error);
}

muster_status comm_create_split(struct split_args origin, muster_comm **child)
{
    muster_comm *parent = origin.parent;
    if (child)
        *child = NULL;
    TRY(comm_check_ready(parent));
    if (!child || parent->group.depth > 0)
        return FAIL(&parent->last_error, MUSTER_INVALID, "muster_comm_split_begin was %s",
                    child ? "called inside a group" : "given NULL");
    /* The other ranks are waiting for this one in the parent, so a failure here is the parent's. */
    muster_error error;
    muster_comm *made = calloc(1, sizeof *made);
    if (!made)
        return async_error_raise(&parent->async_error, FAIL_MEMORY(&error, "out of memory"),
                                 error.text);
    made->device = parent->device;
    made->timeout_ns = parent->timeout_ns;
    made->settings = parent->settings;
    made->local = parent->local;
    made->device_ops = parent->device_ops;
    made->executor_ops = parent->executor_ops;
    made->driver = parent->driver;
    made->split = origin;
    made->gpu_sharing = parent->gpu_sharing;
    parent->splitting = true;
    const muster_status status = begin(child, made, &error);
    if (status == MUSTER_OK)
        return MUSTER_OK;
    parent->splitting = false;
    return async_error_raise(&parent->async_error, status, error.text);
}

muster_status muster_comm_split_begin(muster_comm *parent, int color, int key, muster_comm **child)
{
    struct split_args origin = {parent, color, key, 0, 0};
    if (parent) {
        origin.min_ctas = parent->settings.min_ctas;
        origin.max_ctas = parent->settings.max_ctas;
    }
    return comm_create_split(origin, child);
}

int muster_comm_rank(const muster_comm *comm)
{
    return comm && comm->connected ? comm->rank : -1;
}

int muster_comm_ranks(const muster_comm *comm)
{
    return comm && comm->connected ? comm->ranks : -1;
}

muster_status muster_comm_end(muster_comm *comm)
{
    if (!comm)
        return MUSTER_INVALID;
    if (comm->connected || !comm->task.running)
        return FAIL(&comm->last_error, MUSTER_INVALID, "muster_comm_end was called twice");
    const muster_status status = async_job_end(&comm->task, NULL);
    early_failure_unregister(&comm->sibling);
    comm->connected = status == MUSTER_OK;
    return status;
}

muster_status muster_comm_status(muster_comm *comm)
{
    if (!comm)
        return MUSTER_INVALID;

    /* Until then a stall belongs to the link test, which deals with it. */
    if (comm->async_error.status != MUSTER_OK || !comm->connected)
        return comm->async_error.status;
    const struct stall *stall = executor_status_stall(comm->executor->exec_status);
    if (!stall)
        return MUSTER_OK;
    if (stall->mismatch && comm->recorder.witness && comm->ranks > 2)
        clock_sleep(WITNESS_ARRIVAL_NS);
    muster_error error;
    const muster_status status = async_error_from_stall(stall, comm->timeout_ns, &error);
    return async_error_raise(&comm->async_error, status, error.text);
}

uint64_t comm_selftest_timeout(const muster_comm *comm)
{
    return size_min(TEST_SECONDS * NS_PER_S, comm->timeout_ns / 2);
}

muster_status comm_check_ready(muster_comm *comm)
{
    if (!comm)
        return MUSTER_INVALID;
    TRY(muster_comm_status(comm));
    if (comm->task.running)
        return FAIL(&comm->last_error, MUSTER_INVALID, "call %s first",
                    comm->connected ? "muster_window_end" : "muster_comm_end");
    if (comm->splitting)
        return FAIL(&comm->last_error, MUSTER_INVALID, "call muster_comm_end on its child first");
    return MUSTER_OK;
}

const char *muster_comm_error(muster_comm *comm)
{
    if (!comm)
        return "the communicator is NULL";
    return muster_comm_status(comm) != MUSTER_OK ? comm->async_error.error.text
                                                 : comm->last_error.text;
}

void muster_comm_abort(muster_comm *comm)
{
    if (comm && muster_comm_status(comm) == MUSTER_OK)
        async_error_raise(&comm->async_error, MUSTER_ABORTED, "the communicator was aborted");
}

static void release_device(muster_comm *comm)
{
    if (comm->executor) {
        executor_status_delay_exit(comm->executor->exec_status, false);
        comm->executor_ops->drain(comm->executor);
        muster_error error;
        if (credits_await(comm, &error) != MUSTER_OK)
            log_line(&comm->log, LOG_WARN, "destroying the communicator: %s", error.text);
        proxy_close(comm->proxy, muster_comm_status(comm) == MUSTER_OK);
    }
    recorder_stop(&comm->recorder);
    while (comm->windows)
        muster_window_destroy(comm->windows);
    for (muster_window *window; (window = comm->abandoned);) {
        comm->abandoned = window->next;
        window_free(window);
    }
    link_table_close(&comm->links);
    plan_store_free(&comm->plans, comm->device_ops);
    comm->device_ops->stream_destroy(comm->stream);
}

void muster_comm_destroy(muster_comm *comm)
{
    if (!comm)
        return;
    while (comm->splitting) {
        muster_comm_abort(comm);
        clock_sleep(NS_PER_MS);
    }
    if (comm->task.running) {
        muster_comm_abort(comm);
        async_job_end(&comm->task, NULL);
        early_failure_unregister(&comm->sibling);
    }
    void *before = NULL;
    (void)device_enter(comm->device_ops, comm->device, comm->context, &before, NULL);
    release_device(comm);

    /* The bootstrap goes after the kernels, which its alarm may end, and before their watch. */
    (void)muster_comm_status(comm);
    async_error_unbind(&comm->async_error);
    if (comm->bootstrap)
        bootstrap_leave(comm->bootstrap);
    if (comm->executor)
        comm->executor_ops->close(comm->executor);
    recorder_close(&comm->recorder);
    comm->device_ops->restore(before);
    shrink_close(&comm->shrink);
    group_free(&comm->group);
    free(comm->topology);
    fact_list_free(&comm->facts);
    log_close(&comm->log);
    async_error_destroy(&comm->async_error);
    free(comm);
}
