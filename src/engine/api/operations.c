/* The operations of the public API: check the arguments, choose a method, and add to the group. */
#include <string.h>

#include "common/error.h"
#include "common/types.h"
#include "engine/comm.h"

#define MAX_BUFFER_BYTES (UINT64_C(1) << 55)

/* One of this rank's buffers, and the range of the collective's data that it holds. */
struct user_buffer {
    uintptr_t address;
    struct buffer_range held;
};

static muster_status check_call(const struct collective_call *call, int ranks, muster_error *error)
{
    if ((unsigned)call->type >= TYPE_COUNT)
        return FAIL(error, MUSTER_INVALID, "%d is not a muster_type", (int)call->type);
    if ((unsigned)call->op >= OP_COUNT)
        return FAIL(error, MUSTER_INVALID, "%d is not a muster_op", (int)call->op);
    if (call->op == MUSTER_MULSUM && !call->scalar)
        return FAIL(error, MUSTER_INVALID, "mulsum needs a scalar");
    if (call->root < 0 || call->root >= ranks)
        return FAIL(error, MUSTER_INVALID, "there is no root %d among %d ranks", call->root, ranks);
    if (call->count > MAX_BUFFER_BYTES / sizeof(uint64_t) / (uint64_t)ranks)
        return FAIL(error, MUSTER_INVALID, "no memory holds %zu elements", call->count);
    return MUSTER_OK;
}

static uintptr_t start_of_whole(struct user_buffer buffer)
{
    return buffer.address - buffer.held.start;
}

static muster_status check_buffers(struct user_buffer input, struct user_buffer output,
                                   muster_type type, muster_error *error)
{
    if (!input.address || !output.address)
        return FAIL(error, MUSTER_INVALID, "the %s is NULL",
                    input.address    ? "output"
                    : output.address ? "input"
                                     : "buffer");
    if ((input.address | output.address) & (type_size(type) - 1))
        return FAIL(error, MUSTER_INVALID, "buffers of %s must be aligned to %zu bytes",
                    type_names[type], type_size(type));
    if (start_of_whole(input) != start_of_whole(output) &&
        input.address < output.address + output.held.bytes &&
        output.address < input.address + input.held.bytes)
        return FAIL(error, MUSTER_INVALID,
                    "the input and the output overlap, but are not in place");
    return MUSTER_OK;
}

/* If NCCL_ALGO leaves only NVLS, the reason for its absence may be a fault of the hardware. */
static muster_status explain_no_method(muster_comm *comm, const struct work *work)
{
    const struct nvls *nvls = &comm->nvls;
    const char *reason = nvls->note.text;
    if (comm->methods.multicast || !*reason ||
        !selection_names_nvls(&comm->methods.algorithms, work->operation))
        return select_algorithm_explain_none(&comm->methods, work, &comm->last_error);
    return FAIL(&comm->last_error, nvls->degraded ? MUSTER_DEVICE : MUSTER_INVALID,
                "NCCL_ALGO leaves %s only NVLS. %s", operation_names[work->operation], reason);
}

/* The other ranks will wait for this rank, so a failure here fails the whole job. */
static muster_status add_root(muster_comm *comm, int root)
{
    muster_error error;
    const muster_status status = comm_add_roots(comm, root, root, &error);
    return status == MUSTER_OK ? status : async_error_raise(&comm->async_error, status, error.text);
}

static muster_status add_collective(muster_comm *comm, const struct collective_call *call)
{
    TRY(check_call(call, comm->ranks, &comm->last_error));
    if (call->count == 0) {
        comm->group.empty_calls++;
        return MUSTER_OK;
    }
    const struct collective_buffers buffers = collective_buffers(call->operation);
    const uint64_t whole =
        call->count * type_size(call->type) * (buffers.is_sharded ? comm->ranks : 1);
    struct user_buffer input = {
        (uintptr_t)call->input,
        collective_buffer_range(buffers.input, whole, comm->rank, comm->ranks, call->root)};
    struct user_buffer output = {
        (uintptr_t)call->output,
        collective_buffer_range(buffers.output, whole, comm->rank, comm->ranks, call->root)};

    /* No plan touches a buffer that this rank lacks, so it must not count against zero-copy. */
    if (input.held.bytes == 0)
        input = output;
    if (output.held.bytes == 0)
        output = input;
    TRY(check_buffers(input, output, call->type, &comm->last_error));

    struct group *group = &comm->group;
    struct method_cache *cache = &comm->dispatch.cache;
    if (!plan_store_has_root(&comm->plans, call->root) && !comm->methods.as_p2p[call->operation])
        TRY(add_root(comm, call->root));
    method_cache_update(cache, &comm->methods, window_any_mapped(&comm->windows), call, whole);
    if (!cache->names.staged)
        return explain_no_method(comm, &cache->work);
    TRY(group_add_work(group, &cache->work, call->stream, &comm->last_error));
    struct work *work = &group->works[group->work_count - 1];
    work->input = (const char *)start_of_whole(input);
    work->output = (char *)start_of_whole(output);
    work->scalar_is_address = call->op == MUSTER_MULSUM && comm->dispatch.scalars_on_gpu;
    if (work->scalar_is_address)
        work->scalar_address = (uintptr_t)call->scalar;
    else if (call->op == MUSTER_MULSUM)
        memcpy(&work->scalar, call->scalar, type_size(work->type));
    window_fill_work(work, window_find(&comm->windows, (void *)input.address, input.held.bytes),
                     window_find(&comm->windows, (void *)output.address, output.held.bytes));
    comm->dispatch.last_method = select_algorithm_name_for(cache->names, work);
    comm->dispatch.last_channels = work->channels;
    work->method = call_log_method(&comm->recorder.call_log, comm->dispatch.last_method);
    return MUSTER_OK;
}

