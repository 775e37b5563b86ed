/*
 * Peers whose GPUs CUDA does not show. CUDA_VISIBLE_DEVICES hides only their ordinals, and their
 * memory can still be imported; a device cgroup forbids that too. Only a trial tells the two apart.
 */
#include "engine/comm.h"

static bool may_use_nvlink(const struct wiring *wiring, int rank, int peer)
{
    const enum reach reach = wiring_reach(wiring, rank, peer);
    const struct passage passage = wiring_passage(wiring, rank, peer);
    return reach == REACH_NVLINK || (reach == REACH_HIDDEN && passage.nvlink_gbps > 0);
}

static bool is_candidate(const struct wiring *wiring, int rank, int peer)
{
    return layout_same_island(&wiring->layout, rank, peer) && may_use_nvlink(wiring, rank, peer) &&
           may_use_nvlink(wiring, peer, rank) &&
           (wiring_reach(wiring, rank, peer) == REACH_HIDDEN ||
            wiring_reach(wiring, peer, rank) == REACH_HIDDEN);
}

static void enable_nvlink(struct wiring *wiring)
{
    const struct layout *layout = &wiring->layout;
    for (int rank = 0; rank < layout->ranks; rank++)
        for (int peer = 0; peer < rank; peer++)
            if (is_candidate(wiring, rank, peer))
                wiring->reach[rank][layout->local_rank_of[peer]] =
                    wiring->reach[peer][layout->local_rank_of[rank]] = REACH_NVLINK;
    wiring->hidden_peers = true;
}

muster_status hidden_gpus_probe(muster_comm *comm, muster_error *error)
{
    if (comm->settings.p2p_disable || comm->settings.p2p_level == P2P_LOC)
        return MUSTER_OK;
    bool any = false;
    bool with[PLAN_MAX_RANKS];
    for (int rank = 0; rank < comm->ranks; rank++) {
        with[rank] = is_candidate(&comm->wiring, comm->rank, rank);
        for (int peer = 0; peer < rank && !any; peer++)
            any = is_candidate(&comm->wiring, rank, peer);
    }
    if (!any)
        return MUSTER_OK;
    const struct shareable shareable = shareable_for(comm->driver, false);
    muster_error reason;
    if (share_try(comm->bootstrap, &shareable, with, &reason) == MUSTER_OK)
        enable_nvlink(&comm->wiring);
    else
        log_line(&comm->log, LOG_WARN, "no NVLink to GPUs that CUDA hides: %s", reason.text);
    return bootstrap_status(comm->bootstrap, error);
}
