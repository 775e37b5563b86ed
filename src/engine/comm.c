/* A communicator's state: its rank, its status, and whether it can take a call. */
#include "engine/comm.h"

#include "common/clock.h"
#include "common/error.h"

int muster_comm_rank(const muster_comm *comm)
{
    return comm && comm->connected ? comm->rank : -1;
}

int muster_comm_ranks(const muster_comm *comm)
{
    return comm && comm->connected ? comm->ranks : -1;
}

muster_status muster_comm_status(muster_comm *comm)
{
    if (!comm)
        return MUSTER_INVALID;

    /* Before the communicator is connected, a stall belongs to a self-test, which handles it. */
    if (comm->async_error.status != MUSTER_OK || !comm->connected)
        return comm->async_error.status;
    const struct stall *stall = executor_status_stall(comm->device.executor->exec_status);
    if (!stall)
        return MUSTER_OK;
    if (stall->mismatch && comm->recorder.monitor && comm->ranks > 2)
        clock_sleep(MONITOR_ARRIVAL_NS);
    muster_error error;
    const muster_status status = async_error_from_stall(stall, comm->timeout_ns, &error);
    return async_error_raise(&comm->async_error, status, error.text);
}

muster_status comm_check_ready(muster_comm *comm)
{
    if (!comm)
        return MUSTER_INVALID;
    TRY(muster_comm_status(comm));
    if (comm->job.running)
        return FAIL(&comm->last_error, MUSTER_INVALID, "call %s first",
                    comm->connected ? "muster_window_end" : "muster_comm_end");
    if (comm->split.child_connecting)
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

muster_status comm_copy(const muster_comm *comm, void *to, const void *from, size_t bytes,
                        muster_error *error)
{
    TRY(comm->device.ops->copy(to, from, bytes, comm->device.stream, error));
    return device_wait(comm->device.ops, comm->device.stream, comm->timeout_ns, error);
}

muster_status comm_add_roots(muster_comm *comm, int first, int last, muster_error *error)
{
    const struct rank_device *device = &comm->device;
    TRY(plan_store_add_roots(&comm->plans, first, last, error));
    void *before = NULL;
    muster_status status =
        device_enter(device->ops, device->number, device->context, &before, error);
    const int capture_mode = device->ops->ignore_captures();
    if (status == MUSTER_OK)
        status =
            plan_store_upload(&comm->plans, device->ops, device->stream, comm->timeout_ns, error);
    device->ops->heed_captures(capture_mode);
    device->ops->restore(before);
    return status;
}
