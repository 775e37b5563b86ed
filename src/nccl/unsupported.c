/*
 * What Muster cannot do: NCCL's device-side API, and the calls that came after 2.28. They are here
 * so that a real NCCL in the same process is never given one of Muster's handles. None reads its
 * arguments, so none declares them.
 */
#include "nccl/api.h"
#include "nccl/group.h"

static void log_no_device_api(const char *call)
{
    last_error_log("%s is not supported: Muster lacks NCCL's device-side API", call);
}

/* It may stand in a group, whose other operations must then not run without it. */
static nccl_result refuse_later_call(const char *call)
{
    last_error_log("%s is not supported: Muster has the interface of NCCL 2.28", call);
    (void)ncclGroupStart();
    return group_leave(NCCL_INVALID_USAGE);
}

#define DEFINE(type, name, value)                          \
    __attribute__((visibility("default"))) type name(void) \
    {                                                      \
        return value;                                      \
    }                                                      \
    ALSO_FOR_PROFILERS(name)

#define DEVICE_API(type, name, failure) DEFINE(type, name, (log_no_device_api(#name), failure))
#define DEVICE_CALL(name) DEVICE_API(nccl_result, name, NCCL_INVALID_USAGE)
#define LATER_CALL(name) DEFINE(nccl_result, name, refuse_later_call(#name))

DEVICE_CALL(ncclDevCommCreate);
DEVICE_CALL(ncclDevCommDestroy);
DEVICE_CALL(ncclGinBarrierCreateRequirement);
DEVICE_CALL(ncclGinInboxA2ACreateRequirement);
DEVICE_CALL(ncclGinOutboxCreateRequirement);
DEVICE_CALL(ncclLLA2ACreateRequirement);
DEVICE_CALL(ncclLsaBarrierCreateRequirement);
DEVICE_CALL(ncclGetLsaDevicePointer);
DEVICE_CALL(ncclGetLsaMultimemDevicePointer);
DEVICE_CALL(ncclGetMultimemDevicePointer);
DEVICE_CALL(ncclGetPeerDevicePointer);
DEVICE_CALL(ncclGetCftDeviceLeInfo);
DEVICE_CALL(ncclGetMultimemDeviceLeInfo);
DEVICE_CALL(ncclGetPeerDeviceLeInfo);

/* These cannot return an error, so they give a team without ranks, or no rank. */
DEVICE_API(nccl_team, ncclTeamWorld, (nccl_team){0});
DEVICE_API(nccl_team, ncclTeamLsa, (nccl_team){0});
DEVICE_API(nccl_team, ncclTeamRail, (nccl_team){0});
DEVICE_API(nccl_team, ncclTeamCft, (nccl_team){0});
DEVICE_API(nccl_team, ncclTeamCftMultimem, (nccl_team){0});
DEVICE_API(int, ncclTeamRankToWorld, -1);
DEVICE_API(int, ncclTeamRankToLsa, -1);

LATER_CALL(ncclAllGatherConfig);
LATER_CALL(ncclAllReduceConfig);
LATER_CALL(ncclAlltoAllConfig);
LATER_CALL(ncclBroadcastConfig);
LATER_CALL(ncclGatherConfig);
LATER_CALL(ncclReduceConfig);
LATER_CALL(ncclReduceScatterConfig);
LATER_CALL(ncclScatterConfig);
LATER_CALL(ncclCommGetUniqueId);
LATER_CALL(ncclCommGrow);
LATER_CALL(ncclCommMemStats);
LATER_CALL(ncclCommResume);
LATER_CALL(ncclCommSuspend);
LATER_CALL(ncclPutSignal);
LATER_CALL(ncclSignal);
LATER_CALL(ncclWaitSignal);
LATER_CALL(ncclWinGetUserPtr);
LATER_CALL(ncclSetEncryption);
