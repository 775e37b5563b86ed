/* NVML's answers about a fake server. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/fake_server.h"

static const struct fake_server *server;
static _Atomic int users;

static const struct fake_gpu *gpu_of(const nvml_device *handle)
{
    return (const struct fake_gpu *)handle;
}

/* Gives the value only if the question is in order. */
#define ANSWER(supported, assignment) \
    (!users ? NVML_UNINITIALIZED : (supported) ? ((void)(assignment), NVML_OK) : NVML_NOT_SUPPORTED)

static nvml_result init(void)
{
    const nvml_result result =
        server->driver_version ? server->init_result : NVML_DRIVER_NOT_LOADED;
    users += result == NVML_OK;
    return result;
}

static nvml_result shutdown(void)
{
    return ANSWER(true, users--);
}

static nvml_result driver_version(char *text, unsigned size)
{
    return ANSWER(true, snprintf(text, size, "%s", server->driver_version));
}

static bool is_listed(const struct fake_gpu *gpu)
{
    return !gpu->hidden && !gpu->device->absent && gpu->device->driver &&
           strcmp(gpu->device->driver, "nvidia") == 0;
}

static nvml_result count(unsigned *value)
{
    unsigned listed = 0;
    for (int i = 0; i < server->gpu_count; i++)
        listed += is_listed(&server->gpus[i]);
    return ANSWER(true, *value = listed);
}

static nvml_result hand_out(const struct fake_gpu *gpu, nvml_device **handle)
{
    return gpu->failure ? gpu->failure : ANSWER(true, *handle = (nvml_device *)gpu);
}

static nvml_result by_index(unsigned index, nvml_device **handle)
{
    for (int i = 0; i < server->gpu_count; i++)
        if (is_listed(&server->gpus[i]) && index-- == 0)
            return hand_out(&server->gpus[i], handle);
    return NVML_INVALID_ARGUMENT;
}

static nvml_result name(nvml_device *gpu, char *text, unsigned size)
{
    return ANSWER(true, snprintf(text, size, "%s", gpu_of(gpu)->name));
}

static nvml_result uuid(nvml_device *gpu, char *text, unsigned size)
{
    const int id = server->first_gpu_id + (int)(gpu_of(gpu) - server->gpus);
    return ANSWER(true, snprintf(text, size, FAKE_UUID_FORMAT, id + 1));
}

static nvml_result serial(nvml_device *gpu, char *text, unsigned size)
{
    const int id = server->first_gpu_id + (int)(gpu_of(gpu) - server->gpus);
    return ANSWER(!gpu_of(gpu)->no_ecc, snprintf(text, size, "16500000%05d", id));
}

static nvml_result vbios(nvml_device *gpu, char *text, unsigned size)
{
    const char *version = gpu_of(gpu)->vbios;
    return ANSWER(true, snprintf(text, size, "%s", version ? version : "96.00.99.00.01"));
}

static nvml_result part_number(nvml_device *gpu, char *text, unsigned size)
{
    return ANSWER(!gpu_of(gpu)->no_ecc, snprintf(text, size, "692-2G520-0200-000"));
}

/* A NULL device is one that this host cannot see. */
static void locate(const struct fake_function *device, struct nvml_pci *pci)
{
    *pci = (struct nvml_pci){.domain = UINT32_MAX, .bus = 0xff, .device = 0xff};
    if (device)
        *pci = (struct nvml_pci){.domain = strtoul(device->bus, NULL, 16),
                                 .bus = strtoul(device->bus + 5, NULL, 16),
                                 .device = strtoul(device->bus + 8, NULL, 16),
                                 .product_and_vendor =
                                     (unsigned)device->product << 16 | device->vendor};
    snprintf(pci->text, sizeof pci->text, "%08X:%02X:%02X.0", pci->domain, pci->bus, pci->device);
}

static nvml_result pci(nvml_device *gpu, struct nvml_pci *value)
{
    return ANSWER(true, locate(gpu_of(gpu)->device, value));
}

static nvml_result capability(nvml_device *gpu, int *major, int *minor)
{
    const int both = gpu_of(gpu)->capability;
    return ANSWER(true, (*major = both / 10, *minor = both % 10));
}

