/*
 * IPC memory on a GPU. Muster's own memory comes from the virtual memory API (VMM), and every
 * importer maps it afresh with access for its own GPU, in the owner's process too. Memory that a
 * user took from cudaMalloc is shared by peer access inside a process, and by CUDA IPC between
 * processes.
 */
#include "common/error.h"
#include "common/sizes.h"
#include "transport/p2p/gpu_driver.h"

muster_status gpu_map(const struct gpu_driver *driver, gpu_handle vmm_handle, size_t bytes,
                      size_t alignment, char **base, muster_error *error)
{
    char *address = NULL;
    TRY(driver->reserve(&address, bytes, alignment, error));
    muster_status status = driver->map(address, bytes, vmm_handle, error);
    if (status != MUSTER_OK) {
        driver->unreserve(address, bytes);
        return status;
    }
    status = driver->set_access(address, bytes, error);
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

/* Releases the handle: from here on, the mapping keeps the memory alive. */
static muster_status map_handle(const struct gpu_driver *driver, gpu_handle vmm_handle,
                                size_t bytes, char **memory, muster_error *error)
{
    const muster_status status = gpu_map(driver, vmm_handle, bytes, 0, memory, error);
    driver->release(vmm_handle);
    return status;
}

static muster_status create(const struct gpu_driver *driver, gpu_handle *vmm_handle, size_t *bytes,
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
    return driver->create(vmm_handle, *bytes, fabric, error);
}

static muster_status allocate(const struct ipc_memory *self, void **memory, size_t bytes,
                              muster_error *error)
{
    const struct gpu_driver *driver = self->driver;

    /* Such a GPU has no peer links either, and its communicators say so. */
    if (!driver->has(GPU_HAS_VMM))
        return driver->device->allocate(memory, bytes, error);

    /* A user's memory may later join a communicator of several hosts, but need not. */
    gpu_handle vmm_handle = 0;
    const bool ready_for_any = !self->fabric && driver->has(GPU_HAS_FABRIC) &&
                               driver->has(GPU_HAS_IMEX_CHANNEL) &&
                               create(driver, &vmm_handle, &bytes, true, NULL) == MUSTER_OK;
    if (!ready_for_any)
        TRY(create(driver, &vmm_handle, &bytes, self->fabric, error));
    return map_handle(driver, vmm_handle, bytes, (char **)memory, error);
}

static void release(const struct ipc_memory *self, void *memory)
{
    struct gpu_allocation found;
    if (!self->driver->has(GPU_HAS_VMM))
        self->driver->device->release(memory);
    else if (self->driver->find_allocation(memory, &found, NULL) == MUSTER_OK)
        gpu_unmap(self->driver, found.base, found.bytes);
}

/* Memory that is valid, but cannot leave its host, is MUSTER_UNSUPPORTED. */
static muster_status export(const struct ipc_memory *self, const void *memory,
                            struct ipc_handle *handle, muster_error *error)
{
    const struct gpu_driver *driver = self->driver;
    struct gpu_allocation found;
    TRY(driver->find_allocation(memory, &found, error));
    *handle =
        (struct ipc_handle){.kind = found.legacy ? IPC_HANDLE_LEGACY : ipc_memory_handle_kind(self),
                            .base = (uintptr_t)found.base,
                            .bytes = found.bytes,
                            .device = driver->device->current(),
                            .descriptor = -1};
    if (found.legacy)
        return self->fabric ? FAIL(error, MUSTER_UNSUPPORTED,
                                   "memory from cudaMalloc has no fabric handle; use muster_alloc")
                            : driver->ipc_export(handle, error);

    gpu_handle vmm_handle = 0;
    if (driver->retain(&vmm_handle, found.base, NULL) != MUSTER_OK)
        return FAIL(error, MUSTER_INVALID,
                    "GPU memory in a window must be from muster_alloc or cudaMalloc");
    const muster_status status = driver->export(vmm_handle, handle, error);
    driver->release(vmm_handle);
    return status != MUSTER_OK && self->fabric ? MUSTER_UNSUPPORTED : status;
}

static muster_status map(const struct ipc_memory *self, const struct ipc_handle *handle,
                         bool same_process, struct ipc_mapping *mapping, muster_error *error)
{
    const struct gpu_driver *driver = self->driver;
    struct ipc_mapping made = {.base = (char *)(uintptr_t)handle->base, .bytes = handle->bytes};
    if (handle->kind != IPC_HANDLE_LEGACY) {
        gpu_handle vmm_handle = 0;
        TRY(driver->import(&vmm_handle, handle, error));
        TRY(map_handle(driver, vmm_handle, handle->bytes, &made.base, error));
        made.kind = MAPPING_OWN;
    } else if (same_process) {
        TRY(driver->enable_peer(handle->device, error));
        made.kind = MAPPING_BORROWED;
    } else {
        /* Unlike VMM, CUDA IPC has not been tested with GPUs that CUDA hides. */
        const muster_status status = driver->ipc_open(&made.base, handle, error);
        if (status != MUSTER_OK)
            return self->hidden_peers
                       ? FAIL(error, MUSTER_UNSUPPORTED, "%s; use muster_alloc", error->text)
                       : status;
        made.kind = MAPPING_LEGACY;
    }
    *mapping = made;
    return MUSTER_OK;
}

static void unmap(const struct ipc_memory *self, struct ipc_mapping *mapping)
{
    if (mapping->kind == MAPPING_LEGACY)
        self->driver->ipc_close(mapping->base);
    else if (mapping->kind == MAPPING_OWN)
        gpu_unmap(self->driver, mapping->base, mapping->bytes);
}

const struct ipc_memory_ops ipc_memory_gpu = {allocate, release, export, map, unmap};
