/* Setting a rank up. A missing resource fails only the links that need it. */
#include "tools/links/rank_state.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/error.h"
#include "tools/links/link_list.h"
#include "tools/links/schedule.h"
#include "topology/probe/sysfs.h"

/* A copy must be long compared with its launch: 128 MiB take 150 us at 900 GB/s. */
#define GPU_BYTES (128 * MIB)
#define PINNED_BYTES (32 * MIB)
#define CPU_BYTES (4 * MIB)
#define NIC_BYTES (4 * MIB)

static const struct rank_info *rank_info_of(const struct rank_state *state, int rank)
{
    return &state->job->rank_infos[rank];
}

static bool on_gpu(const struct rank_state *state)
{
    return state->job->device != &device_host;
}

static bool is_on_same_host(const struct rank_state *state, int rank)
{
    return state->job->hosts[rank] == state->job->hosts[state->rank];
}

static void bind_near_gpu(const struct rank_state *state)
{
    const struct topology *topology = state->job->topology;
    const struct core_set allowed = binding_allowed();
    const struct binding binding = binding_for(
        topology, topology_find_gpu(topology, rank_info_of(state, state->rank)->info.bus_id),
        state->job->local.ignore_affinity ? NULL : &allowed);
    muster_error failure;
    if (binding_apply(&binding, &failure) != MUSTER_OK)
        fprintf(stderr, "muster links: rank %d: %s\n", state->rank, failure.text);
}

static muster_status open_device(struct rank_state *state, muster_error *error)
{
    const struct device_ops *device = state->job->device;
    const int number = rank_info_of(state, state->rank)->device;
    if (on_gpu(state))
        bind_near_gpu(state);
    TRY(comm_create_find_platform(number, &state->platform, error));
    state->platform.topology = state->job->topology;
    TRY(device->select(number, error));
    TRY(device->stream_create(&state->streams[0], error));
    TRY(device->stream_create(&state->streams[1], error));
    state->verifier = on_gpu(state) ? &verifiable_cuda : &verifiable_host;
    TRY(state->verifier->open(&state->scratch, error));
    if (!state->job->limits.raw_only)
        TRY(comm_create_load_kernels(&state->platform, number, state->bootstrap,
                                     &state->job->watchdog->progress, error));
    state->own.bytes = on_gpu(state) ? GPU_BYTES : CPU_BYTES;
    return muster_alloc((void **)&state->own.start, 2 * state->own.bytes + TRIAL_SPARE_BYTES,
                        number, error);
}

/* A trial by a distant NIC keeps its data in the mirror, so that it measures the NIC alone. */
static bool skip_copy(void *context, char *to, const char *from, uint32_t bytes)
{
    (void)context, (void)to, (void)from, (void)bytes;
    return true;
}

static muster_status reg_mr(void *context, enum net_region_kind kind,
                            const struct net_region *region, muster_error *error)
{
    const struct peer_table *peer_table = context;
    struct net_region uncopied = *region;
    uncopied.mirror.copy = skip_copy;
    return peer_table ? peer_table->ops->reg_mr(peer_table->provider, kind, &uncopied, error)
                      : MUSTER_OK;
}

static void alloc_buffer(struct trial_buffer *buffer, struct staging *staging, uint64_t bytes,
                         int parts, bool direct)
{
    const uint64_t sizes[REGION_COUNT] = {[REGION_CONTROL] = 1, [REGION_DATA] = parts * bytes};
    staging->reg_mr = reg_mr;
    buffer->bytes = bytes;
    if (staging_open(staging, sizes, direct, &buffer->alloc_error) == MUSTER_OK)
        buffer->start = staging->on_device[REGION_DATA];
}

/* ---- Inside the host */

