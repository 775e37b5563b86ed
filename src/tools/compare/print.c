/* A comparison, as text and as JSON. */
#include "tools/compare/print.h"

#include <math.h>
#include <string.h>

#include "common/error.h"
#include "common/format.h"
#include "formats/json_build.h"
#include "tools/readers/reader.h"

enum { MAX_WARNED = 3 };

static const char *const end_names[] = {
    [RUN_PASSED] = "passed", [RUN_FAILED] = "failed", [RUN_UNFINISHED] = "unfinished"};

/* The sizes by which a curve was judged, or else the sizes of its own plateau. */
struct size_range {
    uint64_t min, max;
    double busbw;
};

static bool has_figures(const struct compared_curve *compared)
{
    return compared->reference && compared->regression.shared_sizes > 0;
}

static struct size_range size_range_of(const struct compared_curve *compared)
{
    const struct curve *curve = compared->curve;
    const struct regression *regression = &compared->regression;
    if (!has_figures(compared))
        return (struct size_range){compared->shape.plateau_bytes,
                                   curve->points[curve->count - 1].bytes, compared->shape.plateau};
    return (struct size_range){regression->plateau_bytes, regression->largest_bytes,
                               regression->busbw};
}

static const char *standing_name(const struct comparison *comparison,
                                 const struct compared_curve *compared)
{
    const struct regression *regression = &compared->regression;
    if (!compared->reference)
        return compared->is_baseline ? "baseline" : "unmatched";
    switch (regression->cause) {
    case REGRESSION_NONE:
        return regression->change > comparison->request.tolerance ? "faster" : "level";
    case REGRESSION_SLOW_RANGE:
    case REGRESSION_LARGEST_SIZE_SLOW:
        return "slower";
    case REGRESSION_RUN_TOO_SHORT:
    case REGRESSION_REFERENCE_TOO_SHORT:
        return "short";
    default:
        return "unmatched";
    }
}

/* Returns NULL if the curve has no reference, or if the reference lacks the size. */
static const struct curve_point *reference_point(const struct compared_curve *compared,
                                                 const struct curve_point *point)
{
    return compared->reference ? curve_point_at(&compared->reference->curve, point->bytes) : NULL;
}

static double change_percent(const struct curve_point *own, const struct curve_point *usual,
                             enum curve_placement placement)
{
    return 100 * regression_speed(curve_figures_of(own, placement),
                                  curve_figures_of(usual, placement)) -
           100;
}

static void print_sizes(const struct compared_curve *compared)
{
    const struct curve *curve = compared->curve;
    for (const struct curve_point *own = curve->points; own < curve->points + curve->count; own++) {
        const struct curve_point *usual = reference_point(compared, own);
        if (!usual)
            continue;
        const double change = change_percent(own, usual, CURVE_BEST);
        const double out = change_percent(own, usual, CURVE_OUT_OF_PLACE);
        const double in = change_percent(own, usual, CURVE_IN_PLACE);
        printf("%9.2f %9.2f ", own->busbw, usual->busbw);
        if (isnan(change))
            printf("%8s", "");
        else
            printf("%+7.1f%%", change);
        printf("    %-17s %.2f against %.2f us", format_size(own->bytes).text, own->time_us,
               usual->time_us);
        if (fabs(out - in) >= 1)
            printf("; %+.1f%% out of place, %+.1f%% in place", out, in);
        putchar('\n');
    }
}

static void print_curve(const struct comparison *comparison, const struct compared_curve *compared)
{
    const struct saved_run *run = compared->curve->run;
    const struct size_range range = size_range_of(compared);
    muster_error sizes = phrase("%s", format_size(range.min).text);
    if (range.min < range.max)
        sizes = phrase("%s to %s", sizes.text, format_size(range.max).text);
    printf("%9.2f ", range.busbw);
    if (has_figures(compared))
        printf("%9.2f %+7.1f%%", compared->regression.reference_busbw,
               100 * compared->regression.change);
    else
        printf("%18s", "");
    printf("  %-19s %-10s %s (%s)\n", sizes.text,
           run->end == RUN_PASSED ? standing_name(comparison, compared) : end_names[run->end],
           run->source, run->engine);
    if (!compared->shape.levels_off)
        printf("%30s%s\n", "", curve_shape_plateau_text(&compared->shape).text);
    if (compared->shape.has_cliff)
        printf("%30scliff: %s\n", "", curve_shape_cliff_text(&compared->shape).text);
}

