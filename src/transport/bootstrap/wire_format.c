/* Reading and writing the bootstrap's messages on non-blocking TCP sockets. */
#include "transport/bootstrap/wire_format.h"

#include <ctype.h>
#include <errno.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "common/sizes.h"

void wire_clean_name(char name[WIRE_NAME_SIZE])
{
    name[WIRE_NAME_SIZE - 1] = '\0';
    for (; *name; name++)
        if (!isgraph((unsigned char)*name))
            *name = '?';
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
    while (progress == WIRE_PENDING && socket_await(socket, POLLIN, socket_until(deadline)))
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

void wire_outbox_add(struct wire_outbox *outbox, int socket, const struct wire_message *message)
{
    if (outbox->queued == (int)COUNT_OF(outbox->queue))
        shutdown(socket, SHUT_RDWR);
    else
        outbox->queue[outbox->queued++] = *message;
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

uint64_t wire_bytes_moved(int socket)
{
    struct tcp_info info = {0};
    (void)getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info.tcpi_bytes_acked + info.tcpi_bytes_received;
}

/* Longer than the network's own link timeout, whose message names the link. */
uint64_t wire_outage_ns(const struct local_settings *settings)
{
    const uint64_t most = 100 * NS_PER_S;
    const uint64_t period = settings_ib_timeout_ns(settings);
    return period ? size_min(12 * period + 2 * WIRE_SILENCE_NS, most) : most;
}
