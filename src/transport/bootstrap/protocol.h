/*
 * What a hub and its ranks say to each other, and the socket calls that both sides need.
 *
 * A message is a header and a payload, in the byte order of the hosts. The id and the first
 * message of each side start with a dialect, which stops a rank of another version or byte order.
 */
#ifndef MUSTER_TRANSPORT_BOOTSTRAP_PROTOCOL_H
#define MUSTER_TRANSPORT_BOOTSTRAP_PROTOCOL_H

#include <netinet/in.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/clock.h"
#include "common/host.h"
#include "muster.h"

enum { WIRE_MAGIC = 0x5254534d, WIRE_VERSION = 3, WIRE_NAME_SIZE = 72, WIRE_HOST_NAME = 1 };

#define WIRE_NEVER UINT64_MAX

/* How long the hub keeps its own process waiting while news reaches the others. See root.c. */
#define WIRE_FAILURE_HOLD_NS (500 * NS_PER_MS)
#define WIRE_FAREWELL_HOLD_NS (5 * NS_PER_S)

/* After this silence a rank looks for another path to its hub. Two probes fall within it. */
#define WIRE_SILENCE_NS (2500 * NS_PER_MS)

/* After this a rank that waits for others to start says so. */
#define WIRE_NOTICE_NS (3 * NS_PER_S)

struct wire_token {
    uint8_t bytes[16];
};

struct wire_dialect {
    uint32_t magic;
    uint32_t version;
};

/* Where a hub is. */
struct wire_place {
    int32_t pid;
    uint32_t stack;  /* from host_net_namespace */
    uint32_t serial; /* tells apart the hubs that share a port */
    uint16_t port;

    /* Best first: each is its IP version, then its 4 or 16 bytes. Or WIRE_HOST_NAME, and a text. */
    uint8_t addresses[90];
};

/* The content of a muster_id. */
struct wire_id {
    struct wire_dialect dialect;
    struct wire_token token;
    struct wire_place place;
};

_Static_assert(sizeof(struct wire_id) == sizeof(muster_id), "the id must fill its public form");

enum wire_kind {
    /* The handshake, in its order. */
    WIRE_KNOCK = 1, /* struct wire_knock */
    WIRE_REFUSAL,   /* struct wire_dialect, in place of a proof */
    WIRE_PROOF,     /* struct wire_proof */
    WIRE_HELLO,     /* struct wire_hello */
    WIRE_WELCOME,
    /* From a rank. After a change of path it repeats them in this order. */
    WIRE_MAY_EXIT, /* from now on, the end of its connection counts as a goodbye */
    WIRE_SHARE,    /* its bytes for the current exchange */
    WIRE_DEPOSIT,  /* the same, from a rank whose result may be empty */
    WIRE_ASK_TIME,
    WIRE_HISTORY,  /* struct wire_history */
    WIRE_FAIL,     /* text */
    WIRE_NOTED,    /* answers WIRE_FAREWELL */
    WIRE_WITHDRAW, /* it counts as having left, and still hears of a failure */
    WIRE_GOODBYE,  /* the hub answers by closing */
    /* From the hub. */
    WIRE_RESULT,     /* all ranks' shares */
    WIRE_TIME,       /* its clock_now() */
    WIRE_COMPARED,   /* answers WIRE_HISTORY */
    WIRE_NOTICE,     /* text: the ranks for which the first exchange has long been waiting */
    WIRE_FAREWELL,   /* rank 0 has left, so the hub may now vanish */
    WIRE_DEPARTURES, /* a byte for each rank, which is 1 if it has left */
    WIRE_FAILURE,    /* struct wire_failure; the rank answers by closing */
    WIRE_KINDS
};

static inline bool wire_is_share(uint32_t kind)
{
    return kind == WIRE_SHARE || kind == WIRE_DEPOSIT;
}

struct wire_header {
    uint32_t kind;
    uint32_t length;
};

