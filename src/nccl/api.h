/* The functions of NCCL 2.28, with Muster's names for its types. See docs/guides/nccl.md. */
#ifndef MUSTER_NCCL_API_H
#define MUSTER_NCCL_API_H

#include "common/nccl_abi.h"

/* After a definition: NCCL also has each function under a second name, for profilers. */
#define ALSO_FOR_PROFILERS(name) \
    extern __typeof__(name) p##name __attribute__((alias(#name), visibility("default")))

#pragma GCC visibility push(default)

nccl_result ncclGetVersion(int *version);
const char *ncclGetErrorString(nccl_result result);
const char *ncclGetLastError(nccl_comm *comm);
void ncclResetDebugInit(void);

nccl_result ncclGetUniqueId(nccl_id *id);
nccl_result ncclCommInitRank(nccl_comm **comm, int ranks, nccl_id id, int rank);
nccl_result ncclCommInitRankConfig(nccl_comm **comm, int ranks, nccl_id id, int rank,
                                   nccl_config *config);
nccl_result ncclCommInitRankScalable(nccl_comm **comm, int ranks, int rank, int id_count,
                                     nccl_id *ids, nccl_config *config);
nccl_result ncclCommInitAll(nccl_comm **comms, int count, const int *devices);
nccl_result ncclCommSplit(nccl_comm *comm, int color, int key, nccl_comm **child,
                          nccl_config *config);
nccl_result ncclCommShrink(nccl_comm *comm, int *excluded, int excluded_count, nccl_comm **child,
                           nccl_config *config, int flags);

nccl_result ncclCommFinalize(nccl_comm *comm);
nccl_result ncclCommDestroy(nccl_comm *comm);
nccl_result ncclCommAbort(nccl_comm *comm);
nccl_result ncclCommRevoke(nccl_comm *comm, int flags);

nccl_result ncclCommGetAsyncError(nccl_comm *comm, nccl_result *result);
nccl_result ncclCommCount(nccl_comm *comm, int *ranks);
nccl_result ncclCommCuDevice(nccl_comm *comm, int *device);
nccl_result ncclCommUserRank(nccl_comm *comm, int *rank);

/* This function came with NCCL 2.29. Programs ask it whether there is a device-side API. */
nccl_result ncclCommQueryProperties(nccl_comm *comm, nccl_properties *properties);

nccl_result ncclMemAlloc(void **memory, size_t bytes);
nccl_result ncclMemFree(void *memory);
nccl_result ncclCommRegister(nccl_comm *comm, void *memory, size_t bytes, void **registration);
nccl_result ncclCommDeregister(nccl_comm *comm, void *registration);
nccl_result ncclCommWindowRegister(nccl_comm *comm, void *memory, size_t bytes,
                                   nccl_window **window, int flags);
nccl_result ncclCommWindowDeregister(nccl_comm *comm, nccl_window *window);

nccl_result ncclRedOpCreatePreMulSum(nccl_op *op, void *scalar, nccl_type type,
                                     nccl_residence residence, nccl_comm *comm);
nccl_result ncclRedOpDestroy(nccl_op op, nccl_comm *comm);

nccl_result ncclAllReduce(const void *input, void *output, size_t count, nccl_type type, nccl_op op,
                          nccl_comm *comm, nccl_stream stream);
nccl_result ncclReduceScatter(const void *input, void *output, size_t count, nccl_type type,
                              nccl_op op, nccl_comm *comm, nccl_stream stream);
nccl_result ncclReduce(const void *input, void *output, size_t count, nccl_type type, nccl_op op,
                       int root, nccl_comm *comm, nccl_stream stream);
nccl_result ncclAllGather(const void *input, void *output, size_t count, nccl_type type,
                          nccl_comm *comm, nccl_stream stream);
nccl_result ncclAlltoAll(const void *input, void *output, size_t count, nccl_type type,
                         nccl_comm *comm, nccl_stream stream);
nccl_result ncclBroadcast(const void *input, void *output, size_t count, nccl_type type, int root,
                          nccl_comm *comm, nccl_stream stream);
nccl_result ncclBcast(void *buffer, size_t count, nccl_type type, int root, nccl_comm *comm,
                      nccl_stream stream);
nccl_result ncclGather(const void *input, void *output, size_t count, nccl_type type, int root,
                       nccl_comm *comm, nccl_stream stream);
nccl_result ncclScatter(const void *input, void *output, size_t count, nccl_type type, int root,
                        nccl_comm *comm, nccl_stream stream);
nccl_result ncclSend(const void *input, size_t count, nccl_type type, int peer, nccl_comm *comm,
                     nccl_stream stream);
nccl_result ncclRecv(void *output, size_t count, nccl_type type, int peer, nccl_comm *comm,
                     nccl_stream stream);

nccl_result ncclGroupStart(void);
nccl_result ncclGroupEnd(void);
nccl_result ncclGroupSimulateEnd(nccl_simulation *simulation);

#pragma GCC visibility pop

#endif
