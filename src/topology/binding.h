/* Keeping a rank's threads and host memory near its GPU. */
#ifndef MUSTER_TOPOLOGY_BINDING_H
#define MUSTER_TOPOLOGY_BINDING_H

#include "topology/topology.h"

/* All zeros leaves a thread as it is. */
struct binding {
    bool has_cores, has_node;
    bool cores_forbidden; /* the launcher allows none of the GPU's cores */
    int node;             /* the kernel's number */
    struct core_set cores;
};

/* The cores that this thread may use. */
struct core_set binding_allowed(void);

/* Pure. Never beyond `allowed`, unless that is NULL. */
struct binding binding_for(const struct topology *topology, int gpu,
                           const struct core_set *allowed);

/* For this thread, and those that it starts. Memory prefers the node, but may spill. */
muster_status binding_apply(const struct binding *binding, muster_error *error);

#endif
