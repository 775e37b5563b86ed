/* The findings: of the links, of the doctor, and on the curves that no check has judged. */
#include "tools/fields.h"
#include "tools/report/sections.h"

enum { MOST_UNFOLDED = 24 };

/* One walk serves to count them and to print them. */
struct walk {
    struct markup *out; /* NULL to count */
    enum grade grade;   /* of those that it takes now */
    size_t count;
};

/* Returns whether the caller is to print the rest of the item. */
static bool open_item(struct walk *walk, enum grade grade, const char *word)
{
    if (grade != walk->grade)
        return false;
    walk->count++;
    if (!walk->out)
        return false;
    if (walk->count == MOST_UNFOLDED + 1)
        markup_print(walk->out, "</ul>\n<details><summary>More findings</summary>\n<ul>\n");
    markup_print(walk->out, "<li>");
    badge_print(walk->out, grade, word);
    return true;
}

static void walk_links(struct walk *walk, const json_t *links)
{
    const json_t *finding;
    for (size_t i = 0; (finding = field_item(links, "findings", i)); i++)
        if (open_item(walk, grade_of_link_finding(finding), field_text(finding, "problem")))
            markup_print(walk->out, "<div><b>%s</b><p>%s</p></div></li>\n",
                         field_text(finding, "part"), field_text(finding, "text"));
}

static void walk_doctor(struct walk *walk, const json_t *acceptance)
{
    const json_t *finding;
    for (size_t i = 0; (finding = field_item(acceptance, "doctor", i)); i++) {
        const bool fault = field_is(finding, "outcome", "fault");
        if (!open_item(walk, fault ? GRADE_FAIL : GRADE_INCONCLUSIVE, fault ? "fault" : "warning"))
            continue;
        markup_print(walk->out, "<div><b>%s %s</b> <small>doctor: %s</small><p>%s</p>",
                     field_text(finding, "host"), field_text(finding, "subject"),
                     field_text(finding, "check"), field_text(finding, "evidence"));
        if (*field_text(finding, "fix"))
            markup_print(walk->out, "<p class=\"advice\">%s</p>", field_text(finding, "fix"));
        markup_print(walk->out, "</div></li>\n");
    }
}

static void tell_of_curve(struct walk *walk, const struct curve *curve, const char *word,
                          const muster_error *seen, const muster_error *needed)
{
    if (open_item(walk, GRADE_INCONCLUSIVE, word))
        markup_print(walk->out,
                     "<div><b>%s</b> <small>%s %s %s</small><p>%s</p>"
                     "<p class=\"faint\">Needed: %s</p></div></li>\n",
                     curve->run->source, curve->run->collective, curve->type, curve->op, seen->text,
                     needed->text);
}

static void walk_curves(struct walk *walk, const struct curves *curves)
{
    for (const struct curve *curve = curves->list; curve < curves->list + curves->count; curve++) {
        const struct curve_shape shape = curve_judge(curve);
        if (shape.has_cliff)
            tell_of_curve(walk, curve, "cliff", &shape.cliff_seen, &shape.cliff_needed);
        if (!shape.levels_off)
            tell_of_curve(walk, curve, "no plateau", &shape.plateau_seen, &shape.plateau_needed);
    }
}

static size_t walk_all(const struct page *page, struct markup *out)
{
    struct walk walk = {.out = out};
    for (walk.grade = GRADE_FAIL; walk.grade >= GRADE_INCONCLUSIVE; walk.grade--) {
        walk_links(&walk, page->links);
        walk_doctor(&walk, page->acceptance);
        for (size_t i = 0; i < page->run_count; i++)
            if (!page->runs[i].judged)
                walk_curves(&walk, &page->runs[i].curves);
    }
    return walk.count;
}

size_t remarks_count(const struct page *page)
{
    return walk_all(page, NULL);
}

void remarks_print(const struct page *page)
{
    if (remarks_count(page) == 0)
        return;
    markup_print(page->out, "<section id=\"findings\">\n<h2>Findings</h2>\n<ul>\n");
    if (walk_all(page, page->out) > MOST_UNFOLDED)
        markup_print(page->out, "</ul>\n</details>\n</section>\n");
    else
        markup_print(page->out, "</ul>\n</section>\n");
}
