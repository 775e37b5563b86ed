/* Multi-node NVLink: the hosts of an NVLink domain form one island, if that proves to work. */
#ifndef MUSTER_ENGINE_INIT_MNNVL_H
#define MUSTER_ENGINE_INIT_MNNVL_H

#include "engine/graph/connectivity.h"

/* The same on every rank. Start from zeros. */
struct mnnvl {
    bool degraded;
    muster_error note;       /* may be empty */
    struct fact_list *facts; /* gets its fallbacks; may be NULL */
};

/* The setting that forbids NVLink between hosts, or NULL. */
const char *mnnvl_disabling_setting(const struct settings *settings);

/* Pure. Takes a link map with an island for each host, and says whether it has joined any. */
bool mnnvl_join_hosts(struct mnnvl *mnnvl, struct link_map *map, const struct peer_info *peers);

/* Collective. Maps memory across the joined hosts, and separates them all if any rank cannot. */
muster_status mnnvl_probe(muster_comm *comm, muster_error *error);

/* Pure. Separates all hosts if a link between any two failed; see connectivity_fall_back. */
bool mnnvl_fall_back(struct mnnvl *mnnvl, struct link_map *map,
                     const uint8_t (*failed)[ISLAND_MAX_RANKS]);

/* The fewest hosts that any island has. */
int mnnvl_min_hosts(const struct link_map *map);

#endif