struct wire_knock {
    struct wire_dialect dialect;
    struct wire_token nonce;
    uint64_t seal;
    uint64_t serial; /* of the place; it selects the token */
};

struct wire_proof {
    struct wire_token nonce;
    uint64_t seal;
    struct wire_place place;
    char host[WIRE_NAME_SIZE];
};

struct wire_hello {
    uint64_t seal;
    uint64_t timeout_ns;
    uint64_t outage_ns;
    uint64_t process;    /* from host_process_hash */
    uint64_t generation; /* how many connections the rank has had before this one */
    uint64_t results;    /* that it has had over those */
    uint64_t repeats;    /* its first share was sent before, and the hub may have had it */
    uint32_t rank;
    uint32_t ranks;
    int32_t pid;
    uint32_t stack;
    char host[WIRE_NAME_SIZE];
};

/* A rank's history after its collective number `latest`, after the one before that, and so on. */
enum { WIRE_HISTORIES = 64 };
struct wire_history {
    uint64_t latest;
    uint64_t count;
    uint64_t hashes[WIRE_HISTORIES];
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
    WIRE_CLOSED,  /* by the other side */
    WIRE_BROKEN,  /* the path has failed */
    WIRE_OVERSIZED,
    WIRE_NO_MEMORY
};

/* Reads what has arrived of a message whose payload may be `limit` bytes long. Never blocks. */
enum wire_progress wire_read(int socket, struct wire_reader *reader, size_t limit);

/* The same, but WIRE_PENDING only once the deadline has passed. */
enum wire_progress wire_read_until(int socket, struct wire_reader *reader, size_t limit,
                                   uint64_t deadline);

/* Copies the payload out, if the message is of that kind and size. */
bool wire_take(const struct wire_reader *message, enum wire_kind kind, void *content, size_t size);

/* Frees the payload and readies the reader for the next message. */
void wire_reader_reset(struct wire_reader *reader);

struct wire_message {
    struct wire_header header;
    const void *payload;
};

/* Writes what the socket takes of a message, from byte `*sent` on. Never blocks. */
enum wire_progress wire_write(int socket, const struct wire_message *message, size_t *sent);

/* Messages on their way out. Starts zeroed. Either side owes at most one of each of its kinds. */
struct wire_outbox {
    struct wire_message queue[8];
    int queued;
    size_t sent; /* of the first message */
    bool broken; /* a write met WIRE_BROKEN, which the socket tells only once */
};

/* The payload must stay as it is until the message has left. False if there is no room. */
bool wire_outbox_add(struct wire_outbox *outbox, const struct wire_message *message);

/* A failed write is only forgotten: the other side's last words and its end are yet to be read. */
void wire_outbox_flush(struct wire_outbox *outbox, int socket);

/* False once the deadline has passed. */
bool wire_await(int socket, short events, uint64_t deadline);

/* Has the kernel probe an idle connection. The other kernel answers even for a stopped process. */
void wire_keep_alive(int socket);

/* For how long the other host has left probes or data unanswered; 0 while it answers. */
uint64_t wire_silence_ns(int socket);

/*
 * A path may pass probes and lose data, which only the sender can see. If that is so, this stops
 * answering the probes, so that the other end finds the path silent and takes another.
 */
void wire_ignore_peer_if_stuck(int socket);

/* How long a rank and its hub may be without any path between them. */
uint64_t wire_outage_ns(const struct local_settings *settings);

/* Ends the connection even if a forked child holds a copy of the socket. */
void wire_close(int socket);

muster_status wire_token_create(struct wire_token *token, muster_error *error);

/* Takes the same time wherever the tokens differ. */
bool wire_token_equal(const struct wire_token *a, const struct wire_token *b);

/* A sum of times that stops at WIRE_NEVER. */
static inline uint64_t wire_later(uint64_t time, uint64_t span)
{
    return span > WIRE_NEVER - time ? WIRE_NEVER : time + span;
}

/* The time left, as poll takes it. */
int wire_milliseconds_until(uint64_t deadline);

#endif
