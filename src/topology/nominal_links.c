/* Giving a server's GPUs the NVLinks of their models, where the real ones are unknown or faulty. */

#include "common/error.h"
#include "common/sizes.h"
#include "topology/builder.h"
#include "topology/gpu_model.h"
#include "topology/sources.h"

enum { SMALL_BOARD = 4, CUBE_MESH = 8, GRACE_C2C_GBPS = 450 };

static bool has_direct_links(const struct topology *topology)
{
    for (int i = 0; i < topology->gpu_count; i++)
        if (gpu_link_count(&topology->gpus[i]) > topology->gpus[i].switch_links)
            return true;
    return false;
}

/* A guest sees no NVSwitch on its bus, so the links or the fabric state of any one GPU decide. */
static bool shows_switches(const struct topology *topology)
{
    for (int i = 0; i < topology->gpu_count; i++)
        if (topology->gpus[i].switch_links || topology->gpus[i].fabric_not_joined)
            return true;
    for (int i = 0; i < topology->device_count; i++)
        if (topology->devices[i].kind == PCI_KIND_NVSWITCH)
            return true;
    return false;
}

/* Where the model's links lead in this server. Never NVLINK_BOARD. */
static enum nvlink_wiring wiring_in(const struct topology *topology, const struct gpu_model *model)
{
    if (model->wiring == NVLINK_NONE || model->wiring == NVLINK_BRIDGE)
        return model->wiring;
    if (shows_switches(topology))
        return NVLINK_SWITCH;
    if (has_direct_links(topology))
        return NVLINK_MESH;
    if (model->wiring == NVLINK_BOARD)
        return topology->gpu_count == SMALL_BOARD ? NVLINK_MESH : NVLINK_SWITCH;
    return model->wiring;
}

/* Returns how the GPU is linked, in words. */
static const char *set_nominal_links(struct topology *topology, int index,
                                     const struct gpu_model *model, enum nvlink_wiring wiring)
{
    struct gpu *gpu = &topology->gpus[index];
    if (!gpu->name[0])
        builder_name(gpu->name, model->name);
    gpu->capability = model->capability;
    gpu->nvlink_gbps = gpu_model_nvlink_gbps(model->capability);
    gpu->links_known = true;
    if (model->on_grace && gpu->c2c_gbps == 0) {
        topology->cpu = CPU_GRACE;
        gpu->c2c_gbps = (float)GRACE_C2C_GBPS;
    }
    if (wiring == NVLINK_NONE || wiring == NVLINK_BRIDGE)
        return "without NVLinks";
    if (wiring == NVLINK_SWITCH) {
        gpu->switch_links = model->nvlinks;
        return "with all NVLinks up, to NVSwitches";
    }

    /* Some modules come in pairs. Any other small mesh is a board of four, or a part of one. */
    const int peers =
        topology->gpu_count == 2 && model->wiring == NVLINK_MESH ? 1 : SMALL_BOARD - 1;
    for (int peer = 0; peer < topology->gpu_count; peer++)
        if (peer != index)
            gpu->peer_links[peer] =
                (uint8_t)size_max(gpu->peer_links[peer], model->nvlinks / peers);
    return "with all NVLinks up, in a full mesh";
}

muster_status topology_assume_gpu_model(struct topology *topology, const char *name,
                                        muster_error *error)
{
    const struct gpu_model *named = NULL;
    if (name)
        TRY(gpu_model_parse(name, &named, error));
    for (int i = 0; i < topology->gpu_count; i++) {
        const struct gpu_model *model = named ? named : topology_gpu_model(topology, i);
        if (topology->gpus[i].links_known || !model)
            continue;
        if (model != topology_gpu_model(topology, i)) {
            topology->devices[topology->gpus[i].device].product = model->products[0];
            builder_name(topology->gpus[i].name, model->name);
        }
        const enum nvlink_wiring wiring = wiring_in(topology, model);
        if (wiring != NVLINK_MESH || topology->gpu_count <= SMALL_BOARD)
            builder_caveat(topology, "GPUs whose NVLinks are not known are taken to be %s, %s.",
                           model->name, set_nominal_links(topology, i, model, wiring));
        else if (named)
            return FAIL(
                error, MUSTER_INVALID,
                "%d %s GPUs form a partial mesh, whose wiring cannot be assumed; use a file "
                "from NCCL_TOPO_DUMP_FILE",
                topology->gpu_count, model->name);
    }
    return MUSTER_OK;
}

