/* The gauges of a verdict, with which the Prometheus files of accept and fleet begin. */
#ifndef MUSTER_TOOLS_REPORT_VERDICT_METRICS_H
#define MUSTER_TOOLS_REPORT_VERDICT_METRICS_H

#include "formats/prometheus.h"
#include "tools/json_fields.h"

/*
 * As prometheus_open. A NULL document gives the verdict "unfinished". A command writes that first,
 * so that no earlier pass is left if it is killed.
 */
static inline muster_status verdict_metrics_open(struct prometheus_file *file, const char *path,
                                                 const char *prefix, const json_t *document,
                                                 muster_error *error)
{
    static const char *const verdicts[] = {"pass", "fail", "inconclusive", "unfinished", NULL};
    const char *own = document ? json_field_text(document, "verdict") : "unfinished";
    const muster_status status = prometheus_open(file, path, prefix, error);
    if (status != MUSTER_OK)
        return status;
    prometheus_gauge(file, "passed", "1 if the last run has finished and passed, and otherwise 0.");
    prometheus_sample(file, strcasecmp(own, "pass") == 0, NULL);
    prometheus_gauge(file, "verdict", "1 for the verdict of the last run, and 0 for the others.");
    for (const char *const *verdict = verdicts; *verdict; verdict++)
        prometheus_sample(file, strcasecmp(own, *verdict) == 0, "verdict", *verdict, NULL);
    return MUSTER_OK;
}

#endif
