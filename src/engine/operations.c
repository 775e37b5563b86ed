/* The operations of the public API: check the arguments, choose a method, and add to the group. */
#include <string.h>

#include "common/error.h"
#include "common/types.h"
#include "engine/comm.h"
#include "engine/window.h"

/* Leaves the top byte of a signature to the type and the operator. */
#define LARGEST_BUFFER (UINT64_C(1) << 55)

static muster_status check_reduction(size_t count, muster_type type, muster_op op,
                                     const void *scalar, muster_error *error)
{
    if ((unsigned)type >= TYPE_COUNT)
        return FAIL(error, MUSTER_INVALID, "%d is not a muster_type", (int)type);
    if ((unsigned)op >= OP_COUNT)
        return FAIL(error, MUSTER_INVALID, "%d is not a muster_op", (int)op);
    if (op == MUSTER_MULSUM && !scalar)
        return FAIL(error, MUSTER_INVALID, "mulsum needs a scalar");
    if (count > LARGEST_BUFFER / sizeof(uint64_t))
        return FAIL(error, MUSTER_INVALID, "no memory holds %zu elements", count);
    return MUSTER_OK;
}

static muster_status check_buffers(const struct work *work, muster_error *error)
{
    const uintptr_t input = (uintptr_t)work->input;
    const uintptr_t output = (uintptr_t)work->output;
    if (!input || !output)
        return FAIL(error, MUSTER_INVALID, "the %s is NULL", input ? "output" : "input");
    if ((input | output) & (type_size(work->type) - 1))
        return FAIL(error, MUSTER_INVALID, "buffers of %s must be aligned to %zu bytes",
                    type_names[work->type], type_size(work->type));
    if (input != output && size_max(input, output) - size_min(input, output) < work->bytes)
        return FAIL(error, MUSTER_INVALID,
                    "the input and the output overlap, but are not the same");
    return MUSTER_OK;
}

static const uint64_t *shifts_for(const muster_comm *comm, const void *buffer, size_t bytes)
{
    const muster_window *window = window_holding(comm, buffer, bytes);
    return window ? window->device_shifts : NULL;
}

static muster_status add_all_reduce(muster_comm *comm, struct work *work, const void *scalar,
                                    void *stream)
{
    if (work->bytes == 0)
        return MUSTER_OK;
    TRY(check_buffers(work, &comm->refusal));
    if (work->op == MUSTER_MULSUM)
        memcpy(&work->scalar, scalar, type_size(work->type));
    work->input_shifts = shifts_for(comm, work->input, work->bytes);
    work->output_shifts = shifts_for(comm, work->output, work->bytes);
    comm->last_method = methods_choose_work(&comm->methods, window_usable(comm), work);
    return group_add_work(&comm->group, work, stream, &comm->refusal);
}

/* Ends the group that an operation opened for itself. */
static muster_status conclude(muster_comm *comm, muster_status status)
{
    if (comm->group.refused == MUSTER_OK)
        comm->group.refused = status;
    const muster_status ended = muster_group_end(&comm, 1);
    return status != MUSTER_OK ? status : ended;
}

muster_status muster_all_reduce(muster_comm *comm, const void *input, void *output, size_t count,
                                muster_type type, muster_op op, const void *scalar, void *stream)
{
    TRY(muster_group_begin(comm));
    muster_status status = check_reduction(count, type, op, scalar, &comm->refusal);
    if (status == MUSTER_OK) {
        struct work work = {.input = input,
                            .output = output,
                            .bytes = count * type_size(type),
                            .type = type,
                            .op = op};
        status = add_all_reduce(comm, &work, scalar, stream);
    }
    return conclude(comm, status);
}

static muster_status add_transfer(muster_comm *comm, enum transfer_kind kind, void *buffer,
                                  size_t bytes, int peer, void *stream)
{
    if (peer < 0 || peer >= comm->ranks)
        return FAIL(&comm->refusal, MUSTER_INVALID, "there is no rank %d among %d", peer,
                    comm->ranks);
    if (bytes == 0)
        return MUSTER_OK;
    if (!buffer)
        return FAIL(&comm->refusal, MUSTER_INVALID, "the buffer is NULL");
    if (bytes > LARGEST_BUFFER)
        return FAIL(&comm->refusal, MUSTER_INVALID, "no memory holds %zu bytes", bytes);
    struct transfer transfer = {.buffer = buffer, .bytes = bytes, .peer = peer, .kind = kind};
    const muster_window *window = window_holding(comm, buffer, bytes);
    if (window && kind == TRANSFER_RECEIVE)
        transfer.partner = (char *)((uintptr_t)buffer + window->shifts[peer]);
    return group_add_transfer(&comm->group, &transfer, stream, &comm->refusal);
}

muster_status muster_send(muster_comm *comm, const void *input, size_t bytes, int peer,
                          void *stream)
{
    TRY(muster_group_begin(comm));
    return conclude(comm, add_transfer(comm, TRANSFER_SEND, (void *)input, bytes, peer, stream));
}

muster_status muster_recv(muster_comm *comm, void *output, size_t bytes, int peer, void *stream)
{
    TRY(muster_group_begin(comm));
    return conclude(comm, add_transfer(comm, TRANSFER_RECEIVE, output, bytes, peer, stream));
}
