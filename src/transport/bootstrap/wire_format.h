/*
 * What a root and its ranks say to each other, and the socket calls that both sides need.
 *
 * A message is a header and a payload, in the byte order of the hosts. The id and the first
 * message of each side start with a dialect, which stops a rank of another version or byte order.
 */
#ifndef MUSTER_TRANSPORT_BOOTSTRAP_WIRE_FORMAT_H
#define MUSTER_TRANSPORT_BOOTSTRAP_WIRE_FORMAT_H

#include <netinet/in.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/clock.h"
#include "common/host.h"
#include "muster.h"

enum { WIRE_MAGIC = 0x5254534d, WIRE_VERSION = 3, WIRE_NAME_SIZE = 72, WIRE_HOST_NAME = 1 };

#define CLOCK_NEVER UINT64_MAX

/* How long the root keeps its own process waiting while news reaches the others. See root.c. */
#define WIRE_FAILURE_HOLD_NS (500 * NS_PER_MS)
#define WIRE_EXIT_HOLD_NS (5 * NS_PER_S)

/* After this silence a rank looks for another path to its root. Two probes fall within it. */
#define WIRE_SILENCE_NS (2500 * NS_PER_MS)

/* After this a rank that waits for others to start says so. */
#define WIRE_NOTICE_NS (3 * NS_PER_S)

struct secret {
    uint8_t bytes[16];
};

struct handshake_version {
    uint32_t magic;
    uint32_t version;
};

/* Where a root is. */
struct unique_id_location {
    int32_t pid;
    uint32_t stack;  /* from host_net_namespace */
    uint32_t serial; /* tells apart the roots that contribution a port */
    uint16_t port;

    /* Best first: each is its IP version, then its 4 or 16 bytes. Or WIRE_HOST_NAME, and a text. */
    uint8_t addresses[90];
};

/* The content of a muster_id. */
struct unique_id {
    struct handshake_version dialect;
    struct secret secret;
    struct unique_id_location location;
};

_Static_assert(sizeof(struct unique_id) == sizeof(muster_id), "the id must fill its public form");

enum wire_kind {
    /* The handshake, in its order. */
    WIRE_KNOCK = 1, /* struct wire_knock */
    WIRE_REFUSAL,   /* struct handshake_version, in place of a proof */
    WIRE_PROOF,     /* struct wire_proof */
    WIRE_HELLO,     /* struct wire_hello */
    WIRE_WELCOME,
    /* From a rank. After a change of path it repeats them in this order. */
    WIRE_MAY_EXIT,          /* from now on, the end of its connection counts as a goodbye */
    WIRE_CONTRIBUTION,      /* its bytes for the current all-gather */
    WIRE_CONTRIBUTION_ONLY, /* the same, from a rank whose result may be empty */
    WIRE_TIME_REQUEST,
    WIRE_HISTORY,           /* struct wire_history */
    WIRE_RANK_FAILED,       /* text */
    WIRE_ROOT_MAY_EXIT_ACK, /* answers WIRE_ROOT_MAY_EXIT */
    WIRE_WITHDRAW,          /* it counts as having left, and still hears of a failure */
    WIRE_GOODBYE,           /* the root answers by closing */
    /* From the root. */
    WIRE_RESULT,        /* all ranks' shares */
    WIRE_TIME,          /* its clock_now() */
    WIRE_HISTORY_ACK,   /* answers WIRE_HISTORY */
    WIRE_NOTICE,        /* text: the ranks for which the first all-gather has long been waiting */
    WIRE_ROOT_MAY_EXIT, /* rank 0 has left, so the root may now vanish */
    WIRE_DEPARTURES,    /* a byte for each rank, which is 1 if it has left */
    WIRE_JOB_FAILED,    /* struct wire_failure; the rank answers by closing */
    WIRE_KINDS
};

static inline bool wire_is_contribution(uint32_t kind)
{
    return kind == WIRE_CONTRIBUTION || kind == WIRE_CONTRIBUTION_ONLY;
}

struct wire_header {
    uint32_t kind;
    uint32_t length;
};

struct wire_knock {
    struct handshake_version dialect;
    struct secret nonce;
    uint64_t seal;
    uint64_t serial; /* of the place; it selects the secret */
};

struct wire_proof {
    struct secret nonce;
    uint64_t seal;
    struct unique_id_location location;
    char host[WIRE_NAME_SIZE];
};

struct wire_hello {
    uint64_t seal;
    uint64_t timeout_ns;
    uint64_t outage_ns;
    uint64_t process;    /* from host_process_hash */
    uint64_t generation; /* how many connections the rank has had before this one */
    uint64_t results;    /* that it has had over those */
    uint64_t repeats;    /* its first contribution was sent before, and the root may have had it */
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
bool wire_unpack(const struct wire_reader *message, enum wire_kind kind, void *content,
                 size_t size);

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
void socket_keep_alive(int socket);

/* For how long the other host has left probes or data unanswered; 0 while it answers. */
uint64_t socket_silence_ns(int socket);

/*
 * A path may pass probes and lose data, which only the sender can see. If that is so, this stops
 * answering the probes, so that the other end finds the path silent and takes another.
 */
void socket_ignore_peer_if_stuck(int socket);

/* How long a rank and its root may be without any path between them. */
uint64_t wire_outage_ns(const struct local_settings *settings);

/* Ends the connection even if a forked child holds a copy of the socket. */
void socket_close(int socket);

muster_status secret_create(struct secret *secret, muster_error *error);

/* Takes the same time wherever the secrets differ. */
bool secret_equal(const struct secret *a, const struct secret *b);

/* A sum of times that stops at CLOCK_NEVER. */
static inline uint64_t clock_add(uint64_t time, uint64_t span)
{
    return span > CLOCK_NEVER - time ? CLOCK_NEVER : time + span;
}

/* The time left, as poll takes it. */
int clock_poll_timeout(uint64_t deadline);

#endif
