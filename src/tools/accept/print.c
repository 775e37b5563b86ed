/* An acceptance in the terminal, with a line for each kind of check and each faulty part once; and
 * in the format "muster-accept", which docs/guides/accept.md describes. */
#include "tools/accept/print.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "counters/counter_json.h"
#include "formats/text_format.h"
#include "tools/evidence/evidence.h"
#include "tools/evidence/inventory.h"

enum { MAX_FINDINGS = 20 };

/* What a check has found, as a sentence that begins with its subject. */
static muster_error check_text(const struct accept_check *check)
{
    const char *subject =
        check->suspect.links_finding || check->burn_finding ? "" : check->subject.text;
    const size_t length = strlen(check->measured.text);
    const bool has_stop = length > 0 && check->measured.text[length - 1] == '.';
    return phrase("%s%s%s%s", subject, *subject ? ": " : "", check->measured.text,
                  has_stop ? "" : ".");
}

muster_error acceptance_summary_text(const struct acceptance *acceptance,
                                     const struct accept_checks *checks)
{
    if (checks->deciding_check)
        return phrase("%s: %s", checks->deciding_check->id,
                      check_text(checks->deciding_check).text);
    const char *limit = acceptance->options.on_cpu ? " No GPU was tested."
                        : acceptance->host_count > 1 && acceptance_has_efa(acceptance)
                            ? " No NIC was measured by itself."
                        : acceptance_measures_links(acceptance)
                            ? ""
                            : " No link between GPUs was tested.";
    const char *speed =
        checks->judged_speed ? ""
        : acceptance_measures_links(acceptance)
            ? " The links were compared with their rated speed. The collectives had no reference."
            : " The speed of the collectives was not judged.";
    return phrase("%d rank%s on %d host%s met every required check.%s%s", acceptance->ranks,
                  acceptance->ranks == 1 ? "" : "s", acceptance->host_count,
                  acceptance->host_count == 1 ? "" : "s", limit, speed);
}

/* The text comes from other hosts and from files. */
static void print_without_controls(const char *text)
{
    for (; *text; text++)
        putchar(iscntrl((unsigned char)*text) ? ' ' : *text);
}

static const char *outcome_word(const struct accept_check *check)
{
    return check->advisory && check->outcome > VERDICT_PASS ? "warning"
                                                            : verdict_keys[check->outcome];
}

static void print_start(const struct accept_check *check)
{
    printf("%-13s%-11s", outcome_word(check), strcmp(check->id, "wrong") == 0 ? "data" : check->id);
}

static void print_advice(const struct accept_check *check)
{
    if (check->needs_rate)
        print_without_controls(
            phrase(" It needs %s (%s).", check->needed.text, check->source.text).text);
    if (*check->advice.text)
        putchar(' ');
    print_without_controls(check->advice.text);
    putchar('\n');
}

static bool has_passed(const struct accept_check *check)
{
    return check->outcome <= VERDICT_PASS;
}

/* Whether two checks share a line. Findings have lines of their own. */
static bool share_line(const struct accept_check *one, const struct accept_check *other)
{
    return strcmp(one->id, other->id) == 0 && !other->is_finding && !other->repeats_finding &&
           (has_passed(one) ? has_passed(other) && *other->brief.text
                            : strcmp(outcome_word(one), outcome_word(other)) == 0);
}

/* Prints one line for the checks that share a line with `first`, unless it is already printed. */
static void print_line(const struct accept_checks *checks, const struct accept_check *first)
{
    const struct accept_check *const end = checks->list + checks->count;
    const struct accept_check *check = checks->list;
    while (check < end && !share_line(first, check))
        check++;
    if (check != first)
        return;
    print_start(first);
    const char *separator = strchr(first->brief.text, ':') ? "; " : ", ";
    int count = 0;
    for (; check < end; check++) {
        if (!share_line(first, check))
            continue;
        if (has_passed(first))
            print_without_controls(phrase("%s%s", count ? separator : "", check->brief.text).text);
        count++;
    }
    if (!has_passed(first))
        print_without_controls(check_text(first).text);
    if (!has_passed(first) && count > 1)
        printf(" There %s %d more like it.", count == 2 ? "is" : "are", count - 1);
    putchar('\n');
}

