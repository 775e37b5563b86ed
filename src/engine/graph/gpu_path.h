/* How the topology decides between peer memory and shared memory. These functions are pure. */
#ifndef MUSTER_ENGINE_GRAPH_GPU_PATH_H
#define MUSTER_ENGINE_GRAPH_GPU_PATH_H

#include "topology/topology.h"
#include "transport/p2p/link_map.h"

/* One rank's view of its island. */
struct topo_view {
    const struct topology *topology;
    int gpu;   /* its own, or TOPOLOGY_NONE */
    int gpus;  /* that the job uses on its host */
    int level; /* enum p2p_level */
};

/* The path to a GPU of the same host. `gpu` is TOPOLOGY_NONE if the topology lacks it. */
struct gpu_path gpu_path_to(const struct topo_view *from, int gpu);

/* The path to a GPU of another host, through the NVSwitches that the hosts share. */
struct gpu_path gpu_path_over_mnnvl(const struct topo_view *from);

/* Takes what CUDA offers for a pair, and returns what the pair is to use. */
enum p2p_type gpu_path_p2p_type(const struct topo_view *from, struct gpu_path gpu_path,
                                enum p2p_type offered);

struct gpu_path gpu_path_worse(struct gpu_path one, struct gpu_path other);

#endif
