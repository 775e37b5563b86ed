/* The profiles and the faults of the virtual server, and what one process sees of them. */
#include "tests/virtual_server/profile.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/sizes.h"
#include "tests/virtual_server/machine.h"

enum { CUDA_NO_DEVICE = 100, CUDA_ILLEGAL_STATE = 401, CUDA_NOT_READY = 802 };

/* How a task is kept to its own GPU. */
enum confinement { UNCONFINED, BY_VARIABLE, BY_CGROUP };

static const struct profile {
    const char *name;
    const char *server; /* for fake_server_named */
    int hosts, gpus;    /* on each host */
    enum confinement confinement;
} profiles[] = {
    {"hgx-a100", "a100", 1, 8, UNCONFINED},    {"hgx-h100", "h100", 1, 8, UNCONFINED},
    {"hgx-b200", "b200", 1, 8, UNCONFINED},    {"hgx-guest", "h100_guest4", 1, 4, UNCONFINED},
    {"nvl72", "gb200", 2, 4, UNCONFINED},      {"pcie", "rtx_4", 1, 4, UNCONFINED},
    {"geforce", "rtx_4090", 1, 2, UNCONFINED}, {"slurm", "h100", 1, 8, BY_VARIABLE},
    {"slurm-cgroup", "h100", 1, 8, BY_CGROUP}, {"hgx-pair", "h100_guest4", 2, 4, UNCONFINED},
};

enum fault {
    MISSING_GPU,
    NVLINK_DOWN,
    NARROW_PCIE,
    PEER_HANGS,
    PEER_CORRUPTS,
    FIRST_FAULT_OF_HOST,
    FABRIC_MANAGER = FIRST_FAULT_OF_HOST,
    MULTICAST_REFUSED,
    OUTSIDE_CLIQUE,
    FAULT_COUNT
};

static const char *const fault_names[FAULT_COUNT] = {
    "missing-gpu",   "nvlink-down",    "narrow-pcie",       "peer-hangs",
    "peer-corrupts", "fabric-manager", "multicast-refused", "outside-clique"};

static const struct profile *profile;
static unsigned faults[FAULT_COUNT]; /* a bit for each GPU, or for each host */

void machine_refuse(const char *format, ...)
{
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "virtual-server: %s\n", text);
    _exit(2);
}

static bool has_fault(enum fault fault, int part)
{
    return faults[fault] >> part & 1;
}

/* KIND or KIND:N. Without a number, the last GPU or host has the fault. */
static void read_fault(const char *word)
{
    const size_t length = strcspn(word, ":");
    enum fault fault = 0;
    while (strlen(fault_names[fault]) != length || strncmp(word, fault_names[fault], length) != 0)
        if (++fault == FAULT_COUNT)
            machine_refuse("there is no fault '%s'; see --help", word);
    const bool of_gpu = fault < FIRST_FAULT_OF_HOST;
    const int parts = profile->hosts * (of_gpu ? profile->gpus : 1);
    const char *number = word + length;
    const int part = *number ? number[1] - '0' : parts - 1;
    if (part < 0 || part >= parts || strlen(number) > 2)
        machine_refuse("the number in '%s' must be that of a %s of %s, from 0 to %d", word,
                       of_gpu ? "GPU" : "host", profile->name, parts - 1);
    faults[fault] |= 1U << part;
}

static void read_profile(void)
{
    const char *name = getenv(PROFILE_VARIABLE);
    if (!name)
        machine_refuse("this program runs only under scripts/virtual-server");
    for (profile = profiles; strcmp(profile->name, name) != 0;)
        if (++profile == profiles + COUNT_OF(profiles))
            machine_refuse("there is no profile '%s'; see --help", name);
    const char *list = getenv(FAULTS_VARIABLE);
    char word[64];
    for (int used = 0; list && sscanf(list, "%63s%n", word, &used) == 1; list += used)
        read_fault(word);
}

int machine_host_count(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_profile);
    return profile->hosts;
}

/* ---- The fake server of a host */

static bool is_geforce(const struct fake_gpu *gpu)
{
    return strstr(gpu->name, "GeForce");
}

static bool can_multicast(const struct fake_gpu *gpu)
{
    return gpu->link_count && gpu->capability >= 90;
}

/* A fault that changed nothing would make a healthy server look like a missed fault. */
static void require_part(enum fault fault, bool has_part, const char *part)
{
    if (faults[fault] && !has_part)
        machine_refuse("the fault %s needs %s, which %s lacks", fault_names[fault], part,
                       profile->name);
}

