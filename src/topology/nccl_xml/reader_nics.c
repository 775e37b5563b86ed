/* The NICs of NCCL's XML. */
#include <stdio.h>
#include <string.h>

#include "common/error.h"
#include "common/parse.h"
#include "topology/gpu_model.h"
#include "topology/nccl_xml/reader.h"

enum { EFA_PRODUCTS = 0xefa };

muster_status read_nic(struct xml_reader *reader, const struct xml_element *element,
                       struct xml_scope *scope)
{
    if (scope->device == TOPOLOGY_NONE)
        return MUSTER_OK;
    /* NCCL hangs a NIC that it has fused from several on the switch above them. */
    if (reader->topology->devices[scope->device].kind == PCI_KIND_SWITCH)
        return MUSTER_OK;
    return set_device_kind(reader, element, scope->device, PCI_KIND_NIC);
}

/* What a PCI device most likely is, if it has RDMA. */
static enum port_kind rdma_kind(const struct xml_reader *reader, int index)
{
    if (index == TOPOLOGY_NONE)
        return PORT_ROCE;
    const struct pci_device *device = &reader->topology->devices[index];
    if (device->vendor == VENDOR_AMAZON)
        return device->product >> 4 == EFA_PRODUCTS ? PORT_EFA : PORT_ETHERNET;
    return reader->classes[index] == CLASS_INFINIBAND ? PORT_INFINIBAND : PORT_ROCE;
}

static muster_status describe_port(const struct xml_reader *reader,
                                   const struct xml_element *element, const char *name,
                                   struct nic_port *port)
{
    /* NCCL gives sockets the port 0, and an unknown speed as -1. */
    int mbps = 0, down = 0;
    port->number = strncmp(name, "eth", 3) != 0 && strncmp(name, "en", 2) != 0;
    TRY(xml_number(element, "port", 0, UINT8_MAX, &port->number));
    TRY(xml_number(element, "speed", -1, 100 * 1000 * 1000, &mbps));
    TRY(xml_number(element, "down", 0, 1, &down));
    port->mbps = mbps > 0 ? (uint32_t)mbps : 0;
    port->down = down;

    int kind = port->number ? (int)rdma_kind(reader, port->device) : PORT_ETHERNET;
    const char *layer = xml_text(element, "link_layer");
    const char *layers[PORT_EFA + 1];
    for (int i = 0; i <= PORT_EFA; i++)
        layers[i] = port_kind_name((enum port_kind)i);
    if (layer)
        TRY(parse_choice("link_layer", layer, layers, PORT_EFA + 1, &kind, element->error));
    port->kind = (enum port_kind)kind;
    return MUSTER_OK;
}

/* A dump may list the parts of a fused NIC as well, each in its true place. */
static muster_status add_port(struct topology *topology, const struct nic_port *port, bool fused,
                              muster_error *error)
{
    struct nic_port *known = NULL;
    for (struct nic_port *at = topology->ports; at < topology->ports + topology->port_count; at++)
        if (port->name[0] && strcmp(at->name, port->name) == 0 &&
            (at->number == port->number || at->device != port->device))
            known = at;
    if (known && fused)
        return MUSTER_OK;
    known = known ? known : builder_port(topology);
    if (!known)
        return reader_too_many(error, TOPOLOGY_MAX_PORTS, "NIC ports");
    *known = *port;
    return MUSTER_OK;
}

muster_status read_net(struct xml_reader *reader, const struct xml_element *element,
                       struct xml_scope *scope)
{
    const char *name = xml_text(element, "name");
    if (!name)
        return FAIL(element->error, MUSTER_INVALID, "<net> needs a name");
    struct nic_port port = {.device = scope->device, .node = scope->node};
    TRY(describe_port(reader, element, name, &port));
    if (scope->device != TOPOLOGY_NONE)
        reader->described[scope->device] = true;

    /* A fused NIC is named like mlx5_0+mlx5_1, and has the sum of their speeds. */
    char names[256], *rest = NULL;
    snprintf(names, sizeof names, "%s", name);
    uint32_t parts = 1;
    for (const char *at = names; *at; at++)
        parts += *at == '+';
    port.mbps /= parts;
    for (const char *part = strtok_r(names, "+", &rest); part; part = strtok_r(NULL, "+", &rest)) {
        builder_name(port.name, part);
        TRY(add_port(reader->topology, &port, parts > 1, element->error));
    }
    return MUSTER_OK;
}

muster_status reader_finish_nics(struct xml_reader *reader, muster_error *error)
{
    struct topology *topology = reader->topology;
    for (int i = 0; i < topology->device_count; i++) {
        const struct pci_device *device = &topology->devices[i];
        if (device->kind != PCI_KIND_NIC || reader->described[i])
            continue;
        struct nic_port port = {.device = i, .node = device->node, .kind = rdma_kind(reader, i)};
        /* Vendors list the NICs that GPUDirect uses, and often leave out their make. */
        if (port.kind == PORT_ROCE && device->vendor != VENDOR_MELLANOX) {
            port.kind = device->vendor ? PORT_ETHERNET : PORT_ROCE;
            builder_caveat(topology,
                           "The file does not say whether its Ethernet NICs have RDMA; those %s.",
                           device->vendor ? "of other makers than NVIDIA are taken to have only TCP"
                                          : "of an unknown maker are taken to use RoCE");
        }
        port.number = port.kind != PORT_ETHERNET;
        TRY(add_port(topology, &port, false, error));
    }
    return MUSTER_OK;
}
