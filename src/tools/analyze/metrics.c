/* The state of the watched jobs, as gauges for Prometheus. The label "job" is Prometheus' own. */
#include "tools/analyze/metrics.h"

#include <string.h>

#include "common/error.h"
#include "common/types.h"
#include "formats/prometheus.h"
#include "tools/judge/verdict.h"

/* A cause has at most this many series. The text of the diagnosis has all ranks. */
enum { MAX_RANKS_OF_A_CAUSE = 64 };

static const char *text_of(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static double number_of(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static void sample_running(struct prometheus_file *file, const json_t *job)
{
    prometheus_sample(file, strcmp(text_of(job, "state"), "running") == 0, "id",
                      text_of(job, "job"), NULL);
}

static void sample_ranks(struct prometheus_file *file, const json_t *job)
{
    prometheus_sample(file, number_of(job, "ranks"), "id", text_of(job, "job"), NULL);
}

static void sample_failed(struct prometheus_file *file, const json_t *job)
{
    prometheus_sample(
        file, json_array_size(json_object_get(job, "causes")) > 0 || text_of(job, "failure"), "id",
        text_of(job, "job"), NULL);
}

static void sample_inconclusive(struct prometheus_file *file, const json_t *job)
{
    prometheus_sample(file,
                      strcmp(text_of(job, "verdict"), verdict_names[VERDICT_INCONCLUSIVE]) == 0,
                      "id", text_of(job, "job"), NULL);
}

static void sample_wait(struct prometheus_file *file, const json_t *job)
{
    prometheus_sample(file, number_of(job, "longest_wait_s"), "id", text_of(job, "job"), NULL);
}

static void sample_culprits(struct prometheus_file *file, const json_t *job)
{
    const json_t *causes = json_object_get(job, "causes");
    for (size_t i = 0; i < json_array_size(causes); i++) {
        const json_t *cause = json_array_get(causes, i), *ranks = json_object_get(cause, "ranks");
        const char *kind = json_string_value(json_array_get(json_object_get(cause, "kinds"), 0));
        for (size_t k = 0; k < size_min(json_array_size(ranks), MAX_RANKS_OF_A_CAUSE); k++)
            prometheus_sample(
                file, 1, "id", text_of(job, "job"), "kind", kind, "rank",
                phrase("%.0f", json_number_value(json_array_get(ranks, k))).text, "host",
                json_string_value(json_array_get(json_object_get(cause, "hosts"), k)), NULL);
    }
}

static void sample_stragglers(struct prometheus_file *file, const json_t *job)
{
    const json_t *stragglers = json_object_get(job, "stragglers");
    for (size_t i = 0; i < json_array_size(stragglers); i++) {
        const json_t *one = json_array_get(stragglers, i);
        prometheus_sample(file, 1, "id", text_of(job, "job"), "kind", text_of(one, "kind"), "rank",
                          phrase("%.0f", number_of(one, "rank")).text, "host", text_of(one, "host"),
                          NULL);
    }
}

/* Sums one figure of the summary's rows for each collective, times the row's `factor` if any. */
static void sample_sums(struct prometheus_file *file, const json_t *job, const char *key,
                        const char *factor)
{
    const json_t *rows = json_object_get(job, "summary");
    for (int operation = 0; operation < OPERATION_COUNT; operation++) {
        double sum = 0;
        for (size_t i = 0; i < json_array_size(rows); i++) {
            const json_t *row = json_array_get(rows, i);
            if (strcmp(text_of(row, "collective"), operation_names[operation]) == 0)
                sum += number_of(row, key) * (factor ? number_of(row, factor) : 1);
        }
        if (sum > 0)
            prometheus_sample(file, sum, "id", text_of(job, "job"), "collective",
                              operation_names[operation], NULL);
    }
}

static void sample_operations(struct prometheus_file *file, const json_t *job)
{
    sample_sums(file, job, "count", NULL);
}

static void sample_bytes(struct prometheus_file *file, const json_t *job)
{
    sample_sums(file, job, "count", "bytes");
}

static void sample_seconds(struct prometheus_file *file, const json_t *job)
{
    sample_sums(file, job, "seconds", NULL);
}

static const struct job_gauge {
    const char *name, *help;
    void (*sample)(struct prometheus_file *file, const json_t *job);
} gauges[] = {
    {"running", "1 while a process of the job exists.", sample_running},
    {"ranks", "The ranks of the job.", sample_ranks},
    {"failed", "1 if the job has stalled or failed.", sample_failed},
    {"inconclusive", "1 if missing records could hide a stall.", sample_inconclusive},
    {"longest_wait_seconds", "The longest wait of a rank that has not ended.", sample_wait},
    {"culprit", "1 for each rank that a cause names.", sample_culprits},
    {"straggler", "1 for each rank that is late, or whose link is slow.", sample_stragglers},
    {"operations", "The operations that have ended, in all communicators.", sample_operations},
    {"operation_bytes", "The sum of their sizes.", sample_bytes},
    {"operation_seconds", "The sum of their times.", sample_seconds},
};

muster_status metrics_write(const char *path, const json_t *jobs, size_t silent_hosts,
                            muster_error *error)
{
    struct prometheus_file file;
    TRY(prometheus_open(&file, path, "muster_analyze", error));
    prometheus_gauge(&file, "jobs", "The jobs that are watched.");
    prometheus_sample(&file, (double)json_array_size(jobs), NULL);
    prometheus_gauge(&file, "silent_hosts", "The hosts that do not answer.");
    prometheus_sample(&file, (double)silent_hosts, NULL);
    for (const struct job_gauge *gauge = gauges; gauge < gauges + COUNT_OF(gauges); gauge++) {
        prometheus_gauge(&file, gauge->name, gauge->help);
        for (size_t i = 0; i < json_array_size(jobs); i++)
            gauge->sample(&file, json_array_get(jobs, i));
    }
    return prometheus_close(&file, error);
}
