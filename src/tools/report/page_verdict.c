/* The verdict at the top of the page. A document that cannot be understood never passes. */
#include "common/error.h"
#include "common/format.h"
#include "tools/json_fields.h"
#include "tools/report/page.h"

enum { KNOWN_VERSION = 1 };

muster_status page_check_version(const json_t *document, muster_error *error)
{
    const char *format = json_field_text(document, "format");
    if (!json_is_number(json_object_get(document, "version")))
        return FAIL(error, MUSTER_INVALID, "its %s document has no version", format);
    if (json_field_number(document, "version") != KNOWN_VERSION)
        return FAIL(error, MUSTER_INVALID,
                    "it has version %g of %s, and this Muster reads only version %d",
                    json_field_number(document, "version"), format, KNOWN_VERSION);
    return MUSTER_OK;
}

enum verdict page_verdict_of_check(const json_t *check)
{
    for (enum verdict verdict = 0; verdict < VERDICTS; verdict++)
        if (json_field_is(check, "outcome", verdict_keys[verdict]))
            return verdict;
    return VERDICT_INCONCLUSIVE;
}

enum verdict page_verdict_of_part(const json_t *finding)
{
    return verdict_worse(page_verdict_of_check(finding), VERDICT_INCONCLUSIVE);
}

bool check_is_required(const json_t *check)
{
    return !json_is_false(json_object_get(check, "required"));
}

bool check_is_warning(const json_t *check)
{
    return !check_is_required(check) && page_verdict_of_check(check) > VERDICT_PASS;
}

enum verdict page_verdict_of_acceptance(const json_t *acceptance)
{
    if (!json_field_is(acceptance, "verdict", "PASS"))
        return json_field_is(acceptance, "verdict", "FAIL") ? VERDICT_FAIL : VERDICT_INCONCLUSIVE;
    enum verdict verdict =
        json_field_count(acceptance, "checks") ? VERDICT_PASS : VERDICT_INCONCLUSIVE;
    const json_t *check;
    for (size_t i = 0; (check = json_field_item(acceptance, "checks", i)); i++)
        if (check_is_required(check))
            verdict = verdict_worse(verdict, page_verdict_of_check(check));
    for (size_t i = 0; i < json_field_count(acceptance, "findings"); i++)
        verdict = verdict_worse(verdict,
                                page_verdict_of_part(json_field_item(acceptance, "findings", i)));
    return verdict;
}

enum verdict page_verdict_of_link_finding(const json_t *finding)
{
    return json_field_is(finding, "problem", "unmeasured") ? VERDICT_INCONCLUSIVE : VERDICT_FAIL;
}

enum verdict page_verdict_of_burn_finding(const json_t *finding)
{
    return json_field_is(finding, "outcome", "warning") ? VERDICT_PASS
                                                        : page_verdict_of_part(finding);
}

static const json_t *accepted(const struct page_content *content, const char *key)
{
    const json_t *document = json_object_get(content->acceptance, key);
    return json_is_object(document) ? document : NULL;
}

const json_t *page_content_burn(const struct page_content *content)
{
    return json_is_object(content->burn) ? content->burn : accepted(content, "burn");
}

const json_t *page_content_links(const struct page_content *content)
{
    return json_is_object(content->links) ? content->links : accepted(content, "links");
}

__attribute__((format(printf, 3, 4))) static void
add_sentence(struct page_verdict *page, enum verdict verdict, const char *format, ...)
{
    char sentence[sizeof page->reason.text];
    FORMAT_INTO(sentence, format);
    page->reason = phrase("%s%s%s", page->reason.text, *page->reason.text ? " " : "", sentence);
    page->verdict = verdict_worse(page->verdict, verdict);
}

/* A file that gave no run counts as a run that failed. */
static void add_runs_verdict(struct page_verdict *page, const struct comparison *comparison,
                             const char *other)
{
    const struct comparison_request *request = &comparison->request;
    size_t counts[VERDICTS] = {0};
    for (size_t i = 0; i < request->runs->count; i++)
        counts[comparison->run_verdicts[i]]++;
    for (size_t i = 0; i < request->input_count; i++)
        counts[VERDICT_FAIL] += request->inputs[i].unreadable.text[0] != '\0';
    const size_t all = counts[VERDICT_PASS] + counts[VERDICT_INCONCLUSIVE] + counts[VERDICT_FAIL];
    for (enum verdict verdict = VERDICT_FAIL; verdict >= VERDICT_PASS; verdict--) {
        const char *end = verdict == VERDICT_FAIL   ? "failed"
                          : verdict == VERDICT_PASS ? "passed"
                          : counts[verdict] == 1    ? "is inconclusive"
                                                    : "are inconclusive";
        if (counts[verdict] == 1 && all == 1)
            add_sentence(page, verdict, "The %srun %s.", other, end);
        else if (counts[verdict] > 0)
            add_sentence(page, verdict, "%zu of %zu %sruns %s.", counts[verdict], all, other, end);
    }
}

static void add_links_verdict(struct page_verdict *page, const json_t *links)
{
    const size_t findings = json_field_count(links, "findings");
    enum verdict verdict = VERDICT_PASS;
    for (size_t i = 0; i < findings; i++)
        verdict = verdict_worse(
            verdict, page_verdict_of_link_finding(json_field_item(links, "findings", i)));
    if (findings > 0)
        add_sentence(page, verdict, "The links have %zu finding%s.", findings,
                     findings == 1 ? "" : "s");
    else if (json_field_count(links, "links") > 0 &&
             json_is_array(json_object_get(links, "findings")))
        add_sentence(page, VERDICT_PASS, "No link is slow, dead or wrong.");
    else
        add_sentence(page, VERDICT_INCONCLUSIVE, "No link was judged.");
}

static void add_burn_verdict(struct page_verdict *page, const json_t *burn)
{
    enum verdict verdict =
        json_field_is(burn, "verdict", "FAIL") ? VERDICT_FAIL
        : json_field_is(burn, "verdict", "PASS") && json_field_count(burn, "ranks")
            ? VERDICT_PASS
            : VERDICT_INCONCLUSIVE;
    for (size_t i = 0; i < json_field_count(burn, "findings"); i++)
        verdict = verdict_worse(verdict,
                                page_verdict_of_burn_finding(json_field_item(burn, "findings", i)));
    add_sentence(page, verdict, "The burn %s.",
                 verdict == VERDICT_FAIL   ? "failed"
                 : verdict == VERDICT_PASS ? "passed"
                                           : "is inconclusive");
}

struct page_verdict page_verdict(const struct page_content *content)
{
    struct page_verdict page = {VERDICT_SKIPPED, {""}};
    if (content->acceptance) {
        page.verdict = page_verdict_of_acceptance(content->acceptance);
        if (!json_field_is(content->acceptance, "verdict", verdict_names[page.verdict]))
            add_sentence(&page, page.verdict,
                         "The file gives no verdict that its checks bear out.");
    }
    if (content->comparison)
        add_runs_verdict(&page, content->comparison, content->acceptance ? "other " : "");
    if (page_content_links(content) && !accepted(content, "links"))
        add_links_verdict(&page, page_content_links(content));
    if (page_content_burn(content) && !accepted(content, "burn"))
        add_burn_verdict(&page, page_content_burn(content));
    if (page.verdict == VERDICT_SKIPPED)
        add_sentence(&page, VERDICT_INCONCLUSIVE, "There is nothing to judge.");
    return page;
}
