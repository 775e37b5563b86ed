/* Storing what an acceptance measures, and deriving simple properties of the cluster from it. */
#include "tools/accept/acceptance.h"

#include <stdio.h>
#include <string.h>

#include "common/clock.h"
#include "common/doubles.h"
#include "common/error.h"
#include "common/list.h"
#include "topology/gpu_model.h"
#include "transport/net/nic/nic.h"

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

/* Sets the failure of a run that has not finished, unless the run has one already. */
static void read_document(struct accept_run *run, struct saved_run *saved, const json_t *document)
{
    muster_error failure = {"it left no results"};
    run->was_started = true;
    if (document && saved_run_from_json(saved, document, &failure) == MUSTER_OK &&
        saved->by_muster) {
        if (saved->has_summary)
            return;
        failure = saved->reason;
    }
    if (!*run->failure.text)
        run->failure = failure;
}

void accept_run_read(struct accept_run *run, json_t *document)
{
    muster_error failure = {"it left no results"};
    run->document = document;
    read_document(run, &run->saved, document);
    (void)curves_make(&run->curves, &run->saved, CURVE_BEST, &failure);
    if (run->curves.count == 0 && !*run->failure.text)
        run->failure = failure;
}

/* The run has rows, and `rates` has room for both placements of each. */
static muster_status add_points(struct acceptance *acceptance, int collective,
                                const struct saved_run *run, double *rates, muster_error *error)
{
    const struct saved_row *const end = run->rows + run->row_count;
    const uint64_t span =
        size_max((end[-1].unix_us - run->rows->unix_us) / POINTS_OF_A_RUN, US_PER_S);
    struct soak_point point = {.collective = collective};
    for (const struct saved_row *row = run->rows; row < end; row++)
        point.bytes = size_max(point.bytes, row->bytes);
    size_t count = 0;
    for (const struct saved_row *row = run->rows;; row++) {
        if (count > 0 && (row == end || row->unix_us - point.unix_us >= span)) {
            doubles_sort(rates, count);
            point.busbw = rates[count / 2];
            count = 0;
            TRY(list_append(&acceptance->points, &acceptance->point_count, &point, sizeof point,
                            error));
        }
        if (row == end)
            return MUSTER_OK;
        if (row->bytes != point.bytes)
            continue;
        point.unix_us = count ? point.unix_us : row->unix_us;
        for (int placement = 0; placement < PLACEMENTS; placement++)
            rates[count++] = row->placements[placement].busbw;
    }
}

/* Each run repeats the facts of its start, so beyond a limit only new kinds of fact are kept. */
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
    struct accept_run *run = &acceptance->runs[SERIES_SOAK][collective];
    struct saved_run saved = {0};
    read_document(run, &saved, document);
    json_t *additions = json_incref(json_object_get(document, "muster"));
    json_decref(document);
    if (additions)
        acceptance->soaks =
            json_appended(acceptance->soaks ? acceptance->soaks : json_array(), additions);
    double *rates = calloc(PLACEMENTS * saved.row_count + 1, sizeof *rates);
    muster_status status = rates ? add_facts(&run->saved.facts, &saved.facts, error)
                                 : FAIL_MEMORY(error, "out of host memory");
    if (status == MUSTER_OK && saved.row_count > 0)
        status = add_points(acceptance, collective, &saved, rates, error);
    free(rates);
    saved_run_free(&saved);
    return status;
}

const struct saved_run *acceptance_first_run(const struct acceptance *acceptance)
{
    for (int series = 0; series < SERIES_SOAK; series++)
        if (acceptance->runs[series][0].saved.device_count > 0)
            return &acceptance->runs[series][0].saved;
    return NULL;
}

const struct saved_device *acceptance_device(const struct acceptance *acceptance, int rank)
{
    static const struct saved_device unknown;
    const struct saved_run *run = acceptance_first_run(acceptance);
    return run && rank >= 0 && rank < run->device_count ? &run->devices[rank] : &unknown;
}

int acceptance_gpus_used(const struct acceptance *acceptance, const char *host)
{
    const struct saved_run *run = acceptance_first_run(acceptance);
    int count = 0;
    for (int rank = 0; run && rank < run->device_count; rank++) {
        const struct saved_device *device = &run->devices[rank], *first = run->devices;
        if (host && strcmp(device->host, host) != 0)
            continue;
        while (memcmp(first, device, sizeof *device) != 0)
            first++;
        count += first == device;
    }
    return count;
}

