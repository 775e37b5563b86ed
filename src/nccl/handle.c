/* A handle's turn, its failure and its stages, and the calls that ask about it. */
#include "nccl/handle.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "engine/api/inspect.h"
#include "engine/api/internal.h"
#include "nccl/api.h"

#define HANDLE_MAGIC UINT64_C(0x6d75737465726e63)
#define SETTLE_NAP_NS (50 * NS_PER_US)
#define INQUEST_PATIENCE_NS (5 * NS_PER_S)

static nccl_comm *_Atomic newest;

nccl_comm *handle_newest(void)
{
    return newest;
}

nccl_result handle_create(nccl_comm **comm, int device, struct wishes wishes, const char *call)
{
    nccl_comm *made = malloc(sizeof *made);
    if (!made)
        return REFUSE(NCCL_SYSTEM_ERROR, "%s: out of memory", call);
    *made = (nccl_comm){HANDLE_MAGIC, newest, getpid(), device, wishes, .stage = STAGE_CONNECTING};
    pthread_mutex_init(&made->lock, NULL);
    pthread_cond_init(&made->turn_over, NULL);
    while (!atomic_compare_exchange_weak(&newest, &made->older, made))
        continue;
    *comm = made;
    return NCCL_SUCCESS;
}

nccl_result handle_check(nccl_comm *comm, const char *call)
{
    if (!comm || comm->magic != HANDLE_MAGIC)
        return REFUSE(NCCL_INVALID_ARGUMENT, "%s: the communicator %s", call,
                      comm ? "was not made by Muster. The program also uses another NCCL, which it "
                             "has linked in or opened by its path; give it libmuster-nccl.so there"
                           : "is NULL");
    pthread_mutex_lock(&comm->lock);
    const bool closed = comm->stage == STAGE_CLOSED;
    pthread_mutex_unlock(&comm->lock);
    return closed ? REFUSE(NCCL_INVALID_ARGUMENT, "%s: the communicator is destroyed", call)
                  : NCCL_SUCCESS;
}

void handle_take(nccl_comm *comm, bool in_background)
{
    pthread_mutex_lock(&comm->lock);
    while (comm->taken)
        pthread_cond_wait(&comm->turn_over, &comm->lock);
    comm->taken = true;
    comm->in_background = in_background;
    pthread_mutex_unlock(&comm->lock);
}

void handle_release(nccl_comm *comm)
{
    pthread_mutex_lock(&comm->lock);
    comm->taken = comm->in_background = false;
    pthread_cond_broadcast(&comm->turn_over);
    pthread_mutex_unlock(&comm->lock);
}

/* ---- Failures. The static functions need the lock. */

/* A framework ends the job at the first error that it sees, so that one must name the culprit. */
static const char *await_diagnosis(const muster_comm *engine)
{
    struct outcome outcome;
    const uint64_t deadline = clock_now() + INQUEST_PATIENCE_NS;
    while (!inspect_outcome(engine, &outcome) && clock_now() < deadline)
        clock_sleep(NS_PER_MS);
    return outcome.diagnosis;
}

static void learn_failure(nccl_comm *comm)
{
    const muster_status status = comm->engine ? muster_comm_status(comm->engine) : MUSTER_OK;
    if (status == MUSTER_OK || comm->failure != NCCL_SUCCESS)
        return;
    const char *text = muster_comm_error(comm->engine);
    const char *diagnosis = comm->stage == STAGE_CONNECTING ? "" : await_diagnosis(comm->engine);
    comm->failure = status == MUSTER_INVALID ? NCCL_INVALID_USAGE : process_result(status);
    if (asprintf(&comm->failure_text, "%s%s%s", text, *diagnosis ? "\n" : "", diagnosis) < 0)
        comm->failure_text = NULL;
    if (!*diagnosis && comm->stage != STAGE_INTERRUPTED)
        log_line(process_log(), LOG_WARN, "a communicator has failed: %s", text);
}

static nccl_result tell_failure(nccl_comm *comm)
{
    learn_failure(comm);
    if (comm->failure != NCCL_SUCCESS)
        process_remember(comm->failure_text ? comm->failure_text : "out of memory");
    return comm->failure;
}

nccl_result handle_fail(nccl_comm *comm, nccl_result result)
{
    pthread_mutex_lock(&comm->lock);
    if (comm->failure == NCCL_SUCCESS && result != NCCL_SUCCESS) {
        comm->failure = result;
        comm->failure_text = strdup(process_own_complaint());
    }
    pthread_mutex_unlock(&comm->lock);
    return result;
}

