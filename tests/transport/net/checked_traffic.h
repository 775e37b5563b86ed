/*
 * Checked traffic that uses the network as the engine does. Each direction has a few slots; a
 * message fills one, and the receiver checks it, scrubs it and returns a credit. It also checks
 * that a scrubbed slot stays so, which a copy that lands late would break.
 */
#ifndef MUSTER_TESTS_TRANSPORT_NET_CHECKED_TRAFFIC_H
#define MUSTER_TESTS_TRANSPORT_NET_CHECKED_TRAFFIC_H

#include "transport/net/message.h"

enum { TRAFFIC_SLOTS = 8 };

struct peer_traffic {
    uint64_t to_send, sent, credited;
    uint64_t to_receive, received;
};

struct checked_traffic {
    int rank, ranks;
    uint64_t slot_bytes;
    struct net_region regions[REGION_COUNT];
    struct net_remote_range *ranges;
    struct peer_traffic *flows; /* by peer */
    void (*send)(void *context, int peer, const struct net_message *message);
    void *context;
};

/* Needs the rank, the ranks, the size of a slot, and `send` with its context. */
void traffic_create(struct checked_traffic *traffic);
void traffic_destroy(struct checked_traffic *traffic);

/* Sends what the credits allow. */
void traffic_send(struct checked_traffic *traffic);

/* A network_delivery, whose context is the traffic. */
void traffic_deliver(void *context, int peer, struct net_tag tag);

bool traffic_is_done(const struct checked_traffic *traffic);

#endif
