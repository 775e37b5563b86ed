/* Opening the FIFOs inside a communicator's island, and the proxy between islands. */
#include "engine/init/transports.h"

#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/host.h"
#include "engine/comm.h"
#include "engine/init/link_selftest.h"
#include "engine/init/transport_facts.h"

static void on_proxy_failure(void *context, muster_status status, const char *text)
{
    muster_comm *comm = context;
    async_error_raise(&comm->async_error, status, text);
}

static muster_status open_proxy(muster_comm *comm, muster_error *error)
{
    const struct proxy_config config = {
        .network = {.bootstrap = comm->bootstrap,
                    .settings = &comm->local,
                    .log = &comm->log,
                    .host = host_hash(&comm->local),
                    .topology = comm->host.topology,
                    .gpu_bus = comm->device.number == MUSTER_HOST ? NULL : comm->device.info.bus_id,
                    .verbs = comm->transports.verbs,
                    .record = comm->recorder.file.record,
                    .facts = &comm->facts},
        .device = comm->device.ops,
        .on_failure = on_proxy_failure,
        .context = comm,
        .link_sizes = network_links_sizes,
    };
    return proxy_open(&comm->transports.proxy, &config, &comm->transports.network, error);
}

static muster_status open_fifos(muster_comm *comm, muster_error *error)
{
    const struct layout *layout = &comm->link_map.layout;
    const int island_size = layout_local_ranks(layout, comm->rank);
    struct link_sizes sizes[ISLAND_MAX_RANKS] = {0};
    for (int distance = 0; distance < island_size; distance++) {
        sizes[distance].classes[TRAFFIC_COLLECTIVE] = comm->methods.sizes;
        for (int kind = TRAFFIC_P2P; kind < TRAFFIC_CLASS_COUNT; kind++)
            sizes[distance].classes[kind] =
                link_model_island_fifos(&comm->methods.model, layout, kind, distance, island_size);
    }
    return link_table_open(&comm->transports.links, &comm->link_map, sizes,
                           &comm->device.executor->endpoint, error);
}

static void close_links(muster_comm *comm)
{
    link_table_close(&comm->transports.links);
    executor_status_set_stall(comm->device.executor->exec_status, NULL);
}

/* The proxy keeps its links, which no test has used. */
muster_status transports_reopen(muster_comm *comm, muster_error *error)
{
    struct link_table *links = &comm->transports.links;
    struct fifo_link *before = links->table;
    links->table = NULL;
    close_links(comm);
    const muster_status status = open_fifos(comm, error);
    const int count = TRAFFIC_CLASS_COUNT * comm->ranks;
    for (int i = 0; i < count && status == MUSTER_OK; i++)
        if (!layout_same_island(&comm->link_map.layout, comm->rank, i % comm->ranks))
            links->table[i] = before[i];
    free(before);
    return status == MUSTER_OK ? link_table_upload(links, 0, count, error) : status;
}

muster_status transports_open(muster_comm *comm, muster_error *error)
{
    const struct layout *layout = &comm->link_map.layout;
    connectivity_finalize(&comm->link_map, &comm->settings);
    struct link_model model =
        link_model_for(&comm->link_map, comm->transports.gpu_sharing, &comm->settings);
    if (layout->islands > 1) {
        if (!comm->transports.proxy)
            TRY(open_proxy(comm, error));
        struct network_facts facts = comm->transports.network;
        facts.host_gbps *= mnnvl_min_hosts(&comm->link_map); /* of a whole island */
        link_model_add_network(&model, layout, comm->device.number != MUSTER_HOST, &facts);
    }
    methods_init(&comm->methods, &model, layout, &comm->settings);
    return open_fifos(comm, error);
}

/* A write into a broken fabric can ruin the GPU's context, and then there is no falling back. */
static muster_status test_links(muster_comm *comm, bool inject_fault, uint8_t *failed,
                                muster_error *error)
{
    const muster_status status = link_selftest_run(comm, inject_fault, failed, error);
    if (status != MUSTER_DEVICE || !link_map_spans_hosts(&comm->link_map, comm->rank))
        return status;
    error_format(error, "testing NVLink between hosts: %s; NCCL_MNNVL_ENABLE=0 avoids it",
                 error->text);
    fact_list_add(&comm->facts,
                  run_fact_fault(FALLBACK_MNNVL_TEST_FAILED, SOURCE_MUSTER, -1, error->text));
    return status;
}

static muster_status move_failed_links(muster_comm *comm, const uint8_t (*failed)[ISLAND_MAX_RANKS],
                                       bool *changed, muster_error *error)
{
    /* A dead link between hosts can hold up good links inside them, so all are tested again. */
    *changed = mnnvl_fall_back(&comm->transports.mnnvl, &comm->link_map, failed);
    if (*changed)
        return MUSTER_OK;
    transport_facts_dead_links(&comm->facts, &comm->link_map, failed);
    TRY(connectivity_fall_back(&comm->link_map, failed, changed, error));
    transport_facts_failed_links(&comm->facts, &comm->link_map);
    return MUSTER_OK;
}

