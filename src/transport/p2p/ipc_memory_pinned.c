/* Shareable host memory for GPUs. Each rank pins a mapping of its own, so none outlives another. */
#include "common/error.h"
#include "transport/p2p/gpu_driver.h"

static muster_status allocate(const struct shareable *self, void **memory, size_t bytes,
                              muster_error *error)
{
    return shareable_host.allocate(self, memory, bytes, error);
}

static void release(const struct shareable *self, void *memory)
{
    shareable_host.release(self, memory);
}

static muster_status issue(const struct shareable *self, const void *memory, struct ticket *ticket,
                           muster_error *error)
{
    return shareable_host.issue(self, memory, ticket, error);
}

static void unmap(const struct shareable *self, struct mapping *mapping)
{
    self->driver->device->unpin(mapping->host);
    shareable_host.unmap(self, mapping);
}

static muster_status map(const struct shareable *self, const struct ticket *ticket,
                         bool same_process, struct mapping *mapping, muster_error *error)
{
    (void)same_process;
    struct mapping pinned;
    TRY(shareable_host.map(self, ticket, false, &pinned, error));
    const muster_status status =
        self->driver->device->pin(pinned.host, pinned.bytes, (void **)&pinned.base, error);
    if (status == MUSTER_OK)
        *mapping = pinned;
    else
        shareable_host.unmap(self, &pinned);
    return status;
}

const struct shareable_ops shareable_pinned = {allocate, release, issue, map, unmap};
