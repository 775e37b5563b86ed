/* NVML, found at run time. */
#include "topology/probe/nvml.h"

#include <dlfcn.h>
#include <stdio.h>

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
    switch (result) {
    case NVML_OK:
        return "no error";
    case NVML_UNINITIALIZED:
        return "NVML has not been started";
    case NVML_INVALID_ARGUMENT:
        return "the driver refuses the question";
    case NVML_NOT_SUPPORTED:
        return "not supported";
    case NVML_NO_PERMISSION:
        return "no permission";
    case NVML_NOT_FOUND:
        return "not found";
    case NVML_INSUFFICIENT_POWER:
        return "a GPU lacks power";
    case NVML_DRIVER_NOT_LOADED:
        return "the driver is not loaded";
    case NVML_FUNCTION_NOT_FOUND:
        return "the driver is too old to tell";
    case NVML_GPU_IS_LOST:
        return "the GPU has fallen off the bus";
    case NVML_RESET_REQUIRED:
        return "the GPU needs a reset";
    case NVML_OPERATING_SYSTEM:
        return "the operating system blocks access to the GPU";
    case NVML_VERSION_MISMATCH:
        return "the driver's library and its kernel module differ in version";
    default:
        return "an unknown error";
    }
}

nvml_result nvml_read_field(const struct nvml *nvml, nvml_device *gpu, enum nvml_field_id id,
                            unsigned scope, uint64_t *value)
{
    struct nvml_field field = {.id = id, .scope = scope};
    const nvml_result result = nvml->fields(gpu, 1, &field);
    *value = 0;
    if (result != NVML_OK || field.result != NVML_OK)
        return result != NVML_OK ? result : field.result;
    if (field.type == NVML_DOUBLE)
        *value = (uint64_t)field.value.real;
    else if (field.type == NVML_UINT16)
        *value = field.value.uint16;
    else if (field.type == NVML_UINT32 || field.type == NVML_INT32)
        *value = field.value.uint32;
    else
        *value = field.value.uint64;
    return NVML_OK;
}

static uint64_t field_or_zero(const struct nvml *nvml, nvml_device *gpu, enum nvml_field_id id,
                              unsigned scope)
{
    uint64_t value = 0;
    (void)nvml_read_field(nvml, gpu, id, scope, &value);
    return value;
}

unsigned nvml_link_numbers(const struct nvml *nvml, nvml_device *gpu)
{
    enum { LINKS_OF_HOPPER = 18 };
    const uint64_t count = field_or_zero(nvml, gpu, NVML_FIELD_NVLINK_COUNT, 0);
    return (unsigned)size_min(size_max(count, LINKS_OF_HOPPER), NVML_MAX_LINKS);
}

float nvml_c2c_gbps(const struct nvml *nvml, nvml_device *gpu)
{
    uint64_t megabytes = 0;
    const uint64_t count = field_or_zero(nvml, gpu, NVML_FIELD_C2C_COUNT, 0);
    for (unsigned link = 0; link < count && link < NVML_MAX_LINKS; link++)
        if (field_or_zero(nvml, gpu, NVML_FIELD_C2C_STATE, link) == NVML_LINK_UP)
            megabytes += field_or_zero(nvml, gpu, NVML_FIELD_C2C_SPEED, link);
    return (float)megabytes / 1000;
}

/* Only the field knows a link that is asleep, but NCCL does not trust the field before Hopper. */
nvml_result nvml_read_link_up(const struct nvml *nvml, nvml_device *gpu, unsigned link, bool *up)
{
    uint64_t state = 0;
    unsigned enabled = 0;
    const nvml_result by_field = nvml_read_field(nvml, gpu, NVML_FIELD_NVLINK_STATE, link, &state);
    *up = state == NVML_LINK_UP || state == NVML_LINK_ASLEEP;
    const nvml_result result = *up ? NVML_OK : nvml->nvlink_state(gpu, link, &enabled);
    *up |= result == NVML_OK && enabled;
    return by_field == NVML_OK ? NVML_OK : result;
}

nvml_result nvml_read_fabric(const struct nvml *nvml, nvml_device *gpu,
                             struct nvml_fabric_health *fabric)
{
    static const unsigned versions[] = {NVML_FABRIC_HEALTH_V3, NVML_FABRIC_HEALTH_V2};
    for (size_t i = 0; i < COUNT_OF(versions); i++) {
        *fabric = (struct nvml_fabric_health){.version = versions[i]};
        if (nvml->fabric_health(gpu, fabric) == NVML_OK)
            return NVML_OK;
    }
    *fabric = (struct nvml_fabric_health){0};
    return nvml->fabric(gpu, &fabric->fabric);
}

void nvml_bus_id(const struct nvml_pci *pci, char bus[20])
{
    snprintf(bus, 20, "%04x:%02x:%02x.0", pci->domain, pci->bus & 0xff, pci->device & 0xff);
}
