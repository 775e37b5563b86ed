/*
 * Connecting by an id that only names NCCL_COMM_ID's host and port. The ranks meet there to get an
 * ordinary id from rank 0. That frees the port for the next communicator, as NCCL does.
 */
#include "common/error.h"
#include "engine/comm.h"

muster_status comm_id_resolve(muster_comm *comm, const struct bootstrap_config *config,
                              muster_error *error)
{
    if (!bootstrap_id_is_named(&comm->id))
        return MUSTER_OK;
    struct bootstrap *meeting = NULL;
    TRY(bootstrap_join_named(&meeting, &comm->id, config, &comm->async_error.status, error));
    async_error_bind(&comm->async_error, meeting, NULL);

    /* Only when all have come, since an id expires. */
    muster_status status = bootstrap_barrier(meeting, error);
    if (status == MUSTER_OK && comm->rank == 0)
        status = bootstrap_listen_with(&comm->local, false, &comm->id, error);
    if (status == MUSTER_OK)
        status = bootstrap_broadcast(meeting, 0, true, &comm->id, sizeof comm->id, error);
    if (status != MUSTER_OK)
        async_error_raise(&comm->async_error, status, error->text);
    async_error_unbind(&comm->async_error);
    bootstrap_leave(meeting);
    return status;
}
