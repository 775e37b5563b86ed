/* What Muster's own callers need beyond muster.h. */
#include "engine/api/comm_control.h"

#include "common/error.h"
#include "common/exec/executor_status.h"
#include "engine/api/window.h"
#include "engine/comm.h"
#include "transport/net/provider.h"

bool comm_query_has_verbs(void)
{
    return &net_provider_verbs != NULL;
}

muster_status comm_control_named_id(const struct local_settings *local, muster_id *id,
                                    muster_error *error)
{
    return bootstrap_name_id(local, id, error);
}

muster_status extras_begin_on(const struct comm_platform *platform, muster_comm **comm,
                              const muster_id *id, const muster_config *config, muster_error *error)
{
    return comm_create_on_platform(platform, comm, id, config, error);
}

muster_status extras_begin(muster_comm **comm, const muster_id *id, const muster_config *config,
                           const struct settings *settings, const struct local_settings *local,
                           muster_error *error)
{
    struct comm_platform platform;
    TRY(comm_check_config(config, error));
    TRY(comm_create_find_platform(config->device, &platform, error));
    return comm_create_with_settings(&platform, settings, local, comm, id, config, error);
}

muster_status extras_split_begin(muster_comm *parent, int color, int key,
                                 const struct settings *settings, muster_comm **child)
{
    return comm_create_split(
        (struct split_args){parent, color, key, settings->min_ctas, settings->max_ctas}, child);
}

muster_status comm_control_shrink_id(muster_comm *comm, int first, muster_id *id,
                                     muster_error *error)
{
    return shrink_take_id(&comm->shrink, first, first == comm->rank, id, error);
}

void comm_control_use_gpu_scalars(muster_comm *comm, bool on_gpu)
{
    comm->scalars_on_gpu = on_gpu && comm->device != MUSTER_HOST;
}

void comm_control_block_stream_on_failure(muster_comm *comm, bool on)
{
    if (comm && comm->connected)
        executor_status_delay_exit(comm->executor->exec_status, on);
}

void comm_control_defer_window_free(muster_window *window)
{
    window_unlink(window);
    window->next = window->comm->abandoned;
    window->comm->abandoned = window;
}

void extras_fail(muster_comm *comm, const char *cause)
{
    async_error_raise_nowait(&comm->async_error, MUSTER_PEER, cause);
}

void comm_control_cancel_group(muster_comm *comm)
{
    if (comm->group.depth > 0 && comm->group.refused == MUSTER_OK)
        comm->group.refused = MUSTER_ABORTED;
}

/* A proxy may still hold data of finished operations, for which the others rightly wait. */
void comm_control_withdraw(muster_comm *comm, bool revoked)
{
    if (comm && comm->connected && (revoked || !comm->proxy))
        bootstrap_withdraw(comm->bootstrap);
}
