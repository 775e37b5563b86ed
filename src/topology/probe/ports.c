/* This machine's RDMA ports, and its other network interfaces. No device is opened. */
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "topology/gpu_model.h"
#include "topology/probe/probe.h"
#include "topology/probe/sysfs.h"

enum { STATE_ACTIVE = 4 };

static int device_behind(struct probe *probe, const char *folder)
{
    char link[PATH_MAX + 8], bus[BUS_ID_SIZE];
    snprintf(link, sizeof link, "%s/device", folder);
    sysfs_pci_function(link, bus);
    return bus[0] ? probe_function(probe, bus) : TOPOLOGY_NONE;
}

static void add_port(struct probe *probe, const char *name, struct nic_port port)
{
    struct topology *topology = probe->topology;
    builder_name(port.name, name);
    if (port.device != TOPOLOGY_NONE) {
        topology->devices[port.device].kind = PCI_KIND_NIC;
        port.node = topology->devices[port.device].node;
    }
    struct nic_port *added = builder_port(topology);
    if (added)
        *added = port;
    else
        probe_overflow(probe, "NIC ports");
}

static void add_rdma_device(struct probe *probe, const char *folder)
{
    char layer[32];
    const int device = device_behind(probe, folder);
    const bool amazon =
        device != TOPOLOGY_NONE && probe->topology->devices[device].vendor == VENDOR_AMAZON;
    for (int number = 1;; number++) {
        probe_step(probe, "reading the state of %s:%d", basename(folder), number);
        if (!*sysfs_line(layer, sizeof layer, "%s/ports/%d/link_layer", folder, number))
            return;
        const enum port_kind kind = strcmp(layer, "InfiniBand") == 0 ? PORT_INFINIBAND : PORT_ROCE;
        const struct nic_port port = {
            .number = number,
            .device = device,
            .kind = amazon ? PORT_EFA : kind,
            .mbps = sysfs_port_mbps(folder, number),
            .down = sysfs_number(0, "%s/ports/%d/state", folder, number) != STATE_ACTIVE};
        if (!sysfs_port_manages_switches(folder, number))
            add_port(probe, basename(folder), port);
        if (probe->observer && probe->observer->rdma_port)
            probe->observer->rdma_port(probe->context, &port, folder);
    }
}

static void add_interface(struct probe *probe, const char *folder)
{
    char state[32];

    /* Loopback, bridges and the like have no hardware. */
    if (!sysfs_exists("%s/device", folder))
        return;
    const int device = device_behind(probe, folder);
    const struct nic_port *other = builder_port_at(probe->topology, device);
    if (device != TOPOLOGY_NONE && other && other->kind != PORT_ETHERNET)
        return;
    probe_step(probe, "reading the state of %s", basename(folder));
    const long mbps = sysfs_number(0, "%s/speed", folder);
    sysfs_line(state, sizeof state, "%s/operstate", folder);
    add_port(probe, basename(folder),
             (struct nic_port){.device = device,
                               .kind = PORT_ETHERNET,
                               .mbps = mbps > 0 && mbps < INT32_MAX ? (uint32_t)mbps : 0,
                               .down = strstr(state, "down") != NULL});
}

void probe_ports(struct probe *probe)
{
    glob_t found = sysfs_list("%s/sys/class/infiniband/*", probe->root);
    for (size_t i = 0; i < found.gl_pathc; i++)
        add_rdma_device(probe, found.gl_pathv[i]);
    globfree(&found);
    found = sysfs_list("%s/sys/class/net/*", probe->root);
    for (size_t i = 0; i < found.gl_pathc; i++)
        add_interface(probe, found.gl_pathv[i]);
    globfree(&found);
}
