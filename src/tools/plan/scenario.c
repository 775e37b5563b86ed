/* Makes the decisions of a job's start-up from a topology alone. */
#include "tools/plan/scenario.h"

#include <math.h>
#include <stdlib.h>

#include "common/error.h"
#include "engine/graph/connectivity.h"
#include "engine/graph/gpu_path.h"
#include "engine/init/mnnvl.h"
#include "topology/gpu_model.h"
#include "transport/net/nic/nic.h"

enum { FIRST_WITH_MULTICAST = 90 };

/* One tray knows its clique, but not how many other trays are in it. */
static int assume_fabric_hosts(const struct scenario_request *request, muster_error *assumed)
{
    const struct topology *topology = request->topology;
    const struct gpu *gpu = &topology->gpus[0];
    if (topology->fabric_hosts > 0)
        return topology->fabric_hosts;
    if (request->hosts == 1 || !gpu_model_has_mnnvl(topology_gpu_model(topology, 0)))
        return 1;
    if (gpu->fabric_not_joined || !gpu->switch_links) {
        error_format(assumed,
                     "This host is in no NVLink fabric, so the hosts are taken to use the network");
        return 1;
    }
    error_format(
        assumed,
        "One host does not show the size of its NVLink domain, so each domain is taken to be "
        "an NVL72 rack of %d hosts; --nvlink-hosts corrects that",
        NVL72_HOSTS);
    return NVL72_HOSTS;
}

static muster_status fill_defaults(struct scenario_request *request, muster_error *assumed,
                                   muster_error *error)
{
    const struct topology *topology = request->topology;
    if (topology->gpu_count == 0)
        return FAIL(error, MUSTER_INVALID,
                    "this topology has no GPU; --server or --topo names another%s%s",
                    topology->caveat_count ? ". " : "", topology->caveats[0]);
    if (request->gpus > topology->gpu_count)
        return FAIL(error, MUSTER_INVALID, "the server has %d GPUs, not %d", topology->gpu_count,
                    request->gpus);
    request->gpus = request->gpus ? request->gpus : topology->gpu_count;
    if (request->fabric_hosts > 1 && topology->gpus[0].switch_links == 0)
        return FAIL(error, MUSTER_INVALID, "hosts cannot share NVSwitches: these GPUs have none");
    if (mnnvl_disabling_setting(&request->settings))
        request->fabric_hosts = 1;
    if (request->fabric_hosts == 0)
        request->fabric_hosts = assume_fabric_hosts(request, assumed);
    request->fabric_hosts = (int)size_min(request->fabric_hosts, request->hosts);
    if (request->fabric_hosts * request->gpus > ISLAND_MAX_RANKS)
        return FAIL(error, MUSTER_INVALID, "Muster joins at most %d GPUs by NVLink, not %d",
                    ISLAND_MAX_RANKS, request->fabric_hosts * request->gpus);
    return MUSTER_OK;
}

/* What CUDA would offer a pair of GPUs. */
static enum p2p_type offered_p2p_type(const struct topology *topology, int gpu, int peer,
                                      struct gpu_path gpu_path)
{
    return gpu_path.nvlink_gbps > 0 || (topology_has_peer_access(topology, gpu) &&
                                        topology_has_peer_access(topology, peer))
               ? P2P_TYPE_PCIE
               : P2P_TYPE_NO_PEER_ACCESS;
}

static void connect_rank(struct link_map *link_map, const struct scenario_request *request,
                         int rank)
{
    const struct layout *layout = &link_map->layout;
    const int own = layout->local_rank_of[rank];
    const struct topo_view from = {request->topology, own % request->gpus, request->gpus,
                                   request->settings.p2p_level};
    for (int local_rank = 0; local_rank < layout_island_size(layout, layout->island_of[rank]);
         local_rank++) {
        const struct gpu_path gpu_path = local_rank / request->gpus == own / request->gpus
                                             ? gpu_path_to(&from, local_rank % request->gpus)
                                             : gpu_path_over_mnnvl(&from);
        link_map->gpu_paths[rank][local_rank] = gpu_path;
        link_map->p2p_type[rank][local_rank] = gpu_path_p2p_type(
            &from, gpu_path,
            local_rank == own ? P2P_TYPE_SAME_GPU
                              : offered_p2p_type(request->topology, from.gpu,
                                                 local_rank % request->gpus, gpu_path));
    }
}

