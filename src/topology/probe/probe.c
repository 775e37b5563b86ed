/* Runs the steps of the probe, and applies NCCL_TOPO_FILE to the result. */
#include "topology/probe/probe.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/error.h"
#include "common/format.h"
#include "topology/sources.h"

/* Where NVIDIA's daemon describes a virtual machine to NCCL. */
#define DEFAULT_OVERLAY "/var/run/nvidia-topologyd/virtualTopology.xml"

void probe_overflow(struct probe *probe, const char *things)
{
    builder_caveat(probe->topology, "There are more %s than Muster can hold; some are left out.",
                   things);
}

void probe_step(const struct probe *probe, const char *format, ...)
{
    char text[128];
    if (!probe->observer)
        return;
    FORMAT_INTO(text, format);
    probe->observer->step(probe->context, text);
}

muster_status probe_finish(struct probe *probe, const char *overlay, muster_error *error)
{
    builder_finish(probe->topology);
    if (overlay && *overlay) {
        muster_error why;
        const muster_status status = topology_overlay(probe->topology, overlay, &why);
        return status == MUSTER_OK ? status : FAIL(error, status, "NCCL_TOPO_FILE: %s", why.text);
    }
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s" DEFAULT_OVERLAY, probe->root);
    return access(path, F_OK) == 0 ? topology_overlay(probe->topology, path, error) : MUSTER_OK;
}

/* `nvml` may be NULL. */
static void probe_with_nvml(struct probe *probe, const struct nvml *nvml)
{
    struct nvml loaded;
    muster_error why = {NVML_LIBRARY " cannot be loaded"};
    if (!nvml && nvml_load(&loaded, NVML_LIBRARY, NULL) == MUSTER_OK)
        nvml = &loaded;
    if (nvml) {
        const nvml_result result = nvml->init();
        if (result == NVML_OK) {
            probe_gpus(probe, nvml);
            nvml->shutdown();
            return;
        }
        error_format(&why, "NVML does not start: %s", nvml_result_text(result));
    }
    if (probe->topology->gpu_count)
        builder_caveat(probe->topology, "The GPUs' NVLinks are not known, because %s.", why.text);
}

muster_status topology_probe(struct topology **topology, const struct probe_options *options,
                             muster_error *error)
{
    struct probe probe = {.topology = calloc(1, sizeof **topology),
                          .only_gpu = options->only_gpu,
                          .root = options->root ? options->root : ""};
    *topology = NULL;
    if (!probe.topology)
        return FAIL_MEMORY(error, "no memory for the topology");
    probe_cpus(&probe);
    probe_bus(&probe);
    probe_ports(&probe);
    probe_with_nvml(&probe, options->nvml);

    const muster_status status = probe_finish(&probe, options->overlay, error);
    if (status == MUSTER_OK)
        *topology = probe.topology;
    else
        free(probe.topology);
    return status;
}
