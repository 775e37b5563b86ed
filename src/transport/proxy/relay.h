/*
 * A relay carries one traffic class of a network link. The executor fills remote_fifo in its
 * own rank's memory, and the two ends' relays copy each slot and credit to the other rank's
 * local_fifo. Relays follow only the FIFO's headers and counters, so a replayed graph needs no
 * help from its host thread.
 */
#ifndef MUSTER_TRANSPORT_PROXY_RELAY_H
#define MUSTER_TRANSPORT_PROXY_RELAY_H

#include "common/exec/fifo_link.h"
#include "transport/net/message.h"

/* The state of one channel and protocol, in both directions. The counters count slots. */
struct relay_fifo {
    uint64_t sent;
    uint64_t credit_received;
    uint64_t delivered;
    uint64_t credit_sent;
    uint32_t words_seen; /* of the LL slot that is next to be sent */
    bool streaming;      /* the last slot delivered was large, so its sender wants credit soon */
};

struct relay {
    struct fifo_link link; /* host addresses, except for Simple buffers in GPU memory */

    /* Laid out like local_fifo.ctrl. LL slots arrive here, because a NIC may tear a word. */
    struct fifo_ctrl *bounce;

    /* Of `bounce` and of the incoming Simple buffers, in the range. */
    uint64_t offsets[REGION_COUNT];
    struct relay_fifo *fifos; /* zeros at first; by channel, then by protocol */
    int peer;
    enum traffic_class traffic_class;
};

typedef void relay_sink(void *context, int peer, const struct net_message *message);

/* Passes on the slots and credits that a channel has published. True if there were any. */
bool relay_scan(struct relay *relay, uint32_t channel, relay_sink *sink, void *context);

/* The traffic class and the channel of a tag from the network. They may be out of range. */
unsigned relay_traffic_class_of(struct net_tag tag);
uint32_t relay_channel_of(struct net_tag tag);

/* Shows the executor what a tag announces. False if no relay could have sent it. */
bool relay_deliver(struct relay *relay, struct net_tag tag);

#endif
