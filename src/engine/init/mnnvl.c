/* Joining the hosts of an NVLink domain into one island, and separating them again. */
#include "engine/init/mnnvl.h"

#include <string.h>

#include "common/error.h"
#include "engine/comm.h"
#include "engine/init/transport_facts.h"

#define NO_MNNVL "No NVLink between hosts: "

static bool same_domain(const struct peer_info *one, const struct peer_info *other)
{
    return fabric_id_is_set(&one->fabric) && one->fabric.clique == other->fabric.clique &&
           memcmp(one->fabric.cluster, other->fabric.cluster, sizeof one->fabric.cluster) == 0;
}

/* A rank that has the host and the domain of the rank before it can show nothing new. */
static bool any_domain_has_two_hosts(const struct peer_info *peers, int ranks)
{
    for (int rank = 0; rank < ranks; rank++) {
        const struct peer_info *own = &peers[rank];
        if (!fabric_id_is_set(&own->fabric) ||
            (rank > 0 && own->host == own[-1].host && same_domain(own, own - 1)))
            continue;
        for (const struct peer_info *other = peers; other < own; other++)
            if (own->host != other->host && same_domain(own, other))
                return true;
    }
    return false;
}

/* An island is as slow as its worst link, and has no shared memory to fall back on across hosts. */
static bool host_can_join(const struct link_map *map, const struct peer_info *peers, int host)
{
    const struct layout *layout = &map->layout;
    for (int local_rank = 0; local_rank < layout_island_size(layout, host); local_rank++) {
        const int rank = layout_rank(layout, host, local_rank);
        for (int other = 0; other < layout_island_size(layout, host); other++)
            if (map->p2p_type[rank][other] > P2P_TYPE_NVLINK ||
                !same_domain(&peers[rank], &peers[layout_rank(layout, host, other)]))
                return false;
    }
    return true;
}

/* A host's leader is the first host of its island. Returns how many hosts are joined to others. */
static int choose_leaders(const struct link_map *map, const struct peer_info *peers, int *leaders)
{
    const struct layout *layout = &map->layout;
    int ranks_led[layout->islands];
    memset(ranks_led, 0, sizeof ranks_led);
    for (int host = 0; host < layout->islands; host++) {
        leaders[host] = host;
        if (!host_can_join(map, peers, host))
            continue;
        const struct peer_info *own = &peers[layout_rank(layout, host, 0)];
        for (int other = 0; other < host && leaders[host] == host; other++)
            if (ranks_led[other] > 0 && same_domain(own, &peers[layout_rank(layout, other, 0)]) &&
                ranks_led[other] + layout_island_size(layout, host) <= ISLAND_MAX_RANKS)
                leaders[host] = other;
        ranks_led[leaders[host]] += layout_island_size(layout, host);
    }
    int joined = 0;
    for (int host = 0; host < layout->islands; host++)
        joined += ranks_led[leaders[host]] > layout_island_size(layout, host);
    return joined;
}

static void join_hosts(struct link_map *map, const struct peer_info *peers, const int *leaders)
{
    const struct layout *layout = &map->layout;
    int keys[layout->ranks];
    for (int rank = 0; rank < layout->ranks; rank++)
        keys[rank] = leaders[layout->island_of[rank]];
    connectivity_regroup(map, keys);
    for (int rank = 0; rank < layout->ranks; rank++) {
        for (int local_rank = 0; local_rank < layout_local_ranks(layout, rank); local_rank++) {
            if (map->host_of[rank] == map->host_of[layout_local_peer(layout, rank, local_rank)])
                continue;
            map->p2p_type[rank][local_rank] = P2P_TYPE_NVLINK;
            map->gpu_paths[rank][local_rank] = peers[rank].mnnvl_path;
        }
    }
}

const char *mnnvl_disabling_setting(const struct settings *settings)
{
    return settings->mnnvl == FEATURE_OFF   ? "NCCL_MNNVL_ENABLE=0"
           : settings->p2p_disable          ? "NCCL_P2P_DISABLE=1"
           : settings->p2p_level == P2P_LOC ? "NCCL_P2P_LEVEL=LOC"
                                            : NULL;
}

static void note_fallback(struct mnnvl *mnnvl, enum fact_source source, const char *reason)
{
    error_format(&mnnvl->note, NO_MNNVL "%s", reason);
    fact_list_add(mnnvl->facts, run_fact_make(FACT_FALLBACK, FALLBACK_NO_MNNVL, source, -1, "%s",
                                              mnnvl->note.text));
}

static void add_unjoined_facts(struct mnnvl *mnnvl, const struct link_map *map)
{
    for (int rank = 0; rank < map->layout.ranks; rank++)
        if (!link_map_spans_hosts(map, rank))
            fact_list_add(mnnvl->facts,
                          run_fact_make(FACT_FALLBACK, FALLBACK_OUTSIDE_MNNVL, SOURCE_HARDWARE,
                                        rank, "%s", mnnvl->note.text));
}