muster_status comparison_print_findings(const struct comparison *comparison, enum verdict verdict,
                                        muster_error *error)
{
    static const char *const labels[VERDICTS] = {[VERDICT_PASS] = "warning",
                                                 [VERDICT_INCONCLUSIVE] = "inconclusive",
                                                 [VERDICT_FAIL] = "failure"};
    const size_t max_named = verdict == VERDICT_FAIL ? SIZE_MAX : MAX_WARNED;
    const char *text, *source;
    json_t *findings = comparison_findings_by_text(comparison, verdict), *sources, *nothing;
    if (!findings)
        return FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    json_object_foreach(findings, text, sources)
    {
        size_t named = 0;
        printf("%s:", labels[verdict]);
        json_object_foreach(sources, source, nothing)
        {
            char clean[1024];
            READER_COPY(clean, source);
            printf("%s %s", named > 0 ? "," : "", clean);
            if (++named == max_named)
                break;
        }
        if (named < json_object_size(sources))
            printf(" and %zu more", json_object_size(sources) - named);
        printf(": %s\n", text);
    }
    json_decref(findings);
    return MUSTER_OK;
}

muster_status comparison_print(const struct comparison *comparison, bool each_size,
                               muster_error *error)
{
    const struct comparison_request *request = &comparison->request;
    for (size_t i = 0; i < comparison->curve_count; i++) {
        const struct compared_curve *compared = &comparison->curves[i];
        if (i == 0 || strcmp(compared->kind.text, compared[-1].kind.text) != 0)
            printf("%s%s, in GB/s\n%9s %9s %8s  %-19s %-10s run\n", i > 0 ? "\n" : "",
                   compared->kind.text, "busbw", request->is_fleet ? "fleet" : "baseline", "change",
                   "sizes", "standing");
        print_curve(comparison, compared);
        if (each_size)
            print_sizes(compared);
    }
    if (comparison->curve_count > 0)
        putchar('\n');
    for (enum verdict verdict = VERDICT_PASS; verdict <= VERDICT_FAIL; verdict++)
        TRY(comparison_print_findings(comparison, verdict, error));
    if (comparison->verdict == VERDICT_PASS)
        printf("PASS: no run is slower than the %s", request->is_fleet ? "fleet" : "baseline");
    else
        printf("%s", verdict_names[comparison->verdict]);
    printf(", at a tolerance of %g%%\n", 100 * request->tolerance);
    return MUSTER_OK;
}

static json_t *figure_if(bool known, double figure)
{
    return known && isfinite(figure) ? json_real(figure) : json_null();
}

static json_t *run_json(const struct saved_run *run)
{
    return json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:s, s:o}", "source",
                     json_text(run->source), "collective", json_text_or_null(run->collective),
                     "engine", json_text_or_null(run->engine), "engine_version",
                     json_text_or_null(run->engine_version), "gpu", json_text_or_null(run->gpu),
                     "host", json_text_or_null(run->host), "ranks", json_count_or_null(run->ranks),
                     "hosts", json_count_or_null(run->hosts), "status", end_names[run->end],
                     "reason", json_text_or_null(run->reason.text));
}

