/*
 * Checked traffic that uses the network as the engine does. Each direction has a few slots; a
 * parcel fills one, and the receiver checks it, scrubs it and returns a credit. It also checks that
 * a scrubbed slot stays so, which a copy that lands late would break.
 */
#ifndef MUSTER_TESTS_TRANSPORT_NET_CHECKED_TRAFFIC_H
#define MUSTER_TESTS_TRANSPORT_NET_CHECKED_TRAFFIC_H

#include "transport/net/message.h"

enum { CARGO_SLOTS = 8 };

struct flow {
    uint64_t to_send, sent, credited;
    uint64_t to_receive, received;
};

struct cargo {
    int rank, ranks;
    uint64_t slot_bytes;
    struct region regions[REGION_COUNT];
    struct grant *grants;
    struct flow *flows; /* by peer */
    void (*send)(void *context, int peer, const struct parcel *parcel);
    void *context;
};

/* Needs the rank, the ranks, the size of a slot, and `send` with its context. */
void cargo_create(struct cargo *cargo);
void cargo_destroy(struct cargo *cargo);

/* Sends what the credits allow. */
void cargo_pump(struct cargo *cargo);

/* A network_delivery, whose context is the traffic. */
void cargo_deliver(void *context, int peer, struct notice notice);

bool cargo_is_done(const struct cargo *cargo);

#endif
