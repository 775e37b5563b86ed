/*
 * The messages between a bootstrap root and its ranks, which follow the handshake. Each is a header
 * and a payload, in the hosts' byte order. Any change needs a new HANDSHAKE_VERSION.
 */
#ifndef MUSTER_TRANSPORT_BOOTSTRAP_WIRE_FORMAT_H
#define MUSTER_TRANSPORT_BOOTSTRAP_WIRE_FORMAT_H

#include "transport/bootstrap/unique_id.h"

enum { WIRE_NAME_SIZE = 72 };

/* How long the root keeps its own process waiting while it tells the other ranks. See root.c. */
#define WIRE_FAILURE_HOLD_NS (500 * NS_PER_MS)
#define WIRE_EXIT_HOLD_NS (5 * NS_PER_S)

/* After this silence a rank looks for another path to its root. Two probes fall within it. */
#define WIRE_SILENCE_NS (2500 * NS_PER_MS)

/* After this time, a rank that waits for others to start says so. */
#define WIRE_NOTICE_NS (3 * NS_PER_S)

enum wire_kind {
    /* From a rank. After a reconnection it repeats them in this order. */
    WIRE_MAY_EXIT = 1, /* from now on, the end of its connection counts as a goodbye */
    WIRE_FORWARDER, /* struct unique_id_location: where its children in the result tree find it */
    WIRE_CONTRIBUTION,      /* its bytes for the current all-gather */
    WIRE_CONTRIBUTION_ONLY, /* the same, from a rank that needs no result */
    WIRE_CANDIDATE,         /* struct wire_candidate, in place of a contribution */
    WIRE_TIME_REQUEST,
    WIRE_HISTORY,     /* struct wire_history */
    WIRE_RANK_FAILED, /* text */
    WIRE_ROOT_MAY_EXIT_ACK,
    WIRE_WITHDRAW, /* it counts as having left, and is still told of a failure */
    WIRE_GOODBYE,  /* the root answers by closing */
    /* From the root. */
    WIRE_WELCOME,       /* answers the hello */
    WIRE_FORWARD_ORDER, /* struct wire_forward_order, before a result that goes down the tree */
    WIRE_RESULT, /* all ranks' contributions, or the best candidate; empty if it is not wanted */
    WIRE_TIME,   /* its clock_now() */
    WIRE_HISTORY_ACK,
    WIRE_NOTICE,        /* text: the ranks that the first all-gather has long waited for */
    WIRE_ROOT_MAY_EXIT, /* rank 0 has left, so the root's process may now end */
    WIRE_DEPARTURES,    /* a bit for each rank, which is set if it has left */
    WIRE_JOB_FAILED,    /* struct wire_failure; the rank answers by closing */
    WIRE_KINDS
};

static inline bool wire_is_contribution(uint32_t kind)
{
    return kind == WIRE_CONTRIBUTION || kind == WIRE_CONTRIBUTION_ONLY || kind == WIRE_CANDIDATE;
}

struct wire_header {
    uint32_t kind;
    uint32_t length;
};

/* The payloads of the handshake's response and hello. */
struct wire_banner {
    struct unique_id_location location;
    char host[WIRE_NAME_SIZE];
};

struct wire_hello {
    uint64_t timeout_ns;
    uint64_t outage_ns;
    uint64_t process;    /* from host_process_hash */
    uint64_t generation; /* how many connections the rank has had before this one */
    uint64_t results;    /* how many results it has received over those connections */
    uint64_t repeats;    /* its first contribution was sent before, and the root may have had it */
    uint32_t rank;
    uint32_t ranks;
    int32_t pid;
    uint32_t net_namespace;
    char host[WIRE_NAME_SIZE];
};

_Static_assert(sizeof(struct wire_banner) <= HANDSHAKE_PAYLOAD_BYTES, "it must fit");
_Static_assert(sizeof(struct wire_hello) <= HANDSHAKE_PAYLOAD_BYTES, "it must fit");

/* Makes a host name that came from a peer safe to print. */
void wire_clean_name(char name[WIRE_NAME_SIZE]);

/* A rank's history after its collective number `latest`, after the one before that, and so on. */
enum { WIRE_HISTORIES = 64 };
struct wire_history {
    uint64_t latest;
    uint64_t count;
    uint64_t hashes[WIRE_HISTORIES];
};

/*
 * The root keeps only the candidate with the highest key, and among equals that of the lowest rank.
 * Up to `bytes` of data follow it. All ranks must give the same `bytes`.
 */
struct wire_candidate {
    int64_t key;
    uint32_t rank;
    uint32_t bytes;

    /* If `part_bytes` is not 0, each rank from `first_rank` on gets only its part of the data. */
    uint32_t first_rank;
    uint32_t part_bytes;
};

/*
 * A rank's part in forwarding a result (result_tree.h). The WIRE_RESULT after it is empty if there
 * is a parent. The rank answers with an empty contribution, which wants a result only if the
 * forwarding has failed. That result is the forwarded result once more.
 */
enum { WIRE_MAX_CHILDREN = 12 };
struct wire_forward_order {
    uint64_t number; /* of the result */
    uint64_t limit_ns;
    int32_t parent; /* or RESULT_TREE_ROOT */
    uint32_t child_count;
    uint16_t children[WIRE_MAX_CHILDREN];
    struct unique_id_location parent_location;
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
    struct wire_message queue[12];
    int queued;
    size_t sent; /* of the first message */
    bool broken; /* a write met WIRE_BROKEN, which the socket tells only once */
};

/* The payload must stay as it is until the message has left. A full outbox ends the connection. */
void wire_outbox_add(struct wire_outbox *outbox, int socket, const struct wire_message *message);

/* A failed write is not reported here, because the peer's last messages are yet to be read. */
void wire_outbox_flush(struct wire_outbox *outbox, int socket);

/* The bytes that the kernel has delivered over a TCP socket, in both directions. */
uint64_t wire_bytes_moved(int socket);

/* How long a rank and its root may be without any path between them. */
uint64_t wire_outage_ns(const struct local_settings *settings);

#endif
