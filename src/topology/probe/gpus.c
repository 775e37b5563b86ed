/* What NVML knows of this machine's GPUs and their NVLinks. */
#include <stdlib.h>
#include <string.h>

#include "topology/gpu_model.h"
#include "topology/probe/nvml.h"
#include "topology/probe/probe.h"

struct nvml_probe {
    struct probe *probe;
    struct topology *topology;
    const struct nvml *nvml;
    struct nvml_gpu *shown[TOPOLOGY_MAX_DEVICES]; /* by device; NULL if NVML does not show it */
};

/* A sandbox may show a GPU through the driver, and not in sysfs. */
static void add_gpu(struct nvml_probe *ctx, struct nvml_gpu *found)
{
    struct topology *topology = ctx->topology;
    int device = probe_function(ctx->probe, found->bus);
    if (device == TOPOLOGY_NONE) {
        builder_caveat(topology,
                       "sysfs lacks some GPUs, so their place in the PCI tree is not known.");
        device = builder_device(topology, found->bus, TOPOLOGY_NONE,
                                probe_node(ctx->probe, TOPOLOGY_NONE));
    }
    if (device == TOPOLOGY_NONE || builder_gpu(topology, device) == TOPOLOGY_NONE) {
        probe_overflow(ctx->probe, "GPUs");
        return;
    }
    topology->devices[device].vendor = found->vendor;
    topology->devices[device].product = found->product;
    ctx->shown[device] = found;
}

static void describe(const struct nvml_probe *ctx, struct gpu *gpu)
{
    const struct nvml *nvml = ctx->nvml;
    nvml_device *handle = ctx->shown[gpu->device]->handle;
    char text[NVML_TEXT_SIZE];
    int major = 0, minor = 0;
    if (nvml->name(handle, text, sizeof text) == NVML_OK)
        builder_name(gpu->name, text);
    nvml_read_uuid(nvml, handle, gpu->uuid);
    if (nvml->capability(handle, &major, &minor) == NVML_OK)
        gpu->capability = 10 * major + minor;
}

static void set_fabric(const struct nvml_probe *ctx, const struct nvml_fabric *fabric,
                       struct gpu *gpu)
{
    if (fabric->state == NVML_FABRIC_NONE)
        return;
    if (fabric->state != NVML_FABRIC_COMPLETED || fabric->result != NVML_OK) {
        gpu->fabric_not_joined = true;
        builder_caveat(ctx->topology, "Some GPUs have not joined the NVLink fabric, so their "
                                      "NVLinks may carry nothing; see muster doctor.");
        return;
    }
    memcpy(gpu->fabric.cluster, fabric->cluster, sizeof fabric->cluster);
    if (fabric_id_is_set(&gpu->fabric))
        gpu->fabric.clique = fabric->clique;
}

/* NVSwitches are not on the host's bus in a virtual machine, or from Blackwell on. */
static void follow_link(const struct nvml_probe *ctx, nvml_device *handle, unsigned link,
                        struct gpu *gpu)
{
    unsigned type = NVML_REMOTE_SWITCH;
    const bool typed =
        ctx->nvml->nvlink_remote_type(handle, link, &type) == NVML_OK && type <= NVML_REMOTE_SWITCH;
    struct nvml_pci pci;
    char bus[BUS_ID_SIZE] = "";
    if ((!typed || type == NVML_REMOTE_GPU) &&
        ctx->nvml->nvlink_remote_pci(handle, link, &pci) == NVML_OK)
        nvml_bus_id(&pci, bus);
    const int peer = topology_find_gpu(ctx->topology, bus);
    if (peer != TOPOLOGY_NONE)
        gpu->peer_links[peer]++;
    else if (!typed || type == NVML_REMOTE_SWITCH)
        gpu->switch_links++;
    else if (type == NVML_REMOTE_GPU)
        gpu->peer_links[gpu - ctx->topology->gpus]++; /* for builder_drop_loops */
}

