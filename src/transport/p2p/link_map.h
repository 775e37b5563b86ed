/* How each pair of ranks is linked. engine/graph/connectivity.h decides; link_table.h builds. */
#ifndef MUSTER_TRANSPORT_P2P_LINK_MAP_H
#define MUSTER_TRANSPORT_P2P_LINK_MAP_H

#include "common/exec/layout.h"
#include "muster.h"
#include "transport/p2p/p2p_type.h"

/* What the topology says lies between two GPUs. Rates are nominal GB/s, and 0 if not known. */
struct gpu_path {
    uint32_t nvlink_gbps : 13;
    uint32_t switched : 1; /* all of a GPU's peers share that rate */
    uint32_t pci_gbps : 10;
    uint32_t distance : 3; /* enum pci_distance */
    uint32_t across_bridges : 1;
};

/* How each pair of ranks is linked. It is symmetric, and the same on every rank. */
struct link_map {
    struct layout layout;

    /* Both are by rank and its peer's local rank. */
    uint8_t **p2p_type; /* enum p2p_type */
    struct gpu_path **gpu_paths;

    /* Equal for the ranks of one host. An island has several hosts where NVLink joins them. */
    uint16_t *host_of;

    /* The worst kind of shared memory that the network replaces inside a host, or 0 for none. */
    uint8_t replaced;

    bool hidden_peers; /* some ranks have peer memory with GPUs that CUDA does not show them */
};

/*
 * Gives a map, which is zeros or was open before, tables of zeros for islands of up to `width`
 * ranks. It leaves the layout alone.
 */
muster_status link_map_open(struct link_map *map, int ranks, int width, muster_error *error);
void link_map_close(struct link_map *map);

/* For two ranks of one island. */
static inline enum p2p_type link_map_p2p_type(const struct link_map *link_map, int rank, int peer)
{
    return link_map->p2p_type[rank][link_map->layout.local_rank_of[peer]];
}

static inline struct gpu_path link_map_gpu_path(const struct link_map *link_map, int rank, int peer)
{
    return link_map->gpu_paths[rank][link_map->layout.local_rank_of[peer]];
}

/* Whether the island of `rank` reaches beyond its host. */
static inline bool link_map_spans_hosts(const struct link_map *map, int rank)
{
    const struct layout *layout = &map->layout;
    for (int local_rank = 0; local_rank < layout_local_ranks(layout, rank); local_rank++)
        if (map->host_of[layout_local_peer(layout, rank, local_rank)] != map->host_of[rank])
            return true;
    return false;
}

static inline bool link_map_any_spans_hosts(const struct link_map *map)
{
    for (int rank = 0; rank < map->layout.ranks; rank++)
        if (link_map_spans_hosts(map, rank))
            return true;
    return false;
}

#endif
