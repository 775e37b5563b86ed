/* Collecting a thread's calls, and running them when its outermost group ends. */
#include "nccl/group.h"

#include <stdlib.h>
#include <string.h>

#include "common/threads.h"
#include "engine/api/comm_control.h"
#include "nccl/api.h"

enum { MAX_GROUP_COMMS = 256 };

static _Thread_local struct thread_group {
    int depth;
    nccl_result refused; /* then none of its operations may run */
    nccl_comm *members;  /* in the order of their first operations */
    int comm_count;
    struct group_job *jobs;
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
    if (group.comm_count == MAX_GROUP_COMMS)
        return FAIL_NCCL(NCCL_INVALID_USAGE, "%s: a group has at most %d communicators", call,
                         MAX_GROUP_COMMS);
    comm_state_acquire(comm, false);
    nccl_result result = comm_state_check_open(comm, call);
    if (result == NCCL_SUCCESS)
        result = comm_state_result(comm, muster_group_begin(comm->engine), call);
    if (result != NCCL_SUCCESS) {
        comm_state_release(comm);
        return result;
    }
    nccl_comm **last = &group.members;
    while (*last)
        last = &(*last)->next_member;
    *last = comm;
    comm->next_member = NULL;
    comm->streams.count = 0;
    group.comm_count++;
    return NCCL_SUCCESS;
}

static nccl_result add_stream(nccl_comm *comm, void *stream, const char *call)
{
    struct stream_list *streams = &comm->streams;
    for (size_t i = 0; i < streams->count; i++)
        if (streams->list[i] == stream)
            return NCCL_SUCCESS;
    if (streams->count == comm->stream_capacity) {
        void **list = reallocarray(streams->list, 2 * streams->count + 1, sizeof *list);
        if (!list)
            return FAIL_NCCL(NCCL_SYSTEM_ERROR, "%s: out of memory", call);
        streams->list = list;
        comm->stream_capacity = 2 * streams->count + 1;
    }
    streams->list[streams->count++] = stream;
    return NCCL_SUCCESS;
}

nccl_result group_enter(nccl_comm *comm, void **stream, const char *call)
{
    group.depth++;
    TRY_NCCL(comm_state_check(comm, call));
    if (!is_member(comm))
        TRY_NCCL(join(comm, call));
    TRY_NCCL(add_stream(comm, *stream, call));
    *stream = comm->streams.list[0];
    return NCCL_SUCCESS;
}

/* ---- Jobs */

/* Whether any job from `list` up to `end` uses the communicator. */
static bool uses_comm(const struct group_job *list, const struct group_job *end,
                      const nccl_comm *comm)
{
    for (; comm && list != end; list = list->next)
        if (list->comms[0] == comm || list->comms[1] == comm)
            return true;
    return false;
}

/* Takes out of the list the jobs that have no earlier job to wait for. */
static struct group_job *next_round(struct group_job **list)
{
    struct group_job *round = NULL, **last = &round;
    for (struct group_job **link = list; *link;) {
        struct group_job *job = *link;
        bool waits = false;
        for (int i = 0; i < 2; i++)
            waits |= uses_comm(round, NULL, job->comms[i]) || uses_comm(*list, job, job->comms[i]);
        if (waits) {
            link = &job->next;
            continue;
        }
        *link = job->next;
        job->next = NULL;
        *last = job;
        last = &job->next;
    }
    return round;
}

static void finish_job(struct group_job *job, const struct group_job *left)
{
    for (int i = 0; i < 2; i++)
        if (job->comms[i] && !uses_comm(left, NULL, job->comms[i]))
            comm_state_release(job->comms[i]);
    free(job);
}

static nccl_result run_rounds(struct group_job *list)
{
    nccl_result first = NCCL_SUCCESS;
    while (list) {
        struct group_job *round = next_round(&list);
        for (struct group_job *job = round; job; job = job->next)
            job->result = job->begin ? job->begin(job) : NCCL_SUCCESS;
        for (struct group_job *job = round; job; job = job->next)
            if (job->result != NCCL_SUCCESS && job->fail_others)
                job->fail_others(job, round);
        while (round) {
            struct group_job *job = round;
            round = round->next;
            if (job->result == NCCL_SUCCESS)
                job->result = job->end(job);
            first = first != NCCL_SUCCESS ? first : job->result;
            finish_job(job, list);
        }
    }
    return first;
}

