/* Connecting a communicator's links between islands. */
#include <stdlib.h>

#include "common/error.h"
#include "common/host.h"
#include "engine/comm.h"

static void on_proxy_failure(void *async_error, muster_status status, const char *text)
{
    async_error_raise(async_error, status, text);
}

muster_status connect_network(muster_comm *comm, muster_error *error)
{
    const struct proxy_config config = {
        .network = {.bootstrap = comm->bootstrap,
                    .settings = &comm->local,
                    .log = &comm->log,
                    .host = host_hash(&comm->local),
                    .topology = comm->topology,
                    .gpu_bus = comm->device == MUSTER_HOST ? NULL : comm->device_info.bus_id,
                    .record = comm->recorder.file.record,
                    .facts = &comm->facts},
        .device = comm->device_ops,
        .alarm = on_proxy_failure,
        .context = &comm->async_error,
    };
    return proxy_open(&comm->proxy, &config, &comm->network, error);
}

/* A plan that names a peer is named by that peer's plan, so both ends come to the same. */
static void size_network_links(muster_comm *comm, const bool *plan_peers)
{
    const struct layout *layout = &comm->link_map.layout;
    for (int peer = 0; peer < comm->ranks; peer++) {
        if (layout_same_island(layout, comm->rank, peer))
            continue;
        if (plan_peers[peer])
            comm->links.table[TRAFFIC_COLLECTIVE * comm->ranks + peer].sizes = comm->methods.sizes;
        for (int traffic_class = TRAFFIC_P2P; traffic_class < TRAFFIC_CLASS_COUNT; traffic_class++)
            comm->links.table[traffic_class * comm->ranks + peer].sizes = fifo_sizes_network(
                &comm->methods.model, layout, traffic_class, abs(peer - comm->rank));
    }
}

/* How one rank's data reaches its NICs. */
struct gdr_state {
    uint8_t is_staged;
    uint8_t source; /* enum record_source, if it does */
};

static void add_network_facts(muster_comm *comm, int rank, struct gdr_state path,
                              const char *reason)
{
    const bool direct = comm->device != MUSTER_HOST && !path.is_staged;
    transport_facts_add(&comm->facts,
                        !comm->network.rdma ? TRANSPORT_TCP
                        : direct            ? TRANSPORT_GPUDIRECT_RDMA
                                            : TRANSPORT_RDMA,
                        rank);
    if (comm->network.rdma && path.is_staged)
        fact_list_add(&comm->facts, run_fact_make(FACT_FALLBACK, FALLBACK_NO_GPUDIRECT, path.source,
                                                  rank, "%s", reason));
}

static muster_status report_network(muster_comm *comm, muster_error *error)
{
    const bool gpu = comm->device != MUSTER_HOST;
    const struct gdr_state own = {gpu && !comm->network.gpu_direct, comm->network.no_gdr_source};
    struct gdr_state all[PLAN_MAX_RANKS];
    TRY(bootstrap_all_gather(comm->bootstrap, &own, sizeof own, all, error));
    muster_error reason;
    error_format(&reason, "%s", comm->network.no_gdr_reason);
    (void)bootstrap_agree(comm->bootstrap, own.is_staged ? MUSTER_UNSUPPORTED : MUSTER_OK, &reason);
    struct staged_ranks staged = {gpu, .reason = reason.text};
    for (int rank = 0; rank < comm->ranks; rank++) {
        staged.count += all[rank].is_staged;
        add_network_facts(comm, rank, all[rank], reason.text);
    }
    transport_notes_network(&comm->notes, &comm->link_map, &comm->network, staged);
    return bootstrap_status(comm->bootstrap, error);
}

muster_status connect_across(muster_comm *comm, const bool *plan_peers, muster_error *error)
{
    size_network_links(comm, plan_peers);
    TRY(proxy_start(comm->proxy, comm->links.table, &comm->network, error));
    TRY(link_table_upload(&comm->links, error));
    comm->proxy_started = true;
    return report_network(comm, error);
}
