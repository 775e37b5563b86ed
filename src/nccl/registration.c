/* Registering buffers and windows. */
#include <stdlib.h>

#include "engine/api/internal.h"
#include "nccl/api.h"
#include "nccl/group.h"

/* `window` is where the program wants it, and may be NULL by mistake. */
static nccl_result enlist(nccl_comm *comm, const void *memory, size_t bytes, nccl_window **window,
                          const char *call)
{
    TRY_NCCL(handle_check(comm, call));
    if (!window || !memory || bytes == 0)
        return REFUSE(NCCL_INVALID_ARGUMENT, "%s was given NULL, or no bytes", call);
    nccl_window *made = *window = calloc(1, sizeof *made);
    if (!made)
        return REFUSE(NCCL_SYSTEM_ERROR, "%s: out of memory", call);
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

/* Gives the engine's window, or refuses to take one that has it if `engine` is NULL. */
static nccl_result delist(nccl_comm *comm, nccl_window *window, muster_window **engine,
                          const char *call)
{
    pthread_mutex_lock(&comm->lock);
    nccl_window **link = link_to(comm, window);
    const bool found = *link && (engine || !window->engine);
    const bool retired = comm->stage == STAGE_RETIRED;
    if (found) {
        *link = window->next;
        if (engine)
            *engine = window->engine;
        free(window);
    }
    pthread_mutex_unlock(&comm->lock);
    return found || retired ? NCCL_SUCCESS
                            : REFUSE(NCCL_INVALID_ARGUMENT,
                                     "%s: this communicator has no such registration", call);
}

/* A hint in NCCL too. What one rank has registered alone cannot change what all ranks run. */
nccl_result ncclCommRegister(nccl_comm *comm, void *memory, size_t bytes, void **registration)
{
    TRY_NCCL(enlist(comm, memory, bytes, (nccl_window **)registration, __func__));
    log_line(process_log(), LOG_INFO,
             "%s: these %zu bytes are still staged; ncclCommWindowRegister makes them zero-copy",
             __func__, bytes);
    return NCCL_SUCCESS;
}
ALSO_FOR_PROFILERS(ncclCommRegister);

nccl_result ncclCommDeregister(nccl_comm *comm, void *registration)
{
    TRY_NCCL(handle_check(comm, __func__));
    return registration ? delist(comm, registration, NULL, __func__) : NCCL_SUCCESS;
}
ALSO_FOR_PROFILERS(ncclCommDeregister);

struct window_errand {
    struct errand errand;
    nccl_window *window;
    void *memory;
    size_t bytes;
    muster_window *engine;
};

static nccl_result begin_window(struct errand *errand)
{
    struct window_errand *self = (struct window_errand *)errand;
    nccl_comm *comm = errand->comms[0];
    TRY_NCCL(handle_usable(comm, errand->call));
    TRY_NCCL(handle_settle(comm, errand->call));
    return handle_explain(
        comm, muster_window_begin(comm->engine, self->memory, self->bytes, &self->engine),
        errand->call);
}

static nccl_result end_window(struct errand *errand)
{
    struct window_errand *self = (struct window_errand *)errand;
    nccl_comm *comm = errand->comms[0];
    TRY_NCCL(handle_explain(comm, muster_window_end(self->engine), errand->call));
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
    TRY_NCCL(enlist(comm, memory, bytes, window, __func__));
    const struct window_errand self = {
        {__func__, {comm}, begin_window, .end = end_window}, *window, memory, .bytes = bytes};
    return group_add_errand(&self.errand, sizeof self);
}
ALSO_FOR_PROFILERS(ncclCommWindowRegister);

/* It must not wait: a framework that gives up on an operation does this before it aborts. */
static nccl_result drop_window(struct errand *errand)
{
    struct window_errand *self = (struct window_errand *)errand;
    TRY_NCCL(delist(errand->comms[0], self->window, &self->engine, errand->call));
    if (self->engine && !handle_is_idle(errand->comms[0]))
        extras_abandon_window(self->engine);
    else
        muster_window_destroy(self->engine);
    return NCCL_SUCCESS;
}

nccl_result ncclCommWindowDeregister(nccl_comm *comm, nccl_window *window)
{
    TRY_NCCL(handle_check(comm, __func__));
    const struct window_errand self = {{__func__, {comm}, .end = drop_window}, .window = window};
    return window ? group_add_errand(&self.errand, sizeof self) : NCCL_SUCCESS;
}
ALSO_FOR_PROFILERS(ncclCommWindowDeregister);