static muster_status traits_toward(const struct rank_state *state, int rank,
                                   struct link_traits *traits, muster_error *error)
{
    const struct topology *topology = state->job->topology;
    const struct device_info *own = &rank_info_of(state, state->rank)->info;
    enum p2p_type p2p_type = P2P_TYPE_CPU;
    if (!on_gpu(state)) {
        *traits = (struct link_traits){.medium = MEDIUM_SHARED, .p2p_type = p2p_type};
    } else if (rank == state->rank) {
        *traits = link_list_memory_traits(topology, own, sysfs_is_virtual(""));
    } else {
        TRY(p2p_type_query_gpu(&rank_info_of(state, rank)->info, &p2p_type, error));
        *traits = link_list_peer_traits(topology, own, &rank_info_of(state, rank)->info, p2p_type,
                                        sysfs_is_virtual(""));
    }
    return MUSTER_OK;
}

/* `traits` has a row for every rank, and one more for this rank to fill in. */
static muster_status gather_traits(struct rank_state *state, struct link_traits *traits,
                                   size_t width, muster_error *error)
{
    struct link_graph *graph = &state->graph;
    struct link_traits *mine = traits + width * graph->rank_count;
    for (int rank = 0; rank < graph->rank_count; rank++)
        if (is_on_same_host(state, rank))
            TRY(traits_toward(state, rank, &mine[graph->ranks[rank].local_rank], error));
    TRY(bootstrap_all_gather(state->bootstrap, mine, width * sizeof *mine, traits, error));
    return link_list_add_local(graph, traits, (int)width, error);
}

static muster_status find_local_links(struct rank_state *state, muster_error *error)
{
    const struct link_graph *graph = &state->graph;
    size_t width = 1;
    for (int host = 0; host < graph->host_count; host++)
        width = size_max(width, graph->hosts[host].ranks);
    struct link_traits *traits = calloc(width * (graph->rank_count + 1), sizeof *traits);
    const muster_status status = traits ? gather_traits(state, traits, width, error)
                                        : FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    free(traits);
    return status;
}

static muster_status alloc_local_buffers(struct rank_state *state, muster_error *error)
{
    const struct link_graph *graph = &state->graph;
    bool with[graph->rank_count];
    memset(with, false, sizeof with);
    for (const struct graph_link *link = graph->links; link < graph->links + graph->link_count;
         link++) {
        const int end = link->ranks[0] != state->rank;
        if (link->ranks[end] != state->rank || !link->uses[METHOD_RAW])
            continue;
        if (link->kind == LINK_GPU_PAIR)
            with[link->ranks[!end]] = true;
        else
            alloc_buffer(&state->host, &state->host_memory, PINNED_BYTES, 2, false);
    }
    const struct ipc_memory ipc = ipc_memory_for(state->platform.driver, false);
    (void)ipc_exchange_open(&state->exchange, state->bootstrap, &ipc, state->own.start,
                            2 * state->own.bytes, with, &state->ipc_error);
    return bootstrap_status(state->bootstrap, error);
}

/* ---- Between hosts */

static muster_status gather_nic_lists(struct rank_state *state, struct nic_list *lists,
                                      struct rail_end *ends, muster_error *error)
{
    struct link_graph *graph = &state->graph;
    int staged = 0;
    for (int rank = 0; rank < graph->rank_count; rank++)
        peer_table_nic_list(peer_table_entry(&state->peer_table, rank), &lists[rank]);
    struct rail_end mine = link_list_rail_end(
        sysfs_is_virtual("") ? NULL : state->job->topology, &rank_info_of(state, state->rank)->info,
        &lists[state->rank], state->nic_memory.regions[REGION_DATA].on_gpu);
    mine.distant_nics = state->peer_table.provider->distant_nics;
    TRY(bootstrap_all_gather(state->bootstrap, &mine, sizeof mine, ends, error));
    for (int rank = 0; rank < graph->rank_count; rank++)
        staged += on_gpu(state) && !ends[rank].gpu_direct;
    if (staged)
        link_graph_note(graph,
                        "%d of %d ranks have no GPUDirect RDMA, so their raw rails use host memory",
                        staged, graph->rank_count);
    return link_list_add_rails(graph, lists, ends, error);
}

