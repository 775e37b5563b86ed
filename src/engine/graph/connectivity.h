/* Deciding how each pair of ranks is linked. All of these functions are pure. */
#ifndef MUSTER_ENGINE_GRAPH_CONNECTIVITY_H
#define MUSTER_ENGINE_GRAPH_CONNECTIVITY_H

#include "common/settings/settings.h"
#include "engine/graph/nvlink_health.h"
#include "engine/tuning/link_model.h"
#include "topology/topology.h"

/* What a rank tells the others about itself. */
struct peer_info {
    char version[16];
    int link_version;
    bool on_gpu;
    uint64_t host;
    struct device_info device;
    struct fabric_id fabric;
    struct gpu_path mnnvl_path;
    struct nvlink_health nvlinks;
    struct settings settings;
};

/* Refuses ranks that differ in anything that they must share. */
muster_status connectivity_check_peers(const struct peer_info *peers, int ranks,
                                       muster_error *error);

struct gpu_sharing connectivity_gpu_sharing(const struct peer_info *peers, int ranks);

/* Opens a link map with an island for each host. */
muster_status connectivity_init(struct link_map *map, const struct peer_info *peers, int ranks,
                                muster_error *error);

/*
 * Gives each pair the worse of its two directions, and applies the settings. If they forbid the
 * shared memory that a pair needs, it splits the pair's island. Last, it orders the ring.
 */
void connectivity_finalize(struct link_map *map, const struct settings *settings);

/*
 * failed[r][i] says that rank r did not get the pattern from local rank i. Moves such pairs to
 * shared memory, and says whether there were any. It fails for a pair that was already there.
 */
muster_status connectivity_fall_back(struct link_map *map,
                                     const uint8_t (*failed)[ISLAND_MAX_RANKS], bool *changed,
                                     muster_error *error);

/* Makes islands of the ranks with equal keys. Pairs that were apart are left to the caller. */
void connectivity_regroup(struct link_map *map, const int *keys);

/* The link map among some ranks of another link map, in the order given. */
muster_status connectivity_subset(struct link_map *map, const struct link_map *whole,
                                  const int *ranks, int count, muster_error *error);

#endif
