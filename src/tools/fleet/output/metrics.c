/* A fleet's gauges for Prometheus. No label holds a sentence, so a host has few series. */
#include <math.h>
#include <time.h>

#include "common/error.h"
#include "common/sizes.h"
#include "tools/fleet/output/output.h"
#include "tools/json_fields.h"

#include "tools/report/verdict_metrics.h"

static void add_counts(struct prometheus_file *file, const json_t *fleet)
{
    prometheus_gauge(file, "hosts", "The number of hosts in each state.");
    for (enum host_state state = 0; state < HOST_STATES; state++)
        prometheus_sample(
            file, json_field_number(json_object_get(fleet, "counts"), host_state_keys[state]),
            "state", host_state_keys[state], NULL);
    size_t counts[VERDICTS] = {0};
    for (size_t i = 0; i < json_field_count(fleet, "findings"); i++)
        counts[fleet_finding_verdict(json_field_item(fleet, "findings", i))]++;
    prometheus_gauge(file, "findings", "The number of findings that are not about a single host.");
    for (enum verdict verdict = VERDICT_INCONCLUSIVE; verdict < VERDICTS; verdict++)
        prometheus_sample(file, (double)counts[verdict], "outcome", verdict_keys[verdict], NULL);
}

static double passed_of(const json_t *host)
{
    return fleet_verdict_of(host) == VERDICT_PASS;
}

static double failed_of(const json_t *host)
{
    return fleet_verdict_of(host) == VERDICT_FAIL;
}

static double peers_ratio_of(const json_t *host)
{
    return 1 + fleet_host_lowest(host, "peers_percent") / 100;
}

static double past_ratio_of(const json_t *host)
{
    return 1 + fleet_host_lowest(host, "past_percent") / 100;
}

static double start_of(const json_t *host)
{
    struct tm parts = {0};
    return strptime(json_field_text(host, "started"), "%Y-%m-%dT%H:%M:%SZ", &parts)
               ? (double)timegm(&parts)
               : NAN;
}

static const struct host_gauge {
    const char *name, *help;
    double (*value_of)(const json_t *host); /* NAN leaves the host out */
} host_gauges[] = {
    {"host_passed", "1 if the host passed, and otherwise 0.", passed_of},
    {"host_failed", "1 if the host's verdict is FAIL, and otherwise 0.", failed_of},
    {"host_peers_ratio", "The host's lowest plateau, over that of its peers.", peers_ratio_of},
    {"host_past_ratio", "The host's lowest plateau, over its previous one.", past_ratio_of},
    {"host_started_timestamp_seconds", "When the host's acceptance began.", start_of}};

muster_status fleet_metrics_write(const char *path, const json_t *fleet, muster_error *error)
{
    struct prometheus_file file;
    TRY(verdict_metrics_open(&file, path, "muster_fleet", fleet, error));
    if (!fleet)
        return prometheus_close(&file, error);
    add_counts(&file, fleet);
    const json_t *host;
    for (size_t gauge = 0; gauge < COUNT_OF(host_gauges); gauge++) {
        prometheus_gauge(&file, host_gauges[gauge].name, host_gauges[gauge].help);
        for (size_t i = 0; (host = json_field_item(fleet, "hosts", i)); i++) {
            const double value = host_gauges[gauge].value_of(host);
            if (!isnan(value))
                prometheus_sample(&file, value, "host", json_field_text(host, "host"), NULL);
        }
    }
    return prometheus_close(&file, error);
}
