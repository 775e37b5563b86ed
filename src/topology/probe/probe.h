/*
 * The one probe of this machine's hardware. topology_probe runs its steps in order. `muster doctor`
 * runs the same steps under a deadline, and reads the health of each part that they find.
 */
#ifndef MUSTER_TOPOLOGY_PROBE_PROBE_H
#define MUSTER_TOPOLOGY_PROBE_PROBE_H

#include "topology/builder.h"
#include "topology/probe/nvml.h"

/* Callbacks for each part that the probe finds. Only `step` is required. */
struct probe_observer {
    /* What the probe reads next, as words that follow "while". */
    void (*step)(void *context, const char *text);

    /* In the order of the topology's devices. With an observer, RDMA cards without ports count. */
    void (*pci_device)(void *context, const struct pci_device *device);

    /* Also for ports that the topology leaves out. `folder` is the RDMA device's in sysfs. */
    void (*rdma_port)(void *context, const struct nic_port *port, const char *folder);

    /* In NVML's order, also for GPUs that have failed. Their links have been read. */
    void (*gpu)(void *context, const struct nvml *nvml, const struct nvml_gpu *gpu);
};

/* Start from zeros, with the first group set. */
struct probe {
    struct topology *topology;
    const char *root;                      /* as in struct probe_options, but never NULL */
    const char *only_gpu;                  /* as in struct probe_options */
    const struct probe_observer *observer; /* may be NULL */
    void *context;

    /* All of the kernel's nodes. The topology gets the nodes that have cores or a device. */
    int node_count;
    struct numa_node nodes[TOPOLOGY_MAX_NODES];
};

/* ---- The steps, in their order */

void probe_cpus(struct probe *probe);
void probe_bus(struct probe *probe);
void probe_ports(struct probe *probe);

/* NVML must have been started. Returns its answer to the count of GPUs. */
nvml_result probe_gpus(struct probe *probe, const struct nvml *nvml);

/* `overlay` is as in struct probe_options. A failure may leave the topology half changed. */
muster_status probe_finish(struct probe *probe, const char *overlay, muster_error *error);

/* ---- For the steps */

/* Tells the observer, if there is one, what is read next. */
void probe_step(const struct probe *probe, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* An index into the topology's nodes, for the kernel's number or -1. */
int probe_node(struct probe *probe, long id);

/* Adds a PCI function and the switches above it. TOPOLOGY_NONE if sysfs lacks it. */
int probe_function(struct probe *probe, const char *bus);

/* Says in a caveat that there are more `things` than fit. */
void probe_overflow(struct probe *probe, const char *things);

#endif
