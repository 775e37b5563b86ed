/*
 * The handshake of every TCP connection: both ends show that they hold a secret without sending it.
 *
 *   dialer -> listener   challenge: a nonce
 *   listener -> dialer   response: a second nonce and the listener's banner; or a refusal
 *   dialer -> listener   hello: who the dialer is and what it wants
 *
 * Each message has a MAC of its content and the nonces so far, keyed by the secret. So a dialer can
 * try a port at which anything may listen, and a recorded handshake admits nobody a second time.
 * What follows the hello is neither signed nor encrypted. Numbers are in the hosts' byte order.
 */
#ifndef MUSTER_TRANSPORT_SOCKET_HANDSHAKE_H
#define MUSTER_TRANSPORT_SOCKET_HANDSHAKE_H

#include "transport/socket/secret.h"

/* The version also covers all that the bootstrap and the network send after the handshake. */
enum { HANDSHAKE_MAGIC = 0x5254534d, HANDSHAKE_VERSION = 5, HANDSHAKE_PAYLOAD_BYTES = 176 };

struct handshake_version {
    uint32_t magic;
    uint32_t number;
};

enum handshake_kind {
    HANDSHAKE_CHALLENGE = 1,
    HANDSHAKE_REFUSAL,
    HANDSHAKE_RESPONSE,
    HANDSHAKE_HELLO
};

/* Its layout must never change, so that any two versions can tell that they differ. */
struct handshake_header {
    uint32_t kind;
    uint32_t length; /* of the rest of the message */
    struct handshake_version version;
};

/* A refusal ends after its header, and a challenge before its payload. */
struct handshake_message {
    struct handshake_header header;
    uint64_t mac;
    struct secret nonce;
    uint64_t serial; /* selects one of the listener's secrets */
    uint8_t payload[HANDSHAKE_PAYLOAD_BYTES];
};

/* One end of a handshake. It starts from zeros, but for the secret and the serial. */
struct handshake {
    struct secret secret;
    uint32_t serial;
    struct secret nonces[2];          /* the dialer's and the listener's */
    struct handshake_message message; /* the last that was read, or a part of it */
    size_t received;
};

enum handshake_result {
    HANDSHAKE_OK,
    HANDSHAKE_PENDING, /* call again when the socket is readable */
    HANDSHAKE_ERRNO,   /* the connection has failed; its end counts as ECONNRESET */
    HANDSHAKE_OTHER_PROGRAM,
    HANDSHAKE_OTHER_VERSION,
    HANDSHAKE_OTHER_SECRET
};

/* Never blocks, since a new socket has room for any message. False, with errno set, on failure. */
bool handshake_send(struct handshake *handshake, int socket, enum handshake_kind kind,
                    const void *payload, size_t size);

/* Reads what has arrived of the next message, which should be of that kind. Never blocks. */
enum handshake_result handshake_read(struct handshake *handshake, int socket,
                                     enum handshake_kind kind);

/* After handshake_read has returned HANDSHAKE_OK: whether the message's MAC is right. */
bool handshake_verify(struct handshake *handshake);

#endif
