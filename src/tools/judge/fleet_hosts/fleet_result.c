/* Reducing each kind of result to its hosts, its own findings and its inventory. */
#include "tools/judge/fleet_hosts/fleet_result.h"

#include "common/format.h"
#include "tools/evidence/inventory.h"
#include "tools/json_fields.h"
#include "tools/report/page.h"

enum { MAX_USUAL_GPUS = 8 };

json_t *fleet_finding_make(enum verdict verdict, const char *check, const char *text)
{
    return json_pack("{s:s, s:s, s:o, s:s, s:n, s:n, s:b, s:[], s:[]}", "outcome",
                     verdict == VERDICT_PASS ? "warning" : verdict_keys[verdict], "check", check,
                     "text", json_text(text), "advice", "", "part", "blame", "in_doubt", false,
                     "hosts", "other_hosts");
}

enum verdict fleet_finding_verdict(const json_t *finding)
{
    return page_verdict_of_burn_finding(finding);
}

static muster_status require_memory(const struct fleet_result *result, muster_error *error)
{
    return result->hosts && (result->kind == RESULT_RUN ? result->inventories : result->findings)
               ? MUSTER_OK
               : FAIL_MEMORY(error, "out of host memory");
}

/* ---- Documents */

/* `muster links` calls a host by its NCCL_HOSTID, if that is set. Each name is given once. */
static json_t *host_names_of(const json_t *document, const json_t *list)
{
    const json_t *inventory = json_object_get(document, "inventory"), *item;
    json_t *names = json_array(), *seen = json_object();
    for (size_t i = 0; (item = json_array_get(list, i)); i++) {
        const char *name =
            json_is_string(item) ? json_string_value(item) : json_field_text(item, "host");
        if (!*name || json_object_get(seen, name))
            continue;
        seen = json_with(seen, name, json_null());
        const char *known = json_field_text(inventory_find_host(inventory, name), "host");
        names = json_appended(names, json_string(*known ? known : name));
    }
    names = json_unless_failed(names, !seen);
    json_decref(seen);
    return names;
}

static json_t *finding_of(const json_t *document, const json_t *found, enum verdict verdict,
                          const char *check)
{
    json_t *finding = json_merged(fleet_finding_make(verdict, check, ""), json_deep_copy(found));
    finding = json_with(finding, "outcome", json_string(verdict_keys[verdict]));
    finding = json_with(finding, "hosts", host_names_of(document, json_object_get(found, "hosts")));
    return json_with(finding, "other_hosts",
                     host_names_of(document, json_object_get(found, "other_hosts")));
}

/* The first release lists no findings in an acceptance, so its failed checks stand for them. */
static json_t *failed_checks_of(const json_t *acceptance)
{
    json_t *findings = json_array();
    const json_t *check;
    for (size_t i = 0; (check = json_field_item(acceptance, "checks", i)); i++) {
        if (!check_is_required(check) || page_verdict_of_check(check) <= VERDICT_PASS)
            continue;
        const char *subject = json_field_text(check, "subject");
        const muster_error text =
            phrase("%s%s%s", subject, *subject ? ": " : "", json_field_text(check, "measured"));
        json_t *finding = fleet_finding_make(page_verdict_of_check(check),
                                             json_field_text(check, "id"), text.text);
        findings = json_appended(
            findings, json_with(finding, "advice", json_text(json_field_text(check, "advice"))));
    }
    return findings;
}

static struct page_verdict verdict_of(enum result_kind kind, const json_t *document)
{
    if (kind == RESULT_FLEET_RUN)
        return (struct page_verdict){json_field_is(document, "verdict", "FAIL") ? VERDICT_FAIL
                                     : json_field_is(document, "verdict", "PASS") &&
                                             json_is_true(json_object_get(document, "finished"))
                                         ? VERDICT_PASS
                                         : VERDICT_INCONCLUSIVE,
                                     {"muster fleet run did not pass, or has not finished."}};
    struct page_verdict verdict = page_verdict(&(struct page_content){
        kind == RESULT_ACCEPTANCE ? document : NULL, kind == RESULT_LINKS ? document : NULL,
        .burn = kind == RESULT_BURN ? document : NULL});
    if (!*verdict.reason.text)
        verdict.reason = phrase("%s", json_field_text(document, "summary"));
    return verdict;
}

/* The worst of the findings is the document's verdict, even if the document lists none. */
static json_t *findings_of(enum result_kind kind, const json_t *document)
{
    static const char *const checks[] = {[RESULT_ACCEPTANCE] = "accept",
                                         [RESULT_LINKS] = "links",
                                         [RESULT_BURN] = "burn",
                                         [RESULT_FLEET_RUN] = "finished"};
    json_t *findings = kind == RESULT_ACCEPTANCE && !json_object_get(document, "findings")
                           ? failed_checks_of(document)
                           : json_array();
    const json_t *found;
    for (size_t i = 0; (found = json_field_item(document, "findings", i)); i++) {
        const enum verdict verdict = kind == RESULT_LINKS  ? page_verdict_of_link_finding(found)
                                     : kind == RESULT_BURN ? page_verdict_of_burn_finding(found)
                                                           : page_verdict_of_part(found);
        if (verdict > VERDICT_PASS && json_is_object(found))
            findings = json_appended(findings, finding_of(document, found, verdict, checks[kind]));
    }
    enum verdict worst = VERDICT_PASS;
    for (size_t i = 0; (found = json_array_get(findings, i)); i++)
        worst = verdict_worse(worst, fleet_finding_verdict(found));
    const struct page_verdict whole = verdict_of(kind, document);
    return whole.verdict > worst
               ? json_appended(findings,
                               fleet_finding_make(whole.verdict, checks[kind], whole.reason.text))
               : findings;
}

