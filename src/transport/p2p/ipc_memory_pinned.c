/* Shareable host memory for GPUs. Each rank pins a mapping of its own, so none outlives another. */
#include "common/error.h"
#include "transport/p2p/gpu_driver.h"

static muster_status allocate(const struct ipc_memory *self, void **memory, size_t bytes,
                              muster_error *error)
{
    return ipc_memory_host.allocate(self, memory, bytes, error);
}

static void release(const struct ipc_memory *self, void *memory)
{
    ipc_memory_host.release(self, memory);
}

static muster_status export(const struct ipc_memory *self, const void *memory,
                            struct ipc_handle *handle, muster_error *error)
{
    return ipc_memory_host.export(self, memory, handle, error);
}

static void unmap(const struct ipc_memory *self, struct ipc_mapping *mapping)
{
    self->driver->device->unpin(mapping->host);
    ipc_memory_host.unmap(self, mapping);
}

static muster_status map(const struct ipc_memory *self, const struct ipc_handle *handle,
                         bool same_process, struct ipc_mapping *mapping, muster_error *error)
{
    (void)same_process;
    struct ipc_mapping pinned;
    TRY(ipc_memory_host.map(self, handle, false, &pinned, error));
    const muster_status status =
        self->driver->device->pin(pinned.host, pinned.bytes, (void **)&pinned.base, error);
    if (status == MUSTER_OK)
        *mapping = pinned;
    else
        ipc_memory_host.unmap(self, &pinned);
    return status;
}

const struct ipc_memory_ops ipc_memory_pinned = {allocate, release, export, map, unmap};
