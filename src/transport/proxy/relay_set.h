/* All of a rank's relays: where each relay lies in the staging memory, and when it is polled. */
#ifndef MUSTER_TRANSPORT_PROXY_RELAY_SET_H
#define MUSTER_TRANSPORT_PROXY_RELAY_SET_H

#include "transport/proxy/relay.h"
#include "transport/proxy/staging.h"

/* One channel of a relay. */
struct relay_channel {
    struct relay *relay;
    uint32_t channel;
    bool active;
    uint64_t moved_at; /* the scan in which it last moved */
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
    struct relay_channel *channels; /* in the relays' order: the collective class first */
    struct relay_channel **active;  /* the channels that every scan visits */
    size_t active_count;
    struct relay_poll_cursor cursors[2]; /* of the collective traffic class, and of the others */
    uint64_t scans;
    struct relay **by_link; /* as in the table of links */
    struct relay_fifo *fifos;
    struct net_remote_range *ranges; /* by rank */
};

/*
 * Makes a relay for each link of `table` that has channels but no FIFO memory, and says how much
 * memory the relays need. Close the set whether or not this succeeds.
 */
muster_status relay_set_open(struct relay_set *set, const struct fifo_link *table, int ranks,
                             uint64_t bytes[REGION_COUNT], muster_error *error);
void relay_set_close(struct relay_set *set);

/* Gives the relays that memory, and writes their links into the table for the executor. */
void relay_set_place(struct relay_set *set, const struct staging *staging, struct fifo_link *table);

/* As relay_scan, for all channels. Without `scan_all`, it visits only some of the idle channels. */
bool relay_set_scan(struct relay_set *set, bool scan_all, relay_sink *sink, void *context);

/* As relay_deliver. */
bool relay_set_deliver(struct relay_set *set, int peer, struct net_tag tag);

#endif