static void read_links(const struct nvml_probe *ctx, struct gpu *gpu)
{
    struct nvml_gpu *shown = ctx->shown[gpu->device];
    if (!shown->links_read)
        nvml_read_links(ctx->nvml, shown, false);
    if (shown->mig)
        builder_caveat(ctx->topology,
                       "Some GPUs are in MIG mode, in which they cannot use NVLink.");
    gpu->c2c_gbps = shown->c2c_gbps;
    if (gpu->c2c_gbps > 0) /* a guest's firmware may not name the CPU */
        ctx->topology->cpu = CPU_GRACE;
    set_fabric(ctx, &shown->fabric.fabric, gpu);

    gpu->links_known = !shown->links_failure;
    if (shown->links_failure)
        builder_caveat(ctx->topology, "NVML cannot tell the NVLinks of some GPUs: %s.",
                       nvml_result_text(shown->links_failure));
    if (shown->links_failure || shown->mig)
        return;
    for (unsigned link = 0; link < NVML_MAX_LINKS; link++)
        if (shown->links_up >> link & 1)
            follow_link(ctx, shown->handle, link, gpu);
    gpu->links_counted = !gpu->peer_links[gpu - ctx->topology->gpus];
}

/* Only behind NVSwitches does one GPU tell how the others are linked. */
static void read_all_links(const struct nvml_probe *ctx)
{
    struct topology *topology = ctx->topology;
    const int only = topology_find_gpu(topology, ctx->probe->only_gpu);
    struct gpu *first =
        only != TOPOLOGY_NONE && !topology->gpus[only].hidden ? &topology->gpus[only] : NULL;
    if (first)
        read_links(ctx, first);
    for (struct gpu *gpu = topology->gpus; gpu < topology->gpus + topology->gpu_count; gpu++) {
        if (first && first->switch_links &&
            topology->devices[gpu->device].product == topology->devices[first->device].product) {
            gpu->links_known = first->links_known;
            gpu->switch_links = first->switch_links;
            gpu->c2c_gbps = first->c2c_gbps;
            gpu->fabric = first->fabric;
        } else if (gpu != first && !gpu->hidden) {
            read_links(ctx, gpu);
        }
    }
    builder_drop_loops(topology);
}

/* NVIDIA's driver refuses GeForce cards peer access over PCIe, but a patched driver allows it. */
static void read_peer_access(const struct nvml_probe *ctx, int index)
{
    struct topology *topology = ctx->topology;
    struct gpu *gpu = &topology->gpus[index];
    for (int peer = 0; peer < topology->gpu_count && !topology_has_peer_access(topology, index);
         peer++) {
        unsigned status = NVML_P2P_OK;
        if (peer == index || gpu->hidden || topology->gpus[peer].hidden || gpu->peer_links[peer])
            continue;
        gpu->peer_access_granted =
            ctx->nvml->p2p_status(ctx->shown[gpu->device]->handle,
                                  ctx->shown[topology->gpus[peer].device]->handle, NVML_P2P_WRITE,
                                  &status) == NVML_OK &&
            status == NVML_P2P_OK;
    }
}

nvml_result probe_gpus(struct probe *probe, const struct nvml *nvml)
{
    struct topology *topology = probe->topology;
    struct nvml_probe ctx = {.probe = probe, .topology = topology, .nvml = nvml};
    struct nvml_gpu found[TOPOLOGY_MAX_GPUS];
    unsigned count = 0;
    const nvml_result result = nvml->count(&count);
    if (count > TOPOLOGY_MAX_GPUS)
        probe_overflow(probe, "GPUs");
    for (unsigned i = 0; result == NVML_OK && i < count && i < TOPOLOGY_MAX_GPUS; i++) {
        probe_step(probe, "asking NVML about GPU %u", i);
        found[i] = nvml_find_gpu(nvml, i);
        if (probe->observer && probe->observer->gpu) {
            if (found[i].handle)
                nvml_read_links(nvml, &found[i], true);
            probe->observer->gpu(probe->context, nvml, &found[i]);
        }
        if (*found[i].bus)
            add_gpu(&ctx, &found[i]);
    }
    probe_step(probe, "finding the topology");
    int hidden = 0;
    for (struct gpu *gpu = topology->gpus; gpu < topology->gpus + topology->gpu_count; gpu++) {
        gpu->hidden = !ctx.shown[gpu->device];
        hidden += gpu->hidden;
        if (!gpu->hidden)
            describe(&ctx, gpu);
    }
    if (hidden)
        builder_caveat(topology,
                       "The driver does not show %d of the %d GPUs on the bus: a container or a "
                       "job's limits hide them, or they have failed.",
                       hidden, topology->gpu_count);
    read_all_links(&ctx);
    for (int i = 0; i < topology->gpu_count; i++)
        read_peer_access(&ctx, i);
    return result;
}
