/* Standing in for a job's start-up, where only a topology is at hand. */
#include "tools/plan/scenario.h"

#include <math.h>
#include <stdlib.h>

#include "common/error.h"
#include "engine/fabric.h"
#include "engine/passage.h"
#include "engine/wiring.h"
#include "topology/topology.h"
#include "transport/net/rail_plan.h"

enum { FIRST_WITH_MULTICAST = 90 };

static muster_status complete(struct scenario_request *request, muster_error *error)
{
    const struct topology *topology = request->topology;
    if (topology->gpu_count == 0)
        return FAIL(error, MUSTER_INVALID, "this topology has no GPU; --topo names another");
    if (request->gpus > topology->gpu_count)
        return FAIL(error, MUSTER_INVALID, "the server has %d GPUs, not %d", topology->gpu_count,
                    request->gpus);
    request->gpus = request->gpus ? request->gpus : topology->gpu_count;
    if (request->fabric_hosts > 1 && topology->gpus[0].switch_links == 0)
        return FAIL(error, MUSTER_INVALID, "hosts cannot share NVSwitches: these GPUs have none");
    if (request->fabric_hosts == 0)
        request->fabric_hosts = (int)size_max(topology->fabric_hosts, 1);
    if (fabric_forbidding_setting(&request->settings))
        request->fabric_hosts = 1;
    request->fabric_hosts = (int)size_min(request->fabric_hosts, request->hosts);
    if (request->fabric_hosts * request->gpus > ISLAND_MAX_RANKS)
        return FAIL(error, MUSTER_INVALID, "Muster joins at most %d GPUs by NVLink, not %d",
                    ISLAND_MAX_RANKS, request->fabric_hosts * request->gpus);
    return MUSTER_OK;
}

/* CUDA is taken to offer peer access between all GPUs of a host. */
static void wire_rank(struct wiring *wiring, const struct scenario_request *request, int rank)
{
    const struct layout *layout = &wiring->layout;
    const int own = layout->seat_of[rank];
    const struct outlook from = {request->topology, own % request->gpus, request->gpus,
                                 request->settings.p2p_level};
    for (int seat = 0; seat < layout_size(layout, layout->island_of[rank]); seat++) {
        const struct passage passage = seat / request->gpus == own / request->gpus
                                           ? passage_to(&from, seat % request->gpus)
                                           : passage_through_fabric(&from);
        wiring->passages[rank][seat] = passage;
        wiring->reach[rank][seat] =
            passage_reach(&from, passage, seat == own ? REACH_SAME_GPU : REACH_PCIE);
    }
}

static void wire(struct scenario *scenario)
{
    const struct scenario_request *request = &scenario->request;
    struct wiring *wiring = &scenario->wiring;
    const int ranks = request->hosts * request->gpus;
    const int full = request->fabric_hosts * request->gpus;
    const int groups = (int)size_divide_up(ranks, full);
    const int sampled = groups == 1 ? full : ranks - (groups - 2) * full;
    int keys[2 * ISLAND_MAX_RANKS] = {0};
    for (int rank = 0; rank < sampled; rank++) {
        keys[rank] = rank / full;
        wiring->host_of[rank] = rank / request->gpus;
    }
    layout_make(&wiring->layout, keys, sampled);
    for (int rank = 0; rank < sampled; rank++)
        wire_rank(wiring, request, rank);
    wiring_settle(wiring, &request->settings);

    /* Settings may have parted a group of hosts into several islands. */
    int parts = 0;
    for (int rank = 0; rank < full; rank++)
        parts += wiring->layout.seat_of[rank] == 0;
    scenario->outline =
        (struct layout){.ranks = ranks,
                        .islands = wiring->layout.islands + (groups > 2 ? (groups - 2) * parts : 0),
                        .smallest = wiring->layout.smallest,
                        .largest = wiring->layout.largest};
}

static double port_gbps(const struct scenario *scenario, int index, bool *guessed)
{
    const struct topology *topology = scenario->request.topology;
    const struct nic_port *port = &topology->ports[index];
    const double slot =
        port->device == TOPOLOGY_NONE ? 0 : pci_link_gbps(topology->devices[port->device].link);
    const double wire = scenario->request.nic_gbps > 0 ? scenario->request.nic_gbps
                                                       : (double)port->mbps / MEGABITS_PER_GIGABYTE;
    *guessed |= wire == 0;
    return slot > 0 && wire > 0 ? fmin(slot, wire) : fmax(slot, wire);
}

