/* Reading NCCL's topology XML into a topology. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/hash.h"
#include "common/parse.h"
#include "common/sizes.h"
#include "topology/builder.h"
#include "topology/gpu_model.h"
#include "topology/nccl_xml/xml.h"
#include "topology/sources.h"

enum { MAX_NVLINKS = 64, MAX_HOSTS = 1024 };

/* IN_OTHER is an element that NCCL ignores too, or one of another host. */
enum scope_kind { IN_OTHER, IN_SYSTEM, IN_CPU, IN_PCI, IN_GPU, IN_NIC };

struct xml_scope {
    enum scope_kind kind;
    int node, device;
};

struct xml_reader {
    struct topology *topology;
    struct xml_scope scopes[XML_MAX_DEPTH];
    uint16_t classes[TOPOLOGY_MAX_DEVICES];
    bool described[TOPOLOGY_MAX_DEVICES]; /* by a <gpu> or a <net> */
    int host_count;
    int host; /* of the last <cpu> */
    struct fused_host {
        uint64_t hash;
        int gpus, nvlinks;
    } hosts[MAX_HOSTS];

    /* NVLinks may lead to GPUs that come later in the file. */
    int link_count;
    struct pending_link {
        int device, count;
        int class; /* of its target; 0 if not given */
        char target[BUS_ID_SIZE];
    } links[TOPOLOGY_MAX_GPUS * MAX_NVLINKS];
};

/* `scope` starts as a copy of the enclosing one. */
typedef muster_status element_reader(struct xml_reader *reader, const struct xml_element *element,
                                     struct xml_scope *scope);

static muster_status fail_too_many(muster_error *error, int most, const char *things)
{
    return FAIL(error, MUSTER_INVALID, "there are more than %d %s", most, things);
}

