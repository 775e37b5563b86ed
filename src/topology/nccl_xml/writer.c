/*
 * Writing NCCL's XML. NCCL's parser knows no declaration, tab or entity, and ignores the attributes
 * that are Muster's own. Those that belong to a job, such as ranks, are left for it to fill in.
 */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/error.h"
#include "common/temporary.h"
#include "topology/builder.h"
#include "topology/sources.h"

static void write_uuid(FILE *file, const char *name, const uint8_t uuid[16])
{
    if (memcmp(uuid, (uint8_t[16]){0}, 16) == 0)
        return;
    fprintf(file, " %s=\"", name);
    for (int i = 0; i < 16; i++)
        fprintf(file, "%02x", uuid[i]);
    fputc('"', file);
}

static void write_number(FILE *file, const char *name, long long number)
{
    if (number)
        fprintf(file, " %s=\"%lld\"", name, number);
}

static void write_id(FILE *file, const char *name, uint16_t id)
{
    if (id)
        fprintf(file, " %s=\"0x%04x\"", name, id);
}

static void write_gpu(FILE *file, const struct topology *topology, const struct gpu *gpu,
                      int indent)
{
    fprintf(file, "%*s<gpu name=\"%s\" nvlinks_known=\"%d\"", indent, "", gpu->name,
            gpu->links_known);
    write_number(file, "sm", gpu->capability);
    write_number(file, "hidden", gpu->hidden);
    write_number(file, "peer_access", gpu->peer_access_granted);
    write_uuid(file, "gpu_uuid", gpu->uuid);
    write_uuid(file, "cluster", gpu->fabric.cluster);
    write_number(file, "clique", gpu->fabric.clique);
    fputs(">\n", file);
    for (int peer = -1; gpu->links_known && peer < topology->gpu_count; peer++) {
        const int count = peer < 0 ? gpu->switch_links : gpu->peer_links[peer];
        if (count)
            fprintf(
                file, "%*s  <nvlink target=\"%s\" count=\"%d\" tclass=\"0x%04x00\"/>\n", indent, "",
                peer < 0 ? "fffffff:ffff:ff" : topology->devices[topology->gpus[peer].device].bus,
                count, peer < 0 ? CLASS_NVSWITCH : CLASS_GPU);
    }
    if (gpu->c2c_gbps > 0)
        fprintf(file, "%*s  <c2c bw=\"%.0f\" count=\"1\"/>\n", indent, "", gpu->c2c_gbps * 1000);
    fprintf(file, "%*s</gpu>\n", indent, "");
}

static void write_ports(FILE *file, const struct topology *topology, int node, int device,
                        int indent)
{
    bool open = false;
    for (const struct nic_port *port = topology->ports;
         port < topology->ports + topology->port_count; port++) {
        if (port->device != device || port->node != node || !port->name[0])
            continue;
        if (!open)
            fprintf(file, "%*s<nic>\n", indent, "");
        open = true;
        fprintf(file, "%*s  <net name=\"%s\" port=\"%d\" link_layer=\"%s\"", indent, "", port->name,
                port->number, port_kind_name(port->kind));
        write_number(file, "speed", port->mbps);
        write_number(file, "down", port->down);
        fputs("/>\n", file);
    }
    if (open)
        fprintf(file, "%*s</nic>\n", indent, "");
}

