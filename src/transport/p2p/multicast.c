/*
 * Setting up a multicast object: an island's first rank creates it, the others import it, and all
 * add their GPUs, then bind, then map. Binding and mapping block, with no deadline, until every GPU
 * has been added. So ranks agree on the outcome of each stage before any starts the next.
 */
#include "transport/p2p/multicast.h"

#include <string.h>

#include "common/clock.h"
#include "common/error.h"
#include "transport/p2p/ipc_exchange.h"

enum { RETRY_PAUSE_MS = 250 };

struct multicast_setup {
    struct multicast *multicast;
    struct bootstrap *bootstrap;
    const struct layout *layout;
    int rank;
    const struct ipc_memory *ipc;
    struct multicast_shape shape;
    size_t min_granularity;         /* of what is bound */
    size_t recommended_granularity; /* of the object, and of its address */
};

/* The handle keeps the memory in place for as long as it is bound, even if its owner frees it. */
static muster_status hold_memory(struct multicast_setup *setup, const void *memory,
                                 muster_error *error)
{
    struct multicast *multicast = setup->multicast;
    const struct gpu_driver *driver = multicast->driver;
    struct gpu_allocation found;
    TRY(driver->find_allocation(memory, &found, error));
    if (found.legacy)
        return FAIL(error, MUSTER_UNSUPPORTED,
                    "memory from cudaMalloc cannot be bound to multicast; use muster_alloc");
    setup->shape.bytes = found.bytes;
    TRY(driver->multicast_granularity(setup->shape, false, &setup->min_granularity, error));
    TRY(driver->multicast_granularity(setup->shape, true, &setup->recommended_granularity, error));
    multicast->allocation = found.base;
    multicast->bytes = found.bytes / setup->min_granularity * setup->min_granularity;
    if (multicast->bytes == 0)
        return FAIL(error, MUSTER_UNSUPPORTED,
                    "an allocation of %zu bytes is below multicast's %zu; use muster_alloc",
                    found.bytes, setup->min_granularity);
    TRY(driver->retain(&multicast->memory, found.base, error));
    multicast->has_memory = true;
    return MUSTER_OK;
}

/* An object takes only addresses, so it can have the recommended size, which may be 512 MiB. */
static muster_status agree_on_size(struct multicast_setup *setup, muster_error *error)
{
    struct multicast *multicast = setup->multicast;
    size_t sizes[setup->layout->ranks];
    TRY(bootstrap_all_gather(setup->bootstrap, &multicast->bytes, sizeof *sizes, sizes, error));
    for (int i = 0; i < setup->shape.devices; i++)
        multicast->bytes =
            size_min(multicast->bytes, sizes[layout_local_peer(setup->layout, setup->rank, i)]);
    setup->shape.bytes = multicast->object_bytes =
        size_round_up(multicast->bytes, setup->recommended_granularity);
    return MUSTER_OK;
}

static muster_status create_object(struct multicast_setup *setup, struct ipc_handle *handle,
                                   muster_error *error)
{
    struct multicast *multicast = setup->multicast;
    TRY(multicast->driver->multicast_create(&multicast->object, setup->shape, error));
    multicast->has_object = true;
    handle->kind = ipc_memory_handle_kind(setup->ipc);
    return multicast->driver->export(multicast->object, handle, error);
}

static muster_status import_object(void *context, int peer, const struct ipc_handle *handle,
                                   bool same_process, muster_error *error)
{
    (void)peer, (void)same_process;
    struct multicast *multicast = context;
    TRY(multicast->driver->import(&multicast->object, handle, error));
    multicast->has_object = true;
    return MUSTER_OK;
}

static muster_status exchange_object(struct multicast_setup *setup, muster_error *error)
{
    const bool creates = setup->layout->local_rank_of[setup->rank] == 0;
    bool with[setup->layout->ranks];
    memset(with, false, sizeof with);
    for (int i = 0; i < setup->shape.devices; i++)
        with[layout_local_peer(setup->layout, setup->rank, i)] = creates != (i == 0);
    struct ipc_handle handle = {.descriptor = -1};
    const muster_status status = creates ? create_object(setup, &handle, error) : MUSTER_OK;
    return ipc_exchange_handles(setup->bootstrap, status, &handle, with, import_object,
                                setup->multicast, error);
}

static muster_status set_up(struct multicast_setup *setup, const void *memory, muster_error *error)
{
    struct multicast *multicast = setup->multicast;
    const struct gpu_driver *driver = multicast->driver;
    struct bootstrap *bootstrap = setup->bootstrap;
    TRY(bootstrap_agree(bootstrap, hold_memory(setup, memory, error), error));
    TRY(agree_on_size(setup, error));
    TRY(exchange_object(setup, error));
    TRY(bootstrap_agree(bootstrap, driver->multicast_add_device(multicast->object, error), error));

    muster_status status =
        driver->bind(multicast->object, multicast->memory, multicast->bytes, error);
    multicast->bound = status == MUSTER_OK;
    TRY(bootstrap_agree(bootstrap, status, error));
    status = gpu_map(driver, multicast->object, multicast->object_bytes,
                     setup->recommended_granularity, &multicast->address, error);
    return bootstrap_agree(bootstrap, status, error);
}

static muster_status attempt(struct multicast *multicast, struct bootstrap *bootstrap,
                             const struct layout *layout, const struct ipc_memory *ipc,
                             const void *memory, muster_error *error)
{
    const int rank = bootstrap_config(bootstrap)->rank;
    struct multicast_setup setup = {
        multicast,
        bootstrap,
        layout,
        rank,
        ipc,
        .shape = {.devices = layout_local_ranks(layout, rank), .fabric = ipc->fabric},
        .min_granularity = 1,
        .recommended_granularity = 1};
    multicast->driver = ipc->driver;
    const muster_status status = set_up(&setup, memory, error);
    if (status != MUSTER_OK)
        multicast_close(multicast);
    return status;
}

/* A fabric that is not ready gets one more chance, with a fresh object on all ranks. */
muster_status multicast_open(struct multicast *multicast, struct bootstrap *bootstrap,
                             const struct layout *layout, const struct ipc_memory *ipc,
                             const void *memory, muster_error *error)
{
    muster_status status = attempt(multicast, bootstrap, layout, ipc, memory, error);
    if (status != MUSTER_TIMEOUT)
        return status;
    TRY(bootstrap_status(bootstrap, error));
    clock_sleep(RETRY_PAUSE_MS * NS_PER_MS);
    status = attempt(multicast, bootstrap, layout, ipc, memory, error);
    TRY(bootstrap_status(bootstrap, error));
    multicast->retried = status == MUSTER_OK;
    return status == MUSTER_TIMEOUT ? MUSTER_DEVICE : status;
}

void multicast_close(struct multicast *multicast)
{
    const struct gpu_driver *driver = multicast->driver;
    if (multicast->address)
        gpu_unmap(driver, multicast->address, multicast->object_bytes);
    if (multicast->bound)
        driver->unbind(multicast->object, multicast->bytes);
    if (multicast->has_object)
        driver->release(multicast->object);
    if (multicast->has_memory)
        driver->release(multicast->memory);
    *multicast = (struct multicast){0};
}

char *multicast_address(const struct multicast *multicast, const void *buffer, size_t bytes)
{
    const size_t offset = (uintptr_t)buffer - (uintptr_t)multicast->allocation;
    return multicast->address && offset <= multicast->bytes && bytes <= multicast->bytes - offset
               ? multicast->address + offset
               : NULL;
}