static json_t *sizes_json(const struct compared_curve *compared)
{
    const struct curve *curve = compared->curve;
    json_t *list = json_array();
    for (const struct curve_point *own = curve->points; own < curve->points + curve->count; own++) {
        const struct curve_point *usual = reference_point(compared, own);
        if (usual)
            list = json_appended(
                list, json_pack("{s:I, s:f, s:f, s:o, s:o, s:o}", "size", (json_int_t)own->bytes,
                                "busbw", own->busbw, "reference_busbw", usual->busbw, "time_us",
                                figure_if(own->time_us > 0, own->time_us), "reference_time_us",
                                figure_if(usual->time_us > 0, usual->time_us), "change_percent",
                                figure_if(true, change_percent(own, usual, CURVE_BEST))));
    }
    return list;
}

static json_t *slow_range_json(const struct regression *regression)
{
    const struct slow_range *range = &regression->worst;
    if (regression->cause != REGRESSION_SLOW_RANGE)
        return json_null();
    return json_pack("{s:s, s:I, s:I, s:o}", "placement",
                     (const char *[]){"out_of_place", "in_place", "both"}[range->placement],
                     "min_size", (json_int_t)range->first_bytes, "max_size",
                     (json_int_t)range->last_bytes, "change_percent",
                     figure_if(true, -100 * range->slowdown));
}

static json_t *curve_json(const struct comparison *comparison,
                          const struct compared_curve *compared)
{
    const struct curve *curve = compared->curve;
    const struct curve_shape *shape = &compared->shape;
    const struct regression *regression = &compared->regression;
    const struct size_range range = size_range_of(compared);
    json_t *identity =
        json_pack("{s:I, s:o, s:o, s:o, s:o, s:s}", "run",
                  (json_int_t)(curve->run - comparison->request.runs->list), "source",
                  json_text(curve->run->source), "collective",
                  json_text_or_null(curve->run->collective), "type", json_text(curve->type),
                  "redop", json_text(curve->op), "standing", standing_name(comparison, compared));
    json_t *figures =
        json_pack("{s:f, s:o, s:o, s:I, s:I, s:o}", "busbw", range.busbw, "reference_busbw",
                  figure_if(has_figures(compared), regression->reference_busbw), "change_percent",
                  figure_if(has_figures(compared), 100 * regression->change), "min_size",
                  (json_int_t)range.min, "max_size", (json_int_t)range.max, "slow_range",
                  slow_range_json(regression));
    json_t *findings =
        json_pack("{s:b, s:s, s:b, s:s, s:o}", "levels_off", shape->levels_off, "plateau",
                  curve_shape_plateau_text(shape).text, "has_cliff", shape->has_cliff, "cliff",
                  curve_shape_cliff_text(shape).text, "sizes", sizes_json(compared));
    return json_merged(json_merged(identity, figures), findings);
}

static json_t *findings_json(const struct comparison *comparison, enum verdict verdict)
{
    const char *text, *source;
    json_t *findings = comparison_findings_by_text(comparison, verdict), *sources, *nothing;
    json_t *list = findings ? json_array() : NULL;
    json_object_foreach(findings, text, sources)
    {
        json_object_foreach(sources, source, nothing)
        {
            list = json_appended(list, json_pack("{s:o, s:o}", "source", json_text(source), "text",
                                                 json_text(text)));
        }
    }
    json_decref(findings);
    return list;
}

json_t *comparison_json(const struct comparison *comparison)
{
    const struct comparison_request *request = &comparison->request;
    json_t *runs = json_array(), *curves = json_array();
    for (size_t i = 0; i < request->runs->count; i++)
        runs = json_appended(runs, run_json(&request->runs->list[i]));
    for (size_t i = 0; i < comparison->curve_count; i++)
        curves = json_appended(curves, curve_json(comparison, &comparison->curves[i]));
    return json_pack("{s:s, s:s, s:f, s:o, s:o, s:o, s:o, s:o}", "verdict",
                     verdict_names[comparison->verdict], "reference",
                     request->is_fleet ? "fleet" : "baseline", "tolerance_percent",
                     100 * request->tolerance, "failures", findings_json(comparison, VERDICT_FAIL),
                     "inconclusive", findings_json(comparison, VERDICT_INCONCLUSIVE), "warnings",
                     findings_json(comparison, VERDICT_PASS), "runs", runs, "curves", curves);
}
