/* The sections with line charts: each collective's runs and references, and each soak's rate. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/format.h"
#include "tools/json_fields.h"
#include "tools/readers/reader.h"
#include "tools/report/line_chart.h"
#include "tools/report/sections.h"

/* A placement gets its own line if it is below this fraction of the other at neighbouring sizes. */
static const double SLOWER_PLACEMENT = 0.8;

/* One of the acceptance's baseline_runs. */
struct baseline_curve {
    struct saved_run run;
    struct curve curve;
};

/* The lines of one collective. */
struct chart_lines {
    struct chart_line *list;
    size_t count, coloured;
};

static bool differ_in_data(const struct chart_lines *lines)
{
    const struct curve *first = lines->list->curve;
    for (const struct chart_line *line = lines->list; line < lines->list + lines->count; line++)
        if (strcmp(line->curve->type, first->type) != 0 || strcmp(line->curve->op, first->op) != 0)
            return true;
    return false;
}

static void print_data(struct markup *out, const struct curve *curve)
{
    const bool reduces = *curve->op && strcmp(curve->op, "none") != 0;
    markup_print(out, " <small>%s%s%s</small>", curve->type, reduces ? " " : "",
                 reduces ? curve->op : "");
}

static void print_figures(struct markup *out, const struct chart_line *line)
{
    double peak = 0, min_time = INFINITY;
    for (size_t i = 0; i < line->curve->count; i++) {
        const struct curve_figures own = curve_figures_of(&line->curve->points[i], line->placement);
        peak = fmax(peak, own.busbw);
        min_time = own.time_us > 0 ? fmin(min_time, own.time_us) : min_time;
    }
    markup_print(out, " <span class=\"faint\">up to %s&nbsp;GB/s", three_digits(peak).text);
    if (isfinite(min_time))
        markup_print(out, ", from %s&nbsp;&micro;s", three_digits(min_time).text);
    markup_print(out, "</span>");
}

/* The acceptance's own runs differ only by their engine. */
static void print_name(const struct report_page *page, const struct chart_line *line)
{
    const struct saved_run *run = line->curve->run;
    const struct shown_run *shown = page->runs;
    if (line->label) {
        markup_print(page->out, "<b>%s</b> %s", line->label, run->source);
        if (run->ranks > 0)
            markup_print(page->out, "for %d ranks", run->ranks);
        markup_print(page->out, " (%s)", run->engine);
        return;
    }
    while (shown->run != run)
        shown++;
    if (shown->is_accepted)
        markup_print(page->out, "<b>%s</b> %s", run->engine, run->engine_version);
    else
        section_print_source(page->out, run);
    if (line->placement != CURVE_BEST)
        markup_print(page->out, ", %s", curve_placement_name(line->placement));
    if (shown->verdict != VERDICT_PASS)
        page_print_badge(page->out, shown->verdict);
}

static void print_legend(const struct report_page *page, const struct chart_lines *lines)
{
    struct markup *out = page->out;
    const bool mixed = differ_in_data(lines);
    size_t others = 0;
    markup_print(out, "<ul class=\"legend\">\n");
    for (const struct chart_line *line = lines->list; line < lines->list + lines->count; line++) {
        others += line->style == CHART_OTHERS;
        if (line->style == CHART_OTHERS)
            continue;
        markup_print(out, "<li>");
        line_chart_print_sample(out, line->style);
        markup_print(out, "<div>");
        print_name(page, line);
        if (mixed)
            print_data(out, line->curve);
        print_figures(out, line);
        markup_print(out, "</div></li>\n");
    }
    if (others > 0) {
        markup_print(out, "<li>");
        line_chart_print_sample(out, CHART_OTHERS);
        markup_print(out, "<div>%zu more</div></li>\n", others);
    }
    markup_print(out, "</ul>\n");
}

static void print_collective(const struct report_page *page, const struct chart_lines *lines)
{
    struct markup *out = page->out;
    const char *name = lines->list->curve->run->collective;
    markup_print(out, "<article>\n<h3>%s", *name ? name : "unnamed collective");
    if (!differ_in_data(lines))
        print_data(out, lines->list->curve);
    markup_print(out, "</h3>\n<div class=\"charts\">\n");
    line_chart_print(out, CHART_BUSBW, lines->list, lines->count);
    line_chart_print(out, CHART_TIME, lines->list, lines->count);
    markup_print(out, "</div>\n");
    print_legend(page, lines);
    markup_print(out, "</article>\n");
}