static void require_parts(const struct fake_gpu *gpu)
{
    const bool has_peers = !is_geforce(gpu) && profile->confinement != BY_CGROUP;
    require_part(NVLINK_DOWN, gpu->link_count, "NVLink");
    require_part(NARROW_PCIE, !gpu->c2c_count, "GPUs that use PCIe");
    require_part(PEER_HANGS, has_peers, "peer access");
    require_part(PEER_CORRUPTS, has_peers, "peer access");
    require_part(FABRIC_MANAGER, gpu->link_count, "NVSwitches");
    require_part(MULTICAST_REFUSED, has_peers && can_multicast(gpu), "multicast");
    require_part(OUTSIDE_CLIQUE, profile->hosts > 1 && gpu->c2c_count, "a second tray");
}

static void plant_faults(struct fake_server *server, int host, int index)
{
    enum { FAILED_LINK = 7, NARROW_WIDTH = 4 };
    struct fake_gpu *gpu = &server->gpus[index];
    const int id = server->first_gpu_id + index;
    if (has_fault(MISSING_GPU, id))
        fake_remove_gpu(server, index);
    if (has_fault(NVLINK_DOWN, id))
        fake_fail_nvlink(server, index, FAILED_LINK);
    if (has_fault(NARROW_PCIE, id))
        gpu->device->now.width = gpu->device->parent->now.width = NARROW_WIDTH;
    if (has_fault(OUTSIDE_CLIQUE, host))
        gpu->fabric.clique -= 1 + host;
    if (has_fault(FABRIC_MANAGER, host)) {
        server->cuda_result = CUDA_NOT_READY;
        if (gpu->fabric.state != NVML_FABRIC_NONE)
            gpu->fabric = (struct nvml_fabric){.state = NVML_FABRIC_IN_PROGRESS};
    }
}

struct fake_server *machine_build(int host)
{
    (void)machine_host_count();
    struct fake_server *server = fake_server_named(profile->server);
    server->first_gpu_id = host * profile->gpus;
    while (server->gpu_count > profile->gpus)
        server->gpus[--server->gpu_count].device->absent = true;

    /* The fake libibverbs cannot carry data between processes, so no profile has an RDMA NIC. */
    for (int i = 0; i < server->port_count; i++)
        server->ports[i].device->absent = server->ports[i].kind != FAKE_ETHERNET;

    require_parts(&server->gpus[0]);
    for (int i = 0; i < server->gpu_count; i++)
        plant_faults(server, host, i);
    return server;
}

/* ---- What this process sees */

static struct {
    int host;
    struct fake_server *server;
    const char *visible;
    struct virtual_host cuda;
} own;

/*
 * The real driver reads CUDA_VISIBLE_DEVICES when it starts, so the variable is renamed before
 * main. Child processes inherit the new name.
 */
__attribute__((constructor)) static void hide_visible_devices(void)
{
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    if (list && (setenv(VISIBLE_VARIABLE, list, 1) != 0 || unsetenv("CUDA_VISIBLE_DEVICES") != 0))
        machine_refuse("cannot change the environment");
}

