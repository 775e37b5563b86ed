/* Accepting connections, and the listener's side of the handshake. */
#include "transport/socket/listener.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "common/error.h"
#include "common/exec/plan.h"
#include "transport/socket/ip.h"

/* The second has room for each rank of the largest job to dial four addresses at once. */
static const int max_pending[LISTENER_STAGES] = {64, 4 * PLAN_MAX_RANKS};

struct listener_pending {
    TAILQ_ENTRY(listener_pending) link;
    enum listener_stage stage;
    int socket;
    struct handshake handshake;
};

static bool watch(const struct listener *listener, int socket, struct listener_pending *pending)
{
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = pending};
    return epoll_ctl(listener->poller, EPOLL_CTL_ADD, socket, &event) == 0;
}

muster_status listener_open(struct listener *listener, int socket, const struct secret *secret,
                            muster_error *error)
{
    *listener = (struct listener){.secret = *secret, .socket = socket};
    for (int stage = 0; stage < LISTENER_STAGES; stage++)
        TAILQ_INIT(&listener->pending[stage]);
    /*
     * The kernel then hands over a connection together with its challenge, so a flood of silent
     * connections cannot displace it. The listener also works where this option is refused.
     */
    const int silent_seconds = 10;
    (void)ip_set_option(socket, IPPROTO_TCP, TCP_DEFER_ACCEPT, silent_seconds);
    listener->poller = epoll_create1(EPOLL_CLOEXEC);
    if (listener->poller >= 0 && watch(listener, socket, NULL))
        return MUSTER_OK;
    const muster_status status = FAIL_ERRNO(error, "cannot watch a port for other ranks");
    listener_close(listener);
    return status;
}

static void dequeue(struct listener *listener, struct listener_pending *pending)
{
    TAILQ_REMOVE(&listener->pending[pending->stage], pending, link);
    listener->counts[pending->stage]--;
}

/* Returns its socket. Closing would not end the watch while a forked child holds a copy. */
static int release(struct listener *listener, struct listener_pending *pending)
{
    const int socket = pending->socket;
    epoll_ctl(listener->poller, EPOLL_CTL_DEL, socket, NULL);
    dequeue(listener, pending);
    free(pending);
    return socket;
}

static void drop_oldest(struct listener *listener, enum listener_stage stage)
{
    struct listener_pending *oldest = TAILQ_FIRST(&listener->pending[stage]);
    if (oldest)
        socket_close(release(listener, oldest));
}

static void enqueue(struct listener *listener, struct listener_pending *pending,
                    enum listener_stage stage)
{
    if (listener->counts[stage] == max_pending[stage])
        drop_oldest(listener, stage);
    pending->stage = stage;
    TAILQ_INSERT_TAIL(&listener->pending[stage], pending, link);
    listener->counts[stage]++;
}

void listener_close(struct listener *listener)
{
    if (listener->socket >= 0)
        socket_close(listener->socket);
    for (int stage = 0; stage < LISTENER_STAGES; stage++)
        while (listener->counts[stage] > 0)
            drop_oldest(listener, stage);
    if (listener->poller >= 0)
        close(listener->poller);
    listener->socket = listener->poller = -1;
}

struct secret listener_secret(const struct listener *listener, uint32_t serial)
{
    return listener->secret_per_serial ? secret_derive(&listener->secret, &serial, sizeof serial)
                                       : listener->secret;
}

/* A dialer never repeats a nonce. Without this, one recorded challenge could fill the queue. */
static bool is_replay(const struct listener *listener, const struct secret *nonce)
{
    for (const struct listener_pending *other =
             TAILQ_FIRST(&listener->pending[LISTENER_AWAITS_HELLO]);
         other; other = TAILQ_NEXT(other, link))
        if (memcmp(&other->handshake.nonces[0], nonce, sizeof *nonce) == 0)
            return true;
    return false;
}

static void read_challenge(struct listener *listener, struct listener_pending *pending)
{
    struct handshake *handshake = &pending->handshake;
    const enum handshake_result result =
        handshake_read(handshake, pending->socket, HANDSHAKE_CHALLENGE);
    if (result == HANDSHAKE_PENDING)
        return;
    handshake->serial = (uint32_t)handshake->message.serial;
    handshake->secret = listener_secret(listener, handshake->serial);
    if (result == HANDSHAKE_OK && handshake_verify(handshake) &&
        !is_replay(listener, &handshake->message.nonce) &&
        handshake_send(handshake, pending->socket, HANDSHAKE_RESPONSE, listener->banner,
                       sizeof listener->banner)) {
        if (listener->peer_timeout_ns)
            socket_set_peer_timeout(pending->socket, listener->peer_timeout_ns);
        dequeue(listener, pending);
        enqueue(listener, pending, LISTENER_AWAITS_HELLO);
        return;
    }
    if (result == HANDSHAKE_OK || result == HANDSHAKE_OTHER_VERSION)
        (void)handshake_send(handshake, pending->socket, HANDSHAKE_REFUSAL, NULL, 0);
    socket_close(release(listener, pending));
}

/* Returns the socket if it is admitted, or -1. */
static int read_hello(struct listener *listener, struct listener_pending *pending, void *hello,
                      size_t size)
{
    struct handshake *handshake = &pending->handshake;
    const enum handshake_result result =
        handshake_read(handshake, pending->socket, HANDSHAKE_HELLO);
    if (result == HANDSHAKE_OK && handshake_verify(handshake)) {
        memcpy(hello, handshake->message.payload, size);
        listener->admitted_serial = handshake->serial;
        return release(listener, pending);
    }
    if (result != HANDSHAKE_PENDING)
        socket_close(release(listener, pending));
    return -1;
}

/* False, with errno set, for a shortage that dropping a stray cannot cure. */
static bool accept_one(struct listener *listener)
{
    const int socket = accept4(listener->socket, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    /* Any other error belongs to one connection, which is gone. */
    if (socket < 0 && !error_is_shortage(errno))
        return true;
    if (socket < 0) {
        const bool has_stray = listener->counts[LISTENER_AWAITS_CHALLENGE] > 0;
        if (has_stray)
            drop_oldest(listener, LISTENER_AWAITS_CHALLENGE);
        return has_stray;
    }
    struct listener_pending *pending = calloc(1, sizeof *pending);
    if (!pending || !watch(listener, socket, pending)) {
        free(pending);
        close(socket);
        errno = ENOMEM;
        return false;
    }
    pending->socket = socket;
    enqueue(listener, pending, LISTENER_AWAITS_CHALLENGE);
    read_challenge(listener, pending);
    return true;
}

/* One event at a time, because any step may drop any connection. epoll takes them in turn. */
int listener_accept(struct listener *listener, void *hello, size_t size, struct socket_limit limit)
{
    while (socket_await(listener->poller, POLLIN, limit)) {
        struct epoll_event event;
        int admitted = -1;
        if (epoll_wait(listener->poller, &event, 1, 0) == 1) {
            struct listener_pending *pending = event.data.ptr;
            if (pending && pending->stage == LISTENER_AWAITS_HELLO)
                admitted = read_hello(listener, pending, hello, size);
            else if (pending)
                read_challenge(listener, pending);
            else if (!accept_one(listener))
                break;
        }
        errno = ETIMEDOUT;
        if (admitted >= 0 || clock_now() >= limit.deadline)
            return admitted;
    }
    return -1;
}
