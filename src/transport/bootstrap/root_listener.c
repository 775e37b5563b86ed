/* A hub's listening socket and its connections. */
#include "transport/bootstrap/root_listener.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/error.h"
#include "common/siphash.h"
#include "transport/bootstrap/bootstrap.h"
#include "transport/socket/ip.h"

/* One more displaces the oldest. A rank may call at several addresses at once. */
static const int room[HUB_MEMBER] = {[HUB_STRANGER] = 64, [HUB_CALLER] = 4 * BOOTSTRAP_MAX_RANKS};

static const struct hub_event no_event = {.kind = HUB_NOTHING};

/* Of the last port in this process that has stopped accepting: its number, and below it the errno.
 */
static _Atomic uint32_t last_shortage;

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

muster_status hub_port_open(struct hub_port *port, const struct wire_id *id, int listener,
                            muster_error *error)
{
    *port = (struct hub_port){.id = *id, .listener = listener, .poller = -1};
    for (int standing = 0; standing < HUB_STANDINGS; standing++)
        TAILQ_INIT(&port->lists[standing]);
    /*
     * The kernel then hands over a connection together with its first bytes, so a rank is known at
     * once and a crowd of strangers cannot push it out. Where that is refused, the hub still works.
     */
    const int silent_seconds = 10;
    if (listener >= 0)
        (void)ip_set_option(listener, IPPROTO_TCP, TCP_DEFER_ACCEPT, silent_seconds);
    if (listener >= 0 && hub_port_shortage(id->place.port))
        last_shortage = 0;

    struct epoll_event event = {.events = EPOLLIN, .data.ptr = NULL};
    port->poller = epoll_create1(EPOLL_CLOEXEC);
    if (port->poller >= 0 &&
        (listener < 0 || epoll_ctl(port->poller, EPOLL_CTL_ADD, listener, &event) == 0))
        return MUSTER_OK;
    const muster_status status = FAIL_ERRNO(error, "cannot watch the port where the ranks meet");
    hub_port_close(port);
    return status;
}

static void delist(struct hub_port *port, struct hub_connection *connection)
{
    TAILQ_REMOVE(&port->lists[connection->standing], connection, link);
    port->counts[connection->standing]--;
}

static void enlist(struct hub_port *port, struct hub_connection *connection,
                   enum hub_standing standing)
{
    if (standing != HUB_MEMBER && port->counts[standing] == room[standing])
        hub_port_drop(port, TAILQ_FIRST(&port->lists[standing]));
    connection->standing = standing;
    TAILQ_INSERT_TAIL(&port->lists[standing], connection, link);
    port->counts[standing]++;
}

void hub_port_drop(struct hub_port *port, struct hub_connection *connection)
{
    delist(port, connection);
    close_watched(port, connection->socket);
    wire_reader_reset(&connection->reader);
    free(connection);
}

bool hub_port_move(struct hub_port *from, struct hub_port *to, struct hub_connection *member)
{
    if (watch(to, EPOLL_CTL_ADD, member) != 0)
        return false;
    epoll_ctl(from->poller, EPOLL_CTL_DEL, member->socket, NULL);
    delist(from, member);
    enlist(to, member, HUB_MEMBER);
    return true;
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
    for (int standing = 0; standing < HUB_STANDINGS; standing++)
        drop_all(port, TAILQ_FIRST(&port->lists[standing]));
    if (port->poller >= 0)
        close(port->poller);
}

static void flush(struct hub_port *port, struct hub_connection *member)
{
    wire_outbox_flush(&member->outbox, member->socket);
    if (member->awaits_room != (member->outbox.queued > 0)) {
        member->awaits_room = member->outbox.queued > 0;
        watch(port, EPOLL_CTL_MOD, member);
    }
}

void hub_port_send(struct hub_port *port, struct hub_connection *member, enum wire_kind kind,
                   const void *payload, size_t length)
{
    if (!wire_outbox_add(&member->outbox, &(struct wire_message){{kind, length}, payload}))
        shutdown(member->socket, SHUT_RDWR);
    flush(port, member);
}

bool hub_port_is_sending(const struct hub_connection *member, enum wire_kind kind)
{
    for (int i = 0; i < member->outbox.queued; i++)
        if (member->outbox.queue[i].header.kind == kind)
            return true;
    return false;
}

struct wire_id hub_port_id(const struct hub_port *port, uint32_t serial)
{
    struct wire_id id = port->id;
    for (uint32_t half = 0; port->shared && half < 2; half++) {
        const uint64_t bytes =
            siphash(port->id.token.bytes, (uint32_t[]){serial, half}, sizeof(uint32_t[2]));
        memcpy(id.token.bytes + half * sizeof bytes, &bytes, sizeof bytes);
        id.place.serial = serial;
    }
    return id;
}