struct virtual_task virtual_task(void)
{
    static const char *const launchers[][2] = {{"RANK", "WORLD_SIZE"},
                                               {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                                               {"PMI_RANK", "PMI_SIZE"},
                                               {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}};
    for (size_t i = 0; i < COUNT_OF(launchers); i++) {
        const char *rank_text = getenv(launchers[i][0]), *size_text = getenv(launchers[i][1]);
        const long rank = rank_text ? strtol(rank_text, NULL, 10) : -1;
        const long size = size_text ? strtol(size_text, NULL, 10) : 0;
        if (rank >= 0 && rank < size)
            return (struct virtual_task){rank, size};
    }
    return (struct virtual_task){0, 1};
}

/* Launchers fill one host after the other. Returns the rank among the tasks of the host. */
static int find_own_host(void)
{
    const struct virtual_task task = virtual_task();
    const long each = 1 + (task.size - 1) / machine_host_count();
    own.host = (int)(task.rank / each);
    return (int)(task.rank % each % profile->gpus);
}

static struct virtual_gpu describe_gpu(int index)
{
    const struct fake_gpu *gpu = &own.server->gpus[index];
    const int id = own.server->first_gpu_id + index;
    const char *bus = gpu->device->bus;
    return (struct virtual_gpu){.id = id,
                                .name = gpu->name,
                                .capability = gpu->capability,
                                .pci_domain = (int)strtol(bus, NULL, 16),
                                .pci_bus = (int)strtol(bus + strlen("0000:"), NULL, 16),
                                .pci_device = (int)strtol(bus + strlen("0000:00:"), NULL, 16),
                                .uuid = {0, 0, 0, (uint8_t)(id + 1), 0x11, 0x11, 0x22, 0x22, 0x33,
                                         0x33, 0x44, 0x44, 0x55, 0x55, 0x66, 0x66}};
}

/* An entry is an index or the start of a UUID. Returns -1 unless it names exactly one GPU. */
static int find_entry(const struct virtual_host *all, const char *entry, size_t length)
{
    int found = -1;
    for (int i = 0; i < all->gpu_count; i++) {
        char uuid[NVML_TEXT_SIZE];
        snprintf(uuid, sizeof uuid, FAKE_UUID_FORMAT, all->gpus[i].id + 1);
        if ((length == 1 && *entry == '0' + i) || (length && strncmp(entry, uuid, length) == 0))
            found = found == -1 ? i : -2;
    }
    return found < 0 ? -1 : found;
}

/* As in CUDA, the list ends before an entry that names no GPU, and a repeated GPU empties it. */
static void select_gpus(struct virtual_host *cuda, const char *list)
{
    const struct virtual_host all = *cuda;
    unsigned taken = 0;
    cuda->gpu_count = 0;
    for (int index; (index = find_entry(&all, list, strcspn(list, ","))) >= 0;) {
        if (taken >> index & 1) {
            cuda->gpu_count = 0;
            return;
        }
        taken |= 1U << index;
        cuda->gpus[cuda->gpu_count++] = all.gpus[index];
        list += strcspn(list, ",");
        list += *list == ',';
    }
}

static void find_own_view(void)
{
    static char task_gpu[] = "0";
    const int task = find_own_host();
    struct fake_server *server = own.server = machine_build(own.host);
    own.visible = getenv(VISIBLE_VARIABLE);
    if (profile->confinement == BY_VARIABLE)
        task_gpu[0] = (char)('0' + task);
    if (profile->confinement != UNCONFINED && !own.visible)
        own.visible = task_gpu;

    own.cuda = (struct virtual_host){
        .total_gpus = profile->hosts * profile->gpus,
        .cuda_version = server->cuda_version,
        .init_result = server->cuda_result,
        .bind_result = has_fault(MULTICAST_REFUSED, own.host) ? CUDA_ILLEGAL_STATE : 0,
        .has_multicast = can_multicast(&server->gpus[0]),
        .has_fabric_handles = server->imex_channel,
        .has_gdr = !is_geforce(&server->gpus[0])};
    for (int i = 0; i < server->gpu_count; i++) {
        server->gpus[i].hidden = profile->confinement == BY_CGROUP && i != task;
        if (!server->gpus[i].hidden && !server->gpus[i].device->absent)
            own.cuda.gpus[own.cuda.gpu_count++] = describe_gpu(i);
    }
    if (own.visible)
        select_gpus(&own.cuda, own.visible);
    if (!own.cuda.gpu_count && !own.cuda.init_result)
        own.cuda.init_result = CUDA_NO_DEVICE;
}

const struct virtual_host *virtual_host(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_own_view);
    return &own.cuda;
}

int machine_own_host(void)
{
    (void)virtual_host();
    return own.host;
}

const struct fake_server *machine_own_server(void)
{
    (void)virtual_host();
    return own.server;
}

const char *machine_visible_devices(void)
{
    (void)virtual_host();
    return own.visible;
}

enum virtual_path virtual_path(int id, int peer_id)
{
    const struct fake_gpu *gpu = &machine_own_server()->gpus[0];
    if (id == peer_id)
        return VIRTUAL_NVLINK;
    if (profile->confinement == BY_CGROUP || is_geforce(gpu))
        return VIRTUAL_NO_PATH;
    if (id / profile->gpus != peer_id / profile->gpus)
        return faults[OUTSIDE_CLIQUE] || !gpu->c2c_count ? VIRTUAL_NO_PATH
                                                         : VIRTUAL_NVLINK_OTHER_HOST;
    return gpu->link_count ? VIRTUAL_NVLINK : VIRTUAL_PCIE;
}

enum virtual_peer_fault virtual_peer_fault(int id)
{
    (void)machine_host_count();
    return has_fault(PEER_HANGS, id)      ? VIRTUAL_PEER_HANGS
           : has_fault(PEER_CORRUPTS, id) ? VIRTUAL_PEER_CORRUPTS
                                          : VIRTUAL_PEER_WORKS;
}
