/* Messages over non-blocking TCP sockets. */
#include "transport/bootstrap/wire_format.h"

#include <errno.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/error.h"
#include "common/sizes.h"
#include "transport/socket/ip.h"

/* The kernel resets a connection after this many probes, a second apart. It allows no more. */
enum { KERNEL_PROBES = 127 };

int clock_poll_timeout(uint64_t deadline)
{
    const uint64_t now = clock_now();
    return deadline <= now ? 0 : (int)size_min(size_divide_up(deadline - now, NS_PER_MS), INT_MAX);
}

bool wire_await(int socket, short events, uint64_t deadline)
{
    struct pollfd watched = {.fd = socket, .events = events};
    do {
        if (poll(&watched, 1, clock_poll_timeout(deadline)) > 0)
            return true;
    } while (clock_now() < deadline);
    return false;
}

static enum wire_progress progress_after_error(void)
{
    if (errno == ETIMEDOUT || errno == EHOSTUNREACH || errno == ENETUNREACH || errno == EHOSTDOWN ||
        errno == ENETDOWN)
        return WIRE_BROKEN;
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
    while (progress == WIRE_PENDING && wire_await(socket, POLLIN, deadline))
        progress = wire_read(socket, reader, limit);
    return progress;
}

bool wire_unpack(const struct wire_reader *message, enum wire_kind kind, void *content, size_t size)
{
    if (message->header.kind != kind || message->header.length != size)
        return false;
    memcpy(content, message->payload, size);
    return true;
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

bool wire_outbox_add(struct wire_outbox *outbox, const struct wire_message *message)
{
    if (outbox->queued == (int)COUNT_OF(outbox->queue))
        return false;
    outbox->queue[outbox->queued++] = *message;
    return true;
}

void wire_outbox_flush(struct wire_outbox *outbox, int socket)
{
    while (outbox->queued > 0) {
        const enum wire_progress progress = wire_write(socket, outbox->queue, &outbox->sent);
        if (progress == WIRE_PENDING)
            return;
        outbox->broken |= progress == WIRE_BROKEN;
        outbox->queued--;
        outbox->sent = 0;
        memmove(outbox->queue, outbox->queue + 1, outbox->queued * sizeof *outbox->queue);
    }
}

/* Where these are refused, a silent host is found by the deadline of an all-gather. */
void socket_keep_alive(int socket)
{
    (void)ip_set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 1);
    (void)ip_set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 1);
    (void)ip_set_option(socket, IPPROTO_TCP, TCP_KEEPCNT, KERNEL_PROBES);
    (void)ip_set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
}

/*
 * Not TCP_USER_TIMEOUT: the kernel would then reset the connection, which passes for a death, and
 * it would do so too when a stopped process only fails to read.
 */
uint64_t socket_silence_ns(int socket)
{
    struct tcp_info info = {0};
    socklen_t size = sizeof info;
    if (getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size) != 0)
        return 0;
    const bool unanswered =
        info.tcpi_probes >= 2 || info.tcpi_retransmits > 0 || info.tcpi_state == TCP_CLOSE;
    return unanswered ? info.tcpi_last_ack_recv * NS_PER_MS : 0;
}

void socket_ignore_peer_if_stuck(int socket)
{
    enum { STUCK_RETRANSMITS = 4, UNREACHED_TTL = 255 }; /* the fourth comes after three seconds */
    struct tcp_info info = {0};
    if (getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) != 0 ||
        info.tcpi_retransmits < STUCK_RETRANSMITS)
        return;
    (void)ip_set_option(socket, IPPROTO_IP, IP_MINTTL, UNREACHED_TTL);
    (void)ip_set_option(socket, IPPROTO_IPV6, IPV6_MINHOPCOUNT, UNREACHED_TTL);
}

/* Longer than the network's own patience, whose message names the link. */
uint64_t wire_outage_ns(const struct local_settings *settings)
{
    const uint64_t most = 100 * NS_PER_S;
    const uint64_t period = settings_ib_timeout_ns(settings);
    return period ? size_min(12 * period + 2 * WIRE_SILENCE_NS, most) : most;
}

void socket_close(int socket)
{
    shutdown(socket, SHUT_RDWR);
    close(socket);
}

muster_status secret_create(struct secret *secret, muster_error *error)
{
    if (getentropy(secret->bytes, sizeof secret->bytes) != 0)
        return FAIL_ERRNO(error, "cannot get random bytes for the job's token");
    return MUSTER_OK;
}

bool secret_equal(const struct secret *a, const struct secret *b)
{
    unsigned difference = 0;
    for (size_t i = 0; i < sizeof a->bytes; i++)
        difference |= a->bytes[i] ^ b->bytes[i];
    return difference == 0;
}
