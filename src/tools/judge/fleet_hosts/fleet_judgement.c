/*
 * A host gets the findings of all results that it ran alone, and of other results those that name
 * one of its parts. The worst finding decides, so a later pass never hides a fault. Any other
 * finding is about several hosts, and makes suspects of those that nothing clears.
 */
#include "tools/judge/fleet_hosts/fleet_judgement.h"

#include <math.h>

#include "common/list.h"
#include "tools/evidence/inventory.h"
#include "tools/json_fields.h"
#include "tools/judge/blame.h"

struct judged_host {
    const char *name;
    bool is_expected;
    bool has_passed, has_passed_with_others;
    enum verdict verdict; /* of its findings */
    json_t *findings, *paths;
    const struct fleet_result *acceptance; /* its latest; or NULL */
    const struct tested_set *alone;        /* or NULL */
    json_t *inventory;                     /* borrowed; or NULL */
    const struct tested_set *only_suspect_in;
};

struct judged_fleet {
    const struct fleet_results *results;
    struct tested_sets sets;
    struct judged_host *hosts;
    int count;
    json_t *index;    /* from a name to its place in `hosts` */
    json_t *findings; /* about several hosts, or about none that is known */
    bool out_of_memory;
};

static struct judged_host *find_host(const struct judged_fleet *fleet, const char *name)
{
    const json_t *place = json_object_get(fleet->index, name ? name : "");
    return place ? &fleet->hosts[json_integer_value(place)] : NULL;
}

static struct judged_host *host_at(const struct judged_fleet *fleet, const json_t *names, size_t i)
{
    return find_host(fleet, json_string_value(json_array_get(names, i)));
}

static void add_host(struct judged_fleet *fleet, const char *name, bool is_expected)
{
    if (find_host(fleet, name))
        return;
    const struct judged_host host = {name, .is_expected = is_expected};
    if (list_append(&fleet->hosts, &fleet->count, &host, sizeof host, NULL) != MUSTER_OK) {
        fleet->out_of_memory = true;
        return;
    }
    fleet->hosts[fleet->count - 1].findings = json_array();
    fleet->hosts[fleet->count - 1].paths = json_array();
    fleet->out_of_memory |=
        json_object_set_new(fleet->index, name, json_integer(fleet->count - 1)) != 0;
}

static void add_hosts(struct judged_fleet *fleet, const json_t *names, bool is_expected)
{
    for (size_t i = 0; i < json_array_size(names); i++)
        add_host(fleet, json_string_value(json_array_get(names, i)), is_expected);
}

/* ---- Findings */

/* Takes over the finding. The worst come first, and a text that repeats is kept once. */
static void insert_finding(struct judged_fleet *fleet, json_t *findings, json_t *finding)
{
    size_t at = json_array_size(findings);
    while (at > 0 &&
           fleet_finding_verdict(json_array_get(findings, at - 1)) < fleet_finding_verdict(finding))
        at--;
    const json_t *before = json_array_get(findings, at - 1);
    if (before && json_equal(before, finding))
        json_decref(finding);
    else
        fleet->out_of_memory |= json_array_insert_new(findings, at, finding) != 0;
}

static void give(struct judged_fleet *fleet, struct judged_host *host, json_t *finding)
{
    host->verdict = verdict_worse(host->verdict, fleet_finding_verdict(finding));
    insert_finding(fleet, host->findings, finding);
}

static bool blames(const json_t *finding, enum blame blame)
{
    return json_field_is(finding, "blame", blame_names[blame]);
}

static struct judged_host *blamed_host(const struct judged_fleet *fleet, const json_t *finding)
{
    const bool is_in_host =
        blames(finding, BLAME_GPU) || blames(finding, BLAME_NIC) || blames(finding, BLAME_HOST);
    return is_in_host && json_field_count(finding, "hosts") == 1
               ? host_at(fleet, json_object_get(finding, "hosts"), 0)
               : NULL;
}

