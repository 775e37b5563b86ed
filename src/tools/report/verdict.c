/* What the content of a page comes to. What cannot be understood never passes. */
#include "tools/report/verdict.h"

#include "common/format.h"
#include "tools/fields.h"

const char *grade_name(enum grade grade)
{
    static const char *const names[] = {"SKIPPED", "PASS", "INCONCLUSIVE", "FAIL"};
    return names[grade];
}

enum grade grade_of_check(const json_t *check)
{
    return field_is(check, "outcome", "pass")      ? GRADE_PASS
           : field_is(check, "outcome", "fail")    ? GRADE_FAIL
           : field_is(check, "outcome", "skipped") ? GRADE_SKIPPED
                                                   : GRADE_INCONCLUSIVE;
}

bool check_is_required(const json_t *check)
{
    return !json_is_false(json_object_get(check, "required"));
}

static enum grade worse(enum grade one, enum grade other)
{
    return one > other ? one : other;
}

enum grade grade_of_acceptance(const json_t *acceptance)
{
    if (!field_is(acceptance, "verdict", "PASS"))
        return field_is(acceptance, "verdict", "FAIL") ? GRADE_FAIL : GRADE_INCONCLUSIVE;
    enum grade grade = field_count(acceptance, "checks") ? GRADE_PASS : GRADE_INCONCLUSIVE;
    const json_t *check;
    for (size_t i = 0; (check = field_item(acceptance, "checks", i)); i++)
        if (check_is_required(check))
            grade = worse(grade, grade_of_check(check));
    return grade;
}

enum grade grade_of_link_finding(const json_t *finding)
{
    return field_is(finding, "problem", "unmeasured") ? GRADE_INCONCLUSIVE : GRADE_FAIL;
}

enum grade grade_of_run(const struct saved_run *run)
{
    return run->end == ENDED_FAILED                        ? GRADE_FAIL
           : run->end == ENDED_WELL && !run->lacks_verdict ? GRADE_PASS
                                                           : GRADE_INCONCLUSIVE;
}

static const json_t *accepted_links(const struct page_content *content)
{
    const json_t *links = json_object_get(content->acceptance, "links");
    return json_is_object(links) ? links : NULL;
}

const json_t *content_links(const struct page_content *content)
{
    return json_is_object(content->links) ? content->links : accepted_links(content);
}

static size_t count_of(const struct saved_runs *runs)
{
    return runs ? runs->count : 0;
}

const struct saved_run *content_run(const struct page_content *content, size_t index)
{
    if (index < count_of(content->runs))
        return &content->runs->list[index];
    index -= count_of(content->runs);
    return index < count_of(content->other_runs) ? &content->other_runs->list[index] : NULL;
}

__attribute__((format(printf, 3, 4))) static void add(struct page_verdict *verdict,
                                                      enum grade grade, const char *format, ...)
{
    char sentence[160];
    FORMAT_INTO(sentence, format);
    const size_t used = strlen(verdict->reason.text);
    snprintf(verdict->reason.text + used, sizeof verdict->reason.text - used, "%s%s",
             used ? " " : "", sentence);
    verdict->grade = worse(verdict->grade, grade);
}

static void judge_runs(struct page_verdict *verdict, const struct page_content *content)
{
    const char *other = content->acceptance ? "other " : "";
    size_t counts[GRADE_FAIL + 1] = {0}, all = 0;
    bool unsaid = false;
    const struct saved_run *run;
    for (size_t i = *other ? count_of(content->runs) : 0; (run = content_run(content, i)); i++) {
        counts[grade_of_run(run)]++;
        unsaid |= run->lacks_verdict;
        all++;
    }
    const char *const ends[] = {[GRADE_PASS] = "passed",
                                [GRADE_INCONCLUSIVE] =
                                    unsaid ? "may not have finished" : "did not finish",
                                [GRADE_FAIL] = "failed"};
    for (enum grade grade = GRADE_FAIL; grade >= GRADE_PASS; grade--) {
        if (counts[grade] == 1 && all == 1)
            add(verdict, grade, "The %srun %s.", other, ends[grade]);
        else if (counts[grade] > 0)
            add(verdict, grade, "%zu of %zu %sruns %s.", counts[grade], all, other, ends[grade]);
    }
}

static void judge_links(struct page_verdict *verdict, const json_t *links)
{
    const size_t findings = field_count(links, "findings");
    enum grade grade = GRADE_PASS;
    for (size_t i = 0; i < findings; i++)
        grade = worse(grade, grade_of_link_finding(field_item(links, "findings", i)));
    if (findings > 0)
        add(verdict, grade, "The links have %zu finding%s.", findings, findings == 1 ? "" : "s");
    else if (field_count(links, "links") > 0 && json_is_array(json_object_get(links, "findings")))
        add(verdict, GRADE_PASS, "No link is slow, dead or wrong.");
    else
        add(verdict, GRADE_INCONCLUSIVE, "No link was judged.");
}

struct page_verdict page_verdict(const struct page_content *content)
{
    struct page_verdict verdict = {GRADE_SKIPPED, {""}};
    if (content->acceptance) {
        verdict.grade = grade_of_acceptance(content->acceptance);
        if (!field_is(content->acceptance, "verdict", grade_name(verdict.grade)))
            add(&verdict, verdict.grade, "The file gives no verdict that its checks bear out.");
    }
    judge_runs(&verdict, content);
    if (content_links(content) && !accepted_links(content))
        judge_links(&verdict, content_links(content));
    if (verdict.grade == GRADE_SKIPPED)
        add(&verdict, GRADE_INCONCLUSIVE, "There is nothing to judge.");
    return verdict;
}
