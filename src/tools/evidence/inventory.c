/* Gathering the inventory of a job's hosts, and finding parts in it. */
#include "tools/evidence/inventory.h"

#include <unistd.h>

#include "common/parse.h"
#include "perf/backends/backend.h"
#include "perf/output/environment.h"
#include "tools/evidence/shell_line.h"
#include "tools/json_fields.h"
#include "topology/topology.h"

/* ---- Gathering */

/* A host's JSON. What does not fit is left out, and the host says so. */
struct inventory_message {
    char text[BOOTSTRAP_MAX_BYTES];
};

static json_t *read_this_host(bool asks_driver)
{
    struct nvml nvml;
    struct backend_library nccl = {0};
    const bool has_nvml = asks_driver && nvml_load(&nvml, NVML_LIBRARY, NULL) == MUSTER_OK;
    if (asks_driver)
        (void)backend_nccl.load(&nccl, &(struct options){0}, NULL);
    free(nccl.state);
    return json_merged(inventory_host_read("", has_nvml ? &nvml : NULL),
                       json_pack("{s:o, s:o}", "nccl", json_text_or_null(nccl.version), "host_id",
                                 json_text_or_null(parse_environment("NCCL_HOSTID"))));
}

static void write_message(struct inventory_message *message, json_t *host)
{
    json_t *nics = json_object_get(host, "nics");
    for (int left_out = 1;
         json_dumpb(host, NULL, 0, JSON_COMPACT) >= sizeof message->text && json_array_size(nics);
         left_out++) {
        json_array_remove(nics, json_array_size(nics) - 1);
        json_object_set_new(host, "nics_left_out", json_integer(left_out));
    }
    (void)json_dumpb(host, message->text, sizeof message->text - 1, JSON_COMPACT);
    json_decref(host);
}

/* Gives `known` the values that only `seen` has. */
static void fill_unknown(json_t *known, json_t *seen)
{
    const char *key;
    json_t *value;
    json_object_foreach(seen, key, value)
    {
        if (json_is_null(json_object_get(known, key)))
            json_object_set(known, key, value);
    }
}

/* A part is known by its `key`. A sandbox may hide a GPU's bus id, but not its UUID. */
static void merge_parts(json_t *known, const json_t *seen, const char *key)
{
    json_t *part, *other;
    for (size_t i = 0; (part = json_array_get(seen, i)); i++) {
        const char *by = *json_field_text(part, key) ? key : "uuid";
        size_t at = 0;
        while ((other = json_array_get(known, at)) &&
               !json_field_is(other, by, json_field_text(part, by)))
            at++;
        if (other)
            fill_unknown(other, part);
        else
            json_array_append(known, part);
    }
}

json_t *inventory_add_process(json_t *hosts, json_t *seen)
{
    json_t *host;
    for (size_t i = 0; seen && (host = json_array_get(hosts, i)); i++) {
        if (!json_field_is(host, "host", json_field_text(seen, "host")) ||
            !json_field_is(host, "host_id", json_field_text(seen, "host_id")))
            continue;
        fill_unknown(host, seen);
        merge_parts(json_object_get(host, "gpus"), json_object_get(seen, "gpus"), "bus");
        merge_parts(json_object_get(host, "nics"), json_object_get(seen, "nics"), "name");
        json_t *processes = json_object_get(host, "processes");
        json_integer_set(processes, json_integer_value(processes) + 1);
        json_decref(seen);
        return hosts;
    }
    return json_appended(hosts, json_with(seen, "processes", json_integer(1)));
}

static json_t *inventory_json(const struct command_line *line, json_t *hosts)
{
    struct shell_line command = {0};
    shell_line_add_command(&command, line, true);
    json_t *settings = json_array(), *differences = inventory_differences(hosts);
    for (char **entry = environ; *entry; entry++)
        if (environment_may_record(*entry))
            settings = json_appended(settings, json_text(*entry));
    return json_pack("{s:o, s:o, s:b, s:o, s:o}", "command", shell_line_finish(&command), "env",
                     settings, "slurm", parse_environment("SLURM_JOB_ID") != NULL, "differences",
                     differences, "hosts", hosts);
}

