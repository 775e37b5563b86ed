/* The table of GPUs, and assuming what it says where a server's links are not known. */
#include "topology/models.h"

#include <ctype.h>
#include <string.h>

#include "common/error.h"
#include "common/sizes.h"
#include "topology/builder.h"
#include "topology/sources.h"

enum { SMALL_BOARD = 4, GRACE_C2C_GBPS = 450 };

static const struct gpu_model models[] = {
    {"V100", {0x1db1, 0x1db5}, 70, 6, NVLINK_MESH, false},
    {"A100", {0x20b0, 0x20b2, 0x20b3}, 80, 12, NVLINK_BOARD, false},
    {"A100 PCIe", {0x20b1, 0x20b5, 0x20f1}, 80, 12, NVLINK_BRIDGE, false},
    {"A800", {0x20bd, 0x20f3}, 80, 8, NVLINK_BOARD, false},
    {"A800 PCIe", {0x20f5, 0x20f6}, 80, 8, NVLINK_BRIDGE, false},
    {"A10", {0x2236, 0x2237}, 86, 0, NVLINK_NONE, false},
    {"A40", {0x2235}, 86, 4, NVLINK_BRIDGE, false},
    {"RTX A6000", {0x2230}, 86, 4, NVLINK_BRIDGE, false},
    {"L4", {0x27b8}, 89, 0, NVLINK_NONE, false},
    {"L40", {0x26b5}, 89, 0, NVLINK_NONE, false},
    {"L40S", {0x26b9}, 89, 0, NVLINK_NONE, false},
    {"H100", {0x2330, 0x2339}, 90, 18, NVLINK_BOARD, false},
    {"H100 PCIe", {0x2331}, 90, 12, NVLINK_BRIDGE, false},
    {"H100 NVL", {0x2321}, 90, 12, NVLINK_BRIDGE, false},
    {"H800", {0x2324}, 90, 8, NVLINK_BOARD, false},
    {"H20", {0x2329, 0x232c}, 90, 18, NVLINK_BOARD, false},
    {"H200", {0x2335}, 90, 18, NVLINK_BOARD, false},
    {"H200 NVL", {0x233b}, 90, 18, NVLINK_BRIDGE, false},
    {"GH200", {0x2342, 0x2348}, 90, 18, NVLINK_MESH, true},
    {"B200", {0x2901}, 100, 18, NVLINK_SWITCH, false},
    {"GB200", {0x2941}, 100, 18, NVLINK_SWITCH, true},
    {"B300", {0x3182}, 103, 18, NVLINK_SWITCH, false},
    {"GB300", {0x31c2}, 103, 18, NVLINK_SWITCH, true},
    {"RTX PRO 6000", {0x2bb1, 0x2bb4, 0x2bb5}, 120, 0, NVLINK_NONE, false},
};

const struct gpu_model *gpu_model_of(uint16_t product)
{
    for (size_t i = 0; product && i < COUNT_OF(models); i++)
        for (size_t j = 0; j < COUNT_OF(models[i].products); j++)
            if (models[i].products[j] == product)
                return &models[i];
    return NULL;
}

static bool spelled_alike(const char *a, const char *b)
{
    for (;; a++, b++) {
        a += strspn(a, " -_");
        b += strspn(b, " -_");
        if (!*a || tolower((unsigned char)*a) != tolower((unsigned char)*b))
            return *a == *b;
    }
}

/* Case, spaces, - and _ do not matter. */
static const struct gpu_model *gpu_model_named(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(models); i++)
        if (spelled_alike(models[i].name, name))
            return &models[i];
    return NULL;
}

float nominal_nvlink_gbps(int capability)
{
    if (capability == 86)
        return 14.0625F;
    return capability >= 100 ? 50.0F : capability >= 70 ? 25.0F : capability >= 60 ? 20.0F : 0.0F;
}

static muster_status refuse_name(const char *name, muster_error *error)
{
    muster_error known = {""};
    for (size_t i = 0; i < COUNT_OF(models); i++)
        error_format(&known, "%s%s%s", known.text, i ? ", " : "", models[i].name);
    return FAIL(error, MUSTER_INVALID, "there is no GPU model '%.40s'; choose from %s", name,
                known.text);
}

/* Returns how it is linked. */
static const char *assume(struct topology *topology, int index, const struct gpu_model *model)
{
    struct gpu *gpu = &topology->gpus[index];
    if (!gpu->name[0])
        builder_name(gpu->name, model->name);
    gpu->capability = model->capability;
    gpu->nvlink_gbps = nominal_nvlink_gbps(model->capability);
    gpu->links_known = true;
    if (model->on_grace && gpu->c2c_gbps == 0) {
        topology->cpu = CPU_GRACE;
        gpu->c2c_gbps = (float)GRACE_C2C_GBPS;
    }
    if (model->wiring == NVLINK_NONE || model->wiring == NVLINK_BRIDGE)
        return "without NVLinks";
    if (model->wiring == NVLINK_SWITCH ||
        (model->wiring == NVLINK_BOARD && topology->gpu_count != SMALL_BOARD)) {
        gpu->switch_links = model->nvlinks;
        return "with all NVLinks up, to NVSwitches";
    }
    for (int peer = 0; peer < topology->gpu_count; peer++)
        if (peer != index)
            gpu->peer_links[peer] = (uint8_t)(model->nvlinks / (topology->gpu_count - 1));
    return "with all NVLinks up, in a full mesh";
}

static bool is_partial_mesh(const struct topology *topology, const struct gpu_model *model)
{
    return model->wiring == NVLINK_MESH && topology->gpu_count > SMALL_BOARD;
}

muster_status topology_assume_gpus(struct topology *topology, const char *name, muster_error *error)
{
    const struct gpu_model *named = name ? gpu_model_named(name) : NULL;
    if (name && !named)
        return refuse_name(name, error);
    for (int i = 0; i < topology->gpu_count; i++) {
        const struct gpu_model *model =
            named ? named : gpu_model_of(topology->devices[topology->gpus[i].device].product);
        if (topology->gpus[i].links_known || !model || (!named && is_partial_mesh(topology, model)))
            continue;
        if (is_partial_mesh(topology, model))
            return FAIL(
                error, MUSTER_INVALID,
                "%d %s GPUs form a partial mesh, whose wiring cannot be assumed; use a file "
                "from NCCL_TOPO_DUMP_FILE",
                topology->gpu_count, model->name);
        const char *linked = assume(topology, i, model);
        builder_caveat(topology, "GPUs whose NVLinks are not known are taken to be %s, %s.",
                       model->name, linked);
    }
    return MUSTER_OK;
}
