/* The topology of a rank's host, and the binding of the rank's threads near its GPU. */
#ifndef MUSTER_ENGINE_INIT_HOST_TOPOLOGY_H
#define MUSTER_ENGINE_INIT_HOST_TOPOLOGY_H

#include "common/log.h"
#include "topology/binding.h"

struct host_topology {
    const struct topology *given; /* NULL to probe the host */
    struct topology *topology;    /* from malloc; NULL in host memory */
    int gpu;                      /* the rank's index into its GPUs, or TOPOLOGY_NONE */
    struct binding binding;
    muster_error warning; /* the first one; empty for none */
};

/*
 * Binds the calling thread, and so the threads that it starts. `bus_id` is NULL in host memory. A
 * rank that `may_dump` writes NCCL_TOPO_DUMP_FILE if it probes the host.
 */
muster_status host_topology_init(struct host_topology *host, const char *bus_id, bool may_dump,
                                 const struct local_settings *local, const struct log *log,
                                 muster_error *error);

#endif
