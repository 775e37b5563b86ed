/* Messages over non-blocking TCP sockets. */
#include "transport/wire.h"

#include <errno.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/error.h"
#include "common/sizes.h"

int wire_milliseconds_until(uint64_t deadline)
{
    const uint64_t now = clock_now();
    return deadline <= now ? 0 : (int)size_min(size_divide_up(deadline - now, NS_PER_MS), INT_MAX);
}

/* False once the deadline has passed. */
static bool await_socket(int socket, short events, uint64_t deadline)
{
    struct pollfd watched = {.fd = socket, .events = events};
    do {
        if (poll(&watched, 1, wire_milliseconds_until(deadline)) > 0)
            return true;
    } while (clock_now() < deadline);
    return false;
}

static enum wire_progress progress_after_error(void)
{
    return errno == EAGAIN || errno == EINTR ? WIRE_PENDING : WIRE_CLOSED;
}

/* Fills the part of a message that begins at its byte `start`. */
static enum wire_progress read_part(int socket, struct wire_reader *reader, void *part,
                                    size_t start, size_t size)
{
    while (reader->received < start + size) {
        const size_t done = reader->received - start;
        const ssize_t count = recv(socket, (char *)part + done, size - done, MSG_DONTWAIT);
        if (count <= 0)
            return count == 0 ? WIRE_CLOSED : progress_after_error();
        reader->received += (size_t)count;
    }
    return WIRE_COMPLETE;
}

enum wire_progress wire_read(int socket, struct wire_reader *reader, size_t limit)
{
    struct wire_header *header = &reader->header;
    if (!reader->payload) {
        const enum wire_progress progress = read_part(socket, reader, header, 0, sizeof *header);
        if (progress != WIRE_COMPLETE)
            return progress;
        if (header->length > limit)
            return WIRE_OVERSIZED;
        reader->payload = calloc((size_t)header->length + 1, 1);
        if (!reader->payload)
            return WIRE_NO_MEMORY;
    }
    return read_part(socket, reader, reader->payload, sizeof *header, header->length);
}

enum wire_progress wire_read_until(int socket, struct wire_reader *reader, size_t limit,
                                   uint64_t deadline)
{
    enum wire_progress progress = WIRE_PENDING;
    while (progress == WIRE_PENDING && await_socket(socket, POLLIN, deadline))
        progress = wire_read(socket, reader, limit);
    return progress;
}

void wire_reader_reset(struct wire_reader *reader)
{
    free(reader->payload);
    *reader = (struct wire_reader){0};
}

enum wire_progress wire_write(int socket, const struct wire_message *message, size_t *sent)
{
    const struct wire_header *header = &message->header;
    while (*sent < sizeof *header + header->length) {
        const size_t of_header = size_min(*sent, sizeof *header);
        const size_t of_payload = *sent - of_header;
        struct iovec parts[2] = {{(char *)header + of_header, sizeof *header - of_header}};
        struct msghdr rest = {.msg_iov = parts, .msg_iovlen = 1};
        if (header->length > 0)
            parts[rest.msg_iovlen++] =
                (struct iovec){(char *)message->payload + of_payload, header->length - of_payload};
        const ssize_t count = sendmsg(socket, &rest, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (count < 0)
            return progress_after_error();
        *sent += (size_t)count;
    }
    return WIRE_COMPLETE;
}

enum wire_progress wire_write_until(int socket, const struct wire_message *message,
                                    uint64_t deadline)
{
    size_t sent = 0;
    enum wire_progress progress = wire_write(socket, message, &sent);
    while (progress == WIRE_PENDING && await_socket(socket, POLLOUT, deadline))
        progress = wire_write(socket, message, &sent);
    return progress;
}

static int close_after_error(int socket, int cause)
{
    close(socket);
    errno = cause;
    return -1;
}

static int open_socket(const struct wire_id *id)
{
    const int on = 1;
    const int opened =
        socket(id->address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (opened >= 0 && setsockopt(opened, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0)
        return close_after_error(opened, errno);
    return opened;
}

/* Accepted sockets inherit TCP_NODELAY. */
int wire_listen(struct wire_id *id)
{
    const int listener = open_socket(id);
    if (listener < 0)
        return -1;
    /*
     * The kernel then hands over a connection together with its first bytes, so a rank is known at
     * once and a crowd of strangers cannot push it out. Where that is refused, the hub still works.
     */
    const int silent_seconds = 10;
    (void)setsockopt(listener, IPPROTO_TCP, TCP_DEFER_ACCEPT, &silent_seconds, sizeof(int));
    socklen_t size = id->address_size;
    if (bind(listener, &id->address.any, size) != 0 || listen(listener, SOMAXCONN) != 0 ||
        getsockname(listener, &id->address.any, &size) != 0)
        return close_after_error(listener, errno);
    return listener;
}

int wire_connect(const struct wire_id *id, uint64_t deadline)
{
    const int connection = open_socket(id);
    if (connection < 0)
        return -1;
    if (connect(connection, &id->address.any, id->address_size) != 0 && errno != EINPROGRESS)
        return close_after_error(connection, errno);
    if (!await_socket(connection, POLLOUT, deadline))
        return close_after_error(connection, ETIMEDOUT);
    int cause = 0;
    socklen_t size = sizeof cause;
    if (getsockopt(connection, SOL_SOCKET, SO_ERROR, &cause, &size) != 0)
        cause = errno;
    return cause == 0 ? connection : close_after_error(connection, cause);
}

void wire_close(int socket)
{
    shutdown(socket, SHUT_RDWR);
    close(socket);
}

muster_status wire_token_create(struct wire_token *token, muster_error *error)
{
    if (getentropy(token->bytes, sizeof token->bytes) != 0)
        return FAIL_ERRNO(error, "cannot get random bytes for the job's token");
    return MUSTER_OK;
}

bool wire_token_equal(const struct wire_token *a, const struct wire_token *b)
{
    unsigned difference = 0;
    for (size_t i = 0; i < sizeof a->bytes; i++)
        difference |= a->bytes[i] ^ b->bytes[i];
    return difference == 0;
}

muster_status wire_thread_start(pthread_t *thread, void *(*run)(void *), void *argument,
                                muster_error *error)
{
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    const int cause = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    errno = cause;
    return cause == 0 ? MUSTER_OK : FAIL_ERRNO(error, "cannot start a thread for the bootstrap");
}
