/* Saying what kind of server a topology is. */
#include <string.h>

#include "common/error.h"
#include "topology/topology.h"

#define APPEND(sentence, format, ...) \
    error_format(sentence, "%s" format, (sentence)->text __VA_OPT__(, ) __VA_ARGS__)

const char *port_kind_name(enum port_kind kind)
{
    static const char *const names[] = {"InfiniBand", "RoCE", "Ethernet", "EFA"};
    return names[kind];
}

static const char *plural(int count)
{
    return count == 1 ? "" : "s";
}

/* Over all pairs of GPUs. */
struct gpu_pair_summary {
    int pairs, linked, switched;
    int fewest, most; /* NVLinks of a linked pair */
    float slowest;
    int most_peers; /* that one GPU has NVLinks to */
    enum pci_distance farthest;
};

static struct gpu_pair_summary summarize_pairs(const struct topology *topology)
{
    struct gpu_pair_summary summary = {0};
    for (int a = 0; a < topology->gpu_count; a++) {
        int peers = 0;
        for (int b = 0; b < topology->gpu_count; b++) {
            const struct topology_path path =
                topology_path(topology, topology->gpus[a].device, topology->gpus[b].device);
            summary.pairs += a != b;
            summary.farthest = path.distance > summary.farthest ? path.distance : summary.farthest;
            if (!path.nvlinks)
                continue;
            if (!summary.linked++ || path.nvlinks < summary.fewest) {
                summary.fewest = path.nvlinks;
                summary.slowest = path.nvlink_gbps;
            }
            summary.most = path.nvlinks > summary.most ? path.nvlinks : summary.most;
            summary.switched += path.switched;
            peers++;
        }
        summary.most_peers = peers > summary.most_peers ? peers : summary.most_peers;
    }
    return summary;
}

static void add_nvlinks(const struct gpu_pair_summary *summary, muster_error *sentence)
{
    const bool all = summary->linked == summary->pairs;
    APPEND(sentence, " %s (NV%d",
           summary->switched          ? (all ? "on NVSwitches" : "only partly on NVSwitches")
           : summary->most_peers == 1 ? "bridged in pairs"
           : all                      ? "in a full NVLink mesh"
                                      : "in a partial NVLink mesh",
           summary->fewest);
    if (summary->most > summary->fewest)
        APPEND(sentence, " to NV%d", summary->most);
    else if (summary->slowest > 0)
        APPEND(sentence, ", %.0f GB/s each way", summary->slowest);
    APPEND(sentence, ")");
}

static void add_gpus(const struct topology *topology, muster_error *sentence)
{
    const struct gpu *gpus = topology->gpus;
    const int count = topology->gpu_count;
    int unknown = 0;
    bool alike = true;
    for (int i = 0; i < count; i++) {
        unknown += !gpus[i].links_known;
        alike &= gpus[i].hidden ? topology->devices[gpus[i].device].product ==
                                      topology->devices[gpus[0].device].product
                                : gpus[0].hidden || strcmp(gpus[i].name, gpus[0].name) == 0;
    }
    const char *name = alike ? gpus[0].name : "mixed";
    APPEND(sentence, "%d %s%sGPU%s", count, name, *name ? " " : "", plural(count));

    const struct gpu_pair_summary summary = summarize_pairs(topology);
    if (summary.linked)
        add_nvlinks(&summary, sentence);
    else if (count > 1 && !unknown)
        APPEND(sentence, " on PCIe alone (%s)",
               summary.farthest <= PCI_PXB   ? "below one switch"
               : summary.farthest == PCI_PHB ? "through the CPU"
                                             : "across NUMA nodes");
    if (unknown && unknown < count)
        APPEND(sentence, ", %d of them with unknown NVLinks", unknown);
    else if (unknown && count > 1)
        APPEND(sentence, " whose NVLinks are not known");
    if (topology->fabric_hosts > 1)
        APPEND(sentence, " in an NVLink domain of %d hosts", topology->fabric_hosts);
}

static bool are_alike(const struct nic_port *a, const struct nic_port *b)
{
    return a->kind == b->kind && a->down == b->down && (a->down || a->mbps == b->mbps);
}

/* How many ports are like this one; 0 unless it is the first of them. */
static int group_size(const struct topology *topology, int port)
{
    int count = 0;
    for (int i = 0; i < topology->port_count; i++) {
        if (!are_alike(&topology->ports[port], &topology->ports[i]))
            continue;
        if (i < port)
            return 0;
        count++;
    }
    return count;
}

static void add_ports(const struct topology *topology, muster_error *sentence)
{
    for (int i = 0, left = topology->port_count; left > 0; i++) {
        const struct nic_port *port = &topology->ports[i];
        const int count = group_size(topology, i);
        if (!count)
            continue;
        left -= count;
        APPEND(sentence, "%s%d %s port%s", left ? ", " : " and ", count, port_kind_name(port->kind),
               plural(count));
        if (port->down)
            APPEND(sentence, " down");
        else if (port->mbps)
            APPEND(sentence, " at %g Gb/s", port->mbps / 1000.0);
    }
}

muster_error topology_describe(const struct topology *topology)
{
    static const char *const cpus[] = {[CPU_UNKNOWN] = "",
                                       [CPU_INTEL] = "Intel ",
                                       [CPU_AMD] = "AMD ",
                                       [CPU_GRACE] = "Grace ",
                                       [CPU_OTHER] = ""};
    muster_error sentence = {""};
    int others = 0;
    for (int i = 0; i < topology->device_count; i++)
        others += topology->devices[i].kind == PCI_KIND_OTHER;
    if (topology->gpu_count)
        add_gpus(topology, &sentence);
    else if (others)
        APPEND(&sentence, "%d PCI device%s of unknown kind", others, plural(others));
    else
        APPEND(&sentence, "No GPU");
    int nodes = 0;
    for (int i = 0; i < topology->node_count; i++)
        nodes += topology->nodes[i].id != TOPOLOGY_NONE;
    nodes += !nodes;
    APPEND(&sentence, ", with %d %sNUMA node%s", nodes, cpus[topology->cpu], plural(nodes));
    add_ports(topology, &sentence);
    APPEND(&sentence, "%s.",
           topology->port_count || (others && !topology->gpu_count) ? "" : " and no NIC");
    return sentence;
}
