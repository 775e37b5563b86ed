/* The state of an ncclComm_t: its owner, its failure and its stage, and the calls that query it. */
#include "nccl/comm_state.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "engine/api/comm_control.h"
#include "engine/api/comm_query.h"
#include "nccl/api.h"

#define COMM_MAGIC UINT64_C(0x6d75737465726e63)
#define EXIT_TIMEOUT_NS (4 * NS_PER_S)
#define IDLE_POLL_NS (50 * NS_PER_US)
#define DIAGNOSIS_TIMEOUT_NS (5 * NS_PER_S)

static nccl_comm *_Atomic newest;

nccl_result comm_state_create(nccl_comm **comm, int device, struct comm_options options,
                              const char *call)
{
    nccl_comm *made = malloc(sizeof *made);
    if (!made)
        return FAIL_NCCL(NCCL_SYSTEM_ERROR, "%s: out of memory", call);
    *made = (nccl_comm){COMM_MAGIC, newest, getpid(), device, options, .stage = STAGE_CONNECTING};
    pthread_mutex_init(&made->lock, NULL);
    pthread_cond_init(&made->released, NULL);
    while (!atomic_compare_exchange_weak(&newest, &made->older, made))
        continue;
    *comm = made;
    return NCCL_SUCCESS;
}

nccl_result comm_state_check(nccl_comm *comm, const char *call)
{
    if (!comm || comm->magic != COMM_MAGIC)
        return FAIL_NCCL(
            NCCL_INVALID_ARGUMENT, "%s: the communicator %s", call,
            comm ? "was not made by Muster. The program also uses another NCCL, which it "
                   "has linked in or opened by its path; give it libmuster-nccl.so there"
                 : "is NULL");
    if (comm_state_stage(comm) == STAGE_CLOSED)
        return FAIL_NCCL(NCCL_INVALID_ARGUMENT, "%s: the communicator is destroyed", call);
    return NCCL_SUCCESS;
}

void comm_state_acquire(nccl_comm *comm, bool in_background)
{
    pthread_mutex_lock(&comm->lock);
    while (comm->acquired)
        pthread_cond_wait(&comm->released, &comm->lock);
    comm->acquired = true;
    comm->in_background = in_background;
    pthread_mutex_unlock(&comm->lock);
}

void comm_state_release(nccl_comm *comm)
{
    pthread_mutex_lock(&comm->lock);
    comm->acquired = comm->in_background = false;
    pthread_cond_broadcast(&comm->released);
    pthread_mutex_unlock(&comm->lock);
}

/* ---- Failures. The static functions need the lock. */

/* A framework ends the job at the first error that it sees, so that error must name the cause. */
static const char *await_diagnosis(const muster_comm *engine)
{
    struct failure_report report;
    const uint64_t deadline = clock_now() + DIAGNOSIS_TIMEOUT_NS;
    while (!comm_query_failure_report(engine, &report) && clock_now() < deadline)
        clock_sleep(NS_PER_MS);
    return report.diagnosis;
}

static void poll_failure(nccl_comm *comm)
{
    const muster_status status = comm->engine ? muster_comm_status(comm->engine) : MUSTER_OK;
    if (status == MUSTER_OK || comm->failure != NCCL_SUCCESS)
        return;
    const char *text = muster_comm_error(comm->engine);
    const char *diagnosis = comm->stage == STAGE_CONNECTING ? "" : await_diagnosis(comm->engine);
    comm->failure = status == MUSTER_INVALID ? NCCL_INVALID_USAGE : last_error_nccl_result(status);
    if (asprintf(&comm->failure_text, "%s%s%s", text, *diagnosis ? "\n" : "", diagnosis) < 0)
        comm->failure_text = NULL;
    if (!*diagnosis && comm->stage != STAGE_INTERRUPTED)
        log_line(process_settings_log(), LOG_WARN, "a communicator has failed: %s", text);
}

static nccl_result report_failure(nccl_comm *comm)
{
    poll_failure(comm);
    if (comm->failure != NCCL_SUCCESS)
        last_error_set(comm->failure_text ? comm->failure_text : "out of memory");
    return comm->failure;
}