nccl_result handle_usable(nccl_comm *comm, const char *call)
{
    static const char *const states[] = {[STAGE_CONNECTING] = "is not yet connected",
                                         [STAGE_FINALIZED] = "is finalized",
                                         [STAGE_INTERRUPTED] = "is revoked or aborted",
                                         [STAGE_RETIRED] = "is closed, for the process is exiting",
                                         [STAGE_CLOSED] = "is destroyed"};
    pthread_mutex_lock(&comm->lock);
    const enum stage stage = comm->stage;
    const nccl_result failure = stage < STAGE_INTERRUPTED ? tell_failure(comm) : NCCL_SUCCESS;
    pthread_mutex_unlock(&comm->lock);
    if (failure != NCCL_SUCCESS || stage == STAGE_OPEN)
        return failure;
    return REFUSE(NCCL_INVALID_USAGE, "%s: the communicator %s", call, states[stage]);
}

nccl_result handle_explain(nccl_comm *comm, muster_status status, const char *call)
{
    if (status == MUSTER_OK)
        return NCCL_SUCCESS;
    pthread_mutex_lock(&comm->lock);
    const nccl_result failure = tell_failure(comm);
    pthread_mutex_unlock(&comm->lock);
    return failure != NCCL_SUCCESS
               ? failure
               : REFUSE(process_result(status), "%s: %s", call, muster_comm_error(comm->engine));
}

/* ---- Stages */

bool handle_is_idle(const nccl_comm *comm)
{
    bool idle = true;
    return !comm->order || (order_cuda.look(comm->order, &idle, NULL) == MUSTER_OK && idle);
}

void handle_free_all_streams(void)
{
    for (nccl_comm *comm = newest; comm && comm->pid == getpid(); comm = comm->older) {
        pthread_mutex_lock(&comm->lock);
        if (comm->engine && muster_comm_status(comm->engine) != MUSTER_OK)
            extras_hold_failures(comm->engine, false);
        pthread_mutex_unlock(&comm->lock);
    }
}

void handle_adopt(nccl_comm *comm, muster_comm *engine)
{
    pthread_mutex_lock(&comm->lock);
    comm->engine = engine;
    if (comm->stage == STAGE_INTERRUPTED)
        muster_comm_abort(engine);
    pthread_mutex_unlock(&comm->lock);
}

/* Outside the lock, since it waits for the GPU and for an inquest. */
static void drop_engine(nccl_comm *comm)
{
    pthread_mutex_lock(&comm->lock);
    muster_comm *engine = comm->engine;
    struct order *order = comm->order;
    comm->engine = NULL;
    comm->order = NULL;
    pthread_mutex_unlock(&comm->lock);
    muster_comm_destroy(engine);
    if (order)
        order_cuda.close(order);
}

static void log_notes(const nccl_comm *comm)
{
    const enum log_level level = inspect_degraded(comm->engine) ? LOG_WARN : LOG_INFO;
    for (int i = 0; muster_comm_rank(comm->engine) == 0 && inspect_note(comm->engine, i); i++)
        log_line(process_log(), level, "%s", inspect_note(comm->engine, i));
}

nccl_result handle_connect(nccl_comm *comm, const char *call)
{
    struct order *order = NULL;
    muster_error error;
    nccl_result result = handle_explain(comm, muster_comm_end(comm->engine), call);
    if (result == NCCL_SUCCESS && comm->device != MUSTER_HOST)
        result = process_explain(order_cuda.open(&order, comm->device, &error), call, &error);
    if (result != NCCL_SUCCESS) {
        (void)handle_fail(comm, result);
        muster_comm_abort(comm->engine);
        drop_engine(comm);
        return result;
    }
    log_notes(comm);
    pthread_mutex_lock(&comm->lock);
    extras_hold_failures(comm->engine, comm->stage == STAGE_CONNECTING);
    comm->order = order;
    comm->rank = muster_comm_rank(comm->engine);
    comm->ranks = muster_comm_ranks(comm->engine);
    comm->stage = comm->stage == STAGE_CONNECTING ? STAGE_OPEN : comm->stage;
    pthread_mutex_unlock(&comm->lock);
    return NCCL_SUCCESS;
}

/*
 * Frameworks abort as their way of closing, while slower ranks may still be reading what this one
 * has sent. An abort that finds operations waiting is mostly a framework's own timeout.
 */
void handle_interrupt(nccl_comm *comm, const char *call)
{
    pthread_mutex_lock(&comm->lock);
    const bool busy = comm->taken || !handle_is_idle(comm);
    if (comm->engine && busy) {
        muster_error reason;
        error_format(&reason, "the program called %s", call);
        inspect_call_inquest(comm->engine, MUSTER_ABORTED, reason.text);
    }
    extras_hold_failures(comm->engine, false);
    comm->stage = comm->stage < STAGE_INTERRUPTED ? STAGE_INTERRUPTED : comm->stage;
    pthread_mutex_unlock(&comm->lock);
}

nccl_result handle_settle(nccl_comm *comm, const char *call)
{
    muster_error error;
    for (bool idle = false; comm->order; clock_sleep(SETTLE_NAP_NS)) {
        TRY_NCCL(process_explain(order_cuda.look(comm->order, &idle, &error), call, &error));
        if (idle)
            break;
        if (handle_stage(comm) < STAGE_INTERRUPTED)
            TRY_NCCL(handle_explain(comm, muster_comm_status(comm->engine), call));
    }
    return NCCL_SUCCESS;
}

