/*
 * All of a rank's relays: where each lies in the staging memory, and when it is polled. A link is
 * named by its index in the table of links. It has a relay only once it has memory.
 */
#ifndef MUSTER_TRANSPORT_PROXY_RELAY_SET_H
#define MUSTER_TRANSPORT_PROXY_RELAY_SET_H

#include "transport/proxy/relay.h"
#include "transport/proxy/staging.h"

/* One channel of a relay. */
struct relay_channel {
    struct relay_entry *entry;
    const struct relay_fifo *fifos; /* this and `remote` make an idle visit short */
    struct fifo_ctrl *remote;
    struct relay_channel *next_active;
    uint64_t last_active_scan; /* the scan in which it last moved */
    uint32_t number;
    bool active;
};

struct relay_entry {
    struct relay relay;
    struct relay_entry *next;      /* in its relay_cursor */
    struct fifo_link on_device;    /* as the executor sees it */
    struct net_remote_range range; /* unless that is range 0 */
    struct relay_channel channels[];
};

/* A list of relays whose idle channels are visited in turn, a few in each scan. */
struct relay_cursor {
    struct relay_entry *first, *at;
    size_t relays, channels;
    uint32_t turn;
};

struct relay_set {
    int ranks;
    struct relay_entry **by_link;
    bool *requested;                 /* by link: the peer was ready before the link had memory */
    struct net_remote_range *ranges; /* by rank: its range 0 */

    struct relay_cursor urgent; /* the relays of range 0, which small collectives use */
    struct relay_cursor others;
    struct relay_channel *first_active; /* the channels that every scan visits */
    size_t active_count;
    uint64_t scans;
    size_t holding; /* the relays that hold slots until their peers are ready */
};

/* What a link needs. It is staged as in network_is_staged. */
struct relay_spec {
    struct fifo_sizes sizes;
    bool staged;
};

/* Close the set whether or not this succeeds. */
muster_status relay_set_open(struct relay_set *set, int ranks, muster_error *error);
void relay_set_close(struct relay_set *set);

/* Adds the memory that such a link needs to `bytes`. */
void relay_spec_add_bytes(const struct relay_spec *spec, uint64_t bytes[REGION_COUNT]);

/*
 * Makes a link's relay in the cleared memory at `place`, and moves `place` past it. With
 * `from_start`, the peer does the same before either network starts. That suits only the collective
 * traffic class.
 */
muster_status relay_set_add(struct relay_set *set, int link, const struct relay_spec *spec,
                            bool from_start, struct staging_place *place, muster_error *error);

/* As relay_scan, for all channels. Without `scan_all`, it visits only some of the idle channels. */
bool relay_set_scan(struct relay_set *set, bool scan_all, relay_send_fn *sink, void *context);

/* For a rank that is closing. Tells the peers that wait for links without memory to give up. */
void relay_set_decline(struct relay_set *set, relay_send_fn *sink, void *context);

/* As relay_deliver. If the peer is ready before the link has a relay, it sets `requested`. */
bool relay_set_deliver(struct relay_set *set, int peer, struct net_tag tag, int *requested);

#endif