nccl_result comm_state_fail(nccl_comm *comm, nccl_result result)
{
    pthread_mutex_lock(&comm->lock);
    if (comm->failure == NCCL_SUCCESS && result != NCCL_SUCCESS) {
        comm->failure = result;
        comm->failure_text = strdup(last_error_of_thread());
    }
    pthread_mutex_unlock(&comm->lock);
    return result;
}

nccl_result comm_state_check_open(nccl_comm *comm, const char *call)
{
    static const char *const states[] = {[STAGE_CONNECTING] = "is not yet connected",
                                         [STAGE_FINALIZED] = "is finalized",
                                         [STAGE_INTERRUPTED] = "is revoked or aborted",
                                         [STAGE_EXITING] = "is closed, for the process is exiting",
                                         [STAGE_CLOSED] = "is destroyed"};
    pthread_mutex_lock(&comm->lock);
    const enum comm_stage stage = comm->stage;
    const nccl_result failure = stage < STAGE_INTERRUPTED ? report_failure(comm) : NCCL_SUCCESS;
    pthread_mutex_unlock(&comm->lock);
    if (failure != NCCL_SUCCESS || stage == STAGE_OPEN)
        return failure;
    return FAIL_NCCL(NCCL_INVALID_USAGE, "%s: the communicator %s", call, states[stage]);
}

nccl_result comm_state_result(nccl_comm *comm, muster_status status, const char *call)
{
    if (status == MUSTER_OK)
        return NCCL_SUCCESS;
    pthread_mutex_lock(&comm->lock);
    const nccl_result failure = report_failure(comm);
    pthread_mutex_unlock(&comm->lock);
    return failure != NCCL_SUCCESS ? failure
                                   : FAIL_NCCL(last_error_nccl_result(status), "%s: %s", call,
                                               muster_comm_error(comm->engine));
}

/* ---- Stages */

bool comm_state_is_idle(const nccl_comm *comm)
{
    bool idle = true;
    return !comm->order ||
           (stream_order_cuda.query_idle(comm->order, &idle, NULL) == MUSTER_OK && idle);
}

/* A failed operation blocks its stream until an interrupt, a close, or this call. */
static void unblock_streams(void)
{
    for (nccl_comm *comm = newest; comm && comm->pid == getpid(); comm = comm->older) {
        pthread_mutex_lock(&comm->lock);
        if (comm->engine && muster_comm_status(comm->engine) != MUSTER_OK)
            comm_control_block_stream_on_failure(comm->engine, false);
        pthread_mutex_unlock(&comm->lock);
    }
}

void comm_state_set_engine(nccl_comm *comm, muster_comm *engine)
{
    pthread_mutex_lock(&comm->lock);
    comm->engine = engine;
    if (comm->stage == STAGE_INTERRUPTED)
        muster_comm_abort(engine);
    pthread_mutex_unlock(&comm->lock);
}

/* It destroys outside the lock, since that waits for the GPU and for a postmortem. */
static void drop_engine(nccl_comm *comm)
{
    pthread_mutex_lock(&comm->lock);
    muster_comm *engine = comm->engine;
    struct stream_order *order = comm->order;
    comm->engine = NULL;
    comm->order = NULL;
    pthread_mutex_unlock(&comm->lock);
    muster_comm_destroy(engine);
    if (order)
        stream_order_cuda.close(order);
}

static void log_notes(const nccl_comm *comm)
{
    const enum log_level level = comm_query_degraded(comm->engine) ? LOG_WARN : LOG_INFO;
    for (int i = 0; muster_comm_rank(comm->engine) == 0 && comm_query_note(comm->engine, i); i++)
        log_line(process_settings_log(), level, "%s", comm_query_note(comm->engine, i));
}

static bool is_unused(nccl_comm *comm)
{
    pthread_mutex_lock(&comm->lock);
    const bool quiet = !comm->acquired && comm_state_is_idle(comm);
    pthread_mutex_unlock(&comm->lock);
    return quiet;
}

/*
 * Many programs exit without destroying their communicators. Other ranks would take that for a
 * crash, which fails their unfinished operations. So an exit with status 0 closes them. Closing
 * waits for the kernels of all communicators, so if any is busy, none is closed.
 */
