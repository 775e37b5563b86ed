/* Exchanging IPC handles, so that all ranks map each other's memory. */
#include "transport/p2p/ipc_exchange.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/error.h"
#include "common/host.h"
#include "transport/p2p/fd_passing.h"

struct ipc_offer {
    struct ipc_handle handle;
    uint64_t process; /* from host_process_hash */
};

struct ipc_swap {
    ipc_handle_importer *handler;
    void *context;
    int rank;
    struct ipc_offer *offers;
};

static bool same_process(const struct ipc_swap *swap, int peer)
{
    return swap->offers[peer].process == swap->offers[swap->rank].process;
}

static muster_status import_offer(void *context, int peer, int descriptor, muster_error *error)
{
    const struct ipc_swap *swap = context;
    struct ipc_handle handle = swap->offers[peer].handle;
    handle.descriptor = descriptor;
    return swap->handler(swap->context, peer, &handle, same_process(swap, peer), error);
}

static muster_status import_offers(struct ipc_swap *swap, struct bootstrap *bootstrap,
                                   const bool *with, muster_error *error)
{
    const int ranks = bootstrap_config(bootstrap)->ranks;
    const int own_descriptor = swap->offers[swap->rank].handle.descriptor;
    bool send_to[ranks], receive_from[ranks];
    for (int peer = 0; peer < ranks; peer++) {
        const bool elsewhere = with[peer] && !same_process(swap, peer);
        send_to[peer] = elsewhere && own_descriptor >= 0;
        receive_from[peer] = elsewhere && swap->offers[peer].handle.descriptor >= 0;
    }
    TRY(fd_passing_exchange(bootstrap, own_descriptor, send_to, receive_from, import_offer, swap,
                            error));
    for (int peer = 0; peer < ranks; peer++) {
        const struct ipc_handle *handle = &swap->offers[peer].handle;
        if (with[peer] && !receive_from[peer] && handle->kind != IPC_HANDLE_NONE)
            TRY(import_offer(swap, peer, handle->descriptor, error));
    }
    return MUSTER_OK;
}

muster_status ipc_exchange_handles(struct bootstrap *bootstrap, muster_status status,
                                   const struct ipc_handle *handle, const bool *with,
                                   ipc_handle_importer *handler, void *context, muster_error *error)
{
    const struct bootstrap_config *config = bootstrap_config(bootstrap);
    struct ipc_swap swap = {handler, context, config->rank,
                            malloc(config->ranks * sizeof *swap.offers)};
    if (!swap.offers && status == MUSTER_OK)
        status = FAIL_MEMORY(error, "out of memory");
    const struct ipc_offer offer = {*handle, host_process_hash()};
    status = bootstrap_agree(bootstrap, status, error);
    if (status == MUSTER_OK)
        status = bootstrap_all_gather(bootstrap, &offer, sizeof offer, swap.offers, error);

    /* This last exchange also keeps the descriptor open until this process's ranks have used it. */
    if (status == MUSTER_OK && swap.offers)
        status = bootstrap_agree(bootstrap, import_offers(&swap, bootstrap, with, error), error);
    if (handle->descriptor >= 0)
        close(handle->descriptor);
    free(swap.offers);
    return status;
}

static muster_status export_handle(const struct ipc_memory *ipc, void *memory, size_t bytes,
                                   struct ipc_handle *handle, muster_error *error)
{
    TRY(ipc->ops->export(ipc, memory, handle, error));
    handle->offset = (uintptr_t)memory - handle->base;
    if (bytes > handle->bytes - handle->offset)
        return FAIL(error, MUSTER_INVALID,
                    "the %zu bytes at %p run past the end of their allocation", bytes, memory);
    return MUSTER_OK;
}