static void *run_async(void *list)
{
    (void)run_rounds(list);
    return NULL;
}

/* Runs and frees a list. Returns NCCL_IN_PROGRESS if a background thread has taken it over. */
static nccl_result run_jobs(struct group_job *list)
{
    bool async = list != NULL;
    for (const struct group_job *job = list; job; job = job->next)
        async &= job->may_run_async;
    for (const struct group_job *job = list; job; job = job->next)
        for (int i = 0; i < 2; i++)
            if (job->comms[i] && !uses_comm(list, job, job->comms[i]))
                comm_state_acquire(job->comms[i], async);
    pthread_t thread;
    if (!async || thread_start(&thread, run_async, list, NULL) != MUSTER_OK)
        return run_rounds(list);
    pthread_detach(thread);
    return NCCL_IN_PROGRESS;
}

/* ---- The end */

static nccl_result order_streams(nccl_comm *members, bool before)
{
    muster_error error;
    for (nccl_comm *comm = members; comm; comm = comm->next_member) {
        if (!comm->order)
            continue;
        const muster_status status = (before ? stream_order_cuda.before : stream_order_cuda.after)(
            comm->order, comm->streams, &error);
        TRY_NCCL(last_error_from_status(status, "starting an operation", &error));
    }
    return NCCL_SUCCESS;
}

/* The engine does not say which communicator refused. So take a failed one, or any with a text. */
static nccl_result explain_end(nccl_comm *members, muster_status status)
{
    nccl_comm *culprit = members;
    for (nccl_comm *comm = members; comm; comm = comm->next_member) {
        if (muster_comm_status(comm->engine) != MUSTER_OK)
            return comm_state_result(comm, status, "ncclGroupEnd");
        if (!*muster_comm_error(culprit->engine))
            culprit = comm;
    }
    return comm_state_result(culprit, status, "ncclGroupEnd");
}

static nccl_result run_operations(nccl_comm *members, nccl_result refused)
{
    muster_comm *engines[MAX_GROUP_COMMS];
    int count = 0;
    if (!members)
        return refused;
    if (refused == NCCL_SUCCESS)
        refused = order_streams(members, true);
    for (nccl_comm *comm = members; comm; comm = comm->next_member) {
        engines[count++] = comm->engine;
        if (refused != NCCL_SUCCESS)
            comm_control_cancel_group(comm->engine);
    }
    const muster_status status = muster_group_end(engines, count);
    TRY_NCCL(refused);
    const nccl_result recorded = order_streams(members, false);
    return status == MUSTER_OK ? recorded : explain_end(members, status);
}

/* Jobs run even after a refusal, since other ranks may already wait for them. */
static nccl_result end_group(void)
{
    if (--group.depth > 0)
        return NCCL_SUCCESS;
    const struct thread_group ended = group;
    group = (struct thread_group){0};
    const nccl_result result = run_operations(ended.members, ended.refused);
    for (nccl_comm *comm = ended.members, *next; comm; comm = next) {
        next = comm->next_member;
        comm_state_release(comm);
    }
    const nccl_result jobs = run_jobs(ended.jobs);
    return result != NCCL_SUCCESS ? result : jobs;
}

nccl_result group_leave(nccl_result result)
{
    group.refused = group.refused != NCCL_SUCCESS ? group.refused : result;
    const nccl_result ended = end_group();
    return result != NCCL_SUCCESS ? result : ended;
}

nccl_result group_add_job(const struct group_job *job, size_t size)
{
    struct group_job **last = &group.jobs;
    while (*last)
        last = &(*last)->next;
    *last = malloc(size);
    if (!*last)
        return FAIL_NCCL(NCCL_SYSTEM_ERROR, "%s: out of memory", job->call);
    memcpy(*last, job, size);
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
                           : FAIL_NCCL(NCCL_INVALID_USAGE, "%s has no ncclGroupStart", __func__);
}
ALSO_FOR_PROFILERS(ncclGroupEnd);

/* It ends the group, and runs none of its operations. */
nccl_result ncclGroupSimulateEnd(nccl_simulation *simulation)
{
    (void)simulation;
    last_error_log("%s is not supported; `muster plan` predicts a collective's time", __func__);
    return group.depth > 0 ? group_leave(NCCL_INVALID_USAGE) : NCCL_INVALID_USAGE;
}
ALSO_FOR_PROFILERS(ncclGroupSimulateEnd);
