/* Finding out where a communicator's ranks are, and what lies between them. */
#include "engine/init/peer_info.h"

#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/host.h"
#include "engine/comm.h"
#include "engine/graph/gpu_path.h"
#include "engine/init/hidden_gpus.h"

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

static int gpus_on_host(const struct peer_info *peers, int ranks, uint64_t host)
{
    int gpus = 0;
    for (int rank = 0; rank < ranks; rank++) {
        const struct device_info *device = &peers[rank].device;
        bool first = peers[rank].host == host;
        for (int other = 0; other < rank && first; other++)
            first = peers[other].host != host ||
                    memcmp(peers[other].device.uuid, device->uuid, sizeof device->uuid) != 0;
        gpus += first;
    }
    return gpus;
}

static muster_status probe_island(const muster_comm *comm, const struct peer_info *peers,
                                  struct pair_info *row, muster_error *error)
{
    const struct layout *layout = &comm->link_map.layout;
    const int island = layout->island_of[comm->rank];
    for (int local_rank = 0; local_rank < layout_island_size(layout, island); local_rank++)
        row[local_rank].p2p_type = P2P_TYPE_CPU;
    if (comm->device.number == MUSTER_HOST)
        return MUSTER_OK;

    const struct topo_view from = {comm->host.topology, comm->host.gpu,
                                   gpus_on_host(peers, comm->ranks, peers[comm->rank].host),
                                   comm->settings.p2p_level};
    for (int local_rank = 0; local_rank < layout_island_size(layout, island); local_rank++) {
        const struct device_info *peer = &peers[layout_rank(layout, island, local_rank)].device;
        enum p2p_type offered = P2P_TYPE_CPU;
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

muster_status peer_info_exchange(muster_comm *comm, muster_error *error)
{
    struct peer_info *peers = malloc(comm->ranks * sizeof *peers);
    if (!peers)
        return FAIL_MEMORY(error, "out of memory");
    muster_status status = exchange_and_compare(comm, peers, error);
    if (status == MUSTER_OK)
        status = exchange_p2p_types(comm, peers, error);
    if (status == MUSTER_OK)
        status = hidden_gpus_probe(comm, error);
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
