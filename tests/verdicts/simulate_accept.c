/* `muster accept` on a generated cluster: the steps of accept/steps.c, and then the real judge. */
#include <math.h>

#include "tests/verdicts/cluster.h"
#include "tools/accept/print.h"
#include "tools/accept/steps.h"
#include "tools/judge/thresholds/accept_threshold.h"

enum { MAX_OF_A_HOST = 12 };

static void take_inventories(struct cluster *cluster, struct acceptance *acceptance)
{
    acceptance->host_count = cluster->hosts;
    acceptance->hosts = calloc((size_t)cluster->hosts, sizeof *acceptance->hosts);
    acceptance->topology = malloc(sizeof *acceptance->topology);
    acceptance->doctor = json_array();
    CHECK(acceptance->hosts && acceptance->topology);
    *acceptance->topology = *probe_host(cluster, 0)->topology;
    cluster->gpus = cluster->server->gpus;
    for (int host = 0; host < cluster->hosts; host++) {
        const struct server_probe *probe = probe_host(cluster, host);
        struct host_inventory *inventory = &acceptance->hosts[host];
        muster_error names = {""};
        snprintf(inventory->host, sizeof inventory->host, "node%d", host);
        host_inventory_from_topology(inventory, probe->topology);
        inventory->fabric = job_fabric_of(cluster, host);
        inventory->processes = cluster->process_for_each_gpu ? cluster->server->gpus : 1;
        for (; inventory->nics < probe->verbs.nic_count; inventory->nics++)
            names = phrase("%s %s", names.text, probe->verbs.nics[inventory->nics].name);
        if (inventory->nics == 0 && cluster->server->rails) {
            inventory->nics = 1;
            names = phrase(" eth0");
        }
        snprintf(inventory->nic_names, sizeof inventory->nic_names, "%.159s", names.text + 1);
        if (!cluster->process_for_each_gpu)
            cluster->gpus = (int)size_min(cluster->gpus, inventory->gpus_visible);
    }
    acceptance->ranks = cluster->gpus * cluster->hosts;
}

static void run_doctor(struct cluster *cluster, struct acceptance *acceptance,
                       enum accept_phase phase)
{
    acceptance->doctor_ran[phase] = true;
    for (int host = 0; host < cluster->hosts; host++) {
        const struct doctor_findings *found = &probe_host(cluster, host)->doctor;
        int kept = 0;
        for (enum doctor_outcome outcome = OUTCOME_FAULT; outcome >= OUTCOME_WARNING; outcome--)
            for (int i = 0; i < found->count; i++)
                if (found->list[i].outcome == outcome && kept++ < MAX_OF_A_HOST)
                    acceptance_add_finding(acceptance, acceptance->hosts[host].host,
                                           &found->list[i], phase);
    }
}

static void run_links(struct cluster *cluster, struct acceptance *acceptance,
                      enum accept_phase phase, bool prints)
{
    acceptance->links[phase] = simulate_links(cluster, phase, prints);
    if (!acceptance->links[phase])
        acceptance->links_failure[phase] = phrase("a host has too few GPUs");
}

/* It ends after the first sweep that does not finish, and returns whether all did. */
static bool run_series(struct cluster *cluster, struct acceptance *acceptance,
                       enum run_series series, struct simulated_sweep sweep, double span)
{
    sweep.by_nccl = series == SERIES_NCCL || cluster->options.only_nccl;
    for (sweep.collective = 0; sweep.collective < SWEEP_COUNT; sweep.collective++) {
        struct accept_run *run = &acceptance->runs[series][sweep.collective];
        sweep.ends_at = cluster->now + span / SWEEP_COUNT;
        json_t *document = simulate_sweep(cluster, &sweep, &run->failure);
        const bool has_finished = !*run->failure.text;
        run->was_refused = !document;
        if (series == SERIES_SOAK)
            MUST(acceptance_add_soak(acceptance, sweep.collective, document, NULL));
        else
            accept_run_read(run, document);
        if (!has_finished)
            return false;
    }
    return true;
}

