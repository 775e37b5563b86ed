/* The steps of finding out about this machine, in their order. */
#ifndef MUSTER_TOPOLOGY_PROBE_PROBE_H
#define MUSTER_TOPOLOGY_PROBE_PROBE_H

#include "topology/builder.h"
#include "topology/sources.h"

struct probe {
    struct topology *topology;
    const struct probe_options *options;
    const char *root; /* never NULL */

    /* All of the kernel's. The topology gets those with cores of their own, or with a device. */
    int node_count;
    struct numa_node nodes[TOPOLOGY_MAX_NODES];
};

void probe_cpus(struct probe *probe);
void probe_ports(struct probe *probe);
void probe_bus(struct probe *probe);
void probe_gpus(struct probe *probe);

/* An index into the topology's nodes, for the kernel's number or -1. */
int probe_node(struct probe *probe, long id);

/* Adds a PCI function and the switches above it. TOPOLOGY_NONE if sysfs lacks it. */
int probe_function(struct probe *probe, const char *bus);

/* Says in a caveat that there are more `things` than fit. */
void probe_overflow(struct probe *probe, const char *things);

#endif