/* One line names the checks that all pass and have nothing to say. */
static void print_others(const struct accept_checks *checks)
{
    const struct accept_check *const end = checks->list + checks->count;
    muster_error names = {""};
    for (const struct accept_check *check = checks->list; check < end; check++) {
        bool is_listed = check->outcome == VERDICT_PASS;
        for (const struct accept_check *other = checks->list; other < end && is_listed; other++)
            is_listed = strcmp(other->id, check->id) != 0 ||
                        (has_passed(other) && !*other->brief.text &&
                         (other >= check || other->outcome != VERDICT_PASS));
        if (is_listed)
            names = phrase("%s%s%s", names.text, *names.text ? ", " : "", check->id);
    }
    if (*names.text)
        printf("%-13s%s\n", verdict_keys[VERDICT_PASS], names.text);
}

/* The shape of a curve in host memory or on a shared GPU says nothing, and stays in the JSON. */
static bool is_shown(const struct accept_check *check)
{
    if (strcmp(check->id, "engine") == 0)
        return false;
    return !check->advisory ||
           (strcmp(check->id, "curve") != 0 && strcmp(check->id, "agreement") != 0);
}

void acceptance_print(const struct acceptance *acceptance, const struct accept_checks *checks)
{
    const struct accept_check *const end = checks->list + checks->count;
    for (const struct accept_check *check = checks->list; check < end; check++)
        if (has_passed(check) && *check->brief.text)
            print_line(checks, check);
    print_others(checks);
    for (const struct accept_check *check = checks->list; check < end; check++)
        if (!has_passed(check) && is_shown(check))
            print_line(checks, check);
    inventory_differences_print(acceptance->inventory, "note         inventory  ");
    int count = 0;
    for (const struct accept_check *check = checks->list; check < end; check++) {
        if (!check->is_finding || check == checks->deciding_check || ++count > MAX_FINDINGS)
            continue;
        print_start(check);
        print_without_controls(check_text(check).text);
        print_advice(check);
    }
    if (count > MAX_FINDINGS)
        printf("%d more parts are at fault; --out or --json lists them all.\n",
               count - MAX_FINDINGS);
    printf("\n%s after %.0f s: ", verdict_names[checks->verdict], acceptance->seconds);
    print_without_controls(acceptance_summary_text(acceptance, checks).text);
    if (checks->deciding_check)
        print_advice(checks->deciding_check);
    else
        putchar('\n');
}

/* ---- JSON */

static json_t *check_entry(const struct accept_check *check)
{
    return json_pack("{s:s, s:o, s:b, s:s, s:o, s:o, s:o, s:o}", "id", check->id, "subject",
                     json_text(check->subject.text), "required", !check->advisory, "outcome",
                     verdict_keys[check->outcome], "measured", json_text(check->measured.text),
                     "needed", json_text(check->needed.text), "source",
                     json_text(check->source.text), "advice", json_text(check->advice.text));
}

/* Returns the list under `key` in the finding of `muster links`, or else the given names. */
static json_t *names_json(const struct suspected_part *suspect, const char *key, const char *one,
                          const char *other)
{
    if (suspect->links_finding && suspect->scope != SUSPECT_UNKNOWN)
        return json_deep_copy(json_object_get(suspect->links_finding, key));
    json_t *names = json_array();
    names = one && *one ? json_appended(names, json_text(one)) : names;
    return other && *other ? json_appended(names, json_text(other)) : names;
}

