/* The sections of findings: the faulty parts, and what each command has found. */
#include "tools/json_fields.h"
#include "tools/report/sections.h"

enum { MAX_UNFOLDED = 24, MAX_OPEN_EVIDENCE = 2, MAX_SOURCES = 8 };

/* The same code counts findings and prints them. A finding with VERDICT_PASS is a warning. */
struct finding_list {
    struct markup *out;   /* NULL to count */
    enum verdict verdict; /* of the findings that it takes now */
    size_t count;
};

/* Returns whether the caller is to print the rest of the item. */
static bool open_item(struct finding_list *list, enum verdict verdict)
{
    if (verdict != list->verdict)
        return false;
    list->count++;
    if (!list->out)
        return false;
    if (list->count == MAX_UNFOLDED + 1)
        markup_print(list->out, "</ul>\n<details><summary>More findings</summary>\n<ul>\n");
    markup_print(list->out, "<li>");
    if (verdict == VERDICT_PASS)
        page_print_warning_badge(list->out);
    else
        page_print_badge(list->out, verdict);
    markup_print(list->out, "<div>");
    return true;
}

static void print_text(struct markup *out, const char *text, const char *advice)
{
    markup_print(out, "<p>%s</p>", text);
    if (*advice)
        markup_print(out, "<p class=\"advice\">%s</p>", advice);
}

static void close_item(struct markup *out, const char *text, const char *advice)
{
    print_text(out, text, advice);
    markup_print(out, "</div></li>\n");
}

static void close_list(struct markup *out, size_t count)
{
    markup_print(out, "</ul>\n");
    if (count > MAX_UNFOLDED)
        markup_print(out, "</details>\n");
    markup_print(out, "</section>\n");
}

/* An acceptance shows the evidence once, with its parts at fault. */
static void close_with_evidence(const struct finding_list *list, const json_t *finding,
                                bool has_evidence)
{
    print_text(list->out, json_field_text(finding, "text"), json_field_text(finding, "advice"));
    if (has_evidence)
        section_print_evidence(list->out, finding, list->count <= MAX_OPEN_EVIDENCE);
    markup_print(list->out, "</div></li>\n");
}

static void print_part(struct markup *out, const json_t *finding, const char *kind,
                       const char *when)
{
    markup_print(out, "<b>%s</b> <small>%s%s%s</small>", json_field_text(finding, "part"), kind,
                 when, json_is_true(json_object_get(finding, "in_doubt")) ? ", in doubt" : "");
}

void section_parts_print(const struct report_page *page)
{
    if (json_field_count(page->acceptance, "findings") == 0)
        return;
    markup_print(page->out, "<section id=\"parts\" class=\"findings\">\n<h2>Parts at fault</h2>\n"
                            "<ul>\n");
    struct finding_list list = {.out = page->out};
    const json_t *finding;
    for (list.verdict = VERDICT_FAIL; list.verdict > VERDICT_PASS; list.verdict--)
        for (size_t i = 0; (finding = json_field_item(page->acceptance, "findings", i)); i++) {
            if (!open_item(&list, page_verdict_of_part(finding)))
                continue;
            print_part(page->out, finding, json_field_text(finding, "blame"), "");
            close_with_evidence(&list, finding, true);
        }
    close_list(page->out, list.count);
}

static enum verdict at_most(enum verdict verdict, enum verdict limit)
{
    return verdict < limit ? verdict : limit;
}

static void list_links(struct finding_list *list, const json_t *links, enum verdict limit,
                       const char *when, bool has_evidence)
{
    const json_t *finding;
    for (size_t i = 0; (finding = json_field_item(links, "findings", i)); i++) {
        if (!open_item(list, at_most(page_verdict_of_link_finding(finding), limit)))
            continue;
        print_part(list->out, finding, json_field_text(finding, "problem"), when);
        close_with_evidence(list, finding, has_evidence);
    }
}

