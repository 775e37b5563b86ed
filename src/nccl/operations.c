/* Collectives, sends and receives, and the operators that a program creates for them. */
#include <stdlib.h>
#include <string.h>

#include "common/types.h"
#include "engine/api/comm_control.h"
#include "nccl/api.h"
#include "nccl/group.h"

/* ---- PreMulSum. The numbers of a communicator's own operators follow the built-in ones. */

/* With the lock. */
static struct premulsum *entry_of(const nccl_comm *comm, nccl_op op)
{
    const size_t index = (size_t)op - NCCL_BUILT_IN_OPS;
    return index < comm->premulsum_count && comm->premulsums[index].in_use
               ? &comm->premulsums[index]
               : NULL;
}

static nccl_result find_premulsum(nccl_comm *comm, nccl_op op, nccl_type type,
                                  struct premulsum *found, const char *call)
{
    pthread_mutex_lock(&comm->lock);
    const struct premulsum *entry = entry_of(comm, op);
    *found = entry ? *entry : (struct premulsum){0};
    pthread_mutex_unlock(&comm->lock);
    if (!found->in_use)
        return FAIL_NCCL(NCCL_INVALID_ARGUMENT, "%s: %d is no operator of this communicator", call,
                         op);
    if (found->type != type)
        return FAIL_NCCL(NCCL_INVALID_ARGUMENT, "%s: the operator was made for %s, not %s", call,
                         type_names[found->type], type_names[type]);
    return NCCL_SUCCESS;
}

/* With the lock. */
static bool add_entry(nccl_comm *comm, struct premulsum premulsum, nccl_op *op)
{
    size_t index = 0;
    while (index < comm->premulsum_count && comm->premulsums[index].in_use)
        index++;
    if (index == comm->premulsum_count) {
        struct premulsum *table = reallocarray(comm->premulsums, index + 1, sizeof *table);
        if (!table)
            return false;
        comm->premulsums = table;
        comm->premulsum_count++;
    }
    comm->premulsums[index] = premulsum;
    *op = (nccl_op)(NCCL_BUILT_IN_OPS + index);
    return true;
}

nccl_result ncclRedOpCreatePreMulSum(nccl_op *op, void *scalar, nccl_type type,
                                     nccl_residence residence, nccl_comm *comm)
{
    TRY_NCCL(comm_state_check(comm, __func__));
    if (!op || !scalar)
        return FAIL_NCCL(NCCL_INVALID_ARGUMENT, "%s was given NULL", __func__);
    if (type < 0 || type >= TYPE_COUNT)
        return FAIL_NCCL(NCCL_INVALID_ARGUMENT, "%s: %d is no type", __func__, type);
    struct premulsum premulsum = {.in_use = true, .type = type};
    if (residence == NCCL_SCALAR_DEVICE)
        premulsum.on_gpu = scalar;
    else if (residence == NCCL_SCALAR_HOST_IMMEDIATE)
        memcpy(&premulsum.value, scalar, type_size((muster_type)type));
    else
        return FAIL_NCCL(NCCL_INVALID_ARGUMENT, "%s: %d is no residence", __func__, residence);
    pthread_mutex_lock(&comm->lock);
    const bool added = add_entry(comm, premulsum, op);
    pthread_mutex_unlock(&comm->lock);
    return added ? NCCL_SUCCESS : FAIL_NCCL(NCCL_SYSTEM_ERROR, "%s: out of memory", __func__);
}
ALSO_FOR_PROFILERS(ncclRedOpCreatePreMulSum);

nccl_result ncclRedOpDestroy(nccl_op op, nccl_comm *comm)
{
    TRY_NCCL(comm_state_check(comm, __func__));
    pthread_mutex_lock(&comm->lock);
    struct premulsum *entry = entry_of(comm, op);
    const bool known = entry || comm->stage == STAGE_EXITING;
    if (entry)
        entry->in_use = false;
    pthread_mutex_unlock(&comm->lock);
    return known ? NCCL_SUCCESS
                 : FAIL_NCCL(NCCL_INVALID_ARGUMENT, "%s: %d is no operator that was created here",
                             __func__, op);
}
ALSO_FOR_PROFILERS(ncclRedOpDestroy);

/* ---- Operations */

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
        TRY_NCCL(find_premulsum(comm, call->op, call->type, &premulsum, call->name));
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
