/* Getting a topology from this machine or a file, and writing it. Free a topology with free(). */
#ifndef MUSTER_TOPOLOGY_SOURCES_H
#define MUSTER_TOPOLOGY_SOURCES_H

#include <stdio.h>

#include "topology/topology.h"

struct nvml;

struct probe_options {
    const char *root;        /* goes before /sys and /proc; NULL for this machine */
    const struct nvml *nvml; /* NULL loads the driver's, if there is one */

    /* A bus id. Asking about NVLinks is slow, so other GPUs are then taken to be linked alike. */
    const char *only_gpu;

    /* NCCL's XML, which places the devices that are found. NULL or empty takes NCCL's default. */
    const char *overlay;
};

/* What cannot be read becomes a caveat. A bad overlay is MUSTER_INVALID. */
muster_status topology_probe(struct topology **topology, const struct probe_options *options,
                             muster_error *error);

/* Another server, from NCCL's XML alone. */
muster_status topology_read(struct topology **topology, const char *path, muster_error *error);

/* The same from memory. `name` is for messages. */
muster_status topology_parse(struct topology **topology, const char *name, const char *bytes,
                             size_t size, muster_error *error);

/* As XML that NCCL reads too. A failure to write leaves an existing file as it was. */
void topology_print(const struct topology *topology, FILE *file);
muster_status topology_write(const struct topology *topology, const char *path,
                             muster_error *error);

/*
 * Gives GPUs whose NVLinks are not known the nominal NVLinks of a model, such as "H100", and adds a
 * caveat. NULL takes the model from their PCI ids, and changes nothing where those do not tell.
 */
muster_status topology_assume_gpu_model(struct topology *topology, const char *name,
                                        muster_error *error);

/*
 * Gives the GPUs the NVLinks that they have when all is healthy, so that a fault cannot lower an
 * estimate. Hidden GPUs are shown, and all are in one fabric. A GPU that has left the bus is not
 * added. Returns false if the healthy links of some GPU are not known. It is pure.
 */
bool topology_restore_nominal_links(struct topology *topology);

#endif
