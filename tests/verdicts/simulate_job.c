/* Starting a job: its ranks, their NICs, and the facts that Muster's engine makes of them. */
#include "engine/graph/nvlink_health.h"
#include "tests/verdicts/cluster.h"
#include "transport/net/nic/nic_health.h"

static const struct planted_fault *find_fault(const struct cluster *cluster, enum effect effect,
                                              int host)
{
    EACH_FAULT (fault, cluster)
        if (fault->kind->effect == effect && (host < 0 || host_set_has(&fault->part.hosts, host)))
            return fault;
    return NULL;
}

struct fabric_id job_fabric_of(const struct cluster *cluster, int host)
{
    struct fabric_id id = cluster->server->probe.topology->gpus->fabric;
    if (cluster->server->is_tray)
        id.cluster[2] = (uint8_t)(host / RACK_HOSTS);
    if (find_fault(cluster, OUTSIDE_CLIQUE, host))
        id.clique = (uint32_t)host + 1;
    return id;
}

/* What CUDA offers. Before Ampere, it gives no peer access between sockets. */
enum p2p_type job_reach(const struct simulated_server *server, int gpu, int peer)
{
    const struct topology *topology = server->probe.topology;
    const struct topology_path *path = &server->paths[gpu][peer];
    if (path->nvlinks > 0)
        return P2P_TYPE_NVLINK;
    return strstr(topology->gpus->name, "GeForce") ||
                   (topology->gpus->capability < 80 && path->distance == PCI_SYS)
               ? P2P_TYPE_NO_PEER_ACCESS
               : P2P_TYPE_PCIE;
}

/* The hosts of the smallest NVLink domain. */
int job_domain_hosts(const struct cluster *cluster)
{
    return cluster->server->is_tray && !find_fault(cluster, OUTSIDE_CLIQUE, -1)
               ? (int)size_min(cluster->hosts, RACK_HOSTS)
               : 1;
}

/* Whether the job is built to gain from NVLS. On more than two servers, the NICs set the limit. */
bool job_has_nvls(const struct cluster *cluster)
{
    return cluster->server->is_tray ? cluster->hosts > 1
                                    : cluster->hosts <= 2 && cluster->server->kind->ring > 0;
}

/* All InfiniBand ports have one prefix. A rail of RoCE is a subnet, or else each port is routed. */
static struct nic nic_at(const struct cluster *cluster, int host, struct nic nic)
{
    const uint8_t port = (uint8_t)server_find_port(cluster->server, nic.name);
    const bool is_routed = cluster->job.rdma && !cluster->is_rail_optimised;
    nic.address = nic.infiniband
                      ? (struct ip_address){6, 64, {0xfe, 0x80, [14] = port, (uint8_t)host}}
                      : (struct ip_address){4, is_routed ? 31 : 16, {10, port, (uint8_t)host, 1}};
    return nic;
}

static void place_ranks(struct cluster *cluster, int host)
{
    const struct server_probe *probe = probe_host(cluster, host);
    const struct topology *topology = probe->topology;
    struct simulated_job *job = &cluster->job;
    struct nic_list list = {.host = host + 1, .net_namespace = host + 1}, *lists[MAX_GPUS];
    for (int i = 0; i < probe->verbs.nic_count && job->rdma; i++)
        list.nics[list.count++] = nic_at(cluster, host, probe->verbs.nics[i]);
    for (int i = 0; i < topology->port_count && !job->rdma; i++) {
        struct nic nic = {.name = "eth0", .mbps = topology->ports[i].mbps};
        if (topology->ports[i].kind != PORT_ETHERNET)
            continue;
        snprintf(nic.name, sizeof nic.name, "%.15s", topology->ports[i].name);
        memcpy(nic.bus, topology->devices[topology->ports[i].device].bus, sizeof nic.bus);
        list.nics[list.count++] = nic_at(cluster, host, nic);
    }
    for (int gpu = 0; gpu < cluster->gpus; gpu++) {
        const int rank = host * cluster->gpus + gpu;
        const char *bus = topology->devices[topology->gpus[gpu].device].bus;
        struct rank_info *rank_info = &job->rank_infos[rank];
        *rank_info = (struct rank_info){.pid = cluster->process_for_each_gpu ? rank : host,
                                        .device = gpu,
                                        .visible = topology->gpu_count,
                                        .info.uuid = {1, (uint8_t)gpu, (uint8_t)host},
                                        .machine = list.host,
                                        .net_namespace = list.net_namespace};
        snprintf(rank_info->host, sizeof rank_info->host, "node%d", host);
        snprintf(rank_info->info.name, sizeof rank_info->info.name, "%s", topology->gpus[gpu].name);
        snprintf(rank_info->info.bus_id, sizeof rank_info->info.bus_id, "%.10s", bus);
        for (uint32_t i = 0; i < list.count; i++)
            list.distances[i] = (uint8_t)topology_nic_distance(topology, bus, list.nics[i].bus);
        *(lists[gpu] = &job->lists[rank]) = list;
    }
    nics_assign(lists, cluster->gpus);
    for (int gpu = 0; gpu < cluster->gpus; gpu++)
        job->direct[host * cluster->gpus + gpu] =
            job->rdma && !(lists[gpu]->own & ~probe->direct[gpu]);
}

