/* For each collective, the charts of all its runs and their legend. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tools/report/chart.h"
#include "tools/report/sections.h"

static bool differ_in_data(const struct curve *curves, size_t count)
{
    for (size_t i = 1; i < count; i++)
        if (strcmp(curves[i].type, curves->type) != 0 || strcmp(curves[i].op, curves->op) != 0)
            return true;
    return false;
}

static void print_data(struct markup *out, const struct curve *curve)
{
    const bool reduces = *curve->op && strcmp(curve->op, "none") != 0;
    markup_print(out, " <small>%s%s%s</small>", curve->type, reduces ? " " : "",
                 reduces ? curve->op : "");
}

/* The acceptance's own runs differ only by their engine. */
static void print_name(const struct page *page, const struct saved_run *run)
{
    for (size_t i = 0; i < page->run_count && page->runs[i].judged; i++)
        if (page->runs[i].run == run) {
            markup_print(page->out, "<b>%s</b> %s", run->engine, run->engine_version);
            return;
        }
    source_print(page->out, run);
}

static void print_figures(struct markup *out, const struct curve *curve)
{
    double peak = 0, least_time = INFINITY;
    for (size_t i = 0; i < curve->count; i++) {
        const struct curve_point *point = &curve->points[i];
        peak = fmax(peak, point->busbw);
        if (point->bytes > 0 && point->time_us > 0)
            least_time = fmin(least_time, point->time_us);
    }
    markup_print(out, " <span class=\"faint\">up to %s&nbsp;GB/s", figure_of(peak).text);
    if (isfinite(least_time))
        markup_print(out, ", from %s&nbsp;&micro;s", figure_of(least_time).text);
    markup_print(out, "</span>");
}

static void print_legend(const struct page *page, const struct curve *curves, size_t count)
{
    struct markup *out = page->out;
    const bool mixed = differ_in_data(curves, count);
    markup_print(out, "<ul class=\"legend\">\n");
    for (size_t i = 0; i < count && i <= CHART_LOOKS; i++) {
        markup_print(out, "<li>");
        chart_print_sample(out, i);
        if (i == CHART_LOOKS) {
            markup_print(out, "<div>%zu more</div></li>\n", count - CHART_LOOKS);
            break;
        }
        markup_print(out, "<div>");
        print_name(page, curves[i].run);
        if (mixed)
            print_data(out, &curves[i]);
        if (curves[i].run->end != ENDED_WELL)
            badge_print_run(out, curves[i].run);
        print_figures(out, &curves[i]);
        markup_print(out, "</div></li>\n");
    }
    markup_print(out, "</ul>\n");
}

static void print_collective(const struct page *page, const struct curve *curves, size_t count)
{
    struct markup *out = page->out;
    const char *name = curves->run->collective;
    markup_print(out, "<article>\n<h3>%s", *name ? name : "unnamed collective");
    if (!differ_in_data(curves, count))
        print_data(out, curves);
    markup_print(out, "</h3>\n<div class=\"charts\">\n");
    chart_print(out, CHART_BUSBW, curves, count);
    chart_print(out, CHART_TIME, curves, count);
    markup_print(out, "</div>\n");
    print_legend(page, curves, count);
    markup_print(out, "</article>\n");
}

/* Copies the curves of the collective of run `first`. Returns 0 if an earlier run has taken them.
 */
static size_t collect(const struct page *page, size_t first, struct curve *curves)
{
    size_t count = 0;
    for (size_t i = 0; i < page->run_count; i++) {
        const struct shown_run *shown = &page->runs[i];
        if (strcmp(shown->run->collective, page->runs[first].run->collective) != 0)
            continue;
        if (i < first)
            return 0;
        for (size_t curve = 0; curve < shown->curves.count; curve++)
            curves[count++] = shown->curves.list[curve];
    }
    return count;
}

void sweeps_print(const struct page *page)
{
    size_t all = 0;
    for (size_t i = 0; i < page->run_count; i++)
        all += page->runs[i].curves.count;
    struct curve *curves = all ? markup_allocate(page->out, all, sizeof *curves) : NULL;
    if (!curves)
        return;
    markup_print(page->out,
                 "<section id=\"sweeps\">\n<h2>Sweeps</h2>\n<p class=\"faint\">Each size counts "
                 "the better of out of place and in place. Of repeats, the line is the median and "
                 "the bar the range.</p>\n");
    for (size_t i = 0; i < page->run_count; i++) {
        const size_t count = collect(page, i, curves);
        if (count > 0)
            print_collective(page, curves, count);
    }
    markup_print(page->out, "</section>\n");
    free(curves);
}
