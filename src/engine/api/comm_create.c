/* The begin and the end of creating a communicator, from an id or by a split. */
#include "engine/api/comm_create.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/error.h"
#include "engine/comm.h"
#include "engine/init/comm_connect.h"

enum { DEFAULT_TIMEOUT_SECONDS = 600, MAX_TIMEOUT_SECONDS = 1000000000 };

const char *muster_version(void)
{
    return MUSTER_VERSION;
}

muster_status muster_id_create(muster_id *id, muster_error *error)
{
    return id ? bootstrap_create_id(id, error) : FAIL(error, MUSTER_INVALID, "the id is NULL");
}

static muster_status check_config(const muster_config *config, muster_error *error)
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
    if (seconds == 0 || seconds > MAX_TIMEOUT_SECONDS)
        return (seconds == 0 ? DEFAULT_TIMEOUT_SECONDS : MAX_TIMEOUT_SECONDS) * NS_PER_S;
    return (uint64_t)(seconds * NS_PER_S);
}

static muster_status connect_job(void *context, muster_error *error)
{
    muster_comm *comm = context;
    const muster_status status = (comm->split.parent ? split_connect : comm_connect)(comm, error);
    if (status == MUSTER_OK)
        return MUSTER_OK;
    const muster_status first_status = async_error_raise(&comm->async_error, status, error->text);
    if (comm->early_failure.async_error && !comm->bootstrap)
        early_failure_broadcast(&comm->early_failure);
    return first_status;
}

/* Starts connecting a communicator whose first fields are set, or frees it. */
static muster_status begin(muster_comm **comm, muster_comm *made, muster_error *error)
{
    made->dispatch.last_method = "none";
    if (!made->split.parent)
        early_failure_register(&made->early_failure, &made->id, made->rank, &made->async_error);
    const muster_status status = async_job_begin(&made->job, connect_job, made, error);
    if (status == MUSTER_OK) {
        *comm = made;
    } else {
        early_failure_unregister(&made->early_failure);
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
    struct comm_platform usual;
    TRY(check_config(config, error));
    if (!platform) {
        TRY(comm_create_find_platform(config->device, &usual, error));
        platform = &usual;
    }
    muster_comm *made = calloc(1, sizeof *made);
    if (!made)
        return FAIL_MEMORY(error, "out of memory");
    made->id = *id;
    made->rank = config->rank;
    made->ranks = config->ranks;
    made->timeout_ns = timeout_of(config);
    made->settings = *settings;
    made->local = *local;
    made->device = (struct rank_device){config->device, platform->device_ops,
                                        platform->executor_ops, .driver = platform->driver};
    made->host.given = platform->topology;
    made->transports.verbs = platform->verbs;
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
    TRY(check_config(config, error));
    TRY(settings_read(&settings, config->ranks, error));
    TRY(local_settings_read(&local, error));
    return comm_create_with_settings(platform, &settings, &local, comm, id, config, error);
}

muster_status muster_comm_begin(muster_comm **comm, const muster_id *id,
                                const muster_config *config, muster_error *error)
{
    return comm_create_on_platform(NULL, comm, id, config, error);
}

muster_status comm_create_split(muster_comm *parent, const int *color, int key,
                                const struct settings *settings, muster_comm **child)
{
    if (child)
        *child = NULL;
    TRY(comm_check_ready(parent));
    if (!child || parent->group.depth > 0)
        return FAIL(&parent->last_error, MUSTER_INVALID, "muster_comm_split_begin was %s",
                    child ? "called inside a group" : "given NULL");
    /* The other ranks wait for this rank in the parent, so a failure here fails the parent. */
    muster_error error;
    muster_comm *made = calloc(1, sizeof *made);
    if (!made)
        return async_error_raise(&parent->async_error, FAIL_MEMORY(&error, "out of memory"),
                                 error.text);
    made->timeout_ns = parent->timeout_ns;
    made->settings = parent->settings;
    made->settings.min_ctas = (settings ? settings : &parent->settings)->min_ctas;
    made->settings.max_ctas = (settings ? settings : &parent->settings)->max_ctas;
    made->local = parent->local;
    made->device =
        (struct rank_device){parent->device.number, parent->device.ops, parent->device.executor_ops,
                             .driver = parent->device.driver};
    made->host.given = parent->host.topology;
    made->transports.verbs = parent->transports.verbs;
    made->split = (struct split){parent, color != NULL, color ? *color : 0, .key = key};
    made->transports.gpu_sharing = parent->transports.gpu_sharing;
    parent->split.child_connecting = true;
    const muster_status status = begin(child, made, &error);
    if (status == MUSTER_OK)
        return MUSTER_OK;
    parent->split.child_connecting = false;
    return async_error_raise(&parent->async_error, status, error.text);
}

muster_status muster_comm_split_begin(muster_comm *parent, int color, int key, muster_comm **child)
{
    return comm_create_split(parent, &color, key, NULL, child);
}

muster_status muster_comm_end(muster_comm *comm)
{
    if (!comm)
        return MUSTER_INVALID;
    if (comm->connected || !comm->job.running)
        return FAIL(&comm->last_error, MUSTER_INVALID, "muster_comm_end was called twice");
    const muster_status status = async_job_end(&comm->job, NULL);
    early_failure_unregister(&comm->early_failure);
    comm->connected = status == MUSTER_OK && comm->ranks > 0; /* see split.has_color */
    return status;
}
