/* Finding out where a communicator's ranks are, and what lies between them. */
#include "engine/init/peer_info.h"

#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/host.h"
#include "engine/comm.h"
#include "engine/graph/gpu_path.h"

static muster_status exchange_and_compare(muster_comm *comm, struct peer_info *peers,
                                          muster_error *error)
{
    struct peer_info own;
    memset(&own, 0, sizeof own);
    strcpy(own.version, MUSTER_VERSION);
    own.link_version = FIFO_LINK_VERSION;
    own.on_gpu = comm->device.number != MUSTER_HOST;
    own.host = host_hash(&comm->local);
    own.device = comm->device.info;
    own.settings = comm->settings;
    if (comm->host.gpu != TOPOLOGY_NONE) {
        own.fabric = comm->host.topology->gpus[comm->host.gpu].fabric;
        own.nvlinks = nvlink_health_of(comm->host.topology, comm->host.gpu);
        own.mnnvl_path =
            gpu_path_over_mnnvl(&(struct topo_view){comm->host.topology, .gpu = comm->host.gpu});
    }
    TRY(bootstrap_all_gather(comm->bootstrap, &own, sizeof own, peers, error));
    TRY(connectivity_check_peers(peers, comm->ranks, error));
    comm->transports.gpu_sharing = connectivity_gpu_sharing(peers, comm->ranks);
    if (own.on_gpu && comm->transports.gpu_sharing.blocks < 1)
        return FAIL(error, MUSTER_UNSUPPORTED,
                    "%d ranks share a GPU, which has too few SMs for that",
                    comm->transports.gpu_sharing.ranks_per_gpu);
    return connectivity_init(&comm->link_map, peers, comm->ranks, error);
}

/* What a rank has found out about its link to one rank of its island. */
struct pair_info {
    struct gpu_path gpu_path;
    uint32_t p2p_type;
};

/* The islands are still the hosts here. */
static int gpus_on_host(const struct peer_info *peers, const struct layout *layout, int rank)
{
    int gpus = 0;
    for (int local_rank = 0; local_rank < layout_local_ranks(layout, rank); local_rank++) {
        const struct device_info *device =
            &peers[layout_local_peer(layout, rank, local_rank)].device;
        int first = 0;
        while (memcmp(peers[layout_local_peer(layout, rank, first)].device.uuid, device->uuid,
                      sizeof device->uuid) != 0)
            first++;
        gpus += first == local_rank;
    }
    return gpus;
}

static muster_status probe_island(const muster_comm *comm, const struct peer_info *peers,
                                  struct pair_info *row, muster_error *error)
{
    const struct layout *layout = &comm->link_map.layout;
    const struct topo_view from = {comm->host.topology, comm->host.gpu,
                                   gpus_on_host(peers, layout, comm->rank),
                                   comm->settings.p2p_level};
    for (int local_rank = 0; local_rank < layout_local_ranks(layout, comm->rank); local_rank++) {
        const struct device_info *peer =
            &peers[layout_local_peer(layout, comm->rank, local_rank)].device;
        enum p2p_type offered = row[local_rank].p2p_type = P2P_TYPE_CPU;
        if (comm->device.number == MUSTER_HOST)
            continue;
        TRY(comm->device.driver->p2p_type(peer, &offered, error));
        row[local_rank].gpu_path =
            gpu_path_to(&from, topology_find_gpu(comm->host.topology, peer->bus_id));
        row[local_rank].p2p_type = gpu_path_p2p_type(&from, row[local_rank].gpu_path, offered);
    }
    return MUSTER_OK;
}

static muster_status exchange_p2p_types(muster_comm *comm, const struct peer_info *peers,
                                        muster_error *error)
{
    const size_t width = comm->link_map.layout.max_island_size;
    struct pair_info row[ISLAND_MAX_RANKS] = {0};
    TRY(probe_island(comm, peers, row, error));
    struct pair_info *rows = malloc(comm->ranks * width * sizeof *rows);
    if (!rows)
        return FAIL_MEMORY(error, "out of memory");
    const muster_status status =
        bootstrap_all_gather(comm->bootstrap, row, width * sizeof *row, rows, error);
    for (size_t i = 0; i < comm->ranks * width && status == MUSTER_OK; i++) {
        comm->link_map.p2p_type[i / width][i % width] = rows[i].p2p_type;
        comm->link_map.gpu_paths[i / width][i % width] = rows[i].gpu_path;
    }
    free(rows);
    return status;
}

