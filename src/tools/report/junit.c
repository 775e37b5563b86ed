/* An acceptance as JUnit's XML, whose suite fails exactly when the verdict is not PASS. */
#include <math.h>

#include "tools/fields.h"
#include "tools/report/markup.h"
#include "tools/report/verdict.h"

/* An advisory check that did not pass counts as skipped: visible, but no failure. */
static enum grade counted_as(const json_t *check)
{
    const enum grade grade = grade_of_check(check);
    return grade == GRADE_PASS || check_is_required(check) ? grade : GRADE_SKIPPED;
}

static const char *element_for(enum grade grade)
{
    return grade == GRADE_FAIL ? "failure" : grade == GRADE_INCONCLUSIVE ? "error" : "skipped";
}

static void print_evidence(struct markup *out, const json_t *check)
{
    static const char *const keys[] = {"measured", "needed", "source", "advice", NULL};
    for (const char *const *key = keys; *key; key++)
        if (*field_text(check, *key))
            markup_print(out, "%s: %s\n", *key, field_text(check, *key));
}

static void print_case(struct markup *out, const json_t *check)
{
    const char *subject = field_text(check, "subject");
    const enum grade grade = counted_as(check);
    markup_print(out, "    <testcase classname=\"muster.accept.%s\" name=\"%s%s%s\">\n",
                 check_is_required(check) ? "required" : "advisory", field_text(check, "id"),
                 *subject ? " " : "", subject);
    const char *element = grade == GRADE_PASS ? "system-out" : element_for(grade);
    markup_print(out, "      <%s", element);
    if (grade != GRADE_PASS)
        markup_print(out, " message=\"%s%s: %s\"", check_is_required(check) ? "" : "advisory ",
                     grade_name(grade_of_check(check)), field_text(check, "measured"));
    markup_print(out, ">");
    print_evidence(out, check);
    markup_print(out, "</%s>\n    </testcase>\n", element);
}

static void print_totals(struct markup *out, const size_t *counts, const json_t *acceptance)
{
    markup_print(
        out, "name=\"muster accept\" tests=\"%zu\" failures=\"%zu\" errors=\"%zu\" time=\"%.3f\"",
        counts[GRADE_SKIPPED] + counts[GRADE_PASS] + counts[GRADE_INCONCLUSIVE] +
            counts[GRADE_FAIL],
        counts[GRADE_FAIL], counts[GRADE_INCONCLUSIVE],
        fmax(field_number(acceptance, "seconds"), 0));
}

muster_status junit_write(FILE *stream, const json_t *acceptance, muster_error *error)
{
    struct markup out = {.stream = stream};
    size_t counts[GRADE_FAIL + 1] = {0};
    const json_t *check;
    for (size_t i = 0; (check = field_item(acceptance, "checks", i)); i++)
        counts[counted_as(check)]++;
    const enum grade verdict = grade_of_acceptance(acceptance);
    const bool unexplained =
        verdict != GRADE_PASS && counts[GRADE_FAIL] + counts[GRADE_INCONCLUSIVE] == 0;
    counts[verdict] += unexplained;

    markup_print(&out, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites ");
    print_totals(&out, counts, acceptance);
    markup_print(&out, ">\n  <testsuite ");
    print_totals(&out, counts, acceptance);
    markup_print(&out, " skipped=\"%zu\">\n", counts[GRADE_SKIPPED]);
    for (size_t i = 0; (check = field_item(acceptance, "checks", i)); i++)
        print_case(&out, check);
    if (unexplained)
        markup_print(&out,
                     "    <testcase classname=\"muster.accept.required\" name=\"verdict\">\n"
                     "      <%s message=\"%s: %s\"/>\n    </testcase>\n",
                     element_for(verdict), grade_name(verdict), field_text(acceptance, "summary"));
    markup_print(&out, "    <system-out>%s: %s</system-out>\n  </testsuite>\n</testsuites>\n",
                 grade_name(verdict), field_text(acceptance, "summary"));
    return markup_finish(&out, error);
}