static bool is_on_host(const struct acceptance *acceptance, const json_t *nic, const char *name)
{
    for (int i = 0; i < acceptance->host_count; i++) {
        const struct host_inventory *host = &acceptance->hosts[i];
        if (strcmp(host->host, name) == 0 &&
            json_field_is(nic, "host", *host->host_id ? host->host_id : name))
            return true;
    }
    return false;
}

static bool is_rail(const struct acceptance *acceptance, const struct counter_rise *rise)
{
    const json_t *nic;
    for (enum accept_phase phase = 0; phase < PHASES; phase++)
        for (size_t i = 0; (nic = json_field_item(acceptance->links[phase], "nics", i)); i++)
            if (json_field_is(nic, "name", rise->part.name) &&
                is_on_host(acceptance, nic, rise->host))
                return true;
    return false;
}

/* A GPU counts as used unless a run shows that its host's ranks had other GPUs. */
static bool is_used(const void *context, const struct counter_rise *rise)
{
    const struct saved_run *run = acceptance_first_run(context);
    bool has_others = false;
    if (rise->part.kind != COUNTER_PART_GPU)
        return is_rail(context, rise);
    for (int rank = 0; run && *rise->part.bus && rank < run->device_count; rank++) {
        char bus[BUS_ID_SIZE];
        if (strcmp(run->devices[rank].host, rise->host) != 0)
            continue;
        if (!bus_id_parse(run->devices[rank].bus, bus) || strcmp(bus, rise->part.bus) == 0)
            return true;
        has_others = true;
    }
    return !has_others;
}

void acceptance_mark_used_parts(struct acceptance *acceptance)
{
    counter_report_mark_used(&acceptance->counters, is_used, acceptance);
}

bool acceptance_measures_links(const struct acceptance *acceptance)
{
    const struct saved_run *run = acceptance_first_run(acceptance);
    return !acceptance->options.on_cpu && acceptance->ranks > 1 &&
           (!acceptance->options.oversubscribe || !run ||
            acceptance_gpus_used(acceptance, NULL) == run->device_count);
}

bool acceptance_has_efa(const struct acceptance *acceptance)
{
    for (int host = 0; host < acceptance->host_count; host++)
        if (acceptance->hosts[host].efa_nics > 0)
            return true;
    return false;
}

bool acceptance_expects_mnnvl(const struct acceptance *acceptance)
{
    return acceptance->host_count > 1 && acceptance->hosts->is_rack_tray &&
           !acceptance->options.without_mnnvl;
}

int acceptance_domain_size(const struct acceptance *acceptance, const struct host_inventory *host)
{
    int size = 0;
    for (const struct host_inventory *other = acceptance->hosts;
         other < acceptance->hosts + acceptance->host_count; other++)
        size += other == host || (fabric_id_is_set(&host->fabric) &&
                                  memcmp(&other->fabric, &host->fabric, sizeof host->fabric) == 0);
    return size;
}

int acceptance_largest_domain(const struct acceptance *acceptance)
{
    int largest = 1;
    for (int i = 0; i < acceptance->host_count && acceptance_expects_mnnvl(acceptance); i++)
        largest = (int)size_max(largest, acceptance_domain_size(acceptance, &acceptance->hosts[i]));
    return largest;
}

bool acceptance_crosses_tcp(const struct acceptance *acceptance)
{
    return acceptance->host_count > acceptance_largest_domain(acceptance) &&
           !acceptance_has_efa(acceptance) &&
           json_field_is(json_field_item(acceptance->links[BEFORE_LOAD], "nics", 0), "transport",
                         "tcp");
}

void acceptance_free(struct acceptance *acceptance)
{
    for (int i = 0; i < SERIES_COUNT * SWEEP_COUNT; i++) {
        struct accept_run *run = &acceptance->runs[i / SWEEP_COUNT][i % SWEEP_COUNT];
        curves_free(&run->curves);
        saved_run_free(&run->saved);
        json_decref(run->document);
    }
    json_decref(acceptance->inventory);
    counter_report_free(&acceptance->counters);
    json_decref(acceptance->doctor);
    json_decref(acceptance->soaks);
    json_decref(acceptance->burn);
    for (enum accept_phase phase = 0; phase < PHASES; phase++)
        json_decref(acceptance->links[phase]);
    accept_options_free(&acceptance->options);
    free(acceptance->points);
    free(acceptance->hosts);
    free(acceptance->topology);
}