bool mnnvl_join_hosts(struct mnnvl *mnnvl, struct link_map *map, const struct peer_info *peers)
{
    const struct settings *settings = &peers[0].settings;
    const int hosts = map->layout.islands;
    if (!any_domain_has_two_hosts(peers, map->layout.ranks)) {
        if (settings->mnnvl == FEATURE_ON && hosts > 1)
            note_fallback(mnnvl, SOURCE_HARDWARE, "no two report the same cluster and clique");
        return false;
    }
    if (mnnvl_disabling_setting(settings)) {
        note_fallback(mnnvl, SOURCE_SETTING, mnnvl_disabling_setting(settings));
        return false;
    }
    int leaders[hosts];
    const int joined = choose_leaders(map, peers, leaders);
    if (joined == hosts)
        error_format(&mnnvl->note, "NVLink reaches across the %d hosts, by fabric handles", hosts);
    else
        error_format(&mnnvl->note,
                     "NVLink reaches across %d of the %d hosts; a host joins only if all its ranks "
                     "use NVLink, and have another's cluster and clique",
                     joined, hosts);
    if (joined > 0)
        join_hosts(map, peers, leaders);
    add_unjoined_facts(mnnvl, map);
    return joined > 0;
}

static void separate_hosts(struct mnnvl *mnnvl, struct link_map *map)
{
    int keys[map->layout.ranks];
    for (int rank = 0; rank < map->layout.ranks; rank++)
        keys[rank] = map->layout.island_of[rank] * PLAN_MAX_RANKS + map->host_of[rank];
    connectivity_regroup(map, keys);
    mnnvl->degraded = true;
}

static muster_status map_across_hosts(muster_comm *comm, muster_error *error)
{
    const struct link_map *map = &comm->link_map;
    const struct ipc_memory ipc = ipc_memory_for(comm->device.driver, true);
    bool with[comm->ranks];
    for (int peer = 0; peer < comm->ranks; peer++)
        with[peer] = layout_same_island(&map->layout, comm->rank, peer) &&
                     map->host_of[peer] != map->host_of[comm->rank];
    return ipc_exchange_try(comm->bootstrap, &ipc, with, error);
}

muster_status mnnvl_probe(muster_comm *comm, muster_error *error)
{
    muster_error reason;
    (void)comm->device.driver->take_error();
    if (map_across_hosts(comm, &reason) != MUSTER_OK) {
        separate_hosts(&comm->transports.mnnvl, &comm->link_map);
        error_format(&comm->transports.mnnvl.note,
                     NO_MNNVL "fabric handles failed on %s; look at IMEX (nvidia-imex-ctl -N, "
                              "/dev/nvidia-caps-imex-channels), or set NCCL_MNNVL_ENABLE=0",
                     reason.text);
        transport_facts_driver_failure(comm, run_fact_fault(FALLBACK_NO_MNNVL, SOURCE_MUSTER, -1,
                                                            comm->transports.mnnvl.note.text));
    }
    return bootstrap_status(comm->bootstrap, error);
}

bool mnnvl_fall_back(struct mnnvl *mnnvl, struct link_map *map,
                     const uint8_t (*failed)[ISLAND_MAX_RANKS])
{
    const struct layout *layout = &map->layout;
    int links = 0, worst = 0, most = 0;
    for (int rank = 0; rank < layout->ranks; rank++) {
        int own = 0;
        for (int local_rank = 0; local_rank < layout_local_ranks(layout, rank); local_rank++) {
            const int peer = layout_local_peer(layout, rank, local_rank);
            own += map->host_of[rank] != map->host_of[peer] &&
                   (failed[rank][local_rank] || failed[peer][layout->local_rank_of[rank]]);
        }
        if (own > 0) {
            struct run_fact fact =
                run_fact_fault(FALLBACK_MNNVL_TEST_FAILED, SOURCE_MUSTER, rank,
                               NO_MNNVL "links to other hosts failed the pattern test");
            fact.count = (uint64_t)own;
            fact_list_add(mnnvl->facts, fact);
        }
        links += own;
        worst = own > most ? rank : worst;
        most = own > most ? own : most;
    }
    if (links == 0)
        return false;
    separate_hosts(mnnvl, map);
    error_format(&mnnvl->note,
                 NO_MNNVL "the pattern test failed on %d of their links, %d of them at rank %d; "
                          "look at its NVLinks, the switch trays and IMEX",
                 links / 2, most, worst);
    return true;
}

int mnnvl_min_hosts(const struct link_map *map)
{
    const struct layout *layout = &map->layout;
    int least = PLAN_MAX_RANKS;
    for (int island = 0; island < layout->islands; island++) {
        int hosts = 0;
        for (int local_rank = 0; local_rank < layout_island_size(layout, island); local_rank++) {
            const int host = map->host_of[layout_rank(layout, island, local_rank)];
            int first = 0;
            while (map->host_of[layout_rank(layout, island, first)] != host)
                first++;
            hosts += first == local_rank;
        }
        least = hosts < least ? hosts : least;
    }
    return least;
}
