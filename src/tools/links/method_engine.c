/*
 * Sends and receives through a communicator of just the tie's two ranks, whose failure therefore
 * costs no other measurement. On a rail, each rank is allowed only its NIC of that rail.
 */
#include <sched.h>
#include <stdio.h>

#include "common/clock.h"
#include "common/error.h"
#include "engine/api/inspect.h"
#include "tools/links/link_test.h"

static struct settings settings_for(const struct bout *bout)
{
    struct settings settings = bout->outpost->party->settings;
    const int *ranks = bout->tie->ranks;
    settings.nvls = settings.mnnvl = FEATURE_OFF;
    settings.no_recorder = true;

    /* MUSTER_FAULT names a rank of the whole job. */
    if (settings.fault_rank != ranks[0] && settings.fault_rank != ranks[1])
        settings.fault = FAULT_NONE;
    settings.fault_rank = settings.fault_rank == ranks[1];
    return settings;
}

static void confine(const struct bout *bout, struct local_settings *local)
{
    const struct mesh *mesh = &bout->outpost->mesh;
    local->topo_dump_file[0] = '\0';
    if (bout->tie->kind != TIE_RAIL)
        return;
    const char *nic = mesh_end_name(mesh, bout->tie, bout->end);
    local->ib_disable = !mesh->rdma;
    if (mesh->rdma)
        snprintf(local->ib_hca, sizeof local->ib_hca, "=%s", nic);
    else
        snprintf(local->socket_ifname, sizeof local->socket_ifname, "=%s", nic);
}

static muster_status explain(muster_comm *comm, muster_status status, muster_error *error)
{
    return status == MUSTER_OK ? MUSTER_OK : FAIL(error, status, "%s", muster_comm_error(comm));
}

/* A pair that cannot use its NVLinks, or fails the engine's own test, would otherwise be measured
 * through host memory. */
static muster_status refuse_fallback(const muster_comm *comm, muster_error *error)
{
    const struct wiring *wiring = &comm->wiring;
    const enum reach reach = wiring->replaced ? wiring->replaced : wiring->reach[0][1];
    if (reach == REACH_NVLINK_HIDDEN || reach == REACH_NVLINK_REFUSED)
        return FAIL(error, MUSTER_UNSUPPORTED, "the engine would use %s",
                    reach_descriptions[reach]);
    if (!comm->notes.degraded)
        return MUSTER_OK;
    error_format(error, "the engine fell back");
    for (int i = 0; inspect_note(comm, i); i++)
        error_format(error, "%s; %s", error->text, inspect_note(comm, i));
    return MUSTER_DEVICE;
}

static muster_status join(struct bout *bout, const muster_id *id,
                          const struct local_settings *local, muster_error *error)
{
    const struct outpost *outpost = bout->outpost;
    const struct settings settings = settings_for(bout);
    const muster_config config = {sizeof config, bout->end, 2,
                                  outpost->party->seats[outpost->rank].device,
                                  (double)party_engine_patience(outpost->party) / NS_PER_S};
    muster_comm *comm = NULL;
    TRY(comm_begin_with(&outpost->platform, &settings, local, &comm, id, &config, error));
    bout->state = comm;
    TRY(explain(comm, muster_comm_end(comm), error));
    TRY(bout->tie->kind == TIE_PAIR ? refuse_fallback(comm, error) : MUSTER_OK);
    return bout_use(bout, &outpost->own, error);
}

static muster_status open_comm(struct bout *bout, muster_error *error)
{
    const struct seat *seats = bout->outpost->party->seats;
    const struct seat *a = &seats[bout->tie->ranks[0]], *b = &seats[bout->tie->ranks[1]];
    struct local_settings local = bout->outpost->party->local;
    confine(bout, &local);
    muster_id id = {0};
    muster_status status = MUSTER_OK;
    if (bout->end == 0)
        status = bootstrap_listen_with(&local, a->machine == b->machine && a->stack == b->stack,
                                       &id, error);
    muster_id theirs = id;
    TRY(line_swap(bout, status, &theirs, sizeof theirs, error));
    return line_swap(bout, join(bout, bout->end ? &theirs : &id, &local, error), NULL, 0, error);
}

/* Either may be NULL. */
static muster_status exchange(const struct bout *bout, const char *from, char *into, size_t bytes,
                              muster_error *error)
{
    muster_comm *comm = bout->state;
    void *stream = bout->outpost->streams[0];
    TRY(explain(comm, muster_group_begin(comm), error));
    if (from)
        TRY(explain(comm, muster_send(comm, from, bytes, !bout->end, stream), error));
    if (into)
        TRY(explain(comm, muster_recv(comm, into, bytes, !bout->end, stream), error));
    return explain(comm, muster_group_end(&comm, 1), error);
}

/* The kernels' own deadline comes first, and names what they waited for. */
static muster_status finish(const struct bout *bout, muster_error *error)
{
    const struct outpost *outpost = bout->outpost;
    const uint64_t deadline = clock_now() + party_engine_patience(outpost->party) * 3 / 2;
    for (bool idle = false;; sched_yield()) {
        TRY(outpost->party->device->stream_query(outpost->streams[0], &idle, error));
        TRY(explain(bout->state, muster_comm_status(bout->state), error));
        if (idle)
            return MUSTER_OK;
        if (clock_now() > deadline)
            return FAIL(error, MUSTER_TIMEOUT, "the GPU did not finish a transfer");
    }
}

static muster_status tap(struct bout *bout, uint64_t ns[2], muster_error *error)
{
    char *spare = bout->outpost->own.start + 2 * bout->bytes;
    const uint64_t start = clock_now();
    for (int step = 0; step < 2 * TAPS; step++) {
        const bool sends = step % 2 == bout->end;
        TRY(exchange(bout, sends ? spare : NULL, sends ? NULL : spare, TAP_BYTES, error));
    }
    TRY(finish(bout, error));
    if (bout->end == 0)
        ns[0] = ns[1] = (clock_now() - start) / 2 / TAPS;
    return MUSTER_OK;
}

/* A send is over once the link has taken it, so a receipt comes back. */
static muster_status ship(struct bout *bout, const struct shipment *shipment, uint64_t ns[2],
                          muster_error *error)
{
    const char *from = shipment->ways[bout->end] ? bout->sources[bout->end] : NULL;
    char *into = shipment->ways[!bout->end] ? bout->landings[!bout->end] : NULL;
    char *spare = bout->outpost->own.start + 2 * bout->bytes;
    const uint64_t start = clock_now();
    for (uint64_t i = 0; i < shipment->count; i++)
        TRY(exchange(bout, from, into, shipment->bytes, error));
    TRY(exchange(bout, into ? spare : NULL, from ? spare + DEPOT_SPARE_BYTES / 2 : NULL, TAP_BYTES,
                 error));
    TRY(finish(bout, error));
    ns[bout->end] = from ? clock_now() - start : 0;
    return MUSTER_OK;
}

static void close_comm(struct bout *bout)
{
    if (bout->status != MUSTER_OK)
        muster_comm_abort(bout->state);
    muster_comm_destroy(bout->state);
}

const struct carrier_ops carrier_engine = {open_comm, tap, ship, close_comm};
