/*
 * A rank's connection to its hub, which outlives the path that it runs over.
 *
 * When the hub's host stops acknowledging, the tether dials all the hub's addresses and says hello
 * again, with the number of results that it has had. The hub repeats what is still owed, and so
 * does the tether. Each side has at most one message of a kind outstanding, so that is all it
 * takes.
 *
 * A close or a reset always means death. To keep that true, neither side closes a silent socket
 * until the other has moved to the new one: a path may be dead in one direction only.
 */
#ifndef MUSTER_TRANSPORT_BOOTSTRAP_ROOT_CONNECTION_H
#define MUSTER_TRANSPORT_BOOTSTRAP_ROOT_CONNECTION_H

#include <stdatomic.h>

#include "transport/bootstrap/bootstrap.h"
#include "transport/bootstrap/dial.h"

enum { TETHER_MAX_RETIRED = 8 };

struct tether {
    struct local_settings settings;
    struct wire_token token;
    struct wire_place place;
    struct ip_address first_address, address;
    char hub_name[WIRE_NAME_SIZE + 56]; /* "rank 0 (pid 12 on node1)" */
    bool remote;                        /* the hub is beyond loopback */
    atomic_uint detours;
    atomic_bool cut;

    /* The receiving thread's. */
    int retired[TETHER_MAX_RETIRED];
    int retired_count;
    uint64_t resume_deadline; /* while there are retired sockets */
    muster_error why_broken;

    pthread_mutex_t lock; /* guards the rest; only the receiving thread changes the socket */
    int socket;
    struct wire_hello hello;
    struct wire_outbox outbox;
    struct wire_message unanswered[WIRE_KINDS]; /* a kind of 0 where there is none */
    bool sharing;
    char share[BOOTSTRAP_MAX_BYTES];
};

/* Takes over the connection that a dial has won, and waits to be admitted. */
muster_status tether_open(struct tether *tether, struct dial *dial,
                          const struct local_settings *settings,
                          const struct bootstrap_config *config, uint64_t deadline,
                          muster_error *error);
void tether_close(struct tether *tether);

/*
 * From any thread. A share is copied, and any other payload must last as long as the tether. What
 * cannot be sent by the deadline cuts the tether.
 */
void tether_send(struct tether *tether, const struct wire_message *message, uint64_t deadline);

/* From one thread. Never WIRE_PENDING, and WIRE_BROKEN only once no path is left. */
enum wire_progress tether_receive(struct tether *tether, struct wire_reader *message, size_t limit);

/* Ends the connection, and with it the receiving. From any thread. */
void tether_cut(struct tether *tether);

#endif
