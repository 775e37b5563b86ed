/*
 * Finding the GPUs whose NVLinks are down. Such a GPU passes every pattern test, and is only slow,
 * so it is compared with other GPUs of its model. These functions are pure.
 */
#ifndef MUSTER_ENGINE_GRAPH_NVLINK_HEALTH_H
#define MUSTER_ENGINE_GRAPH_NVLINK_HEALTH_H

#include "common/run_fact/fact_list.h"
#include "topology/topology.h"

/* What a rank tells the others about its GPU's NVLinks. All zeros if they cannot be compared. */
struct nvlink_health {
    uint16_t product;
    uint8_t up;
    uint8_t expected; /* by its own host alone; 0 if that says nothing */
    bool comparable;
    bool switched;
    bool uniform_mesh; /* its host's GPUs of this model should have equally many links */
    bool fabric_not_joined;
};

struct peer_info;
struct link_map;

/* `gpu` may be TOPOLOGY_NONE. */
struct nvlink_health nvlink_health_of(const struct topology *topology, int gpu);

/*
 * Returns a sentence that names the faulty GPUs, which may be empty, and adds a fact for each rank
 * on such a GPU. The link map must have an island for each host. Pairs that have lost peer memory
 * through these GPUs get that reason in it.
 */
muster_error nvlink_health_check(const struct peer_info *peers, struct link_map *map,
                                 struct fact_list *facts);

/* Marks the pairs that have NVLink but use host memory unasked. Such pairs degrade the run. */
void nvlink_health_mark_unused(const struct peer_info *peers, struct link_map *map);

#endif