/* What the GPU and its slot can both do. */
static nvml_result max_pci_generation(nvml_device *gpu, unsigned *value)
{
    const int own = gpu_of(gpu)->device->most.generation;
    const int slot = server->virtual_machine ? 0 : gpu_of(gpu)->device->parent->most.generation;
    return ANSWER(own, *value = slot && slot < own ? slot : own);
}

#define NUMBER(function, supported, expression)                       \
    static nvml_result function(nvml_device *handle, unsigned *value) \
    {                                                                 \
        const struct fake_gpu *gpu = gpu_of(handle);                  \
        return ANSWER(supported, *value = (expression));              \
    }

NUMBER(max_pci_width, gpu->device->most.width, gpu->device->most.width)
NUMBER(pci_generation, gpu->device->now.generation, gpu->device->now.generation)
NUMBER(pci_width, gpu->device->now.width, gpu->device->now.width)
NUMBER(performance_state, true, gpu->performance_state)
NUMBER(pages_pending, gpu->capability < 80, gpu->remap_pending)

NUMBER(power, true, 1000 * gpu->watts)
NUMBER(power_limit, true, 1000 * gpu->watts_limit)

static nvml_result energy(nvml_device *gpu, uint64_t *value)
{
    return ANSWER(true, *value = gpu_of(gpu)->millijoules);
}

static nvml_result temperature(nvml_device *gpu, unsigned sensor, unsigned *value)
{
    return ANSWER(sensor == 0, *value = gpu_of(gpu)->celsius);
}

static nvml_result clock_rate(nvml_device *gpu, unsigned kind, unsigned *value)
{
    return ANSWER(kind <= 2, *value = kind == 2 ? gpu_of(gpu)->memory_mhz : gpu_of(gpu)->sm_mhz);
}

static bool has_link(const nvml_device *gpu, unsigned link)
{
    return link < (unsigned)gpu_of(gpu)->link_count &&
           gpu_of(gpu)->links[link].state != FAKE_LINK_UNWIRED;
}

static bool is_up(const nvml_device *gpu, unsigned link)
{
    return has_link(gpu, link) && gpu_of(gpu)->links[link].state != NVML_LINK_DOWN;
}

static nvml_result nvlink_state(nvml_device *gpu, unsigned link, unsigned *up)
{
    return ANSWER(has_link(gpu, link), *up = gpu_of(gpu)->links[link].state == NVML_LINK_UP);
}

static const struct fake_function *remote_of(int peer)
{
    if (peer != FAKE_SWITCH)
        return server->gpus[peer].device;
    for (int i = 0; i < server->device_count; i++)
        if (server->devices[i].class == FAKE_CLASS_NVSWITCH && !server->devices[i].absent)
            return &server->devices[i];
    return NULL;
}

static nvml_result nvlink_remote_pci(nvml_device *gpu, unsigned link, struct nvml_pci *value)
{
    return ANSWER(is_up(gpu, link), locate(remote_of(gpu_of(gpu)->links[link].peer), value));
}

static nvml_result nvlink_remote_type(nvml_device *gpu, unsigned link, unsigned *type)
{
    return ANSWER(is_up(gpu, link), *type = gpu_of(gpu)->links[link].peer == FAKE_SWITCH
                                                ? NVML_REMOTE_SWITCH
                                                : NVML_REMOTE_GPU);
}

static nvml_result p2p_status(nvml_device *gpu, nvml_device *peer, unsigned kind, unsigned *status)
{
    enum { CHIPSET_NOT_SUPPORTED = 1 };
    bool allowed = server->patched_driver || !strstr(gpu_of(gpu)->name, "GeForce");
    for (unsigned link = 0; link < FAKE_LINKS; link++)
        allowed |= is_up(gpu, link) && gpu_of(gpu)->links[link].peer == gpu_of(peer) - server->gpus;
    return ANSWER(kind <= NVML_P2P_WRITE, *status = allowed ? NVML_P2P_OK : CHIPSET_NOT_SUPPORTED);
}

