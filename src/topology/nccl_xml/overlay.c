/*
 * Laying NCCL_TOPO_FILE over what was found. A virtual machine hides its PCI switches, and the file
 * puts them back. It adds no GPU or NIC, and gives NVLinks only where the driver cannot tell.
 */
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "topology/builder.h"
#include "topology/sources.h"

struct overlay {
    struct topology *found;
    const struct topology *file;
    const char *path;
    muster_error *error;
};

static muster_status place_node(const struct overlay *overlay, int listed, int *index)
{
    const struct numa_node *node = &overlay->file->nodes[listed];
    *index = builder_node(overlay->found, node->id);
    if (*index == TOPOLOGY_NONE)
        return FAIL(overlay->error, MUSTER_INVALID, "%.200s adds too many NUMA nodes",
                    overlay->path);
    if (core_set_count(&node->cores))
        overlay->found->nodes[*index].cores = node->cores;
    return MUSTER_OK;
}

/* Places a device of the file, and the switches above it. */
/* NOLINTNEXTLINE(misc-no-recursion): the reader bounds the depth */
static muster_status place(const struct overlay *overlay, int listed, int *index)
{
    struct topology *found = overlay->found;
    const struct pci_device *wanted = &overlay->file->devices[listed];
    int parent = TOPOLOGY_NONE, node = 0;
    if (wanted->parent != TOPOLOGY_NONE)
        TRY(place(overlay, wanted->parent, &parent));
    TRY(place_node(overlay, wanted->node, &node));

    const int count = found->device_count;
    *index = builder_device(found, wanted->bus, parent, node);
    if (*index == TOPOLOGY_NONE)
        return FAIL(overlay->error, MUSTER_INVALID, "%.200s adds too many PCI switches",
                    overlay->path);
    struct pci_device *device = &found->devices[*index];
    if (*index == count)
        *device = *wanted;
    if (wanted->kind == PCI_KIND_SWITCH && device->kind != PCI_KIND_SWITCH)
        return FAIL(overlay->error, MUSTER_INVALID,
                    "%.200s has a switch at %s, where this machine has a GPU or a NIC; is it the "
                    "file of another kind of server?",
                    overlay->path, wanted->bus);
    if (wanted->host_bridge != TOPOLOGY_NONE || device->parent != parent)
        device->host_bridge = wanted->host_bridge;
    device->parent = parent;
    device->node = node;
    if (wanted->link.width)
        device->link = wanted->link;
    return MUSTER_OK;
}

/* What the file does not list moves with the switch above it. */
static void follow_switches(struct topology *found)
{
    struct pci_device *devices = found->devices;
    for (int i = 0; i < found->device_count; i++) {
        for (int above = devices[i].parent; above != TOPOLOGY_NONE; above = devices[above].parent) {
            devices[i].node = devices[above].node;
            devices[i].host_bridge = devices[above].host_bridge;
        }
    }
    for (struct nic_port *port = found->ports; port < found->ports + found->port_count; port++)
        if (port->device != TOPOLOGY_NONE)
            port->node = devices[port->device].node;
}

/* A listed GPU's links, with its peers numbered as on this machine. */
static struct gpu links_here(const struct overlay *overlay, const struct gpu *listed)
{
    const struct topology *file = overlay->file;
    struct gpu links = {.switch_links = listed->switch_links};
    for (int peer = 0; peer < file->gpu_count; peer++) {
        const int here =
            topology_find_gpu(overlay->found, file->devices[file->gpus[peer].device].bus);
        if (here != TOPOLOGY_NONE)
            links.peer_links[here] = listed->peer_links[peer];
    }
    return links;
}

static void compare_nvlinks(const struct overlay *overlay)
{
    struct topology *found = overlay->found;
    const struct topology *file = overlay->file;
    int taken = 0, differing = 0;
    for (const struct gpu *listed = file->gpus; listed < file->gpus + file->gpu_count; listed++) {
        const int index = topology_find_gpu(found, file->devices[listed->device].bus);
        if (index == TOPOLOGY_NONE || !listed->links_known)
            continue;
        struct gpu *gpu = &found->gpus[index];
        const struct gpu links = links_here(overlay, listed);
        if (gpu->links_known) {
            differing += gpu->switch_links != links.switch_links ||
                         memcmp(gpu->peer_links, links.peer_links, sizeof links.peer_links) != 0;
            continue;
        }
        taken++;
        gpu->links_known = true;
        gpu->switch_links = links.switch_links;
        memcpy(gpu->peer_links, links.peer_links, sizeof links.peer_links);
        gpu->capability = gpu->capability ? gpu->capability : listed->capability;
    }
    if (taken)
        builder_caveat(
            found,
            "The NVLinks of %d of the GPUs are the file's, which the driver could not confirm.",
            taken);
    if (differing)
        builder_caveat(found,
                       "The file gives %d of the GPUs other NVLinks than the driver finds; the "
                       "driver's count.",
                       differing);
}

static muster_status apply(const struct overlay *overlay)
{
    struct topology *found = overlay->found;
    const struct topology *file = overlay->file;
    int placed = 0, absent = 0, index = 0;
    const char *example = NULL;
    for (int i = 0; i < file->device_count; i++) {
        const struct pci_device *wanted = &file->devices[i];
        if (wanted->kind == PCI_KIND_SWITCH || wanted->kind == PCI_KIND_NVSWITCH)
            continue;
        if (topology_find_device(found, wanted->bus) == TOPOLOGY_NONE) {
            example = absent++ ? example : wanted->bus;
            continue;
        }
        placed++;
        TRY(place(overlay, i, &index));
    }
    follow_switches(found);
    builder_caveat(found, "%d of the devices are where this file puts them: %.140s", placed,
                   overlay->path);
    if (absent)
        builder_caveat(found,
                       "This machine has no GPU or NIC for %d of the file's devices, such as %s.",
                       absent, example);
    compare_nvlinks(overlay);
    found->fabric_hosts = file->fabric_hosts;
    builder_finish(found);
    return MUSTER_OK;
}

muster_status topology_overlay(struct topology *found, const char *path, muster_error *error)
{
    struct topology *file = NULL;
    TRY(topology_read(&file, path, error));
    const muster_status status = apply(&(struct overlay){found, file, path, error});
    free(file);
    return status;
}
