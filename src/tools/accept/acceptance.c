/* Keeping what an acceptance measures. */
#include "tools/accept/acceptance.h"

#include <stdio.h>
#include <string.h>

#include "common/clock.h"
#include "common/doubles.h"
#include "common/error.h"
#include "common/list.h"
#include "topology/gpu_model.h"
#include "transport/net/nic/nic_forecast.h"

enum { POINTS_OF_A_RUN = 12, MAX_SOAK_FACTS = 4096 };

static bool has_near_nic(const struct topology *topology, const struct gpu *gpu)
{
    for (const struct nic_port *port = topology->ports;
         port < topology->ports + topology->port_count; port++)
        if (port->kind <= PORT_ROCE && port->device != TOPOLOGY_NONE &&
            topology_nic_distance(topology, topology->devices[gpu->device].bus,
                                  topology->devices[port->device].bus) <= PCI_PXB)
            return true;
    return false;
}

/* A GPU that has lost its NIC is given a farther or a slower one, which does not count. */
static int count_gpu_nics(const struct topology *topology)
{
    uint64_t ports[TOPOLOGY_MAX_GPUS] = {0}, all = 0;
    uint32_t fastest = 0;
    int count = 0;
    nic_forecast_ports(topology, NULL, ports);
    for (int gpu = 0; gpu < topology->gpu_count; gpu++)
        all |= ports[gpu];
    for (int port = 0; port < topology->port_count; port++)
        fastest =
            all >> port & 1 ? (uint32_t)size_max(fastest, topology->ports[port].mbps) : fastest;
    for (int port = 0; port < topology->port_count; port++)
        count += all >> port & 1 && topology->ports[port].kind <= PORT_ROCE &&
                 topology->ports[port].mbps == fastest;
    return count;
}

void host_inventory_from_topology(struct host_inventory *inventory, const struct topology *topology)
{
    const struct gpu_model *model = topology->gpu_count ? topology_gpu_model(topology, 0) : NULL;
    const struct gpu *const first = topology->gpus;
    snprintf(inventory->gpu, sizeof inventory->gpu, "%s", model ? model->name : first->name);
    inventory->gpus_on_bus = topology->gpu_count;
    inventory->gpu_nics = count_gpu_nics(topology);
    inventory->is_rack_tray = gpu_model_has_mnnvl(model);
    inventory->has_near_nics = !(model && model->geforce);
    bool has_counted_bridges = model && model->wiring == NVLINK_BRIDGE;
    int links = 0;
    for (const struct gpu *gpu = first; gpu < first + topology->gpu_count; gpu++) {
        inventory->gpus_visible += !gpu->hidden;
        inventory->has_nvswitch |= gpu->switch_links > 0;
        inventory->has_near_nics &= has_near_nic(topology, gpu);
        has_counted_bridges &= gpu->links_counted;
        links += gpu_link_count(gpu);
    }
    inventory->bridge_links = has_counted_bridges ? links : -1;

    /* A task may see only some of the GPUs, and knows nothing about the fabric of the others. */
    const struct gpu *seen = NULL;
    for (const struct gpu *gpu = first; gpu < first + topology->gpu_count; gpu++) {
        if (gpu->hidden)
            continue;
        if (!seen)
            inventory->fabric = (seen = gpu)->fabric;
        else if (memcmp(&gpu->fabric, &seen->fabric, sizeof gpu->fabric) != 0)
            inventory->fabric = (struct fabric_id){0};
    }
    for (const struct nic_port *port = topology->ports;
         port < topology->ports + topology->port_count; port++) {
        if (port->kind != PORT_EFA || port->down)
            continue;
        inventory->efa_nics++;
        inventory->efa_mbps = (uint32_t)size_max(inventory->efa_mbps, port->mbps);
    }
}

