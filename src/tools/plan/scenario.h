/* A job on servers that all have one topology, connected and costed by the engine's rules. */
#ifndef MUSTER_TOOLS_PLAN_SCENARIO_H
#define MUSTER_TOOLS_PLAN_SCENARIO_H

#include "engine/init/transport_notes.h"
#include "topology/topology.h"

enum { SCENARIO_MAX_HOSTS = PLAN_MAX_RANKS };

struct scenario_request {
    const struct topology *topology;
    int hosts;
    int gpus;           /* of each host, from its first; 0 for all */
    int fabric_hosts;   /* that share NVSwitches; 0 to ask the topology */
    double nic_gbyte_s; /* of every port, in GB/s; 0 to ask the topology */
    struct settings settings;
    struct local_settings local;
};

struct scenario {
    struct scenario_request request; /* with its zeros filled in */
    struct link_map link_map;        /* of the first island, and of the last if there are more */

    /* The cost model needs only the four counts, which may exceed those of a real job. */
    struct layout job_counts;

    uint64_t ports[TOPOLOGY_MAX_GPUS]; /* a bit for each port that the GPU sends by */
    struct network_facts network;
    struct methods methods;
    struct transport_notes notes;
};

/* The topology must outlive it. */
muster_status scenario_make(struct scenario **scenario, const struct scenario_request *request,
                            muster_error *error);
void scenario_free(struct scenario *scenario); /* accepts NULL */

#endif