static void open_device(FILE *file, const struct topology *topology, int index, int indent)
{
    static const int classes[] = {[PCI_KIND_SWITCH] = CLASS_BRIDGE,
                                  [PCI_KIND_GPU] = CLASS_GPU,
                                  [PCI_KIND_NIC] = CLASS_ETHERNET,
                                  [PCI_KIND_NVSWITCH] = CLASS_NVSWITCH,
                                  [PCI_KIND_OTHER] = CLASS_UNASSIGNED};
    const struct pci_device *device = &topology->devices[index];
    const struct nic_port *port = builder_port_at(topology, index);
    const bool infiniband = device->kind == PCI_KIND_NIC && port && port->kind == PORT_INFINIBAND;
    fprintf(file, "%*s<pci busid=\"%s\" class=\"0x%04x00\"", indent, "", device->bus,
            infiniband ? CLASS_INFINIBAND : classes[device->kind]);
    write_id(file, "vendor", device->vendor);
    write_id(file, "device", device->product);
    write_id(file, "subsystem_vendor", device->board_vendor);
    write_id(file, "subsystem_device", device->board);
    const int tenths = (int)(device->link.gigatransfers * 10);
    if (device->link.width)
        fprintf(file, " link_speed=\"%d.%d GT/s PCIe\" link_width=\"%d\"", tenths / 10, tenths % 10,
                device->link.width);
    else /* NCCL refuses a device without them */
        fputs(" link_speed=\"\" link_width=\"0\"", file);
    if (device->parent == TOPOLOGY_NONE && device->host_bridge != TOPOLOGY_NONE)
        fprintf(file, " host_bridge=\"%d\"", device->host_bridge);
    fputs(">\n", file);
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the PCI tree */
static void write_below(FILE *file, const struct topology *topology, int node, int parent,
                        int indent)
{
    for (int i = 0; i < topology->device_count; i++) {
        const struct pci_device *device = &topology->devices[i];
        if (device->parent != parent || device->node != node)
            continue;
        open_device(file, topology, i, indent);
        const int gpu = topology_find_gpu(topology, device->bus);
        if (gpu != TOPOLOGY_NONE)
            write_gpu(file, topology, &topology->gpus[gpu], indent + 2);
        write_below(file, topology, node, i, indent + 2);
        fprintf(file, "%*s</pci>\n", indent, "");
    }
    write_ports(file, topology, node, parent, indent);
}

static void write_cores(FILE *file, const struct core_set *cores)
{
    bool started = false;
    for (int group = TOPOLOGY_MAX_CORES / 32 - 1; group >= 0; group--) {
        const uint32_t bits = (uint32_t)(cores->words[group / 2] >> group % 2 * 32);
        if (started || bits)
            fprintf(file, "%s%08x%s", started ? "" : " affinity=\"", bits, group ? "," : "\"");
        started |= bits != 0;
    }
}

void topology_print(const struct topology *topology, FILE *file)
{
    fputs("<system version=\"1\"", file);
    write_number(file, "fabric_hosts", topology->fabric_hosts);
    fputs(">\n", file);
    for (int node = 0; node < topology->node_count; node++) {
        fprintf(file, "  <cpu numaid=\"%d\"", topology->nodes[node].id);
        write_cores(file, &topology->nodes[node].cores);
        if (topology->cpu != CPU_UNKNOWN)
            fprintf(file, " vendor=\"%s\"", builder_cpu_vendor(topology->cpu));
        fputs(">\n", file);
        write_below(file, topology, node, TOPOLOGY_NONE, 4);
        fputs("  </cpu>\n", file);
    }
    fputs("</system>\n", file);
}

static bool write_to(const struct topology *topology, const char *path)
{
    FILE *file = fopen(path, "we");
    if (!file)
        return false;
    topology_print(topology, file);
    const bool whole = !ferror(file);
    return fclose(file) == 0 && whole;
}

muster_status topology_write(const struct topology *topology, const char *path, muster_error *error)
{
    /* Such as /dev/stdout, which must not be replaced. */
    struct stat existing;
    if (lstat(path, &existing) == 0 && !S_ISREG(existing.st_mode))
        return write_to(topology, path) ? MUSTER_OK
                                        : FAIL_ERRNO(error, "cannot write %.200s", path);

    struct temporary draft;
    FILE *file = temporary_open_draft(&draft, path);
    if (file)
        topology_print(topology, file);
    return file && temporary_close_draft(&draft, file, path)
               ? MUSTER_OK
               : FAIL_ERRNO(error, "cannot write %.200s", path);
}