static json_t *suspect_json(const struct accept_check *check)
{
    const struct suspected_part *suspect = &check->suspect;
    char bus[BUS_ID_SIZE];
    const char *part = suspect->scope != SUSPECT_UNKNOWN                   ? check->subject.text
                       : suspect->blame == BLAME_ENGINE                    ? "Muster's engine"
                       : suspect->blame == BLAME_FABRIC                    ? "the cluster"
                       : suspect->blame == BLAME_HOST && suspect->hosts[0] ? suspect->hosts[0]
                                                                           : "the job";
    return json_pack("{s:s, s:s, s:o, s:s, s:b, s:o, s:o, s:o, s:o, s:o, s:o}", "check", check->id,
                     "outcome", verdict_keys[check->outcome], "part", json_text(part), "blame",
                     blame_names[suspect->blame], "in_doubt", suspect->in_doubt, "hosts",
                     names_json(suspect, "hosts", suspect->hosts[0], NULL), "other_hosts",
                     names_json(suspect, "other_hosts", suspect->hosts[1], NULL), "devices",
                     names_json(suspect, "devices", suspect->devices[0], suspect->devices[1]),
                     "bus", json_text(bus_id_parse(suspect->bus, bus) ? bus : NULL), "text",
                     json_text(check_text(check).text), "advice", json_text(check->advice.text));
}

static json_t *commands_json(const struct acceptance *acceptance, const struct accept_check *check)
{
    const struct reproduce_job job = {acceptance->inventory, acceptance->options.line};
    json_t *of_links = json_object_get(check->suspect.links_finding, "reproduce");
    if (!job.inventory)
        return json_array();
    if (of_links)
        return json_incref(of_links);
    if (json_object_get(check->burn_finding, "reproduce"))
        return json_incref(json_object_get(check->burn_finding, "reproduce"));
    if (check->doctor_finding)
        return reproduce_doctor_finding(&job, check->doctor_finding);
    return json_field_count(check->sweep, "args") ? reproduce_benchmark(&job, check->sweep)
                                                  : reproduce_whole_job(&job);
}

static json_t *finding_entry(const struct acceptance *acceptance, const struct accept_check *check)
{
    return json_with(suspect_json(check), "reproduce", commands_json(acceptance, check));
}

static json_t *judgement_json(const struct acceptance *acceptance,
                              const struct accept_checks *checks)
{
    json_t *all = json_array();
    json_t *findings = checks->deciding_check
                           ? json_pack("[o]", finding_entry(acceptance, checks->deciding_check))
                           : json_array();
    for (const struct accept_check *check = checks->list; check < checks->list + checks->count;
         check++) {
        all = json_appended(all, check_entry(check));
        if (check->is_finding && check != checks->deciding_check)
            findings = json_appended(findings, finding_entry(acceptance, check));
    }
    return json_pack("{s:s, s:o, s:b, s:o, s:o}", "verdict", verdict_names[checks->verdict],
                     "summary", json_text(acceptance_summary_text(acceptance, checks).text),
                     "speed_judged", checks->judged_speed, "findings", findings, "checks", all);
}

static json_t *runs_json(const struct acceptance *acceptance)
{
    json_t *list = json_array();
    for (int i = 0; i < SERIES_SOAK * SWEEP_COUNT; i++) {
        json_t *document = acceptance->runs[i / SWEEP_COUNT][i % SWEEP_COUNT].document;
        list = document ? json_appended(list, json_incref(document)) : list;
    }
    return list;
}

static json_t *soak_series_json(const struct acceptance *acceptance)
{
    json_t *list = json_array();
    for (int collective = 0; collective < SWEEP_COUNT; collective++) {
        json_t *points = json_array();
        uint64_t bytes = 0;
        for (int i = 0; i < acceptance->point_count; i++) {
            const struct soak_point *point = &acceptance->points[i];
            if (point->collective != collective)
                continue;
            const double seconds =
                ((double)point->unix_us - (double)acceptance->soak_began_us) / 1e6;
            points = json_appended(
                points, json_pack("{s:f, s:f}", "seconds", seconds, "busbw", point->busbw));
            bytes = point->bytes;
        }
        if (bytes == 0)
            json_decref(points);
        else
            list = json_appended(list, json_pack("{s:s, s:I, s:o}", "collective",
                                                 operation_names[sweep_collectives[collective]],
                                                 "size", (json_int_t)bytes, "points", points));
    }
    return list;
}