static muster_status connect_ranks(struct scenario *scenario, muster_error *error)
{
    const struct scenario_request *request = &scenario->request;
    struct link_map *link_map = &scenario->link_map;
    const int ranks = request->hosts * request->gpus;
    const int full = request->fabric_hosts * request->gpus;
    const int groups = (int)size_divide_up(ranks, full);
    const int sampled = groups == 1 ? full : ranks - (groups - 2) * full;
    int keys[2 * ISLAND_MAX_RANKS] = {0};
    TRY(link_map_open(link_map, sampled, full, error));
    for (int rank = 0; rank < sampled; rank++) {
        keys[rank] = rank / full;
        link_map->host_of[rank] = rank / request->gpus;
    }
    layout_make(&link_map->layout, keys, sampled);
    for (int rank = 0; rank < sampled; rank++)
        connect_rank(link_map, request, rank);
    connectivity_finalize(link_map, &request->settings);

    /* Settings may have parted a group of hosts into several islands. */
    int parts = 0;
    for (int rank = 0; rank < full; rank++)
        parts += link_map->layout.local_rank_of[rank] == 0;
    scenario->job_counts = (struct layout){.ranks = ranks,
                                           .islands = link_map->layout.islands +
                                                      (groups > 2 ? (groups - 2) * parts : 0),
                                           .min_island_size = link_map->layout.min_island_size,
                                           .max_island_size = link_map->layout.max_island_size,
                                           .pxn_disabled = link_map->layout.pxn_disabled};
    return MUSTER_OK;
}

static double port_gbps(const struct scenario *scenario, int index, bool *guessed)
{
    const struct topology *topology = scenario->request.topology;
    const struct nic_port *port = &topology->ports[index];
    const double slot =
        port->device == TOPOLOGY_NONE ? 0 : pci_link_gbps(topology->devices[port->device].link);
    const double rate = scenario->request.nic_gbyte_s > 0
                            ? scenario->request.nic_gbyte_s
                            : (double)port->mbps / MEGABITS_PER_GIGABYTE;
    *guessed |= rate == 0;
    return slot > 0 && rate > 0 ? fmin(slot, rate) : fmax(slot, rate);
}

static double ports_gbps(const struct scenario *scenario, uint64_t ports, bool *guessed)
{
    double gbps = 0;
    for (int i = 0; i < TOPOLOGY_MAX_PORTS; i++)
        gbps += ports >> i & 1 ? port_gbps(scenario, i, guessed) : 0;
    return gbps;
}

static bool needs_staging(const struct scenario *scenario, int gpu)
{
    const struct topology *topology = scenario->request.topology;
    const int device = topology->ports[__builtin_ctzll(scenario->ports[gpu])].device;
    return !scenario->network.rdma || device == TOPOLOGY_NONE ||
           (int)topology_nic_distance(topology, topology->devices[topology->gpus[gpu].device].bus,
                                      topology->devices[device].bus) >
               scenario->request.local.gdr_level;
}

/* For a job that gets no RDMA port. NULL if the server has none. */
static const char *why_no_rdma(const struct scenario_request *request)
{
    const char *why = NULL;
    for (int i = 0; i < request->topology->port_count; i++) {
        const struct nic_port *port = &request->topology->ports[i];
        if (port->kind == PORT_EFA)
            why = "Muster cannot use EFA (measure it with --engine nccl)";
        else if (port->kind != PORT_ETHERNET && port->down)
            why = why ? why : "the RDMA ports are down";
        else if (port->kind != PORT_ETHERNET)
            return request->local.net == NET_SOCKET ? "NCCL_NET is Socket"
                   : request->local.ib_disable      ? "NCCL_IB_DISABLE is set"
                                                    : "NCCL_IB_HCA allows no RDMA port that is up";
    }
    return why;
}

/* A topology lists an RDMA port, and not the IP interface that the port also has. */
static muster_status choose_ports(struct scenario *scenario, muster_error *error)
{
    const struct scenario_request *request = &scenario->request;
    const char *why = why_no_rdma(request);
    nic_forecast_ports(request->topology, &request->local, scenario->ports);
    if (!scenario->ports[0] && request->local.ib_disable) {
        nic_forecast_ports(request->topology, &(struct local_settings){0}, scenario->ports);
        if (scenario->ports[0] &&
            request->topology->ports[__builtin_ctzll(scenario->ports[0])].kind == PORT_ETHERNET)
            scenario->ports[0] = 0;
        transport_notes_add(&scenario->notes,
                            "The RDMA ports are taken to have IP interfaces for TCP");
    }
    if (scenario->ports[0])
        return MUSTER_OK;
    return FAIL(
        error, MUSTER_INVALID, "this job needs a network, but the server has no usable NIC%s%s%s",
        why ? "; " : "", why ? why : "",
        *request->local.socket_ifname ? "; NCCL_SOCKET_IFNAME allows no listed interface that is up"
                                      : "");
}

