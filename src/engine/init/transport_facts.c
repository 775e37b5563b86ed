/* The typed facts about a communicator's transports. */
#include "engine/init/transport_facts.h"

#include <string.h>

#include "engine/comm.h"

void transport_facts_add(struct fact_list *facts, enum transport_kind kind, int rank)
{
    fact_list_add(facts, run_fact_make(FACT_TRANSPORT, kind, SOURCE_MUSTER, rank, "%s", ""));
}

static enum transport_kind transport_between(const struct link_map *map, int rank, int peer)
{
    switch (link_map_p2p_type(map, rank, peer)) {
    case P2P_TYPE_SAME_GPU:
        return TRANSPORT_SAME_GPU;
    case P2P_TYPE_NVLINK:
        return map->host_of[rank] == map->host_of[peer] ? TRANSPORT_NVLINK : TRANSPORT_MNNVL;
    case P2P_TYPE_PCIE:
        return TRANSPORT_PCIE;
    default:
        return TRANSPORT_HOST_MEMORY;
    }
}

static struct run_fact without_peer_memory(enum p2p_type type, int rank)
{
    const enum fact_source source = type == P2P_TYPE_DISABLED || type == P2P_TYPE_BEYOND_LEVEL
                                        ? SOURCE_SETTING
                                    : type == P2P_TYPE_NVLINKS_DOWN ? SOURCE_HARDWARE
                                    : type == P2P_TYPE_FAILED_TEST  ? SOURCE_MUSTER
                                                                    : SOURCE_UNSUPPORTED;
    const bool hidden = type == P2P_TYPE_HIDDEN || type == P2P_TYPE_NVLINK_HIDDEN;
    const enum fallback_kind kind = type == P2P_TYPE_FAILED_TEST ? FALLBACK_LINK_TEST_FAILED
                                    : hidden                     ? FALLBACK_HIDDEN_GPU
                                                                 : FALLBACK_NO_P2P;
    struct run_fact fact =
        run_fact_make(FACT_FALLBACK, kind, source, rank, "%s", transport_notes_p2p_text[type]);
    fact.degrades = p2p_type_degrades(type);
    return fact;
}

static void add_rank_facts(struct fact_list *facts, const struct link_map *map, int rank)
{
    const struct layout *layout = &map->layout;
    bool transports[TRANSPORT_KINDS] = {0};
    bool types[P2P_TYPE_COUNT] = {0};
    for (int local_rank = 0; local_rank < layout_local_ranks(layout, rank); local_rank++) {
        if (local_rank == layout->local_rank_of[rank])
            continue;
        const int peer = layout_local_peer(layout, rank, local_rank);
        transports[transport_between(map, rank, peer)] = true;
        types[map->p2p_type[rank][local_rank]] = true;
    }
    for (enum transport_kind kind = 0; kind < TRANSPORT_KINDS; kind++)
        if (transports[kind])
            transport_facts_add(facts, kind, rank);
    for (enum p2p_type type = P2P_TYPE_CPU + 1; type < P2P_TYPE_FAILED_TEST; type++)
        if (types[type])
            fact_list_add(facts, without_peer_memory(type, rank));
}

void transport_facts_failed_links(struct fact_list *facts, const struct link_map *map)
{
    const struct layout *layout = &map->layout;
    for (int rank = 0; rank < layout->ranks; rank++) {
        for (int local_rank = layout->local_rank_of[rank] + 1;
             local_rank < layout_local_ranks(layout, rank); local_rank++) {
            if (map->p2p_type[rank][local_rank] != P2P_TYPE_FAILED_TEST)
                continue;
            struct run_fact fact = without_peer_memory(P2P_TYPE_FAILED_TEST, rank);
            fact.peer = layout_local_peer(layout, rank, local_rank);
            fact_list_add(facts, fact);
        }
    }
}

void transport_facts_dead_links(struct fact_list *facts, const struct link_map *map,
                                const uint8_t (*failed)[ISLAND_MAX_RANKS])
{
    const struct layout *layout = &map->layout;
    for (int rank = 0; rank < layout->ranks; rank++) {
        for (int local_rank = 0; local_rank < layout_local_ranks(layout, rank); local_rank++) {
            if (!failed[rank][local_rank] ||
                p2p_type_is_peer_memory(map->p2p_type[rank][local_rank]))
                continue;
            struct run_fact cause = run_fact_make(FACT_CAUSE, CAUSE_LINK, SOURCE_MUSTER,
                                                  layout_local_peer(layout, rank, local_rank),
                                                  "it failed its pattern test in shared memory");
            cause.fits = 1U << CAUSE_LINK;
            cause.peer = rank;
            fact_list_add(facts, cause);
        }
    }
}

void transport_facts_islands(struct fact_list *facts, const struct link_map *map)
{
    for (int rank = 0; rank < map->layout.ranks; rank++)
        add_rank_facts(facts, map, rank);
    transport_facts_failed_links(facts, map);
    if (!map->replaced)
        return;
    if (map->replaced != P2P_TYPE_CPU && map->replaced != P2P_TYPE_FAILED_TEST)
        fact_list_add(facts, without_peer_memory(map->replaced, -1));
    struct run_fact fact =
        run_fact_make(FACT_FALLBACK, FALLBACK_NO_SHM, SOURCE_SETTING, -1,
                      "NCCL_SHM_DISABLE=1 puts the network in the place of shared memory");
    fact.degrades = map->replaced == P2P_TYPE_FAILED_TEST;
    fact_list_add(facts, fact);
}

/* Any other CUDA error could also come from the way in which Muster calls CUDA. */
static bool is_fabric_error(int code)
{
    enum { NVLINK_UNCORRECTABLE = 220, ILLEGAL_STATE = 401, NOT_PERMITTED = 800, NOT_READY = 802 };
    return code == NVLINK_UNCORRECTABLE || code == ILLEGAL_STATE || code == NOT_PERMITTED ||
           code == NOT_READY;
}

struct run_fact transport_facts_driver_failure(muster_comm *comm, struct run_fact fact)
{
    const int own = comm->device.driver->take_error();
    int codes[comm->ranks];
    memset(codes, 0, sizeof codes);
    if (bootstrap_all_gather(comm->bootstrap, &own, sizeof own, codes, NULL) != MUSTER_OK)
        codes[comm->rank] = own;
    struct run_fact first = fact;
    for (int rank = comm->ranks - 1; rank >= 0; rank--) {
        if (codes[rank] == 0)
            continue;
        first.rank = rank;
        first.driver_error = codes[rank];
        first.source = is_fabric_error(codes[rank]) ? SOURCE_HARDWARE : fact.source;
        fact_list_add(&comm->facts, first);
    }
    fact_list_add(&comm->facts, first);
    return first;
}
