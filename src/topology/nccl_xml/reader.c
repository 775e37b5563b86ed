/* Reading NCCL's XML: the file, its hosts, and which element may stand where. */
#include "topology/nccl_xml/reader.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/hash.h"
#include "common/sizes.h"
#include "topology/sources.h"

#define MAX_BYTES (16 * MIB)
#define WANTED "NCCL's XML, which a job writes with NCCL_TOPO_DUMP_FILE=FILE"

muster_status reader_too_many(muster_error *error, int most, const char *things)
{
    return FAIL(error, MUSTER_INVALID, "there are more than %d %s", most, things);
}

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
        return reader_too_many(element->error, MAX_HOSTS, "hosts");
    reader->host_count += reader->host == reader->host_count;
    reader->hosts[reader->host].hash = hash;
    return MUSTER_OK;
}

/* Of the other hosts only this much is kept, so that a healthy first one cannot hide their faults.
 */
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
        return reader_too_many(element->error, TOPOLOGY_MAX_NODES, "NUMA nodes");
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
    TRY(reader_finish_gpus(reader, error));
    TRY(reader_finish_nics(reader, error));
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