/* A hidden GPU tells nothing of its links, but its peers do. */
static void take_links_from_both_ends(struct topology *topology)
{
    struct gpu *gpus = topology->gpus;
    for (int a = 0; a < topology->gpu_count; a++)
        for (int b = 0; b < topology->gpu_count; b++)
            gpus[a].peer_links[b] = (uint8_t)size_max(gpus[a].peer_links[b], gpus[b].peer_links[a]);
}

/* Bridges are optional, but a card that has one shares all its links among its bridged peers. */
static void complete_bridges(struct gpu *gpu, int nvlinks)
{
    int peers = 0;
    for (int peer = 0; peer < TOPOLOGY_MAX_GPUS; peer++)
        peers += gpu->peer_links[peer] > 0;
    for (int peer = 0; peers && peer < TOPOLOGY_MAX_GPUS; peer++)
        if (gpu->peer_links[peer])
            gpu->peer_links[peer] = (uint8_t)size_max(gpu->peer_links[peer],
                                                      nvlinks / (peers == 1 ? 1 : SMALL_BOARD - 1));
}

/* A whole cube mesh has no spare links, so a dead link joins two GPUs that each lack one. */
static void complete_cube_mesh(struct gpu *gpus, int index, int nvlinks)
{
    for (int peer = index + 1; peer < CUBE_MESH; peer++) {
        while (gpu_link_count(&gpus[index]) < nvlinks && gpu_link_count(&gpus[peer]) < nvlinks &&
               gpus[index].peer_links[peer] < 2) {
            gpus[index].peer_links[peer]++;
            gpus[peer].peer_links[index]++;
        }
    }
}

/* False if its healthy links are not known. */
static bool restore_gpu(struct topology *topology, int index)
{
    struct gpu *gpu = &topology->gpus[index];
    const struct gpu_model *model = topology_gpu_model(topology, index);
    if (!model)
        return gpu->links_known && !gpu_link_count(gpu);
    const enum nvlink_wiring wiring = wiring_in(topology, model);

    /* A V100's pairs differ in their numbers of links, in a way that only the server tells. */
    if (wiring == NVLINK_MESH && model->wiring == NVLINK_MESH && !model->on_grace) {
        gpu->links_known |= gpu_link_count(gpu) > 0;
        if (topology->gpu_count == CUBE_MESH && gpu_link_count(gpu))
            complete_cube_mesh(topology->gpus, index, model->nvlinks);
        return gpu_link_count(gpu) > 0 || topology->gpu_count == 1;
    }
    set_nominal_links(topology, index, model, wiring);
    if (wiring == NVLINK_BRIDGE)
        complete_bridges(gpu, model->nvlinks);
    return true;
}

bool topology_restore_nominal_links(struct topology *topology)
{
    struct fabric_id fabric = {0};
    bool known = true;
    take_links_from_both_ends(topology);
    for (int i = 0; i < topology->gpu_count; i++) {
        known &= restore_gpu(topology, i);
        if (!fabric_id_is_set(&fabric))
            fabric = topology->gpus[i].fabric;
    }
    for (struct gpu *gpu = topology->gpus; gpu < topology->gpus + topology->gpu_count; gpu++) {
        gpu->hidden = gpu->fabric_not_joined = false;
        gpu->fabric = fabric;
    }
    return known;
}
