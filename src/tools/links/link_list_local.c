/*
 * The links inside a host. Speed class follows what a server is built to have, as far as that can
 * be told, so that a GPU which has lost its NVLinks does not form a class of its own.
 */
#include <math.h>
#include <stdlib.h>

#include "common/error.h"
#include "common/hash.h"
#include "tools/links/link_list.h"
#include "tools/links/schedule.h"

static uint32_t speed_class_of(const char *name, const char *other, const char *path_class)
{
    return (uint32_t)hash_text(hash_text(hash_text(HASH_START, name), other), path_class);
}

/* Of the GPU with the most links to NVSwitches; 0 if there are none. */
static float switched_gbps(const struct topology *topology)
{
    float most = 0;
    for (const struct gpu *gpu = topology->gpus; gpu < topology->gpus + topology->gpu_count; gpu++)
        most = fmaxf(most, (float)gpu->switch_links * gpu->nvlink_gbps);
    return most;
}

struct link_traits link_list_peer_traits(const struct topology *topology,
                                         const struct device_info *own,
                                         const struct device_info *peer, enum p2p_type p2p_type,
                                         bool is_virtual)
{
    const struct topology_path path =
        topology_path(topology, topology_find_device(topology, own->bus_id),
                      topology_find_device(topology, peer->bus_id));
    enum link_medium medium = MEDIUM_NVLINK;
    float nominal = switched_gbps(topology);
    muster_error path_class = {"NVSwitch"};
    if (p2p_type == P2P_TYPE_SAME_GPU) {
        medium = MEDIUM_SHARED;
        nominal = 0;
        error_format(&path_class, "one GPU");
    } else if (nominal > 0) {
        /* All pairs are alike. */
    } else if (path.nvlinks > 0) {
        nominal = path.nvlink_gbps;
        error_format(&path_class, "%d NVLinks", path.nvlinks);
    } else {
        medium = p2p_type == P2P_TYPE_NVLINK ? MEDIUM_NVLINK : MEDIUM_PCIE;

        /* CPUs differ too much in how fast they forward between devices, and a guest sees no real
         * switch. */
        nominal = !is_virtual && p2p_type == P2P_TYPE_PCIE && path.distance <= PCI_PXB
                      ? path.pci_gbps
                      : 0;
        error_format(&path_class, "reach %d, distance %d %d %d, %g GB/s", p2p_type, path.distance,
                     path.across_bridges, path.across_halves, path.pci_gbps);
    }
    enum { HOPPER = 90 };
    const int gpu = topology_find_gpu(topology, own->bus_id);
    const int capability = gpu == TOPOLOGY_NONE ? 0 : topology->gpus[gpu].capability;
    return (struct link_traits){speed_class_of(own->name, peer->name, path_class.text),
                                nominal,
                                false,
                                capability > 0 && capability < HOPPER,
                                medium,
                                p2p_type};
}

/* The slowest link from a device up to its CPU. */
static float slowest_link_gbps(const struct topology *topology, const char *bus, bool only_own)
{
    float gbps = 0;
    for (int device = topology_find_device(topology, bus); device != TOPOLOGY_NONE;
         device = only_own ? TOPOLOGY_NONE : topology->devices[device].parent) {
        const float hop = pci_link_gbps(topology->devices[device].link);
        gbps = gbps == 0 || (hop > 0 && hop < gbps) ? hop : gbps;
    }
    return gbps;
}

struct rail_end link_list_rail_end(const struct topology *topology, const struct device_info *own,
                                   const struct nic_list *list, bool gpu_direct)
{
    struct rail_end end = {.gpu_direct = gpu_direct};
    for (uint32_t i = 0; topology && i < list->count; i++) {
        const char *bus = list->nics[i].bus;
        const struct topology_path path =
            topology_path(topology, topology_find_device(topology, own->bus_id),
                          topology_find_device(topology, bus));
        end.pci_gbps[i] = slowest_link_gbps(topology, bus, false);
        end.direct_gbps[i] = gpu_direct && path.distance == PCI_PIX ? path.pci_gbps : 0;
    }
    return end;
}

