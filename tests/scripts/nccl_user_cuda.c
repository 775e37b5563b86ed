/* A program for the real NCCL. It compiles only if Muster's declarations agree with nccl.h. */
#if __has_include(<nccl.h>)
#include <nccl.h>
#include <stdio.h>

#include "common/nccl_abi.h"
#include "muster.h"

#define SAME(ours, theirs) _Static_assert((long long)(ours) == (long long)(theirs), #ours)
#define SAME_SIZE(ours, theirs) SAME(sizeof(ours), sizeof(theirs))
#define SAME_FIELD(ours, theirs)                                       \
    SAME(offsetof(nccl_config, ours), offsetof(ncclConfig_t, theirs)); \
    SAME_SIZE((nccl_config){0}.ours, (ncclConfig_t){0}.theirs)

SAME(NCCL_SUCCESS, ncclSuccess);
SAME(NCCL_CUDA_ERROR, ncclUnhandledCudaError);
SAME(NCCL_SYSTEM_ERROR, ncclSystemError);
SAME(NCCL_INTERNAL_ERROR, ncclInternalError);
SAME(NCCL_INVALID_ARGUMENT, ncclInvalidArgument);
SAME(NCCL_INVALID_USAGE, ncclInvalidUsage);
SAME(NCCL_REMOTE_ERROR, ncclRemoteError);
SAME(NCCL_IN_PROGRESS, ncclInProgress);
SAME(NCCL_BUILT_IN_OPS, ncclNumOps);
SAME(NCCL_SCALAR_DEVICE, ncclScalarDevice);
SAME(NCCL_SCALAR_HOST_IMMEDIATE, ncclScalarHostImmediate);
SAME(MUSTER_INT8, ncclInt8);
SAME(MUSTER_UINT8, ncclUint8);
SAME(MUSTER_INT32, ncclInt32);
SAME(MUSTER_UINT32, ncclUint32);
SAME(MUSTER_INT64, ncclInt64);
SAME(MUSTER_UINT64, ncclUint64);
SAME(MUSTER_HALF, ncclHalf);
SAME(MUSTER_FLOAT, ncclFloat);
SAME(MUSTER_DOUBLE, ncclDouble);
SAME(MUSTER_BFLOAT16, ncclBfloat16);
SAME(MUSTER_F8E4M3, ncclFloat8e4m3);
SAME(MUSTER_F8E5M2, ncclFloat8e5m2);
SAME(MUSTER_SUM, ncclSum);
SAME(MUSTER_PROD, ncclProd);
SAME(MUSTER_MAX, ncclMax);
SAME(MUSTER_MIN, ncclMin);
SAME(MUSTER_AVG, ncclAvg);
SAME(NCCL_UNSET, NCCL_CONFIG_UNDEF_INT);
SAME(NCCL_NO_COLOR, NCCL_SPLIT_NOCOLOR);
SAME(NCCL_SHRINK_ABORTS, NCCL_SHRINK_ABORT);
SAME(NCCL_WINDOW_SYMMETRIC, NCCL_WIN_COLL_SYMMETRIC);
SAME_SIZE(nccl_result, ncclResult_t);
SAME_SIZE(nccl_type, ncclDataType_t);
SAME_SIZE(nccl_op, ncclRedOp_t);
SAME_SIZE(nccl_residence, ncclScalarResidence_t);
SAME_SIZE(nccl_id, ncclUniqueId);
SAME_FIELD(size, size);
SAME_FIELD(magic, magic);
SAME_FIELD(version, version);
SAME_FIELD(blocking, blocking);
SAME_FIELD(min_ctas, minCTAs);
SAME_FIELD(max_ctas, maxCTAs);

/* In NCCL's own types, each of Muster's prototypes must repeat one of nccl.h. */
#define nccl_result ncclResult_t
#define nccl_type ncclDataType_t
#define nccl_op ncclRedOp_t
#define nccl_residence ncclScalarResidence_t
#define nccl_id ncclUniqueId
#define nccl_config ncclConfig_t
#define nccl_simulation ncclSimInfo_t
#define nccl_stream cudaStream_t
#define nccl_comm struct ncclComm
#define nccl_window struct ncclWindow_vidmem
#include "nccl/api.h"

ncclResult_t ncclDevCommCreate(ncclComm_t comm, const void *requirements, void *made);

int main(void)
{
    const ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclComm_t comms[2];
    float values[2] = {1, 2};
    if (config.magic != NCCL_CONFIG_MAGIC || ncclCommInitAll(comms, 2, NULL) != ncclSuccess)
        return 1;
    ncclGroupStart();
    for (int rank = 0; rank < 2; rank++)
        ncclAllReduce(&values[rank], &values[rank], 1, ncclFloat, ncclSum, comms[rank], NULL);
    if (ncclGroupEnd() != ncclSuccess || ncclDevCommCreate(comms[0], NULL, NULL) == ncclSuccess)
        return 1;
    printf("sums: %g %g\n%s\n", values[0], values[1], ncclGetLastError(NULL));
    return 0;
}
#endif