static bool may_use_nvlink(const struct link_map *map, int rank, int peer)
{
    const enum p2p_type type = link_map_p2p_type(map, rank, peer);
    const struct gpu_path gpu_path = link_map_gpu_path(map, rank, peer);
    return type == P2P_TYPE_NVLINK || (type == P2P_TYPE_HIDDEN && gpu_path.nvlink_gbps > 0);
}

static bool is_hidden_pair(const struct link_map *map, int rank, int peer)
{
    return layout_same_island(&map->layout, rank, peer) && may_use_nvlink(map, rank, peer) &&
           may_use_nvlink(map, peer, rank) &&
           (link_map_p2p_type(map, rank, peer) == P2P_TYPE_HIDDEN ||
            link_map_p2p_type(map, peer, rank) == P2P_TYPE_HIDDEN);
}

static void enable_nvlink(struct link_map *map)
{
    const struct layout *layout = &map->layout;
    for (int rank = 0; rank < layout->ranks; rank++)
        for (int local_rank = 0; local_rank < layout->local_rank_of[rank]; local_rank++) {
            const int peer = layout_local_peer(layout, rank, local_rank);
            if (is_hidden_pair(map, rank, peer))
                map->p2p_type[rank][local_rank] = map->p2p_type[peer][layout->local_rank_of[rank]] =
                    P2P_TYPE_NVLINK;
        }
    map->hidden_peers = true;
}

/*
 * CUDA_VISIBLE_DEVICES hides only the ordinals of GPUs, so their memory can still be imported. A
 * device cgroup forbids that too, and only trying shows which. All such pairs get NVLink, or none.
 */
static muster_status probe_hidden_gpus(muster_comm *comm, muster_error *error)
{
    if (comm->settings.p2p_disable || comm->settings.p2p_level == P2P_LOC)
        return MUSTER_OK;
    const struct layout *layout = &comm->link_map.layout;
    bool any = false;
    bool with[comm->ranks];
    for (int rank = 0; rank < comm->ranks; rank++) {
        with[rank] = is_hidden_pair(&comm->link_map, comm->rank, rank);
        for (int i = 0; i < layout->local_rank_of[rank] && !any; i++)
            any = is_hidden_pair(&comm->link_map, rank, layout_local_peer(layout, rank, i));
    }
    if (!any)
        return MUSTER_OK;
    const struct ipc_memory ipc = ipc_memory_for(comm->device.driver, false);
    muster_error reason;
    if (ipc_exchange_try(comm->bootstrap, &ipc, with, &reason) == MUSTER_OK)
        enable_nvlink(&comm->link_map);
    else
        log_line(&comm->log, LOG_WARN, "no NVLink to GPUs that CUDA hides: %s", reason.text);
    return bootstrap_status(comm->bootstrap, error);
}

muster_status peer_info_exchange(muster_comm *comm, muster_error *error)
{
    struct peer_info *peers = malloc(comm->ranks * sizeof *peers);
    if (!peers)
        return FAIL_MEMORY(error, "out of memory");
    muster_status status = exchange_and_compare(comm, peers, error);
    if (status == MUSTER_OK)
        status = exchange_p2p_types(comm, peers, error);
    if (status == MUSTER_OK)
        status = probe_hidden_gpus(comm, error);
    if (status == MUSTER_OK) {
        comm->transports.nvlink_fault = nvlink_health_check(peers, &comm->link_map, &comm->facts);
        nvlink_health_mark_unused(peers, &comm->link_map);
    }
    comm->transports.mnnvl.facts = &comm->facts;
    if (status == MUSTER_OK && mnnvl_join_hosts(&comm->transports.mnnvl, &comm->link_map, peers))
        status = mnnvl_probe(comm, error);
    free(peers);
    return status;
}
