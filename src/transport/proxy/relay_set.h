/* All of a rank's mirrors: where each lies in the staging memory, and when it is looked at. */
#ifndef MUSTER_TRANSPORT_PROXY_RELAY_SET_H
#define MUSTER_TRANSPORT_PROXY_RELAY_SET_H

#include "transport/proxy/relay.h"
#include "transport/proxy/staging.h"

/* One channel of a mirror. */
struct lookout {
    struct mirror *mirror;
    uint32_t channel;
    bool lively;
    uint64_t moved_at; /* the scan in which it last did */
};

/* Lookouts that are visited in turn, a few in each scan. */
struct patrol {
    size_t first, count, next;
};

/* Start from zeros. */
struct mirror_set {
    int ranks;
    int count;
    struct mirror *mirrors;
    size_t port_count;
    struct lookout *lookouts; /* in the order of the relays: the collective traffic class first */
    struct lookout **lively;  /* those that every scan visits */
    size_t lively_count;
    struct patrol patrols[2]; /* of the collective traffic class, and of the others */
    uint64_t scans;
    struct mirror **by_link; /* as in the table of links */
    struct relay *relays;
    struct grant *grants; /* by rank */
};

/*
 * Makes a mirror for each link of `table` that has channels but no ports, and says how much memory
 * they need. Close the set whether or not it succeeds.
 */
muster_status mirror_set_open(struct mirror_set *set, const struct fifo_link *table, int ranks,
                              uint64_t bytes[REGION_COUNT], muster_error *error);
void mirror_set_close(struct mirror_set *set);

/* Gives the mirrors that memory, and writes their ports into the table for the executor. */
void mirror_set_place(struct mirror_set *set, const struct staging *staging,
                      struct fifo_link *table);

/* As mirror_scan, for all channels. Unless it is `thorough`, it visits only some quiet ones. */
bool mirror_set_scan(struct mirror_set *set, bool thorough, mirror_sink *sink, void *context);

/* As mirror_deliver. */
bool mirror_set_deliver(struct mirror_set *set, int peer, struct notice notice);

#endif