static json_t *curve_json(const struct curve *curve)
{
    json_t *points = json_array();
    for (const struct curve_point *point = curve->points; point < curve->points + curve->count;
         point++)
        points =
            json_appended(points, json_pack("{s:I, s:f, s:f}", "size", (json_int_t)point->bytes,
                                            "busbw", point->busbw, "time_us", point->time_us));
    return json_pack("{s:o, s:o, s:o, s:o, s:o, s:o}", "source", json_text(curve->run->source),
                     "collective", json_text(curve->run->collective), "engine",
                     json_text(curve->run->engine), "type", json_text(curve->type), "redop",
                     json_text(curve->op), "points", points);
}

static json_t *baseline_json(const struct accept_options *options)
{
    json_t *list = json_array();
    for (int i = 0; i < SWEEP_COUNT; i++) {
        const struct saved_run *run =
            accept_options_baseline(options, sweep_collectives[i], options->only_nccl);
        struct curves curves = {0};
        if (run && curves_make(&curves, run, CURVE_BEST, NULL) == MUSTER_OK && curves.count > 0)
            list = json_appended(list, curve_json(curves.list));
        curves_free(&curves);
    }
    return list;
}

static json_t *job_json(const struct acceptance *acceptance)
{
    const struct accept_options *options = &acceptance->options;
    json_t *hosts = json_array(), *absent = json_array();
    for (int i = 0; i < acceptance->host_count; i++)
        hosts = json_appended(hosts, json_text(acceptance->hosts[i].host));
    if (acceptance->host_count == 0 && *acceptance->only_host)
        hosts = json_appended(hosts, json_text(acceptance->only_host));
    for (int i = 0; i < acceptance->absent_count; i++)
        absent = json_appended(absent, json_integer(acceptance->absent[i]));
    return json_pack("{s:s, s:f, s:s, s:s, s:s, s:o, s:o, s:i, s:O?}", "started",
                     text_format_utc_time(acceptance->started).text, "seconds", acceptance->seconds,
                     "mode",
                     options->soak_seconds > 0 ? "soak"
                     : options->quick          ? "quick"
                                               : "default",
                     "device", options->on_cpu ? "cpu" : "gpu", "engine",
                     options->only_nccl ? "nccl" : "muster", "hosts", hosts, "absent_processes",
                     absent, "ranks", acceptance->ranks, "inventory", acceptance->inventory);
}

json_t *acceptance_json(const struct acceptance *acceptance, const struct accept_checks *checks)
{
    json_t *measurements = json_pack(
        "{s:o, s:O?, s:O?, s:o, s:o, s:o, s:o}", "doctor",
        acceptance->doctor ? json_incref(acceptance->doctor) : json_array(), "links",
        acceptance->links[BEFORE_LOAD], "links_after", acceptance->links[AFTER_LOAD], "runs",
        runs_json(acceptance), "soaks",
        acceptance->soaks ? json_incref(acceptance->soaks) : json_array(), "soak_series",
        soak_series_json(acceptance), "baseline_runs", baseline_json(&acceptance->options));
    measurements = json_with(measurements, "counters", counter_report_json(&acceptance->counters));
    measurements = json_merged(measurements, json_pack("{s:O?}", "burn", acceptance->burn));
    return evidence_add_to_findings(
        json_merged(json_merged(judgement_json(acceptance, checks), job_json(acceptance)),
                    measurements),
        json_object_get(acceptance->links[BEFORE_LOAD], "ranks"));
}
