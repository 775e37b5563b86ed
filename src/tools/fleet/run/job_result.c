/* From the output of accept, links and all_reduce_perf to the facts that the isolation needs. */
#include "tools/fleet/run/job_result.h"

#include <math.h>

#include "common/format.h"
#include "common/list.h"
#include "formats/text_file.h"
#include "tools/fleet/run/run_folder.h"
#include "tools/json_fields.h"
#include "tools/readers/saved_run.h"

/* ---- Loading */

static json_t *find_document(const char *text, const char *format)
{
    for (const char *start = text; (start = strchr(start, '{')); start++) {
        json_t *document = start == text || start[-1] == '\n'
                               ? json_loads(start, JSON_DISABLE_EOF_CHECK, NULL)
                               : NULL;
        if (json_field_is(document, "format", format))
            return document;
        json_decref(document);
    }
    return NULL;
}

static bool has_tried_all_links(const json_t *document)
{
    const size_t count = json_field_count(document, "links");
    for (size_t i = 0; i < count; i++)
        if (!json_is_true(json_object_get(json_field_item(document, "links", i), "tried")))
            return false;
    return count > 0;
}

/* Only wrong data is a FAIL. Any other failure may be the engine's. */
static json_t *benchmark_document(const struct saved_run *benchmark)
{
    double busbw = 0;
    bool has_wrong_data = false;
    for (size_t i = 0; i < 2 * benchmark->row_count; i++) {
        const struct row_figures *figures = &benchmark->rows[i / 2].placements[i % 2];
        busbw = fmax(busbw, figures->busbw);
        has_wrong_data |= figures->wrong > 0;
    }
    const enum verdict verdict = has_wrong_data                 ? VERDICT_FAIL
                                 : benchmark->end == RUN_PASSED ? VERDICT_PASS
                                                                : VERDICT_INCONCLUSIVE;
    if (benchmark->end == RUN_UNFINISHED && !has_wrong_data)
        return NULL;
    return json_pack(
        "{s:s, s:f, s:i, s:[{s:s, s:s, s:s, s:o}]}", "verdict", verdict_names[verdict], "busbw",
        busbw, "ranks", benchmark->ranks, "findings", "check", has_wrong_data ? "wrong" : "sweeps",
        "outcome", verdict_keys[verdict], "blame", "fabric", "text",
        json_text(has_wrong_data ? "all_reduce gave wrong data." : benchmark->reason.text));
}

static json_t *parse(const struct fleet_job *job, const char *text, muster_error *remark)
{
    if (job->kind == JOB_PROBE)
        return strstr(text, "muster ") ? json_pack("{s:s}", "verdict", "PASS") : NULL;
    if (job->kind == JOB_WHOLE) {
        struct saved_runs runs = {0};
        const bool has_run =
            saved_runs_parse(&runs, text, "all_reduce", &(muster_error){""}) == MUSTER_OK &&
            runs.count == 1;
        json_t *document =
            has_run && runs.list->hosts == job->host_count ? benchmark_document(runs.list) : NULL;
        saved_runs_free(&runs);
        return document;
    }
    const bool is_of_links = job->kind == JOB_PAIR || job->kind == JOB_LOAD;
    json_t *document = find_document(text, is_of_links ? "muster-links" : "muster-accept");
    const bool is_whole = is_of_links
                              ? has_tried_all_links(document)
                              : job->kind == JOB_ALONE ||
                                    json_field_count(document, "hosts") == (size_t)job->host_count;
    if (is_whole)
        return document;
    *remark = phrase("%s", json_field_text(json_field_item(document, "findings", 0), "text"));
    json_decref(document);
    return NULL;
}

json_t *job_result_load(const struct fleet_job *job, const char *path, muster_error *remark)
{
    char *text = NULL;
    *remark = (muster_error){""};
    if (text_file_load(path, (uint64_t)SAVED_MAX_MIB * MIB, &text, &(muster_error){""}) !=
        MUSTER_OK)
        return NULL;
    json_t *document = parse(job, text, remark);
    free(text);
    return document;
}

/* ---- Facts */

/* The place of a field's text among some names; `count` if it is none of them. */
static int choice_of(const json_t *object, const char *key, const char *const *names, int count)
{
    int index = 0;
    while (index < count && !json_field_is(object, key, names[index]))
        index++;
    return index;
}

struct job_reader {
    struct fleet_run *run;
    const struct fleet_job *job;
    const json_t *document;
    json_t *hosts; /* from the name that each of the job's hosts calls itself */
    struct fleet_result result;
};

static int host_named(const struct job_reader *reader, const char *name)
{
    const json_t *host = name ? json_object_get(reader->hosts, name) : NULL;
    return host ? (int)json_integer_value(host) : NO_HOST;
}