static double ports_gbps(const struct scenario *scenario, uint64_t ports, bool *guessed)
{
    double gbps = 0;
    for (int i = 0; i < TOPOLOGY_MAX_PORTS; i++)
        gbps += ports >> i & 1 ? port_gbps(scenario, i, guessed) : 0;
    return gbps;
}

static bool stages(const struct scenario *scenario, int gpu)
{
    const struct topology *topology = scenario->request.topology;
    const int device = topology->ports[__builtin_ctzll(scenario->ports[gpu])].device;
    return !scenario->network.rdma || device == TOPOLOGY_NONE ||
           (int)topology_nic_distance(topology, topology->devices[topology->gpus[gpu].device].bus,
                                      topology->devices[device].bus) >
               scenario->request.local.gdr_level;
}

static muster_status find_network(struct scenario *scenario, muster_error *error)
{
    const struct scenario_request *request = &scenario->request;
    const struct topology *topology = request->topology;
    struct network_facts *network = &scenario->network;
    nics_of_gpus(topology, &request->local, scenario->ports);
    if (!scenario->ports[0])
        return FAIL(error, MUSTER_INVALID,
                    "this job needs a network, but the server has no usable NIC");
    const enum port_kind kind = topology->ports[__builtin_ctzll(scenario->ports[0])].kind;
    network->rdma = !request->local.ib_disable && (kind == PORT_INFINIBAND || kind == PORT_ROCE);
    network->gbps = INFINITY;
    uint64_t all = 0;
    bool guessed = false;
    int staging = 0;
    for (int gpu = 0; gpu < request->gpus; gpu++) {
        network->gbps = fmin(network->gbps, ports_gbps(scenario, scenario->ports[gpu], &guessed));
        all |= scenario->ports[gpu];
        staging += stages(scenario, gpu);
    }
    network->host_gbps = ports_gbps(scenario, all, &guessed) * request->fabric_hosts;
    if (network->gbps == 0)
        return FAIL(error, MUSTER_INVALID, "the NICs' rate is not known; give it with --nic-rate");
    notes_add(&scenario->notes, "Links across the network use %s", network->rdma ? "RDMA" : "TCP");
    if (guessed)
        notes_add(&scenario->notes,
                  "NICs are taken to fill their PCIe links; --nic-rate corrects that");
    if (staging > 0 && network->rdma)
        notes_add(&scenario->notes,
                  "%d of %d GPUs are too far from their NIC for GPUDirect; the "
                  "prediction leaves out their staging",
                  staging, request->gpus);
    return MUSTER_OK;
}

static bool has_multicast(const struct scenario *scenario)
{
    const struct scenario_request *request = &scenario->request;
    bool capable = request->settings.nvls != FEATURE_OFF && scenario->outline.ranks > 1;
    for (int i = 0; i < request->gpus; i++)
        capable &= request->topology->gpus[i].capability >= FIRST_WITH_MULTICAST &&
                   request->topology->gpus[i].switch_links > 0;
    return capable && methods_want_multicast(&scenario->methods);
}

static muster_status fill(struct scenario *scenario, muster_error *error)
{
    const struct settings *settings = &scenario->request.settings;
    TRY(complete(&scenario->request, error));
    wire(scenario);
    notes_on_islands(&scenario->notes, &scenario->wiring);
    struct link_model model =
        model_for(&scenario->wiring, (struct crowding){1, INT32_MAX}, settings);
    if (scenario->outline.islands > 1) {
        TRY(find_network(scenario, error));
        model_add_network(&model, &scenario->outline, true, &scenario->network);
    }
    methods_rank(&scenario->methods, &model, &scenario->outline, settings);
    scenario->methods.multicast = has_multicast(scenario);
    notes_on_choices(&scenario->notes, &scenario->methods, settings);
    if (!scenario->request.topology->gpus[0].links_known)
        notes_add(&scenario->notes,
                  "The GPUs are taken to have no NVLinks; --gpu-model corrects that");
    if (scenario->outline.ranks > PLAN_MAX_RANKS)
        notes_add(&scenario->notes, "A job can have only %d ranks, so this one could not be run",
                  PLAN_MAX_RANKS);
    return MUSTER_OK;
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
        free(*scenario);
        *scenario = NULL;
    }
    return status;
}
