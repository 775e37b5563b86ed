/* A rank's listening socket, and a thread that lets through only the holders of its secret. */
#ifndef MUSTER_TRANSPORT_NET_CONNECT_LISTENER_H
#define MUSTER_TRANSPORT_NET_CONNECT_LISTENER_H

#include "transport/bootstrap/protocol.h"
#include "transport/net/bond/bond.h"

/* The first bytes of every connection. */
struct hello {
    struct wire_token secret;
    uint32_t rank;
    uint32_t generation;
    uint8_t kind; /* enum connect_kind */
    uint8_t pair_index, conn_index;
    uint8_t nic; /* of the rank that is called */
    uint8_t any_interface;
    uint8_t unused[3];
    struct net_conn_info card;
};

/* What a hello must match. */
struct door_rules {
    struct wire_token secret;
    int rank, ranks;
    int nic_count;
};

/* False unless it has the secret and every field is in range; `call` is as the called end sees it.
 */
bool door_admits(const struct door_rules *rules, const struct hello *hello,
                 struct connect_request *request);

/* Both run on the door's thread. `admit` takes over the socket. */
struct door_config {
    struct door_rules rules;
    int listener; /* stays the caller's */
    int closing;  /* the thread ends once this is readable */
    void *context;
    void (*admit)(void *context, int socket, const struct hello *hello,
                  const struct connect_request *request);
    void (*jammed)(void *context); /* it cannot accept, for the reason in errno */
};

struct door;

muster_status door_open(struct door **opened, const struct door_config *config,
                        muster_error *error);

/* Once `closing` is readable. Accepts NULL. */
void door_close(struct door *door);

#endif