static muster_status read_end(struct job_reader *reader, const json_t *end, int *host, int *rail,
                              muster_error *error)
{
    struct fleet_run *run = reader->run;
    const char *nic = json_field_text(end, "part");
    *host = host_named(reader, json_field_text(end, "host"));
    if (*host == NO_HOST)
        return FAIL(error, MUSTER_SYSTEM, "it names the host '%.64s', which is not of the job",
                    json_field_text(end, "host"));
    for (*rail = 0; *rail < run->rail_count; ++*rail)
        if (strcmp(run->rail_names[*rail], nic) == 0)
            return MUSTER_OK;
    if (run->rail_count == FLEET_MAX_RAILS)
        return FAIL(error, MUSTER_UNSUPPORTED, "the fleet's NICs have more than %d different names",
                    FLEET_MAX_RAILS);
    snprintf(run->rail_names[run->rail_count++], NIC_NAME_SIZE, "%s", nic);
    return MUSTER_OK;
}

/* A finding without devices is about all rails. */
static bool is_about(const struct job_reader *reader, const json_t *finding,
                     const struct fleet_flow *flow)
{
    const size_t count = json_field_count(finding, "devices");
    for (size_t i = 0; i < 2 * count; i++) {
        const char *device = json_string_value(json_field_item(finding, "devices", i / 2));
        if (device && strcmp(device, reader->run->rail_names[flow->rails[i % 2]]) == 0)
            return true;
    }
    return count == 0;
}

/* The findings of a job under load have not been confirmed, so there only the figures count. */
static muster_status read_flow(struct job_reader *reader, const json_t *const directions[2],
                               muster_error *error)
{
    static const char *const rate_keys[FLOW_RATES] = {"one_way", "both_ways"};
    struct fleet_flow flow = {
        .problem = PROBLEMS,
        .rated = (float)json_field_number(*directions, "rated"),
        .tolerance = (float)json_field_number(*directions, "tolerance_percent") / 100,
        .is_tcp = json_field_is(json_field_item(reader->document, "nics", 0), "transport", "tcp")};
    const bool has_failed = *json_field_text(*directions, "error");
    for (int end = 0; end < 2; end++)
        TRY(read_end(reader, json_object_get(directions[end], "from"), &flow.hosts[end],
                     &flow.rails[end], error));
    for (int rate = 0; rate < FLOW_RATES && !has_failed; rate++)
        flow.rates[rate] = (float)fmin(json_field_number(directions[0], rate_keys[rate]),
                                       json_field_number(directions[1], rate_keys[rate]));
    for (size_t i = 0;
         reader->job->kind == JOB_PAIR && i < json_field_count(reader->document, "findings"); i++) {
        const json_t *finding = json_field_item(reader->document, "findings", i);
        const enum link_problem problem =
            choice_of(finding, "problem", link_problem_names, PROBLEMS);
        if (problem < flow.problem && is_about(reader, finding, &flow))
            flow.problem = problem;
    }
    if (has_failed && flow.problem == PROBLEMS)
        flow.problem = PROBLEM_DEAD;
    if (json_field_number(directions[0], "wrong") + json_field_number(directions[1], "wrong") > 0)
        flow.problem = PROBLEM_WRONG;
    return list_append(&reader->result.flows, &reader->result.flow_count, &flow, sizeof flow,
                       error);
}

static bool is_grave(const json_t *finding)
{
    static const char *const checks[] = {"wrong", "counters", "doctor", "fallback"};
    return json_field_is(finding, "problem", "wrong") ||
           (json_field_is(finding, "outcome", "fail") &&
            choice_of(finding, "check", checks, COUNT_OF(checks)) < (int)COUNT_OF(checks));
}

/* Between two hosts, only the error counters can tell which end is at fault. */
static muster_status read_findings(struct job_reader *reader, muster_error *error)
{
    struct fleet_result *result = &reader->result;
    const json_t *links = json_object_get(reader->document, "links");
    for (size_t i = 0; i < json_field_count(links, "findings"); i++)
        result->is_grave |= is_grave(json_field_item(links, "findings", i));
    for (size_t i = 0; i < json_field_count(reader->document, "findings"); i++) {
        const json_t *finding = json_field_item(reader->document, "findings", i);
        const struct fleet_culprit culprit = {
            host_named(reader, json_string_value(json_field_item(finding, "hosts", 0))),
            choice_of(finding, "blame", blame_names, BLAMES - 1), (int)i};
        result->blame = i == 0 ? culprit.blame : result->blame;
        result->is_grave |= is_grave(finding);
        if ((json_field_is(finding, "outcome", "fail") ||
             json_field_is(finding, "problem", "errors")) &&
            json_is_false(json_object_get(finding, "in_doubt")) &&
            json_field_count(finding, "hosts") == 1 && culprit.blame <= BLAME_HOST &&
            culprit.host != NO_HOST)
            TRY(list_append(&result->culprits, &result->culprit_count, &culprit, sizeof culprit,
                            error));
    }
    return MUSTER_OK;
}

