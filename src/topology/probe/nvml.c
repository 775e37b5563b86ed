/* NVML, found at run time. */
#include "topology/probe/nvml.h"

#include <ctype.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/sizes.h"

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
#define NVML_ABSENT(field, symbol, ...)            \
    static nvml_result absent_##field(__VA_ARGS__) \
    {                                              \
        return NVML_FUNCTION_NOT_FOUND;            \
    }
NVML_FUNCTIONS(NVML_ABSENT) /* NOLINT(misc-unused-parameters,readability-non-const-parameter) */
#pragma GCC diagnostic pop

static void *find_or(void *loaded, const char *symbol, void *otherwise)
{
    void *found = dlsym(loaded, symbol);
    return found ? found : otherwise;
}

muster_status nvml_load(struct nvml *nvml, const char *file, muster_error *error)
{
    void *loaded = dlopen(file, RTLD_NOW | RTLD_NODELETE);
    if (!loaded)
        return FAIL(error, MUSTER_UNSUPPORTED, "NVML cannot be loaded: %s", dlerror());
#define NVML_LOOKUP(field, symbol, ...) \
    nvml->field = (__typeof__(nvml->field))find_or(loaded, #symbol, (void *)absent_##field);
    NVML_FUNCTIONS(NVML_LOOKUP)
    dlclose(loaded);
    return MUSTER_OK;
}

const char *nvml_result_text(nvml_result result)
{
    static const char *const texts[] = {
        [NVML_OK] = "no error",
        [NVML_UNINITIALIZED] = "NVML has not been started",
        [NVML_INVALID_ARGUMENT] = "the driver refuses the question",
        [NVML_NOT_SUPPORTED] = "not supported",
        [NVML_NO_PERMISSION] = "no permission",
        [NVML_NOT_FOUND] = "not found",
        [NVML_INSUFFICIENT_POWER] = "a GPU lacks power",
        [NVML_DRIVER_NOT_LOADED] = "the driver is not loaded",
        [NVML_FUNCTION_NOT_FOUND] = "the driver is too old to tell",
        [NVML_GPU_IS_LOST] = "the GPU has fallen off the bus",
        [NVML_RESET_REQUIRED] = "the GPU needs a reset",
        [NVML_OPERATING_SYSTEM] = "the operating system blocks access to the GPU",
        [NVML_VERSION_MISMATCH] = "the driver's library and its kernel module differ in version",
    };
    return (size_t)result < COUNT_OF(texts) && texts[result] ? texts[result] : "an unknown error";
}

uint64_t nvml_field_value(const struct nvml_field *field)
{
    if (field->type == NVML_DOUBLE)
        return (uint64_t)field->value.real;
    if (field->type == NVML_UINT16)
        return field->value.uint16;
    if (field->type == NVML_UINT32 || field->type == NVML_INT32)
        return field->value.uint32;
    return field->value.uint64;
}

nvml_result nvml_read_field(const struct nvml *nvml, nvml_device *gpu, enum nvml_field_id id,
                            unsigned scope, uint64_t *value)
{
    struct nvml_field field = {.id = id, .scope = scope};
    const nvml_result result = nvml->fields(gpu, 1, &field);
    *value = 0;
    if (result != NVML_OK || field.result != NVML_OK)
        return result != NVML_OK ? result : field.result;
    *value = nvml_field_value(&field);
    return NVML_OK;
}

static uint64_t field_or_zero(const struct nvml *nvml, nvml_device *gpu, enum nvml_field_id id,
                              unsigned scope)
{
    uint64_t value = 0;
    (void)nvml_read_field(nvml, gpu, id, scope, &value);
    return value;
}

static float read_c2c_gbps(const struct nvml *nvml, nvml_device *gpu)
{
    uint64_t megabytes = 0;
    const uint64_t count = field_or_zero(nvml, gpu, NVML_FIELD_C2C_COUNT, 0);
    for (unsigned link = 0; link < count && link < NVML_MAX_LINKS; link++)
        if (field_or_zero(nvml, gpu, NVML_FIELD_C2C_STATE, link) == NVML_LINK_UP)
            megabytes += field_or_zero(nvml, gpu, NVML_FIELD_C2C_SPEED, link);
    return (float)megabytes / 1000;
}

/* Only the field knows a link that is asleep, but NCCL does not trust the field before Hopper. */
static nvml_result read_link_up(const struct nvml *nvml, nvml_device *gpu, unsigned link, bool *up)
{
    uint64_t state = 0;
    unsigned enabled = 0;
    const nvml_result by_field = nvml_read_field(nvml, gpu, NVML_FIELD_NVLINK_STATE, link, &state);
    *up = state == NVML_LINK_UP || state == NVML_LINK_ASLEEP;
    const nvml_result result = *up ? NVML_OK : nvml->nvlink_state(gpu, link, &enabled);
    *up |= result == NVML_OK && enabled;
    return by_field == NVML_OK ? NVML_OK : result;
}

/* Asks in the newest way that the driver knows. */
static struct nvml_fabric_health read_fabric(const struct nvml *nvml, nvml_device *gpu)
{
    static const unsigned versions[] = {NVML_FABRIC_HEALTH_V3, NVML_FABRIC_HEALTH_V2};
    for (size_t i = 0; i < COUNT_OF(versions); i++) {
        struct nvml_fabric_health health = {.version = versions[i]};
        if (nvml->fabric_health(gpu, &health) == NVML_OK)
            return health;
    }
    struct nvml_fabric_health health = {0};
    return nvml->fabric(gpu, &health.fabric) == NVML_OK ? health : (struct nvml_fabric_health){0};
}

void nvml_read_links(const struct nvml *nvml, struct nvml_gpu *gpu, bool even_with_mig)
{
    enum { LINKS_OF_HOPPER = 18 };
    unsigned mig = 0, pending = 0;
    gpu->links_read = true;
    gpu->mig = nvml->mig_mode(gpu->handle, &mig, &pending) == NVML_OK && mig;
    gpu->c2c_gbps = read_c2c_gbps(nvml, gpu->handle);
    gpu->fabric = read_fabric(nvml, gpu->handle);
    if (gpu->fabric.fabric.result == NVML_NOT_SUPPORTED)
        gpu->fabric = (struct nvml_fabric_health){0};

    uint64_t count = 0;
    nvml_result result = nvml_read_field(nvml, gpu->handle, NVML_FIELD_NVLINK_COUNT, 0, &count);
    count = size_min(count, NVML_MAX_LINKS);
    gpu->link_count = result == NVML_OK || result == NVML_NOT_SUPPORTED ? (int)count : -1;
    if (gpu->mig && !even_with_mig)
        return;

    /* Some models, such as the H800, leave gaps among the numbers of their links. */
    for (unsigned link = 0; link < size_max(count, LINKS_OF_HOPPER); link++) {
        bool up = false;
        result = read_link_up(nvml, gpu->handle, link, &up);
        if (result == NVML_OK)
            *(up ? &gpu->links_up : &gpu->links_down) |= UINT64_C(1) << link;
        else if (result != NVML_NOT_SUPPORTED && result != NVML_INVALID_ARGUMENT &&
                 !gpu->links_failure)
            gpu->links_failure = result;
    }
}

struct nvml_gpu nvml_find_gpu(const struct nvml *nvml, unsigned index)
{
    nvml_device *handle = NULL;
    struct nvml_pci pci;
    struct nvml_gpu gpu = {.failure = nvml->by_index(index, &handle)};
    gpu.handle = gpu.failure == NVML_OK ? handle : NULL;
    if (gpu.handle && nvml->pci(handle, &pci) == NVML_OK) {
        nvml_bus_id(&pci, gpu.bus);
        gpu.vendor = (uint16_t)pci.product_and_vendor;
        gpu.product = (uint16_t)(pci.product_and_vendor >> 16);
    }
    return gpu;
}

void nvml_read_uuid(const struct nvml *nvml, nvml_device *gpu, uint8_t uuid[16])
{
    char whole[NVML_TEXT_SIZE];
    memset(uuid, 0, 16);
    const char *text = nvml->uuid(gpu, whole, sizeof whole) == NVML_OK ? strchr(whole, '-') : NULL;
    for (int digit = 0; text && *text && digit < 32; text++)
        if (isxdigit((unsigned char)*text)) {
            uuid[digit / 2] =
                (uint8_t)(uuid[digit / 2] << 4 | strtoul((char[]){*text, '\0'}, NULL, 16));
            digit++;
        }
}

void nvml_bus_id(const struct nvml_pci *pci, char bus[20])
{
    snprintf(bus, 20, "%04x:%02x:%02x.0", pci->domain, pci->bus & 0xff, pci->device & 0xff);
}
