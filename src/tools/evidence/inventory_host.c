/* Reading the identity of this host and of its parts. Nothing here needs root. */
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "common/host.h"
#include "tools/evidence/inventory.h"
#include "topology/probe/probe.h"
#include "topology/probe/sysfs.h"

/* Firmware pads its texts with spaces. */
static json_t *file_json(const char *folder, const char *file)
{
    char text[NVML_TEXT_SIZE];
    size_t length = strlen(sysfs_line(text, sizeof text, "%s/%s", folder, file));
    while (length > 0 && text[length - 1] == ' ')
        text[--length] = '\0';
    return json_text_or_null(text);
}

static json_t *answer_json(nvml_result (*question)(nvml_device *, char *, unsigned),
                           nvml_device *gpu)
{
    char text[NVML_TEXT_SIZE] = "";
    return json_text_or_null(question(gpu, text, sizeof text) == NVML_OK ? text : NULL);
}

static json_t *shown_gpu_json(const struct nvml *nvml, const struct nvml_gpu *gpu)
{
    return json_pack("{s:o, s:o, s:o, s:o, s:o, s:o}", "bus", json_text_or_null(gpu->bus), "name",
                     answer_json(nvml->name, gpu->handle), "serial",
                     answer_json(nvml->serial, gpu->handle), "uuid",
                     answer_json(nvml->uuid, gpu->handle), "vbios",
                     answer_json(nvml->vbios, gpu->handle), "part_number",
                     answer_json(nvml->part_number, gpu->handle));
}

/* First the GPUs on the bus, whether or not the driver shows them, and then any other GPUs. */
static json_t *gpus_json(const struct topology *topology, const struct nvml *nvml)
{
    json_t *gpus = json_array();
    for (int i = 0; i < topology->gpu_count; i++)
        gpus = json_appended(gpus, json_pack("{s:s, s:n, s:n, s:n, s:n, s:n}", "bus",
                                             topology->devices[topology->gpus[i].device].bus,
                                             "name", "serial", "uuid", "vbios", "part_number"));
    unsigned count = 0;
    if (!nvml || nvml->count(&count) != NVML_OK)
        return gpus;
    for (unsigned i = 0; i < count && i < TOPOLOGY_MAX_GPUS; i++) {
        const struct nvml_gpu gpu = nvml_find_gpu(nvml, i);
        if (!gpu.handle)
            continue;
        const int place = topology_find_gpu(topology, gpu.bus);
        json_t *entry = shown_gpu_json(nvml, &gpu);
        gpus = place == TOPOLOGY_NONE
                   ? json_appended(gpus, entry)
                   : json_unless_failed(gpus, json_array_set_new(gpus, (size_t)place, entry));
    }
    return gpus;
}

/* The kernel shows a GUID, a board and a firmware only for an RDMA device. */
static json_t *nic_json(const char *root, const struct topology *topology,
                        const struct nic_port *port)
{
    const bool has_rdma = port->kind != PORT_ETHERNET;
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/sys/class/%s/%s", root, has_rdma ? "infiniband" : "net",
             port->name);
    return json_pack(
        "{s:o, s:s?, s:o, s:o, s:o, s:o, s:o}", "name",
        json_text(has_rdma ? phrase("%s:%d", port->name, port->number).text : port->name), "bus",
        port->device == TOPOLOGY_NONE ? NULL : topology->devices[port->device].bus, "guid",
        file_json(folder, "node_guid"), "mac", file_json(folder, "address"), "board",
        file_json(folder, "board_id"), "firmware", file_json(folder, "fw_ver"), "driver",
        file_json(folder, "device/driver/module/version"));
}

static json_t *host_json(const char *root, const struct topology *topology, const struct nvml *nvml)
{
    char name[HOST_NAME_SIZE], dmi[PATH_MAX], driver[NVML_TEXT_SIZE] = "";
    snprintf(dmi, sizeof dmi, "%s/sys/class/dmi/id", root);
    if (nvml)
        (void)nvml->driver_version(driver, sizeof driver);
    json_t *nics = json_array();
    for (int i = 0; i < topology->port_count; i++)
        nics = json_appended(nics, nic_json(root, topology, &topology->ports[i]));
    return json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:n, s:o, s:o}", "host",
                     json_text(host_name(name)), "vendor", file_json(dmi, "sys_vendor"), "model",
                     file_json(dmi, "product_name"), "serial", file_json(dmi, "product_serial"),
                     "bios", file_json(dmi, "bios_version"), "kernel",
                     file_json(root, "proc/sys/kernel/osrelease"), "driver",
                     *driver ? json_text(driver) : file_json(root, "sys/module/nvidia/version"),
                     "nccl", "gpus", gpus_json(topology, nvml), "nics", nics);
}

json_t *inventory_host_read(const char *root, const struct nvml *nvml)
{
    struct probe probe = {.topology = calloc(1, sizeof *probe.topology), .root = root};
    if (!probe.topology)
        return NULL;
    probe_cpus(&probe);
    probe_bus(&probe);
    probe_ports(&probe);
    builder_finish(probe.topology);
    const bool has_started = nvml && nvml->init() == NVML_OK;
    json_t *host = host_json(root, probe.topology, has_started ? nvml : NULL);
    if (has_started)
        (void)nvml->shutdown();
    free(probe.topology);
    return host;
}
