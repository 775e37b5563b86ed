/* Controls of a communicator that muster.h does not have. */
#include "engine/api/comm_control.h"

#include "engine/comm.h"

muster_status comm_control_named_id(const struct local_settings *local, muster_id *id,
                                    muster_error *error)
{
    return bootstrap_create_named_id(local, id, error);
}

muster_status comm_control_shrink_id(muster_comm *comm, int first, muster_id *id,
                                     muster_error *error)
{
    return shrink_take_id(&comm->shrink, first, first == comm->rank, id, error);
}

void comm_control_use_gpu_scalars(muster_comm *comm, bool on_gpu)
{
    comm->dispatch.scalars_on_gpu = on_gpu && comm->device.number != MUSTER_HOST;
}

void comm_control_block_stream_on_failure(muster_comm *comm, bool on)
{
    if (comm && comm->connected)
        executor_status_delay_exit(comm->device.executor->exec_status, on);
}

void comm_control_defer_window_free(muster_window *window)
{
    window_unlink(window);
    window->next = window->comm->windows.deferred;
    window->comm->windows.deferred = window;
}

void comm_control_cancel_group(muster_comm *comm)
{
    if (comm->group.depth > 0 && comm->group.refused == MUSTER_OK)
        comm->group.refused = MUSTER_ABORTED;
}

/* A proxy may still hold data of finished operations, for which other ranks rightly wait. */
void comm_control_withdraw(muster_comm *comm, bool revoked)
{
    if (comm && comm->connected && (revoked || !comm->transports.proxy))
        bootstrap_withdraw(comm->bootstrap);
}

void comm_control_fail(muster_comm *comm, muster_status status, const char *text)
{
    if (comm->async_error.status == MUSTER_OK)
        async_error_raise_nowait(&comm->async_error, status, text);
}

void comm_control_bind_thread(const muster_comm *comm)
{
    (void)binding_apply(&comm->host.binding, NULL);
}
