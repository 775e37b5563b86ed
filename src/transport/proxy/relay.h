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

/* Small slots are mostly answered, and the answer carries their credit unless room runs short. */
static inline bool relay_fifo_wants_credit(const struct relay_fifo *fifo)
{
    return fifo->delivered - fifo->credit_sent >= (fifo->streaming ? 1 : FIFO_DEPTH - 1);
}

/* A quick test of a channel's two relay_fifos, and of the fifo_ctrl that its executor writes. */
static inline bool relay_channel_may_have_work(const struct relay_fifo *fifos,
                                               struct fifo_ctrl *remote)
{
    bool found = false;
    for (int protocol = 0; protocol < BASIC_PROTOCOLS; protocol++) {
        const struct relay_fifo *fifo = &fifos[protocol];
        const _Atomic uint64_t *header =
            (const _Atomic uint64_t *)fifo_ctrl_header(remote, protocol, fifo->sent);
        found |= header_announces(atomic_load_explicit(header, memory_order_relaxed), fifo->sent);
        if (relay_fifo_wants_credit(fifo))
            found |= atomic_load_explicit((const _Atomic uint64_t *)remote->credits[protocol],
                                          memory_order_relaxed) > fifo->credit_sent;
    }
    return found;
}

struct relay {
    struct fifo_link link; /* host addresses, except for Simple buffers in GPU memory */

    /* Laid out like local_fifo.ctrl. LL slots arrive here, because a NIC may tear a word. */
    struct fifo_ctrl *bounce;

    /* The peer's range starts with `bounce` and with the incoming Simple buffers. */
    uint32_t range;
    uint64_t staged_at; /* of a staged link: where those buffers start after `bounce`; or 0 */

    struct relay_fifo *fifos; /* zeros at first; by channel, then by protocol */
    int peer;
    enum traffic_class traffic_class;

    /*
     * Each end gives a link its memory when its own rank first needs it. The end that has a slot to
     * send says that it is ready, and holds its slots until the other end has said so too.
     */
    bool said_ready, peer_ready;
    bool declined; /* the peer is closing, and will never be ready */
};

static inline bool relay_is_holding(const struct relay *relay)
{
    return relay->said_ready && !relay->peer_ready && !relay->declined;
}

typedef void relay_send_fn(void *context, int peer, const struct net_message *message);

/* Passes on the slots and credits that a channel has published. True if it sent anything. */
bool relay_scan(struct relay *relay, uint32_t channel, relay_send_fn *sink, void *context);

/* Shows the executor what a tag announces. False if no relay could have sent it. */
bool relay_deliver(struct relay *relay, struct net_tag tag);

/* The message with which an end says that it is ready, or else that it never will be. */
struct net_message relay_readiness(enum traffic_class traffic_class, bool declines);

/* A tag comes from the network, so its traffic class and its channel may be out of range. */
uint32_t relay_tag_traffic_class(struct net_tag tag);
uint32_t relay_tag_channel(struct net_tag tag);
bool relay_tag_says_ready(struct net_tag tag);

#endif