static muster_status note_transport(struct link_graph *graph, const struct network_facts *facts,
                                    muster_error *error)
{
    graph->rdma = facts->rdma;
    link_graph_note(graph, "Rails use %s", facts->transport);
    link_graph_note(graph, "%s", facts->warnings[NETWORK_WARNING_PORTS]);
    if (!facts->lacks_rdma)
        return MUSTER_OK;
    struct link_finding finding =
        link_graph_setup_finding(PROBLEM_UNMEASURED, BLAME_SOFTWARE, phrase("RDMA"));
    finding.text = phrase("RDMA could not be measured: rails use %s.", facts->transport);
    finding.advice = phrase("`muster doctor` on each host says why.");
    return link_findings_append(&graph->setup_findings, &finding, error);
}

/* Where most hosts have the same interface down, comparing their rails has found nothing. */
static muster_status note_down_interfaces(struct link_graph *graph,
                                          const struct network_facts *facts, muster_error *error)
{
    bool is_named = false;
    for (int i = 0; i < graph->setup_findings.count; i++)
        is_named |= graph->setup_findings.list[i].problem == PROBLEM_DEAD;
    if (is_named || facts->rdma || facts->lacks_rdma || !facts->degraded)
        return MUSTER_OK;
    struct link_finding finding =
        link_graph_setup_finding(PROBLEM_UNMEASURED, BLAME_LINK, phrase("a rail"));
    finding.text = phrase("%s.", facts->warnings[NETWORK_WARNING_PORTS]);
    finding.advice = phrase("Check its cables and its switch, or leave it out with "
                            "NCCL_SOCKET_IFNAME.");
    return link_findings_append(&graph->setup_findings, &finding, error);
}

static void alloc_nic_buffers(struct rank_state *state, bool gpu_direct)
{
    struct staging *memory = &state->nic_memory;
    const uint32_t distant = peer_table_distant_nics(&state->peer_table, state->rank);
    state->peer_table.provider->distant_nics = distant;
    memory->context = &state->peer_table;
    memory->copy_timeout_ns = distant ? links_job_timeout(state->job) : 0;
    alloc_buffer(&state->nic_buffer, memory, NIC_BYTES, 3, gpu_direct);
    state->nic_mirror =
        (struct trial_buffer){memory->mirror_on_device, NIC_BYTES, memory->no_mirror_reason};
}

static muster_status find_rails(struct rank_state *state, muster_error *error)
{
    const struct links_job *job = state->job;
    const struct network_config config = {
        .bootstrap = state->bootstrap,
        .settings = &job->local,
        .log = &state->log,
        .host = job->hosts[state->rank],
        .gpu_bus = on_gpu(state) ? rank_info_of(state, state->rank)->info.bus_id : NULL,
        .topology = job->topology,
        .gpu_has_dma_buf =
            on_gpu(state) && job->local.dma_buf != FEATURE_OFF && staging_has_dma_buf()};
    struct network_facts facts;
    TRY(peer_table_open(&state->peer_table, &config, 0, &facts, error));
    if (state->graph.host_count == 1 || job->skips_rails)
        return MUSTER_OK;
    TRY(note_transport(&state->graph, &facts, error));
    state->nic_memory.export_dma_buf = config.gpu_has_dma_buf ? staging_export_dma_buf : NULL;
    alloc_nic_buffers(state, facts.gpu_direct);

    struct nic_list *lists = calloc((size_t)job->ranks, sizeof *lists);
    struct rail_end *ends = calloc((size_t)job->ranks, sizeof *ends);
    const muster_status status = lists && ends
                                     ? gather_nic_lists(state, lists, ends, error)
                                     : FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    free(lists);
    free(ends);
    return status == MUSTER_OK ? note_down_interfaces(&state->graph, &facts, error) : status;
}

/* A host without IMEX loses only its own links, which is what points to that host. */
static muster_status map_mnnvl_buffers(struct rank_state *state, muster_error *error)
{
    const struct link_graph *graph = &state->graph;
    bool with[graph->rank_count];
    memset(with, false, sizeof with);
    for (const struct graph_link *link = graph->links; link < graph->links + graph->link_count;
         link++)
        for (int end = 0; end < 2; end++)
            with[link->ranks[!end]] |= link->kind == LINK_MNNVL && link->ranks[end] == state->rank;
    state->mnnvl_errors = calloc((size_t)graph->rank_count, sizeof *state->mnnvl_errors);
    if (!state->mnnvl_errors)
        return FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    const struct ipc_memory ipc = ipc_memory_for(state->platform.driver, true);
    return ipc_exchange_open_each(&state->mnnvl, state->bootstrap, &ipc, state->own.start,
                                  2 * state->own.bytes, with, state->mnnvl_errors, error);
}

