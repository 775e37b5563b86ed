/*
 * A listener and the ranks that it has admitted, for a bootstrap root or a monitor. It turns their
 * bytes into messages, and never blocks on one rank. What a message means is up to the caller.
 */
#ifndef MUSTER_TRANSPORT_BOOTSTRAP_RANK_SOCKETS_H
#define MUSTER_TRANSPORT_BOOTSTRAP_RANK_SOCKETS_H

#include "transport/bootstrap/wire_format.h"
#include "transport/socket/listener.h"

struct rank_socket {
    TAILQ_ENTRY(rank_socket) link;
    int socket;
    struct wire_hello hello;
    struct wire_reader reader;
    struct wire_outbox outbox;
    bool wants_write;

    /* For root.c. */
    uint64_t time; /* the payload of WIRE_TIME */
    bool failure_sent;
    bool acked_exit;
    bool leaving;
};

struct rank_sockets {
    struct unique_id id;
    struct listener listener;
    int poller;
    size_t message_limit; /* BOOTSTRAP_MAX_BYTES, unless it is changed after rank_sockets_open */
    TAILQ_HEAD(, rank_socket) clients; /* oldest first */
};

enum rank_sockets_event_kind {
    RANK_SOCKETS_IDLE,
    RANK_SOCKETS_PROGRESS, /* nothing that concerns the caller */
    RANK_SOCKETS_ADMITTED,
    RANK_SOCKETS_MESSAGE, /* in the client's reader, which the caller must reset */
    RANK_SOCKETS_LOST,    /* the client closed, or cannot be understood: the caller must drop it */
    RANK_SOCKETS_SHORTAGE /* the listener has closed, for the reason in errno */
};

struct rank_sockets_event {
    enum rank_sockets_event_kind kind;
    struct rank_socket *client;
    enum wire_progress cause; /* of RANK_SOCKETS_LOST */
};

/* Takes over the listening socket, even if it fails. With -1, clients come by rank_sockets_move. */
muster_status rank_sockets_open(struct rank_sockets *sockets, const struct unique_id *id,
                                int listener, muster_error *error);
void rank_sockets_close(struct rank_sockets *sockets);

/* Waits for one event. It may be idle before the deadline. A client whose path fails stays. */
struct rank_sockets_event rank_sockets_wait(struct rank_sockets *sockets, uint64_t deadline);

/* False, with errno set, if the client had to stay. */
bool rank_sockets_move(struct rank_sockets *from, struct rank_sockets *to,
                       struct rank_socket *client);

/* Closes the listener because of the shortage in errno, and drops `client` unless it is NULL. */
struct rank_sockets_event rank_sockets_stop_accepting(struct rank_sockets *sockets,
                                                      struct rank_socket *client);

/*
 * The errno for which this process has stopped accepting at that port; or 0. A rank whose
 * connection was reset cannot learn the cause in any other way.
 */
int rank_sockets_shortage(uint16_t port);

/* The payload must stay as it is until the message has left the queue. */
void rank_sockets_send(struct rank_sockets *sockets, struct rank_socket *client,
                       enum wire_kind kind, const void *payload, size_t length);

bool rank_sockets_is_sending(const struct rank_socket *client, enum wire_kind kind);

void rank_sockets_drop(struct rank_sockets *sockets, struct rank_socket *client);

#endif