static muster_status find_network(struct scenario *scenario, muster_error *error)
{
    const struct scenario_request *request = &scenario->request;
    const struct topology *topology = request->topology;
    struct network_facts *network = &scenario->network;
    TRY(choose_ports(scenario, error));
    const enum port_kind kind = topology->ports[__builtin_ctzll(scenario->ports[0])].kind;
    network->rdma = !request->local.ib_disable && (kind == PORT_INFINIBAND || kind == PORT_ROCE);
    network->gbps = INFINITY;
    uint64_t all = 0;
    bool guessed = false;
    int staging = 0;
    for (int gpu = 0; gpu < request->gpus; gpu++) {
        network->gbps = fmin(network->gbps, ports_gbps(scenario, scenario->ports[gpu], &guessed));
        all |= scenario->ports[gpu];
        staging += needs_staging(scenario, gpu);
    }
    network->host_gbps = ports_gbps(scenario, all, &guessed) * request->fabric_hosts;
    if (network->gbps == 0)
        return FAIL(error, MUSTER_INVALID, "the NICs' rate is not known; give it with --nic-rate");
    const char *why = network->rdma ? NULL : why_no_rdma(request);
    transport_notes_add(&scenario->notes, "Links across the network use %s%s%s",
                        network->rdma ? "RDMA" : "TCP", why ? ", because " : "", why ? why : "");
    if (guessed)
        transport_notes_add(&scenario->notes,
                            "NICs are taken to fill their PCIe links; --nic-rate corrects that");
    if (staging > 0 && network->rdma)
        transport_notes_add(&scenario->notes,
                            "%d of %d GPUs are too far from their NIC for GPUDirect; the "
                            "prediction leaves out their staging",
                            staging, request->gpus);
    return MUSTER_OK;
}

static bool has_multicast(const struct scenario *scenario)
{
    const struct scenario_request *request = &scenario->request;
    bool capable =
        request->settings.nvls != FEATURE_OFF && scenario->job_counts.min_island_size > 1;
    for (int i = 0; i < request->gpus; i++)
        capable &= request->topology->gpus[i].capability >= FIRST_WITH_MULTICAST &&
                   request->topology->gpus[i].switch_links > 0;
    return capable && methods_want_multicast(&scenario->methods);
}

static muster_status fill(struct scenario *scenario, muster_error *error)
{
    const struct settings *settings = &scenario->request.settings;
    muster_error assumed = {""};
    TRY(fill_defaults(&scenario->request, &assumed, error));
    TRY(connect_ranks(scenario, error));
    transport_notes_islands(&scenario->notes, &scenario->link_map);
    if (*assumed.text)
        transport_notes_add(&scenario->notes, "%s", assumed.text);
    struct link_model model =
        link_model_for(&scenario->link_map, (struct gpu_sharing){1, INT32_MAX}, settings);
    if (scenario->job_counts.islands > 1) {
        TRY(find_network(scenario, error));
        link_model_add_network(&model, &scenario->job_counts, true, &scenario->network);
    }
    methods_init(&scenario->methods, &model, &scenario->job_counts, settings);
    scenario->methods.multicast = has_multicast(scenario);
    transport_notes_settings(&scenario->notes, &scenario->methods, settings);
    if (!scenario->request.topology->gpus[0].links_known)
        transport_notes_add(&scenario->notes,
                            "The GPUs are taken to have no NVLinks; --gpu-model corrects that");
    if (scenario->job_counts.ranks > PLAN_MAX_RANKS)
        transport_notes_add(&scenario->notes,
                            "A job can have only %d ranks, so this one could not be run",
                            PLAN_MAX_RANKS);
    return MUSTER_OK;
}

void scenario_free(struct scenario *scenario)
{
    if (scenario)
        link_map_close(&scenario->link_map);
    free(scenario);
}

muster_status scenario_make(struct scenario **scenario, const struct scenario_request *request,
                            muster_error *error)
{
    *scenario = calloc(1, sizeof **scenario);
    if (!*scenario)
        return FAIL(error, MUSTER_NO_MEMORY, "out of memory");
    (*scenario)->request = *request;
    const muster_status status = fill(*scenario, error);
    if (status != MUSTER_OK) {
        scenario_free(*scenario);
        *scenario = NULL;
    }
    return status;
}
