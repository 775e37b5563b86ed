/*
 * Which links across the network have memory. The links that plans name get theirs at start-up. The
 * others, for sends, shards and the two-phase alltoall, get theirs in the first call that needs it.
 */
#ifndef MUSTER_ENGINE_INIT_NETWORK_LINKS_H
#define MUSTER_ENGINE_INIT_NETWORK_LINKS_H

#include "common/exec/fifo_link.h"
#include "muster.h"

/* Start from zeros. */
struct network_links {
    bool two_phase;              /* the job may choose the two-phase alltoall */
    struct fifo_cursor *cursors; /* on the device, with room for all links */
    size_t cursor_bytes;
    size_t cursors_taken;
};

/* The `link_sizes` of a communicator's proxy. */
struct fifo_sizes network_links_sizes(void *context, int link);

/* Collective. Starts the proxy. The plans must have been built. */
muster_status network_links_start(muster_comm *comm, muster_error *error);

/* Whether the communicator's ordered group uses a link that has no memory. */
bool network_links_are_missing(const muster_comm *comm);

/* With the rank's device current. Both are safe while a graph is being captured. */
muster_status network_links_open_missing(muster_comm *comm, muster_error *error);
muster_status network_links_open_all(muster_comm *comm, muster_error *error);

void network_links_close(muster_comm *comm);

#endif
