/* Setting up one connection, or sending one wake-up, at either end. All of it blocks. */
#ifndef MUSTER_TRANSPORT_NET_CONNECT_CONN_SETUP_H
#define MUSTER_TRANSPORT_NET_CONNECT_CONN_SETUP_H

#include "transport/net/bond/bond.h"
#include "transport/net/peer_table.h"

/* The payload of the handshake's hello. */
struct conn_setup_hello {
    uint32_t rank;
    uint32_t generation;
    uint8_t kind; /* enum connect_kind */
    uint8_t pair_index, conn_index;
    uint8_t nic; /* of the rank that accepts */
    uint8_t any_interface;
    uint8_t wants_standby;
    uint8_t unused[2];
    struct net_conn_info info;
};

/* False unless every field is in range. `request` is as the accepting rank sees it. */
bool conn_setup_parse_hello(const struct peer_table *table, const struct conn_setup_hello *hello,
                            struct connect_request *request);

/* What has become of tentative NIC pairs, for each of this rank's NICs. */
struct cross_rail_results {
    _Atomic uint32_t connected;              /* a bit for each NIC */
    _Atomic uint64_t paused_until[MAX_NICS]; /* after a timeout */
};

struct conn_setup {
    struct cross_rail_results *cross_rail;
    const struct peer_table *peer_table;
    const struct net_remote_range *range;
    int cancel; /* a descriptor that ends the set-up once it is readable */
    uint64_t timeout_ns;
    struct connect_request request;
    int conn_index;

    /* The caller's after a success, and released after a failure. A wake-up leaves neither. */
    struct net_conn *conn;
    int socket;

    bool lacks_resources; /* memory or descriptors ran out, which is no fault of the NICs */
    muster_error error;
};

bool conn_setup_connect(struct conn_setup *setup);

/* With the `socket` that the listener has admitted. */
bool conn_setup_accept(struct conn_setup *setup, const struct net_conn_info *theirs);

void conn_setup_release(struct conn_setup *setup);

#endif
