/* The tables of checks and of runs, each with its worst rows first. */
#include "tools/json_fields.h"
#include "tools/report/sections.h"

static void print_check(struct markup *out, const json_t *check)
{
    markup_print(out, "<tr><td>");
    if (check_is_warning(check))
        page_print_warning_badge(out);
    else
        page_print_badge(out, page_verdict_of_check(check));
    markup_print(out, "</td><th>%s <span>%s</span>", json_field_text(check, "id"),
                 json_field_text(check, "subject"));
    if (!check_is_required(check))
        markup_print(out, " <small>advisory</small>");
    markup_print(out, "</th><td data-name=\"Measured\">%s", json_field_text(check, "measured"));
    if (*json_field_text(check, "advice"))
        markup_print(out, "<p class=\"advice\">%s</p>", json_field_text(check, "advice"));
    markup_print(out,
                 "</td><td data-name=\"Needed\">%s</td>"
                 "<td data-name=\"Source\" class=\"faint\">%s</td></tr>\n",
                 json_field_text(check, "needed"), json_field_text(check, "source"));
}

/* In the order of the page. */
enum check_order {
    ORDER_FAIL,
    ORDER_INCONCLUSIVE,
    ORDER_WARNING,
    ORDER_PASS,
    ORDER_SKIPPED,
    ORDERS
};

static enum check_order order_of(const json_t *check)
{
    static const enum check_order orders[VERDICTS] = {ORDER_SKIPPED, ORDER_PASS, ORDER_INCONCLUSIVE,
                                                      ORDER_FAIL};
    return check_is_warning(check) ? ORDER_WARNING : orders[page_verdict_of_check(check)];
}

void section_checks_print(const struct report_page *page, bool decisive)
{
    const size_t count = json_field_count(page->acceptance, "checks");
    size_t decisive_count = 0;
    for (size_t i = 0; i < count; i++)
        decisive_count += order_of(json_field_item(page->acceptance, "checks", i)) < ORDER_WARNING;
    if (decisive_count == (decisive ? 0 : count))
        return;
    markup_print(page->out,
                 "<section id=\"%s\">\n<h2>%s</h2>\n<table class=\"list\">\n"
                 "<thead><tr><th>Outcome</th><th>Check</th><th>Measured</th>"
                 "<th>Needed</th><th>Source</th></tr></thead>\n",
                 decisive ? "decisive-checks" : "checks",
                 decisive         ? "Checks that did not pass"
                 : decisive_count ? "Other checks"
                                  : "Checks");
    const json_t *check;
    for (enum check_order order = 0; order < ORDERS; order++)
        for (size_t i = 0; (check = json_field_item(page->acceptance, "checks", i)); i++)
            if (order_of(check) == order && (order < ORDER_WARNING) == decisive)
                print_check(page->out, check);
    markup_print(page->out, "</table>\n</section>\n");
}

static void print_setup(struct markup *out, const struct saved_run *run)
{
    markup_print(out, "<td data-name=\"Ran\">%s", *run->collective ? run->collective : "a sweep");
    if (run->ranks > 0)
        markup_print(out, ", %d rank%s", run->ranks, run->ranks == 1 ? "" : "s");
    if (run->hosts > 1)
        markup_print(out, " on %d hosts", run->hosts);
    else if (*run->host)
        markup_print(out, " on %s", run->host);
    if (*run->naming_note.text)
        markup_print(out, "<p class=\"faint\">%s</p>", run->naming_note.text);
    markup_print(out, "<p class=\"faint\">%s %s%s%s</p></td>", run->engine, run->engine_version,
                 *run->gpu ? " \xc2\xb7 " : "", run->gpu);
}

static void print_result(struct markup *out, const struct shown_run *shown)
{
    markup_print(out, "<td data-name=\"Result\">");
    if (shown->run->end != RUN_PASSED)
        markup_print(out, "<p><b>%s</b></p>", shown->run->reason.text);
    const struct run_check *published = shown->published;
    if (published && published->run &&
        (published->reason == CHECK_NORMAL || published->reason == CHECK_SLOW))
        markup_print(
            out, "<p>%s%% of the %s GB/s that is expected from %s</p>",
            three_digits(100 * published->speed.measured / published->speed.expected.busbw).text,
            three_digits(published->speed.expected.busbw).text,
            expected_busbw_source(&published->speed.expected, &published->system,
                                  shown->run->collective)
                .text);
    for (size_t i = 0; i < shown->curves.count; i++) {
        const struct curve *curve = &shown->curves.list[i];
        const struct curve_shape shape = curve_shape_of(curve);
        markup_print(out, "<p>");
        if (shown->curves.count > 1)
            markup_print(out, "%s %s: ", curve->type, curve->op);
        markup_print(out, "%s", curve_shape_plateau_text(&shape).text);
        if (shape.has_cliff)
            markup_print(out, "; <b>%s</b>", curve_shape_cliff_text(&shape).text);
        markup_print(out, "</p>");
    }
    markup_print(out, "</td>");
}

void section_print_source(struct markup *out, const struct saved_run *run)
{
    const char *slash = strrchr(run->source, '/');
    const char *name = slash ? slash + 1 : run->source;
    char folder[sizeof run->source];
    snprintf(folder, sizeof folder, "%.*s", (int)(name - run->source), run->source);
    markup_print(out, "<small>%s</small><wbr><b>%s</b>", folder, name);
}

static void print_run(struct markup *out, const struct shown_run *shown)
{
    markup_print(out, "<tr><td>");
    page_print_badge(out, shown->verdict);
    markup_print(out, "</td><td>");
    section_print_source(out, shown->run);
    markup_print(out, "</td>");
    print_setup(out, shown->run);
    print_result(out, shown);
    markup_print(out, "</tr>\n");
}

/* The checks cover the acceptance's own runs, so such a run is listed only if it did not pass. */
static bool is_listed(const struct shown_run *shown)
{
    return !shown->is_accepted || shown->run->end != RUN_PASSED;
}

void section_runs_print(const struct report_page *page)
{
    size_t listed = 0;
    for (size_t i = 0; i < page->run_count; i++)
        listed += is_listed(&page->runs[i]);
    if (listed == 0)
        return;
    markup_print(page->out, "<section id=\"runs\">\n<h2>Runs</h2>\n<table class=\"list\">\n"
                            "<thead><tr><th>Outcome</th><th>File</th><th>Ran</th><th>Result</th>"
                            "</tr></thead>\n");
    for (enum verdict verdict = VERDICT_FAIL; verdict >= VERDICT_PASS; verdict--)
        for (size_t i = 0; i < page->run_count; i++)
            if (is_listed(&page->runs[i]) && page->runs[i].verdict == verdict)
                print_run(page->out, &page->runs[i]);
    markup_print(page->out, "</table>\n</section>\n");
}