static void take_result(struct judged_fleet *fleet, struct judged_host *host,
                        const struct fleet_result *result)
{
    const json_t *last = json_array_get(host->paths, json_array_size(host->paths) - 1);
    if (!last || strcmp(json_string_value(last), result->path) != 0)
        fleet->out_of_memory |= json_array_append_new(host->paths, json_string(result->path)) != 0;
    const struct fleet_result *had = host->acceptance;
    if (result->kind == RESULT_ACCEPTANCE && (!had || (had->host_count == result->host_count &&
                                                       strcmp(had->started, result->started) < 0)))
        host->acceptance = result;
}

/* A run tells much less than a document. Among documents, the latest acceptance's counts. */
static void take_inventories(const struct judged_fleet *fleet, const struct fleet_result *result)
{
    json_t *inventory;
    for (size_t i = 0; (inventory = json_array_get(result->inventories, i)); i++) {
        struct judged_host *host = find_host(fleet, json_field_text(inventory, "host"));
        if (host && (result == host->acceptance ||
                     json_object_size(inventory) > json_object_size(host->inventory) ||
                     (result->kind == RESULT_RUN && !json_object_get(host->inventory, "muster") &&
                      *json_field_text(inventory, "nccl"))))
            host->inventory = inventory;
    }
}

static bool is_alone(const struct tested_set *set)
{
    return set->host_count == 1 && json_array_size(set->hosts) == 1;
}

/* Among several hosts, a finding that is in doubt does not fail the host that it names. */
static struct judged_host *owner_of(const struct judged_fleet *fleet, const struct tested_set *set,
                                    const json_t *finding)
{
    return is_alone(set)                                        ? host_at(fleet, set->hosts, 0)
           : json_is_true(json_object_get(finding, "in_doubt")) ? NULL
                                                                : blamed_host(fleet, finding);
}

static void take_set(struct judged_fleet *fleet, const struct tested_set *set)
{
    enum verdict verdict = VERDICT_PASS;
    json_t *finding;
    for (size_t i = 0; (finding = json_array_get(set->findings, i)); i++) {
        struct judged_host *owner = owner_of(fleet, set, finding);
        verdict = verdict_worse(verdict, fleet_finding_verdict(finding));
        if (json_field_count(finding, "hosts") == 0)
            fleet->out_of_memory |= json_object_set(finding, "hosts", set->hosts) != 0;
        if (owner)
            give(fleet, owner, json_incref(finding));
        else
            insert_finding(fleet, fleet->findings, json_incref(finding));
    }
    if (json_array_size(set->hosts) == 0 && verdict == VERDICT_PASS)
        insert_finding(fleet, fleet->findings,
                       json_with(fleet_finding_make(VERDICT_INCONCLUSIVE, "result",
                                                    "neither the result nor its path names a host"),
                                 "source", json_string(set->results[0]->path)));
    struct judged_host *host;
    for (size_t i = 0; (host = host_at(fleet, set->hosts, i)); i++) {
        host->has_passed |= verdict == VERDICT_PASS;
        host->has_passed_with_others |= verdict == VERDICT_PASS && !is_alone(set);
        host->alone = is_alone(set) ? set : host->alone;
        for (size_t at = 0; at < set->count; at++)
            take_result(fleet, host, set->results[at]);
    }
    for (size_t at = 0; at < set->count; at++)
        take_inventories(fleet, set->results[at]);
}

/* `muster fleet run` has tested its suspects again, so its findings stand as they are. */
static void take_fleet_run(struct judged_fleet *fleet, const struct fleet_result *result)
{
    for (size_t i = 0; i < json_array_size(result->findings); i++) {
        json_t *finding = json_with(json_copy(json_array_get(result->findings, i)), "source",
                                    json_string(result->path));
        struct judged_host *host = blamed_host(fleet, finding);
        if (host)
            give(fleet, host, finding);
        else
            insert_finding(fleet, fleet->findings, finding);
    }
}

/* ---- Suspects */

