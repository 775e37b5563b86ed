/* A root's listening socket and its connections. */
#include "transport/bootstrap/rank_sockets.h"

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
static const int room[ROOT_MEMBER] = {
    [ROOT_STRANGER] = 64, [ROOT_CALLER] = 4 * BOOTSTRAP_MAX_RANKS};

static const struct rank_sockets_event no_event = {.kind = RANK_SOCKETS_PROGRESS};

/* Of the last port in this process that has stopped accepting: its number, and below it the errno.
 */
static _Atomic uint32_t last_shortage;

static int watch(const struct rank_sockets *port, int operation, struct rank_socket *connection)
{
    struct epoll_event event = {.events = EPOLLIN | (connection->wants_write ? EPOLLOUT : 0),
                                .data.ptr = connection};
    return epoll_ctl(port->poller, operation, connection->socket, &event);
}

/* Closing alone would leave the socket in the poller while a forked child holds a copy. */
static void close_watched(const struct rank_sockets *port, int socket)
{
    epoll_ctl(port->poller, EPOLL_CTL_DEL, socket, NULL);
    socket_close(socket);
}

muster_status rank_sockets_open(struct rank_sockets *port, const struct unique_id *id, int listener,
                                muster_error *error)
{
    *port = (struct rank_sockets){.id = *id, .listener = listener, .poller = -1};
    for (int standing = 0; standing < ROOT_STANDINGS; standing++)
        TAILQ_INIT(&port->lists[standing]);
    /*
     * The kernel then hands over a connection together with its first bytes, so a rank is known at
     * once and a crowd of strangers cannot push it out. Where that is refused, the root still
     * works.
     */
    const int silent_seconds = 10;
    if (listener >= 0)
        (void)ip_set_option(listener, IPPROTO_TCP, TCP_DEFER_ACCEPT, silent_seconds);
    if (listener >= 0 && listener_shortage(id->location.port))
        last_shortage = 0;

    struct epoll_event event = {.events = EPOLLIN, .data.ptr = NULL};
    port->poller = epoll_create1(EPOLL_CLOEXEC);
    if (port->poller >= 0 &&
        (listener < 0 || epoll_ctl(port->poller, EPOLL_CTL_ADD, listener, &event) == 0))
        return MUSTER_OK;
    const muster_status status = FAIL_ERRNO(error, "cannot watch the port where the ranks meet");
    rank_sockets_close(port);
    return status;
}

static void delist(struct rank_sockets *port, struct rank_socket *connection)
{
    TAILQ_REMOVE(&port->lists[connection->standing], connection, link);
    port->counts[connection->standing]--;
}

static void enlist(struct rank_sockets *port, struct rank_socket *connection,
                   enum root_standing standing)
{
    if (standing != ROOT_MEMBER && port->counts[standing] == room[standing])
        rank_sockets_drop(port, TAILQ_FIRST(&port->lists[standing]));
    connection->standing = standing;
    TAILQ_INSERT_TAIL(&port->lists[standing], connection, link);
    port->counts[standing]++;
}

void rank_sockets_drop(struct rank_sockets *port, struct rank_socket *connection)
{
    delist(port, connection);
    close_watched(port, connection->socket);
    wire_reader_reset(&connection->reader);
    free(connection);
}

bool root_port_move(struct rank_sockets *from, struct rank_sockets *to, struct rank_socket *client)
{
    if (watch(to, EPOLL_CTL_ADD, client) != 0)
        return false;
    epoll_ctl(from->poller, EPOLL_CTL_DEL, client->socket, NULL);
    delist(from, client);
    enlist(to, client, ROOT_MEMBER);
    return true;
}

static void drop_all(struct rank_sockets *port, struct rank_socket *first)
{
    for (struct rank_socket *next = NULL; first; first = next) {
        next = TAILQ_NEXT(first, link);
        rank_sockets_drop(port, first);
    }
}

void rank_sockets_close(struct rank_sockets *port)
{
    if (port->listener >= 0)
        socket_close(port->listener);
    for (int standing = 0; standing < ROOT_STANDINGS; standing++)
        drop_all(port, TAILQ_FIRST(&port->lists[standing]));
    if (port->poller >= 0)
        close(port->poller);
}

static void flush(struct rank_sockets *port, struct rank_socket *client)
{
    wire_outbox_flush(&client->outbox, client->socket);
    if (client->wants_write != (client->outbox.queued > 0)) {
        client->wants_write = client->outbox.queued > 0;
        watch(port, EPOLL_CTL_MOD, client);
    }
}

void rank_sockets_send(struct rank_sockets *port, struct rank_socket *client, enum wire_kind kind,
                       const void *payload, size_t length)
{
    if (!wire_outbox_add(&client->outbox, &(struct wire_message){{kind, length}, payload}))
        shutdown(client->socket, SHUT_RDWR);
    flush(port, client);
}

bool rank_sockets_is_sending(const struct rank_socket *client, enum wire_kind kind)
{
    for (int i = 0; i < client->outbox.queued; i++)
        if (client->outbox.queue[i].header.kind == kind)
            return true;
    return false;
}

struct unique_id root_port_id(const struct rank_sockets *port, uint32_t serial)
{
    struct unique_id id = port->id;
    for (uint32_t half = 0; port->shared && half < 2; half++) {
        const uint64_t bytes =
            siphash(port->id.secret.bytes, (uint32_t[]){serial, half}, sizeof(uint32_t[2]));
        memcpy(id.secret.bytes + half * sizeof bytes, &bytes, sizeof bytes);
        id.location.serial = serial;
    }
    return id;
}

