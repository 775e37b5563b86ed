/* A hub's listening socket and its connections. */
#include "transport/hub_port.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/error.h"
#include "transport/bootstrap.h"

/* Connections that have not yet shown the token. One more displaces the oldest. */
enum { MAX_STRANGERS = 64 };

static const struct hub_event no_event = {.kind = HUB_NOTHING};

static int watch(const struct hub_port *port, int operation, struct hub_connection *connection)
{
    struct epoll_event event = {.events = EPOLLIN | (connection->awaits_room ? EPOLLOUT : 0),
                                .data.ptr = connection};
    return epoll_ctl(port->poller, operation, connection->socket, &event);
}

/* Closing alone would leave the socket in the poller while a forked child holds a copy. */
static void close_watched(const struct hub_port *port, int socket)
{
    epoll_ctl(port->poller, EPOLL_CTL_DEL, socket, NULL);
    wire_close(socket);
}

muster_status hub_port_open(struct hub_port *port, struct wire_id *id, muster_error *error)
{
    *port = (struct hub_port){.token = id->token, .poller = -1};
    TAILQ_INIT(&port->members);
    TAILQ_INIT(&port->strangers);
    port->listener = wire_listen(id);
    if (port->listener < 0)
        return FAIL_ERRNO(error, "cannot open a TCP port for the ranks to meet at");

    struct epoll_event event = {.events = EPOLLIN, .data.ptr = NULL};
    port->poller = epoll_create1(EPOLL_CLOEXEC);
    if (port->poller >= 0 && epoll_ctl(port->poller, EPOLL_CTL_ADD, port->listener, &event) == 0)
        return MUSTER_OK;
    const muster_status status = FAIL_ERRNO(error, "cannot watch the port where the ranks meet");
    hub_port_close(port);
    return status;
}

void hub_port_drop(struct hub_port *port, struct hub_connection *connection)
{
    struct hub_connections *list = connection->admitted ? &port->members : &port->strangers;
    TAILQ_REMOVE(list, connection, link);
    port->stranger_count -= !connection->admitted;
    close_watched(port, connection->socket);
    wire_reader_reset(&connection->reader);
    free(connection);
}

static void drop_all(struct hub_port *port, struct hub_connection *first)
{
    for (struct hub_connection *next = NULL; first; first = next) {
        next = TAILQ_NEXT(first, link);
        hub_port_drop(port, first);
    }
}

void hub_port_close(struct hub_port *port)
{
    if (port->listener >= 0)
        wire_close(port->listener);
    drop_all(port, TAILQ_FIRST(&port->members));
    drop_all(port, TAILQ_FIRST(&port->strangers));
    if (port->poller >= 0)
        close(port->poller);
}

/* A failed write is only forgotten: the member's last words and its end are yet to be read. */
static void flush(struct hub_port *port, struct hub_connection *member)
{
    while (member->queued > 0 &&
           wire_write(member->socket, &member->queue[0], &member->sent) != WIRE_PENDING) {
        member->queued--;
        member->sent = 0;
        memmove(&member->queue[0], &member->queue[1], member->queued * sizeof member->queue[0]);
    }
    if (member->awaits_room != (member->queued > 0)) {
        member->awaits_room = member->queued > 0;
        watch(port, EPOLL_CTL_MOD, member);
    }
}

void hub_port_send(struct hub_port *port, struct hub_connection *member, enum wire_kind kind,
                   const void *payload, size_t length)
{
    member->queue[member->queued++] = (struct wire_message){{kind, (uint32_t)length}, payload};
    flush(port, member);
}

bool hub_port_is_sending(const struct hub_connection *member, enum wire_kind kind)
{
    for (int i = 0; i < member->queued; i++)
        if (member->queue[i].header.kind == kind)
            return true;
    return false;
}

static bool accept_hello(const struct hub_port *port, struct hub_connection *stranger)
{
    const struct wire_reader *reader = &stranger->reader;
    struct wire_hello *hello = &stranger->hello;
    if (reader->header.kind != WIRE_HELLO || reader->header.length != sizeof *hello)
        return false;
    memcpy(hello, reader->payload, sizeof *hello);
    return wire_token_equal(&hello->token, &port->token) && hello->ranks <= BOOTSTRAP_MAX_RANKS &&
           hello->rank < hello->ranks;
}

static struct hub_event hear_stranger(struct hub_port *port, struct hub_connection *stranger)
{
    const enum wire_progress progress =
        wire_read(stranger->socket, &stranger->reader, sizeof stranger->hello);
    if (progress == WIRE_PENDING)
        return no_event;
    if (progress != WIRE_COMPLETE || !accept_hello(port, stranger)) {
        hub_port_drop(port, stranger);
        return no_event;
    }
    wire_reader_reset(&stranger->reader);
    TAILQ_REMOVE(&port->strangers, stranger, link);
    TAILQ_INSERT_TAIL(&port->members, stranger, link);
    port->stranger_count--;
    stranger->admitted = true;
    return (struct hub_event){.kind = HUB_ADMITTED, .member = stranger};
}

static struct hub_event hear_member(struct hub_connection *member)
{
    const enum wire_progress progress =
        wire_read(member->socket, &member->reader, BOOTSTRAP_MAX_BYTES);
    if (progress == WIRE_PENDING)
        return no_event;
    return (struct hub_event){progress == WIRE_COMPLETE ? HUB_MESSAGE : HUB_LOST, member, progress};
}

/* Those who wait to be accepted see their connections reset. */
static struct hub_event stop_accepting(struct hub_port *port, int cause)
{
    close_watched(port, port->listener);
    port->listener = -1;
    errno = cause;
    return (struct hub_event){.kind = HUB_REFUSING};
}

static struct hub_event handle_accept_error(struct hub_port *port)
{
    /* Any other error belongs to one connection, which is gone. */
    if (errno != EMFILE && errno != ENFILE && errno != ENOBUFS && errno != ENOMEM)
        return no_event;
    if (port->stranger_count == 0)
        return stop_accepting(port, errno);
    hub_port_drop(port, TAILQ_FIRST(&port->strangers));
    return no_event;
}

static struct hub_event accept_stranger(struct hub_port *port)
{
    const int socket = accept4(port->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (socket < 0)
        return handle_accept_error(port);
    if (port->stranger_count == MAX_STRANGERS)
        hub_port_drop(port, TAILQ_FIRST(&port->strangers));

    struct hub_connection *stranger = calloc(1, sizeof *stranger);
    if (stranger)
        stranger->socket = socket;
    if (!stranger || watch(port, EPOLL_CTL_ADD, stranger) != 0) {
        const int cause = errno;
        free(stranger);
        close(socket);
        return stop_accepting(port, cause);
    }
    TAILQ_INSERT_TAIL(&port->strangers, stranger, link);
    port->stranger_count++;
    return hear_stranger(port, stranger);
}

/* One at a time, so that handling an event may drop any connection. epoll takes them in turn. */
struct hub_event hub_port_wait(struct hub_port *port, uint64_t deadline)
{
    struct epoll_event event;
    if (epoll_wait(port->poller, &event, 1, wire_milliseconds_until(deadline)) != 1)
        return no_event;
    struct hub_connection *connection = event.data.ptr;
    if (!connection)
        return accept_stranger(port);
    if (!connection->admitted)
        return hear_stranger(port, connection);
    flush(port, connection);
    return hear_member(connection);
}