/* A new socket has room for either answer. */
static bool answer_knock(const struct hub_port *port, struct hub_connection *stranger)
{
    struct wire_proof proof;
    struct wire_knock knock = {0};
    (void)wire_take(&stranger->reader, WIRE_KNOCK, &knock, sizeof knock);
    stranger->serial = (uint32_t)knock.serial;
    const struct wire_id id = hub_port_id(port, stranger->serial);
    const enum handshake_verdict verdict =
        handshake_check_knock(&stranger->handshake, &id, &stranger->reader, &proof);
    const struct wire_message good = {{WIRE_PROOF, sizeof proof}, &proof};
    const struct wire_message bad = {{WIRE_REFUSAL, sizeof port->id.dialect}, &port->id.dialect};
    return verdict != HANDSHAKE_FOREIGN &&
           wire_write(stranger->socket, verdict == HANDSHAKE_GOOD ? &good : &bad, &(size_t){0}) ==
               WIRE_COMPLETE &&
           verdict == HANDSHAKE_GOOD;
}

int hub_port_shortage(uint16_t number)
{
    const uint32_t last = last_shortage;
    return last >> 16 == number ? (uint16_t)last : 0;
}

struct hub_event hub_port_stop_accepting(struct hub_port *port, int cause,
                                         struct hub_connection *newcomer)
{
    last_shortage = (uint32_t)port->id.place.port << 16 | (uint16_t)cause;
    if (port->listener >= 0)
        close_watched(port, port->listener);
    port->listener = -1;
    if (newcomer)
        hub_port_drop(port, newcomer);
    errno = cause;
    return (struct hub_event){.kind = HUB_REFUSING};
}

static struct hub_event hear_newcomer(struct hub_port *port, struct hub_connection *newcomer)
{
    struct wire_reader *reader = &newcomer->reader;
    const enum wire_progress progress = wire_read(newcomer->socket, reader, sizeof newcomer->hello);
    if (progress == WIRE_PENDING)
        return no_event;
    if (progress == WIRE_NO_MEMORY)
        return hub_port_stop_accepting(port, ENOMEM, newcomer);
    const struct wire_id id = hub_port_id(port, newcomer->serial);
    const bool knocks = newcomer->standing == HUB_STRANGER;
    if (progress != WIRE_COMPLETE ||
        !(knocks
              ? answer_knock(port, newcomer)
              : handshake_check_hello(&newcomer->handshake, &id.token, reader, &newcomer->hello))) {
        hub_port_drop(port, newcomer);
        return no_event;
    }
    wire_reader_reset(reader);
    delist(port, newcomer);
    enlist(port, newcomer, knocks ? HUB_CALLER : HUB_MEMBER);
    return knocks ? no_event : (struct hub_event){.kind = HUB_ADMITTED, .member = newcomer};
}

static struct hub_event hear_member(const struct hub_port *port, struct hub_connection *member)
{
    const enum wire_progress progress =
        wire_read(member->socket, &member->reader, BOOTSTRAP_MAX_BYTES);
    if (progress == WIRE_BROKEN || (progress == WIRE_CLOSED && member->outbox.broken)) {
        epoll_ctl(port->poller, EPOLL_CTL_DEL, member->socket, NULL);
        return no_event;
    }
    if (progress == WIRE_PENDING)
        return no_event;
    return (struct hub_event){progress == WIRE_COMPLETE ? HUB_MESSAGE : HUB_LOST, member, progress};
}

static struct hub_event handle_accept_error(struct hub_port *port)
{
    /* Any other error belongs to one connection, which is gone. */
    if (!error_is_shortage(errno))
        return no_event;
    if (port->counts[HUB_STRANGER] == 0)
        return hub_port_stop_accepting(port, errno, NULL);
    hub_port_drop(port, TAILQ_FIRST(&port->lists[HUB_STRANGER]));
    return no_event;
}

static struct hub_event accept_stranger(struct hub_port *port)
{
    const int socket = accept4(port->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (socket < 0)
        return handle_accept_error(port);

    struct hub_connection *stranger = calloc(1, sizeof *stranger);
    if (stranger)
        stranger->socket = socket;
    if (!stranger || watch(port, EPOLL_CTL_ADD, stranger) != 0) {
        const struct hub_event event = hub_port_stop_accepting(port, errno, NULL);
        free(stranger);
        close(socket);
        return event;
    }
    enlist(port, stranger, HUB_STRANGER);
    return hear_newcomer(port, stranger);
}

/* One at a time, so that handling an event may drop any connection. epoll takes them in turn. */
struct hub_event hub_port_wait(struct hub_port *port, uint64_t deadline)
{
    struct epoll_event event;
    if (epoll_wait(port->poller, &event, 1, wire_milliseconds_until(deadline)) != 1)
        return (struct hub_event){.kind = HUB_IDLE};
    struct hub_connection *connection = event.data.ptr;
    if (!connection)
        return accept_stranger(port);
    if (connection->standing != HUB_MEMBER)
        return hear_newcomer(port, connection);
    flush(port, connection);
    return hear_member(port, connection);
}