nccl_result handle_finalize(nccl_comm *comm, const char *call)
{
    TRY_NCCL(handle_settle(comm, call));
    const nccl_result result = handle_explain(comm, muster_comm_status(comm->engine), call);
    extras_withdraw(comm->engine, false);
    pthread_mutex_lock(&comm->lock);
    comm->stage = comm->stage == STAGE_OPEN ? STAGE_FINALIZED : comm->stage;
    pthread_mutex_unlock(&comm->lock);
    return result;
}

void handle_close(nccl_comm *comm, enum stage stage)
{
    pthread_mutex_lock(&comm->lock);
    comm->stage = comm->stage > stage ? comm->stage : stage;
    while (comm->windows) {
        nccl_window *window = comm->windows;
        comm->windows = window->next;
        free(window);
    }
    free(comm->scalings);
    free(comm->failure_text);
    comm->scalings = NULL;
    comm->scaling_count = 0;
    comm->failure_text = NULL;
    pthread_mutex_unlock(&comm->lock);
    free(comm->streams.list);
    comm->streams.list = NULL;
    comm->stream_room = 0;

    /* Freeing waits for every kernel on the GPU, and one failure mostly comes with others. */
    if (comm->engine && muster_comm_status(comm->engine) != MUSTER_OK)
        handle_free_all_streams();
    drop_engine(comm);
}

enum stage handle_stage(nccl_comm *comm)
{
    pthread_mutex_lock(&comm->lock);
    const enum stage stage = comm->stage;
    pthread_mutex_unlock(&comm->lock);
    return stage;
}

/* ---- Questions */

nccl_result ncclCommGetAsyncError(nccl_comm *comm, nccl_result *result)
{
    TRY_NCCL(handle_check(comm, __func__));
    if (!result)
        return REFUSE(NCCL_INVALID_ARGUMENT, "%s was given NULL", __func__);
    pthread_mutex_lock(&comm->lock);
    if (comm->in_background)
        *result = NCCL_IN_PROGRESS;
    else
        *result = comm->stage < STAGE_INTERRUPTED ? tell_failure(comm) : NCCL_SUCCESS;
    pthread_mutex_unlock(&comm->lock);
    return NCCL_SUCCESS;
}
ALSO_FOR_PROFILERS(ncclCommGetAsyncError);

nccl_result handle_place(nccl_comm *comm, int *rank, int *ranks, const char *call)
{
    TRY_NCCL(handle_check(comm, call));
    if (!rank || !ranks)
        return REFUSE(NCCL_INVALID_ARGUMENT, "%s was given NULL", call);
    pthread_mutex_lock(&comm->lock);
    while (comm->in_background && comm->ranks == 0)
        pthread_cond_wait(&comm->turn_over, &comm->lock);
    *rank = comm->rank;
    *ranks = comm->ranks;
    pthread_mutex_unlock(&comm->lock);
    return *ranks ? NCCL_SUCCESS
                  : REFUSE(NCCL_INVALID_USAGE, "%s: the communicator is not connected", call);
}

nccl_result ncclCommCount(nccl_comm *comm, int *ranks)
{
    return handle_place(comm, &(int){0}, ranks, __func__);
}
ALSO_FOR_PROFILERS(ncclCommCount);

nccl_result ncclCommUserRank(nccl_comm *comm, int *rank)
{
    return handle_place(comm, rank, &(int){0}, __func__);
}
ALSO_FOR_PROFILERS(ncclCommUserRank);

nccl_result ncclCommCuDevice(nccl_comm *comm, int *device)
{
    TRY_NCCL(handle_check(comm, __func__));
    if (!device)
        return REFUSE(NCCL_INVALID_ARGUMENT, "%s was given NULL", __func__);
    *device = comm->device;
    return NCCL_SUCCESS;
}
ALSO_FOR_PROFILERS(ncclCommCuDevice);

nccl_result ncclCommQueryProperties(nccl_comm *comm, nccl_properties *properties)
{
    int rank = 0, ranks = 0;
    TRY_NCCL(handle_place(comm, &rank, &ranks, __func__));
    if (!properties || properties->magic != NCCL_CONFIG_MAGIC ||
        properties->size < sizeof *properties)
        return REFUSE(NCCL_INVALID_ARGUMENT,
                      "%s: the properties lack NCCL_COMM_PROPERTIES_INITIALIZER", __func__);
    memset(properties + 1, 0, properties->size - sizeof *properties);
    properties->rank = rank;
    properties->ranks = ranks;
    properties->device = comm->device;
    properties->nvml_device = -1;
    return NCCL_SUCCESS;
}
ALSO_FOR_PROFILERS(ncclCommQueryProperties);
