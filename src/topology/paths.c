/* Finding a server's devices, and the path between two of them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "topology/gpu_model.h"

bool bus_id_parse(const char *text, char bus[BUS_ID_SIZE])
{
    char domain[9], number[3], slot[3];
    int length = 0;
    if (!text || sscanf(text, "%8[0-9a-fA-F]:%2[0-9a-fA-F]:%2[0-9a-fA-F]%n", domain, number, slot,
                        &length) != 3)
        return false;
    /* device_info leaves the function out, and a GPU is the first. */
    const char *function = text[length] ? text + length : ".0";
    if (function[0] != '.' || function[1] < '0' || function[1] > '7' || function[2])
        return false;
    snprintf(bus, BUS_ID_SIZE, "%04x:%02x:%02x.%c", (uint32_t)strtoul(domain, NULL, 16),
             (uint8_t)strtoul(number, NULL, 16), (uint8_t)strtoul(slot, NULL, 16), function[1]);
    return true;
}

int topology_find_device(const struct topology *topology, const char *bus)
{
    char wanted[BUS_ID_SIZE];
    if (bus_id_parse(bus, wanted))
        for (int i = 0; i < topology->device_count; i++)
            if (strcmp(topology->devices[i].bus, wanted) == 0)
                return i;
    return TOPOLOGY_NONE;
}

static int gpu_at(const struct topology *topology, int device)
{
    for (int i = 0; i < topology->gpu_count; i++)
        if (topology->gpus[i].device == device)
            return i;
    return TOPOLOGY_NONE;
}

int topology_find_gpu(const struct topology *topology, const char *bus)
{
    return gpu_at(topology, topology_find_device(topology, bus));
}

int gpu_link_count(const struct gpu *gpu)
{
    int count = gpu->switch_links;
    for (int peer = 0; peer < TOPOLOGY_MAX_GPUS; peer++)
        count += gpu->peer_links[peer];
    return count;
}

float pci_link_gbps(struct pci_link link)
{
    const float payload = link.gigatransfers < 8    ? 8.0F / 10
                          : link.gigatransfers < 64 ? 128.0F / 130
                                                    : 242.0F / 256;
    return link.gigatransfers * payload * (float)link.width / 8;
}

/* Of two rates, of which 0 is an unknown one. */
static float slower(float a, float b)
{
    return a == 0 || (b != 0 && b < a) ? b : a;
}

/* Broadcom's PEX88000 and PEX89000 show themselves as two levels, with a synthetic link between. */
static bool is_inner_half(const struct topology *topology, const struct pci_device *device)
{
    if (device->parent == TOPOLOGY_NONE || device->vendor != VENDOR_BROADCOM ||
        device->product != topology->devices[device->parent].product)
        return false;
    return (device->product == 0xc010 && device->board >> 12 == 0xa) ||
           (device->product == 0xc030 && device->board >> 12 == 0x1);
}

/* The slowest link from a device up to a switch above it, or to the CPU. */
static float rate_up_to(const struct topology *topology, int device, int top)
{
    const int gpu = gpu_at(topology, device);
    if (top == TOPOLOGY_NONE && gpu != TOPOLOGY_NONE && topology->gpus[gpu].c2c_gbps > 0)
        return topology->gpus[gpu].c2c_gbps;
    float gbps = 0;
    for (int at = device; at != top; at = topology->devices[at].parent)
        if (!is_inner_half(topology, &topology->devices[at]))
            gbps = slower(gbps, pci_link_gbps(topology->devices[at].link));
    return gbps;
}

/* The switch above a device, whose two levels count as one, as they do for NCCL. */
static int whole_switch_above(const struct topology *topology, const struct pci_device *device)
{
    const int parent = device->parent;
    return parent != TOPOLOGY_NONE && is_inner_half(topology, &topology->devices[parent])
               ? topology->devices[parent].parent
               : parent;
}

static int lowest_above_both(const struct pci_device *devices, int device, int other)
{
    for (int a = device; a != TOPOLOGY_NONE; a = devices[a].parent)
        for (int b = other; b != TOPOLOGY_NONE; b = devices[b].parent)
            if (a == b)
                return a;
    return TOPOLOGY_NONE;
}

static bool share_a_card(const struct pci_device *a, const struct pci_device *b)
{
    return a->parent == b->parent && a->node == b->node &&
           strncmp(a->bus, b->bus, strlen(a->bus) - 1) == 0;
}

static void add_nvlinks(const struct topology *topology, int gpu, int peer,
                        struct topology_path *path)
{
    const struct gpu *a = &topology->gpus[gpu], *b = &topology->gpus[peer];
    const int there = a->links_known ? a->peer_links[peer] : b->peer_links[gpu];
    const int back = b->links_known ? b->peer_links[gpu] : there;
    const bool one_fabric =
        a->hidden || b->hidden || !memcmp(&a->fabric, &b->fabric, sizeof a->fabric);
    path->nvlinks = there < back ? there : back;
    if (!path->nvlinks && a->links_known && b->links_known && one_fabric) {
        path->nvlinks = a->switch_links < b->switch_links ? a->switch_links : b->switch_links;
        path->switched = path->nvlinks > 0;
    }
    path->nvlink_gbps = (float)path->nvlinks * slower(a->nvlink_gbps, b->nvlink_gbps);
}

struct topology_path topology_path(const struct topology *topology, int device, int other)
{
    if (device == TOPOLOGY_NONE || other == TOPOLOGY_NONE)
        return (struct topology_path){.distance = PCI_SYS};
    if (device == other)
        return (struct topology_path){.distance = PCI_LOC};

    const struct pci_device *a = &topology->devices[device], *b = &topology->devices[other];
    const int top = lowest_above_both(topology->devices, device, other);
    struct topology_path path = {
        .pci_gbps = slower(rate_up_to(topology, device, top), rate_up_to(topology, other, top))};
    if (top != TOPOLOGY_NONE || share_a_card(a, b))
        path.distance =
            whole_switch_above(topology, a) == whole_switch_above(topology, b) ? PCI_PIX : PCI_PXB;
    else
        path.distance = a->node == b->node ? PCI_PHB : PCI_SYS;
    path.across_halves = path.distance == PCI_PIX && a->parent != b->parent;
    path.across_bridges = path.distance == PCI_PHB && a->host_bridge != b->host_bridge &&
                          a->host_bridge != TOPOLOGY_NONE && b->host_bridge != TOPOLOGY_NONE;

    const int gpu = gpu_at(topology, device), peer = gpu_at(topology, other);
    if (gpu != TOPOLOGY_NONE && peer != TOPOLOGY_NONE)
        add_nvlinks(topology, gpu, peer, &path);
    return path;
}

enum pci_distance topology_nic_distance(const struct topology *topology, const char *gpu_bus,
                                        const char *nic_bus)
{
    if (!topology)
        return PCI_SYS;
    const enum pci_distance distance =
        topology_path(topology, topology_find_device(topology, gpu_bus),
                      topology_find_device(topology, nic_bus))
            .distance;
    return distance == PCI_PHB && topology->cpu == CPU_GRACE ? PCI_PXB : distance;
}
