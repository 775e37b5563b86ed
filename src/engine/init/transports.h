/*
 * A communicator's transports: the FIFOs inside its island, and the proxy between islands. They are
 * reported to programs by transport_facts.h, and to readers by transport_notes.h.
 */
#ifndef MUSTER_ENGINE_INIT_TRANSPORTS_H
#define MUSTER_ENGINE_INIT_TRANSPORTS_H

#include "engine/init/mnnvl.h"
#include "engine/init/network_links.h"
#include "transport/p2p/link_table.h"
#include "transport/proxy/proxy.h"

struct transports {
    struct gpu_sharing gpu_sharing; /* a child keeps its parent's: children run side by side */
    struct mnnvl mnnvl;
    muster_error nvlink_fault; /* names the GPUs whose NVLinks are down; empty for none */
    struct link_table links;
    const struct net_provider_ops *verbs; /* from the platform */
    struct proxy *proxy;                  /* NULL in a job of one island */
    bool proxy_started;
    struct network_facts network;
    struct network_links network_links;

    /*
     * Across islands, on a GPU: another rank is in this process. Its kernel may wait for this rank,
     * and an allocation for that kernel, so this rank must not allocate after start-up.
     */
    bool shares_process;
};

/* All of these are collective. Opening completes the link map and the table of methods. */
muster_status transports_open(muster_comm *comm, muster_error *error);

/* Opens the links, tests them, and moves the pairs that fail to a slower transport. */
muster_status transports_open_tested(muster_comm *comm, muster_error *error);

/* Replaces the links inside the island, whose cursors can no longer be trusted. */
muster_status transports_reopen(muster_comm *comm, muster_error *error);

/* In a job of several islands. The plans must have been built. */
muster_status transports_start_proxy(muster_comm *comm, muster_error *error);

/* Not collective. Under NCCL_DEBUG=INFO, says how much memory a GPU's links have now. */
void transports_log_memory(muster_comm *comm);

#endif
