/* NVLink between hosts: those of one NVLink domain form one island, if that proves to work. */
#ifndef MUSTER_ENGINE_INIT_MNNVL_H
#define MUSTER_ENGINE_INIT_MNNVL_H

#include "engine/graph/connectivity.h"

/* The same on every rank. Start from zeros. */
struct fabric {
    bool degraded;
    muster_error note;       /* may be empty */
    struct fact_list *facts; /* gets its fallbacks; may be NULL */
};

/* The setting that forbids NVLink between hosts, or NULL. */
const char *fabric_forbidding_setting(const struct settings *settings);

/* Pure. Takes a wiring with an island for each host, and says whether it has joined any. */
bool fabric_join(struct fabric *fabric, struct wiring *wiring, const struct member *members);

/* Collective. Maps memory across the joined hosts, and parts them all again if any rank cannot. */
muster_status fabric_probe(muster_comm *comm, muster_error *error);

/* Pure, with `failed` as for wiring_demote. Parts all hosts if a link between any two failed. */
bool fabric_demote(struct fabric *fabric, struct wiring *wiring,
                   const uint8_t (*failed)[ISLAND_MAX_RANKS]);

/* The fewest hosts that any island has. */
int fabric_least_hosts(const struct wiring *wiring);

#endif