static int compare_texts(const void *one, const void *other)
{
    return strcmp(*(const char *const *)one, *(const char *const *)other);
}

/* NCCL's variables in one text, without those that name a host, a job or a file of its own. */
static json_t *settings_of(const json_t *inventory)
{
    static const char *const own[] = {
        "NCCL_COMM_ID=", "NCCL_HOSTID=", "NCCL_DEBUG_FILE=", "NCCL_TOPO_DUMP_FILE="};
    const char *settings[128];
    size_t count = 0;
    for (size_t i = 0; i < json_field_count(inventory, "env") && count < COUNT_OF(settings); i++) {
        const char *setting = json_string_value(json_field_item(inventory, "env", i));
        bool counts = setting && strncmp(setting, "NCCL_", 5) == 0;
        for (size_t at = 0; counts && at < COUNT_OF(own); at++)
            counts = strncmp(setting, own[at], strlen(own[at])) != 0;
        if (counts)
            settings[count++] = setting;
    }
    qsort((void *)settings, count, sizeof *settings, compare_texts);
    json_t *text = json_string(count ? settings[0] : "empty");
    for (size_t i = 1; text && i < count; i++) {
        json_t *longer = json_pack("s++", json_string_value(text), " ", settings[i]);
        json_decref(text);
        text = longer;
    }
    return text;
}

/* The hosts of one job agree on the added items, but those of a fleet need not. */
static json_t *inventories_of(const json_t *document)
{
    const json_t *inventory = json_object_get(document, "inventory");
    json_t *hosts = json_array(), *host;
    for (size_t i = 0; (host = json_array_get(json_object_get(inventory, "hosts"), i)); i++) {
        if (!*json_field_text(host, "host"))
            continue;
        const double nics =
            (double)json_field_count(host, "nics") + json_field_number(host, "nics_left_out");
        json_t *added =
            json_pack("{s:s, s:s, s:s, s:o}", "muster", json_field_text(document, "muster_version"),
                      "gpu_count", phrase("%zu", json_field_count(host, "gpus")).text, "nic_count",
                      phrase("%.0f", nics).text, "settings", settings_of(inventory));
        hosts = json_appended(hosts, json_merged(json_incref(host), added));
    }
    return hosts;
}

muster_status fleet_result_of_document(struct fleet_result *result, enum result_kind kind,
                                       const json_t *document, muster_error *error)
{
    *result = (struct fleet_result){.kind = kind};
    TRY(page_check_version(document, error));
    const bool has_ranks = kind == RESULT_LINKS || kind == RESULT_BURN;
    result->hosts =
        host_names_of(document, json_object_get(document, has_ranks ? "ranks" : "hosts"));
    result->host_count = (int)json_array_size(result->hosts);
    result->findings = findings_of(kind, document);
    result->inventories = inventories_of(document);
    SET_TEXT(result->started, json_field_text(document, "started"));
    return result->inventories ? require_memory(result, error)
                               : FAIL_MEMORY(error, "out of host memory");
}

/* ---- Runs and flaws */

muster_status fleet_result_of_run(struct fleet_result *result, struct saved_run *run,
                                  muster_error *error)
{
    *result = (struct fleet_result){RESULT_RUN, .runs.list = malloc(sizeof *run)};
    if (!result->runs.list)
        return FAIL_MEMORY(error, "out of host memory");
    result->hosts = json_array();
    const char *name;
    const json_t *ranks;
    json_object_foreach(run->host_ranks, name, ranks)
    {
        result->hosts = json_appended(result->hosts, json_string(name));
    }
    if (!run->host_ranks && *run->host)
        result->hosts = json_appended(result->hosts, json_string(run->host));
    result->host_count = (int)size_max(json_array_size(result->hosts), run->hosts);

    /* CSV does not count its hosts, and the host of rank 0 must not be blamed for another. */
    if (run->hosts == 0 && run->ranks > MAX_USUAL_GPUS)
        result->host_count = (int)size_max(result->host_count, 2);

    /* A run gives the GPU and the library of its first rank. */
    const bool is_nccl = strcmp(run->engine, "nccl") == 0;
    result->inventories = json_pack("[{s:s, s:s, s:[{s:s}]}]", "host", run->host, "nccl",
                                    is_nccl ? run->engine_version : "", "gpus", "name", run->gpu);
    result->runs.list[result->runs.count++] = *run;
    *run = (struct saved_run){0};
    return require_memory(result, error);
}

muster_status fleet_result_of_flaw(struct fleet_result *result, enum verdict verdict,
                                   const char *text, muster_error *error)
{
    *result = (struct fleet_result){
        RESULT_FLAW, .hosts = json_array(),
        .findings = json_pack("[o]", fleet_finding_make(verdict, "result", text))};
    return require_memory(result, error);
}

void fleet_result_free(struct fleet_result *result)
{
    free(result->path);
    json_decref(result->hosts);
    json_decref(result->findings);
    json_decref(result->inventories);
    saved_runs_free(&result->runs);
    *result = (struct fleet_result){0};
}

void fleet_results_free(struct fleet_results *results)
{
    for (int i = 0; i < results->count; i++)
        fleet_result_free(&results->list[i]);
    free(results->list);
    json_decref(results->expected);
    json_decref(results->notes);
    json_decref(results->not_read);
    *results = (struct fleet_results){0};
}
