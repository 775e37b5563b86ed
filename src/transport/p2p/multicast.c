/*
 * Setting up a multicast object: rank 0 creates it, all import it and add their GPUs, then bind,
 * then map. Binding and mapping block, with no deadline, until every GPU has been added. So ranks
 * agree on the outcome of each stage before any starts the next.
 */
#include "transport/p2p/multicast.h"

#include "common/clock.h"
#include "common/error.h"
#include "transport/p2p/ipc_exchange.h"

enum { RETRY_PAUSE_MS = 250 };

struct setup {
    struct multicast *multicast;
    struct bootstrap *bootstrap;
    const struct shareable *shareable;
    struct multicast_shape shape;
    size_t least_unit; /* of what is bound */
    size_t best_unit;  /* of the object, and of its address */
};

/* The handle keeps the memory in place for as long as it is bound, even if its owner frees it. */
static muster_status hold_memory(struct setup *setup, const void *memory, muster_error *error)
{
    struct multicast *multicast = setup->multicast;
    const struct gpu_driver *driver = multicast->driver;
    struct gpu_allocation found;
    TRY(driver->find(memory, &found, error));
    if (found.legacy)
        return FAIL(error, MUSTER_UNSUPPORTED,
                    "memory from cudaMalloc cannot be bound to multicast; use muster_alloc");
    setup->shape.bytes = found.bytes;
    TRY(driver->multicast_granularity(setup->shape, false, &setup->least_unit, error));
    TRY(driver->multicast_granularity(setup->shape, true, &setup->best_unit, error));
    multicast->allocation = found.base;
    multicast->bytes = found.bytes / setup->least_unit * setup->least_unit;
    if (multicast->bytes == 0)
        return FAIL(error, MUSTER_UNSUPPORTED,
                    "an allocation of %zu bytes is below multicast's %zu; use muster_alloc",
                    found.bytes, setup->least_unit);
    TRY(driver->retain(&multicast->memory, found.base, error));
    multicast->has_memory = true;
    return MUSTER_OK;
}

/* An object takes only addresses, so it can have the recommended size, which may be 512 MiB. */
static muster_status agree_on_size(struct setup *setup, muster_error *error)
{
    struct multicast *multicast = setup->multicast;
    size_t sizes[PLAN_MAX_RANKS];
    TRY(bootstrap_all_gather(setup->bootstrap, &multicast->bytes, sizeof *sizes, sizes, error));
    for (int rank = 0; rank < setup->shape.devices; rank++)
        multicast->bytes = size_min(multicast->bytes, sizes[rank]);
    setup->shape.bytes = multicast->object_bytes =
        size_round_up(multicast->bytes, setup->best_unit);
    return MUSTER_OK;
}

static muster_status create_object(struct setup *setup, struct ticket *ticket, muster_error *error)
{
    struct multicast *multicast = setup->multicast;
    TRY(multicast->driver->multicast_create(&multicast->object, setup->shape, error));
    multicast->has_object = true;
    ticket->kind = shareable_ticket_kind(setup->shareable);
    return multicast->driver->export(multicast->object, ticket, error);
}

static muster_status import_object(void *context, int peer, const struct ticket *ticket,
                                   bool same_process, muster_error *error)
{
    (void)peer, (void)same_process;
    struct multicast *multicast = context;
    TRY(multicast->driver->import(&multicast->object, ticket, error));
    multicast->has_object = true;
    return MUSTER_OK;
}

static muster_status share_object(struct setup *setup, muster_error *error)
{
    const bool creates = bootstrap_config(setup->bootstrap)->rank == 0;
    bool with[PLAN_MAX_RANKS];
    for (int peer = 0; peer < setup->shape.devices; peer++)
        with[peer] = creates != (peer == 0);
    struct ticket ticket = {.descriptor = -1};
    const muster_status status = creates ? create_object(setup, &ticket, error) : MUSTER_OK;
    return share_tickets(setup->bootstrap, status, &ticket, with, import_object, setup->multicast,
                         error);
}

static muster_status set_up(struct setup *setup, const void *memory, muster_error *error)
{
    struct multicast *multicast = setup->multicast;
    const struct gpu_driver *driver = multicast->driver;
    struct bootstrap *bootstrap = setup->bootstrap;
    TRY(share_outcome(bootstrap, hold_memory(setup, memory, error), error));
    TRY(agree_on_size(setup, error));
    TRY(share_object(setup, error));
    TRY(share_outcome(bootstrap, driver->join(multicast->object, error), error));

    muster_status status =
        driver->bind(multicast->object, multicast->memory, multicast->bytes, error);
    multicast->bound = status == MUSTER_OK;
    TRY(share_outcome(bootstrap, status, error));
    status = gpu_map(driver, multicast->object, multicast->object_bytes, setup->best_unit,
                     &multicast->address, error);
    return share_outcome(bootstrap, status, error);
}

static muster_status attempt(struct multicast *multicast, struct bootstrap *bootstrap,
                             const struct shareable *shareable, const void *memory,
                             muster_error *error)
{
    struct setup setup = {
        multicast,
        bootstrap,
        shareable,
        .shape = {.devices = bootstrap_config(bootstrap)->ranks, .fabric = shareable->fabric},
        .least_unit = 1,
        .best_unit = 1};
    multicast->driver = shareable->driver;
    const muster_status status = set_up(&setup, memory, error);
    if (status != MUSTER_OK)
        multicast_close(multicast);
    return status;
}

/* A fabric that is not ready gets one more chance, with a fresh object on all ranks. */
muster_status multicast_open(struct multicast *multicast, struct bootstrap *bootstrap,
                             const struct shareable *shareable, const void *memory,
                             muster_error *error)
{
    muster_status status = attempt(multicast, bootstrap, shareable, memory, error);
    if (status != MUSTER_TIMEOUT)
        return status;
    TRY(bootstrap_status(bootstrap, error));
    clock_sleep(RETRY_PAUSE_MS * NS_PER_MS);
    status = attempt(multicast, bootstrap, shareable, memory, error);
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
