/*
 * Each set of hosts is one input of a comparison, so a host that lacks one of its files lacks a
 * curve. Sets with different numbers of hosts are separate fleets. An acceptance has judged its own
 * runs, so only what a comparison with other runs adds is kept for it.
 */
#include "tools/judge/fleet_hosts/fleet_speeds.h"

#include "common/format.h"
#include "formats/json_build.h"
#include "tools/json_fields.h"
#include "tools/judge/curves/comparison.h"
#include "tools/judge/three_digits.h"

/* ---- Sets */

/* A result that names no host may be of any host, so it is a set with only the rest of its file. */
static int compare_hosts(const struct fleet_result *a, const struct fleet_result *b)
{
    const int by_count = (a->host_count > b->host_count) - (a->host_count < b->host_count);
    for (size_t i = 0; !by_count; i++) {
        const char *one = json_string_value(json_array_get(a->hosts, i));
        const char *other = json_string_value(json_array_get(b->hosts, i));
        if (!one || !other)
            return one || other ? (one != NULL) - (other != NULL)
                   : i          ? 0
                                : strcmp(a->path, b->path);
        if (strverscmp(one, other) != 0)
            return strverscmp(one, other);
    }
    return by_count;
}

static int compare_results(const void *one, const void *other)
{
    const struct fleet_result *a = *(const struct fleet_result *const *)one;
    const struct fleet_result *b = *(const struct fleet_result *const *)other;
    const int by_hosts = compare_hosts(a, b);
    return by_hosts ? by_hosts : (a > b) - (a < b);
}

static void add_finding(struct tested_set *set, json_t *finding, const char *source)
{
    set->findings = json_appended(set->findings, json_with(finding, "source", json_text(source)));
}

static muster_status require_memory(const struct tested_sets *sets, muster_error *error)
{
    for (size_t i = 0; i < sets->count; i++)
        if (!sets->list[i].findings || !sets->list[i].speeds)
            return FAIL_MEMORY(error, "out of host memory");
    return MUSTER_OK;
}

muster_status tested_sets_make(struct tested_sets *sets, const struct fleet_results *results,
                               muster_error *error)
{
    sets->results = (const struct fleet_result **)calloc(results->count + 1, sizeof(void *));
    sets->list = calloc(results->count + 1, sizeof *sets->list);
    if (!sets->results || !sets->list)
        return FAIL_MEMORY(error, "out of host memory");
    size_t count = 0;
    for (int i = 0; i < results->count; i++)
        if (results->list[i].kind != RESULT_FLEET_RUN)
            sets->results[count++] = &results->list[i];
    qsort((void *)sets->results, count, sizeof(void *), compare_results);
    for (size_t i = 0; i < count; i++) {
        const struct fleet_result *result = sets->results[i];
        if (i == 0 || compare_hosts(sets->results[i - 1], result) != 0)
            sets->list[sets->count++] = (struct tested_set){&sets->results[i], 0,
                                                            result->hosts,     result->host_count,
                                                            json_array(),      json_object()};
        struct tested_set *set = &sets->list[sets->count - 1];
        set->count++;
        for (size_t at = 0; at < json_array_size(result->findings); at++)
            add_finding(set, json_copy(json_array_get(result->findings, at)), result->path);
    }
    return require_memory(sets, error);
}

void tested_sets_free(struct tested_sets *sets)
{
    for (size_t i = 0; i < sets->count; i++) {
        json_decref(sets->list[i].findings);
        json_decref(sets->list[i].speeds);
    }
    free(sets->list);
    free((void *)sets->results);
    *sets = (struct tested_sets){0};
}

/* ---- Comparisons */

/* The runs are shallow copies. All lists have room for the largest comparison. */
struct speed_judge {
    struct tested_sets *sets;
    struct speed_options options;
    struct saved_runs runs;
    const struct fleet_result **origins; /* by run */
    struct comparison_input *inputs;
    struct tested_set **input_sets;
    size_t input_count;
    struct comparison comparison;
};

/* A run that did not pass is no reference, and its acceptance has already said so. */
static void add_input(struct speed_judge *judge, struct tested_set *set, bool is_past)
{
    const size_t first = judge->runs.count;
    for (size_t i = 0; i < set->count; i++) {
        const struct fleet_result *result = set->results[i];
        for (size_t at = 0; at < result->runs.count; at++) {
            struct saved_run run = result->runs.list[at];
            if (run.end != RUN_PASSED && (is_past || result->kind == RESULT_ACCEPTANCE))
                continue;
            if (run.acceptance[0]) /* its verdict is already among the set's findings */
                SET_TEXT(run.acceptance, verdict_names[VERDICT_PASS]);
            judge->origins[judge->runs.count] = result;
            judge->runs.list[judge->runs.count++] = run;
        }
    }
    if (judge->runs.count == first)
        return;
    judge->input_sets[judge->input_count] = set;
    judge->inputs[judge->input_count++] =
        (struct comparison_input){set->results[0]->path, .runs_end = judge->runs.count};
}

