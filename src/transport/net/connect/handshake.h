/* Setting up one strand, or one knock, from either end. All of it blocks. */
#ifndef MUSTER_TRANSPORT_NET_CONNECT_HANDSHAKE_H
#define MUSTER_TRANSPORT_NET_CONNECT_HANDSHAKE_H

#include "transport/net/connect/listener.h"
#include "transport/net/peer_table.h"

/* How tentative rails have fared, with a bit for each of this rank's NICs. */
struct crossings {
    _Atomic uint32_t joined, timed_out;
};

struct introduction {
    struct crossings *crossings;
    const struct roster *roster;
    const struct net_remote_range *range;
    int closing; /* cancels it once readable */
    uint64_t timeout_ns;
    struct connect_request request;
    int conn_index;

    /* The caller's after a success, and released after a failure. A knock leaves neither. */
    struct net_conn *conn;
    int socket;

    bool lacks_resources; /* memory or descriptors ran out, which is no fault of the rail */
    muster_error error;
};

bool introduction_call(struct introduction *introduction);

/* With the `socket` that the door admitted. */
bool introduction_answer(struct introduction *introduction, const struct net_conn_info *theirs);

void introduction_release(struct introduction *introduction);

#endif