static void list_burn(struct finding_list *list, const json_t *burn, enum verdict limit,
                      bool has_evidence)
{
    const json_t *finding;
    for (size_t i = 0; (finding = json_field_item(burn, "findings", i)); i++) {
        if (!open_item(list, at_most(page_verdict_of_burn_finding(finding), limit)))
            continue;
        const char *host = json_string_value(json_field_item(finding, "hosts", 0));
        markup_print(list->out, "<b>%s %s</b> <small>burn: %s</small>", host ? host : "The job",
                     json_field_text(finding, "bus"), json_field_text(finding, "problem"));
        close_with_evidence(list, finding, has_evidence);
    }
}

static void list_doctor(struct finding_list *list, const json_t *acceptance, enum verdict limit)
{
    const json_t *finding;
    for (size_t i = 0; (finding = json_field_item(acceptance, "doctor", i)); i++) {
        if (!open_item(list, json_field_is(finding, "outcome", "fault") ? limit : VERDICT_PASS))
            continue;
        markup_print(list->out, "<b>%s %s</b> <small>doctor: %s</small>",
                     json_field_text(finding, "host"), json_field_text(finding, "subject"),
                     json_field_text(finding, "check"));
        close_item(list->out, json_field_text(finding, "evidence"),
                   json_field_text(finding, "fix"));
    }
}

static void list_comparison(struct finding_list *list, const struct report_page *page)
{
    const char *text, *source;
    json_t *findings = comparison_findings_by_text(page->comparison, list->verdict), *sources,
           *nothing;
    page->out->out_of_memory |= !findings;
    json_object_foreach(findings, text, sources)
    {
        if (!open_item(list, list->verdict))
            continue;
        size_t named = 0;
        json_object_foreach(sources, source, nothing)
        {
            if (named < MAX_SOURCES || list->verdict == VERDICT_FAIL)
                markup_print(list->out, "%s<b>%s</b>", named++ > 0 ? ", " : "", source);
        }
        if (named < json_object_size(sources))
            markup_print(list->out, " and %zu more", json_object_size(sources) - named);
        close_item(list->out, text, "");
    }
    json_decref(findings);
}

static void list_cliffs(struct finding_list *list, const struct comparison *comparison)
{
    for (size_t i = 0; i < comparison->curve_count; i++) {
        const struct compared_curve *compared = &comparison->curves[i];
        if (!compared->shape.has_cliff || !open_item(list, VERDICT_PASS))
            continue;
        markup_print(list->out, "<b>%s</b> <small>%s, cliff</small>", compared->curve->run->source,
                     compared->kind.text);
        close_item(list->out, curve_shape_cliff_text(&compared->shape).text, "");
    }
}

static size_t list_all(const struct report_page *page, struct markup *out)
{
    /* A finding that an acceptance has judged is never shown as worse than its verdict. */
    const enum verdict limit = page_verdict_of_acceptance(page->acceptance);
    const bool links_are_judged = page->links == json_object_get(page->acceptance, "links");
    const bool burn_is_judged = page->burn == json_object_get(page->acceptance, "burn");
    struct finding_list list = {.out = out};
    for (list.verdict = VERDICT_FAIL; list.verdict >= VERDICT_PASS; list.verdict--) {
        list_links(&list, page->links, links_are_judged ? limit : VERDICT_FAIL, "",
                   !links_are_judged);
        list_links(&list, json_object_get(page->acceptance, "links_after"), limit,
                   " after the load", false);
        list_burn(&list, page->burn, burn_is_judged ? limit : VERDICT_FAIL, !burn_is_judged);
        list_doctor(&list, page->acceptance, limit);
        if (page->comparison) {
            list_comparison(&list, page);
            list_cliffs(&list, page->comparison);
        }
    }
    return list.count;
}

size_t section_findings_count(const struct report_page *page)
{
    return list_all(page, NULL);
}

void section_findings_print(const struct report_page *page)
{
    if (section_findings_count(page) == 0)
        return;
    markup_print(page->out,
                 "<section id=\"findings\" class=\"findings\">\n<h2>Findings</h2>\n<ul>\n");
    close_list(page->out, list_all(page, page->out));
}
