/* NVML's fields and events. */
#include "counters/read_gpus.h"

#include <stdio.h>

enum { MAX_FIELDS = 16, MAX_EVENTS_AT_ONCE = 1000 };

/* Before Hopper, a function gives these. It counts CRC errors in flow control and in data apart. */
static nvml_result ask_by_function(const struct nvml *nvml, nvml_device *gpu,
                                   struct nvml_field *field)
{
    enum { FIELD_OF_KIND_0 = 161, KIND_CRC_FLIT = 2, KIND_CRC_DATA = 3 };
    const unsigned kind = field->id - FIELD_OF_KIND_0;
    uint64_t in_data = 0;
    nvml_result result = nvml->nvlink_errors(gpu, field->scope, kind, &field->value.uint64);
    if (result == NVML_OK && kind == KIND_CRC_FLIT) {
        const nvml_result second = nvml->nvlink_errors(gpu, field->scope, KIND_CRC_DATA, &in_data);
        result = second == NVML_NOT_SUPPORTED ? NVML_OK : second;
    }
    field->type = NVML_UINT64;
    field->value.uint64 += in_data;
    return result;
}

/* Each call asks for one source and one link, since some drivers fail on a mix of them. */
static void ask(const struct gpu_reader *reader, const struct watched_gpu *gpu,
                enum counter_source source, struct nvml_field *fields, int count)
{
    const bool by_function = source == FROM_NVLINK_FIELDS && gpu->asks_by_function;
    const nvml_result result =
        by_function ? NVML_OK : reader->nvml->fields(gpu->handle, count, fields);
    for (int i = 0; i < count; i++)
        if (by_function)
            fields[i].result = ask_by_function(reader->nvml, gpu->handle, &fields[i]);
        else if (result != NVML_OK)
            fields[i].result = result;
}

static struct nvml_field field_for(const struct counter_kind *kind, int link)
{
    return (struct nvml_field){
        .id = kind->field, .scope = link == COUNTER_NO_INDEX ? 0 : link, .result = NVML_UNKNOWN};
}

/* Returns the result for the first of the counters, without which the source says little. */
static nvml_result add_source(const struct gpu_reader *reader, const struct watched_gpu *gpu,
                              enum counter_source source, enum counter_group group, int link)
{
    const struct counter_kind *kinds[MAX_FIELDS];
    struct nvml_field fields[MAX_FIELDS];
    int count = 0;
    for (const struct counter_kind *kind = counter_kinds; kind->key && count < MAX_FIELDS; kind++) {
        kinds[count] = kind;
        fields[count] = field_for(kind, link);
        count += kind->source == source;
    }
    ask(reader, gpu, source, fields, count);

    for (int i = 0; i < count; i++)
        if (fields[i].result == NVML_OK)
            counter_table_add(reader->table, kinds[i], group, &gpu->part, link,
                              nvml_field_value(&fields[i]));
    return count > 0 ? fields[0].result : NVML_NOT_SUPPORTED;
}

static void add_gap(const struct gpu_reader *reader, const struct watched_gpu *gpu,
                    enum counter_group group, nvml_result result)
{
    if (result != NVML_OK)
        counter_table_add_gap(reader->table, group, &gpu->part, false, nvml_result_text(result));
}

static nvml_result add_nvlink(const struct gpu_reader *reader, struct watched_gpu *gpu, int link,
                              bool is_first)
{
    int major = 0, minor = 0;
    (void)reader->nvml->capability(gpu->handle, &major, &minor);
    if (major >= 10)
        return add_source(reader, gpu, FROM_NVLINK_5_FIELDS, COUNTERS_NVLINK, link);
    if (is_first) {
        uint64_t value = 0;
        const unsigned id = counter_kind_find("nvlink_replays")->field;
        gpu->asks_by_function =
            nvml_read_field(reader->nvml, gpu->handle, id, link, &value) != NVML_OK;
    }
    return add_source(reader, gpu, FROM_NVLINK_FIELDS, COUNTERS_NVLINK, link);
}

void gpu_reader_add(struct gpu_reader *reader, const struct nvml_gpu *found, int index)
{
    if (reader->count == TOPOLOGY_MAX_GPUS)
        return;
    struct watched_gpu *gpu = &reader->gpus[reader->count++];
    *gpu = (struct watched_gpu){
        .handle = found->handle, .part.kind = COUNTER_PART_GPU, .first = reader->table->count};
    snprintf(gpu->part.name, sizeof gpu->part.name, "GPU %d", index);
    snprintf(gpu->part.bus, sizeof gpu->part.bus, "%s", found->bus);
    nvml_read_uuid(reader->nvml, gpu->handle, gpu->part.uuid);
    add_gap(reader, gpu, COUNTERS_ECC,
            add_source(reader, gpu, FROM_ECC_FIELDS, COUNTERS_ECC, COUNTER_NO_INDEX));
    add_gap(reader, gpu, COUNTERS_PCIE,
            add_source(reader, gpu, FROM_PCIE_FIELDS, COUNTERS_PCIE, COUNTER_NO_INDEX));
    nvml_result of_links = found->links_failure;
    for (int link = 0, added = 0; link < NVML_MAX_LINKS; link++) {
        const nvml_result result =
            found->links_up >> link & 1 ? add_nvlink(reader, gpu, link, added++ == 0) : NVML_OK;
        of_links = of_links != NVML_OK ? of_links : result;
    }
    add_gap(reader, gpu, COUNTERS_NVLINK, of_links);
    gpu->end = reader->table->count;
}

