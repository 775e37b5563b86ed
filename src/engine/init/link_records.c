/* The typed facts about a communicator's links. */
#include "engine/init/link_records.h"

#include "engine/comm.h"

void records_add_transport(struct record_list *records, enum transport_kind kind, int rank)
{
    record_list_add(records, record_make(RECORD_TRANSPORT, kind, SOURCE_MUSTER, rank, "%s", ""));
}

static enum transport_kind transport_between(const struct wiring *wiring, int rank, int peer)
{
    switch (wiring_reach(wiring, rank, peer)) {
    case REACH_SAME_GPU:
        return TRANSPORT_SAME_GPU;
    case REACH_NVLINK:
        return wiring->host_of[rank] == wiring->host_of[peer] ? TRANSPORT_NVLINK : TRANSPORT_MNNVL;
    case REACH_PCIE:
        return TRANSPORT_PCIE;
    default:
        return TRANSPORT_HOST_MEMORY;
    }
}

static struct run_record without_peer_memory(enum reach reach, int rank)
{
    const enum record_source source = reach == REACH_DISABLED || reach == REACH_BEYOND_LEVEL
                                          ? SOURCE_SETTING
                                      : reach == REACH_NVLINKS_DOWN ? SOURCE_HARDWARE
                                      : reach == REACH_FAILED_TEST  ? SOURCE_MUSTER
                                                                    : SOURCE_UNSUPPORTED;
    const bool hidden = reach == REACH_HIDDEN || reach == REACH_NVLINK_HIDDEN;
    const enum fallback_kind kind = reach == REACH_FAILED_TEST ? FALLBACK_LINK_TEST_FAILED
                                    : hidden                   ? FALLBACK_HIDDEN_GPU
                                                               : FALLBACK_NO_P2P;
    struct run_record record =
        record_make(RECORD_FALLBACK, kind, source, rank, "%s", reach_descriptions[reach]);
    record.degrades = reach_degrades(reach);
    return record;
}

static void record_rank(struct record_list *records, const struct wiring *wiring, int rank)
{
    const struct layout *layout = &wiring->layout;
    const int island = layout->island_of[rank];
    bool transports[TRANSPORT_KINDS] = {0};
    bool reaches[REACH_COUNT] = {0};
    for (int local_rank = 0; local_rank < layout_island_size(layout, island); local_rank++) {
        if (local_rank == layout->local_rank_of[rank])
            continue;
        transports[transport_between(wiring, rank, layout_rank(layout, island, local_rank))] = true;
        reaches[wiring->reach[rank][local_rank]] = true;
    }
    for (enum transport_kind kind = 0; kind < TRANSPORT_KINDS; kind++)
        if (transports[kind])
            records_add_transport(records, kind, rank);
    for (enum reach reach = REACH_CPU + 1; reach < REACH_FAILED_TEST; reach++)
        if (reaches[reach])
            record_list_add(records, without_peer_memory(reach, rank));
}

void records_on_failed_links(struct record_list *records, const struct wiring *wiring)
{
    const struct layout *layout = &wiring->layout;
    for (int rank = 0; rank < layout->ranks; rank++) {
        const int island = layout->island_of[rank];
        for (int local_rank = layout->local_rank_of[rank] + 1;
             local_rank < layout_island_size(layout, island); local_rank++) {
            if (wiring->reach[rank][local_rank] != REACH_FAILED_TEST)
                continue;
            struct run_record record = without_peer_memory(REACH_FAILED_TEST, rank);
            record.peer = layout_rank(layout, island, local_rank);
            record_list_add(records, record);
        }
    }
}

void records_on_islands(struct record_list *records, const struct wiring *wiring)
{
    for (int rank = 0; rank < wiring->layout.ranks; rank++)
        record_rank(records, wiring, rank);
    records_on_failed_links(records, wiring);
    if (!wiring->replaced)
        return;
    if (wiring->replaced != REACH_CPU && wiring->replaced != REACH_FAILED_TEST)
        record_list_add(records, without_peer_memory(wiring->replaced, -1));
    struct run_record record =
        record_make(RECORD_FALLBACK, FALLBACK_NO_SHM, SOURCE_SETTING, -1,
                    "NCCL_SHM_DISABLE=1 puts the network in the place of shared memory");
    record.degrades = wiring->replaced == REACH_FAILED_TEST;
    record_list_add(records, record);
}

/* Any other error of CUDA's may as well come from the way in which Muster calls it. */
static bool is_fabric_error(int code)
{
    enum { NVLINK_UNCORRECTABLE = 220, ILLEGAL_STATE = 401, NOT_PERMITTED = 800, NOT_READY = 802 };
    return code == NVLINK_UNCORRECTABLE || code == ILLEGAL_STATE || code == NOT_PERMITTED ||
           code == NOT_READY;
}

struct run_record records_on_driver_failure(muster_comm *comm, struct run_record record)
{
    const int own = comm->driver->take_error();
    int codes[PLAN_MAX_RANKS] = {0};
    if (bootstrap_all_gather(comm->bootstrap, &own, sizeof own, codes, NULL) != MUSTER_OK)
        codes[comm->rank] = own;
    struct run_record first = record;
    for (int rank = comm->ranks - 1; rank >= 0; rank--) {
        if (codes[rank] == 0)
            continue;
        first.rank = rank;
        first.driver_error = codes[rank];
        first.source = is_fabric_error(codes[rank]) ? SOURCE_HARDWARE : record.source;
        record_list_add(&comm->records, first);
    }
    record_list_add(&comm->records, first);
    return first;
}
