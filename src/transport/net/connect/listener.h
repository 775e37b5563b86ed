/* A rank's listening socket, and a thread that lets through only the holders of its secret. */
#ifndef MUSTER_TRANSPORT_NET_CONNECT_LISTENER_H
#define MUSTER_TRANSPORT_NET_CONNECT_LISTENER_H

#include "transport/bootstrap/wire_format.h"
#include "transport/net/bond/bond.h"

/* The first bytes of every connection. */
struct conn_hello {
    struct secret secret;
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
struct conn_hello_limits {
    struct secret secret;
    int rank, ranks;
    int nic_count;
};

/* False unless it has the secret and every field is in range; `call` is as the called end sees it.
 */
bool conn_hello_parse(const struct conn_hello_limits *rules, const struct conn_hello *hello,
                      struct connect_request *request);

/* Both run on the door's thread. `admit` takes over the socket. */
struct door_config {
    struct conn_hello_limits rules;
    int listener; /* stays the caller's */
    int cancel;   /* the thread ends once this is readable */
    void *context;
    void (*admit)(void *context, int socket, const struct conn_hello *hello,
                  const struct connect_request *request);
    void (*jammed)(void *context); /* it cannot accept, for the reason in errno */
};

struct door;

muster_status door_open(struct door **opened, const struct door_config *config,
                        muster_error *error);

/* Once `closing` is readable. Accepts NULL. */
void door_close(struct door *door);

#endif
