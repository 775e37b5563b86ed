/* A comparison, as text and as JSON. */
#include "tools/compare/display.h"

#include <math.h>
#include <string.h>

#include "engine/flight/wording.h"
#include "perf/json_parts.h"
#include "tools/compare/standing.h"
#include "tools/runs/reader.h"

enum { MOST_WARNED = 3 };

static const char *const standing_names[] = {
    [STANDING_UNMATCHED] = "unmatched", [STANDING_BASELINE] = "baseline",
    [STANDING_LEVEL] = "level",         [STANDING_FASTER] = "faster",
    [STANDING_SLOWER] = "slower",       [STANDING_SHORT] = "short",
};

static const char *const end_names[] = {
    [ENDED_WELL] = "passed", [ENDED_FAILED] = "failed", [ENDED_UNFINISHED] = "unfinished"};

/* The sizes that it was judged by, or else those of its own plateau. */
struct span {
    uint64_t least, most;
    double busbw;
};

static struct span span_of(const struct contender *contender)
{
    const struct curve *curve = contender->curve;
    if (contender->pair_count == 0)
        return (struct span){contender->shape.plateau_bytes, curve->points[curve->count - 1].bytes,
                             contender->shape.plateau};
    return (struct span){contender->pairs[contender->first_judged].own.bytes,
                         contender->pairs[contender->pair_count - 1].own.bytes, contender->busbw};
}

static void print_sizes(const struct contender *contender)
{
    for (size_t i = 0; i < contender->pair_count; i++) {
        const struct size_pair *pair = &contender->pairs[i];
        const double change = standing_change(pair, 1);
        printf("%9.2f %9.2f ", pair->own.busbw, pair->usual.busbw);
        if (isnan(change))
            printf("%8s", "");
        else
            printf("%+7.1f%%", 100 * change);
        printf("    %-17s %.2f against %.2f us\n", words_for_bytes(pair->own.bytes).text,
               pair->own.time_us, pair->usual.time_us);
    }
}

static void print_contender(const struct contender *contender)
{
    const struct saved_run *run = contender->curve->run;
    const struct span span = span_of(contender);
    char sizes[2 * sizeof(struct words) + 8];
    snprintf(sizes, sizeof sizes, "%s%s%s", words_for_bytes(span.least).text,
             span.least < span.most ? " to " : "",
             span.least < span.most ? words_for_bytes(span.most).text : "");
    printf("%9.2f ", span.busbw);
    if (contender->pair_count > 0)
        printf("%9.2f %+7.1f%%", contender->usual_busbw, 100 * contender->change);
    else
        printf("%18s", "");
    printf("  %-19s %-10s %s (%s)\n", sizes,
           run->end == ENDED_WELL ? standing_names[contender->standing] : end_names[run->end],
           run->source, run->engine);
    if (!contender->shape.levels_off)
        printf("%30s%s\n", "", contender->shape.plateau_seen.text);
    if (contender->shape.has_cliff)
        printf("%30scliff: %s\n", "", contender->shape.cliff_seen.text);
}

static void print_remarks(const char *label, json_t *remarks, size_t most_named)
{
    const char *text, *source;
    json_t *sources, *nothing;
    json_object_foreach(remarks, text, sources)
    {
        size_t named = 0;
        printf("%s:", label);
        json_object_foreach(sources, source, nothing)
        {
            char clean[1024];
            READER_COPY(clean, source);
            printf("%s %s", named > 0 ? "," : "", clean);
            if (++named == most_named)
                break;
        }
        if (named < json_object_size(sources))
            printf(" and %zu more", json_object_size(sources) - named);
        printf(": %s\n", text);
    }
}

void display_comparison(const struct comparison *comparison, bool each_size)
{
    struct kind_name last = {""};
    for (size_t i = 0; i < comparison->contender_count; i++) {
        const struct contender *contender = &comparison->contenders[i];
        const struct kind_name kind = comparison_kind(contender->curve);
        if (strcmp(kind.text, last.text) != 0)
            printf("%s%s, in GB/s\n%9s %9s %8s  %-19s %-10s run\n", i > 0 ? "\n" : "", kind.text,
                   "busbw", comparison->is_fleet ? "median" : "baseline", "change", "sizes",
                   "standing");
        last = kind;
        print_contender(contender);
        if (each_size)
            print_sizes(contender);
    }
    if (comparison->contender_count > 0)
        putchar('\n');
    print_remarks("warning", comparison->warnings, MOST_WARNED);
    print_remarks("failure", comparison->failures, SIZE_MAX);
    if (json_object_size(comparison->failures) > 0)
        printf("FAIL, at a tolerance of %g%%\n", 100 * comparison->tolerance);
    else
        printf("PASS: no run is more than %g%% slower than the %s\n", 100 * comparison->tolerance,
               comparison->is_fleet ? "fleet's median" : "baseline");
}

