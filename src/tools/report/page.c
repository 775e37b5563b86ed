/* The page's frame, with the verdict at its top. */
#include <stdlib.h>

#include "common/error.h"
#include "tools/json_fields.h"
#include "tools/report/sections.h"

enum { MAX_HOSTS_NAMED = 4 };

void page_print_badge(struct markup *out, enum verdict verdict)
{
    markup_print(out, "<span class=\"badge g%d\">%s</span>", (int)verdict, verdict_keys[verdict]);
}

void page_print_warning_badge(struct markup *out)
{
    markup_print(out, "<span class=\"badge warning\">warning</span>");
}

void page_print_head(struct markup *out, enum verdict verdict)
{
    markup_print(out,
                 "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
                 "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
                 "style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'\">\n"
                 "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
                 "<title>%s: Muster report</title>\n<style>\n",
                 verdict_names[verdict]);
    page_style_print(out->stream);
    markup_print(out, "</style>\n</head>\n<body>\n");
}

void page_print_end(struct markup *out)
{
    markup_print(out, "</main>\n<footer>Written by Muster " MUSTER_VERSION
                      ". A GB is 10<sup>9</sup> bytes.</footer>\n</body>\n</html>\n");
}

static void print_detail(struct markup *out, const char *name, const char *value)
{
    if (*value)
        markup_print(out, "<div><dt>%s</dt><dd>%s</dd></div>\n", name, value);
}

static void print_hosts(struct markup *out, const json_t *acceptance)
{
    const size_t count = json_field_count(acceptance, "hosts");
    if (count == 0)
        return;
    markup_print(out, "<div><dt>%s</dt><dd>", count == 1 ? "Host" : "Hosts");
    for (size_t i = 0; i < count && i < MAX_HOSTS_NAMED; i++) {
        const char *name = json_string_value(json_field_item(acceptance, "hosts", i));
        markup_print(out, "%s%s", i ? ", " : "", name ? name : "?");
    }
    if (count > MAX_HOSTS_NAMED)
        markup_print(out, " and %zu more", count - MAX_HOSTS_NAMED);
    markup_print(out, "</dd></div>\n");
}

/* The document that describes the job; or NULL. */
static const json_t *main_document(const struct report_page *page)
{
    return page->acceptance ? page->acceptance : page->burn ? page->burn : page->links;
}

static void print_details(const struct report_page *page)
{
    const json_t *document = main_document(page);
    if (!document)
        return;
    struct markup *out = page->out;
    const double ranks =
        json_field_number(document, "ranks") + (double)json_field_count(document, "ranks");
    const char *gpu = json_field_text(
        json_field_item(page->links ? page->links : page->burn, "ranks", 0), "name");
    markup_print(out, "<dl>\n");
    print_hosts(out, document);
    if (ranks > 0)
        markup_print(out, "<div><dt>Ranks</dt><dd>%g</dd></div>\n", ranks);
    print_detail(out, "Device",
                 json_field_is(document, "device", "cpu") ? "host memory, no GPU"
                 : *gpu                                   ? gpu
                                                          : json_field_text(document, "device"));
    print_detail(out, "Mode", json_field_text(document, "mode"));
    print_detail(out, "Started", json_field_text(document, "started"));
    const double seconds = json_field_number(document, "seconds");
    if (seconds > 0)
        markup_print(out, "<div><dt>Took</dt><dd>%s %s</dd></div>\n",
                     three_digits(seconds > 2 * 3600 ? seconds / 3600 : seconds).text,
                     seconds > 2 * 3600 ? "h" : "s");
    print_detail(out, "Muster", json_field_text(document, "muster_version"));
    markup_print(out, "</dl>\n");
}

static void print_verdict(const struct report_page *page, const struct page_verdict *verdict)
{
    struct markup *out = page->out;
    const char *summary = json_field_text(page->acceptance, "summary");
    markup_print(out, "<header class=\"g%d\">\n<p class=\"kind\">Muster %s</p>\n<h1>%s</h1>\n",
                 (int)verdict->verdict, page->acceptance ? "acceptance" : "report",
                 verdict_names[verdict->verdict]);
    if (*verdict->reason.text)
        markup_print(out, "<p>%s</p>\n", verdict->reason.text);
    if (*summary)
        markup_print(out, "<p>%s%s</p>\n", *verdict->reason.text ? "The acceptance: " : "",
                     summary);
    if (page->comparison && page->comparison->curve_count > 0)
        markup_print(
            out,
            "<p class=\"faint\">A run is compared with the usual speed of similar runs, with a "
            "tolerance of %g%%. A run like no other is compared with the published figures.</p>\n",
            100 * page->comparison->request.tolerance);
    const size_t findings = section_findings_count(page);
    if (findings > 0 && json_field_count(page->acceptance, "findings") == 0)
        markup_print(out, "<p><a href=\"#findings\">%zu finding%s</a></p>\n", findings,
                     findings == 1 ? "" : "s");
    print_details(page);
    markup_print(out, "</header>\n");
}

