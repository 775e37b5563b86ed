/* Injecting the faults of MUSTER_FAULT that act on operations. */
#include "engine/api/fault_injection.h"

#include "common/error.h"
#include "engine/comm.h"

/* A fault that is injected once takes the first chance at or after its operation's number. */
static bool is_due(const muster_comm *comm, enum fault_kind kind, uint64_t number)
{
    const struct settings *settings = &comm->settings;
    return settings->fault == (int)kind && settings->fault_rank == comm->rank &&
           !comm->dispatch.fault_injected && number >= (uint64_t)settings->fault_detail;
}

/* A buffer that holds only this rank's shard stays where it is. */
static bool halve_work(muster_comm *comm, struct work *work)
{
    const struct collective_buffers buffers = collective_buffers(work->operation);
    const uint64_t unit = type_size(work->type) * (buffers.is_sharded ? comm->ranks : 1);
    struct work half = *work;
    half.bytes = work->bytes / unit / 2 * unit;
    half.multicast = (struct multicast_view){0};
    const uint64_t shift = (work->bytes - half.bytes) / comm->ranks * comm->rank;
    half.input =
        (const char *)((uintptr_t)half.input + (buffers.input == BUFFER_OWN_SHARD ? shift : 0));
    half.output =
        (char *)((uintptr_t)half.output + (buffers.output == BUFFER_OWN_SHARD ? shift : 0));
    if (half.bytes == 0 ||
        !select_algorithm(&comm->methods, window_any_mapped(&comm->windows), &half).staged)
        return false;
    *work = half;
    return true;
}

static bool halve_one_operation(muster_comm *comm)
{
    struct group *group = &comm->group;
    for (size_t i = 0; i < group->work_count; i++)
        if (halve_work(comm, &group->works[i]))
            return true;
    for (size_t i = 0; i < group->p2p_count; i++) {
        struct p2p_op *item = &group->p2p_ops[i];
        if (item->kind == P2P_OP_SEND && item->peer != comm->rank && item->bytes > 1) {
            item->bytes /= 2;
            return true;
        }
    }
    return false;
}

void fault_injection_before_group(muster_comm *comm)
{
    struct group *group = &comm->group;
    const uint64_t last = comm->dispatch.operations + group->work_count + (group->p2p_count > 0);
    if (last == comm->dispatch.operations)
        return;
    if (is_due(comm, FAULT_MISMATCH, last)) {
        comm->dispatch.fault_injected = halve_one_operation(comm);
    } else if (is_due(comm, FAULT_SKIP, last)) {
        comm->dispatch.fault_injected = true;
        group_clear(group);
    }
}

muster_status fault_injection_before_batch(muster_comm *comm, muster_error *error)
{
    uint64_t ns = 0;
    if (is_due(comm, FAULT_SLOW, UINT64_MAX)) {
        ns = (uint64_t)comm->settings.fault_detail * NS_PER_US;
    } else if (is_due(comm, FAULT_STALL, comm->dispatch.operations)) {
        comm->dispatch.fault_injected = true;
        ns = 2 * comm->timeout_ns + 5 * NS_PER_S; /* the failure of other ranks ends it sooner */
    }
    return ns ? comm->device.executor_ops->delay(comm->device.executor, ns, comm->group.stream,
                                                 error)
              : MUSTER_OK;
}

/*
 * It corrupts the top byte of an element, which no rounding can explain. Where only the root has a
 * result, the root corrupts it on behalf of the rank that MUSTER_FAULT names.
 */
muster_status fault_injection_after_group(muster_comm *comm, muster_error *error)
{
    const struct group *group = &comm->group;
    const bool is_target = comm->settings.fault_rank == comm->rank;
    for (size_t i = 0; i < group->work_count; i++) {
        const struct work *work = &group->works[i];
        const enum buffer_kind kind = collective_buffers(work->operation).output;
        const struct buffer_range result =
            collective_buffer_range(kind, work->bytes, comm->rank, comm->ranks, work->root);
        const size_t element = type_size(work->type);
        const uintptr_t middle =
            (uintptr_t)work->output + result.start + result.bytes / element / 2 * element;
        if (result.bytes > 0 && (is_target || kind == BUFFER_WHOLE_AT_ROOT))
            TRY(comm->device.executor_ops->corrupt((char *)middle + element - 1, group->stream,
                                                   error));
    }
    for (size_t i = 0; i < group->p2p_count; i++) {
        const struct p2p_op *item = &group->p2p_ops[i];
        char *result = item->kind == P2P_OP_LOCAL ? item->target : item->buffer;
        if (is_target && item->kind != P2P_OP_SEND)
            TRY(comm->device.executor_ops->corrupt(result + item->bytes / 2, group->stream, error));
    }
    return MUSTER_OK;
}
