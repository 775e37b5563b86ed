/* The calls that end communicators. */
#include "engine/api/comm_control.h"
#include "nccl/api.h"
#include "nccl/group.h"

static nccl_result finalize(struct group_job *job)
{
    nccl_comm *comm = job->comms[0];
    if (comm_state_stage(comm) == STAGE_EXITING)
        return NCCL_SUCCESS;
    TRY_NCCL(comm_state_check_open(comm, job->call));
    return comm_state_fail(comm, comm_state_finalize(comm, job->call));
}

nccl_result ncclCommFinalize(nccl_comm *comm)
{
    if (!comm)
        return NCCL_SUCCESS;
    TRY_NCCL(comm_state_check(comm, __func__));
    const struct group_job job = {
        __func__, {comm}, NULL, finalize, .may_run_async = !comm->options.blocking};
    return group_add_job(&job, sizeof job);
}
ALSO_FOR_PROFILERS(ncclCommFinalize);

/* A failure that the program has not yet seen is logged, but the communicator is still closed. */
static nccl_result destroy(struct group_job *job)
{
    nccl_comm *comm = job->comms[0];
    if (comm_state_stage(comm) == STAGE_OPEN)
        (void)comm_state_finalize(comm, job->call);
    comm_state_close(comm, STAGE_CLOSED);
    return NCCL_SUCCESS;
}

nccl_result ncclCommDestroy(nccl_comm *comm)
{
    if (!comm)
        return NCCL_SUCCESS;
    TRY_NCCL(comm_state_check(comm, __func__));
    const struct group_job job = {__func__, {comm}, .end = destroy};
    return group_add_job(&job, sizeof job);
}
ALSO_FOR_PROFILERS(ncclCommDestroy);

/* A group interrupts all its communicators before it frees any, which waits for all kernels. */
nccl_result ncclCommAbort(nccl_comm *comm)
{
    if (!comm)
        return NCCL_SUCCESS;
    TRY_NCCL(comm_state_check(comm, __func__));
    comm_state_interrupt(comm, __func__);
    const struct group_job job = {__func__, {comm}, .end = destroy};
    return group_add_job(&job, sizeof job);
}
ALSO_FOR_PROFILERS(ncclCommAbort);

static nccl_result finish_revoke(struct group_job *job)
{
    nccl_comm *comm = job->comms[0];
    const nccl_result result = comm_state_fail(comm, comm_state_wait_idle(comm, job->call));
    comm_control_withdraw(comm->engine, true);
    return result;
}

nccl_result ncclCommRevoke(nccl_comm *comm, int flags)
{
    TRY_NCCL(comm_state_check(comm, __func__));
    if (flags != 0)
        return FAIL_NCCL(NCCL_INVALID_ARGUMENT, "%s: the flags %#x are unknown", __func__, flags);
    comm_state_interrupt(comm, __func__);
    const struct group_job job = {
        __func__, {comm}, NULL, finish_revoke, .may_run_async = !comm->options.blocking};
    return group_add_job(&job, sizeof job);
}
ALSO_FOR_PROFILERS(ncclCommRevoke);