/* Tasks of one host that each see their own GPU have many findings in common. */
void acceptance_add_finding(struct acceptance *acceptance, const char *host,
                            const struct doctor_finding *finding, enum accept_phase phase)
{
    const char *outcome = finding->outcome == OUTCOME_FAULT ? "fault" : "warning";
    const json_t *had;
    for (size_t i = 0; (had = json_array_get(acceptance->doctor, i)); i++)
        if (json_field_is(had, "host", host) && json_field_is(had, "check", finding->check) &&
            json_field_is(had, "subject", finding->subject) &&
            json_field_is(had, "outcome", outcome) &&
            (phase == AFTER_LOAD || json_field_is(had, "evidence", finding->evidence)))
            return;
    acceptance->doctor = json_appended(
        acceptance->doctor,
        json_pack("{s:o, s:o, s:s, s:o, s:o, s:o, s:o, s:o, s:b}", "host", json_text(host), "check",
                  json_text(finding->check), "outcome", outcome, "subject",
                  json_text(finding->subject), "evidence", json_text(finding->evidence), "fix",
                  json_text(finding->fix), "gpu", json_text_or_null(finding->gpu), "nic",
                  json_text_or_null(finding->nic), "after_load", phase == AFTER_LOAD));
}

/* Says why, if the run has not finished and nothing else has said so. */
static void check_ending(struct accept_run *attempt, const json_t *document, bool was_read,
                         const muster_error *error)
{
    const json_t *muster = json_object_get(document, "muster");
    const char *said = json_string_value(json_field_item(document, "errors", 0));
    if (!*attempt->failure.text && !(was_read && (json_field_is(muster, "status", "passed") ||
                                                  json_field_is(muster, "status", "failed"))))
        attempt->failure = phrase("%s", said && was_read ? said : error->text);
}

void accept_run_read(struct accept_run *attempt, json_t *document)
{
    muster_error error = {"it left no results"};
    attempt->was_started = true;
    attempt->document = document;
    const bool was_read =
        document && saved_facts_read(&attempt->evidence, document, &error) == MUSTER_OK &&
        saved_runs_from_json(&attempt->saved, document, "run", &error) == MUSTER_OK &&
        curves_make(&attempt->curves, attempt->saved.list, CURVE_BETTER_PLACEMENT, &error) ==
            MUSTER_OK;
    check_ending(attempt, document, was_read && attempt->curves.count > 0, &error);
}

static uint64_t time_of(const json_t *row)
{
    return (uint64_t)json_field_number(json_object_get(row, "muster"), "unix_us");
}

/* `rates` has room for both placements of every row. */
static muster_status add_points(struct acceptance *acceptance, int collective, const json_t *rows,
                                double *rates, muster_error *error)
{
    const size_t count = json_array_size(rows);
    const uint64_t first = time_of(json_array_get(rows, 0));
    const uint64_t span =
        size_max((time_of(json_array_get(rows, count - 1)) - first) / POINTS_OF_A_RUN, US_PER_S);
    struct soak_point point = {.collective = collective};
    for (size_t i = 0; i < count; i++)
        point.bytes =
            size_max(point.bytes, (uint64_t)json_field_number(json_array_get(rows, i), "size"));
    size_t held = 0;
    for (size_t i = 0; i <= count; i++) {
        const json_t *row = json_array_get(rows, i);
        if (held > 0 && (!row || time_of(row) - point.unix_us >= span)) {
            doubles_sort(rates, held);
            point.busbw = rates[held / 2];
            held = 0;
            TRY(list_append(&acceptance->points, &acceptance->point_count, &point, sizeof point,
                            error));
        }
        if (!row || (uint64_t)json_field_number(row, "size") != point.bytes)
            continue;
        point.unix_us = held ? point.unix_us : time_of(row);
        for (int half = 0; half < PLACEMENTS; half++)
            rates[held++] = json_field_number(json_object_get(row, placement_keys[half]), "bus_bw");
    }
    return MUSTER_OK;
}

/* Each run repeats the facts of its start, so beyond a limit only new kinds of fact are kept.
 */