static unsigned wired_links(const nvml_device *gpu)
{
    unsigned wired = 0;
    for (unsigned link = 0; link < FAKE_LINKS; link++)
        wired += has_link(gpu, link);
    return wired;
}

static nvml_result read_field(const nvml_device *handle, const struct nvml_field *field,
                              uint32_t *value)
{
    const struct fake_gpu *gpu = gpu_of(handle);
    if (server->old_nvml && field->id >= NVML_FIELD_NVLINK_STATE)
        return NVML_NOT_SUPPORTED;
    switch (field->id) {
    case NVML_FIELD_NVLINK_COUNT:
        return ANSWER(true, *value = wired_links(handle));
    case NVML_FIELD_NVLINK_STATE: /* which NCCL does not trust before Hopper */
        return ANSWER(has_link(handle, field->scope),
                      *value =
                          gpu->capability < 90 ? NVML_LINK_DOWN : gpu->links[field->scope].state);
    case NVML_FIELD_C2C_COUNT:
        return ANSWER(gpu->c2c_count, *value = gpu->c2c_count);
    case NVML_FIELD_C2C_STATE:
        return ANSWER(field->scope < (unsigned)gpu->c2c_count, *value = !gpu->c2c_down);
    case NVML_FIELD_C2C_SPEED:
        return ANSWER(field->scope < (unsigned)gpu->c2c_count, *value = gpu->c2c_mbps);
    case NVML_FIELD_RECOVERY_ACTION:
        return ANSWER(true, *value = gpu->recovery_action);
    default:
        return NVML_NOT_SUPPORTED;
    }
}

/* The ids are written out as in nvml.h, so that a wrong id in the product fails a test. */
static nvml_result read_counter(const nvml_device *handle, const struct nvml_field *field,
                                uint64_t *value)
{
    const struct fake_gpu *gpu = gpu_of(handle);
    const unsigned id = field->id;
    const bool is_nvlink_4 = id >= 161 && id <= 163, is_nvlink_5 = id >= 206 && id <= 222;
    if (server->old_nvml && id >= 161)
        return NVML_NOT_SUPPORTED;
    if (is_nvlink_4 || is_nvlink_5)
        return ANSWER(has_link(handle, field->scope) && is_nvlink_5 == (gpu->capability >= 100),
                      *value = FAKE_LINK_FIELD(gpu->links[field->scope], id));
    if (id == 3 || id == 4)
        return ANSWER(!gpu->no_ecc && !gpu->ecc_off,
                      *value = id == 3 ? gpu->corrected : gpu->uncorrected);
    return ANSWER(id == 74 || id == 82 || id == 94 || id == 95 || id == 169 ||
                      (id >= 142 && id <= 145 && gpu->capability >= 80 && !gpu->no_ecc) ||
                      (id >= 173 && id <= 183) || (id >= 231 && id <= 233 && gpu->c2c_count) ||
                      (id >= 269 && id <= 271),
                  *value = gpu->fields[id]);
}

static nvml_result fields(nvml_device *gpu, int field_count, struct nvml_field *values)
{
    while (server->hangs)
        usleep(1000);
    if (gpu_of(gpu)->failure)
        return gpu_of(gpu)->failure;
    for (struct nvml_field *field = values; field < values + field_count; field++) {
        field->value.uint64 = UINT64_MAX; /* only the type's own bytes mean anything */
        field->type = NVML_UINT32;
        field->result = read_field(gpu, field, &field->value.uint32);
        if (field->result == NVML_NOT_SUPPORTED) {
            field->type = NVML_UINT64;
            field->result = read_counter(gpu, field, &field->value.uint64);
        }
    }
    return users ? NVML_OK : NVML_UNINITIALIZED;
}

/* The kinds are replays, recoveries, and CRC errors in flow control and in data. */
static nvml_result nvlink_errors(nvml_device *gpu, unsigned link, unsigned kind, uint64_t *value)
{
    return ANSWER(has_link(gpu, link) && gpu_of(gpu)->capability < 90 && kind < 4,
                  *value = kind < 3 ? FAKE_LINK_FIELD(gpu_of(gpu)->links[link], 161 + kind) : 0);
}

