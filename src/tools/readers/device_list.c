/* Counting a run's ranks and hosts. People shorten the list of devices, often to its last line. */
#include "tools/readers/device_list.h"

#include <math.h>
#include <string.h>

#include "common/error.h"
#include "tools/json_fields.h"
#include "tools/readers/group_rows.h"
#include "tools/readers/reader.h"

static muster_status add_to_group(struct device_list *devices, struct saved_run *run,
                                  const struct device_list_entry *device, const char *host,
                                  muster_error *error)
{
    const int group = reader_to_count(device->group);
    const muster_error key = phrase("%d %s", group, host);
    const bool is_new_host = *host && !json_object_get(devices->group_hosts, key.text);
    json_object_set_new(devices->group_hosts, key.text, json_null());
    return group_rows_add_members(run, group, reader_to_count(device->ranks), is_new_host, host,
                                  error);
}

muster_status device_list_add(struct device_list *devices, struct saved_run *run,
                              const struct device_list_entry *device, muster_error *error)
{
    char host[sizeof run->host], name[sizeof run->gpu], bus[24], gpu[sizeof host + 64];
    READER_COPY(host, device->host);
    READER_COPY(name, device->name);
    READER_COPY(bus, device->bus);
    if (!devices->hosts) {
        *devices = (struct device_list){json_object(), json_object(), json_object(),
                                        .first_group = device->group};
        READER_COPY(run->host, host);
        READER_COPY(run->gpu, name);
    }
    if (device->rank >= run->ranks)
        devices->last_number = device->number;
    run->ranks = reader_to_count(fmax(run->ranks, device->rank + device->ranks));
    run->in_host_memory |= device->number < 0;
    run->has_mixed_gpus |= strcmp(name, run->gpu) != 0;
    snprintf(gpu, sizeof gpu, "%s %g %s", host, device->number, bus);
    run->shares_gpu |= bus[0] && device->number >= 0 && json_object_get(devices->gpus, gpu);
    json_object_set_new(devices->gpus, gpu, json_null());

    const double in_group = device->group == devices->first_group ? device->ranks : 0;
    devices->has_groups |= in_group == 0 || device->group != 0;
    devices->listed += device->ranks;
    devices->group_ranks += in_group;
    if (host[0])
        json_object_set_new(devices->hosts, host,
                            json_real(json_field_number(devices->hosts, host) + in_group));
    return add_to_group(devices, run, device, host, error);
}

void device_list_finish(struct device_list *devices, struct saved_run *run)
{
    const bool is_whole = devices->listed >= run->ranks;
    run->group_ranks = !devices->has_groups ? run->ranks
                       : is_whole           ? reader_to_count(devices->group_ranks)
                                            : 0;
    const char *host;
    const json_t *ranks;
    double max = 0;
    json_object_foreach(is_whole ? devices->hosts : NULL, host, ranks)
    {
        run->hosts++;
        run->group_hosts += json_number_value(ranks) > 0;
        max = fmax(max, json_number_value(ranks));
    }
    run->has_uneven_hosts = max * run->group_hosts > devices->group_ranks;

    /* The last rank has its host's last device, unless each process sees only device 0. */
    const int each = reader_to_count(devices->last_number + 1);
    if (!is_whole && each > 1 && run->ranks % each == 0) {
        run->hosts = run->ranks / each;
        run->group_hosts = devices->has_groups ? 0 : run->hosts;
    }
    run->host_ranks = devices->hosts;
    for (int i = 0; !is_whole && i < run->groups.count; i++)
        run->groups.list[i].ranks = run->groups.list[i].hosts = 0;
    json_decref(devices->gpus);
    json_decref(devices->group_hosts);
    *devices = (struct device_list){0};
}
