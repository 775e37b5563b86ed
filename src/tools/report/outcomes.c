/* The tables of checks and of runs, each with its worst rows first. */
#include "tools/fields.h"
#include "tools/report/sections.h"

static const char *const words[] = {"skipped", "pass", "inconclusive", "fail"};

/* An advisory check never looks like the cause of a failure. */
static void print_check(struct markup *out, const json_t *check)
{
    const enum grade grade = grade_of_check(check);
    const bool required = check_is_required(check);
    markup_print(out, "<tr><td>");
    badge_print(out, grade == GRADE_FAIL && !required ? GRADE_INCONCLUSIVE : grade, words[grade]);
    markup_print(out, "</td><th>%s <span>%s</span>", field_text(check, "id"),
                 field_text(check, "subject"));
    if (!required)
        markup_print(out, " <small>advisory</small>");
    markup_print(out, "</th><td data-name=\"Measured\">%s", field_text(check, "measured"));
    if (*field_text(check, "advice"))
        markup_print(out, "<p class=\"advice\">%s</p>", field_text(check, "advice"));
    markup_print(out,
                 "</td><td data-name=\"Needed\">%s</td>"
                 "<td data-name=\"Source\" class=\"faint\">%s</td></tr>\n",
                 field_text(check, "needed"), field_text(check, "source"));
}

/* 0 for the checks that matter most. */
static int place_of(const json_t *check)
{
    const enum grade grade = grade_of_check(check);
    return grade <= GRADE_PASS ? 5 - (int)grade
                               : (check_is_required(check) ? 0 : 2) + (grade != GRADE_FAIL);
}

void checks_print(const struct page *page)
{
    enum { PLACES = 6 };
    if (field_count(page->acceptance, "checks") == 0)
        return;
    markup_print(page->out, "<section id=\"checks\">\n<h2>Checks</h2>\n<table class=\"list\">\n"
                            "<thead><tr><th>Outcome</th><th>Check</th><th>Measured</th>"
                            "<th>Needed</th><th>Source</th></tr></thead>\n");
    const json_t *check;
    for (int place = 0; place < PLACES; place++)
        for (size_t i = 0; (check = field_item(page->acceptance, "checks", i)); i++)
            if (place_of(check) == place)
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
    if (*run->naming.text)
        markup_print(out, "<p class=\"faint\">%s</p>", run->naming.text);
    markup_print(out, "<p class=\"faint\">%s %s%s%s</p></td>", run->engine, run->engine_version,
                 *run->gpu ? " \xc2\xb7 " : "", run->gpu);
}

static bool was_checked(const struct saved_run *run)
{
    for (const struct saved_row *row = run->rows; row < run->rows + run->row_count; row++)
        if (row->halves[0].wrong >= 0 || row->halves[1].wrong >= 0)
            return true;
    return false;
}

static void print_result(struct markup *out, const struct shown_run *shown)
{
    markup_print(out, "<td data-name=\"Result\">");
    if (shown->run->end != ENDED_WELL)
        markup_print(out, "<p><b>%s</b></p>", shown->run->reason.text);
    else if (shown->run->lacks_verdict)
        markup_print(out, "<p><b>CSV does not say how its run ended; the JSON does</b></p>");
    if (shown->run->row_count > 0 && !was_checked(shown->run))
        markup_print(out, "<p><b>its data was not checked</b></p>");
    for (size_t i = 0; i < shown->curves.count; i++) {
        const struct curve *curve = &shown->curves.list[i];
        const struct curve_shape shape = curve_judge(curve);
        markup_print(out, "<p>");
        if (shown->curves.count > 1)
            markup_print(out, "%s %s: ", curve->type, curve->op);
        markup_print(out, "%s", shape.plateau_seen.text);
        if (shape.has_cliff)
            markup_print(out, "; <b>%s</b>", shape.cliff_seen.text);
        markup_print(out, "</p>");
    }
    markup_print(out, "</td>");
}

void badge_print_run(struct markup *out, const struct saved_run *run)
{
    badge_print(out, grade_of_run(run),
                run->end == ENDED_FAILED       ? "failed"
                : run->end == ENDED_UNFINISHED ? "unfinished"
                : run->lacks_verdict           ? "unknown"
                                               : "passed");
}

void source_print(struct markup *out, const struct saved_run *run)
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
    badge_print_run(out, shown->run);
    markup_print(out, "</td><td>");
    source_print(out, shown->run);
    markup_print(out, "</td>");
    print_setup(out, shown->run);
    print_result(out, shown);
    markup_print(out, "</tr>\n");
}

/* The checks speak for the acceptance's own runs, unless one ended badly. */
static bool is_listed(const struct shown_run *shown)
{
    return !shown->judged || shown->run->end != ENDED_WELL;
}

void run_list_print(const struct page *page)
{
    size_t listed = 0;
    for (size_t i = 0; i < page->run_count; i++)
        listed += is_listed(&page->runs[i]);
    if (listed == 0)
        return;
    markup_print(page->out, "<section id=\"runs\">\n<h2>Runs</h2>\n<table class=\"list\">\n"
                            "<thead><tr><th>Outcome</th><th>File</th><th>Ran</th><th>Result</th>"
                            "</tr></thead>\n");
    for (enum grade grade = GRADE_FAIL; grade >= GRADE_PASS; grade--)
        for (size_t i = 0; i < page->run_count; i++)
            if (is_listed(&page->runs[i]) && grade_of_run(page->runs[i].run) == grade)
                print_run(page->out, &page->runs[i]);
    markup_print(page->out, "</table>\n</section>\n");
}