/* Makes a device of the kind that holds `element`, unless it is known to be of another. */
static muster_status set_device_kind(struct xml_reader *reader, const struct xml_element *element,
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

/* ---- The PCI tree */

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

static muster_status read_pci(struct xml_reader *reader, const struct xml_element *element,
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
        return fail_too_many(element->error, TOPOLOGY_MAX_DEVICES, "PCI devices");
    if (scope->device == count)
        return describe_device(reader, element, scope->device);

    /* NCCL repeats a device that two ranks describe differently. */
    const struct pci_device *earlier = &topology->devices[scope->device];
    if (earlier->parent != parent || earlier->node != scope->node)
        return FAIL(element->error, MUSTER_INVALID, "%s is in two places", bus);
    return MUSTER_OK;
}

/* ---- GPUs and NVLinks */

enum { NVSWITCH_CODE = CLASS_NVSWITCH << 8, MAX_MEGABYTES = 10 * 1000 * 1000 };

static struct gpu *gpu_at(const struct xml_reader *reader, int device)
{
    const int index = builder_gpu(reader->topology, device);
    return index == TOPOLOGY_NONE ? NULL : &reader->topology->gpus[index];
}

/* What only Muster writes. */
static muster_status read_additions(const struct xml_element *element, struct gpu *gpu)
{
    int hidden = 0, peer_access = 0;
    const char *name = xml_text(element, "name"), *clique = xml_text(element, "clique");
    builder_name(gpu->name, name ? name : "");
    TRY(xml_number(element, "hidden", 0, 1, &hidden));
    TRY(xml_number(element, "peer_access", 0, 1, &peer_access));
    gpu->hidden = hidden;
    gpu->peer_access_granted = peer_access;
    uint64_t number = 0;
    if (clique && (!parse_digits(clique, 10, &number) || number > UINT32_MAX))
        return parse_invalid("clique", clique, "a number of 32 bits", element->error);
    gpu->fabric.clique = (uint32_t)number;
    TRY(xml_uuid(element, "cluster", gpu->fabric.cluster));
    return xml_uuid(element, "gpu_uuid", gpu->uuid);
}

static muster_status read_gpu(struct xml_reader *reader, const struct xml_element *element,
                              struct xml_scope *scope)
{
    if (reader->topology->devices[scope->device].vendor == VENDOR_AMD)
        return FAIL(element->error, MUSTER_INVALID,
                    "%s is one of AMD's GPUs, and Muster knows only NVIDIA's",
                    reader->topology->devices[scope->device].bus);
    TRY(set_device_kind(reader, element, scope->device, PCI_KIND_GPU));

    /* A dump has a <gpu> for each rank that shares the GPU. */
    if (reader->described[scope->device]) {
        scope->kind = IN_OTHER;
        return MUSTER_OK;
    }
    reader->described[scope->device] = true;
    struct gpu *gpu = gpu_at(reader, scope->device);
    if (!gpu)
        return fail_too_many(element->error, TOPOLOGY_MAX_GPUS, "GPUs");

    /* In a job's dump, a <gpu> without <nvlink> has no links. Elsewhere they are unknown. */
    int known = xml_text(element, "rank") != NULL;
    TRY(xml_number(element, "nvlinks_known", 0, 1, &known));
    gpu->links_known = known;
    TRY(xml_number(element, "sm", 0, 9999, &gpu->capability));
    return read_additions(element, gpu);
}

static muster_status read_nvlink(struct xml_reader *reader, const struct xml_element *element,
                                 struct xml_scope *scope)
{
    if (reader->link_count == COUNT_OF(reader->links))
        return fail_too_many(element->error, reader->link_count, "<nvlink> elements");
    struct pending_link *link = &reader->links[reader->link_count++];
    *link = (struct pending_link){.device = scope->device, .count = -1};
    TRY(xml_number(element, "count", 0, MAX_NVLINKS, &link->count));
    TRY(xml_number(element, "tclass", 0, 0xffffff, &link->class));
    const char *target = xml_text(element, "target");
    if (link->count < 0 || (!target && link->class != NVSWITCH_CODE))
        return FAIL(element->error, MUSTER_INVALID, "<nvlink> needs a count and a target");

    /* An NVSwitch that the host cannot see has a target such as fffffff:ffff:ff. */
    if (!bus_id_parse(target, link->target) && link->class != NVSWITCH_CODE && target &&
        strncmp(target, "fff", 3) != 0)
        return FAIL(element->error, MUSTER_INVALID,
                    "<nvlink> has target=\"%.40s\", which is not like 0000:0c:00.0", target);
    gpu_at(reader, scope->device)->links_known = true;
    return MUSTER_OK;
}

static muster_status read_c2c(struct xml_reader *reader, const struct xml_element *element,
                              struct xml_scope *scope)
{
    int megabytes = 0, count = 1;
    TRY(xml_number(element, "bw", 0, MAX_MEGABYTES, &megabytes));
    TRY(xml_number(element, "count", 0, MAX_NVLINKS, &count));
    if (megabytes * count > MAX_MEGABYTES)
        return fail_too_many(element->error, MAX_MEGABYTES, "MB/s in <c2c>");
    gpu_at(reader, scope->device)->c2c_gbps = (float)(megabytes * count) / 1000;
    reader->topology->cpu = CPU_GRACE;
    return MUSTER_OK;
}

static muster_status connect_link(struct xml_reader *reader, const struct pending_link *link,
                                  muster_error *error)
{
    struct topology *topology = reader->topology;
    struct gpu *gpu = gpu_at(reader, link->device);
    const int peer = topology_find_gpu(topology, link->target);
    if (link->class == NVSWITCH_CODE || (!link->class && peer == TOPOLOGY_NONE))
        gpu->switch_links += link->count;
    else if (peer == TOPOLOGY_NONE)
        builder_caveat(topology, "Some NVLinks lead to devices that the file leaves out.");
    else
        gpu->peer_links[peer] += (uint8_t)link->count;
    if (gpu_link_count(gpu) > MAX_NVLINKS)
        return FAIL(error, MUSTER_INVALID, "%s has more than %d NVLinks",
                    topology->devices[link->device].bus, MAX_NVLINKS);
    return MUSTER_OK;
}

static muster_status finish_gpus(struct xml_reader *reader, muster_error *error)
{
    struct topology *topology = reader->topology;
    for (int i = 0; i < topology->device_count; i++)
        if (topology->devices[i].kind == PCI_KIND_GPU && !gpu_at(reader, i))
            return fail_too_many(error, TOPOLOGY_MAX_GPUS, "GPUs");
    for (int i = 0; i < reader->link_count; i++)
        TRY(connect_link(reader, &reader->links[i], error));
    builder_drop_loops(topology);
    return MUSTER_OK;
}

/* ---- NICs */

enum { EFA_PRODUCTS = 0xefa };

static muster_status read_nic(struct xml_reader *reader, const struct xml_element *element,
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
        return fail_too_many(error, TOPOLOGY_MAX_PORTS, "NIC ports");
    *known = *port;
    return MUSTER_OK;
}

static muster_status read_net(struct xml_reader *reader, const struct xml_element *element,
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

static muster_status finish_nics(struct xml_reader *reader, muster_error *error)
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

/* ---- The document, its hosts, and which element may stand where */

#define MAX_BYTES (16 * MIB)
#define WANTED "NCCL's XML, which a job writes with NCCL_TOPO_DUMP_FILE=FILE"

static muster_status read_system(struct xml_reader *reader, const struct xml_element *element)
{
    if (strcmp(element->name, "system") != 0)
        return FAIL(element->error, MUSTER_INVALID,
                    "it starts with <%.40s>, not <system>; a topology is " WANTED, element->name);
    int version = 1;
    reader->scopes[0] = (struct xml_scope){IN_SYSTEM, TOPOLOGY_NONE, TOPOLOGY_NONE};
    TRY(xml_number(element, "version", 0, INT32_MAX, &version));
    if (version != 1)
        return FAIL(element->error, MUSTER_INVALID,
                    "it has version=\"%d\"%s; Muster reads only version 1, which NCCL writes for "
                    "NVIDIA's GPUs",
                    version, version == 2 ? ", as RCCL's files for AMD's GPUs do" : "");
    return xml_number(element, "fabric_hosts", 0, MAX_HOSTS, &reader->topology->fabric_hosts);
}

static enum cpu_kind cpu_of(const char *architecture, const char *vendor)
{
    if (!vendor)
        return architecture && strcmp(architecture, "x86_64") != 0 ? CPU_OTHER : CPU_UNKNOWN;
    return builder_cpu(vendor);
}

/* NCCL joins the hosts of one NVLink domain in a single dump. */
static muster_status find_host(struct xml_reader *reader, const struct xml_element *element)
{
    const char *text = xml_text(element, "host_hash");
    reader->host = 0;
    if (!text)
        return MUSTER_OK;
    const uint64_t hash = hash_text(HASH_START, text);
    while (reader->host < reader->host_count && reader->hosts[reader->host].hash != hash)
        reader->host++;
    if (reader->host == MAX_HOSTS)
        return fail_too_many(element->error, MAX_HOSTS, "hosts");
    reader->host_count += reader->host == reader->host_count;
    reader->hosts[reader->host].hash = hash;
    return MUSTER_OK;
}

/* Other hosts are only counted, so that a healthy first host cannot hide their faults. */
static muster_status count_in_host(struct xml_reader *reader, const struct xml_element *element)
{
    struct fused_host *host = &reader->hosts[reader->host];
    int count = 0;
    if (strcmp(element->name, "nvlink") == 0)
        TRY(xml_number(element, "count", 0, MAX_NVLINKS, &count));
    host->nvlinks += count;
    host->gpus += strcmp(element->name, "gpu") == 0;
    return MUSTER_OK;
}

static void compare_hosts(const struct xml_reader *reader)
{
    const struct fused_host *hosts = reader->hosts;
    reader->topology->fabric_hosts = reader->host_count;
    builder_caveat(reader->topology,
                   "The file joins %d hosts of one NVLink domain; this is the first.",
                   reader->host_count);
    for (int i = 1; i < reader->host_count; i++) {
        if (hosts[i].gpus == hosts[0].gpus && hosts[i].nvlinks == hosts[0].nvlinks)
            continue;
        builder_caveat(reader->topology,
                       "They differ: host %d of the file has %d GPUs with %d NVLinks, and the "
                       "first %d with %d.",
                       i + 1, hosts[i].gpus, hosts[i].nvlinks, hosts[0].gpus, hosts[0].nvlinks);
        return;
    }
}

static muster_status read_cpu(struct xml_reader *reader, const struct xml_element *element,
                              struct xml_scope *scope)
{
    struct topology *topology = reader->topology;
    TRY(find_host(reader, element));
    if (reader->host > 0) {
        scope->kind = IN_OTHER;
        return MUSTER_OK;
    }
    int id = TOPOLOGY_NONE;
    TRY(xml_number(element, "numaid", TOPOLOGY_NONE, UINT16_MAX, &id));
    scope->node = builder_node(topology, id);
    if (scope->node == TOPOLOGY_NONE)
        return fail_too_many(element->error, TOPOLOGY_MAX_NODES, "NUMA nodes");
    const char *mask = xml_text(element, "affinity");
    if (mask && !core_set_parse(mask, &topology->nodes[scope->node].cores))
        return FAIL(element->error, MUSTER_INVALID,
                    "<cpu> has affinity=\"%.40s\", which is not a mask of up to %d cores, such as "
                    "0000ffff,00000000",
                    mask, TOPOLOGY_MAX_CORES);
    if (topology->cpu == CPU_UNKNOWN)
        topology->cpu = cpu_of(xml_text(element, "arch"), xml_text(element, "vendor"));
    return MUSTER_OK;
}

static const struct {
    const char *name;
    unsigned within; /* a bit for each scope_kind */
    enum scope_kind opens;
    element_reader *read;
} grammar[] = {
    {"cpu", 1 << IN_SYSTEM, IN_CPU, read_cpu}, {"pci", 1 << IN_CPU | 1 << IN_PCI, IN_PCI, read_pci},
    {"gpu", 1 << IN_PCI, IN_GPU, read_gpu},    {"nvlink", 1 << IN_GPU, IN_OTHER, read_nvlink},
    {"c2c", 1 << IN_GPU, IN_OTHER, read_c2c},  {"nic", 1 << IN_CPU | 1 << IN_PCI, IN_NIC, read_nic},
    {"net", 1 << IN_NIC, IN_OTHER, read_net},
};

static muster_status visit(void *context, const struct xml_element *element)
{
    struct xml_reader *reader = context;
    if (element->depth == 0)
        return read_system(reader, element);
    TRY(count_in_host(reader, element));
    const struct xml_scope *outer = &reader->scopes[element->depth - 1];
    struct xml_scope *scope = &reader->scopes[element->depth];
    *scope = (struct xml_scope){IN_OTHER, outer->node, outer->device};
    for (size_t i = 0; outer->kind != IN_OTHER && i < COUNT_OF(grammar); i++) {
        if (strcmp(element->name, grammar[i].name) != 0)
            continue;
        if (!(grammar[i].within >> outer->kind & 1))
            return FAIL(element->error, MUSTER_INVALID, "<%s> does not belong here", element->name);
        scope->kind = grammar[i].opens;
        return grammar[i].read(reader, element, scope);
    }
    return MUSTER_OK;
}

static muster_status finish(struct xml_reader *reader, muster_error *error)
{
    struct topology *topology = reader->topology;
    if (!topology->node_count)
        return FAIL(error, MUSTER_INVALID, "it has no <cpu>, so it describes no server");
    TRY(finish_gpus(reader, error));
    TRY(finish_nics(reader, error));
    builder_finish(topology);
    if (reader->host_count > 1)
        compare_hosts(reader);
    int unnamed = 0;
    for (int i = 0; i < topology->device_count; i++)
        unnamed += topology->devices[i].kind == PCI_KIND_OTHER && !reader->classes[i];
    if (unnamed)
        builder_caveat(topology,
                       "The file does not say what %d of its devices are: it only places them, as "
                       "NCCL_TOPO_FILE on the server itself.",
                       unnamed);
    return MUSTER_OK;
}

static muster_status read_document(struct xml_reader *reader, const char *bytes, size_t size,
                                   muster_error *error)
{
    if (size > MAX_BYTES)
        return FAIL(error, MUSTER_INVALID, "it is larger than %d MiB", (int)(MAX_BYTES / MIB));
    const muster_status status = xml_walk(bytes, size, visit, reader, error);
    if (status == MUSTER_OK)
        return finish(reader, error);
    if (memmem(bytes, size, "GPU0", 4) && reader->scopes[0].kind != IN_SYSTEM)
        error_format(error, "it looks like the text of nvidia-smi topo -m, which lacks the PCI "
                            "tree; a topology is " WANTED);
    else if (!memchr(bytes, '<', size))
        error_format(error, "it is %s; a topology is " WANTED, size ? "not XML" : "empty");
    return status;
}

muster_status topology_parse(struct topology **topology, const char *name, const char *bytes,
                             size_t size, muster_error *error)
{
    struct xml_reader *reader = calloc(1, sizeof *reader);
    *topology = calloc(1, sizeof **topology);
    muster_error why = {"no memory to read it"};
    muster_status status = MUSTER_NO_MEMORY;
    if (reader && *topology) {
        reader->topology = *topology;
        status = read_document(reader, bytes, size, &why);
    }
    free(reader);
    if (status == MUSTER_OK)
        return MUSTER_OK;
    free(*topology);
    *topology = NULL;
    return FAIL(error, status, "%.200s: %s", name, why.text);
}

muster_status topology_read(struct topology **topology, const char *path, muster_error *error)
{
    *topology = NULL;
    char *bytes = malloc(MAX_BYTES + 1); /* only the pages that are read get memory */
    if (!bytes)
        return FAIL_MEMORY(error, "no memory to read %.200s", path);
    FILE *file = fopen(path, "re");
    const size_t size = file ? fread(bytes, 1, MAX_BYTES + 1, file) : 0;
    const muster_status status = file && !ferror(file)
                                     ? topology_parse(topology, path, bytes, size, error)
                                     : FAIL_FILE(error, "cannot read %.200s", path);
    if (file)
        fclose(file);
    free(bytes);
    return status;
}