/* A new socket has room for either answer. */
static bool answer_knock(const struct rank_sockets *port, struct rank_socket *stranger)
{
    struct wire_proof proof;
    struct wire_knock knock = {0};
    (void)wire_unpack(&stranger->reader, WIRE_KNOCK, &knock, sizeof knock);
    stranger->serial = (uint32_t)knock.serial;
    const struct unique_id id = root_port_id(port, stranger->serial);
    const enum handshake_verdict verdict =
        handshake_check_knock(&stranger->handshake, &id, &stranger->reader, &proof);
    const struct wire_message good = {{WIRE_PROOF, sizeof proof}, &proof};
    const struct wire_message bad = {{WIRE_REFUSAL, sizeof port->id.dialect}, &port->id.dialect};
    return verdict != HANDSHAKE_FOREIGN &&
           wire_write(stranger->socket, verdict == HANDSHAKE_GOOD ? &good : &bad, &(size_t){0}) ==
               WIRE_COMPLETE &&
           verdict == HANDSHAKE_GOOD;
}

int listener_shortage(uint16_t number)
{
    const uint32_t last = last_shortage;
    return last >> 16 == number ? (uint16_t)last : 0;
}

struct rank_sockets_event root_port_stop_accepting(struct rank_sockets *port, int cause,
                                                   struct rank_socket *newcomer)
{
    last_shortage = (uint32_t)port->id.location.port << 16 | (uint16_t)cause;
    if (port->listener >= 0)
        close_watched(port, port->listener);
    port->listener = -1;
    if (newcomer)
        rank_sockets_drop(port, newcomer);
    errno = cause;
    return (struct rank_sockets_event){.kind = RANK_SOCKETS_SHORTAGE};
}

static struct rank_sockets_event hear_newcomer(struct rank_sockets *port,
                                               struct rank_socket *newcomer)
{
    struct wire_reader *reader = &newcomer->reader;
    const enum wire_progress progress = wire_read(newcomer->socket, reader, sizeof newcomer->hello);
    if (progress == WIRE_PENDING)
        return no_event;
    if (progress == WIRE_NO_MEMORY)
        return root_port_stop_accepting(port, ENOMEM, newcomer);
    const struct unique_id id = root_port_id(port, newcomer->serial);
    const bool knocks = newcomer->standing == ROOT_STRANGER;
    if (progress != WIRE_COMPLETE ||
        !(knocks ? answer_knock(port, newcomer)
                 : handshake_check_hello(&newcomer->handshake, &id.secret, reader,
                                         &newcomer->hello))) {
        rank_sockets_drop(port, newcomer);
        return no_event;
    }
    wire_reader_reset(reader);
    delist(port, newcomer);
    enlist(port, newcomer, knocks ? ROOT_CALLER : ROOT_MEMBER);
    return knocks ? no_event
                  : (struct rank_sockets_event){.kind = RANK_SOCKETS_ADMITTED, .client = newcomer};
}

static struct rank_sockets_event hear_member(const struct rank_sockets *port,
                                             struct rank_socket *client)
{
    const enum wire_progress progress =
        wire_read(client->socket, &client->reader, BOOTSTRAP_MAX_BYTES);
    if (progress == WIRE_BROKEN || (progress == WIRE_CLOSED && client->outbox.broken)) {
        epoll_ctl(port->poller, EPOLL_CTL_DEL, client->socket, NULL);
        return no_event;
    }
    if (progress == WIRE_PENDING)
        return no_event;
    return (struct rank_sockets_event){
        progress == WIRE_COMPLETE ? RANK_SOCKETS_MESSAGE : RANK_SOCKETS_LOST, client, progress};
}

static struct rank_sockets_event handle_accept_error(struct rank_sockets *port)
{
    /* Any other error belongs to one connection, which is gone. */
    if (!error_is_shortage(errno))
        return no_event;
    if (port->counts[ROOT_STRANGER] == 0)
        return root_port_stop_accepting(port, errno, NULL);
    rank_sockets_drop(port, TAILQ_FIRST(&port->lists[ROOT_STRANGER]));
    return no_event;
}

static struct rank_sockets_event accept_stranger(struct rank_sockets *port)
{
    const int socket = accept4(port->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (socket < 0)
        return handle_accept_error(port);

    struct rank_socket *stranger = calloc(1, sizeof *stranger);
    if (stranger)
        stranger->socket = socket;
    if (!stranger || watch(port, EPOLL_CTL_ADD, stranger) != 0) {
        const struct rank_sockets_event event = root_port_stop_accepting(port, errno, NULL);
        free(stranger);
        close(socket);
        return event;
    }
    enlist(port, stranger, ROOT_STRANGER);
    return hear_newcomer(port, stranger);
}

/* One at a time, so that handling an event may drop any connection. epoll takes them in turn. */
struct rank_sockets_event rank_sockets_wait(struct rank_sockets *port, uint64_t deadline)
{
    struct epoll_event event;
    if (epoll_wait(port->poller, &event, 1, clock_poll_timeout(deadline)) != 1)
        return (struct rank_sockets_event){.kind = RANK_SOCKETS_IDLE};
    struct rank_socket *connection = event.data.ptr;
    if (!connection)
        return accept_stranger(port);
    if (connection->standing != ROOT_MEMBER)
        return hear_newcomer(port, connection);
    flush(port, connection);
    return hear_member(port, connection);
}