static muster_status add_facts(struct saved_facts *kept, const struct saved_facts *more,
                               muster_error *error)
{
    for (const struct run_fact *fact = more->list; fact < more->list + more->count; fact++) {
        const bool matters = fact->degrades || fact->kind > FACT_FALLBACK;
        if ((matters && kept->count < MAX_SOAK_FACTS) ||
            !saved_facts_find(kept, fact->kind, fact->subkind))
            TRY(saved_facts_add(kept, fact, error));
    }
    return MUSTER_OK;
}

/* A long soak has very many rows, so only their rates and the facts are kept. */
muster_status acceptance_add_soak(struct acceptance *acceptance, int collective, json_t *document,
                                  muster_error *error)
{
    struct accept_run *attempt = &acceptance->runs[SERIES_SOAK][collective];
    const json_t *rows = json_object_get(document, "results");
    struct saved_facts evidence = {0};
    muster_error unread = {"it left no results"};
    attempt->was_started = true;
    check_ending(attempt, document,
                 document && saved_facts_read(&evidence, document, &unread) == MUSTER_OK, &unread);
    double *rates = calloc(PLACEMENTS * json_array_size(rows) + 1, sizeof *rates);
    muster_status status = rates ? add_facts(&attempt->evidence, &evidence, error)
                                 : FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    if (status == MUSTER_OK)
        status = add_points(acceptance, collective, rows, rates, error);
    if (json_object_get(document, "muster"))
        acceptance->soaks = json_appended(acceptance->soaks ? acceptance->soaks : json_array(),
                                          json_incref(json_object_get(document, "muster")));
    free(rates);
    saved_facts_free(&evidence);
    json_decref(document);
    return status;
}

const json_t *acceptance_devices(const struct acceptance *acceptance)
{
    const json_t *devices = NULL;
    for (int series = 0; series < SERIES_SOAK && !devices; series++)
        devices = json_object_get(json_object_get(acceptance->runs[series][0].document, "config"),
                                  "devices");
    return devices;
}

int acceptance_gpus_used(const struct acceptance *acceptance, const char *host)
{
    json_t *gpus = json_object();
    const json_t *device;
    for (size_t i = 0; (device = json_array_get(acceptance_devices(acceptance), i)); i++)
        if (!host || json_field_is(device, "hostname", host))
            json_object_set_new(gpus,
                                phrase("%s %s", json_field_text(device, "hostname"),
                                       json_field_text(device, "device_hex"))
                                    .text,
                                json_null());
    const int count = (int)json_object_size(gpus);
    json_decref(gpus);
    return count;
}

bool acceptance_measures_links(const struct acceptance *acceptance)
{
    const size_t ranks = json_array_size(acceptance_devices(acceptance));
    return !acceptance->options.on_cpu && acceptance->ranks > 1 &&
           (!acceptance->options.oversubscribe ||
            (size_t)acceptance_gpus_used(acceptance, NULL) == ranks);
}

bool acceptance_has_efa(const struct acceptance *acceptance)
{
    for (int host = 0; host < acceptance->host_count; host++)
        if (acceptance->hosts[host].efa_nics > 0)
            return true;
    return false;
}

void acceptance_free(struct acceptance *acceptance)
{
    for (int i = 0; i < SERIES_COUNT * ACCEPT_COLLECTIVES; i++) {
        struct accept_run *attempt =
            &acceptance->runs[i / ACCEPT_COLLECTIVES][i % ACCEPT_COLLECTIVES];
        curves_free(&attempt->curves);
        saved_runs_free(&attempt->saved);
        saved_facts_free(&attempt->evidence);
        json_decref(attempt->document);
    }
    json_decref(acceptance->doctor);
    json_decref(acceptance->soaks);
    for (enum accept_phase phase = 0; phase < PHASES; phase++)
        json_decref(acceptance->links[phase]);
    accept_options_free(&acceptance->options);
    free(acceptance->points);
    free(acceptance->hosts);
    free(acceptance->topology);
}
