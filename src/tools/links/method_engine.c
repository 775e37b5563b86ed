/*
 * Sends and receives through a communicator of just the link's two ranks, whose failure therefore
 * costs no other measurement. On a rail, each rank is allowed only its NIC of that rail.
 */
#include <sched.h>
#include <stdio.h>

#include "common/clock.h"
#include "common/error.h"
#include "engine/api/comm_query.h"
#include "tools/links/link_trial.h"

static struct settings settings_for(const struct link_trial *trial)
{
    struct settings settings = trial->state->job->settings;
    const int *ranks = trial->link->ranks;
    settings.nvls = FEATURE_OFF;
    settings.mnnvl = trial->link->kind == LINK_MNNVL ? FEATURE_ON : FEATURE_OFF;
    settings.no_recorder = true;

    /* MUSTER_FAULT names a rank of the whole job. */
    if (settings.fault_rank != ranks[0] && settings.fault_rank != ranks[1])
        settings.fault = FAULT_NONE;
    settings.fault_rank = settings.fault_rank == ranks[1];
    return settings;
}

static void restrict_to_nic(const struct link_trial *trial, struct local_settings *local)
{
    const struct link_graph *graph = &trial->state->graph;
    local->topo_dump_file[0] = '\0';
    if (trial->link->kind != LINK_RAIL)
        return;
    const char *nic = link_graph_end_name(graph, trial->link, trial->end);
    local->ib_disable = !graph->rdma;
    if (graph->rdma)
        snprintf(local->ib_hca, sizeof local->ib_hca, "=%s", nic);
    else
        snprintf(local->socket_ifname, sizeof local->socket_ifname, "=%s", nic);
}

static muster_status with_comm_error(muster_comm *comm, muster_status status, muster_error *error)
{
    return status == MUSTER_OK ? MUSTER_OK : FAIL(error, status, "%s", muster_comm_error(comm));
}

/* A pair that cannot use its NVLinks, or fails the engine's own test, would otherwise be measured
 * through host memory. */
static muster_status refuse_fallback(const muster_comm *comm, muster_error *error)
{
    const struct link_map *link_map = &comm->link_map;
    const enum p2p_type p2p_type =
        link_map->replaced ? link_map->replaced : link_map->p2p_type[0][1];
    if (p2p_type == P2P_TYPE_NVLINK_HIDDEN || p2p_type == P2P_TYPE_NVLINK_REFUSED)
        return FAIL(error, MUSTER_UNSUPPORTED, "the engine would use %s",
                    transport_notes_p2p_text[p2p_type]);
    if (!comm->notes.degraded)
        return MUSTER_OK;
    error_format(error, "the engine fell back");
    for (int i = 0; comm_query_note(comm, i); i++)
        error_format(error, "%s; %s", error->text, comm_query_note(comm, i));
    return MUSTER_DEVICE;
}

/* Likewise, the engine would measure the network in place of NVLink between hosts. */
static muster_status refuse_network(const muster_comm *comm, muster_error *error)
{
    const struct mnnvl *mnnvl = &comm->transports.mnnvl;
    return comm->link_map.layout.islands == 1
               ? MUSTER_OK
               : FAIL(error, mnnvl->degraded ? MUSTER_DEVICE : MUSTER_UNSUPPORTED,
                      "the engine would use the network; %s", mnnvl->note.text);
}

static muster_status create_comm(struct link_trial *trial, const muster_id *id,
                                 const struct local_settings *local, muster_error *error)
{
    const struct rank_state *state = trial->state;
    const struct settings settings = settings_for(trial);
    const muster_config config = {sizeof config, trial->end, 2,
                                  state->job->rank_infos[state->rank].device,
                                  (double)links_job_engine_timeout(state->job) / NS_PER_S};
    muster_comm *comm = NULL;
    TRY(comm_create_with_settings(&state->platform, &settings, local, &comm, id, &config, error));
    trial->method_state = comm;
    TRY(with_comm_error(comm, muster_comm_end(comm), error));
    TRY(trial->link->kind == LINK_MNNVL ? refuse_network(comm, error) : MUSTER_OK);
    TRY(trial->link->kind != LINK_RAIL ? refuse_fallback(comm, error) : MUSTER_OK);
    return link_trial_use_buffer(trial, &state->own, error);
}