static void close_all(int exit_status, void *unused)
{
    (void)unused;
    nccl_comm *const all = newest;
    unblock_streams();
    if (exit_status != 0 || all->pid != getpid())
        return;
    const uint64_t deadline = clock_now() + EXIT_TIMEOUT_NS;
    for (nccl_comm *comm = all; comm && comm->pid == all->pid; comm = comm->older) {
        while (!is_unused(comm)) {
            if (clock_now() > deadline)
                return;
            clock_sleep(NS_PER_MS);
        }
    }
    for (nccl_comm *comm = all; comm && comm->pid == all->pid; comm = comm->older) {
        comm_state_acquire(comm, false);
        if (comm_state_stage(comm) == STAGE_OPEN)
            (void)comm_state_finalize(comm, "exit");
        comm_state_close(comm, STAGE_EXITING);
        comm_state_release(comm);
    }
}

static void install_exit_hook(void)
{
    (void)on_exit(close_all, NULL);
}

nccl_result comm_state_connect(nccl_comm *comm, const char *call)
{
    struct stream_order *order = NULL;
    muster_error error;
    nccl_result result = comm_state_result(comm, muster_comm_end(comm->engine), call);
    if (result == NCCL_SUCCESS && comm->device != MUSTER_HOST)
        result = last_error_from_status(stream_order_cuda.open(&order, comm->device, &error), call,
                                        &error);
    if (result != NCCL_SUCCESS) {
        (void)comm_state_fail(comm, result);
        muster_comm_abort(comm->engine);
        drop_engine(comm);
        return result;
    }
    log_notes(comm);

    /* Only now, so that the hook runs before the exit hooks of CUDA and of the engine. */
    static pthread_once_t hooked = PTHREAD_ONCE_INIT;
    pthread_once(&hooked, install_exit_hook);
    pthread_mutex_lock(&comm->lock);
    comm_control_block_stream_on_failure(comm->engine, comm->stage == STAGE_CONNECTING);
    comm->order = order;
    comm->rank = muster_comm_rank(comm->engine);
    comm->ranks = muster_comm_ranks(comm->engine);
    comm->stage = comm->stage == STAGE_CONNECTING ? STAGE_OPEN : comm->stage;
    pthread_mutex_unlock(&comm->lock);
    return NCCL_SUCCESS;
}

/*
 * Frameworks abort as their way of closing, while slower ranks may still be reading what this rank
 * has sent. An abort that finds operations waiting is mostly a framework's own timeout.
 */
void comm_state_interrupt(nccl_comm *comm, const char *call)
{
    pthread_mutex_lock(&comm->lock);
    const bool busy = comm->acquired || !comm_state_is_idle(comm);
    if (comm->engine && busy)
        comm_control_fail(comm->engine, MUSTER_ABORTED, phrase("the program called %s", call).text);
    comm_control_block_stream_on_failure(comm->engine, false);
    comm->stage = comm->stage < STAGE_INTERRUPTED ? STAGE_INTERRUPTED : comm->stage;
    pthread_mutex_unlock(&comm->lock);
}

nccl_result comm_state_wait_idle(nccl_comm *comm, const char *call)
{
    muster_error error;
    for (bool idle = false; comm->order; clock_sleep(IDLE_POLL_NS)) {
        TRY_NCCL(last_error_from_status(stream_order_cuda.query_idle(comm->order, &idle, &error),
                                        call, &error));
        if (idle)
            break;
        if (comm_state_stage(comm) < STAGE_INTERRUPTED)
            TRY_NCCL(comm_state_result(comm, muster_comm_status(comm->engine), call));
    }
    return NCCL_SUCCESS;
}

nccl_result comm_state_finalize(nccl_comm *comm, const char *call)
{
    TRY_NCCL(comm_state_wait_idle(comm, call));
    const nccl_result result = comm_state_result(comm, muster_comm_status(comm->engine), call);
    comm_control_withdraw(comm->engine, false);
    pthread_mutex_lock(&comm->lock);
    comm->stage = comm->stage == STAGE_OPEN ? STAGE_FINALIZED : comm->stage;
    pthread_mutex_unlock(&comm->lock);
    return result;
}