static void run_load(struct cluster *cluster, struct acceptance *acceptance, uint64_t last_size)
{
    const struct accept_options *options = &acceptance->options;
    const bool runs_both = cluster->has_nccl && !options->only_nccl;
    const int turns = steps_soak_turns(options);
    struct simulated_sweep sweep = {.last_size = last_size};
    acceptance->has_nccl = cluster->has_nccl;
    cluster->now = STAGE_SWEEPS;
    bool has_finished =
        run_series(cluster, acceptance, acceptance_series(acceptance), sweep, runs_both ? 0.5 : 1);
    if (runs_both)
        run_series(cluster, acceptance, SERIES_NCCL, sweep, 0.5);
    cluster->now = STAGE_SOAK;
    acceptance->soak_began_us = cluster_unix_us(cluster);
    sweep.last_size = size_min(last_size, 256 * MIB);
    for (int turn = 0; turn < turns && has_finished; turn++) {
        sweep.soak_seconds = options->soak_seconds / (SWEEP_COUNT * turns);
        has_finished = run_series(cluster, acceptance, SERIES_SOAK, sweep, 1.0 / turns);
    }
    acceptance->soak_finished = has_finished;
}

/* The operator's baseline and figures come from a healthy cluster that is built alike. */
static void take_references(const struct cluster *cluster, struct accept_options *options)
{
    struct cluster healthy_copy = *cluster;
    healthy_copy.fault_count = 0;

    healthy_copy.variation = healthy_copy.rng.state = ~cluster->variation;
    struct acceptance earlier = {.options = healthy_copy.options};
    take_inventories(&healthy_copy, &earlier);
    run_links(&healthy_copy, &earlier, BEFORE_LOAD, false);
    for (int i = 0; i < 2 * SWEEP_COUNT; i++) {
        const struct simulated_sweep sweep = {.by_nccl = i >= SWEEP_COUNT,
                                              .collective = i % SWEEP_COUNT,
                                              .last_size = steps_choose_last_size(&earlier)};
        double *figure = &options->min_busbw[sweep.collective];
        if (sweep.by_nccl ? !cluster->has_nccl : options->only_nccl)
            continue;
        if (cluster->has_figures)
            *figure = fmin(*figure > 0 ? *figure : INFINITY,
                           0.9 * sweep_healthy_busbw(&healthy_copy, &sweep));
        if (cluster->has_baseline) {
            json_t *document = simulate_sweep(&healthy_copy, &sweep, &(muster_error){""});
            MUST(saved_runs_from_json(&options->baseline, document, "baseline", NULL));
            json_decref(document);
        }
    }
    acceptance_free(&earlier);
    cluster_release(&healthy_copy);
}

static muster_status take_steps(struct cluster *cluster, struct acceptance *acceptance, bool prints,
                                muster_error *error)
{
    const struct accept_options *options = &acceptance->options;
    take_inventories(cluster, acceptance);
    run_doctor(cluster, acceptance, BEFORE_LOAD);
    TRY(accept_threshold_check_baseline(acceptance, steps_last_size(options, 1), error));
    run_links(cluster, acceptance, BEFORE_LOAD, prints);
    const uint64_t last_size = steps_choose_last_size(acceptance);
    TRY(accept_threshold_check_baseline(acceptance, last_size, error));
    run_load(cluster, acceptance, last_size);
    cluster->now = STAGE_AFTER;
    run_doctor(cluster, acceptance, AFTER_LOAD);
    run_links(cluster, acceptance, AFTER_LOAD, prints);
    acceptance->seconds = cluster->seconds;
    acceptance->counters = simulate_counters(cluster);
    acceptance_mark_used_parts(acceptance);
    return MUSTER_OK;
}

json_t *simulate_accept(struct cluster *cluster, bool prints)
{
    struct acceptance acceptance = {.options = cluster->options};
    struct accept_checks checks = {0};
    muster_error error;
    json_t *document;
    if (cluster->has_baseline || cluster->has_figures)
        take_references(cluster, &acceptance.options);
    if (take_steps(cluster, &acceptance, prints, &error) == MUSTER_OK) {
        MUST(accept_checks_judge(&checks, &acceptance, NULL));
        document = acceptance_json(&acceptance, &checks);
    } else {
        document = json_pack("{s:s, s:s}", "verdict", "REFUSED", "summary", error.text);
    }
    if (prints && checks.count > 0) {
        printf("\n---- muster accept\n");
        acceptance_print(&acceptance, &checks);
    }
    accept_checks_free(&checks);
    acceptance_free(&acceptance);
    return document;
}

void cluster_release(struct cluster *cluster)
{
    job_free(&cluster->job);
    for (size_t i = 0; i < COUNT_OF(cluster->probes); i++)
        probe_free(cluster->probes[i]);
}
