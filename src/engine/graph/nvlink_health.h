/*
 * Finding the GPUs whose NVLinks are down. Such a GPU passes every pattern test, and is only slow,
 * so it is measured against its like. All are pure functions.
 */
#ifndef MUSTER_ENGINE_GRAPH_NVLINK_HEALTH_H
#define MUSTER_ENGINE_GRAPH_NVLINK_HEALTH_H

#include "common/run_fact/fact_list.h"
#include "topology/topology.h"

/* What a rank tells the others about its GPU's NVLinks. Zeros where they cannot be judged. */
struct nvlink_health {
    uint16_t product;
    uint8_t up;
    uint8_t expected; /* by its own host alone; 0 if that says nothing */
    bool comparable;
    bool switched;
    bool uniform_mesh; /* like GPUs of its host should have equally many */
    bool fabric_not_joined;
};

struct peer_info;
struct link_map;

/* `gpu` may be TOPOLOGY_NONE. */
struct nvlink_health nvlink_health_of(const struct topology *topology, int gpu);

/*
 * Returns a sentence that names the faulty GPUs, or an empty one, and adds a fallback to `records`
 * for each rank on such a GPU. In a wiring with an island for each host, it also gives the true
 * reason to the pairs that have lost peer memory through them.
 */
muster_error nvlink_health_check(const struct peer_info *peers, struct link_map *link_map,
                                 struct fact_list *facts);

/*
 * In the same wiring, marks the pairs that have NVLink and must go through host memory all the
 * same, unless a setting asked for that. Such pairs degrade the run.
 */
void nvlink_health_mark_unused(const struct peer_info *peers, struct link_map *link_map);

#endif