static bool is_slower_placement(const struct curve *curve, enum curve_placement placement)
{
    int streak = 0;
    for (size_t i = 0; i < curve->count && streak < 2; i++) {
        const struct curve_figures better = curve_figures_of(&curve->points[i], CURVE_BEST);
        const double speed = regression_speed(curve->points[i].placements[placement], better);
        streak = speed < SLOWER_PLACEMENT ? streak + 1 : 0;
    }
    return streak == 2;
}

static void add_line(struct chart_lines *lines, const struct curve *curve,
                     enum curve_placement placement, bool stands_out)
{
    const size_t style =
        stands_out && lines->coloured < CHART_STYLES ? lines->coloured++ : CHART_OTHERS;
    lines->list[lines->count++] = (struct chart_line){curve, placement, style, NULL};
}

/* Runs that did not pass come first. Among many, only they and the acceptance's get colours. */
static void add_runs(struct chart_lines *lines, const struct report_page *page,
                     const char *collective)
{
    size_t all = 0;
    for (size_t i = 0; i < page->run_count; i++)
        all +=
            strcmp(page->runs[i].run->collective, collective) == 0 ? page->runs[i].curves.count : 0;
    for (enum verdict verdict = VERDICT_FAIL; verdict >= VERDICT_PASS; verdict--) {
        for (const struct shown_run *shown = page->runs; shown < page->runs + page->run_count;
             shown++) {
            if (shown->verdict != verdict || strcmp(shown->run->collective, collective) != 0)
                continue;
            const bool matters = shown->is_accepted || verdict != VERDICT_PASS;
            for (size_t i = 0; i < shown->curves.count; i++) {
                const struct curve *curve = &shown->curves.list[i];
                add_line(lines, curve, CURVE_BEST, matters || all <= CHART_STYLES);
                for (enum curve_placement placement = CURVE_OUT_OF_PLACE;
                     placement <= CURVE_IN_PLACE; placement++)
                    if (matters && curve_uses_links(curve) && is_slower_placement(curve, placement))
                        add_line(lines, curve, placement, true);
            }
        }
    }
}

static void add_reference(struct chart_lines *lines, const struct curve *curve,
                          const char *collective, const char *label)
{
    if (curve->count > 0 && strcmp(curve->run->collective, collective) == 0)
        lines->list[lines->count++] =
            (struct chart_line){curve, CURVE_BEST, CHART_REFERENCE, label};
}

static void read_baseline(struct markup *out, struct baseline_curve *baseline, const json_t *entry)
{
    READER_COPY(baseline->run.source, json_field_text(entry, "source"));
    READER_COPY(baseline->run.collective, json_field_text(entry, "collective"));
    READER_COPY(baseline->run.engine, json_field_text(entry, "engine"));
    struct curve *curve = &baseline->curve;
    *curve = (struct curve){
        &baseline->run, json_field_text(entry, "type"), json_field_text(entry, "redop"),
        markup_allocate(out, json_field_count(entry, "points"), sizeof *curve->points), 0};
    const json_t *point;
    for (size_t i = 0; curve->points && (point = json_field_item(entry, "points", i)); i++) {
        const double bytes = json_field_number(point, "size");
        if (bytes >= 1 && bytes < 1e18)
            curve->points[curve->count++] =
                (struct curve_point){(uint64_t)bytes, json_field_number(point, "time_us"),
                                     .busbw = json_field_number(point, "busbw")};
    }
}

/* Whether a run of the collective, or a required check of it, did not pass. */
static bool is_at_fault(const struct report_page *page, const char *collective)
{
    const json_t *check;
    for (size_t i = 0; (check = json_field_item(page->acceptance, "checks", i)); i++)
        if (json_field_is(check, "subject", collective) && check_is_required(check) &&
            page_verdict_of_check(check) > VERDICT_PASS)
            return true;
    for (const struct shown_run *shown = page->runs; shown < page->runs + page->run_count; shown++)
        if (shown->verdict != VERDICT_PASS && strcmp(shown->run->collective, collective) == 0)
            return true;
    return false;
}