void comm_state_close(nccl_comm *comm, enum comm_stage stage)
{
    pthread_mutex_lock(&comm->lock);
    comm->stage = comm->stage > stage ? comm->stage : stage;
    while (comm->windows) {
        nccl_window *window = comm->windows;
        comm->windows = window->next;
        free(window);
    }
    free(comm->premulsums);
    free(comm->failure_text);
    comm->premulsums = NULL;
    comm->premulsum_count = 0;
    comm->failure_text = NULL;
    pthread_mutex_unlock(&comm->lock);
    free(comm->streams.list);
    comm->streams.list = NULL;
    comm->stream_capacity = 0;

    /* Freeing waits for every kernel on the GPU, and one failure mostly comes with others. */
    if (comm->engine && muster_comm_status(comm->engine) != MUSTER_OK)
        unblock_streams();
    drop_engine(comm);
}

enum comm_stage comm_state_stage(nccl_comm *comm)
{
    pthread_mutex_lock(&comm->lock);
    const enum comm_stage stage = comm->stage;
    pthread_mutex_unlock(&comm->lock);
    return stage;
}

/* ---- Queries */

nccl_result ncclCommGetAsyncError(nccl_comm *comm, nccl_result *result)
{
    TRY_NCCL(comm_state_check(comm, __func__));
    if (!result)
        return FAIL_NCCL(NCCL_INVALID_ARGUMENT, "%s was given NULL", __func__);
    pthread_mutex_lock(&comm->lock);
    if (comm->in_background)
        *result = NCCL_IN_PROGRESS;
    else
        *result = comm->stage < STAGE_INTERRUPTED ? report_failure(comm) : NCCL_SUCCESS;
    pthread_mutex_unlock(&comm->lock);
    return NCCL_SUCCESS;
}
ALSO_FOR_PROFILERS(ncclCommGetAsyncError);

nccl_result comm_state_rank_and_size(nccl_comm *comm, int *rank, int *ranks, const char *call)
{
    TRY_NCCL(comm_state_check(comm, call));
    if (!rank || !ranks)
        return FAIL_NCCL(NCCL_INVALID_ARGUMENT, "%s was given NULL", call);
    pthread_mutex_lock(&comm->lock);
    while (comm->in_background && comm->ranks == 0)
        pthread_cond_wait(&comm->released, &comm->lock);
    *rank = comm->rank;
    *ranks = comm->ranks;
    pthread_mutex_unlock(&comm->lock);
    return *ranks ? NCCL_SUCCESS
                  : FAIL_NCCL(NCCL_INVALID_USAGE, "%s: the communicator is not connected", call);
}

nccl_result ncclCommCount(nccl_comm *comm, int *ranks)
{
    return comm_state_rank_and_size(comm, &(int){0}, ranks, __func__);
}
ALSO_FOR_PROFILERS(ncclCommCount);

nccl_result ncclCommUserRank(nccl_comm *comm, int *rank)
{
    return comm_state_rank_and_size(comm, rank, &(int){0}, __func__);
}
ALSO_FOR_PROFILERS(ncclCommUserRank);

nccl_result ncclCommCuDevice(nccl_comm *comm, int *device)
{
    TRY_NCCL(comm_state_check(comm, __func__));
    if (!device)
        return FAIL_NCCL(NCCL_INVALID_ARGUMENT, "%s was given NULL", __func__);
    *device = comm->device;
    return NCCL_SUCCESS;
}
ALSO_FOR_PROFILERS(ncclCommCuDevice);

nccl_result ncclCommQueryProperties(nccl_comm *comm, nccl_properties *properties)
{
    int rank = 0, ranks = 0;
    TRY_NCCL(comm_state_rank_and_size(comm, &rank, &ranks, __func__));
    if (!properties || properties->magic != NCCL_CONFIG_MAGIC ||
        properties->size < sizeof *properties)
        return FAIL_NCCL(NCCL_INVALID_ARGUMENT,
                         "%s: the properties lack NCCL_COMM_PROPERTIES_INITIALIZER", __func__);
    memset(properties + 1, 0, properties->size - sizeof *properties);
    properties->rank = rank;
    properties->ranks = ranks;
    properties->device = comm->device;
    properties->nvml_device = -1;
    return NCCL_SUCCESS;
}
ALSO_FOR_PROFILERS(ncclCommQueryProperties);
