/*
 * This machine's PCI tree. sysfs nests each device's folder in those of the bridges above it:
 *
 *     devices/pci0000:00/0000:00:01.0/0000:01:00.0/0000:02:08.0/0000:05:00.0
 *             host bridge  root port    a switch's upper and lower ports  the device
 */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/hash.h"
#include "topology/probe/probe.h"
#include "topology/probe/sysfs.h"

static struct pci_link best_of_end(const char *folder, const char *step)
{
    char speed[32];
    sysfs_line(speed, sizeof speed, "%s/%smax_link_speed", folder, step);
    const struct pci_link link =
        builder_link(speed, sysfs_number(0, "%s/%smax_link_width", folder, step));
    /* A hypervisor's emulated bridges claim this, whatever is below them. */
    const bool emulated = link.gigatransfers < 5 && link.width == 1;
    return emulated ? (struct pci_link){0} : link;
}

static struct pci_link best_of_both_ends(const char *folder)
{
    const struct pci_link own = best_of_end(folder, ""), port = best_of_end(folder, "../");
    if (!port.width)
        return own;
    return (struct pci_link){own.gigatransfers < port.gigatransfers ? own.gigatransfers
                                                                    : port.gigatransfers,
                             own.width < port.width ? own.width : port.width};
}

static enum pci_kind kind_at(const char *folder)
{
    return builder_kind((unsigned)(sysfs_number(0, "%s/class", folder) >> 8),
                        (uint16_t)sysfs_number(0, "%s/vendor", folder));
}

static bool ends_in_function(const char *folder, char bus[BUS_ID_SIZE])
{
    const char *slash = strrchr(folder, '/');
    return slash && bus_id_parse(slash + 1, bus);
}

/* `folder` is a real path, and is cut short. */
/* NOLINTNEXTLINE(misc-no-recursion): the path gets shorter */
static int add_folder(struct probe *probe, char *folder)
{
    struct topology *topology = probe->topology;
    struct pci_device device = {.parent = TOPOLOGY_NONE};
    char above[BUS_ID_SIZE];
    if (!ends_in_function(folder, device.bus))
        return TOPOLOGY_NONE;
    int index = topology_find_device(topology, device.bus);
    if (index != TOPOLOGY_NONE)
        return index;
    probe_step(probe, "reading the PCI device %s", device.bus);
    device.kind = kind_at(folder);
    device.node = probe_node(probe, sysfs_number(-1, "%s/numa_node", folder));
    device.vendor = (uint16_t)sysfs_number(0, "%s/vendor", folder);
    device.product = (uint16_t)sysfs_number(0, "%s/device", folder);
    device.board_vendor = (uint16_t)sysfs_number(0, "%s/subsystem_vendor", folder);
    device.board = (uint16_t)sysfs_number(0, "%s/subsystem_device", folder);
    device.link = best_of_both_ends(folder);

    for (int steps = 0; steps < 2 && ends_in_function(folder, above); steps++)
        *strrchr(folder, '/') = '\0';
    const char *bridge = strrchr(folder, '/');
    device.host_bridge = (int)(hash_text(HASH_START, bridge ? bridge : "") & INT32_MAX);
    device.parent = add_folder(probe, folder);
    if (device.parent != TOPOLOGY_NONE) {
        topology->devices[device.parent].kind = PCI_KIND_SWITCH;
        device.host_bridge = topology->devices[device.parent].host_bridge;
        device.node = topology->devices[device.parent].node;
    }

    index = builder_device(topology, device.bus, device.parent, device.node);
    if (index == TOPOLOGY_NONE) {
        probe_overflow(probe, "PCI devices");
        return index;
    }
    topology->devices[index] = device;
    if (probe->observer && probe->observer->pci_device)
        probe->observer->pci_device(probe->context, &device);
    return index;
}

int probe_function(struct probe *probe, const char *bus)
{
    char link[PATH_MAX], real[PATH_MAX];
    snprintf(link, sizeof link, "%s/sys/bus/pci/devices/%s", probe->root, bus);
    return realpath(link, real) ? add_folder(probe, real) : TOPOLOGY_NONE;
}

void probe_bus(struct probe *probe)
{
    glob_t devices = sysfs_list("%s/sys/bus/pci/devices/*", probe->root);
    if (!devices.gl_pathc && !sysfs_exists("%s/sys/bus/pci/devices/.", probe->root))
        builder_caveat(
            probe->topology,
            "/sys/bus/pci cannot be read, so it is not known which devices are near each other.");
    for (size_t i = 0; i < devices.gl_pathc; i++) {
        const char *folder = devices.gl_pathv[i];
        const enum pci_kind kind = kind_at(folder);
        const bool is_wanted = kind == PCI_KIND_GPU || kind == PCI_KIND_NVSWITCH ||
                               (probe->observer && sysfs_is_rdma_card(folder));
        /* A virtual function counts only where it gives this host a port, or NVML a GPU. */
        if (!is_wanted || sysfs_exists("%s/physfn", folder))
            continue;
        const int device = probe_function(probe, basename(folder));
        if (kind == PCI_KIND_GPU && device != TOPOLOGY_NONE &&
            builder_gpu(probe->topology, device) == TOPOLOGY_NONE)
            probe_overflow(probe, "GPUs");
    }
    globfree(&devices);
}
