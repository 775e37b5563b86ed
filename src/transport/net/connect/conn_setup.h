/* Setting up one strand, or one knock, from either end. All of it blocks. */
#ifndef MUSTER_TRANSPORT_NET_CONNECT_CONN_SETUP_H
#define MUSTER_TRANSPORT_NET_CONNECT_CONN_SETUP_H

#include "transport/net/connect/listener.h"
#include "transport/net/peer_table.h"

/* How tentative rails have fared, with a bit for each of this rank's NICs. */
struct cross_rail_results {
    _Atomic uint32_t joined, timed_out;
};

struct setup {
    struct cross_rail_results *cross_rail;
    const struct peer_table *peer_table;
    const struct net_remote_range *range;
    int cancel; /* cancels it once readable */
    uint64_t timeout_ns;
    struct connect_request request;
    int conn_index;

    /* The caller's after a success, and released after a failure. A knock leaves neither. */
    struct net_conn *conn;
    int socket;

    bool lacks_resources; /* memory or descriptors ran out, which is no fault of the rail */
    muster_error error;
};

bool conn_setup_connect(struct setup *setup);

/* With the `socket` that the door admitted. */
bool conn_setup_accept(struct setup *setup, const struct net_conn_info *theirs);

void conn_setup_release(struct setup *setup);

#endif