/* The ranks exchange their results only if a link has failed. */
static muster_status fall_back(muster_comm *comm, const uint8_t failed[ISLAND_MAX_RANKS],
                               bool *changed, muster_error *error)
{
    int64_t any_failed = memchr(failed, true, ISLAND_MAX_RANKS) != NULL;
    TRY(bootstrap_max(comm->bootstrap, &any_failed, error));
    if (!any_failed)
        return MUSTER_OK;
    void *all = calloc((size_t)comm->ranks, ISLAND_MAX_RANKS);
    if (!all)
        return FAIL_MEMORY(error, "out of memory");
    muster_status status =
        bootstrap_all_gather(comm->bootstrap, failed, ISLAND_MAX_RANKS, all, error);
    if (status == MUSTER_OK)
        status = move_failed_links(comm, all, changed, error);
    free(all);
    return status;
}

/* The loop ends, because each round that finds a bad link takes a pair off peer memory for good. */
muster_status transports_open_tested(muster_comm *comm, muster_error *error)
{
    bool inject_fault =
        comm->settings.fault == FAULT_LINK && comm->settings.fault_rank == comm->rank;
    for (;; inject_fault = false) {
        uint8_t failed[ISLAND_MAX_RANKS] = {0};
        bool changed = false;
        TRY(transports_open(comm, error));
        TRY(test_links(comm, inject_fault, failed, error));
        TRY(fall_back(comm, failed, &changed, error));
        if (!changed)
            return MUSTER_OK;
        close_links(comm);
    }
}

/* How one rank's data reaches its NICs. */
struct gdr_state {
    uint8_t is_staged;
    uint8_t source;      /* enum fact_source, if it is staged */
    int16_t staged_peer; /* as in network_facts */
    uint32_t process;    /* a part of host_process_hash */
};

static void add_staged_link(muster_comm *comm, struct staged_ranks *staged, int rank, int peer)
{
    if (staged->partly++ == 0) {
        staged->link[0] = rank;
        staged->link[1] = peer;
    }
    struct run_fact fact =
        run_fact_make(FACT_FALLBACK, FALLBACK_DISTANT_NIC, SOURCE_UNSUPPORTED, rank,
                      "links that use a NIC beyond NCCL_NET_GDR_LEVEL stage in host memory");
    fact.peer = peer;
    fact_list_add(&comm->facts, fact);
    transport_facts_add(&comm->facts, TRANSPORT_RDMA, rank);
}

static muster_status report_network(muster_comm *comm, muster_error *error)
{
    const struct network_facts *network = &comm->transports.network;
    const bool gpu = comm->device.number != MUSTER_HOST;
    const struct gdr_state own = {gpu && !network->gpu_direct, network->no_gdr_source,
                                  (int16_t)network->staged_peer, (uint32_t)host_process_hash()};
    struct gdr_state all[comm->ranks];
    TRY(bootstrap_all_gather(comm->bootstrap, &own, sizeof own, all, error));
    muster_error reason = phrase("%s", network->no_gdr_reason);
    (void)bootstrap_agree(comm->bootstrap, own.is_staged ? MUSTER_UNSUPPORTED : MUSTER_OK, &reason);
    struct staged_ranks staged = {gpu, .reason = reason.text};
    for (int rank = 0; rank < comm->ranks; rank++) {
        const bool is_staged = all[rank].is_staged;
        const int rdma = gpu && !is_staged ? TRANSPORT_GPUDIRECT_RDMA : TRANSPORT_RDMA;
        staged.count += is_staged;
        comm->transports.shares_process |=
            gpu && rank != comm->rank && all[rank].process == own.process;
        transport_facts_add(&comm->facts, network->rdma ? rdma : TRANSPORT_TCP, rank);
        if (network->rdma && is_staged)
            fact_list_add(&comm->facts, run_fact_make(FACT_FALLBACK, FALLBACK_NO_GPUDIRECT,
                                                      all[rank].source, rank, "%s", reason.text));
        if (!is_staged && all[rank].staged_peer >= 0)
            add_staged_link(comm, &staged, rank, all[rank].staged_peer);
    }
    transport_notes_network(&comm->notes, &comm->link_map, network, staged);
    return bootstrap_status(comm->bootstrap, error);
}

muster_status transports_start_proxy(muster_comm *comm, muster_error *error)
{
    TRY(network_links_start(comm, error));
    comm->transports.proxy_started = true;
    TRY(report_network(comm, error));
    return comm->transports.shares_process ? network_links_open_all(comm, error) : MUSTER_OK;
}

void transports_log_memory(muster_comm *comm)
{
    const struct transports *transports = &comm->transports;
    const struct proxy_memory network =
        transports->proxy ? proxy_memory(transports->proxy) : (struct proxy_memory){0};
    const double mib = 1.0 / MIB;
    const double island = (double)(transports->links.device_bytes + comm->plans.device_bytes) * mib;
    const double across = (double)(network.on_gpu + transports->network_links.cursor_bytes) * mib;
    const double scratch = comm->nvls.scratch ? (double)comm->nvls.scratch->bytes * mib : 0;
    if (comm->device.number != MUSTER_HOST)
        log_line(&comm->log, LOG_INFO,
                 "GPU memory: %.1f MiB, of which %.1f for plans and links in the host, %.1f for "
                 "links across hosts and %.1f for NVLS; pinned for the network: %.1f MiB",
                 island + across + scratch, island, across, scratch, (double)network.in_host * mib);
}
