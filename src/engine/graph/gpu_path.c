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

struct gpu_path gpu_path_to(const struct topo_view *from, int gpu)
{
    const struct topology *topology = from->topology;
    const struct topology_path path =
        topology_path(topology, device_of(topology, from->gpu), device_of(topology, gpu));
    return (struct gpu_path){.nvlink_gbps = round_rate(path.nvlink_gbps, MAX_NVLINK_GBPS),
                             .switched = path.switched,
                             .pci_gbps = round_rate(path.pci_gbps, MAX_PCI_GBPS),
                             .distance = path.distance,
                             .across_bridges = path.across_bridges};
}

struct gpu_path gpu_path_over_mnnvl(const struct topo_view *from)
{
    struct gpu_path gpu_path = {.switched = true, .distance = PCI_SYS};
    if (from->gpu != TOPOLOGY_NONE) {
        const struct gpu *own = &from->topology->gpus[from->gpu];
        gpu_path.nvlink_gbps =
            round_rate((float)own->switch_links * own->nvlink_gbps, MAX_NVLINK_GBPS);
    }
    return gpu_path;
}

/* Root complexes pass peer traffic slowly or not at all, but AMD's do well for two GPUs. */
static enum p2p_level default_level(const struct topo_view *from)
{
    return from->topology->cpu == CPU_AMD && from->gpus <= 2 ? P2P_SYS : P2P_PXB;
}

/* CUDA does not say what carries peer access. Its guess is used where NVML has said nothing. */
static bool uses_nvlink(const struct topo_view *from, struct gpu_path gpu_path,
                        enum p2p_type offered)
{
    const bool known = from->gpu != TOPOLOGY_NONE && from->topology->gpus[from->gpu].links_known;
    const bool has_switch = known && from->topology->gpus[from->gpu].switch_links > 0;
    return gpu_path.nvlink_gbps > 0 || (offered == P2P_TYPE_NVLINK && (!known || has_switch));
}

enum p2p_type gpu_path_p2p_type(const struct topo_view *from, struct gpu_path gpu_path,
                                enum p2p_type offered)
{
    const int level = from->level == P2P_DEFAULT ? (int)default_level(from) : from->level;
    if (!p2p_type_is_peer_memory(offered))
        return offered;
    if (level == P2P_LOC)
        return P2P_TYPE_BEYOND_LEVEL;
    if (offered == P2P_TYPE_SAME_GPU)
        return offered;
    if (uses_nvlink(from, gpu_path, offered))
        return P2P_TYPE_NVLINK;
    if (level >= P2P_PIX && gpu_path.distance <= level - P2P_PIX + PCI_PIX)
        return P2P_TYPE_PCIE;
    return from->level == P2P_DEFAULT ? P2P_TYPE_TOO_FAR : P2P_TYPE_BEYOND_LEVEL;
}

static uint32_t min_known(uint32_t one, uint32_t other)
{
    return (one && other ? size_min : size_max)(one, other);
}

struct gpu_path gpu_path_worse(struct gpu_path one, struct gpu_path other)
{
    return (struct gpu_path){.nvlink_gbps = min_known(one.nvlink_gbps, other.nvlink_gbps),
                             .switched = one.switched | other.switched,
                             .pci_gbps = min_known(one.pci_gbps, other.pci_gbps),
                             .distance = size_max(one.distance, other.distance),
                             .across_bridges = one.across_bridges | other.across_bridges};
}
