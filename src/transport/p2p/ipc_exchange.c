/* Mapping each other's memory, all ranks together. */
#include "transport/p2p/ipc_exchange.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/error.h"
#include "transport/p2p/fd_passing.h"

/* Tells processes apart, also those in different containers. */
struct process_id {
    uint64_t pid_namespace;
    uint64_t pid;
};

static bool process_id_equal(struct process_id a, struct process_id b)
{
    return a.pid_namespace == b.pid_namespace && a.pid == b.pid;
}

struct offer {
    struct ticket ticket;
    struct process_id process;
};

struct exchange {
    ticket_handler *handler;
    void *context;
    int rank;
    struct offer offers[PLAN_MAX_RANKS];
};

static struct process_id process_id(void)
{
    struct stat file;
    return (struct process_id){stat("/proc/self/ns/pid", &file) == 0 ? file.st_ino : 0, getpid()};
}

muster_status share_outcome(struct bootstrap *bootstrap, muster_status status, muster_error *error)
{
    const int ranks = bootstrap_config(bootstrap)->ranks;
    const int32_t mine = status;
    int32_t statuses[PLAN_MAX_RANKS];
    TRY(bootstrap_all_gather(bootstrap, &mine, sizeof mine, statuses, error));
    /* A rank that has only seen another fail knows less about the cause. */
    int first = 0;
    for (int rank = 1; rank < ranks; rank++)
        if (statuses[first] == MUSTER_OK ||
            (statuses[first] == MUSTER_PEER && statuses[rank] != MUSTER_OK &&
             statuses[rank] != MUSTER_PEER))
            first = rank;
    if (statuses[first] == MUSTER_OK)
        return MUSTER_OK;

    muster_error text = {{0}};
    muster_error *texts = malloc(ranks * sizeof *texts);
    if (!texts) {
        bootstrap_fail(bootstrap, FAIL_MEMORY(&text, "out of memory"), text.text);
        return bootstrap_status(bootstrap, error);
    }
    if (status != MUSTER_OK)
        strncpy(text.text, error->text, sizeof text.text);
    status = bootstrap_all_gather(bootstrap, &text, sizeof text, texts, error);
    if (status == MUSTER_OK)
        status = FAIL(error, (muster_status)statuses[first], REMOTE_ERROR_TAG "%s", first,
                      texts[first].text);
    free(texts);
    return status;
}

/* Hosts number their processes alike, so this holds only for tickets that stay on one. */
static bool same_process(const struct exchange *exchange, int peer)
{
    return process_id_equal(exchange->offers[peer].process,
                            exchange->offers[exchange->rank].process);
}

static muster_status take_offer(void *context, int peer, int descriptor, muster_error *error)
{
    const struct exchange *exchange = context;
    struct ticket ticket = exchange->offers[peer].ticket;
    ticket.descriptor = descriptor;
    return exchange->handler(exchange->context, peer, &ticket, same_process(exchange, peer), error);
}

static muster_status take_offers(struct exchange *exchange, struct bootstrap *bootstrap,
                                 const bool *with, muster_error *error)
{
    const int ranks = bootstrap_config(bootstrap)->ranks;
    const int own_descriptor = exchange->offers[exchange->rank].ticket.descriptor;
    bool send_to[PLAN_MAX_RANKS] = {0};
    bool receive_from[PLAN_MAX_RANKS] = {0};
    for (int peer = 0; peer < ranks; peer++) {
        const bool far = with[peer] && !same_process(exchange, peer);
        send_to[peer] = far && own_descriptor >= 0;
        receive_from[peer] = far && exchange->offers[peer].ticket.descriptor >= 0;
    }
    TRY(descriptors_exchange(bootstrap, own_descriptor, send_to, receive_from, take_offer, exchange,
                             error));
    for (int peer = 0; peer < ranks; peer++) {
        const struct ticket *ticket = &exchange->offers[peer].ticket;
        if (with[peer] && !receive_from[peer] && ticket->kind != TICKET_NONE)
            TRY(take_offer(exchange, peer, ticket->descriptor, error));
    }
    return MUSTER_OK;
}

muster_status share_tickets(struct bootstrap *bootstrap, muster_status status,
                            const struct ticket *ticket, const bool *with, ticket_handler *handler,
                            void *context, muster_error *error)
{
    struct exchange exchange = {handler, context, .rank = bootstrap_config(bootstrap)->rank};
    const struct offer offer = {*ticket, process_id()};
    status = share_outcome(bootstrap, status, error);
    if (status == MUSTER_OK)
        status = bootstrap_all_gather(bootstrap, &offer, sizeof offer, exchange.offers, error);

    /* This last exchange also keeps the descriptor open until this process's ranks have used it. */
    if (status == MUSTER_OK)
        status = share_outcome(bootstrap, take_offers(&exchange, bootstrap, with, error), error);
    if (ticket->descriptor >= 0)
        close(ticket->descriptor);
    return status;
}

static muster_status make_ticket(const struct shareable *shareable, void *memory, size_t bytes,
                                 struct ticket *ticket, muster_error *error)
{
    TRY(shareable->ops->issue(shareable, memory, ticket, error));
    ticket->offset = (uintptr_t)memory - ticket->base;
    if (bytes > ticket->bytes - ticket->offset)
        return FAIL(error, MUSTER_INVALID,
                    "the %zu bytes at %p run past the end of their allocation", bytes, memory);
    return MUSTER_OK;
}

static muster_status map_ticket(void *context, int peer, const struct ticket *ticket,
                                bool in_process, muster_error *error)
{
    struct share *share = context;
    const muster_status status = share->shareable.ops->map(&share->shareable, ticket, in_process,
                                                           &share->mappings[peer], error);
    if (status != MUSTER_OK)
        return FAIL(error, status, "the memory of rank %d: %s", peer, error->text);
    share->views[peer] = share->mappings[peer].base + ticket->offset;
    return MUSTER_OK;
}

muster_status share_open(struct share *share, struct bootstrap *bootstrap,
                         const struct shareable *shareable, void *memory, size_t bytes,
                         const bool *with, muster_error *error)
{
    struct ticket ticket = {.descriptor = -1};
    share->shareable = *shareable;
    muster_status status =
        memory ? make_ticket(shareable, memory, bytes, &ticket, error) : MUSTER_OK;
    status = share_tickets(bootstrap, status, &ticket, with, map_ticket, share, error);
    if (status != MUSTER_OK)
        share_close(share);
    return status;
}

void share_close(struct share *share)
{
    for (int peer = 0; peer < PLAN_MAX_RANKS; peer++)
        if (share->mappings[peer].kind != MAPPING_NONE)
            share->shareable.ops->unmap(&share->shareable, &share->mappings[peer]);
    *share = (struct share){0};
}

muster_status share_try(struct bootstrap *bootstrap, const struct shareable *shareable,
                        const bool *with, muster_error *error)
{
    const bool takes_part = memchr(with, true, bootstrap_config(bootstrap)->ranks);
    void *memory = NULL;
    struct share share = {0};
    muster_status status =
        takes_part ? shareable->ops->allocate(shareable, &memory, 1, error) : MUSTER_OK;
    status = share_outcome(bootstrap, status, error);
    if (status == MUSTER_OK)
        status = share_open(&share, bootstrap, shareable, memory, 1, with, error);
    share_close(&share);
    if (memory)
        shareable->ops->release(shareable, memory);
    return status;
}