static void read_host(struct job_reader *reader)
{
    const json_t *rank = json_field_item(json_object_get(reader->document, "links"), "ranks", 0);
    const char *name = rank ? json_field_text(rank, "host")
                            : json_string_value(json_field_item(reader->document, "hosts", 0));
    SET_TEXT(reader->run->hosts[reader->job->hosts[0]].own_name,
             name ? name : reader->run->options.hosts.names[reader->job->hosts[0]]);
    reader->result.ranks = (int)json_field_number(reader->document, "ranks");
    reader->run->has_own_gpus |= text_begins_with(json_field_text(rank, "part"), "GPU");
}

static muster_status read_document(struct job_reader *reader, int status, muster_error *error)
{
    const struct fleet_run *run = reader->run;
    const struct fleet_job *job = reader->job;
    const json_t *document = reader->document;
    const enum verdict verdict = choice_of(document, "verdict", verdict_names, VERDICTS);
    const bool is_sure = verdict == VERDICT_FAIL ||
                         (verdict == VERDICT_PASS && (status == 0 || job->kind != JOB_WHOLE));
    reader->result.verdict = is_sure ? verdict : VERDICT_INCONCLUSIVE;
    if (job->kind == JOB_ALONE) {
        read_host(reader);
        return MUSTER_OK;
    }

    /* A small all_reduce does not reach its full rate. */
    if (run->has_own_gpus && (run->options.max_bytes == 0 || run->options.max_bytes >= GIB))
        reader->result.busbw = json_field_number(document, "busbw");
    reader->hosts = json_object();
    for (int i = 0; i < job->host_count; i++)
        reader->hosts = json_with(reader->hosts, run->hosts[job->hosts[i]].own_name,
                                  json_integer(job->hosts[i]));
    if (!reader->hosts)
        return FAIL_MEMORY(error, "out of host memory");
    for (size_t i = 0; i + 1 < json_field_count(document, "links"); i += 2)
        TRY(read_flow(reader,
                      (const json_t *[]){json_field_item(document, "links", i),
                                         json_field_item(document, "links", i + 1)},
                      error));
    return read_findings(reader, error);
}

static muster_status keep_account(const struct job_reader *reader,
                                  const struct job_outcome *outcome, muster_error *error)
{
    const struct fleet_job *job = reader->job;
    json_t *accounts = reader->run->accounts;
    const bool needs_findings = job->kind >= JOB_GROUP || reader->result.culprit_count > 0;
    if (job->id.index == 0)
        (void)json_array_append_new(accounts, json_array());
    json_t *account =
        json_pack("{s:s, s:o, s:O?}", "log", run_folder_job_name(reader->run, job, "log").text,
                  "reason", json_text(outcome->reason.text), "findings",
                  needs_findings ? json_object_get(reader->document, "findings") : NULL);
    return json_array_append_new(json_array_get(accounts, (size_t)job->id.round - 1), account) == 0
               ? MUSTER_OK
               : FAIL_MEMORY(error, "out of host memory");
}

muster_status job_result_record(struct fleet_run *run, const struct fleet_job *job,
                                muster_error *error)
{
    const struct run_path path = run_folder_result_path(run, job);
    struct job_outcome outcome;
    muster_error cause;
    const bool is_saved = run_folder_load_job(run, job, &outcome);
    json_t *document =
        is_saved && outcome.end == END_DONE ? job_result_load(job, path.text, &cause) : NULL;
    if (!is_saved || (outcome.end == END_DONE && !document))
        return FAIL(error, MUSTER_SYSTEM,
                    "'%.300s' is damaged; remove it, and its job will run again", path.text);
    struct job_reader reader = {run, job, document,
                                .result = {.end = outcome.end, .is_final = outcome.is_final}};
    muster_status status = document ? read_document(&reader, outcome.status, &cause) : MUSTER_OK;
    if (status != MUSTER_OK)
        error_format(error, "%.200s: %s", path.text, cause.text);
    if (status == MUSTER_OK)
        status = keep_account(&reader, &outcome, error);
    if (status == MUSTER_OK)
        status = isolation_record(&run->isolation, job, &reader.result, error);
    free(reader.result.flows);
    free(reader.result.culprits);
    json_decref(reader.hosts);
    json_decref(document);
    return status;
}
