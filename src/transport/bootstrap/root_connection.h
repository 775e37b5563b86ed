/*
 * A rank's connection to its root, which outlives the path that it runs over.
 *
 * When the root's host stops acknowledging, the connection dials all the root's addresses and says
 * hello again, with the number of results that it has had. Both sides then repeat their unanswered
 * messages. That is enough, because each side has at most one message of a kind outstanding.
 *
 * A close or a reset always means death. To keep that true, neither side closes a silent socket
 * until the other has moved to the new socket: a path may be dead in one direction only.
 */
#ifndef MUSTER_TRANSPORT_BOOTSTRAP_ROOT_CONNECTION_H
#define MUSTER_TRANSPORT_BOOTSTRAP_ROOT_CONNECTION_H

#include <pthread.h>
#include <stdatomic.h>

#include "transport/bootstrap/wire_format.h"

enum { ROOT_CONNECTION_MAX_OLD_SOCKETS = 8 };

struct root_connection {
    struct local_settings settings;
    struct unique_id id;
    struct ip_address first_address, address;
    char root_name[WIRE_NAME_SIZE + 56]; /* "rank 0 (pid 12 on node1)" */
    bool remote;                         /* the root is beyond loopback */
    atomic_uint reconnects;
    atomic_bool shut_down;

    /* Only the receiver thread uses these. */
    int old_sockets[ROOT_CONNECTION_MAX_OLD_SOCKETS];
    int old_socket_count;
    uint64_t resume_deadline; /* while there are old sockets */
    muster_error why_broken;

    pthread_mutex_t lock; /* guards the rest; only the receiver thread changes the socket */
    int socket;
    struct wire_hello hello;
    struct wire_outbox outbox;
    struct wire_message unanswered[WIRE_KINDS]; /* a kind of 0 where there is none */
    bool contributing;
    char contribution[BOOTSTRAP_MAX_BYTES];
};

/* Takes over the connection of the dialer's winner, and waits to be admitted. */
muster_status root_connection_open(struct root_connection *connection, struct dialer *dialer,
                                   const struct local_settings *settings,
                                   const struct bootstrap_config *config, uint64_t deadline,
                                   muster_error *error);
void root_connection_close(struct root_connection *connection);

/*
 * From any thread. A contribution is copied, and any other payload must last as long as the
 * connection. If it cannot be sent by the deadline, the connection ends.
 */
void root_connection_send(struct root_connection *connection, const struct wire_message *message,
                          uint64_t deadline);

/* From one thread. Never WIRE_PENDING, and WIRE_BROKEN only once no path is left. */
enum wire_progress root_connection_receive(struct root_connection *connection,
                                           struct wire_reader *message, size_t limit);

/* Ends the connection, so that root_connection_receive returns. From any thread. */
void root_connection_shutdown(struct root_connection *connection);

#endif
