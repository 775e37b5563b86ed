/* The PCI tree of NCCL's XML. */
#include <string.h>

#include "common/error.h"
#include "topology/gpu_model.h"
#include "topology/nccl_xml/reader.h"

static muster_status read_id(const struct xml_element *element, const char *name, uint16_t *id)
{
    int value = *id;
    TRY(xml_number(element, name, 0, UINT16_MAX, &value));
    *id = (uint16_t)value;
    return MUSTER_OK;
}

/* NCCL copies both from sysfs, which has "Unknown" and 255 for a device without a link. */
static muster_status read_link(const struct xml_element *element, struct pci_link *link)
{
    const char *speed = xml_text(element, "link_speed");
    int width = 0;
    TRY(xml_number(element, "link_width", 0, UINT8_MAX, &width));
    if (speed && !builder_link(speed, 1).width && strncmp(speed, "Unknown", 7) != 0)
        return FAIL(element->error, MUSTER_INVALID,
                    "<pci> has link_speed=\"%.40s\", which is not like \"32.0 GT/s PCIe\"", speed);
    *link = builder_link(speed ? speed : "", width ? width : 16); /* as NCCL assumes */
    return MUSTER_OK;
}

/* NCCL writes only the first byte where it does not know the others. */
static muster_status read_class(const struct xml_element *element, int *class)
{
    TRY(xml_number(element, "class", 0, 0xffffff, class));
    *class = *class <= UINT8_MAX ? *class << 8 : *class >> 8;
    return MUSTER_OK;
}

static muster_status describe_device(struct xml_reader *reader, const struct xml_element *element,
                                     int index)
{
    struct pci_device *device = &reader->topology->devices[index];
    int class = 0;
    TRY(read_class(element, &class));
    TRY(read_id(element, "vendor", &device->vendor));
    TRY(read_id(element, "device", &device->product));
    TRY(read_id(element, "subsystem_vendor", &device->board_vendor));
    TRY(read_id(element, "subsystem_device", &device->board));
    TRY(read_link(element, &device->link));
    if (!class && device->vendor == VENDOR_NVIDIA && gpu_model_of(device->product))
        class = CLASS_GPU;
    reader->classes[index] = (uint16_t) class;
    device->kind = builder_kind((unsigned)class, device->vendor);
    if (device->parent == TOPOLOGY_NONE)
        return xml_number(element, "host_bridge", 0, INT32_MAX, &device->host_bridge);
    device->host_bridge = reader->topology->devices[device->parent].host_bridge;
    return MUSTER_OK;
}

muster_status read_pci(struct xml_reader *reader, const struct xml_element *element,
                       struct xml_scope *scope)
{
    struct topology *topology = reader->topology;
    const char *text = xml_text(element, "busid");
    char bus[BUS_ID_SIZE];
    if (!bus_id_parse(text, bus))
        return FAIL(element->error, MUSTER_INVALID,
                    "<pci> has busid=\"%.40s\", which is not like 0000:0c:00.0", text ? text : "");
    const int parent = scope->device, count = topology->device_count;
    if (parent != TOPOLOGY_NONE)
        TRY(set_device_kind(reader, element, parent, PCI_KIND_SWITCH));
    scope->device = builder_device(topology, bus, parent, scope->node);
    if (scope->device == TOPOLOGY_NONE)
        return reader_too_many(element->error, TOPOLOGY_MAX_DEVICES, "PCI devices");
    if (scope->device == count)
        return describe_device(reader, element, scope->device);

    /* NCCL repeats a device that two ranks describe differently. */
    const struct pci_device *earlier = &topology->devices[scope->device];
    if (earlier->parent != parent || earlier->node != scope->node)
        return FAIL(element->error, MUSTER_INVALID, "%s is in two places", bus);
    return MUSTER_OK;
}

muster_status set_device_kind(struct xml_reader *reader, const struct xml_element *element,
                              int index, enum pci_kind kind)
{
    struct pci_device *device = &reader->topology->devices[index];
    if (device->kind != kind && device->kind != PCI_KIND_OTHER)
        return FAIL(element->error, MUSTER_INVALID,
                    "%s cannot hold <%s>, because it is another kind of device", device->bus,
                    element->name);
    device->kind = kind;
    return MUSTER_OK;
}