static json_t *figure_if(bool known, double figure)
{
    return known && isfinite(figure) ? json_real(figure) : json_null();
}

static json_t *count_or_null(int count)
{
    return count ? json_integer(count) : json_null();
}

static json_t *run_json(const struct saved_run *run)
{
    return json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:s, s:o}", "source",
                     json_text(run->source), "collective", json_text_or_null(run->collective),
                     "engine", json_text_or_null(run->engine), "engine_version",
                     json_text_or_null(run->engine_version), "gpu", json_text_or_null(run->gpu),
                     "host", json_text_or_null(run->host), "ranks", count_or_null(run->ranks),
                     "hosts", count_or_null(run->hosts), "status", end_names[run->end], "reason",
                     json_text_or_null(run->reason.text));
}

static json_t *sizes_json(const struct contender *contender)
{
    json_t *list = json_array();
    for (size_t i = 0; i < contender->pair_count; i++) {
        const struct size_pair *pair = &contender->pairs[i];
        list = json_appended(
            list,
            json_pack("{s:I, s:f, s:f, s:o, s:o, s:o}", "size", (json_int_t)pair->own.bytes,
                      "busbw", pair->own.busbw, "reference_busbw", pair->usual.busbw, "time_us",
                      figure_if(pair->own.time_us > 0, pair->own.time_us), "reference_time_us",
                      figure_if(pair->usual.time_us > 0, pair->usual.time_us), "change_percent",
                      figure_if(true, 100 * standing_change(pair, 1))));
    }
    return list;
}

static json_t *contender_json(const struct comparison *comparison,
                              const struct contender *contender)
{
    const struct curve *curve = contender->curve;
    const struct curve_shape *shape = &contender->shape;
    const struct span span = span_of(contender);
    const bool compared = contender->pair_count > 0;
    json_t *identity = json_pack(
        "{s:I, s:o, s:o, s:o, s:o, s:s}", "run", (json_int_t)(curve->run - comparison->runs.list),
        "source", json_text(curve->run->source), "collective",
        json_text_or_null(curve->run->collective), "type", json_text(curve->type), "redop",
        json_text(curve->op), "standing", standing_names[contender->standing]);
    json_t *figures = json_pack("{s:f, s:o, s:o, s:I, s:I}", "busbw", span.busbw, "reference_busbw",
                                figure_if(compared, contender->usual_busbw), "change_percent",
                                figure_if(compared, 100 * contender->change), "min_size",
                                (json_int_t)span.least, "max_size", (json_int_t)span.most);
    json_t *findings = json_pack("{s:b, s:s, s:b, s:s, s:o}", "levels_off", shape->levels_off,
                                 "plateau", shape->plateau_seen.text, "has_cliff", shape->has_cliff,
                                 "cliff", shape->cliff_seen.text, "sizes", sizes_json(contender));
    return json_merged(json_merged(identity, figures), findings);
}

static json_t *remarks_json(json_t *remarks)
{
    const char *text, *source;
    json_t *list = json_array(), *sources, *nothing;
    json_object_foreach(remarks, text, sources)
    {
        json_object_foreach(sources, source, nothing)
        {
            list = json_appended(list, json_pack("{s:o, s:o}", "source", json_text(source), "text",
                                                 json_text(text)));
        }
    }
    return list;
}

json_t *display_comparison_json(const struct comparison *comparison)
{
    json_t *runs = json_array(), *curves = json_array();
    for (size_t i = 0; i < comparison->runs.count; i++)
        runs = json_appended(runs, run_json(&comparison->runs.list[i]));
    for (size_t i = 0; i < comparison->contender_count; i++)
        curves = json_appended(curves, contender_json(comparison, &comparison->contenders[i]));
    return json_pack("{s:s, s:s, s:f, s:o, s:o, s:o, s:o}", "verdict",
                     json_object_size(comparison->failures) > 0 ? "FAIL" : "PASS", "reference",
                     comparison->is_fleet ? "fleet" : "baseline", "tolerance_percent",
                     100 * comparison->tolerance, "failures", remarks_json(comparison->failures),
                     "warnings", remarks_json(comparison->warnings), "runs", runs, "curves",
                     curves);
}