static void add_transport(struct simulated_job *job, enum transport_kind kind, int rank)
{
    fact_list_add(&job->facts, run_fact_make(FACT_TRANSPORT, kind, SOURCE_MUSTER, rank, " "));
}

static void add_fallback(struct simulated_job *job, enum fallback_kind kind,
                         enum fact_source source, int rank)
{
    fact_list_add(&job->facts, run_fact_make(FACT_FALLBACK, kind, source, rank, "%s",
                                             run_fact_names[FACT_FALLBACK].subkinds[kind]));
}

static void add_gpu_facts(struct cluster *cluster, int rank)
{
    const struct simulated_server *server = cluster->server;
    struct simulated_job *job = &cluster->job;
    const int host = rank / cluster->gpus, gpu = rank % cluster->gpus;
    for (int peer = 0; peer < cluster->gpus; peer++) {
        const struct topology_path *path = &server->paths[gpu][peer];
        const bool is_near = job_reach(server, gpu, peer) == P2P_TYPE_PCIE &&
                             (path->distance <= PCI_PXB || cluster->gpus == 2);
        if (peer == gpu || (server->is_switched && peer > 1))
            continue;
        add_transport(job,
                      path->nvlinks ? TRANSPORT_NVLINK
                      : is_near     ? TRANSPORT_PCIE
                                    : TRANSPORT_HOST_MEMORY,
                      rank);
        if (!path->nvlinks && !is_near)
            add_fallback(job, FALLBACK_NO_P2P, SOURCE_UNSUPPORTED, rank);
    }
    const struct topology *topology = probe_host(cluster, host)->topology;
    struct nvlink_health links =
        job->reported ? nvlink_health_of(topology, gpu) : (struct nvlink_health){0};
    if (links.comparable && server->is_switched && cluster->hosts > 1)
        links.expected = (uint8_t)server->probe.topology->gpus->switch_links;
    if (links.up < links.expected) {
        struct run_fact down =
            run_fact_fault(FALLBACK_NVLINKS_DOWN, SOURCE_HARDWARE, rank, "some links are down");
        down.value = links.up;
        down.count = links.expected;
        fact_list_add(&job->facts, down);
    }
    if (find_fault(cluster, OUTSIDE_CLIQUE, host) && cluster->hosts > 2)
        add_fallback(job, FALLBACK_OUTSIDE_MNNVL, SOURCE_HARDWARE, rank);
    else if (server->is_tray && cluster->hosts > 1 + !!find_fault(cluster, OUTSIDE_CLIQUE, -1))
        add_transport(job, TRANSPORT_MNNVL, rank);
}

/* A broken Fabric Manager makes the driver refuse to bind, or to offer multicast at all. */
static void add_nvls_facts(struct cluster *cluster)
{
    const struct planted_fault *fault = find_fault(cluster, NO_NVLS, -1);
    struct simulated_job *job = &cluster->job;
    if (!cluster->server->is_switched || cluster->server->probe.topology->gpus->capability < 90)
        return;
    if (fault && fault->variant) {
        add_fallback(job, FALLBACK_NO_NVLS, SOURCE_UNSUPPORTED, -1);
        return;
    }
    for (int rank = 0; rank < cluster->hosts * cluster->gpus; rank++) {
        struct run_fact refused =
            run_fact_fault(FALLBACK_NO_NVLS, SOURCE_HARDWARE, rank, "No NVLS: its set-up failed");
        refused.driver_error = 401;
        if (!fault)
            add_transport(job, TRANSPORT_NVLS, rank);
        else if (host_set_has(&fault->part.hosts, rank / cluster->gpus))
            fact_list_add(&job->facts, refused);
    }
}