static muster_status open_comm(struct link_trial *trial, muster_error *error)
{
    const struct rank_info *rank_infos = trial->state->job->rank_infos;
    const struct rank_info *a = &rank_infos[trial->link->ranks[0]],
                           *b = &rank_infos[trial->link->ranks[1]];
    struct local_settings local = trial->state->job->local;
    restrict_to_nic(trial, &local);
    muster_id id = {0};
    muster_status status = MUSTER_OK;
    if (trial->end == 0)
        status = bootstrap_create_id_with(
            &local, a->machine == b->machine && a->net_namespace == b->net_namespace, &id, error);
    muster_id theirs = id;
    bootstrap_mask_id(trial->state->bootstrap, &theirs);
    TRY(control_socket_swap(trial, status, &theirs, sizeof theirs, error));
    bootstrap_mask_id(trial->state->bootstrap, &theirs);
    return control_socket_swap(trial, create_comm(trial, trial->end ? &theirs : &id, &local, error),
                               NULL, 0, error);
}

/* `from` or `into` may be NULL. */
static muster_status send_recv(const struct link_trial *trial, const char *from, char *into,
                               size_t bytes, muster_error *error)
{
    muster_comm *comm = trial->method_state;
    void *stream = trial->state->streams[0];
    TRY(with_comm_error(comm, muster_group_begin(comm), error));
    if (from)
        TRY(with_comm_error(comm, muster_send(comm, from, bytes, !trial->end, stream), error));
    if (into)
        TRY(with_comm_error(comm, muster_recv(comm, into, bytes, !trial->end, stream), error));
    return with_comm_error(comm, muster_group_end(&comm, 1), error);
}

/* The kernels' own deadline comes first, and names what they waited for. */
static muster_status wait_for_stream(const struct link_trial *trial, muster_error *error)
{
    const struct rank_state *state = trial->state;
    const uint64_t deadline = clock_now() + links_job_engine_timeout(state->job) * 3 / 2;
    for (bool idle = false;; sched_yield()) {
        TRY(state->job->device->stream_query(state->streams[0], &idle, error));
        TRY(with_comm_error(trial->method_state, muster_comm_status(trial->method_state), error));
        if (idle)
            return MUSTER_OK;
        if (clock_now() > deadline)
            return FAIL(error, MUSTER_TIMEOUT, "the GPU did not finish a transfer");
    }
}

static muster_status time_latency(struct link_trial *trial, uint64_t ns[2], muster_error *error)
{
    char *spare = trial->state->own.start + 2 * trial->bytes;
    const uint64_t start = clock_now();
    for (int step = 0; step < 2 * PINGS; step++) {
        const bool sends = step % 2 == trial->end;
        TRY(send_recv(trial, sends ? spare : NULL, sends ? NULL : spare, PING_BYTES, error));
    }
    TRY(wait_for_stream(trial, error));
    if (trial->end == 0)
        ns[0] = ns[1] = (clock_now() - start) / 2 / PINGS;
    return MUSTER_OK;
}

/* A send is over once the link has taken it, so a receipt comes back. */
static muster_status time_batch(struct link_trial *trial, const struct message_batch *batch,
                                uint64_t ns[2], muster_error *error)
{
    const char *from = batch->directions[trial->end] ? trial->sources[trial->end] : NULL;
    char *into = batch->directions[!trial->end] ? trial->destinations[!trial->end] : NULL;
    char *spare = trial->state->own.start + 2 * trial->bytes;
    const uint64_t start = clock_now();
    for (uint64_t i = 0; i < batch->count; i++)
        TRY(send_recv(trial, from, into, batch->bytes, error));
    TRY(send_recv(trial, into ? spare : NULL, from ? spare + TRIAL_SPARE_BYTES / 2 : NULL,
                  PING_BYTES, error));
    TRY(wait_for_stream(trial, error));
    ns[trial->end] = from ? clock_now() - start : 0;
    return MUSTER_OK;
}

static void close_comm(struct link_trial *trial)
{
    if (trial->status != MUSTER_OK)
        muster_comm_abort(trial->method_state);
    muster_comm_destroy(trial->method_state);
}

const struct link_trial_ops method_engine = {open_comm, time_latency, time_batch, close_comm};