static void suspect(struct judged_fleet *fleet, struct judged_host *host, enum verdict verdict,
                    const json_t *finding, const char *why)
{
    json_t *own =
        json_with(json_copy((json_t *)finding), "outcome", json_string(verdict_keys[verdict]));
    const muster_error text = phrase("%s: %s", why, json_field_text(finding, "text"));
    give(fleet, host, json_with(own, "text", json_text(text.text)));
}

/* Whether a host's own fault could have caused a finding about several hosts. */
static bool may_be_of_a_host(const struct judged_fleet *fleet, const struct tested_set *set,
                             const json_t *finding)
{
    return fleet_finding_verdict(finding) == VERDICT_FAIL && !owner_of(fleet, set, finding) &&
           (!*json_field_text(finding, "blame") || blames(finding, BLAME_LINK) ||
            blamed_host(fleet, finding));
}

/* Returns the hosts that nothing clears, or none if a host that has failed explains the finding. */
static json_t *suspects_of(struct judged_fleet *fleet, const json_t *finding)
{
    static const char *const sides[] = {"hosts", "other_hosts"};
    json_t *suspects = json_array();
    bool is_explained = false;
    for (int side = 0; side < 2; side++) {
        const json_t *names = json_object_get(finding, sides[side]);
        for (size_t i = 0; i < json_array_size(names); i++) {
            const struct judged_host *host = host_at(fleet, names, i);
            is_explained |= host && host->verdict == VERDICT_FAIL;
            if (host && !host->has_passed_with_others)
                suspects = json_appended(suspects, json_incref(json_array_get(names, i)));
        }
    }
    if (is_explained)
        json_array_clear(suspects);
    fleet->out_of_memory |= !suspects;
    return suspects;
}

/* A host fails if it is the only suspect with two different sets of partners. */
static void fail_only_suspect(struct judged_fleet *fleet, const struct tested_set *set,
                              const json_t *finding, const json_t *suspects)
{
    struct judged_host *host = host_at(fleet, suspects, 0);
    if (json_array_size(suspects) != 1 || json_array_size(set->hosts) < (size_t)set->host_count)
        return;
    if (host->only_suspect_in && host->only_suspect_in != set)
        suspect(fleet, host, VERDICT_FAIL, finding,
                "it fails with different partners, which pass with others");
    host->only_suspect_in = set;
}

static void doubt_suspects(struct judged_fleet *fleet, const struct tested_set *set,
                           const json_t *finding, const json_t *suspects)
{
    (void)set;
    struct judged_host *host;
    for (size_t i = 0; (host = host_at(fleet, suspects, i)); i++)
        if (host->verdict < VERDICT_INCONCLUSIVE)
            suspect(fleet, host, VERDICT_INCONCLUSIVE, finding,
                    "it may be the cause of a failure among several hosts");
}

static void judge_suspects(struct judged_fleet *fleet,
                           void (*judge)(struct judged_fleet *fleet, const struct tested_set *set,
                                         const json_t *finding, const json_t *suspects))
{
    for (size_t at = 0; at < fleet->sets.count; at++) {
        const struct tested_set *set = &fleet->sets.list[at];
        const json_t *finding;
        for (size_t i = 0; (finding = json_array_get(set->findings, i)); i++) {
            json_t *suspects =
                may_be_of_a_host(fleet, set, finding) ? suspects_of(fleet, finding) : NULL;
            judge(fleet, set, finding, suspects);
            json_decref(suspects);
        }
    }
}

/* ---- Verdicts */

static enum host_state state_of(const struct judged_host *host)
{
    return json_array_size(host->paths) == 0 ? HOST_MISSING
           : host->verdict == VERDICT_FAIL   ? HOST_FAIL
           : host->verdict == VERDICT_PASS   ? HOST_PASS
                                             : HOST_INCONCLUSIVE;
}

static void add_own(struct judged_fleet *fleet, struct judged_host *host, enum verdict verdict,
                    const char *check, const char *text)
{
    give(fleet, host, json_with(fleet_finding_make(verdict, check, text), "source", json_null()));
}

