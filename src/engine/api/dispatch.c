/* The begin and the end of a group, which hands the group's operations to the executors. */
#include <stdlib.h>

#include "common/error.h"
#include "engine/api/fault_injection.h"
#include "engine/comm.h"
#include "engine/tuning/select_p2p.h"

muster_status muster_group_begin(muster_comm *comm)
{
    TRY(comm_check_ready(comm));
    comm->group.depth++;
    return MUSTER_OK;
}

static void choose_p2p_ops(muster_comm *comm, struct p2p_op *p2p_ops, size_t count)
{
    for (struct p2p_op *item = p2p_ops; item < p2p_ops + count; item++) {
        comm->dispatch.last_method = select_p2p(
            &comm->methods, item->operation == OPERATION_P2P && window_any_mapped(&comm->windows),
            &comm->transports.links.table[p2p_op_traffic_class(item) * comm->ranks + item->peer]
                 .sizes,
            !layout_same_island(&comm->link_map.layout, comm->rank, item->peer), item);
        if (item == p2p_ops || item->channels > comm->dispatch.last_channels)
            comm->dispatch.last_channels = item->channels;
    }
}

static muster_status prepare(muster_comm *comm)
{
    struct group *group = &comm->group;
    TRY(muster_comm_status(comm));
    TRY(group->refused);
    if (comm->settings.fault != FAULT_NONE)
        fault_injection_before_group(comm);
    return group->p2p_count > 0
               ? group_order_p2p_ops(group, comm->rank, comm->ranks, &comm->last_error)
               : MUSTER_OK;
}

static void commit(muster_comm *comm)
{
    struct group *group = &comm->group;
    group_commit(group, comm->ranks);
    choose_p2p_ops(comm, group->p2p_ops, group->p2p_count);
    if (comm->transports.proxy)
        proxy_keep_awake(comm->transports.proxy);
}

static muster_status submit(muster_comm *comm, const struct executor_batch *batch,
                            const struct work *as_collective, muster_error *error)
{
    const struct executor_ops *ops = comm->device.executor_ops;
    struct call_log *call_log = &comm->recorder.call_log;
    struct call_context context = {.as_collective = as_collective};
    if (call_log->record && ops->is_capturing)
        call_log_set_time(call_log, &context, ops->is_capturing, batch->stream);
    if (batch->p2p_count > 0)
        context.p2p_op_method = call_log_method(call_log, comm->dispatch.last_method);
    call_log_append(call_log, batch, context);
    if (comm->settings.fault != FAULT_NONE)
        TRY(fault_injection_before_batch(comm, error));
    return ops->submit(comm->device.executor, batch, error);
}

/* A work without a plan gets a batch of its own, so that it keeps its place among the works. */
static muster_status submit_as_p2p(muster_comm *comm, muster_error *error)
{
    struct group *group = &comm->group;
    if (!group->shard_ops)
        group->shard_ops = malloc(2 * (size_t)comm->ranks * sizeof *group->shard_ops);
    if (!group->shard_ops)
        return FAIL_MEMORY(error, "out of memory");
    const struct work *work = &group->works[group->works_submitted++];
    const struct executor_batch batch = {
        .p2p_ops = group->shard_ops,
        .p2p_count = group_list_shard_ops(work, comm->rank, comm->ranks, group->shard_ops),
        .p2p_number = ++comm->dispatch.operations,
        .signature = work->signature,
        .stream = group->stream};
    choose_p2p_ops(comm, group->shard_ops, batch.p2p_count);
    group->submitted = group->works_submitted == group->work_count && group->p2p_count == 0;
    return submit(comm, &batch, work, error);
}

/* Submits the group's next works, and with the last of them its p2p ops. */
static muster_status submit_batch(muster_comm *comm, muster_error *error)
{
    struct group *group = &comm->group;
    const size_t left = group->work_count - group->works_submitted;
    const size_t most = comm->device.executor_ops->works_per_turn;
    struct executor_batch batch = {.stream = group->stream};
    if (left > 0)
        batch.works = &group->works[group->works_submitted];
    if (left > 0 && batch.works->channels == 0)
        return submit_as_p2p(comm, error);
    while (batch.work_count < (most ? size_min(left, most) : left) &&
           batch.works[batch.work_count].channels > 0) {
        group->works[group->works_submitted++].number = ++comm->dispatch.operations;
        batch.work_count++;
    }
    group->submitted = batch.work_count == left;
    if (group->submitted && group->p2p_count > 0) {
        batch.p2p_ops = group->p2p_ops;
        batch.p2p_count = group->p2p_count;
        batch.p2p_number = ++comm->dispatch.operations;
    }
    return submit(comm, &batch, NULL, error);
}

