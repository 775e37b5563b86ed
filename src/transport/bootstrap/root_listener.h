/*
 * A hub's listening socket and its connections. The port keeps out whoever lacks the token, turns
 * bytes into messages, and never blocks on one connection. What messages mean is up to root.c.
 */
#ifndef MUSTER_TRANSPORT_BOOTSTRAP_ROOT_LISTENER_H
#define MUSTER_TRANSPORT_BOOTSTRAP_ROOT_LISTENER_H

#include <sys/queue.h>

#include "transport/bootstrap/handshake.h"

enum hub_standing {
    HUB_STRANGER,
    HUB_CALLER, /* its knock was good, and its hello is awaited */
    HUB_MEMBER,
    HUB_STANDINGS
};

struct hub_connection {
    TAILQ_ENTRY(hub_connection) link;
    int socket;
    enum hub_standing standing;
    uint32_t serial; /* of its knock */
    struct handshake handshake;
    struct wire_hello hello; /* of a member */
    struct wire_reader reader;
    struct wire_outbox outbox;
    bool awaits_room;

    /* For root.c. */
    uint64_t time; /* the payload of WIRE_TIME */
    bool knows_failure;
    bool noted_farewell;
    bool leaving;
};

TAILQ_HEAD(hub_connections, hub_connection);

struct hub_port {
    struct wire_id id;
    bool shared; /* by many ids, whose tokens are derived from that of `id` */
    int listener;
    int poller;
    struct hub_connections lists[HUB_STANDINGS]; /* oldest first */
    int counts[HUB_STANDINGS];
};

enum hub_event_kind {
    HUB_IDLE,
    HUB_NOTHING, /* that concerns the caller */
    HUB_ADMITTED,
    HUB_MESSAGE, /* in the member's reader, which the caller must reset */
    HUB_LOST,    /* the member closed, or cannot be understood: the caller must drop it */
    HUB_REFUSING /* the port has stopped accepting, for the reason in errno */
};

struct hub_event {
    enum hub_event_kind kind;
    struct hub_connection *member;
    enum wire_progress cause; /* of HUB_LOST */
};

/* Takes the listener over, even if it fails. With -1, members come by hub_port_move. */
muster_status hub_port_open(struct hub_port *port, const struct wire_id *id, int listener,
                            muster_error *error);
void hub_port_close(struct hub_port *port);

/* Waits for one event. HUB_IDLE may come before the deadline. A member whose path fails stays. */
struct hub_event hub_port_wait(struct hub_port *port, uint64_t deadline);

/* The id to which a knock with this serial belongs. */
struct wire_id hub_port_id(const struct hub_port *port, uint32_t serial);

/* False, with errno set, if the member had to stay. */
bool hub_port_move(struct hub_port *from, struct hub_port *to, struct hub_connection *member);

/* Those who wait to be accepted see their connections reset, like a `newcomer` that is given. */
struct hub_event hub_port_stop_accepting(struct hub_port *port, int cause,
                                         struct hub_connection *newcomer);

/*
 * The errno for which the port with this number has stopped accepting, if the port is in this
 * process; or 0. A caller that was turned away cannot learn it in any other way.
 */
int hub_port_shortage(uint16_t number);

/* The payload must stay as it is until the message has left the queue. */
void hub_port_send(struct hub_port *port, struct hub_connection *member, enum wire_kind kind,
                   const void *payload, size_t length);

bool hub_port_is_sending(const struct hub_connection *member, enum wire_kind kind);

void hub_port_drop(struct hub_port *port, struct hub_connection *connection);

#endif