/* In a virtual machine only the GPU's own link is real. A Grace CPU has NVLink-C2C instead. */
struct link_traits link_list_memory_traits(const struct topology *topology,
                                           const struct device_info *own, bool is_virtual)
{
    const int gpu = topology_find_gpu(topology, own->bus_id);
    float gbps = slowest_link_gbps(topology, own->bus_id, is_virtual);
    if (gpu != TOPOLOGY_NONE && topology->gpus[gpu].links_counted &&
        topology->gpus[gpu].c2c_gbps > 0)
        gbps = topology->gpus[gpu].c2c_gbps;
    return (struct link_traits){speed_class_of(own->name, "memory", phrase("%g GB/s", gbps).text),
                                gbps, is_virtual, .medium = MEDIUM_PCIE, .p2p_type = P2P_TYPE_PCIE};
}

static bool may_copy(const struct link_traits *traits)
{
    return p2p_type_is_peer_memory(traits->p2p_type) || traits->p2p_type == P2P_TYPE_CPU ||
           traits->p2p_type == P2P_TYPE_HIDDEN;
}

static muster_status add_pair(struct link_graph *graph, const int ranks[2],
                              const struct link_traits *const seen[2], muster_error *error)
{
    /* Processes take turns on a GPU that they share, and threads do not. */
    const bool take_turns =
        seen[0]->medium == MEDIUM_SHARED &&
        graph->ranks[ranks[0]].rank_info.pid != graph->ranks[ranks[1]].rank_info.pid;
    const struct graph_rank *one = &graph->ranks[ranks[0]], *other = &graph->ranks[ranks[1]];
    const bool too_many_peers = seen[0]->p2p_type == P2P_TYPE_PCIE &&
                                p2p_type_has_too_many_peers(graph->hosts[one->host].ranks,
                                                            one->local_rank, other->local_rank);
    const struct graph_link link = {
        .kind = LINK_PAIR,
        .medium = seen[0]->medium,
        .ranks = {ranks[0], ranks[1]},
        .speed_class =
            (uint64_t)seen[0]->speed_class + seen[1]->speed_class + (take_turns || too_many_peers),
        .nominal_gbps = fmaxf(seen[0]->nominal_gbps, seen[1]->nominal_gbps),
        .is_before_hopper = seen[0]->is_before_hopper,
        .uses = {[METHOD_RAW] = may_copy(seen[0]) && may_copy(seen[1]) && !too_many_peers,
                 [METHOD_ENGINE] = true}};
    if (!link.uses[METHOD_RAW])
        link_graph_note(graph, "Pairs of GPUs without peer access are %s",
                        graph->limits.raw_only ? "not measured"
                                               : "measured through the engine only");
    return link_graph_add_link(graph, &link, error);
}

static muster_status add_host(struct link_graph *graph, const int *ranks, int count,
                              const struct link_traits *traits, size_t width, muster_error *error)
{
    for (int round = 0; round < schedule_pairing_rounds(count); round++) {
        for (int local_rank = 0; local_rank < count; local_rank++) {
            const int other = schedule_partner(count, round, local_rank);
            const struct link_traits *const seen[2] = {&traits[ranks[local_rank] * width + other],
                                                       &traits[ranks[other] * width + local_rank]};
            if (local_rank < other)
                TRY(add_pair(graph, (int[]){ranks[local_rank], ranks[other]}, seen, error));
        }
    }
    for (int local_rank = 0; local_rank < count; local_rank++) {
        const int rank = ranks[local_rank];
        const struct link_traits *seen = &traits[rank * width + local_rank];
        const struct graph_link link = {.kind = LINK_HOST,
                                        .medium = seen->medium,
                                        .ranks = {rank, rank},
                                        .speed_class = seen->speed_class,
                                        .nominal_gbps = seen->nominal_gbps,
                                        .is_virtual = seen->is_virtual,
                                        .uses = {[METHOD_RAW] = true}};
        if (graph->ranks[rank].rank_info.device != MUSTER_HOST &&
            graph->ranks[rank].first_on_gpu == rank)
            TRY(link_graph_add_link(graph, &link, error));
    }
    return MUSTER_OK;
}

muster_status link_list_add_local(struct link_graph *graph, const struct link_traits *traits,
                                  int width, muster_error *error)
{
    int *ranks = calloc((size_t)width, sizeof *ranks);
    muster_status status = ranks ? MUSTER_OK : FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    for (int host = 0; host < graph->host_count && status == MUSTER_OK; host++) {
        for (int rank = 0; rank < graph->rank_count; rank++)
            if (graph->ranks[rank].host == host)
                ranks[graph->ranks[rank].local_rank] = rank;
        status = add_host(graph, ranks, graph->hosts[host].ranks, traits, (size_t)width, error);
    }
    free(ranks);
    return status;
}