/* Other ranks may already be waiting for this rank, so a failure here fails the whole job. */
static void on_device(muster_comm *comm, muster_status (*action)(muster_comm *, muster_error *))
{
    muster_error error;
    const struct device_ops *ops = comm->device.ops;
    void *before = NULL;
    muster_status status =
        device_enter(ops, comm->device.number, comm->device.context, &before, &error);
    if (status == MUSTER_OK)
        status = action(comm, &error);
    ops->restore(before);
    if (status != MUSTER_OK) {
        async_error_raise(&comm->async_error, status, error.text);
        comm->group.submitted = true;
    }
}

/* Communicators on one stream keep their order, as on a rank that ends their groups one by one. */
static bool is_next_on_stream(muster_comm *const *comms, int index)
{
    for (int i = 0; i < index; i++)
        if (!comms[i]->group.submitted && comms[i]->device.number == comms[index]->device.number &&
            comms[i]->group.stream == comms[index]->group.stream)
            return false;
    return true;
}

static bool submit_next(muster_comm *comm)
{
    const bool any = !comm->group.submitted;
    if (any)
        on_device(comm, submit_batch);
    return any;
}

/* A GPU queues all its batches now. The CPU executor takes one batch at a time. */
static void submit_groups(muster_comm *const *comms, int count)
{
    for (int i = 0; i < count; i++)
        if (comms[i]->device.number == MUSTER_HOST)
            submit_next(comms[i]);
    for (bool more = true; more;) {
        more = false;
        for (int i = 0; i < count; i++) {
            if (comms[i]->device.number == MUSTER_HOST)
                continue;
            if (is_next_on_stream(comms, i))
                submit_next(comms[i]);
            more |= !comms[i]->group.submitted;
        }
    }
}

static muster_status allocate_for_group(muster_comm *comm)
{
    if (!comm->transports.proxy || !network_links_are_missing(comm))
        return MUSTER_OK;
    on_device(comm, network_links_open_missing);
    return muster_comm_status(comm);
}

static muster_status run_groups(muster_comm *const *comms, int count)
{
    for (int i = 0; i < count; i++)
        TRY(prepare(comms[i]));

    /* An allocation may wait for kernels, so it comes before those of any of these groups. */
    for (int i = 0; i < count; i++)
        TRY(allocate_for_group(comms[i]));
    for (int i = 0; i < count; i++)
        commit(comms[i]);
    submit_groups(comms, count);
    progress_run(comms, count, submit_next);

    muster_status first = MUSTER_OK;
    for (int i = 0; i < count; i++) {
        if (comms[i]->transports.proxy && comms[i]->device.number == MUSTER_HOST)
            call_log_extend_last(&comms[i]->recorder.call_log);
        if (comms[i]->settings.fault == FAULT_CORRUPT)
            on_device(comms[i], fault_injection_after_group);
        const muster_status status = muster_comm_status(comms[i]);
        first = first != MUSTER_OK ? first : status;
    }
    return first;
}

static muster_status check_ends(muster_comm *const *comms, int count)
{
    for (int i = 0; i < count; i++) {
        if (!comms || !comms[i])
            return MUSTER_INVALID;
        muster_error *error = &comms[i]->last_error;
        if (comms[i]->group.depth == 0) {
            TRY(muster_comm_status(comms[i])); /* which is why its begin did nothing */
            return FAIL(error, MUSTER_INVALID, "muster_group_end has no begin");
        }
        if (comms[i]->group.depth != comms[0]->group.depth)
            return FAIL(error, MUSTER_INVALID, "groups that end together must be nested alike");
        for (int earlier = 0; earlier < i; earlier++)
            if (comms[earlier] == comms[i])
                return FAIL(error, MUSTER_INVALID, "muster_group_end names a communicator twice");
    }
    return count > 0 ? MUSTER_OK : MUSTER_INVALID;
}

muster_status muster_group_end(muster_comm *const *comms, int count)
{
    TRY(check_ends(comms, count));
    for (int i = 0; i < count; i++)
        comms[i]->group.depth--;
    if (comms[0]->group.depth > 0)
        return MUSTER_OK;
    const muster_status status = run_groups(comms, count);
    for (int i = 0; i < count; i++)
        group_clear(&comms[i]->group);
    return status;
}
