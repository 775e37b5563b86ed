/* What links each pair of ranks. engine/graph/connectivity.h decides it, and links.h builds it. */
#ifndef MUSTER_TRANSPORT_P2P_LINK_MAP_H
#define MUSTER_TRANSPORT_P2P_LINK_MAP_H

#include "common/exec/layout.h"
#include "transport/p2p/p2p_type.h"

/* What the topology says lies between two GPUs. Rates are nominal GB/s, and 0 if not known. */
struct passage {
    uint32_t nvlink_gbps : 13;
    uint32_t switched : 1; /* all of a GPU's peers share that rate */
    uint32_t pci_gbps : 10;
    uint32_t distance : 3; /* enum pci_distance */
    uint32_t across_bridges : 1;
};

/* How each pair of ranks is linked. It is symmetric, and the same on every rank. */
struct wiring {
    struct layout layout;
    uint8_t reach[PLAN_MAX_RANKS]
                 [ISLAND_MAX_RANKS]; /* enum reach, by rank and its peer's local rank */
    struct passage passages[PLAN_MAX_RANKS][ISLAND_MAX_RANKS];

    /* Equal for the ranks of one host. An island has several where NVLink joins them. */
    uint16_t host_of[PLAN_MAX_RANKS];

    /* The worst kind of shared memory that the network replaces inside a host, or 0 for none. */
    uint8_t replaced;

    bool hidden_peers; /* some ranks have peer memory with GPUs that CUDA does not show them */
};

/* For two ranks of one island. */
static inline enum reach wiring_reach(const struct wiring *wiring, int rank, int peer)
{
    return wiring->reach[rank][wiring->layout.local_rank_of[peer]];
}

static inline struct passage wiring_passage(const struct wiring *wiring, int rank, int peer)
{
    return wiring->passages[rank][wiring->layout.local_rank_of[peer]];
}

/* Whether the island of `rank` reaches beyond its host. */
bool wiring_spans_hosts(const struct wiring *wiring, int rank);

#endif