static muster_status map_peer_memory(void *context, int peer, const struct ipc_handle *handle,
                                     bool in_process, muster_error *error)
{
    struct ipc_exchange *exchange = context;
    const muster_status status = exchange->ipc.ops->map(&exchange->ipc, handle, in_process,
                                                        &exchange->mappings[peer], error);
    if (status != MUSTER_OK)
        return FAIL(error, status, "the memory of rank %d: %s", peer, error->text);
    exchange->views[peer] = exchange->mappings[peer].base + handle->offset;
    return MUSTER_OK;
}

static muster_status prepare(struct ipc_exchange *exchange, const struct bootstrap *bootstrap,
                             const struct ipc_memory *ipc, muster_error *error)
{
    const int ranks = bootstrap_config(bootstrap)->ranks;
    *exchange = (struct ipc_exchange){*ipc, .views = calloc(ranks, sizeof *exchange->views),
                                      .mappings = calloc(ranks, sizeof *exchange->mappings)};
    if (!exchange->views || !exchange->mappings)
        return FAIL_MEMORY(error, "out of memory");
    exchange->ranks = ranks;
    return MUSTER_OK;
}

muster_status ipc_exchange_open(struct ipc_exchange *exchange, struct bootstrap *bootstrap,
                                const struct ipc_memory *ipc, void *memory, size_t bytes,
                                const bool *with, muster_error *error)
{
    struct ipc_handle handle = {.descriptor = -1};
    muster_status status = prepare(exchange, bootstrap, ipc, error);
    if (status == MUSTER_OK && memory)
        status = export_handle(ipc, memory, bytes, &handle, error);
    status =
        ipc_exchange_handles(bootstrap, status, &handle, with, map_peer_memory, exchange, error);
    if (status != MUSTER_OK)
        ipc_exchange_close(exchange);
    return status;
}

struct lenient_import {
    struct ipc_exchange *exchange;
    muster_error *failures;
};

static muster_status map_if_possible(void *context, int peer, const struct ipc_handle *handle,
                                     bool in_process, muster_error *error)
{
    (void)error;
    const struct lenient_import *import = context;
    (void)map_peer_memory(import->exchange, peer, handle, in_process, &import->failures[peer]);
    return MUSTER_OK;
}

muster_status ipc_exchange_open_each(struct ipc_exchange *exchange, struct bootstrap *bootstrap,
                                     const struct ipc_memory *ipc, void *memory, size_t bytes,
                                     const bool *with, muster_error *failures, muster_error *error)
{
    const struct bootstrap_config *config = bootstrap_config(bootstrap);
    struct lenient_import import = {exchange, failures};
    struct ipc_handle handle = {.descriptor = -1};
    const muster_status status = prepare(exchange, bootstrap, ipc, error);
    if (memchr(with, true, config->ranks) &&
        export_handle(ipc, memory, bytes, &handle, &failures[config->rank]) != MUSTER_OK)
        handle.kind = IPC_HANDLE_NONE;
    return ipc_exchange_handles(bootstrap, status, &handle, with, map_if_possible, &import, error);
}

void ipc_exchange_close(struct ipc_exchange *exchange)
{
    for (int peer = 0; peer < exchange->ranks; peer++)
        if (exchange->mappings[peer].kind != MAPPING_NONE)
            exchange->ipc.ops->unmap(&exchange->ipc, &exchange->mappings[peer]);
    free(exchange->views);
    free(exchange->mappings);
    *exchange = (struct ipc_exchange){0};
}

muster_status ipc_exchange_try(struct bootstrap *bootstrap, const struct ipc_memory *ipc,
                               const bool *with, muster_error *error)
{
    const bool takes_part = memchr(with, true, bootstrap_config(bootstrap)->ranks);
    void *memory = NULL;
    struct ipc_exchange exchange = {0};
    muster_status status = takes_part ? ipc->ops->allocate(ipc, &memory, 1, error) : MUSTER_OK;
    status = bootstrap_agree(bootstrap, status, error);
    if (status == MUSTER_OK)
        status = ipc_exchange_open(&exchange, bootstrap, ipc, memory, 1, with, error);
    ipc_exchange_close(&exchange);
    if (memory)
        ipc->ops->release(ipc, memory);
    return status;
}
