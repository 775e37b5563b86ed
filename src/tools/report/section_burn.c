/* The section on a burn: rates, power and temperature against time, and the GPUs by their rates. */
#include <math.h>
#include <stdlib.h>

#include "common/doubles.h"
#include "common/error.h"
#include "common/sizes.h"
#include "tools/json_fields.h"
#include "tools/report/line_chart.h"
#include "tools/report/sections.h"

enum { MAX_COLOURED = 8, MAX_ROWS = 16 };
enum { LOWEST, HIGHEST, MEDIAN, SUMMARIES };

static const struct {
    const char *key, *title;
} figures[] = {{"gemm_tflops", "GEMM rate (TFLOP/s)"},
               {"watts", "Power (W)"},
               {"celsius", "Temperature (\xc2\xb0"
                           "C)"},
               {"sm_mhz", "SM clock (MHz)"},
               {"memory_gbyte_s", "Memory rate (GB/s)"},
               {"links_gbyte_s", "Link rate (GB/s)"}};

struct shown_rank {
    const json_t *entry;
    size_t number;
    enum verdict verdict; /* of its worst finding, with VERDICT_PASS for a warning */
    double of_peers;      /* its lowest rate as a share of its peers'; or infinity */
};

struct burn_section {
    struct markup *out;
    const json_t *samples;
    struct shown_rank *ranks; /* the worst first */
    size_t count, coloured;
};

static int worst_first(const void *one, const void *other)
{
    const struct shown_rank *a = one, *b = other;
    if (a->verdict != b->verdict)
        return a->verdict > b->verdict ? -1 : 1;
    if (a->of_peers != b->of_peers)
        return a->of_peers < b->of_peers ? -1 : 1;
    return a->number < b->number ? -1 : 1;
}

/* A few ranks all get a line of their own. Of many, only those with a finding do. */
static void order_ranks(struct burn_section *section, const json_t *burn)
{
    for (size_t i = 0; i < section->count; i++) {
        struct shown_rank *rank = &section->ranks[i];
        *rank =
            (struct shown_rank){json_field_item(burn, "ranks", i), i, VERDICT_SKIPPED, INFINITY};
        const char *name;
        const json_t *load;
        json_object_foreach(json_object_get(rank->entry, "loads"), name, load)
        {
            if (json_field_number(load, "of_peers") > 0)
                rank->of_peers = fmin(rank->of_peers, json_field_number(load, "of_peers"));
        }
    }
    const json_t *finding;
    for (size_t i = 0; (finding = json_field_item(burn, "findings", i)); i++) {
        const double number = json_field_number(finding, "rank");
        if (!json_is_number(json_object_get(finding, "rank")) || number < 0 ||
            number >= (double)section->count)
            continue;
        struct shown_rank *rank = &section->ranks[(size_t)number];
        rank->verdict = verdict_worse(rank->verdict, page_verdict_of_burn_finding(finding));
    }
    qsort(section->ranks, section->count, sizeof *section->ranks, worst_first);
    while (section->coloured < size_min(section->count, MAX_COLOURED) &&
           (section->count <= MAX_COLOURED ||
            section->ranks[section->coloured].verdict != VERDICT_SKIPPED))
        section->coloured++;
}

