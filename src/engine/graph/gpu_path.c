/* How the topology decides between peer memory and shared memory. */
#include "engine/graph/gpu_path.h"

#include <math.h>

enum { MAX_NVLINK_GBPS = (1 << 13) - 1, MAX_PCI_GBPS = (1 << 10) - 1 };

static uint32_t round_rate(float gbps, uint32_t most)
{
    return gbps > 0 ? (uint32_t)fminf(ceilf(gbps), (float)most) : 0;
}

static int device_of(const struct topology *topology, int gpu)
{
    return gpu == TOPOLOGY_NONE ? TOPOLOGY_NONE : topology->gpus[gpu].device;
}

struct passage gpu_path_to(const struct topo_view *from, int gpu)
{
    const struct topology *topology = from->topology;
    const struct topology_path path =
        topology_path(topology, device_of(topology, from->gpu), device_of(topology, gpu));
    return (struct passage){.nvlink_gbps = round_rate(path.nvlink_gbps, MAX_NVLINK_GBPS),
                            .switched = path.switched,
                            .pci_gbps = round_rate(path.pci_gbps, MAX_PCI_GBPS),
                            .distance = path.distance,
                            .across_bridges = path.across_bridges};
}

struct passage gpu_path_over_mnnvl(const struct topo_view *from)
{
    struct passage passage = {.switched = true, .distance = PCI_SYS};
    if (from->gpu != TOPOLOGY_NONE) {
        const struct gpu *own = &from->topology->gpus[from->gpu];
        passage.nvlink_gbps =
            round_rate((float)own->switch_links * own->nvlink_gbps, MAX_NVLINK_GBPS);
    }
    return passage;
}

/* Root complexes pass peer traffic slowly or not at all, but AMD's do well for two GPUs. */
static enum p2p_level default_level(const struct topo_view *from)
{
    return from->topology->cpu == CPU_AMD && from->gpus <= 2 ? P2P_SYS : P2P_PXB;
}

/* CUDA does not say what carries peer access. Its guess stands where NVML has said nothing. */
static bool uses_nvlink(const struct topo_view *from, struct passage passage, enum reach offered)
{
    const bool known = from->gpu != TOPOLOGY_NONE && from->topology->gpus[from->gpu].links_known;
    const bool has_switch = known && from->topology->gpus[from->gpu].switch_links > 0;
    return passage.nvlink_gbps > 0 || (offered == REACH_NVLINK && (!known || has_switch));
}

enum reach gpu_path_p2p_type(const struct topo_view *from, struct passage passage,
                             enum reach offered)
{
    const int level = from->level == P2P_DEFAULT ? (int)default_level(from) : from->level;
    if (!reach_is_peer(offered))
        return offered;
    if (level == P2P_LOC)
        return REACH_BEYOND_LEVEL;
    if (offered == REACH_SAME_GPU)
        return offered;
    if (uses_nvlink(from, passage, offered))
        return REACH_NVLINK;
    if (level >= P2P_PIX && passage.distance <= level - P2P_PIX + PCI_PIX)
        return REACH_PCIE;
    return from->level == P2P_DEFAULT ? REACH_TOO_FAR : REACH_BEYOND_LEVEL;
}

static uint32_t min_known(uint32_t one, uint32_t other)
{
    return (one && other ? size_min : size_max)(one, other);
}

struct passage gpu_path_worse(struct passage one, struct passage other)
{
    return (struct passage){.nvlink_gbps = min_known(one.nvlink_gbps, other.nvlink_gbps),
                            .switched = one.switched | other.switched,
                            .pci_gbps = min_known(one.pci_gbps, other.pci_gbps),
                            .distance = size_max(one.distance, other.distance),
                            .across_bridges = one.across_bridges | other.across_bridges};
}
