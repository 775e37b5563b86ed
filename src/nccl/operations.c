/* Collectives, sends and receives. */
#include "common/types.h"
#include "engine/api/comm_control.h"
#include "nccl/api.h"
#include "nccl/group.h"
#include "nccl/premulsum.h"

enum { SEND = OPERATION_P2P, RECEIVE };

struct nccl_call {
    const char *name;
    int operation; /* enum operation, SEND or RECEIVE */
    const void *input;
    void *output;
    size_t count;
    nccl_type type;
    void *stream;
    nccl_op op;
    int other; /* the root, or the peer */
};

static muster_status start(muster_comm *engine, const struct nccl_call *call, const void *scalar)
{
    const void *input = call->input;
    void *output = call->output, *stream = call->stream;
    const muster_type type = (muster_type)call->type;
    const muster_op op = scalar ? MUSTER_MULSUM : (muster_op)call->op;
    const size_t count = call->count, bytes = count * type_size(type);
    switch (call->operation) {
    case OPERATION_ALL_REDUCE:
        return muster_all_reduce(engine, input, output, count, type, op, scalar, stream);
    case OPERATION_REDUCE_SCATTER:
        return muster_reduce_scatter(engine, input, output, count, type, op, scalar, stream);
    case OPERATION_REDUCE:
        return muster_reduce(engine, input, output, count, type, op, scalar, call->other, stream);
    case OPERATION_ALL_GATHER:
        return muster_all_gather(engine, input, output, bytes, stream);
    case OPERATION_ALLTOALL:
        return muster_alltoall(engine, input, output, bytes, stream);
    case OPERATION_BROADCAST:
        return muster_broadcast(engine, input, output, bytes, call->other, stream);
    case OPERATION_GATHER:
        return muster_gather(engine, input, output, bytes, call->other, stream);
    case OPERATION_SCATTER:
        return muster_scatter(engine, input, output, bytes, call->other, stream);
    case SEND:
        return muster_send(engine, input, bytes, call->other, stream);
    default:
        return muster_recv(engine, output, bytes, call->other, stream);
    }
}

static nccl_result add(nccl_comm *comm, struct nccl_call *call)
{
    TRY_NCCL(group_enter(comm, &call->stream, call->name));
    if (call->type < 0 || call->type >= TYPE_COUNT)
        return FAIL_NCCL(NCCL_INVALID_ARGUMENT, "%s: %d is no type", call->name, call->type);
    if (call->count > SIZE_MAX / sizeof(uint64_t))
        return FAIL_NCCL(NCCL_INVALID_ARGUMENT, "%s: no memory holds %zu elements", call->name,
                         call->count);
    struct premulsum premulsum = {0};
    const void *scalar = NULL;
    if (call->op < 0 || call->op >= NCCL_BUILT_IN_OPS) {
        TRY_NCCL(premulsum_find(comm, call->op, call->type, &premulsum, call->name));
        comm_control_use_gpu_scalars(comm->engine, premulsum.on_gpu);
        scalar = premulsum.on_gpu ? premulsum.on_gpu : &premulsum.value;
    }
    return comm_state_result(comm, start(comm->engine, call, scalar), call->name);
}

static nccl_result run(nccl_comm *comm, struct nccl_call call)
{
    return group_leave(add(comm, &call));
}

nccl_result ncclAllReduce(const void *input, void *output, size_t count, nccl_type type, nccl_op op,
                          nccl_comm *comm, nccl_stream stream)
{
    return run(comm, (struct nccl_call){__func__, OPERATION_ALL_REDUCE, input, output, count, type,
                                        stream, .op = op});
}
ALSO_FOR_PROFILERS(ncclAllReduce);

nccl_result ncclReduceScatter(const void *input, void *output, size_t count, nccl_type type,
                              nccl_op op, nccl_comm *comm, nccl_stream stream)
{
    return run(comm, (struct nccl_call){__func__, OPERATION_REDUCE_SCATTER, input, output, count,
                                        type, stream, .op = op});
}
ALSO_FOR_PROFILERS(ncclReduceScatter);

nccl_result ncclReduce(const void *input, void *output, size_t count, nccl_type type, nccl_op op,
                       int root, nccl_comm *comm, nccl_stream stream)
{
    return run(comm, (struct nccl_call){__func__, OPERATION_REDUCE, input, output, count, type,
                                        stream, op, root});
}
ALSO_FOR_PROFILERS(ncclReduce);

nccl_result ncclAllGather(const void *input, void *output, size_t count, nccl_type type,
                          nccl_comm *comm, nccl_stream stream)
{
    return run(comm, (struct nccl_call){__func__, OPERATION_ALL_GATHER, input, output, count, type,
                                        .stream = stream});
}
ALSO_FOR_PROFILERS(ncclAllGather);

nccl_result ncclAlltoAll(const void *input, void *output, size_t count, nccl_type type,
                         nccl_comm *comm, nccl_stream stream)
{
    return run(comm, (struct nccl_call){__func__, OPERATION_ALLTOALL, input, output, count, type,
                                        .stream = stream});
}
ALSO_FOR_PROFILERS(ncclAlltoAll);

nccl_result ncclBroadcast(const void *input, void *output, size_t count, nccl_type type, int root,
                          nccl_comm *comm, nccl_stream stream)
{
    return run(comm, (struct nccl_call){__func__, OPERATION_BROADCAST, input, output, count, type,
                                        stream, .other = root});
}
ALSO_FOR_PROFILERS(ncclBroadcast);

nccl_result ncclBcast(void *buffer, size_t count, nccl_type type, int root, nccl_comm *comm,
                      nccl_stream stream)
{
    return run(comm, (struct nccl_call){__func__, OPERATION_BROADCAST, buffer, buffer, count, type,
                                        stream, .other = root});
}
ALSO_FOR_PROFILERS(ncclBcast);

nccl_result ncclGather(const void *input, void *output, size_t count, nccl_type type, int root,
                       nccl_comm *comm, nccl_stream stream)
{
    return run(comm, (struct nccl_call){__func__, OPERATION_GATHER, input, output, count, type,
                                        stream, .other = root});
}
ALSO_FOR_PROFILERS(ncclGather);

nccl_result ncclScatter(const void *input, void *output, size_t count, nccl_type type, int root,
                        nccl_comm *comm, nccl_stream stream)
{
    return run(comm, (struct nccl_call){__func__, OPERATION_SCATTER, input, output, count, type,
                                        stream, .other = root});
}
ALSO_FOR_PROFILERS(ncclScatter);

nccl_result ncclSend(const void *input, size_t count, nccl_type type, int peer, nccl_comm *comm,
                     nccl_stream stream)
{
    return run(comm,
               (struct nccl_call){__func__, SEND, input, NULL, count, type, stream, .other = peer});
}
ALSO_FOR_PROFILERS(ncclSend);

nccl_result ncclRecv(void *output, size_t count, nccl_type type, int peer, nccl_comm *comm,
                     nccl_stream stream)
{
    return run(comm, (struct nccl_call){__func__, RECEIVE, NULL, output, count, type, stream,
                                        .other = peer});
}
ALSO_FOR_PROFILERS(ncclRecv);
