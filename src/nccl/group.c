/* Collecting a thread's calls, and running them when its outermost group ends. */
#include "nccl/group.h"

#include <stdlib.h>
#include <string.h>

#include "engine/api/internal.h"
#include "nccl/api.h"

enum { MOST_MEMBERS = 256 };

static _Thread_local struct thread_group {
    int depth;
    nccl_result refused; /* then none of its operations may run */
    nccl_comm *members;  /* in the order of their first operations */
    int member_count;
    struct errand *errands;
} group;

static bool is_member(const nccl_comm *comm)
{
    const nccl_comm *member = group.members;
    while (member && member != comm)
        member = member->next_member;
    return member;
}

static nccl_result join(nccl_comm *comm, const char *call)
{
    if (group.member_count == MOST_MEMBERS)
        return REFUSE(NCCL_INVALID_USAGE, "%s: a group has at most %d communicators", call,
                      MOST_MEMBERS);
    handle_take(comm, false);
    nccl_result result = handle_usable(comm, call);
    if (result == NCCL_SUCCESS)
        result = handle_explain(comm, muster_group_begin(comm->engine), call);
    if (result != NCCL_SUCCESS) {
        handle_release(comm);
        return result;
    }
    nccl_comm **last = &group.members;
    while (*last)
        last = &(*last)->next_member;
    *last = comm;
    comm->next_member = NULL;
    comm->streams.count = 0;
    group.member_count++;
    return NCCL_SUCCESS;
}

static nccl_result add_stream(nccl_comm *comm, void *stream, const char *call)
{
    struct streams *streams = &comm->streams;
    for (size_t i = 0; i < streams->count; i++)
        if (streams->list[i] == stream)
            return NCCL_SUCCESS;
    if (streams->count == comm->stream_room) {
        void **list = reallocarray(streams->list, 2 * streams->count + 1, sizeof *list);
        if (!list)
            return REFUSE(NCCL_SYSTEM_ERROR, "%s: out of memory", call);
        streams->list = list;
        comm->stream_room = 2 * streams->count + 1;
    }
    streams->list[streams->count++] = stream;
    return NCCL_SUCCESS;
}

nccl_result group_enter(nccl_comm *comm, void **stream, const char *call)
{
    group.depth++;
    TRY_NCCL(handle_check(comm, call));
    if (!is_member(comm))
        TRY_NCCL(join(comm, call));
    TRY_NCCL(add_stream(comm, *stream, call));
    *stream = comm->streams.list[0];
    return NCCL_SUCCESS;
}

/* ---- The end */

static nccl_result keep_order(nccl_comm *members, bool before)
{
    muster_error error;
    for (nccl_comm *comm = members; comm; comm = comm->next_member) {
        if (!comm->order)
            continue;
        const muster_status status =
            (before ? order_cuda.before : order_cuda.after)(comm->order, comm->streams, &error);
        TRY_NCCL(process_explain(status, "starting an operation", &error));
    }
    return NCCL_SUCCESS;
}

/* The engine does not say whose refusal it was, so a failure goes first, and then any text. */
static nccl_result explain_end(nccl_comm *members, muster_status status)
{
    nccl_comm *culprit = members;
    for (nccl_comm *comm = members; comm; comm = comm->next_member) {
        if (muster_comm_status(comm->engine) != MUSTER_OK)
            return handle_explain(comm, status, "ncclGroupEnd");
        if (!*muster_comm_error(culprit->engine))
            culprit = comm;
    }
    return handle_explain(culprit, status, "ncclGroupEnd");
}

static nccl_result run_operations(nccl_comm *members, nccl_result refused)
{
    muster_comm *engines[MOST_MEMBERS];
    int count = 0;
    if (!members)
        return refused;
    if (refused == NCCL_SUCCESS)
        refused = keep_order(members, true);
    for (nccl_comm *comm = members; comm; comm = comm->next_member) {
        engines[count++] = comm->engine;
        if (refused != NCCL_SUCCESS)
            extras_cancel_group(comm->engine);
    }
    const muster_status status = muster_group_end(engines, count);
    TRY_NCCL(refused);
    const nccl_result recorded = keep_order(members, false);
    return status == MUSTER_OK ? recorded : explain_end(members, status);
}

/* Errands run even after a refusal, since other ranks may already wait for them. */
static nccl_result end_group(void)
{
    if (--group.depth > 0)
        return NCCL_SUCCESS;
    const struct thread_group ended = group;
    group = (struct thread_group){0};
    const nccl_result result = run_operations(ended.members, ended.refused);
    for (nccl_comm *comm = ended.members, *next; comm; comm = next) {
        next = comm->next_member;
        handle_release(comm);
    }
    const nccl_result errands = errands_run(ended.errands);
    return result != NCCL_SUCCESS ? result : errands;
}

nccl_result group_leave(nccl_result result)
{
    group.refused = group.refused != NCCL_SUCCESS ? group.refused : result;
    const nccl_result ended = end_group();
    return result != NCCL_SUCCESS ? result : ended;
}

nccl_result group_add_errand(const struct errand *errand, size_t size)
{
    struct errand **last = &group.errands;
    while (*last)
        last = &(*last)->next;
    *last = malloc(size);
    if (!*last)
        return REFUSE(NCCL_SYSTEM_ERROR, "%s: out of memory", errand->call);
    memcpy(*last, errand, size);
    group.depth++;
    return end_group();
}

nccl_result ncclGroupStart(void)
{
    group.depth++;
    return NCCL_SUCCESS;
}
ALSO_FOR_PROFILERS(ncclGroupStart);

nccl_result ncclGroupEnd(void)
{
    return group.depth > 0 ? end_group()
                           : REFUSE(NCCL_INVALID_USAGE, "%s has no ncclGroupStart", __func__);
}
ALSO_FOR_PROFILERS(ncclGroupEnd);

/* It ends the group, and runs none of its operations. */
nccl_result ncclGroupSimulateEnd(nccl_simulation *simulation)
{
    (void)simulation;
    process_complain("%s is not supported; `muster plan` predicts a collective's time", __func__);
    return group.depth > 0 ? group_leave(NCCL_INVALID_USAGE) : NCCL_INVALID_USAGE;
}
ALSO_FOR_PROFILERS(ncclGroupSimulateEnd);