/* No host passes without a result that passed. */
static void conclude(struct judged_fleet *fleet, struct judged_host *host)
{
    if (fleet->results->expected && !host->is_expected)
        add_own(fleet, host, VERDICT_PASS, "hosts", "it is not in the list of hosts");
    if (host->verdict > VERDICT_PASS)
        return;
    if (host->has_passed)
        host->verdict = VERDICT_PASS;
    else if (state_of(host) != HOST_MISSING)
        add_own(fleet, host, VERDICT_INCONCLUSIVE, "result",
                "it ran only with other hosts, in jobs that did not pass");
    else if (!host->is_expected)
        add_own(fleet, host, VERDICT_INCONCLUSIVE, "missing", "it has only a previous result");
    else if (fleet->results->is_unfinished)
        add_own(fleet, host, VERDICT_INCONCLUSIVE, "missing", "it has not been tested yet");
    else
        add_own(fleet, host, VERDICT_FAIL, "missing", "it has no result");
}

static muster_status judge_fleet(struct judged_fleet *fleet, const struct judged_fleet *previous,
                                 struct speed_options options, muster_error *error)
{
    const struct fleet_results *results = fleet->results;
    TRY(tested_sets_make(&fleet->sets, results, error));
    TRY(tested_sets_compare(&fleet->sets, &previous->sets, options, error));
    fleet->index = json_object();
    fleet->findings = json_array();
    add_hosts(fleet, results->expected, true);
    for (size_t i = 0; i < fleet->sets.count; i++)
        add_hosts(fleet, fleet->sets.list[i].hosts, false);
    for (int i = 0; i < previous->count && !results->expected; i++)
        add_host(fleet, previous->hosts[i].name, false);
    for (size_t i = 0; i < fleet->sets.count; i++)
        take_set(fleet, &fleet->sets.list[i]);
    for (int i = 0; i < results->count; i++)
        if (results->list[i].kind == RESULT_FLEET_RUN)
            take_fleet_run(fleet, &results->list[i]);
    judge_suspects(fleet, fail_only_suspect);
    judge_suspects(fleet, doubt_suspects);
    for (int i = 0; i < fleet->count; i++)
        conclude(fleet, &fleet->hosts[i]);
    return fleet->out_of_memory ? FAIL_MEMORY(error, "out of host memory") : MUSTER_OK;
}

static void free_fleet(struct judged_fleet *fleet)
{
    for (int i = 0; i < fleet->count; i++) {
        json_decref(fleet->hosts[i].findings);
        json_decref(fleet->hosts[i].paths);
    }
    free(fleet->hosts);
    json_decref(fleet->index);
    json_decref(fleet->findings);
    tested_sets_free(&fleet->sets);
}

/* ---- JSON */

static json_t *host_json(const struct judged_fleet *fleet, const struct judged_host *host,
                         const struct judged_host *past)
{
    json_t *speeds = json_array(), *speed;
    const char *key;
    json_object_foreach(host->alone ? host->alone->speeds : NULL, key, speed)
    {
        speeds = json_appended(speeds, json_incref(speed));
    }
    const struct fleet_result *acceptance = host->acceptance;
    const char *gpu = json_field_text(json_field_item(host->inventory, "gpus", 0), "name");
    return json_pack("{s:s, s:s, s:s, s:s?, s:b, s:o, s:o, s:s?, s:O, s:O, s:o, s:o}", "host",
                     host->name, "state", host_state_keys[state_of(host)], "verdict",
                     verdict_names[host->verdict], "previous_state",
                     past ? host_state_keys[state_of(past)] : NULL, "listed",
                     host->is_expected || !fleet->results->expected, "gpu", json_text_or_null(gpu),
                     "started", json_text_or_null(acceptance ? acceptance->started : NULL),
                     "acceptance", acceptance ? acceptance->path : NULL, "results", host->paths,
                     "findings", host->findings, "speeds", speeds, "changes",
                     inventory_changes(past ? past->inventory : NULL, host->inventory));
}

