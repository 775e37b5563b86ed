/* The GPUs and NVLinks of NCCL's XML. */
#include <string.h>

#include "common/error.h"
#include "common/parse.h"
#include "common/sizes.h"
#include "topology/gpu_model.h"
#include "topology/nccl_xml/reader.h"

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

muster_status read_gpu(struct xml_reader *reader, const struct xml_element *element,
                       struct xml_scope *scope)
{
    if (reader->topology->devices[scope->device].vendor == VENDOR_AMD)
        return FAIL(element->error, MUSTER_INVALID,
                    "%s is one of AMD's GPUs, and Muster knows only NVIDIA's",
                    reader->topology->devices[scope->device].bus);
    TRY(set_device_kind(reader, element, scope->device, PCI_KIND_GPU));

    /* A dump has one for each rank that shares the GPU. */
    if (reader->described[scope->device]) {
        scope->kind = IN_OTHER;
        return MUSTER_OK;
    }
    reader->described[scope->device] = true;
    struct gpu *gpu = gpu_at(reader, scope->device);
    if (!gpu)
        return reader_too_many(element->error, TOPOLOGY_MAX_GPUS, "GPUs");

    /* Without links, it has none if it comes from a job, and otherwise they are to be found. */
    int known = xml_text(element, "rank") != NULL;
    TRY(xml_number(element, "nvlinks_known", 0, 1, &known));
    gpu->links_known = known;
    TRY(xml_number(element, "sm", 0, 9999, &gpu->capability));
    return read_additions(element, gpu);
}

muster_status read_nvlink(struct xml_reader *reader, const struct xml_element *element,
                          struct xml_scope *scope)
{
    if (reader->link_count == COUNT_OF(reader->links))
        return reader_too_many(element->error, reader->link_count, "<nvlink> elements");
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

muster_status read_c2c(struct xml_reader *reader, const struct xml_element *element,
                       struct xml_scope *scope)
{
    int megabytes = 0, count = 1;
    TRY(xml_number(element, "bw", 0, MAX_MEGABYTES, &megabytes));
    TRY(xml_number(element, "count", 0, MAX_NVLINKS, &count));
    if (megabytes * count > MAX_MEGABYTES)
        return reader_too_many(element->error, MAX_MEGABYTES, "MB/s in <c2c>");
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

muster_status reader_finish_gpus(struct xml_reader *reader, muster_error *error)
{
    struct topology *topology = reader->topology;
    for (int i = 0; i < topology->device_count; i++)
        if (topology->devices[i].kind == PCI_KIND_GPU && !gpu_at(reader, i))
            return reader_too_many(error, TOPOLOGY_MAX_GPUS, "GPUs");
    for (int i = 0; i < reader->link_count; i++)
        TRY(connect_link(reader, &reader->links[i], error));
    builder_drop_loops(topology);
    return MUSTER_OK;
}
