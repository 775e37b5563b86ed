/* Lists a job's links, and puts links that should be equally fast into one speed class. */
#include "tools/links/link_list.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/hash.h"
#include "common/list.h"
#include "common/sizes.h"
#include "tools/links/schedule.h"

/*
 * ---- Inside a host
 *
 * The speed class follows what a server is built to have, as far as that is known, so that a GPU
 * which has lost its NVLinks does not form a class of its own.
 */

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

        /* CPUs differ too much in how fast they forward, and a guest sees no real switch. */
        nominal = !is_virtual && p2p_type == P2P_TYPE_PCIE && path.distance <= PCI_PXB
                      ? path.pci_gbps
                      : 0;
        error_format(&path_class, "type %d, distance %d %d %d, %g GB/s", p2p_type, path.distance,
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
        .kind = LINK_GPU_PAIR,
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
        const struct graph_link link = {.kind = LINK_HOST_MEMORY,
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
    int ranks[PLAN_MAX_RANKS] = {0};
    for (int host = 0; host < graph->host_count; host++) {
        for (int rank = 0; rank < graph->rank_count; rank++)
            if (graph->ranks[rank].host == host)
                ranks[graph->ranks[rank].local_rank] = rank;
        TRY(add_host(graph, ranks, graph->hosts[host].ranks, traits, (size_t)width, error));
    }
    return MUSTER_OK;
}

/*
 * ---- Between hosts
 *
 * A host's rails are the NICs that its ranks send by, and the NICs that most similar hosts send by.
 * So a port that came up slowly is measured, although the engine passes it over.
 */

/* The NICs of all ranks of one host. */
struct host_nics {
    struct nic_list list;
    int first;           /* the index of the first NIC in the graph */
    int preferred_count; /* NICs that are not a last resort */
    uint32_t sent_by;
};

/* A NIC is measured by the nearest of the ranks that send by it. */
static int measuring_priority(const struct nic_list *list, int index)
{
    return (int)(list->own >> index & 1) * UINT8_MAX - list->distances[index];
}

static muster_status add_rank_nics(struct link_graph *graph, struct host_nics *own,
                                   const struct nic_list *lists, int rank, muster_error *error)
{
    const struct nic_list *list = &lists[rank];
    own->list.host = list->host;
    own->list.net_namespace = list->net_namespace;
    for (int index = 0; index < (int)list->count; index++) {
        const struct graph_nic candidate = {.nic = list->nics[index], .rank = rank, .index = index};
        uint32_t at = 0;
        while (at < own->list.count && !nics_same(&own->list.nics[at], &candidate.nic))
            at++;
        if (at == MAX_NICS)
            continue;
        if (at == own->list.count) {
            own->list.nics[own->list.count++] = candidate.nic;
            own->preferred_count += !candidate.nic.last_resort;
            TRY(list_append(&graph->nics, &graph->nic_count, &candidate, sizeof candidate, error));
        }
        struct graph_nic *held = &graph->nics[own->first + at];
        if (measuring_priority(list, index) > measuring_priority(&lists[held->rank], held->index))
            *held = candidate;
        own->sent_by |= (list->own >> index & 1) << at;
    }
    return MUSTER_OK;
}

static uint32_t bit_of_name(const struct host_nics *own, const char *name)
{
    for (uint32_t at = 0; at < own->list.count; at++)
        if (strcmp(own->list.nics[at].name, name) == 0)
            return 1U << at;
    return 0;
}

/* The other hosts with as many ranks, and those of them that send by a NIC of some name. */
struct name_usage {
    int hosts, users;
    int first_user;
};

static struct name_usage usage_on_other_hosts(const struct link_graph *graph,
                                              const struct host_nics *all, int host,
                                              const char *name)
{
    struct name_usage usage = {0};
    for (int other = graph->host_count - 1; other >= 0; other--) {
        if (other == host || graph->hosts[other].ranks != graph->hosts[host].ranks)
            continue;
        usage.hosts++;
        if (!(bit_of_name(&all[other], name) & all[other].sent_by))
            continue;
        usage.users++;
        usage.first_user = other;
    }
    return usage;
}

static struct link_finding nic_finding(const struct link_graph *graph, enum link_problem problem,
                                       int host, const char *name)
{
    struct link_finding finding = link_graph_setup_finding(
        problem, BLAME_NIC, phrase("%s %s", graph->hosts[host].name, name));
    host_set_add(&finding.hosts[0], host);
    snprintf(finding.devices[finding.device_count++], NIC_NAME_SIZE, "%s", name);
    return finding;
}

/* Hosts with equally many NICs may just name them differently. */
static muster_status compare_with_other_host(struct link_graph *graph, struct host_nics *all,
                                             int host, int other_host, const char *name,
                                             muster_error *error)
{
    struct host_nics *own = &all[host];
    const uint32_t same_name = bit_of_name(own, name);
    if (same_name & own->list.own ||
        (!same_name && own->preferred_count >= all[other_host].preferred_count))
        return MUSTER_OK;
    const struct name_usage usage = usage_on_other_hosts(graph, all, host, name);
    if (usage.users == 0 || usage.first_user != other_host)
        return MUSTER_OK;
    if (same_name) {
        own->list.own |= 2 * usage.users > usage.hosts ? same_name : 0;
        return MUSTER_OK;
    }
    if (2 * usage.users < usage.hosts)
        return MUSTER_OK;
    struct link_finding finding = nic_finding(graph, PROBLEM_DEAD, host, name);
    finding.text =
        phrase("%s is down or missing: %d of the %d other hosts, such as %s, send by it.",
               finding.part.text, usage.users, usage.hosts, graph->hosts[other_host].name);
    finding.advice = phrase("Check its cable and switch port.");
    return link_findings_append(&graph->setup_findings, &finding, error);
}

static muster_status choose_rails(struct link_graph *graph, struct host_nics *all, int host,
                                  muster_error *error)
{
    struct host_nics *own = &all[host];
    own->list.own = own->sent_by;
    for (int other_host = 0; other_host < graph->host_count; other_host++)
        for (uint32_t at = 0; at < all[other_host].list.count; at++)
            if (all[other_host].sent_by >> at & 1)
                TRY(compare_with_other_host(graph, all, host, other_host,
                                            all[other_host].list.nics[at].name, error));
    own->list.assigned = own->list.own;
    for (uint32_t at = 0; at < own->list.count; at++)
        graph->nics[own->first + at].is_rail = own->list.own >> at & 1;
    return MUSTER_OK;
}

static bool uses_gpu_memory(const struct graph_nic *nic, const struct rail_end *ends)
{
    return ends[nic->rank].gpu_direct && !(ends[nic->rank].distant_nics >> nic->index & 1);
}

static struct graph_link rail_between(const struct link_graph *graph, int one, int other,
                                      const struct rail_end *ends)
{
    const struct graph_nic *a = &graph->nics[one], *b = &graph->nics[other];
    const struct rank_info *rank_infos[2] = {&graph->ranks[a->rank].rank_info,
                                             &graph->ranks[b->rank].rank_info};
    const bool offloaded = graph->rdma && a->nic.bus[0] && b->nic.bus[0];
    const bool looped = rank_infos[0]->machine == rank_infos[1]->machine &&
                        rank_infos[0]->net_namespace == rank_infos[1]->net_namespace;
    const bool direct[2] = {uses_gpu_memory(a, ends), uses_gpu_memory(b, ends)};
    return (struct graph_link){.kind = LINK_RAIL,
                               .medium = offloaded ? MEDIUM_RDMA
                                         : looped  ? MEDIUM_SHARED
                                                   : MEDIUM_SOFTWARE,
                               .ranks = {a->rank, b->rank},
                               .nics = {one, other},
                               .speed_class = (uint64_t)(a->nic.infiniband << 2) |
                                              (uint64_t)(direct[0] + direct[1]),
                               .gpu_direct = {direct[0], direct[1]},
                               .uses = {true, true}};
}

/* Whether the PCIe path at each end of a rail can carry all rails between its two ranks at once. */
static bool fits_siblings(const struct link_graph *graph, const struct graph_link *link,
                          const struct graph_link *first, const struct rail_end *ends)
{
    int count = 0;
    bool shares_port = false;
    double gbps[2] = {0, 0}, narrowest[2] = {INFINITY, INFINITY};
    for (const struct graph_link *other = first; other < graph->links + graph->link_count;
         other++) {
        if (other->ranks[0] != link->ranks[0] || other->ranks[1] != link->ranks[1])
            continue;
        count++;
        for (int end = 0; end < 2; end++) {
            const struct graph_nic *nic = &graph->nics[other->nics[end]];
            gbps[end] += (double)nic->nic.mbps / MEGABITS_PER_GIGABYTE;
            narrowest[end] = fmin(narrowest[end], ends[nic->rank].direct_gbps[nic->index]);
            shares_port |= other != link && other->nics[end] == link->nics[end];
        }
    }
    return count > 1 && !shares_port && link->medium == MEDIUM_RDMA &&
           gbps[0] < USABLE_PCIE * narrowest[0] && gbps[1] < USABLE_PCIE * narrowest[1];
}

static muster_status add_rails_between(struct link_graph *graph, const struct host_nics *all,
                                       const int hosts[2], const struct rail_end *ends,
                                       muster_error *error)
{
    const struct host_nics *a = &all[hosts[0]], *b = &all[hosts[1]];
    struct nic_pair paths[MAX_NICS];
    const int count = nic_pairs_between(&a->list, &b->list, graph->rdma, paths);
    const int before = graph->link_count;
    for (const struct nic_pair *path = paths; path < paths + count; path++) {
        const int one = a->first + path->nics[0], other = b->first + path->nics[1];
        const bool both_rails = graph->nics[one].is_rail && graph->nics[other].is_rail;
        const bool sure = path->expected || (!graph->rdma && path->sends[0] && path->sends[1]);
        const struct graph_link link = rail_between(graph, one, other, ends);
        if (both_rails && sure)
            TRY(link_graph_add_link(graph, &link, error));
    }
    for (int i = before; i < graph->link_count; i++)
        graph->links[i].has_siblings =
            fits_siblings(graph, &graph->links[i], &graph->links[before], ends);
    if (graph->link_count > before)
        return MUSTER_OK;
    struct link_finding finding = link_graph_setup_finding(
        PROBLEM_UNMEASURED, BLAME_LINK,
        phrase("%s to %s", graph->hosts[hosts[0]].name, graph->hosts[hosts[1]].name));
    for (int end = 0; end < 2; end++)
        host_set_add(&finding.hosts[end], hosts[end]);
    finding.text =
        phrase("%s was not measured: no two of their NICs form a rail.", finding.part.text);
    finding.advice = phrase("Compare `muster topo` on both hosts.");
    return link_findings_append(&graph->setup_findings, &finding, error);
}

static int rail_of(const struct link_graph *graph, int nic)
{
    while (graph->nics[nic].rail != nic)
        nic = graph->nics[nic].rail;
    return nic;
}

/* A rail's fastest port sets its class, so that slow ports do not lower their own reference. */
static void set_rail_speeds(struct link_graph *graph)
{
    struct graph_link *const end = graph->links + graph->link_count;
    for (int nic = 0; nic < graph->nic_count; nic++)
        graph->nics[nic].rail = nic;
    for (const struct graph_link *link = graph->links; link < end; link++) {
        if (link->kind != LINK_RAIL)
            continue;
        const int one = rail_of(graph, link->nics[0]), other = rail_of(graph, link->nics[1]);
        graph->nics[one > other ? one : other].rail = one < other ? one : other;
    }
    for (struct graph_nic *nic = graph->nics; nic < graph->nics + graph->nic_count; nic++) {
        nic->rail = rail_of(graph, nic->rail);
        struct graph_nic *first = &graph->nics[nic->rail];
        first->rail_mbps = (uint32_t)size_max(first->rail_mbps, nic->nic.mbps);
    }
    for (struct graph_link *link = graph->links; link < end; link++) {
        if (link->kind != LINK_RAIL)
            continue;
        const uint32_t mbps = graph->nics[graph->nics[link->nics[0]].rail].rail_mbps;
        link->speed_class |= (uint64_t)mbps << 3;
        link->nominal_gbps = graph->limits.nic_gbyte_s > 0 ? (float)graph->limits.nic_gbyte_s
                             : link->medium == MEDIUM_RDMA ? (float)mbps / MEGABITS_PER_GIGABYTE
                                                           : 0;
    }
}

/* Finds a NIC on no rail, such as a RoCE port with an address in the wrong subnet. */
static muster_status find_unpaired(struct link_graph *graph, int nic, muster_error *error)
{
    for (int other = 0; other < graph->nic_count; other++)
        if (other != nic && graph->nics[other].rail == graph->nics[nic].rail)
            return MUSTER_OK;
    struct link_finding finding =
        nic_finding(graph, PROBLEM_UNMEASURED, graph->ranks[graph->nics[nic].rank].host,
                    graph->nics[nic].nic.name);
    finding.text = phrase("%s forms a rail with no NIC of another host.", finding.part.text);
    finding.advice = phrase("Check its address.");
    return link_findings_append(&graph->setup_findings, &finding, error);
}

static void note_distant_nics(struct link_graph *graph, const struct rail_end *ends)
{
    int count = 0;
    const struct graph_nic *first = NULL;
    for (const struct graph_nic *nic = graph->nics; nic < graph->nics + graph->nic_count; nic++)
        if (nic->is_rail && ends[nic->rank].gpu_direct && !uses_gpu_memory(nic, ends) && !count++)
            first = nic;
    if (first)
        link_graph_note(graph,
                        "NICs beyond NCCL_NET_GDR_LEVEL from the GPUs in use are measured from "
                        "host memory: %d, such as %s %s",
                        count, graph->hosts[graph->ranks[first->rank].host].name, first->nic.name);
}

static muster_status add_rails(struct link_graph *graph, struct host_nics *all,
                               const struct nic_list *lists, const struct rail_end *ends,
                               muster_error *error)
{
    const int hosts = graph->host_count;
    for (int host = 0; host < hosts; host++) {
        all[host].first = graph->nic_count;
        for (int rank = 0; rank < graph->rank_count; rank++)
            if (graph->ranks[rank].host == host)
                TRY(add_rank_nics(graph, &all[host], lists, rank, error));
    }
    for (struct graph_nic *nic = graph->nics; nic < graph->nics + graph->nic_count; nic++)
        nic->pci_gbps = ends[nic->rank].pci_gbps[nic->index];
    for (int host = 0; host < hosts; host++)
        TRY(choose_rails(graph, all, host, error));
    for (int round = 0; round < (graph->has_pairs ? 1 : schedule_pairing_rounds(hosts)); round++) {
        for (int host = 0; host < hosts; host++) {
            const int other = graph->has_pairs ? graph->hosts[host].partner
                                               : schedule_partner(hosts, round, host);
            if (host < other)
                TRY(add_rails_between(graph, all, (int[]){host, other}, ends, error));
        }
    }
    set_rail_speeds(graph);
    for (int nic = 0; nic < graph->nic_count; nic++)
        if (graph->nics[nic].is_rail)
            TRY(find_unpaired(graph, nic, error));
    note_distant_nics(graph, ends);
    return MUSTER_OK;
}

muster_status link_list_add_rails(struct link_graph *graph, const struct nic_list *lists,
                                  const struct rail_end *ends, muster_error *error)
{
    /* Every rank holds all links, and there is a round for each host. */
    enum { MAX_HOSTS_IN_ALL_PAIRS = 1024 };
    if (graph->host_count > MAX_HOSTS_IN_ALL_PAIRS && !graph->has_pairs)
        return FAIL(error, MUSTER_INVALID,
                    "the rails between all pairs are measured for at most %d hosts, not %d; use "
                    "--pairs, --no-rails or `muster fleet run`",
                    MAX_HOSTS_IN_ALL_PAIRS, graph->host_count);
    struct host_nics *all = calloc((size_t)graph->host_count, sizeof *all);
    if (!all)
        return FAIL(error, MUSTER_NO_MEMORY, "no memory for the hosts' NICs");
    const muster_status status = add_rails(graph, all, lists, ends, error);
    free(all);
    return status;
}

/*
 * ---- NVLink between hosts
 *
 * All pairs of a rack's 72 GPUs would take 68 rounds. But a GPU has the same NVLinks to every peer,
 * so it is measured with one GPU of each other host, or with more where the hosts are few.
 */

enum { MIN_PARTNERS = 3 };

struct mnnvl_end link_list_mnnvl_end(const struct topology *topology, const struct device_info *own)
{
    const int gpu = topology_find_gpu(topology, own->bus_id);
    return gpu == TOPOLOGY_NONE
               ? (struct mnnvl_end){0}
               : (struct mnnvl_end){topology->gpus[gpu].fabric, switched_gbps(topology)};
}

/* The ranks of one domain that come first on their GPUs, host by host. */
struct domain_ranks {
    int host_count;
    int starts[PLAN_MAX_RANKS + 1]; /* of each host in `ranks`, and their end */
    int ranks[PLAN_MAX_RANKS];
};

static void find_domain(struct domain_ranks *domain, const struct link_graph *graph,
                        const struct mnnvl_end *ends, const struct fabric_id *fabric)
{
    int count = domain->host_count = domain->starts[0] = 0;
    for (int host = 0; host < graph->host_count; host++) {
        for (int rank = 0; rank < graph->rank_count; rank++)
            if (graph->ranks[rank].host == host && graph->ranks[rank].first_on_gpu == rank &&
                memcmp(&ends[rank].fabric, fabric, sizeof *fabric) == 0)
                domain->ranks[count++] = rank;
        if (count > domain->starts[domain->host_count])
            domain->starts[++domain->host_count] = count;
    }
}

static struct graph_link mnnvl_between(const struct link_graph *graph, int one, int other,
                                       const struct mnnvl_end *ends)
{
    const char *a = graph->ranks[one].rank_info.info.name,
               *b = graph->ranks[other].rank_info.info.name;
    return (struct graph_link){
        .kind = LINK_MNNVL,
        .medium = MEDIUM_NVLINK,
        .ranks = {one, other},
        .speed_class = (uint64_t)speed_class_of(a, b, "") + speed_class_of(b, a, ""),
        .nominal_gbps = fmaxf(ends[one].nominal_gbps, ends[other].nominal_gbps),
        .uses = {true, true}};
}

/* `hosts` count within the domain. Each shift gives every GPU of both hosts a new partner. */
static muster_status add_mnnvl_between(struct link_graph *graph, const struct domain_ranks *domain,
                                       const int hosts[2], const struct mnnvl_end *ends,
                                       muster_error *error)
{
    const int *a = &domain->starts[hosts[0]], *b = &domain->starts[hosts[1]];
    const int fewer = (int)size_min(a[1] - a[0], b[1] - b[0]);
    const int shifts = (int)size_min(size_divide_up(MIN_PARTNERS, domain->host_count - 1), fewer);
    for (int shift = 0; shift < shifts; shift++) {
        for (int i = a[0]; i < a[1]; i++) {
            for (int j = b[0] + (i - a[0] + shift) % fewer; j < b[1]; j += fewer) {
                const struct graph_link link =
                    mnnvl_between(graph, domain->ranks[i], domain->ranks[j], ends);
                TRY(link_graph_add_link(graph, &link, error));
            }
        }
    }
    return MUSTER_OK;
}

static muster_status add_domain(struct link_graph *graph, const struct domain_ranks *domain,
                                const struct mnnvl_end *ends, muster_error *error)
{
    for (int round = 0; round < schedule_pairing_rounds(domain->host_count); round++) {
        for (int host = 0; host < domain->host_count; host++) {
            const int other = schedule_partner(domain->host_count, round, host);
            if (host < other)
                TRY(add_mnnvl_between(graph, domain, (int[]){host, other}, ends, error));
        }
    }
    return MUSTER_OK;
}

muster_status link_list_add_mnnvl(struct link_graph *graph, const struct mnnvl_end *ends,
                                  muster_error *error)
{
    bool seen[PLAN_MAX_RANKS] = {0};
    int domains = 0, gpus = 0, joined = 0;
    for (int rank = 0; rank < graph->rank_count; rank++) {
        if (graph->ranks[rank].first_on_gpu != rank)
            continue;
        gpus++;
        if (seen[rank] || !fabric_id_is_set(&ends[rank].fabric))
            continue;
        struct domain_ranks domain;
        find_domain(&domain, graph, ends, &ends[rank].fabric);
        const int count = domain.starts[domain.host_count];
        for (int i = 0; i < count; i++)
            seen[domain.ranks[i]] = true;
        if (domain.host_count < 2)
            continue;
        domains++;
        joined += count;
        for (int i = 0; i < count; i++)
            graph->hosts[graph->ranks[domain.ranks[i]].host].domain = domains;
        TRY(add_domain(graph, &domain, ends, error));
    }
    if (joined < gpus && memchr(seen, true, sizeof seen))
        link_graph_note(graph, "%d of %d GPUs share no NVLink domain with another host",
                        gpus - joined, gpus);
    return MUSTER_OK;
}