static double sample_of(const struct shown_rank *rank, const char *key, size_t time)
{
    const json_t *value = json_field_item(json_object_get(rank->entry, "samples"), key, time);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

/* Writes the summaries of all ranks at one time, each `stride` after the other. */
static void summarize(const struct burn_section *section, const char *key, size_t time,
                      double *room, double *summaries, size_t stride)
{
    size_t known = 0;
    for (size_t i = 0; i < section->count; i++) {
        room[known] = sample_of(&section->ranks[i], key, time);
        known += !isnan(room[known]);
    }
    doubles_sort(room, known);
    summaries[LOWEST * stride] = known ? room[0] : NAN;
    summaries[HIGHEST * stride] = known ? room[known - 1] : NAN;
    summaries[MEDIAN * stride] = known ? room[known / 2] : NAN;
}

static void print_charts(const struct burn_section *section)
{
    const size_t times = json_field_count(section->samples, "seconds");
    const size_t count = section->coloured + (section->coloured < section->count ? SUMMARIES : 0);
    double *seconds =
        markup_allocate(section->out, (count + 1) * times + section->count, sizeof *seconds);
    bool *pulsed = markup_allocate(section->out, times, sizeof *pulsed);
    for (size_t figure = 0; seconds && pulsed && figure < COUNT_OF(figures); figure++) {
        double *values = seconds + times;
        struct time_line lines[MAX_COLOURED + SUMMARIES];
        for (size_t i = 0; i < count; i++)
            lines[i] = (struct time_line){values + i * times, i < section->coloured ? i
                                                              : i == section->coloured + MEDIAN
                                                                  ? CHART_REFERENCE
                                                                  : CHART_OTHERS};
        for (size_t time = 0; time < times; time++) {
            seconds[time] = json_number_value(json_field_item(section->samples, "seconds", time));
            pulsed[time] = json_is_true(json_field_item(section->samples, "pulsed", time));
            for (size_t i = 0; i < section->coloured; i++)
                values[i * times + time] = sample_of(&section->ranks[i], figures[figure].key, time);
            if (count > section->coloured)
                summarize(section, figures[figure].key, time, values + count * times,
                          values + section->coloured * times + time, times);
        }
        line_chart_print_times(section->out, figures[figure].title,
                               &(struct chart_times){seconds, pulsed, times}, lines, count);
    }
    free(seconds);
    free(pulsed);
}

static void print_name(struct markup *out, const struct shown_rank *rank)
{
    markup_print(out, "<b>%s</b> %s <small>rank %zu</small> ", json_field_text(rank->entry, "host"),
                 json_field_text(rank->entry, "bus"), rank->number);
    if (rank->verdict == VERDICT_PASS)
        page_print_warning_badge(out);
    else if (rank->verdict != VERDICT_SKIPPED)
        page_print_badge(out, rank->verdict);
}

static void open_legend_entry(struct markup *out, size_t style)
{
    markup_print(out, "<li>");
    line_chart_print_sample(out, style);
    markup_print(out, "<div>");
}

static void print_legend(const struct burn_section *section)
{
    struct markup *out = section->out;
    markup_print(out, "<ul class=\"legend\">\n");
    for (size_t i = 0; i < section->coloured; i++) {
        open_legend_entry(out, i);
        print_name(out, &section->ranks[i]);
        markup_print(out, "</div></li>\n");
    }
    if (section->coloured < section->count) {
        open_legend_entry(out, CHART_REFERENCE);
        markup_print(out, "the median of all %zu ranks</div></li>\n", section->count);
        open_legend_entry(out, CHART_OTHERS);
        markup_print(out, "the lowest and the highest rank</div></li>\n");
    }
    markup_print(out, "</ul>\n");
}

static void print_figure(struct markup *out, double figure)
{
    markup_print(out, "<td>%s", figure > 0 ? three_digits(figure).text : "-");
}

static void print_row(struct markup *out, const struct shown_rank *rank, json_t *columns)
{
    const json_t *sensors = json_object_get(rank->entry, "sensors"), *unused;
    const char *name;
    markup_print(out, "<tr><td>");
    print_name(out, rank);
    if (isfinite(rank->of_peers))
        markup_print(out, "<td>%.1f%%", 100 * rank->of_peers);
    else
        print_figure(out, 0);
    json_object_foreach(columns, name, unused)
    {
        const json_t *load = json_object_get(json_object_get(rank->entry, "loads"), name);
        print_figure(out, json_field_number(load, "rate"));
        if (json_field_number(load, "wrong") > 0)
            markup_print(out, " <b>\xe2\x89\xa0</b>");
    }
    print_figure(out, json_field_number(sensors, "steady_watts"));
    print_figure(out, json_field_number(sensors, "max_celsius"));
    markup_print(out, "\n");
}

static void print_table(const struct burn_section *section)
{
    struct markup *out = section->out;
    json_t *columns = json_object_get(section->ranks->entry, "loads"), *unused;
    const char *name;
    markup_print(out, "<article>\n<h3>Ranks <small>the worst first; GEMMs in TFLOP/s, memory and "
                      "links in GB/s; \xe2\x89\xa0 marks wrong results</small></h3>\n"
                      "<div class=\"parts\"><table><thead><tr><th>Rank<th>Of its peers");
    json_object_foreach(columns, name, unused)
    {
        markup_print(out, "<th>%s", name);
    }
    markup_print(out, "<th>Steady W<th>Highest \xc2\xb0"
                      "C</thead>\n");
    for (size_t i = 0; i < section->count && i < MAX_ROWS; i++)
        print_row(out, &section->ranks[i], columns);
    markup_print(out, "</table></div>\n");
    if (section->count > MAX_ROWS)
        markup_print(out, "<p>The JSON has %zu more ranks.</p>\n", section->count - MAX_ROWS);
    markup_print(out, "</article>\n");
}

void section_burn_print(struct markup *out, const json_t *burn)
{
    struct burn_section section = {out, json_object_get(burn, "samples"),
                                   .count = json_field_count(burn, "ranks")};
    if (section.count == 0)
        return;
    section.ranks = markup_allocate(out, section.count, sizeof *section.ranks);
    if (!section.ranks)
        return;
    order_ranks(&section, burn);
    markup_print(out, "<section id=\"burn\">\n<h2>Burn</h2>\n");
    if (json_field_count(section.samples, "seconds") > 0) {
        markup_print(out, "<p class=\"faint\">The load is pulsed where a chart is shaded. A figure "
                          "that was not measured has no chart.</p>\n<article>\n");
        print_legend(&section);
        markup_print(out, "<div class=\"charts\">\n");
        print_charts(&section);
        markup_print(out, "</div>\n</article>\n");
    }
    print_table(&section);
    markup_print(out, "</section>\n");
    free(section.ranks);
}