static muster_error summary_text(const struct judged_fleet *fleet, const int counts[HOST_STATES])
{
    static const char *const words[HOST_STATES][2] = {{"failed", "failed"},
                                                      {"is missing", "are missing"},
                                                      {"is inconclusive", "are inconclusive"},
                                                      {"passed", "passed"}};
    muster_error text = phrase("Of %d host%s", fleet->count, fleet->count == 1 ? "" : "s");
    for (enum host_state state = 0; state < HOST_STATES; state++)
        if (counts[state] > 0 || state == HOST_PASS)
            text = phrase("%s, %d %s", text.text, counts[state], words[state][counts[state] != 1]);
    size_t others = 0;
    while (others < json_array_size(fleet->findings) &&
           fleet_finding_verdict(json_array_get(fleet->findings, others)) > VERDICT_PASS)
        others++;
    return others == 0 ? phrase("%s.", text.text)
                       : phrase("%s. %zu finding%s not about a single host.", text.text, others,
                                others == 1 ? " is" : "s are");
}

static int compare_names(const void *one, const void *other)
{
    return strverscmp(((const struct judged_host *)one)->name,
                      ((const struct judged_host *)other)->name);
}

/* It sorts the hosts, and so outdates the index. */
static json_t *fleet_json(struct judged_fleet *fleet, const struct judged_fleet *previous,
                          struct speed_options options)
{
    json_t *hosts = json_array(), *inventories = json_array();
    json_t *notes = json_copy(fleet->results->notes);
    int counts[HOST_STATES] = {0};
    enum verdict verdict = fleet->count > 0 ? VERDICT_PASS : VERDICT_INCONCLUSIVE;
    if (json_array_size(fleet->findings) > 0)
        verdict = verdict_worse(verdict, fleet_finding_verdict(json_array_get(fleet->findings, 0)));
    if (fleet->count > 0)
        qsort(fleet->hosts, fleet->count, sizeof *fleet->hosts, compare_names);
    for (int i = 0; i < fleet->count; i++) {
        const struct judged_host *host = &fleet->hosts[i];
        hosts = json_appended(hosts, host_json(fleet, host, find_host(previous, host->name)));
        if (host->inventory)
            inventories = json_appended(inventories, json_incref(host->inventory));
        counts[state_of(host)]++;
        verdict = verdict_worse(verdict, host->verdict);
    }
    if (fleet->sets.skips_speeds)
        notes = json_appended(notes, json_string("Speeds in host memory or on a shared GPU were "
                                                 "not compared; --tolerance compares them."));
    json_t *count_json = json_pack("{s:i}", "hosts", fleet->count);
    for (enum host_state state = 0; state < HOST_STATES; state++)
        count_json = json_with(count_json, host_state_keys[state], json_integer(counts[state]));
    json_t *differences = inventories ? inventory_differences(inventories) : NULL;
    json_decref(inventories);
    return json_pack("{s:s, s:s, s:o, s:f, s:O, s:o, s:o, s:o, s:O}", "verdict",
                     verdict_names[verdict], "summary", summary_text(fleet, counts).text, "counts",
                     count_json, "tolerance_percent", 100 * options.tolerance, "findings",
                     fleet->findings, "hosts", hosts, "differences", differences, "notes", notes,
                     "not_read", fleet->results->not_read);
}

muster_status fleet_judge(const struct fleet_results *results, const struct fleet_results *previous,
                          struct speed_options options, json_t **judgement, muster_error *error)
{
    struct judged_fleet before = {.results = previous}, now = {.results = results};
    muster_status status = judge_fleet(&before, &(struct judged_fleet){0}, options, error);
    if (status == MUSTER_OK)
        status = judge_fleet(&now, &before, options, error);
    *judgement = status == MUSTER_OK ? fleet_json(&now, &before, options) : NULL;
    free_fleet(&now);
    free_fleet(&before);
    TRY(status);
    return *judgement ? MUSTER_OK : FAIL_MEMORY(error, "out of host memory");
}