struct nvml_event_set {
    int next;
    bool has_gpu[FAKE_GPUS];
};

static nvml_result create_events(nvml_event_set **set)
{
    *set = calloc(1, sizeof **set);
    return *set ? ANSWER(true, (*set)->next = server->xid_count) : NVML_UNKNOWN;
}

static nvml_result register_events(nvml_device *gpu, uint64_t types, nvml_event_set *set)
{
    return ANSWER(!server->no_events && types == 8,
                  set->has_gpu[gpu_of(gpu) - server->gpus] = true);
}

static nvml_result wait_event(nvml_event_set *set, struct nvml_event *event, unsigned milliseconds)
{
    while (set->next < server->xid_count) {
        const int gpu = server->xids[set->next].gpu, number = server->xids[set->next++].number;
        if (set->has_gpu[gpu])
            return ANSWER(true, (*event = (struct nvml_event){(nvml_device *)&server->gpus[gpu], 8,
                                                              number, UINT32_MAX, UINT32_MAX}));
    }
    usleep(1000 * milliseconds);
    return NVML_TIMEOUT;
}

static nvml_result free_events(nvml_event_set *set)
{
    free(set);
    return NVML_OK;
}

static nvml_result fabric(nvml_device *gpu, struct nvml_fabric *value)
{
    if (server->old_nvml)
        return NVML_FUNCTION_NOT_FOUND;
    return ANSWER(gpu_of(gpu)->capability >= 90, *value = gpu_of(gpu)->fabric);
}

/* Drivers before release 580 know only version 2. */
static nvml_result fabric_health(nvml_device *gpu, struct nvml_fabric_health *value)
{
    if (value->version == 0x03000028 && strtol(server->driver_version, NULL, 10) >= 580)
        value->summary = (uint8_t)gpu_of(gpu)->fabric_summary;
    else if (value->version != 0x02000024)
        return NVML_INVALID_ARGUMENT;
    value->health = gpu_of(gpu)->fabric_health;
    return fabric(gpu, &value->fabric);
}

static nvml_result old_clock_reasons(nvml_device *gpu, uint64_t *reasons)
{
    return ANSWER(true, *reasons = gpu_of(gpu)->clock_reasons);
}

static nvml_result clock_reasons(nvml_device *gpu, uint64_t *reasons)
{
    return server->old_nvml ? NVML_FUNCTION_NOT_FOUND : old_clock_reasons(gpu, reasons);
}

static nvml_result mig_mode(nvml_device *gpu, unsigned *now, unsigned *pending)
{
    return ANSWER(gpu_of(gpu)->capability >= 80 && !gpu_of(gpu)->no_ecc,
                  *now = *pending = gpu_of(gpu)->mig);
}

static nvml_result ecc_mode(nvml_device *gpu, unsigned *now, unsigned *pending)
{
    return ANSWER(!gpu_of(gpu)->no_ecc, *now = *pending = !gpu_of(gpu)->ecc_off);
}

static nvml_result ecc_errors(nvml_device *handle, unsigned kind, unsigned period, uint64_t *value)
{
    const struct fake_gpu *gpu = gpu_of(handle);
    return ANSWER(!gpu->no_ecc && !gpu->ecc_off && period == NVML_ECC_SINCE_LOAD,
                  *value = kind == NVML_ECC_CORRECTED ? gpu->corrected : gpu->uncorrected);
}

static nvml_result remapped_rows(nvml_device *handle, unsigned *corrected, unsigned *uncorrected,
                                 unsigned *pending, unsigned *failed)
{
    const struct fake_gpu *gpu = gpu_of(handle);
    return ANSWER(gpu->capability >= 80 && !gpu->no_ecc,
                  (*corrected = 0, *uncorrected = *pending = gpu->remap_pending,
                   *failed = gpu->remap_failed));
}

const struct nvml *fake_nvml(const struct fake_server *shown)
{
#define FAKE_ENTRY(field, symbol, ...) .field = (field),
    static const struct nvml table = {NVML_FUNCTIONS(FAKE_ENTRY)};
    server = shown;
    return &table;
}
