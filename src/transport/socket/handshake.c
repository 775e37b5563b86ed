/* Writing, reading and verifying the messages of a handshake. */
#include "transport/socket/handshake.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "common/siphash.h"

static size_t size_of(enum handshake_kind kind)
{
    if (kind == HANDSHAKE_REFUSAL)
        return sizeof(struct handshake_header);
    return kind == HANDSHAKE_CHALLENGE ? offsetof(struct handshake_message, payload)
                                       : sizeof(struct handshake_message);
}

/* Also stores the nonce. The MAC covers the kind, so no message can be sent back as the next. */
static uint64_t compute_mac(struct handshake *handshake, const struct handshake_message *message)
{
    const uint32_t kind = message->header.kind;
    if (kind != HANDSHAKE_HELLO)
        handshake->nonces[kind == HANDSHAKE_RESPONSE] = message->nonce;
    struct {
        struct secret nonces[2];
        struct handshake_message message;
    } input = {{handshake->nonces[0], handshake->nonces[1]}, *message};
    input.message.mac = 0;
    return siphash(handshake->secret.bytes, &input, sizeof input.nonces + size_of(kind));
}

bool handshake_send(struct handshake *handshake, int socket, enum handshake_kind kind,
                    const void *payload, size_t size)
{
    const size_t total = size_of(kind);
    struct handshake_message message = {{kind,
                                         total - offsetof(struct handshake_header, version),
                                         {HANDSHAKE_MAGIC, HANDSHAKE_VERSION}},
                                        .serial = handshake->serial};
    if (size > 0)
        memcpy(message.payload, payload, size);
    if (secret_create(&message.nonce, NULL) != MUSTER_OK)
        return false;
    message.mac = compute_mac(handshake, &message);
    return send(socket, &message, total, MSG_DONTWAIT | MSG_NOSIGNAL) == (ssize_t)total;
}

/* Judges the header's fields as soon as they have come, since no more bytes may follow. */
static enum handshake_result check_header(const struct handshake *handshake,
                                          enum handshake_kind kind)
{
    const struct handshake_header *header = &handshake->message.header;
    const bool refused = kind == HANDSHAKE_RESPONSE && header->kind == HANDSHAKE_REFUSAL;
    if (handshake->received >= sizeof header->kind && header->kind != kind && !refused)
        return HANDSHAKE_OTHER_PROGRAM;
    if (handshake->received < sizeof *header)
        return HANDSHAKE_PENDING;
    if (header->version.magic != HANDSHAKE_MAGIC)
        return HANDSHAKE_OTHER_PROGRAM;
    if (header->version.number != HANDSHAKE_VERSION)
        return HANDSHAKE_OTHER_VERSION;
    if (refused)
        return HANDSHAKE_OTHER_SECRET;
    return handshake->received < size_of(kind) ? HANDSHAKE_PENDING : HANDSHAKE_OK;
}

enum handshake_result handshake_read(struct handshake *handshake, int socket,
                                     enum handshake_kind kind)
{
    const ssize_t count = recv(socket, (char *)&handshake->message + handshake->received,
                               size_of(kind) - handshake->received, MSG_DONTWAIT);
    if (count == 0)
        errno = ECONNRESET;
    if (count <= 0)
        return errno == EAGAIN || errno == EINTR ? HANDSHAKE_PENDING : HANDSHAKE_ERRNO;
    handshake->received += (size_t)count;
    const enum handshake_result result = check_header(handshake, kind);
    if (result != HANDSHAKE_PENDING)
        handshake->received = 0;
    return result;
}

bool handshake_verify(struct handshake *handshake)
{
    return handshake->message.mac == compute_mac(handshake, &handshake->message);
}