static void add_network_facts(struct cluster *cluster)
{
    const int ranks = cluster->hosts * cluster->gpus;
    struct simulated_job *job = &cluster->job;
    struct nic_health *healths = calloc((size_t)ranks, sizeof *healths);
    CHECK(healths);
    for (int rank = 0; rank < ranks; rank++) {
        const struct net_provider *verbs = &probe_host(cluster, rank / cluster->gpus)->verbs;
        struct nic_list *lists[MAX_GPUS];
        add_transport(job,
                      job->direct[rank] ? TRANSPORT_GPUDIRECT_RDMA
                      : job->rdma       ? TRANSPORT_RDMA
                                        : TRANSPORT_TCP,
                      rank);
        if (job->rdma && !job->direct[rank])
            add_fallback(job, FALLBACK_NO_GPUDIRECT, SOURCE_UNSUPPORTED, rank);
        if (!verbs->nic_count && cluster->server->probe.verbs.nic_count)
            fact_list_add(&job->facts, run_fact_fault(FALLBACK_NO_RDMA, SOURCE_HARDWARE, rank,
                                                      "no RDMA port is active"));
        else if (!verbs->nic_count)
            add_fallback(job, FALLBACK_NO_RDMA, SOURCE_UNSUPPORTED, rank);
        for (int gpu = 0; gpu < cluster->gpus; gpu++)
            lists[gpu] = &job->lists[rank - rank % cluster->gpus + gpu];
        if (!job->reported)
            continue;
        nic_health_compute(lists, cluster->gpus, rank % cluster->gpus, &healths[rank]);
        snprintf(healths[rank].host, sizeof healths->host, "%.16s", job->rank_infos[rank].host);
        memcpy(healths[rank].faulty, verbs->faulty, sizeof verbs->faulty);
        memcpy(healths[rank].faulty_nics, verbs->faulty_nics, sizeof verbs->faulty_nics);
    }
    if (job->reported && job->rdma)
        nic_health_record(healths, ranks, &job->facts);
    free(healths);
}

const struct simulated_job *job_start(struct cluster *cluster)
{
    const size_t ranks = (size_t)cluster->hosts * cluster->gpus;
    struct simulated_job *job = &cluster->job;
    unsigned reported = 0;
    EACH_FAULT (fault, cluster)
        if (fault_is_reported(fault) && fault_is_active(cluster, fault))
            reported |= 1U << (fault - cluster->faults);
    if (job->rank_infos && job->reported == reported)
        return job;
    job_free(job);
    *job = (struct simulated_job){.reported = reported,
                                  .can_start = true,
                                  .rdma = true,
                                  .rank_infos = calloc(ranks, sizeof *job->rank_infos),
                                  .lists = calloc(ranks, sizeof *job->lists),
                                  .direct = calloc(ranks, sizeof *job->direct)};
    CHECK(job->rank_infos && job->lists && job->direct);
    for (int host = 0; host < cluster->hosts; host++) {
        job->can_start &= probe_host(cluster, host)->topology->gpu_count >= cluster->gpus;
        job->rdma &= probe_host(cluster, host)->verbs.nic_count > 0;
    }
    EACH_FAULT (fault, cluster)
        job->can_start &= fault->kind->effect != GPU_MISSING || fault->onset == 0 ||
                          !fault_is_active(cluster, fault);
    if (!job->can_start)
        return job;
    for (int host = 0; host < cluster->hosts; host++)
        place_ranks(cluster, host);
    for (int rank = 0; rank < (int)ranks; rank++)
        add_gpu_facts(cluster, rank);
    add_nvls_facts(cluster);
    if (job_domain_hosts(cluster) < cluster->hosts)
        add_network_facts(cluster);
    return job;
}

void job_free(struct simulated_job *job)
{
    free(job->rank_infos);
    free(job->lists);
    free(job->direct);
    fact_list_free(&job->facts);
    *job = (struct simulated_job){0};
}