static bool is_first_of_collective(const struct report_page *page, const struct shown_run *shown)
{
    const struct shown_run *first = page->runs;
    while (strcmp(first->run->collective, shown->run->collective) != 0)
        first++;
    return first == shown;
}

static void print_collectives(const struct report_page *page, bool at_fault,
                              struct chart_line *room, const struct baseline_curve *baselines)
{
    for (const struct shown_run *shown = page->runs; shown < page->runs + page->run_count;
         shown++) {
        const char *collective = shown->run->collective;
        if (!is_first_of_collective(page, shown) || is_at_fault(page, collective) != at_fault)
            continue;
        struct chart_lines lines = {.list = room};
        add_runs(&lines, page, collective);
        if (lines.count == 0)
            continue;
        for (size_t i = 0; i < json_field_count(page->acceptance, "baseline_runs"); i++)
            add_reference(&lines, &baselines[i].curve, collective, "baseline");
        for (size_t i = 0; page->comparison && i < page->comparison->group_count; i++)
            add_reference(&lines, &page->comparison->groups[i].curve, collective, "usual");
        print_collective(page, &lines);
    }
}

void section_sweeps_print(const struct report_page *page)
{
    size_t curves = 0;
    for (size_t i = 0; i < page->run_count; i++)
        curves += page->runs[i].curves.count;
    if (curves == 0)
        return;
    /* A curve has at most three lines, and its group has one. */
    const size_t baseline_count = json_field_count(page->acceptance, "baseline_runs");
    struct chart_line *room = markup_allocate(page->out, 4 * curves + baseline_count, sizeof *room);
    struct baseline_curve *baselines =
        markup_allocate(page->out, baseline_count, sizeof *baselines);
    for (size_t i = 0; baselines && i < baseline_count; i++)
        read_baseline(page->out, &baselines[i],
                      json_field_item(page->acceptance, "baseline_runs", i));
    markup_print(
        page->out,
        "<section id=\"sweeps\">\n<h2>Sweeps</h2>\n<p class=\"faint\">A line shows the "
        "better of out of place and in place, unless it names one. Of repeats, the line is "
        "the median and the bar the range.</p>\n");
    if (room && baselines) {
        print_collectives(page, true, room, baselines);
        print_collectives(page, false, room, baselines);
    }
    markup_print(page->out, "</section>\n");
    for (size_t i = 0; baselines && i < baseline_count; i++)
        free(baselines[i].curve.points);
    free(baselines);
    free(room);
}

static void print_soak(struct markup *out, const char *title, const json_t *points)
{
    const size_t count = json_array_size(points);
    double *seconds = markup_allocate(out, 2 * count, sizeof *seconds);
    if (!seconds)
        return;
    double *rates = seconds + count;
    for (size_t i = 0; i < count; i++) {
        seconds[i] = json_field_number(json_array_get(points, i), "seconds");
        rates[i] = json_field_number(json_array_get(points, i), "busbw");
    }
    line_chart_print_times(out, title, &(struct chart_times){seconds, NULL, count},
                           &(struct time_line){rates, 0}, 1);
    free(seconds);
}

void section_soaks_print(const struct report_page *page)
{
    if (json_field_count(page->acceptance, "soak_series") == 0)
        return;
    markup_print(page->out, "<section id=\"soaks\">\n<h2>Soak</h2>\n<article class=\"charts\">\n");
    const json_t *series;
    for (size_t i = 0; (series = json_field_item(page->acceptance, "soak_series", i)); i++) {
        const uint64_t bytes = (uint64_t)fmin(fmax(json_field_number(series, "size"), 0), 1e18);
        const muster_error title =
            phrase("%s of %s: bus bandwidth (GB/s)", json_field_text(series, "collective"),
                   format_size(bytes).text);
        print_soak(page->out, title.text, json_object_get(series, "points"));
    }
    markup_print(page->out, "</article>\n</section>\n");
}