muster_status inventory_gather(struct process_group *group, const struct command_line *line,
                               bool asks_driver, json_t **inventory, muster_error *error)
{
    const bool is_process_0 = group->launch.process == 0;
    struct inventory_message mine = {""};
    write_message(&mine, read_this_host(asks_driver));
    struct inventory_message *all =
        is_process_0 ? calloc((size_t)group->launch.processes, sizeof *all) : NULL;
    *inventory = NULL;
    if (is_process_0 && !all)
        return FAIL_MEMORY(error, "no memory for the inventory");
    const muster_status status = process_group_all_gather(group, &mine, sizeof mine, all, error);
    if (status != MUSTER_OK || !is_process_0) {
        free(all);
        return status;
    }
    json_t *hosts = json_array();
    for (int i = 0; i < group->launch.processes; i++)
        hosts = inventory_add_process(
            hosts, json_loadb(all[i].text, strnlen(all[i].text, sizeof all[i].text), 0, NULL));
    free(all);
    *inventory = inventory_json(line, hosts);
    return *inventory ? MUSTER_OK : FAIL_MEMORY(error, "no memory for the inventory");
}

/* ---- Finding parts */

const json_t *inventory_find_host(const json_t *inventory, const char *name)
{
    const json_t *host;
    for (size_t i = 0; name && *name && (host = json_field_item(inventory, "hosts", i)); i++)
        if (json_field_is(host, "host_id", name) || json_field_is(host, "host", name))
            return host;
    return NULL;
}

/* Returns the bus id that `ranks` has for a name such as "GPU 3", or else NULL. */
static const char *bus_of_rank(const json_t *ranks, const char *host, const char *name)
{
    const json_t *rank;
    for (size_t i = 0; (rank = json_array_get(ranks, i)); i++)
        if (json_field_is(rank, "host", host) && json_field_is(rank, "part", name))
            return json_field_text(rank, "bus");
    return NULL;
}

static json_t *add_part(json_t *parts, const char *kind, const json_t *host, const json_t *part)
{
    json_t *entry =
        json_merged(json_pack("{s:s, s:O}", "kind", kind, "host", json_object_get(host, "host")),
                    json_copy((json_t *)part));
    json_object_del(entry, "gpus");
    json_object_del(entry, "nics");
    json_object_del(entry, "processes");
    for (size_t i = 0; i < json_array_size(parts); i++) {
        if (json_equal(json_array_get(parts, i), entry)) {
            json_decref(entry);
            return parts;
        }
    }
    return json_appended(parts, entry);
}

/* The name wins, since the ports of a NIC may share a bus id. Either may be NULL. */
static json_t *add_device(json_t *parts, const json_t *host, const char *name, const char *bus)
{
    char whole[BUS_ID_SIZE];
    const json_t *part;
    for (size_t i = 0; name && (part = json_field_item(host, "nics", i)); i++)
        if (json_field_is(part, "name", name))
            return add_part(parts, "nic", host, part);
    if (!bus_id_parse(bus, whole))
        return parts;
    for (size_t i = 0; (part = json_field_item(host, "gpus", i)); i++)
        if (json_field_is(part, "bus", whole))
            return add_part(parts, "gpu", host, part);
    for (size_t i = 0; (part = json_field_item(host, "nics", i)); i++)
        if (json_field_is(part, "bus", whole))
            return add_part(parts, "nic", host, part);
    return parts;
}

static json_t *add_devices(json_t *parts, const json_t *host, const char *host_name,
                           const json_t *finding, const json_t *ranks)
{
    const char *bus = json_string_value(json_object_get(finding, "bus"));
    if (bus)
        return add_device(parts, host, json_string_value(json_field_item(finding, "devices", 0)),
                          bus);
    const char *name;
    for (size_t i = 0; (name = json_string_value(json_field_item(finding, "devices", i))); i++)
        parts = add_device(parts, host, name, bus_of_rank(ranks, host_name, name));
    return parts;
}

/* A finding about many hosts is about what joins them, which the inventory does not have. */
json_t *inventory_identify(const json_t *inventory, const json_t *finding, const json_t *ranks)
{
    static const char *const sides[] = {"hosts", "other_hosts"};
    json_t *parts = json_array();
    if (json_field_count(finding, sides[0]) > 1 || json_field_count(finding, sides[1]) > 1)
        return parts;
    for (int side = 0; side < 2; side++) {
        const char *name = json_string_value(json_field_item(finding, sides[side], 0));
        const json_t *host = inventory_find_host(inventory, name);
        if (host)
            parts = add_part(add_devices(parts, host, name, finding, ranks), "host", host, host);
    }
    return parts;
}