static muster_status compare(struct speed_judge *judge, bool is_fleet, muster_error *error)
{
    const struct comparison_request request = {&judge->runs,
                                               judge->inputs,
                                               judge->input_count,
                                               is_fleet,
                                               .allows_missing = !is_fleet,
                                               .tolerance = judge->options.tolerance};
    return comparison_make(&judge->comparison, &request, error);
}

static void clear(struct speed_judge *judge)
{
    comparison_free(&judge->comparison);
    judge->comparison = (struct comparison){0};
    judge->runs.count = judge->input_count = 0;
}

static const struct fleet_result *result_of(const struct speed_judge *judge,
                                            const struct saved_run *run)
{
    return judge->origins[run - judge->runs.list];
}

/* Such speeds vary from run to run by much more than the default tolerance. */
static bool has_no_rated_speed(const struct speed_judge *judge, const struct saved_run *run)
{
    return !judge->options.judges_any_speed && result_of(judge, run)->kind == RESULT_ACCEPTANCE &&
           (run->in_host_memory || run->shares_gpu);
}

static void keep_lowest(json_t **speed, const char *key, double figure)
{
    const json_t *kept = json_object_get(*speed, key);
    if (isfinite(figure) && !(json_is_number(kept) && json_number_value(kept) <= figure))
        *speed = json_with(*speed, key, json_real(figure));
}

static muster_error speed_key(const struct compared_curve *compared)
{
    return phrase("%s on %s", compared->kind.text, compared->curve->run->engine);
}

/* `change_key` names the figure that this comparison gives. */
static void keep_speeds(struct speed_judge *judge, const char *change_key)
{
    for (size_t i = 0; i < judge->comparison.curve_count; i++) {
        const struct compared_curve *compared = &judge->comparison.curves[i];
        const struct curve *curve = compared->curve;
        if (compared->is_baseline || curve->run->end != RUN_PASSED || compared->shape.plateau <= 0)
            continue;
        struct tested_set *set = judge->input_sets[compared->input];
        const muster_error key = speed_key(compared);
        json_t *speed = json_incref(json_object_get(set->speeds, key.text));
        if (!speed)
            speed =
                json_pack("{s:s, s:s, s:s, s:s, s:n, s:n, s:n}", "collective",
                          curve->run->collective, "type", curve->type, "redop", curve->op, "engine",
                          curve->run->engine, "busbw", "peers_percent", "past_percent");
        keep_lowest(&speed, "busbw", compared->shape.plateau);
        const bool is_skipped = compared->reference && has_no_rated_speed(judge, curve->run);
        judge->sets->skips_speeds |= is_skipped;
        if (compared->reference && compared->regression.shared_sizes > 0 && !is_skipped)
            keep_lowest(&speed, change_key, 100 * compared->regression.change);
        set->speeds = json_with(set->speeds, key.text, speed);
    }
}

/* An acceptance has each curve for two engines, which the comparison's sentence does not name. */
static void keep_finding(const struct speed_judge *judge, const struct comparison_finding *finding,
                         enum verdict verdict, const char *check)
{
    const struct fleet_result *result = finding->run ? result_of(judge, finding->run) : NULL;
    const muster_error text =
        result && result->kind == RESULT_ACCEPTANCE
            ? phrase("on %s, %s", finding->run->engine, finding->sentence.text)
            : finding->sentence;
    add_finding(judge->input_sets[finding->input], fleet_finding_make(verdict, check, text.text),
                result ? result->path : finding->source);
}

/* ---- Against the past */

static muster_status compare_with_past(struct speed_judge *judge, struct tested_set *set,
                                       struct tested_set *past, muster_error *error)
{
    add_input(judge, past, true);
    if (judge->input_count == 1)
        add_input(judge, set, false);
    if (judge->input_count < 2)
        return MUSTER_OK;
    TRY(compare(judge, false, error));
    for (int i = 0; i < judge->comparison.finding_count; i++) {
        const struct comparison_finding *finding = &judge->comparison.findings[i];
        const bool is_of_curve =
            finding->curve && finding->curve->reference && !has_no_rated_speed(judge, finding->run);

        /* The past is an extra reference, so it decides only where it can be compared. */
        if (finding->input == 1 && (is_of_curve || !finding->run))
            keep_finding(judge, finding, is_of_curve ? finding->verdict : VERDICT_PASS, "past");
    }
    keep_speeds(judge, "past_percent");
    return MUSTER_OK;
}