static muster_status find_mnnvl_links(struct rank_state *state, muster_error *error)
{
    struct link_graph *graph = &state->graph;
    const char *setting = mnnvl_disabling_setting(&state->job->settings);
    struct mnnvl_end ends[graph->rank_count],
        mine = link_list_mnnvl_end(state->job->topology, &rank_info_of(state, state->rank)->info);
    if (setting && fabric_id_is_set(&mine.fabric)) {
        link_graph_note(graph, "NVLink between hosts is not measured, because of %s", setting);
        mine = (struct mnnvl_end){0};
    }
    TRY(bootstrap_all_gather(state->bootstrap, &mine, sizeof mine, ends, error));
    const int before = graph->link_count;
    TRY(link_list_add_mnnvl(graph, ends, error));
    return graph->link_count > before ? map_mnnvl_buffers(state, error) : MUSTER_OK;
}

/* ---- Opening and closing */

/* Rails may lead to any interface that the settings allow, even in a job on one IP stack. */
static muster_status listen_for_peers(struct rank_state *state, muster_error *error)
{
    const struct links_job *job = state->job;
    struct ip_interface found[IP_MAX_INTERFACES] = {{.address = ip_loopback}};
    int count = 1;
    uint16_t port = 0;
    if (state->peer_table.provider)
        TRY(ip_interfaces(&job->local, found, &count, error));
    const struct secret secret = bootstrap_secret(state->bootstrap, "links", state->rank);
    int socket = -1;
    TRY(ip_listen_within(&job->local, count == 1 ? &found[0].address : NULL, &socket, &port,
                         error));
    TRY(listener_open(&state->listener, socket, &secret, error));
    state->ports = calloc((size_t)job->ranks, sizeof *state->ports);
    if (!state->ports)
        return FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    return bootstrap_all_gather(state->bootstrap, &port, sizeof port, state->ports, error);
}

muster_status rank_state_open(struct rank_state *state, muster_error *error)
{
    const struct links_job *job = state->job;
    const struct bootstrap_config config = {state->rank,   job->ranks,    links_job_timeout(job),
                                            watchdog_fail, job->watchdog, &job->local};
    state->host_memory.device = state->nic_memory.device = job->device;
    TRY(bootstrap_join(&state->bootstrap, &job->id, &config, error));
    log_open(&state->log, &job->local, state->rank);
    TRY(link_graph_open(&state->graph, job->rank_infos, job->hosts, job->ranks, error));
    state->graph.limits = job->limits;
    if (job->pairs)
        TRY(link_graph_set_pairs(&state->graph, job->pairs, error));
    TRY(open_device(state, error));
    if (!job->pairs)
        TRY(find_local_links(state, error));
    TRY(alloc_local_buffers(state, error));
    if (state->graph.host_count > 1 || !job->group.one_host)
        TRY(find_rails(state, error));
    if (state->graph.host_count > 1 && on_gpu(state) && !job->pairs)
        TRY(find_mnnvl_links(state, error));
    TRY(listen_for_peers(state, error));
    return schedule_rounds(&state->graph, error);
}

void rank_state_close(struct rank_state *state)
{
    const struct device_ops *device = state->job->device;
    listener_close(&state->listener);
    free(state->ports);
    peer_table_close(&state->peer_table);
    staging_close(&state->nic_memory);
    staging_close(&state->host_memory);
    ipc_exchange_close(&state->exchange);
    ipc_exchange_close(&state->mnnvl);
    free(state->mnnvl_errors);
    muster_free(state->own.start, rank_info_of(state, state->rank)->device);
    state->verifier->close(state->scratch);
    device->stream_destroy(state->streams[0]);
    device->stream_destroy(state->streams[1]);
    log_close(&state->log);
    bootstrap_leave(state->bootstrap);
}