static muster_status gather_runs(struct report_page *page, const struct page_content *content,
                                 muster_error *error)
{
    const size_t accepted = content->runs ? content->runs->count : 0;
    const size_t count = accepted + (page->comparison ? page->comparison->request.runs->count : 0);
    page->runs = markup_allocate(page->out, count, sizeof *page->runs);
    if (!page->runs)
        return FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    for (size_t i = 0; i < count; i++, page->run_count++) {
        struct shown_run *shown = &page->runs[i];
        shown->is_accepted = i < accepted;
        if (shown->is_accepted) {
            shown->run = &content->runs->list[i];
            shown->verdict = shown->run->end == RUN_PASSED   ? VERDICT_PASS
                             : shown->run->end == RUN_FAILED ? VERDICT_FAIL
                                                             : VERDICT_INCONCLUSIVE;
        } else {
            shown->run = &page->comparison->request.runs->list[i - accepted];
            shown->published = &page->comparison->published[i - accepted];
            shown->verdict = page->comparison->run_verdicts[i - accepted];
        }
        TRY(curves_make(&shown->curves, shown->run, CURVE_BEST, error));
    }
    return MUSTER_OK;
}

static bool soak_is_at_fault(const json_t *acceptance)
{
    const json_t *check;
    for (size_t i = 0; (check = json_field_item(acceptance, "checks", i)); i++)
        if (strncmp(json_field_text(check, "id"), "soak", 4) == 0 &&
            page_verdict_of_check(check) > VERDICT_PASS)
            return true;
    return false;
}

/* What shows a fault comes before what passed. */
static void print_sections(const struct report_page *page, enum verdict verdict)
{
    const json_t *links_after = json_object_get(page->acceptance, "links_after");
    const bool links_first = json_field_count(page->links, "findings") > 0;
    const bool burn_first = json_field_count(page->burn, "findings") > 0;
    const bool soaks_first = soak_is_at_fault(page->acceptance);
    /* The parts at fault sum up the other findings, which then only add detail. */
    const bool findings_first =
        verdict > VERDICT_PASS && json_field_count(page->acceptance, "findings") == 0;
    const json_t *document = main_document(page);
    const json_t *inventory = json_object_get(document, "inventory");
    section_parts_print(page);
    section_checks_print(page, true);
    if (findings_first)
        section_findings_print(page);
    section_differences_print(page->out, inventory);
    if (verdict == VERDICT_PASS)
        section_checks_print(page, false);
    if (burn_first)
        section_burn_print(page->out, page->burn);
    if (soaks_first)
        section_soaks_print(page);
    if (links_first)
        section_links_print(page->out, page->links, "links", "Links");
    if (json_field_count(links_after, "findings") > 0)
        section_links_print(page->out, links_after, "links-after", "Links after the load");
    section_sweeps_print(page);
    if (!burn_first)
        section_burn_print(page->out, page->burn);
    if (!soaks_first)
        section_soaks_print(page);
    if (!links_first)
        section_links_print(page->out, page->links, "links", "Links");
    if (!findings_first)
        section_findings_print(page);
    section_counters_print(page->out, json_object_get(document, "counters"));
    section_runs_print(page);
    if (verdict != VERDICT_PASS)
        section_checks_print(page, false);
    section_inventory_print(page->out, inventory);
}

static void print_page(const struct report_page *page, const struct page_verdict *verdict)
{
    page_print_head(page->out, verdict->verdict);
    print_verdict(page, verdict);
    markup_print(page->out, "<main>\n");
    print_sections(page, verdict->verdict);
    page_print_end(page->out);
}

muster_status page_write(FILE *stream, const struct page_content *content, muster_error *error)
{
    struct markup out = {.stream = stream};
    struct report_page page = {&out,
                               content->acceptance,
                               page_content_links(content),
                               page_content_burn(content),
                               content->comparison,
                               NULL,
                               0};
    const struct page_verdict verdict = page_verdict(content);
    const muster_status status = gather_runs(&page, content, error);
    if (status == MUSTER_OK)
        print_page(&page, &verdict);
    for (size_t i = 0; i < page.run_count; i++)
        curves_free(&page.runs[i].curves);
    free(page.runs);
    return status == MUSTER_OK ? markup_finish(&out, error) : status;
}
