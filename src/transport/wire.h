/*
 * What a hub and its ranks say to each other, and the socket calls that both sides need.
 *
 * A message is a header and a payload, in the byte order of the hosts. The id carries the version
 * of this protocol, so a rank of another version or byte order stops before it connects.
 */
#ifndef MUSTER_TRANSPORT_WIRE_H
#define MUSTER_TRANSPORT_WIRE_H

#include <netinet/in.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/clock.h"
#include "muster.h"

enum { WIRE_MAGIC = 0x5254534d, WIRE_VERSION = 1 };

#define WIRE_NEVER UINT64_MAX

/* How long the hub keeps its own process waiting while news reaches the others. See hub.c. */
#define WIRE_FAILURE_HOLD_NS (500 * NS_PER_MS)
#define WIRE_FAREWELL_HOLD_NS (5 * NS_PER_S)

struct wire_token {
    uint8_t bytes[16];
};

/* The content of a muster_id. */
struct wire_id {
    uint32_t magic;
    uint32_t version;
    struct wire_token token;
    int32_t pid; /* of the hub */
    uint32_t address_size;
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } address;
};

_Static_assert(sizeof(struct wire_id) <= sizeof(muster_id), "the id must fit its public form");

enum wire_kind {
    /* From a rank. */
    WIRE_HELLO = 1, /* struct wire_hello; always the first */
    WIRE_SHARE,     /* its bytes for the current exchange */
    WIRE_FAIL,      /* text */
    WIRE_NOTED,     /* answers WIRE_FAREWELL */
    WIRE_GOODBYE,   /* the hub answers by closing */
    /* From the hub. */
    WIRE_WELCOME,
    WIRE_RESULT,   /* all ranks' shares */
    WIRE_FAREWELL, /* rank 0 has left, so the hub may now vanish */
    WIRE_FAILURE   /* struct wire_failure; the rank answers by closing */
};

struct wire_header {
    uint32_t kind;
    uint32_t length;
};

struct wire_hello {
    struct wire_token token;
    uint64_t timeout_ns;
    uint32_t rank;
    uint32_t ranks;
    int64_t pid;
};

struct wire_failure {
    uint32_t status;
    muster_error error;
};

/* A message on its way in. Starts zeroed. */
struct wire_reader {
    struct wire_header header;
    char *payload; /* from malloc, with a zero byte after it */
    size_t received;
};

enum wire_progress {
    WIRE_COMPLETE,
    WIRE_PENDING, /* call again when the socket is readable */
    WIRE_CLOSED,
    WIRE_OVERSIZED,
    WIRE_NO_MEMORY
};

/* Reads what has arrived of a message whose payload may be `limit` bytes long. Never blocks. */
enum wire_progress wire_read(int socket, struct wire_reader *reader, size_t limit);

/* The same, but WIRE_PENDING only once the deadline has passed. */
enum wire_progress wire_read_until(int socket, struct wire_reader *reader, size_t limit,
                                   uint64_t deadline);

/* Frees the payload and readies the reader for the next message. */
void wire_reader_reset(struct wire_reader *reader);

struct wire_message {
    struct wire_header header;
    const void *payload;
};

/* Writes what the socket takes of a message, from byte `*sent` on. Never blocks. */
enum wire_progress wire_write(int socket, const struct wire_message *message, size_t *sent);
enum wire_progress wire_write_until(int socket, const struct wire_message *message,
                                    uint64_t deadline);

/* Both return a non-blocking TCP socket, or -1 with errno set. Listening fills in the port. */
int wire_listen(struct wire_id *id);
int wire_connect(const struct wire_id *id, uint64_t deadline);

/* Ends the connection even if a forked child holds a copy of the socket. */
void wire_close(int socket);

muster_status wire_token_create(struct wire_token *token, muster_error *error);

/* Takes the same time wherever the tokens differ. */
bool wire_token_equal(const struct wire_token *a, const struct wire_token *b);

/* Starts a thread with every signal blocked, so that the program's handlers never run on it. */
muster_status wire_thread_start(pthread_t *thread, void *(*run)(void *), void *argument,
                                muster_error *error);

/* A sum of times that stops at WIRE_NEVER. */
static inline uint64_t wire_later(uint64_t time, uint64_t span)
{
    return span > WIRE_NEVER - time ? WIRE_NEVER : time + span;
}

/* The time left, as poll takes it. */
int wire_milliseconds_until(uint64_t deadline);

#endif
