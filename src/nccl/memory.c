/* Allocating memory, and registering buffers and windows. */
#include <stdlib.h>

#include "engine/api/comm_control.h"
#include "nccl/api.h"
#include "nccl/group.h"

/* ncclMemFree is not told the device, so a list keeps it. */
struct allocation {
    struct allocation *next;
    void *memory;
    int device;
};

static pthread_mutex_t allocations_lock = PTHREAD_MUTEX_INITIALIZER;
static struct allocation *allocations;

nccl_result ncclMemAlloc(void **memory, size_t bytes)
{
    struct allocation made = {0};
    muster_error error;
    if (!memory)
        return FAIL_NCCL(NCCL_INVALID_ARGUMENT, "%s was given NULL", __func__);
    *memory = NULL;
    if (bytes == 0)
        return NCCL_SUCCESS;
    TRY_NCCL(
        last_error_from_status(process_settings_device(&made.device, &error), __func__, &error));
    TRY_NCCL(last_error_from_status(muster_alloc(&made.memory, bytes, made.device, &error),
                                    __func__, &error));
    struct allocation *entry = malloc(sizeof *entry);
    if (!entry) {
        muster_free(made.memory, made.device);
        return FAIL_NCCL(NCCL_SYSTEM_ERROR, "%s: out of memory", __func__);
    }
    pthread_mutex_lock(&allocations_lock);
    made.next = allocations;
    *entry = made;
    allocations = entry;
    pthread_mutex_unlock(&allocations_lock);
    *memory = made.memory;
    return NCCL_SUCCESS;
}
ALSO_FOR_PROFILERS(ncclMemAlloc);

nccl_result ncclMemFree(void *memory)
{
    if (!memory)
        return NCCL_SUCCESS;
    pthread_mutex_lock(&allocations_lock);
    struct allocation **link = &allocations;
    while (*link && (*link)->memory != memory)
        link = &(*link)->next;
    struct allocation *entry = *link;
    if (entry)
        *link = entry->next;
    pthread_mutex_unlock(&allocations_lock);
    if (!entry)
        return FAIL_NCCL(NCCL_INVALID_ARGUMENT, "%s: %p is not from ncclMemAlloc", __func__,
                         memory);
    muster_free(memory, entry->device);
    free(entry);
    return NCCL_SUCCESS;
}
ALSO_FOR_PROFILERS(ncclMemFree);

/* `window` is where the program wants it, and may be NULL by mistake. */
static nccl_result add_registration(nccl_comm *comm, const void *memory, size_t bytes,
                                    nccl_window **window, const char *call)
{
    TRY_NCCL(comm_state_check(comm, call));
    if (!window || !memory || bytes == 0)
        return FAIL_NCCL(NCCL_INVALID_ARGUMENT, "%s was given NULL, or no bytes", call);
    nccl_window *made = *window = calloc(1, sizeof *made);
    if (!made)
        return FAIL_NCCL(NCCL_SYSTEM_ERROR, "%s: out of memory", call);
    pthread_mutex_lock(&comm->lock);
    made->next = comm->windows;
    comm->windows = made;
    pthread_mutex_unlock(&comm->lock);
    return NCCL_SUCCESS;
}

/* With the lock. The link that leads to a window, or else the list's last. */
static nccl_window **link_to(nccl_comm *comm, const nccl_window *window)
{
    nccl_window **link = &comm->windows;
    while (*link && *link != window)
        link = &(*link)->next;
    return link;
}

/* Gives the engine's window. If `engine` is NULL, it refuses a registration that has a window. */
static nccl_result remove_registration(nccl_comm *comm, nccl_window *window, muster_window **engine,
                                       const char *call)
{
    pthread_mutex_lock(&comm->lock);
    nccl_window **link = link_to(comm, window);
    const bool found = *link && (engine || !window->engine);
    const bool exiting = comm->stage == STAGE_EXITING;
    if (found) {
        *link = window->next;
        if (engine)
            *engine = window->engine;
        free(window);
    }
    pthread_mutex_unlock(&comm->lock);
    return found || exiting ? NCCL_SUCCESS
                            : FAIL_NCCL(NCCL_INVALID_ARGUMENT,
                                        "%s: this communicator has no such registration", call);
}

/* This is only a hint, as in NCCL. One rank's registration cannot change what all ranks run. */
nccl_result ncclCommRegister(nccl_comm *comm, void *memory, size_t bytes, void **registration)
{
    TRY_NCCL(add_registration(comm, memory, bytes, (nccl_window **)registration, __func__));
    log_line(process_settings_log(), LOG_INFO,
             "%s: these %zu bytes are still staged; ncclCommWindowRegister makes them zero-copy",
             __func__, bytes);
    return NCCL_SUCCESS;
}
ALSO_FOR_PROFILERS(ncclCommRegister);

nccl_result ncclCommDeregister(nccl_comm *comm, void *registration)
{
    TRY_NCCL(comm_state_check(comm, __func__));
    return registration ? remove_registration(comm, registration, NULL, __func__) : NCCL_SUCCESS;
}
ALSO_FOR_PROFILERS(ncclCommDeregister);

struct window_job {
    struct group_job job;
    nccl_window *window;
    void *memory;
    size_t bytes;
    muster_window *engine;
};

static nccl_result begin_window(struct group_job *job)
{
    struct window_job *self = (struct window_job *)job;
    nccl_comm *comm = job->comms[0];
    TRY_NCCL(comm_state_check_open(comm, job->call));
    TRY_NCCL(comm_state_wait_idle(comm, job->call));
    return comm_state_result(
        comm, muster_window_begin(comm->engine, self->memory, self->bytes, &self->engine),
        job->call);
}

static nccl_result end_window(struct group_job *job)
{
    struct window_job *self = (struct window_job *)job;
    nccl_comm *comm = job->comms[0];
    TRY_NCCL(comm_state_result(comm, muster_window_end(self->engine), job->call));
    pthread_mutex_lock(&comm->lock);
    nccl_window *window = *link_to(comm, self->window);
    if (window)
        window->engine = self->engine;
    pthread_mutex_unlock(&comm->lock);
    return NCCL_SUCCESS;
}

/* The engine takes any offsets, so it needs no promise that they are symmetric. */
nccl_result ncclCommWindowRegister(nccl_comm *comm, void *memory, size_t bytes,
                                   nccl_window **window, int flags)
{
    (void)flags;
    TRY_NCCL(add_registration(comm, memory, bytes, window, __func__));
    const struct window_job self = {
        {__func__, {comm}, begin_window, .end = end_window}, *window, memory, .bytes = bytes};
    return group_add_job(&self.job, sizeof self);
}
ALSO_FOR_PROFILERS(ncclCommWindowRegister);

/* It must not wait: a framework that gives up on an operation does this before it aborts. */
static nccl_result drop_window(struct group_job *job)
{
    struct window_job *self = (struct window_job *)job;
    TRY_NCCL(remove_registration(job->comms[0], self->window, &self->engine, job->call));
    if (self->engine && !comm_state_is_idle(job->comms[0]))
        comm_control_defer_window_free(self->engine);
    else
        muster_window_destroy(self->engine);
    return NCCL_SUCCESS;
}

nccl_result ncclCommWindowDeregister(nccl_comm *comm, nccl_window *window)
{
    TRY_NCCL(comm_state_check(comm, __func__));
    const struct window_job self = {{__func__, {comm}, .end = drop_window}, .window = window};
    return window ? group_add_job(&self.job, sizeof self) : NCCL_SUCCESS;
}
ALSO_FOR_PROFILERS(ncclCommWindowDeregister);