/* Ends the group that an operation opened for itself. */
static muster_status end_own_group(muster_comm *comm, muster_status status)
{
    if (comm->group.refused == MUSTER_OK)
        comm->group.refused = status;
    const muster_status ended = muster_group_end(&comm, 1);
    return status != MUSTER_OK ? status : ended;
}

static muster_status run_collective(muster_comm *comm, const struct collective_call *call)
{
    TRY(muster_group_begin(comm));
    return end_own_group(comm, add_collective(comm, call));
}

muster_status muster_all_reduce(muster_comm *comm, const void *input, void *output, size_t count,
                                muster_type type, muster_op op, const void *scalar, void *stream)
{
    return run_collective(comm, &(struct collective_call){OPERATION_ALL_REDUCE, input, output,
                                                          count, stream, 0, type, op, scalar});
}

muster_status muster_reduce_scatter(muster_comm *comm, const void *input, void *output,
                                    size_t count, muster_type type, muster_op op,
                                    const void *scalar, void *stream)
{
    return run_collective(comm, &(struct collective_call){OPERATION_REDUCE_SCATTER, input, output,
                                                          count, stream, 0, type, op, scalar});
}

muster_status muster_reduce(muster_comm *comm, const void *input, void *output, size_t count,
                            muster_type type, muster_op op, const void *scalar, int root,
                            void *stream)
{
    return run_collective(comm, &(struct collective_call){OPERATION_REDUCE, input, output, count,
                                                          stream, root, type, op, scalar});
}

muster_status muster_all_gather(muster_comm *comm, const void *input, void *output, size_t bytes,
                                void *stream)
{
    return run_collective(comm, &(struct collective_call){OPERATION_ALL_GATHER, input, output,
                                                          bytes, stream, .root = 0});
}

muster_status muster_alltoall(muster_comm *comm, const void *input, void *output, size_t bytes,
                              void *stream)
{
    return run_collective(comm, &(struct collective_call){OPERATION_ALLTOALL, input, output, bytes,
                                                          stream, .root = 0});
}

muster_status muster_broadcast(muster_comm *comm, const void *input, void *output, size_t bytes,
                               int root, void *stream)
{
    return run_collective(comm, &(struct collective_call){OPERATION_BROADCAST, input, output, bytes,
                                                          stream, .root = root});
}

muster_status muster_gather(muster_comm *comm, const void *input, void *output, size_t bytes,
                            int root, void *stream)
{
    return run_collective(comm, &(struct collective_call){OPERATION_GATHER, input, output, bytes,
                                                          stream, .root = root});
}

muster_status muster_scatter(muster_comm *comm, const void *input, void *output, size_t bytes,
                             int root, void *stream)
{
    return run_collective(comm, &(struct collective_call){OPERATION_SCATTER, input, output, bytes,
                                                          stream, .root = root});
}

static muster_status add_p2p_op(muster_comm *comm, enum p2p_op_kind kind, void *buffer,
                                size_t bytes, int peer, void *stream)
{
    if (peer < 0 || peer >= comm->ranks)
        return FAIL(&comm->last_error, MUSTER_INVALID, "there is no rank %d among %d", peer,
                    comm->ranks);
    if (bytes == 0 && peer == comm->rank)
        return MUSTER_OK;
    if (bytes > 0 && !buffer)
        return FAIL(&comm->last_error, MUSTER_INVALID, "the buffer is NULL");
    if (bytes > MAX_BUFFER_BYTES)
        return FAIL(&comm->last_error, MUSTER_INVALID, "no memory holds %zu bytes", bytes);
    struct p2p_op p2p_op = {
        .buffer = buffer, .bytes = bytes, .peer = peer, .operation = OPERATION_P2P, .kind = kind};
    const muster_window *window = window_find(&comm->windows, buffer, bytes);
    if (window && kind == P2P_OP_RECEIVE)
        p2p_op.target = (char *)((uintptr_t)buffer + window->peer_offsets[peer]);
    return group_add_p2p_op(&comm->group, &p2p_op, stream, &comm->last_error);
}

muster_status muster_send(muster_comm *comm, const void *input, size_t bytes, int peer,
                          void *stream)
{
    TRY(muster_group_begin(comm));
    return end_own_group(comm, add_p2p_op(comm, P2P_OP_SEND, (void *)input, bytes, peer, stream));
}

muster_status muster_recv(muster_comm *comm, void *output, size_t bytes, int peer, void *stream)
{
    TRY(muster_group_begin(comm));
    return end_own_group(comm, add_p2p_op(comm, P2P_OP_RECEIVE, output, bytes, peer, stream));
}
