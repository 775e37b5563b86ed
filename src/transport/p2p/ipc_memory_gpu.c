/*
 * Shareable GPU memory. Ours comes from the virtual memory API (VMM), and every importer maps it
 * afresh with access for its own GPU, in the owner's process too. Memory that a user took from
 * cudaMalloc is shared by peer access inside a process, and by CUDA IPC between processes.
 */
#include "common/error.h"
#include "common/sizes.h"
#include "transport/p2p/gpu_driver.h"

muster_status gpu_map(const struct gpu_driver *driver, gpu_handle handle, size_t bytes,
                      size_t alignment, char **base, muster_error *error)
{
    char *address = NULL;
    TRY(driver->reserve(&address, bytes, alignment, error));
    muster_status status = driver->map(address, bytes, handle, error);
    if (status != MUSTER_OK) {
        driver->unreserve(address, bytes);
        return status;
    }
    status = driver->grant(address, bytes, error);
    if (status == MUSTER_OK)
        *base = address;
    else
        gpu_unmap(driver, address, bytes);
    return status;
}

void gpu_unmap(const struct gpu_driver *driver, char *base, size_t bytes)
{
    driver->unmap(base, bytes);
    driver->unreserve(base, bytes);
}

/* Gives up the handle: from here on, the mapping keeps the memory alive. */
static muster_status map_handle(const struct gpu_driver *driver, gpu_handle handle, size_t bytes,
                                char **memory, muster_error *error)
{
    const muster_status status = gpu_map(driver, handle, bytes, 0, memory, error);
    driver->release(handle);
    return status;
}

static muster_status create(const struct gpu_driver *driver, gpu_handle *handle, size_t *bytes,
                            bool fabric, muster_error *error)
{
    size_t unit = 0;
    TRY(driver->granularity(fabric, &unit, error));
    *bytes = size_round_up(*bytes, unit);

    /* So that all of it can be bound. If multicast is broken, its own set-up will say so. */
    const struct multicast_shape shape = {.devices = 2, .bytes = *bytes};
    if (driver->has(GPU_HAS_MULTICAST) &&
        driver->multicast_granularity(shape, false, &unit, NULL) == MUSTER_OK)
        *bytes = size_round_up(*bytes, unit);
    return driver->create(handle, *bytes, fabric, error);
}

static muster_status allocate(const struct shareable *self, void **memory, size_t bytes,
                              muster_error *error)
{
    const struct gpu_driver *driver = self->driver;

    /* Such a GPU has no peer links either, and its communicators say so. */
    if (!driver->has(GPU_HAS_VMM))
        return driver->device->allocate(memory, bytes, error);

    /* A user's memory may later join a communicator of several hosts, but need not. */
    gpu_handle handle = 0;
    const bool ready_for_any = !self->fabric && driver->has(GPU_HAS_FABRIC) &&
                               driver->has(GPU_HAS_IMEX_CHANNEL) &&
                               create(driver, &handle, &bytes, true, NULL) == MUSTER_OK;
    if (!ready_for_any)
        TRY(create(driver, &handle, &bytes, self->fabric, error));
    return map_handle(driver, handle, bytes, (char **)memory, error);
}

static void release(const struct shareable *self, void *memory)
{
    struct gpu_allocation found;
    if (!self->driver->has(GPU_HAS_VMM))
        self->driver->device->release(memory);
    else if (self->driver->find(memory, &found, NULL) == MUSTER_OK)
        gpu_unmap(self->driver, found.base, found.bytes);
}

/* Memory that is sound, but cannot leave its host, is MUSTER_UNSUPPORTED. */
static muster_status issue(const struct shareable *self, const void *memory, struct ticket *ticket,
                           muster_error *error)
{
    const struct gpu_driver *driver = self->driver;
    struct gpu_allocation found;
    TRY(driver->find(memory, &found, error));
    *ticket = (struct ticket){.kind = found.legacy ? TICKET_IPC : shareable_ticket_kind(self),
                              .base = (uintptr_t)found.base,
                              .bytes = found.bytes,
                              .device = driver->device->current(),
                              .descriptor = -1};
    if (found.legacy)
        return self->fabric ? FAIL(error, MUSTER_UNSUPPORTED,
                                   "memory from cudaMalloc has no fabric handle; use muster_alloc")
                            : driver->ipc_export(ticket, error);

    gpu_handle handle = 0;
    if (driver->retain(&handle, found.base, NULL) != MUSTER_OK)
        return FAIL(error, MUSTER_INVALID,
                    "GPU memory in a window must be from muster_alloc or cudaMalloc");
    const muster_status status = driver->export(handle, ticket, error);
    driver->release(handle);
    return status != MUSTER_OK && self->fabric ? MUSTER_UNSUPPORTED : status;
}

static muster_status map(const struct shareable *self, const struct ticket *ticket,
                         bool same_process, struct mapping *mapping, muster_error *error)
{
    const struct gpu_driver *driver = self->driver;
    struct mapping made = {.base = (char *)(uintptr_t)ticket->base, .bytes = ticket->bytes};
    if (ticket->kind != TICKET_IPC) {
        gpu_handle handle = 0;
        TRY(driver->import(&handle, ticket, error));
        TRY(map_handle(driver, handle, ticket->bytes, &made.base, error));
        made.kind = MAPPING_OWN;
    } else if (same_process) {
        TRY(driver->enable_peer(ticket->device, error));
        made.kind = MAPPING_BORROWED;
    } else {
        /* Unlike VMM, CUDA IPC has had no trial with GPUs that CUDA hides. */
        const muster_status status = driver->ipc_open(&made.base, ticket, error);
        if (status != MUSTER_OK)
            return self->hidden_peers
                       ? FAIL(error, MUSTER_UNSUPPORTED, "%s; use muster_alloc", error->text)
                       : status;
        made.kind = MAPPING_IPC;
    }
    *mapping = made;
    return MUSTER_OK;
}

static void unmap(const struct shareable *self, struct mapping *mapping)
{
    if (mapping->kind == MAPPING_IPC)
        self->driver->ipc_close(mapping->base);
    else if (mapping->kind == MAPPING_OWN)
        gpu_unmap(self->driver, mapping->base, mapping->bytes);
}

const struct shareable_ops shareable_gpu = {allocate, release, issue, map, unmap};
