/* Reading the file of -J. Jansson takes a NULL for any value, so missing ones read as zero. */
#include "tools/tune/read_result.h"

#include <glob.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/error.h"
#include "common/settings/settings.h"
#include "formats/results.h"
#include "tools/readers/read_facts.h"

static const json_t *inside(const json_t *object, const char *key, const char *inner_key)
{
    return json_object_get(json_object_get(object, key), inner_key);
}

static const char *text_of(const json_t *value)
{
    return json_is_string(value) ? json_string_value(value) : "";
}

static uint64_t size_of(const json_t *row)
{
    return (uint64_t)json_integer_value(json_object_get(row, "size"));
}

static bool finds_fault(const json_t *file, const struct saved_facts *evidence,
                        muster_error *reason)
{
    const struct run_fact *wrong = saved_facts_find(evidence, FACT_WRONG_DATA, FACT_ANY);
    if (wrong) {
        error_format(reason, "wrong data at %llu bytes", (unsigned long long)wrong->bytes);
        return true;
    }
    error_format(reason, "%s", text_of(json_array_get(json_object_get(file, "errors"), 0)));
    return strcmp(text_of(inside(file, "muster", "status")), "failed") == 0;
}

static double time_at(const json_t *rows, uint64_t bytes)
{
    double sum = 0;
    for (int half = 0; half < PLACEMENTS; half++) {
        struct samples times = {0};
        for (size_t i = 0; i < json_array_size(rows); i++) {
            const json_t *row = json_array_get(rows, i);
            if (size_of(row) == bytes)
                samples_add(&times,
                            log(json_number_value(inside(row, placement_keys[half], "time"))));
        }
        sum += samples_median(&times);
    }
    return sum / PLACEMENTS;
}

/* Sizes rise through a sweep. One may round to nothing, or to the same as the one before. */
static muster_status read_times(struct trial_result *result, const json_t *rows,
                                muster_error *reason)
{
    uint64_t largest = 0;
    for (size_t i = 0; i < json_array_size(rows) && result->sizes < MAX_SIZES; i++) {
        const uint64_t bytes = size_of(json_array_get(rows, i));
        if (bytes <= largest)
            continue;
        largest = result->bytes[result->sizes] = bytes;
        result->times[result->sizes] = time_at(rows, bytes);
        if (!isfinite(result->times[result->sizes++]))
            return FAIL(reason, MUSTER_INVALID, "the benchmark gave no time for a size");
    }
    if (result->sizes == 0)
        return FAIL(reason, MUSTER_INVALID, "every size rounds to nothing; raise -e");
    return MUSTER_OK;
}

/* NCCL does not tell its network, so this goes by what it would choose on this host. */
static void guess_nccl_network(struct tuned_job *job)
{
    struct local_settings settings = {0};
    glob_t devices = {0};
    (void)local_settings_read(&settings, NULL);
    job->efa = access("/sys/module/efa", F_OK) == 0;
    job->rdma = !job->efa && !settings.ib_disable &&
                glob("/sys/class/infiniband/*", 0, NULL, &devices) == 0;
    globfree(&devices);
}

static void read_facts(struct trial_result *result, const json_t *file,
                       const struct saved_facts *evidence)
{
    const json_t *muster = json_object_get(file, "muster");
    const json_t *devices = inside(file, "config", "devices");
    struct tuned_job *job = &result->job;
    job->nccl_version = (int32_t)json_integer_value(json_object_get(file, "nccl_version"));
    job->ranks = (int16_t)json_integer_value(inside(muster, "config", "ranks"));
    job->on_gpu = strcmp(text_of(inside(muster, "config", "device")), "gpu") == 0;
    snprintf(result->engine_version, sizeof result->engine_version, "%s",
             text_of(inside(muster, "config", "engine_version")));
    for (size_t i = 1; i < json_array_size(devices); i++)
        job->several_hosts |= !json_equal(json_object_get(json_array_get(devices, 0), "hostname"),
                                          json_object_get(json_array_get(devices, i), "hostname"));
    job->max_channels =
        (int16_t)json_integer_value(inside(muster, "config", "shared_gpu_max_ctas"));
    job->rdma = saved_facts_find(evidence, FACT_TRANSPORT, TRANSPORT_RDMA) ||
                saved_facts_find(evidence, FACT_TRANSPORT, TRANSPORT_GPUDIRECT_RDMA);
    job->several_hosts |= job->rdma || saved_facts_find(evidence, FACT_TRANSPORT, TRANSPORT_TCP);
    if (job->nccl_version && job->several_hosts)
        guess_nccl_network(job);
}

enum trial_outcome reading_take(struct trial_result *result, const char *path, muster_error *reason)
{
    json_t *file = json_load_file(path, 0, NULL);
    enum trial_outcome outcome = TRIAL_FAILED;
    memset(result, 0, sizeof *result);
    struct saved_facts evidence;
    if (saved_facts_read(&evidence, file, reason) != MUSTER_OK) {
        json_decref(file);
        return outcome;
    }
    read_facts(result, file, &evidence);
    if (finds_fault(file, &evidence, reason))
        outcome = TRIAL_FAULTY;
    else if (strcmp(text_of(inside(file, "muster", "status")), "passed") != 0)
        error_format(reason,
                     "the benchmark left no results of Muster's; is it that of nccl-tests?");
    else if (read_times(result, json_object_get(file, "results"), reason) == MUSTER_OK)
        outcome = TRIAL_MEASURED;
    saved_facts_free(&evidence);
    json_decref(file);
    return outcome;
}
