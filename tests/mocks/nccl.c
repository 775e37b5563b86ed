/*
 * A fake NCCL that moves no data, and writes each call and its arguments in a call log. Its
 * signatures follow NCCL's own header, not src/common/nccl_abi.h, which it is there to check.
 */
#include "tests/mocks/nccl.h"

#include <limits.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct mock_nccl mock_nccl;

typedef struct {
    char internal[128];
} unique_id;

/* Handles are the addresses of their own names, so that the call log can show them. */
static char the_comm[] = "comm";
static char the_child[] = "child";
static char the_registration[] = "registration";
static char the_window[] = "window";

enum { CREATED_OP = 77 };

__attribute__((format(printf, 1, 2))) static int record(const char *format, ...)
{
    const size_t used = strlen(mock_nccl.call_log);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(mock_nccl.call_log + used, sizeof mock_nccl.call_log - used, format, arguments);
    va_end(arguments);
    return mock_nccl.result;
}

int ncclGetVersion(int *version)
{
    *version = mock_nccl.version ? mock_nccl.version : 23203;
    return 0;
}

const char *ncclGetErrorString(int result)
{
    return result == 6 ? "remote process exited" : "unhandled cuda error";
}

const char *ncclGetLastError(const char *comm)
{
    (void)comm;
    return "the last warning";
}

int ncclGetUniqueId(unique_id *id)
{
    *id = (unique_id){"first"};
    memcpy(id->internal + sizeof id->internal - sizeof "last", "last", sizeof "last");
    return mock_nccl.result;
}

int ncclCommInitRank(char **comm, int ranks, unique_id id, int rank)
{
    *comm = the_comm;
    return record("CommInitRank(%d,%s..%s,%d)", ranks, id.internal,
                  id.internal + sizeof id.internal - sizeof "last", rank);
}

/* As in the header of NCCL 2.29. */
typedef struct {
    size_t size;
    unsigned magic, version;
    int blocking, cgaClusterSize, minCTAs, maxCTAs;
    const char *netName;
    int splitShare, trafficClass;
    const char *commName;
    int collnetEnable, CTAPolicy, shrinkShare, nvlsCTAs, nChannelsPerNetPeer, nvlinkCentricSched;
    int graphUsageMode, numRmaCtx;
} comm_config;

/* Shows the fields that are set. */
static int record_config(const comm_config *config)
{
    if (!config)
        return record("NULL)");
    if (config->size != sizeof *config || config->magic != 0xcafebeef || config->version != 22900 ||
        config->netName || config->commName)
        return record("a bad configuration)");
#define FIELD(name) (config->name == INT_MIN ? 0 : record(#name "=%d ", config->name))
    (void)(FIELD(blocking), FIELD(cgaClusterSize), FIELD(minCTAs), FIELD(maxCTAs),
           FIELD(splitShare), FIELD(trafficClass), FIELD(collnetEnable), FIELD(CTAPolicy),
           FIELD(shrinkShare), FIELD(nvlsCTAs), FIELD(nChannelsPerNetPeer),
           FIELD(nvlinkCentricSched), FIELD(graphUsageMode), FIELD(numRmaCtx));
    return record(")");
}

int ncclCommInitRankConfig(char **comm, int ranks, unique_id id, int rank,
                           const comm_config *config)
{
    *comm = the_comm;
    record("CommInitRankConfig(%d,%s..%s,%d,", ranks, id.internal,
           id.internal + sizeof id.internal - sizeof "last", rank);
    return record_config(config);
}

int ncclCommInitRankScalable(char **comm, int ranks, int rank, int id_count, const unique_id *ids,
                             const comm_config *config)
{
    *comm = the_comm;
    record("CommInitRankScalable(%d,%d,%d,%s,", ranks, rank, id_count, ids[id_count - 1].internal);
    return record_config(config);
}

int ncclCommSplit(const char *comm, int color, int key, char **child, const comm_config *config)
{
    *child = the_child;
    record("CommSplit(%s,%d,%d,", comm, color, key);
    return record_config(config);
}

int ncclCommShrink(const char *comm, const int *excluded, int count, char **child,
                   const comm_config *config, int flags)
{
    *child = the_child;
    record("CommShrink(%s,%d..%d,%d,", comm, excluded[0], excluded[count - 1], flags);
    return record_config(config);
}

int ncclCommGetUniqueId(const char *comm, unique_id *id)
{
    *id = (unique_id){"grown"};
    return record("CommGetUniqueId(%s)", comm);
}

int ncclCommGrow(const char *comm, int ranks, const unique_id *id, int rank, char **grown,
                 const comm_config *config)
{
    *grown = the_child;
    record("CommGrow(%s,%d,%s,%d,", comm ? comm : "NULL", ranks, id->internal, rank);
    return record_config(config);
}

