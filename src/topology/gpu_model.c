/* The table of GPU models, and finding a GPU in it. */
#include "topology/gpu_model.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "common/error.h"
#include "common/sizes.h"

static const struct gpu_model models[] = {
    {"V100", {0x1db1, 0x1db5}, 70, 6, .wiring = NVLINK_MESH},
    {"A100", {0x20b0, 0x20b2, 0x20b3}, 80, 12, .wiring = NVLINK_BOARD},
    {"A100 PCIe", {0x20b1, 0x20b5, 0x20f1}, 80, 12, .wiring = NVLINK_BRIDGE},
    {"A800", {0x20bd, 0x20f3}, 80, 8, .wiring = NVLINK_BOARD},
    {"A800 PCIe", {0x20f5, 0x20f6}, 80, 8, NVLINK_BRIDGE, .variant = "A800 Active"},
    {"A30", {0x20b7}, 80, 4, .wiring = NVLINK_BRIDGE},
    {"A10", {0x2236, 0x2237}, 86, 0, NVLINK_NONE, .variant = "A10G"},
    {"A40", {0x2235}, 86, 4, .wiring = NVLINK_BRIDGE},
    {"RTX A6000", {0x2230}, 86, 4, .wiring = NVLINK_BRIDGE},
    {"RTX 3090", {0x2203, 0x2204}, 86, 4, NVLINK_BRIDGE, .geforce = true, .variant = "RTX 3090 Ti"},
    {"L4", {0x27b8}, 89, 0, .wiring = NVLINK_NONE},
    {"L40", {0x26b5}, 89, 0, .wiring = NVLINK_NONE},
    {"L40S", {0x26b9}, 89, 0, .wiring = NVLINK_NONE},
    {"RTX 4090", {0x2684, 0x2685}, 89, 0, NVLINK_NONE, .geforce = true, .variant = "RTX 4090 D"},
    {"H100", {0x2330, 0x2339}, 90, 18, .wiring = NVLINK_BOARD},
    {"H100 PCIe", {0x2331}, 90, 12, .wiring = NVLINK_BRIDGE},
    {"H100 NVL", {0x2321}, 90, 12, .wiring = NVLINK_BRIDGE},
    {"H800", {0x2324}, 90, 8, .wiring = NVLINK_BOARD},
    {"H800 PCIe", {0x2322}, 90, 8, .wiring = NVLINK_BRIDGE},
    {"H800 NVL", {0x233a}, 90, 8, .wiring = NVLINK_BRIDGE},
    {"H20", {0x2329, 0x232c}, 90, 18, NVLINK_BOARD, .variant = "H20-3e"},
    {"H20 NVL16", {0x230e}, 90, 18, .wiring = NVLINK_SWITCH},
    {"H200", {0x2335}, 90, 18, .wiring = NVLINK_BOARD},
    {"H200 NVL", {0x233b}, 90, 18, .wiring = NVLINK_BRIDGE},
    {"GH200", {0x2342, 0x2348}, 90, 18, NVLINK_MESH, .on_grace = true},
    {"B200", {0x2901, 0x2909}, 100, 18, .wiring = NVLINK_SWITCH},
    {"GB200", {0x2941}, 100, 18, NVLINK_SWITCH, .on_grace = true},
    {"B300", {0x3182}, 103, 18, .wiring = NVLINK_SWITCH},
    {"GB300", {0x31c2, 0x31c3}, 103, 18, NVLINK_SWITCH, .on_grace = true},
    {"RTX 5090",
     {0x2b85, 0x2b87, 0x2b8c},
     120,
     0,
     NVLINK_NONE,
     .geforce = true,
     .variant = "RTX 5090 D"},
    {"RTX PRO 6000", {0x2bb1, 0x2bb4, 0x2bb5}, 120, 0, .wiring = NVLINK_NONE},
};

const struct gpu_model *gpu_model_of(uint16_t product)
{
    for (size_t i = 0; product && i < COUNT_OF(models); i++)
        for (size_t j = 0; j < COUNT_OF(models[i].products); j++)
            if (models[i].products[j] == product)
                return &models[i];
    return NULL;
}

/* Case, spaces, - and _ do not matter. */
static bool names_match(const char *a, const char *b)
{
    for (;; a++, b++) {
        a += strspn(a, " -_");
        b += strspn(b, " -_");
        if (!*a || tolower((unsigned char)*a) != tolower((unsigned char)*b))
            return *a == *b;
    }
}

static bool matches(const char *patterns, const char *word)
{
    return fnmatch(patterns, word, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

/*
 * Only words that are known to say nothing about the links are dropped. Any other, such as Laptop,
 * MIG or a V100's PCIE, makes the name unknown.
 */
const struct gpu_model *gpu_model_of_name(const char *name)
{
    char words[128], kept[sizeof words] = "", *rest = NULL;
    bool has_size = false, is_module = false;
    if (!name || snprintf(words, sizeof words, "%s", name) >= (int)sizeof words)
        return NULL;

    /* Tables of figures name their models exactly, and are searched for every size of a fleet. */
    for (const struct gpu_model *model = models; model < models + COUNT_OF(models); model++)
        if (*model->name == *name && strcmp(model->name, name) == 0)
            return model;
    for (const char *word = strtok_r(words, " -_", &rest); word;
         word = strtok_r(NULL, " -_", &rest)) {
        if (matches("+([0-9])G?(B)", word))
            has_size = true;
        else if (matches("@(SXM|HBM)*", word))
            is_module = true;
        else if (!matches(
                     "@(NVIDIA|Tesla|GeForce|Blackwell|Server|Workstation|Max|Q|Edition|AC|LC|v2)",
                     word))
            memcpy(kept + strlen(kept), word, strlen(word) + 1);
    }
    for (const struct gpu_model *model = models; model < models + COUNT_OF(models); model++) {
        if (!names_match(model->name, kept) &&
            !(model->variant && names_match(model->variant, kept)))
            continue;
        /* "A100 80GB" is sold both as a module and as a card. */
        return model->wiring == NVLINK_BOARD && has_size && !is_module ? NULL : model;
    }
    return NULL;
}

muster_status gpu_model_parse(const char *name, const struct gpu_model **model, muster_error *error)
{
    *model = gpu_model_of_name(name);
    if (*model)
        return MUSTER_OK;
    muster_error known = {""};
    for (size_t i = 0; i < COUNT_OF(models); i++)
        error_format(&known, "%s%s%s", known.text, i ? ", " : "", models[i].name);
    return FAIL(error, MUSTER_INVALID, "there is no GPU model '%.40s'; choose from %s", name,
                known.text);
}

const struct gpu_model *topology_gpu_model(const struct topology *topology, int gpu)
{
    const struct gpu_model *model =
        gpu_model_of(topology->devices[topology->gpus[gpu].device].product);
    return model ? model : gpu_model_of_name(topology->gpus[gpu].name);
}

bool topology_has_peer_access(const struct topology *topology, int gpu)
{
    const struct gpu_model *model = topology_gpu_model(topology, gpu);
    const bool geforce =
        model ? model->geforce : strstr(topology->gpus[gpu].name, "GeForce") != NULL;
    return !geforce || topology->gpus[gpu].peer_access_granted;
}

bool gpu_model_has_mnnvl(const struct gpu_model *model)
{
    return model && model->on_grace && model->wiring == NVLINK_SWITCH;
}

float gpu_model_nvlink_gbps(int capability)
{
    if (capability == 86)
        return 14.0625F;
    return capability >= 100 ? 50.0F : capability >= 70 ? 25.0F : capability >= 60 ? 20.0F : 0.0F;
}
