/*
 * A relay carries one traffic class of a network link. The executor fills remote_fifo in its
 * own rank's memory, and the two ends' relays copy each slot and credit to the other rank's
 * local_fifo. Relays follow only the FIFO's headers and counters, so a replayed graph needs no
 * help from its host thread.
 */
#ifndef MUSTER_TRANSPORT_PROXY_RELAY_H
#define MUSTER_TRANSPORT_PROXY_RELAY_H

#include "common/exec/fifo_link.h"
#include "transport/proxy/staging.h"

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

    /* Of a staged link: where the incoming Simple buffers start in the control range; otherwise 0.
     */
    uint64_t staged_at;
    struct relay_fifo *fifos; /* zeros at first; by channel, then by protocol */
    int peer;
    enum traffic_class traffic_class;
    bool is_urgent; /* small collectives use it, so it is polled more often while it is idle */
};

typedef void relay_send_fn(void *context, int peer, const struct net_message *message);

/* Passes on the slots and credits that a channel has published. True if there were any. */
bool relay_scan(struct relay *relay, uint32_t channel, relay_send_fn *sink, void *context);

/* Shows the executor what a tag announces. False if no relay could have sent it. */
bool relay_deliver(struct relay *relay, struct net_tag tag);

/* ---- All of a rank's relays: where each lies in the staging memory, and when it is polled */

/* One channel of a relay. */
struct relay_channel {
    struct relay *relay;
    uint32_t channel;
    bool active;
    uint64_t last_active_scan; /* the scan in which it last moved */
};

/* A range of idle channels that are visited in turn, a few in each scan. */
struct relay_poll_cursor {
    size_t first, count, next;
};

/* Start from zeros. */
struct relay_set {
    int ranks;
    int count;
    struct relay *relays;
    size_t channel_count;
    struct relay_channel *channels; /* in the relays' order: the urgent relays first */
    struct relay_channel **active;  /* the channels that every scan visits */
    size_t active_count;
    struct relay_poll_cursor cursors[2]; /* of the urgent relays, and of the others */
    uint64_t scans;
    struct relay **by_link; /* as in the table of links */
    struct relay_fifo *fifos;
    struct net_remote_range *ranges; /* by rank */
    struct relay_block *blocks;      /* by rank */
};

/*
 * Makes a relay for each link of `table` that has channels but no FIFO memory, and says how much
 * memory the relays need. `staged` is by rank, as from network_is_staged. Close the set whether or
 * not this succeeds.
 */
muster_status relay_set_open(struct relay_set *set, const struct fifo_link *table, int ranks,
                             const bool *staged, uint64_t bytes[REGION_COUNT], muster_error *error);
void relay_set_close(struct relay_set *set);

/* Gives the relays that memory, and writes their links into the table for the executor. */
void relay_set_place(struct relay_set *set, const struct staging *staging, struct fifo_link *table);

/* As relay_scan, for all channels. Without `scan_all`, it visits only some of the idle channels. */
bool relay_set_scan(struct relay_set *set, bool scan_all, relay_send_fn *sink, void *context);

/* As relay_deliver. */
bool relay_set_deliver(struct relay_set *set, int peer, struct net_tag tag);

#endif
