/* Filling in a topology. */
#include "topology/builder.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/format.h"
#include "common/sizes.h"
#include "topology/gpu_model.h"

enum pci_kind builder_kind(unsigned class, uint16_t vendor)
{
    const bool nvidia = vendor == VENDOR_NVIDIA || vendor == 0;
    if (class >> 8 == CLASS_GPU >> 8 && nvidia)
        return PCI_KIND_GPU;
    if (class == CLASS_NVSWITCH && nvidia)
        return PCI_KIND_NVSWITCH;
    if (class >> 8 == CLASS_ETHERNET >> 8)
        return PCI_KIND_NIC;
    return class == CLASS_BRIDGE ? PCI_KIND_SWITCH : PCI_KIND_OTHER;
}

int builder_node(struct topology *topology, int id)
{
    for (int i = 0; i < topology->node_count; i++)
        if (topology->nodes[i].id == id)
            return i;
    if (topology->node_count == TOPOLOGY_MAX_NODES)
        return TOPOLOGY_NONE;
    topology->nodes[topology->node_count].id = id;
    return topology->node_count++;
}

int builder_device(struct topology *topology, const char bus[BUS_ID_SIZE], int parent, int node)
{
    const int known = topology_find_device(topology, bus);
    if (known != TOPOLOGY_NONE || topology->device_count == TOPOLOGY_MAX_DEVICES)
        return known;
    struct pci_device *device = &topology->devices[topology->device_count];
    *device = (struct pci_device){
        .kind = PCI_KIND_OTHER, .parent = parent, .node = node, .host_bridge = TOPOLOGY_NONE};
    snprintf(device->bus, sizeof device->bus, "%s", bus);
    return topology->device_count++;
}

/* A longer bus id has a higher domain. */
static int compare_buses(const char *a, const char *b)
{
    return strlen(a) != strlen(b) ? (int)strlen(a) - (int)strlen(b) : strcmp(a, b);
}

/* Later GPUs move up, so all must be added before any gets `peer_links`. */
int builder_gpu(struct topology *topology, int device)
{
    const char *bus = topology->devices[device].bus;
    struct gpu *gpus = topology->gpus;
    int at = topology_find_gpu(topology, bus);
    if (at != TOPOLOGY_NONE || topology->gpu_count == TOPOLOGY_MAX_GPUS)
        return at;
    for (at = topology->gpu_count++;
         at > 0 && compare_buses(topology->devices[gpus[at - 1].device].bus, bus) > 0; at--)
        gpus[at] = gpus[at - 1];
    memset(&gpus[at], 0, sizeof gpus[at]);
    gpus[at].device = device;
    topology->devices[device].kind = PCI_KIND_GPU;
    return at;
}

struct nic_port *builder_port(struct topology *topology)
{
    if (topology->port_count == TOPOLOGY_MAX_PORTS)
        return NULL;
    return &topology->ports[topology->port_count++];
}

const struct nic_port *builder_port_at(const struct topology *topology, int device)
{
    for (int i = 0; i < topology->port_count; i++)
        if (topology->ports[i].device == device)
            return &topology->ports[i];
    return NULL;
}

void builder_name(char name[64], const char *text)
{
    memset(name, 0, 64);
    for (int i = 0; i < 63 && text[i]; i++)
        name[i] =
            (char)(text[i] >= ' ' && text[i] <= '~' && !strchr("\"<>&", text[i]) ? text[i] : '?');
}

void builder_caveat(struct topology *topology, const char *format, ...)
{
    char text[sizeof topology->caveats[0]];
    FORMAT_INTO(text, format);
    for (int i = 0; i < topology->caveat_count; i++)
        if (strcmp(topology->caveats[i], text) == 0)
            return;
    const bool full = topology->caveat_count == COUNT_OF(topology->caveats);
    topology->caveat_count += !full;
    snprintf(topology->caveats[topology->caveat_count - 1], sizeof text, "%s",
             full ? "There are more caveats than fit here." : text);
}

void builder_drop_loops(struct topology *topology)
{
    for (int i = 0; i < topology->gpu_count; i++) {
        struct gpu *gpu = &topology->gpus[i];
        if (!gpu->peer_links[i])
            continue;
        builder_caveat(topology,
                       "It is not known which GPUs some NVLinks join: their far end is given as "
                       "the GPU itself or as one that is absent, as in virtual machines.");
        gpu->peer_links[i] = 0;
        gpu->links_known = gpu_link_count(gpu) > 0;
    }
}

/* RDMA ports first, and in the order in which a job lists them. */
static int compare_ports(const void *one, const void *other, void *devices)
{
    const struct nic_port *a = one, *b = other;
    const struct pci_device *all = devices;
    if ((a->kind == PORT_ETHERNET) != (b->kind == PORT_ETHERNET))
        return a->kind == PORT_ETHERNET ? 1 : -1;
    if (!a->name[0] && !b->name[0])
        return compare_buses(all[a->device].bus, all[b->device].bus);
    const int by_name = strverscmp(a->name, b->name);
    return by_name ? by_name : a->number - b->number;
}

void builder_finish(struct topology *topology)
{
    for (struct gpu *gpu = topology->gpus; gpu < topology->gpus + topology->gpu_count; gpu++) {
        const struct gpu_model *model = gpu_model_of(topology->devices[gpu->device].product);
        if (model && !gpu->name[0])
            builder_name(gpu->name, model->name);
        if (model && !gpu->capability)
            gpu->capability = model->capability;
        gpu->links_known |= model && model->wiring == NVLINK_NONE;
        gpu->nvlink_gbps = gpu_model_nvlink_gbps(gpu->capability);
    }
    qsort_r(topology->ports, (size_t)topology->port_count, sizeof topology->ports[0], compare_ports,
            topology->devices);
}

bool core_set_parse(const char *mask, struct core_set *set)
{
    *set = (struct core_set){0};
    size_t group = 0, digit = 0;
    for (const char *at = mask + strlen(mask); at-- > mask;) {
        if (*at == ',' && digit > 0) {
            group++;
            digit = 0;
            continue;
        }
        if (!isxdigit((unsigned char)*at))
            return false;
        const size_t core = 32 * group + 4 * digit++;
        const uint64_t bits = strtoul((char[]){*at, '\0'}, NULL, 16);
        if (core < TOPOLOGY_MAX_CORES)
            set->words[core / 64] |= bits << core % 64;
        else if (bits)
            return false;
    }
    return true;
}

struct pci_link builder_link(const char *speed, long width)
{
    /* Not by strtof, which follows the application's locale. */
    const long whole = strtol(speed, NULL, 10);
    if (whole < 2 || whole > 1024 || width < 1 || width > 32)
        return (struct pci_link){0};
    return (struct pci_link){whole == 2 ? 2.5F : (float)whole, (int)width};
}

const char *builder_cpu_vendor(enum cpu_kind cpu)
{
    static const char *const vendors[] = {[CPU_UNKNOWN] = "",
                                          [CPU_INTEL] = "GenuineIntel",
                                          [CPU_AMD] = "AuthenticAMD",
                                          [CPU_GRACE] = "NVIDIA",
                                          [CPU_OTHER] = "Other"};
    return vendors[cpu];
}

enum cpu_kind builder_cpu(const char *vendor)
{
    enum cpu_kind cpu = CPU_UNKNOWN;
    while (cpu < CPU_OTHER && strcmp(vendor, builder_cpu_vendor(cpu)) != 0)
        cpu++;
    return cpu;
}