static int compare_sets(const void *one, const void *other)
{
    return compare_hosts(*((const struct tested_set *)one)->results,
                         *((const struct tested_set *)other)->results);
}

/* ---- Against the peers */

static bool has_own_failure(const struct tested_set *set)
{
    for (size_t i = 0; i < set->count; i++)
        if (json_array_size(set->results[i]->findings) > 0)
            return true;
    return false;
}

static bool is_kept(const struct speed_judge *judge, const struct comparison_finding *finding)
{
    const struct tested_set *set = judge->input_sets[finding->input];
    if (!finding->run)
        return !has_own_failure(set);
    const struct compared_curve *compared = finding->curve;
    if (result_of(judge, finding->run)->kind == RESULT_ACCEPTANCE)
        return compared && compared->reference && !has_no_rated_speed(judge, finding->run);
    if (!compared || compared->reference || finding->verdict != VERDICT_INCONCLUSIVE)
        return true;

    /* It has no peer and no published figure, but its past may have served as its reference. */
    return !json_is_number(
        json_object_get(json_object_get(set->speeds, speed_key(compared).text), "past_percent"));
}

/* `muster compare` passes a fleet that is slow throughout, and `muster check` fails each run. */
static void add_published(struct speed_judge *judge)
{
    for (size_t input = 0, i = 0; input < judge->input_count; input++) {
        for (; i < judge->inputs[input].runs_end; i++) {
            const struct run_check *published = &judge->comparison.published[i];
            if (published->reason != CHECK_SLOW || judge->origins[i]->kind != RESULT_RUN ||
                judge->comparison.run_verdicts[i] != VERDICT_PASS)
                continue;
            const muster_error text = phrase(
                "%s is as fast as its peers, but below the published %s GB/s; muster check "
                "gives the likely cause",
                published->run->collective, three_digits(published->speed.expected.busbw).text);
            add_finding(judge->input_sets[input],
                        fleet_finding_make(VERDICT_INCONCLUSIVE, "published", text.text),
                        judge->origins[i]->path);
        }
    }
}

static muster_status compare_with_peers(struct speed_judge *judge, struct tested_set *first,
                                        const struct tested_set *end, muster_error *error)
{
    for (struct tested_set *set = first; set < end; set++)
        add_input(judge, set, false);
    TRY(compare(judge, true, error));
    for (int i = 0; i < judge->comparison.finding_count; i++) {
        const struct comparison_finding *finding = &judge->comparison.findings[i];
        const char *check = finding->run && !finding->curve ? "run" : "peers";
        if (is_kept(judge, finding))
            keep_finding(judge, finding, finding->verdict, check);
    }
    add_published(judge);
    keep_speeds(judge, "peers_percent");
    return MUSTER_OK;
}

static muster_status compare_all(struct speed_judge *judge, const struct tested_sets *previous,
                                 muster_error *error)
{
    struct tested_set *const all = judge->sets->list, *const end = all + judge->sets->count;
    for (struct tested_set *set = all; set < end && previous->count > 0; set++) {
        struct tested_set *past =
            bsearch(set, previous->list, previous->count, sizeof *set, compare_sets);
        TRY(past ? compare_with_past(judge, set, past, error) : MUSTER_OK);
        clear(judge);
    }
    for (struct tested_set *first = all, *next = all; first < end; first = next) {
        while (next < end && next->host_count == first->host_count)
            next++;
        TRY(compare_with_peers(judge, first, next, error));
        clear(judge);
    }
    return require_memory(judge->sets, error);
}

static size_t count_runs(const struct tested_sets *sets)
{
    size_t count = 0;
    for (size_t i = 0; sets->results && sets->results[i]; i++)
        count += sets->results[i]->runs.count;
    return count;
}

muster_status tested_sets_compare(struct tested_sets *sets, const struct tested_sets *previous,
                                  struct speed_options options, muster_error *error)
{
    const size_t runs = count_runs(sets) + count_runs(previous) + 1, inputs = sets->count + 2;
    struct speed_judge judge = {sets,
                                options,
                                .runs.list = calloc(runs, sizeof *judge.runs.list),
                                .origins =
                                    (const struct fleet_result **)calloc(runs, sizeof(void *)),
                                .inputs = calloc(inputs, sizeof *judge.inputs),
                                .input_sets = (struct tested_set **)calloc(inputs, sizeof(void *))};
    const muster_status status =
        judge.runs.list && judge.origins && judge.inputs && judge.input_sets
            ? compare_all(&judge, previous, error)
            : FAIL_MEMORY(error, "out of host memory");
    clear(&judge);
    free(judge.runs.list);
    free((void *)judge.origins);
    free(judge.inputs);
    free((void *)judge.input_sets);
    return status;
}
