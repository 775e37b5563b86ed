/* The calls that end communicators. */
#include "engine/api/internal.h"
#include "nccl/api.h"
#include "nccl/group.h"

static nccl_result finalize(struct errand *errand)
{
    nccl_comm *comm = errand->comms[0];
    if (handle_stage(comm) == STAGE_RETIRED)
        return NCCL_SUCCESS;
    TRY_NCCL(handle_usable(comm, errand->call));
    return handle_fail(comm, handle_finalize(comm, errand->call));
}

nccl_result ncclCommFinalize(nccl_comm *comm)
{
    if (!comm)
        return NCCL_SUCCESS;
    TRY_NCCL(handle_check(comm, __func__));
    const struct errand errand = {
        __func__, {comm}, NULL, finalize, .may_run_behind = !comm->wishes.blocking};
    return group_add_errand(&errand, sizeof errand);
}
ALSO_FOR_PROFILERS(ncclCommFinalize);

/* A failure that the program had not yet seen is logged, but the handle is gone all the same. */
static nccl_result destroy(struct errand *errand)
{
    nccl_comm *comm = errand->comms[0];
    if (handle_stage(comm) == STAGE_OPEN)
        (void)handle_finalize(comm, errand->call);
    handle_close(comm, STAGE_CLOSED);
    return NCCL_SUCCESS;
}

nccl_result ncclCommDestroy(nccl_comm *comm)
{
    if (!comm)
        return NCCL_SUCCESS;
    TRY_NCCL(handle_check(comm, __func__));
    const struct errand errand = {__func__, {comm}, .end = destroy};
    return group_add_errand(&errand, sizeof errand);
}
ALSO_FOR_PROFILERS(ncclCommDestroy);

/* In a group, all are interrupted before any is freed, which waits for every kernel on its GPU. */
nccl_result ncclCommAbort(nccl_comm *comm)
{
    if (!comm)
        return NCCL_SUCCESS;
    TRY_NCCL(handle_check(comm, __func__));
    handle_interrupt(comm, __func__);
    const struct errand errand = {__func__, {comm}, .end = destroy};
    return group_add_errand(&errand, sizeof errand);
}
ALSO_FOR_PROFILERS(ncclCommAbort);

static nccl_result settle(struct errand *errand)
{
    nccl_comm *comm = errand->comms[0];
    const nccl_result result = handle_fail(comm, handle_settle(comm, errand->call));
    extras_withdraw(comm->engine, true);
    return result;
}

nccl_result ncclCommRevoke(nccl_comm *comm, int flags)
{
    TRY_NCCL(handle_check(comm, __func__));
    if (flags != 0)
        return REFUSE(NCCL_INVALID_ARGUMENT, "%s: the flags %#x are unknown", __func__, flags);
    handle_interrupt(comm, __func__);
    const struct errand errand = {
        __func__, {comm}, NULL, settle, .may_run_behind = !comm->wishes.blocking};
    return group_add_errand(&errand, sizeof errand);
}
ALSO_FOR_PROFILERS(ncclCommRevoke);