int ncclCommFinalize(const char *comm)
{
    return record("CommFinalize(%s)", comm);
}

int ncclCommDestroy(const char *comm)
{
    return record("CommDestroy(%s)", comm);
}

int ncclCommAbort(const char *comm)
{
    return record("CommAbort(%s)", comm);
}

int ncclCommGetAsyncError(const char *comm, int *result)
{
    *result = mock_nccl.later_result;
    return record("CommGetAsyncError(%s)", comm);
}

int ncclMemAlloc(void **memory, size_t bytes)
{
    *memory = strdup("memory");
    return record("MemAlloc(%zu)", bytes);
}

int ncclMemFree(char *memory)
{
    const int result = record("MemFree(%s)", memory);
    free(memory);
    return result;
}

int ncclCommRegister(const char *comm, const char *memory, size_t bytes, void **handle)
{
    *handle = mock_nccl.declines ? NULL : the_registration;
    return record("CommRegister(%s,%s,%zu)", comm, memory, bytes);
}

int ncclCommDeregister(const char *comm, const char *handle)
{
    return record("CommDeregister(%s,%s)", comm, handle);
}

int ncclCommWindowRegister(const char *comm, const char *memory, size_t bytes, char **window,
                           int flags)
{
    *window = mock_nccl.declines ? NULL : the_window;
    return record("CommWindowRegister(%s,%s,%zu,%d)", comm, memory, bytes, flags);
}

int ncclCommWindowDeregister(const char *comm, const char *window)
{
    return record("CommWindowDeregister(%s,%s)", comm, window);
}

int ncclRedOpCreatePreMulSum(int *op, const uint16_t *scalar, int type, int residence,
                             const char *comm)
{
    *op = CREATED_OP;
    return record("RedOpCreatePreMulSum(%#x,%d,%d,%s)", *scalar, type, residence, comm);
}

int ncclRedOpDestroy(int op, const char *comm)
{
    return record("RedOpDestroy(%d,%s)", op, comm);
}

int ncclAllReduce(const char *input, const char *output, size_t count, int type, int op,
                  const char *comm, const char *stream)
{
    return record("AllReduce(%s,%s,%zu,%d,%d,%s,%s)", input, output, count, type, op, comm, stream);
}

int ncclReduceScatter(const char *input, const char *output, size_t count, int type, int op,
                      const char *comm, const char *stream)
{
    return record("ReduceScatter(%s,%s,%zu,%d,%d,%s,%s)", input, output, count, type, op, comm,
                  stream);
}

int ncclReduce(const char *input, const char *output, size_t count, int type, int op, int root,
               const char *comm, const char *stream)
{
    return record("Reduce(%s,%s,%zu,%d,%d,%d,%s,%s)", input, output, count, type, op, root, comm,
                  stream);
}

int ncclAllGather(const char *input, const char *output, size_t count, int type, const char *comm,
                  const char *stream)
{
    return record("AllGather(%s,%s,%zu,%d,%s,%s)", input, output, count, type, comm, stream);
}

int ncclAlltoAll(const char *input, const char *output, size_t count, int type, const char *comm,
                 const char *stream)
{
    return record("AlltoAll(%s,%s,%zu,%d,%s,%s)", input, output, count, type, comm, stream);
}

int ncclBroadcast(const char *input, const char *output, size_t count, int type, int root,
                  const char *comm, const char *stream)
{
    return record("Broadcast(%s,%s,%zu,%d,%d,%s,%s)", input, output, count, type, root, comm,
                  stream);
}

int ncclGather(const char *input, const char *output, size_t count, int type, int root,
               const char *comm, const char *stream)
{
    return record("Gather(%s,%s,%zu,%d,%d,%s,%s)", input, output, count, type, root, comm, stream);
}

int ncclScatter(const char *input, const char *output, size_t count, int type, int root,
                const char *comm, const char *stream)
{
    return record("Scatter(%s,%s,%zu,%d,%d,%s,%s)", input, output, count, type, root, comm, stream);
}

int ncclSend(const char *input, size_t count, int type, int peer, const char *comm,
             const char *stream)
{
    return record("Send(%s,%zu,%d,%d,%s,%s)", input, count, type, peer, comm, stream);
}

int ncclRecv(const char *output, size_t count, int type, int peer, const char *comm,
             const char *stream)
{
    return record("Recv(%s,%zu,%d,%d,%s,%s)", output, count, type, peer, comm, stream);
}

int ncclGroupStart(void)
{
    return record("GroupStart()");
}

int ncclGroupEnd(void)
{
    return record("GroupEnd()");
}
