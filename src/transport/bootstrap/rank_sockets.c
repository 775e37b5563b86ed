/* A listener and the ranks that it has admitted. */
#include "transport/bootstrap/rank_sockets.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "common/error.h"

static const struct rank_sockets_event no_event = {.kind = RANK_SOCKETS_PROGRESS};

/* The last port of this process that stopped accepting, and in the low 16 bits the errno. */
static _Atomic uint32_t last_shortage;

static bool watch(const struct rank_sockets *sockets, int operation, struct rank_socket *client)
{
    struct epoll_event event = {.events = EPOLLIN | (client->wants_write ? EPOLLOUT : 0),
                                .data.ptr = client};
    return epoll_ctl(sockets->poller, operation, client->socket, &event) == 0;
}

/* Closing alone would not end the watch while a forked child holds a copy of the descriptor. */
static void unwatch(const struct rank_sockets *sockets, int descriptor)
{
    epoll_ctl(sockets->poller, EPOLL_CTL_DEL, descriptor, NULL);
}

muster_status rank_sockets_open(struct rank_sockets *sockets, const struct unique_id *id,
                                int listener, muster_error *error)
{
    *sockets = (struct rank_sockets){*id, .listener = {.socket = -1, .poller = -1}, .poller = -1,
                                     BOOTSTRAP_MAX_BYTES};
    TAILQ_INIT(&sockets->clients);
    if (listener >= 0) {
        TRY(listener_open(&sockets->listener, listener, &id->secret, error));
        struct wire_banner banner = {.location = id->location};
        host_name(banner.host);
        memcpy(sockets->listener.banner, &banner, sizeof banner);
        if (rank_sockets_shortage(id->location.port))
            last_shortage = 0;
    }
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = NULL};
    sockets->poller = epoll_create1(EPOLL_CLOEXEC);
    if (sockets->poller >= 0 && (listener < 0 || epoll_ctl(sockets->poller, EPOLL_CTL_ADD,
                                                           sockets->listener.poller, &event) == 0))
        return MUSTER_OK;
    const muster_status status = FAIL_ERRNO(error, "cannot watch a port for other ranks");
    rank_sockets_close(sockets);
    return status;
}

void rank_sockets_drop(struct rank_sockets *sockets, struct rank_socket *client)
{
    TAILQ_REMOVE(&sockets->clients, client, link);
    unwatch(sockets, client->socket);
    socket_close(client->socket);
    wire_reader_reset(&client->reader);
    free(client);
}

bool rank_sockets_move(struct rank_sockets *from, struct rank_sockets *to,
                       struct rank_socket *client)
{
    if (!watch(to, EPOLL_CTL_ADD, client))
        return false;
    unwatch(from, client->socket);
    TAILQ_REMOVE(&from->clients, client, link);
    TAILQ_INSERT_TAIL(&to->clients, client, link);
    return true;
}

void rank_sockets_close(struct rank_sockets *sockets)
{
    listener_close(&sockets->listener);
    for (struct rank_socket *client = TAILQ_FIRST(&sockets->clients), *next; client;
         client = next) {
        next = TAILQ_NEXT(client, link);
        rank_sockets_drop(sockets, client);
    }
    if (sockets->poller >= 0)
        close(sockets->poller);
}

static void flush(struct rank_sockets *sockets, struct rank_socket *client)
{
    wire_outbox_flush(&client->outbox, client->socket);
    if (client->wants_write != (client->outbox.queued > 0)) {
        client->wants_write = client->outbox.queued > 0;
        watch(sockets, EPOLL_CTL_MOD, client);
    }
}

void rank_sockets_send(struct rank_sockets *sockets, struct rank_socket *client,
                       enum wire_kind kind, const void *payload, size_t length)
{
    wire_outbox_add(&client->outbox, client->socket,
                    &(struct wire_message){{kind, length}, payload});
    flush(sockets, client);
}

bool rank_sockets_is_sending(const struct rank_socket *client, enum wire_kind kind)
{
    for (int i = 0; i < client->outbox.queued; i++)
        if (client->outbox.queue[i].header.kind == kind)
            return true;
    return false;
}

int rank_sockets_shortage(uint16_t port)
{
    const uint32_t last = last_shortage;
    return last >> 16 == port ? (uint16_t)last : 0;
}

struct rank_sockets_event rank_sockets_stop_accepting(struct rank_sockets *sockets,
                                                      struct rank_socket *client)
{
    const int cause = errno;
    last_shortage = (uint32_t)sockets->id.location.port << 16 | (uint16_t)cause;
    unwatch(sockets, sockets->listener.poller);
    listener_close(&sockets->listener);
    if (client)
        rank_sockets_drop(sockets, client);
    errno = cause;
    return (struct rank_sockets_event){.kind = RANK_SOCKETS_SHORTAGE};
}

static struct rank_sockets_event admit(struct rank_sockets *sockets)
{
    struct wire_hello hello;
    const int socket = listener_accept(&sockets->listener, &hello, sizeof hello, socket_until(0));
    if (socket < 0)
        return error_is_shortage(errno) ? rank_sockets_stop_accepting(sockets, NULL) : no_event;
    if (hello.ranks > BOOTSTRAP_MAX_RANKS || hello.rank >= hello.ranks) {
        socket_close(socket);
        return no_event;
    }
    struct rank_socket *client = malloc(sizeof *client);
    if (!client) {
        const struct rank_sockets_event event = rank_sockets_stop_accepting(sockets, NULL);
        socket_close(socket);
        errno = ENOMEM;
        return event;
    }
    wire_clean_name(hello.host);
    *client = (struct rank_socket){.socket = socket, .hello = hello};
    TAILQ_INSERT_TAIL(&sockets->clients, client, link);
    return watch(sockets, EPOLL_CTL_ADD, client)
               ? (struct rank_sockets_event){.kind = RANK_SOCKETS_ADMITTED, .client = client}
               : rank_sockets_stop_accepting(sockets, client);
}

/* One event at a time, so that the caller may drop any client. epoll takes them in turn. */
struct rank_sockets_event rank_sockets_wait(struct rank_sockets *sockets, uint64_t deadline)
{
    struct epoll_event event;
    if (epoll_wait(sockets->poller, &event, 1, clock_poll_timeout(deadline)) != 1)
        return (struct rank_sockets_event){.kind = RANK_SOCKETS_IDLE};
    struct rank_socket *client = event.data.ptr;
    if (!client)
        return admit(sockets);
    flush(sockets, client);
    const enum wire_progress progress =
        wire_read(client->socket, &client->reader, sockets->message_limit);
    const bool broken =
        progress == WIRE_BROKEN || (progress == WIRE_CLOSED && client->outbox.broken);
    if (broken)
        unwatch(sockets, client->socket);
    if (broken || progress == WIRE_PENDING)
        return no_event;
    return (struct rank_sockets_event){
        progress == WIRE_COMPLETE ? RANK_SOCKETS_MESSAGE : RANK_SOCKETS_LOST, client, progress};
}
