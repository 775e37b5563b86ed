/* Finding out about this machine. */
#include "topology/probe/probe.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/error.h"

/* Where NVIDIA's daemon describes a virtual machine to NCCL. */
#define DEFAULT_OVERLAY "/var/run/nvidia-topologyd/virtualTopology.xml"

void probe_overflow(struct probe *probe, const char *things)
{
    builder_caveat(probe->topology, "There are more %s than Muster can hold; some are left out.",
                   things);
}

static muster_status apply_overlay(const struct probe *probe, muster_error *error)
{
    const char *named = probe->options->overlay;
    if (named && *named) {
        muster_error why;
        const muster_status status = topology_overlay(probe->topology, named, &why);
        return status == MUSTER_OK ? status : FAIL(error, status, "NCCL_TOPO_FILE: %s", why.text);
    }
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s" DEFAULT_OVERLAY, probe->root);
    return access(path, F_OK) == 0 ? topology_overlay(probe->topology, path, error) : MUSTER_OK;
}

muster_status topology_probe(struct topology **topology, const struct probe_options *options,
                             muster_error *error)
{
    struct probe probe = {.topology = calloc(1, sizeof **topology),
                          .options = options,
                          .root = options->root ? options->root : ""};
    *topology = NULL;
    if (!probe.topology)
        return FAIL_MEMORY(error, "no memory for the topology");
    probe_cpus(&probe);
    probe_ports(&probe);
    probe_bus(&probe);
    probe_gpus(&probe);
    builder_finish(probe.topology);

    const muster_status status = apply_overlay(&probe, error);
    if (status == MUSTER_OK)
        *topology = probe.topology;
    else
        free(probe.topology);
    return status;
}
