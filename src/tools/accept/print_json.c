/* The format "muster-accept", which docs/guides/accept.md describes. */
#include "formats/text_format.h"
#include "tools/accept/print.h"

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

static json_t *finding_entry(const struct accept_check *check)
{
    const struct suspected_part *suspect = &check->suspect;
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
                     "bus", json_text_or_null(suspect->bus), "text",
                     json_text(accept_check_text(check).text), "advice",
                     json_text(check->advice.text));
}

static json_t *judgement_json(const struct acceptance *acceptance,
                              const struct accept_checks *checks)
{
    json_t *all = json_array();
    json_t *findings = checks->deciding_check
                           ? json_pack("[o]", finding_entry(checks->deciding_check))
                           : json_array();
    for (const struct accept_check *check = checks->list; check < checks->list + checks->count;
         check++) {
        all = json_appended(all, check_entry(check));
        if (check->is_finding && check != checks->deciding_check)
            findings = json_appended(findings, finding_entry(check));
    }
    return json_pack("{s:s, s:o, s:b, s:o, s:o}", "verdict", verdict_names[checks->verdict],
                     "summary", json_text(acceptance_summary_text(acceptance, checks).text),
                     "speed_judged", checks->judged_speed, "findings", findings, "checks", all);
}

static json_t *runs_json(const struct acceptance *acceptance)
{
    json_t *list = json_array();
    for (int i = 0; i < SERIES_SOAK * ACCEPT_COLLECTIVES; i++) {
        json_t *document =
            acceptance->runs[i / ACCEPT_COLLECTIVES][i % ACCEPT_COLLECTIVES].document;
        list = document ? json_appended(list, json_incref(document)) : list;
    }
    return list;
}

static json_t *soak_series_json(const struct acceptance *acceptance)
{
    json_t *list = json_array();
    for (int collective = 0; collective < ACCEPT_COLLECTIVES; collective++) {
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
                                                 operation_names[accept_collectives[collective]],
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
    for (int i = 0; i < ACCEPT_COLLECTIVES; i++) {
        const struct saved_run *run =
            accept_options_baseline(options, accept_collectives[i], options->only_nccl);
        struct curves curves = {0};
        if (run && curves_make(&curves, run, CURVE_BETTER_PLACEMENT, NULL) == MUSTER_OK &&
            curves.count > 0)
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
    for (int i = 0; i < acceptance->absent_count; i++)
        absent = json_appended(absent, json_integer(acceptance->absent[i]));
    return json_pack(
        "{s:s, s:f, s:s, s:s, s:s, s:o, s:o, s:i}", "started",
        text_format_utc_time(acceptance->started).text, "seconds", acceptance->seconds, "mode",
        options->soak_seconds > 0 ? "soak"
        : options->quick          ? "quick"
                                  : "default",
        "device", options->on_cpu ? "cpu" : "gpu", "engine", options->only_nccl ? "nccl" : "muster",
        "hosts", hosts, "absent_processes", absent, "ranks", acceptance->ranks);
}

json_t *acceptance_json(json_t *start, const struct acceptance *acceptance,
                        const struct accept_checks *checks)
{
    json_t *evidence = json_pack(
        "{s:o, s:O?, s:O?, s:o, s:o, s:o, s:o}", "doctor",
        acceptance->doctor ? json_incref(acceptance->doctor) : json_array(), "links",
        acceptance->links[BEFORE_LOAD], "links_after", acceptance->links[AFTER_LOAD], "runs",
        runs_json(acceptance), "soaks",
        acceptance->soaks ? json_incref(acceptance->soaks) : json_array(), "soak_series",
        soak_series_json(acceptance), "baseline_runs", baseline_json(&acceptance->options));
    return json_merged(
        json_merged(json_merged(start, judgement_json(acceptance, checks)), job_json(acceptance)),
        evidence);
}
