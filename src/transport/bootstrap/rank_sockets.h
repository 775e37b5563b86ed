/*
 * A root's listening socket and its connections. The port keeps out whoever lacks the secret, turns
 * bytes into messages, and never blocks on one connection. What messages mean is up to root.c.
 */
#ifndef MUSTER_TRANSPORT_BOOTSTRAP_RANK_SOCKETS_H
#define MUSTER_TRANSPORT_BOOTSTRAP_RANK_SOCKETS_H

#include <sys/queue.h>

#include "transport/bootstrap/handshake.h"

enum root_standing {
    ROOT_STRANGER,
    ROOT_CALLER, /* its knock was good, and its hello is awaited */
    ROOT_MEMBER,
    ROOT_STANDINGS
};

struct rank_socket {
    TAILQ_ENTRY(rank_socket) link;
    int socket;
    enum root_standing standing;
    uint32_t serial; /* of its knock */
    struct handshake handshake;
    struct wire_hello hello; /* of a member */
    struct wire_reader reader;
    struct wire_outbox outbox;
    bool wants_write;

    /* For root.c. */
    uint64_t time; /* the payload of WIRE_TIME */
    bool failure_sent;
    bool acked_exit;
    bool leaving;
};

TAILQ_HEAD(root_connections, rank_socket);

struct rank_sockets {
    struct unique_id id;
    bool shared; /* by many ids, whose secrets are derived from that of `id` */
    int listener;
    int poller;
    struct root_connections lists[ROOT_STANDINGS]; /* oldest first */
    int counts[ROOT_STANDINGS];
};

enum rank_sockets_event_kind {
    RANK_SOCKETS_IDLE,
    RANK_SOCKETS_PROGRESS, /* that concerns the caller */
    RANK_SOCKETS_ADMITTED,
    RANK_SOCKETS_MESSAGE, /* in the member's reader, which the caller must reset */
    RANK_SOCKETS_LOST,    /* the member closed, or cannot be understood: the caller must drop it */
    RANK_SOCKETS_SHORTAGE /* the port has stopped accepting, for the reason in errno */
};

struct rank_sockets_event {
    enum rank_sockets_event_kind kind;
    struct rank_socket *client;
    enum wire_progress cause; /* of RANK_SOCKETS_LOST */
};

/* Takes the listener over, even if it fails. With -1, members come by root_port_move. */
muster_status rank_sockets_open(struct rank_sockets *port, const struct unique_id *id, int listener,
                                muster_error *error);
void rank_sockets_close(struct rank_sockets *port);

/* Waits for one event. RANK_SOCKETS_IDLE may come before the deadline. A member whose path fails
 * stays. */
struct rank_sockets_event rank_sockets_wait(struct rank_sockets *port, uint64_t deadline);

/* The id to which a knock with this serial belongs. */
struct unique_id root_port_id(const struct rank_sockets *port, uint32_t serial);

/* False, with errno set, if the member had to stay. */
bool root_port_move(struct rank_sockets *from, struct rank_sockets *to, struct rank_socket *client);

/* Those who wait to be accepted see their connections reset, like a `newcomer` that is given. */
struct rank_sockets_event root_port_stop_accepting(struct rank_sockets *port, int cause,
                                                   struct rank_socket *newcomer);

/*
 * The errno for which the port with this number has stopped accepting, if the port is in this
 * process; or 0. A caller that was turned away cannot learn it in any other way.
 */
int listener_shortage(uint16_t number);

/* The payload must stay as it is until the message has left the queue. */
void rank_sockets_send(struct rank_sockets *port, struct rank_socket *client, enum wire_kind kind,
                       const void *payload, size_t length);

bool rank_sockets_is_sending(const struct rank_socket *client, enum wire_kind kind);

void rank_sockets_drop(struct rank_sockets *port, struct rank_socket *connection);

#endif
