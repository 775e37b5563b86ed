/* Trying peer memory with GPUs that CUDA hides. */
#include "engine/init/hidden_gpus.h"

#include "engine/comm.h"

static bool may_use_nvlink(const struct link_map *link_map, int rank, int peer)
{
    const enum p2p_type p2p_type = link_map_p2p_type(link_map, rank, peer);
    const struct gpu_path gpu_path = link_map_gpu_path(link_map, rank, peer);
    return p2p_type == P2P_TYPE_NVLINK || (p2p_type == P2P_TYPE_HIDDEN && gpu_path.nvlink_gbps > 0);
}

static bool is_candidate(const struct link_map *link_map, int rank, int peer)
{
    return layout_same_island(&link_map->layout, rank, peer) &&
           may_use_nvlink(link_map, rank, peer) && may_use_nvlink(link_map, peer, rank) &&
           (link_map_p2p_type(link_map, rank, peer) == P2P_TYPE_HIDDEN ||
            link_map_p2p_type(link_map, peer, rank) == P2P_TYPE_HIDDEN);
}

static void enable_nvlink(struct link_map *link_map)
{
    const struct layout *layout = &link_map->layout;
    for (int rank = 0; rank < layout->ranks; rank++)
        for (int peer = 0; peer < rank; peer++)
            if (is_candidate(link_map, rank, peer))
                link_map->p2p_type[rank][layout->local_rank_of[peer]] =
                    link_map->p2p_type[peer][layout->local_rank_of[rank]] = P2P_TYPE_NVLINK;
    link_map->hidden_peers = true;
}

muster_status hidden_gpus_probe(muster_comm *comm, muster_error *error)
{
    if (comm->settings.p2p_disable || comm->settings.p2p_level == P2P_LOC)
        return MUSTER_OK;
    bool any = false;
    bool with[PLAN_MAX_RANKS];
    for (int rank = 0; rank < comm->ranks; rank++) {
        with[rank] = is_candidate(&comm->link_map, comm->rank, rank);
        for (int peer = 0; peer < rank && !any; peer++)
            any = is_candidate(&comm->link_map, rank, peer);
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
