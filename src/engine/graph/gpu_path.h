/* How the topology decides between peer memory and shared memory. All are pure functions. */
#ifndef MUSTER_ENGINE_GRAPH_GPU_PATH_H
#define MUSTER_ENGINE_GRAPH_GPU_PATH_H

#include "topology/topology.h"
#include "transport/p2p/link_map.h"

/* One rank's view of its island. */
struct outlook {
    const struct topology *topology;
    int gpu;   /* its own, or TOPOLOGY_NONE */
    int gpus;  /* that the job uses on its host */
    int level; /* enum p2p_level */
};

/* To a GPU of the same host, or TOPOLOGY_NONE for one that the topology lacks. */
struct passage passage_to(const struct outlook *from, int gpu);

/* To a GPU of another host, through the NVSwitches that they share. */
struct passage passage_through_fabric(const struct outlook *from);

/* Takes what CUDA offers for a pair, and returns what the pair is to use. */
enum reach passage_reach(const struct outlook *from, struct passage passage, enum reach offered);

struct passage passage_worse(struct passage one, struct passage other);

#endif