void gpu_reader_listen(struct gpu_reader *reader)
{
    const nvml_result created = reader->nvml->create_events(&reader->events);
    if (created != NVML_OK)
        reader->events = NULL;
    for (struct watched_gpu *gpu = reader->gpus; gpu < reader->gpus + reader->count; gpu++) {
        const nvml_result result =
            reader->events
                ? reader->nvml->register_events(gpu->handle, NVML_EVENT_XID, reader->events)
                : created;
        add_gap(reader, gpu, COUNTERS_XID, result);
        if (result == NVML_OK)
            gpu->no_xid = counter_table_add(reader->table, counter_kind_find("xid"), COUNTERS_XID,
                                            &gpu->part, COUNTER_NO_INDEX, 0);
    }
}

static void count_xid(struct counter_table *table, const struct watched_gpu *gpu, int xid)
{
    struct tracked_counter *counter = gpu->no_xid, *const end = table->counters + table->count;
    while (counter < end &&
           (counter->rise.index != xid || strcmp(counter->rise.part.name, gpu->part.name) != 0))
        counter++;
    if (counter == end)
        counter = counter_table_add(table, gpu->no_xid->kind, COUNTERS_XID, &gpu->part, xid, 0);
    if (!counter)
        return;
    counter->first_ns = gpu->no_xid->first_ns;
    counter->last_ns = gpu->no_xid->last_ns;
    counter_table_record(table, counter, &(uint64_t){counter->rise.total + 1});
}

void gpu_reader_take_xids(struct gpu_reader *reader)
{
    struct watched_gpu *const end = reader->gpus + reader->count;
    nvml_result result = NVML_OK;
    for (int i = 0; reader->events && result == NVML_OK && i < MAX_EVENTS_AT_ONCE; i++) {
        struct nvml_event event = {0};
        result = reader->nvml->wait_event(reader->events, &event, 0);
        for (const struct watched_gpu *gpu = reader->gpus; result == NVML_OK && gpu < end; gpu++)
            if (gpu->no_xid && event.gpu == gpu->handle && event.type == NVML_EVENT_XID)
                count_xid(reader->table, gpu, (int)event.xid);
    }
    const bool works = result == NVML_OK || result == NVML_TIMEOUT;
    for (const struct watched_gpu *gpu = reader->gpus; gpu < end; gpu++)
        if (gpu->no_xid)
            counter_table_record(reader->table, gpu->no_xid, works ? &(uint64_t){0} : NULL);
}

/* Reads the counters from `first` on that have its source and its link. Returns how many. */
static int read_source(const struct gpu_reader *reader, struct watched_gpu *gpu, int first)
{
    struct tracked_counter *counters = &reader->table->counters[first];
    struct nvml_field fields[MAX_FIELDS];
    int count = 0;
    for (; first + count < gpu->end && count < MAX_FIELDS &&
           counters[count].kind->source == counters->kind->source &&
           counters[count].rise.index == counters->rise.index;
         count++)
        fields[count] = field_for(counters[count].kind, counters->rise.index);
    ask(reader, gpu, counters->kind->source, fields, count);
    for (int i = 0; i < count; i++) {
        const nvml_result result = fields[i].result;
        const uint64_t value = nvml_field_value(&fields[i]);
        if (!gpu->is_lost && (result == NVML_GPU_IS_LOST || result == NVML_RESET_REQUIRED)) {
            gpu->is_lost = true;
            counter_table_add_gap(reader->table, COUNTER_GROUPS, &gpu->part, true,
                                  nvml_result_text(result));
        }
        if (!gpu->is_lost)
            counter_table_record(reader->table, &counters[i], result == NVML_OK ? &value : NULL);
    }
    return count;
}

/* The Xids come first, since they may explain why the driver hangs in the next call. */
void gpu_reader_read(struct gpu_reader *reader)
{
    gpu_reader_take_xids(reader);
    for (struct watched_gpu *gpu = reader->gpus; gpu < reader->gpus + reader->count; gpu++)
        for (int next = gpu->first; next < gpu->end && !gpu->is_lost;)
            next += read_source(reader, gpu, next);
}

void gpu_reader_close(struct gpu_reader *reader)
{
    if (reader->events)
        (void)reader->nvml->free_events(reader->events);
}
