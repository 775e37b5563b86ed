/* An acceptance as JUnit's XML, whose suite fails exactly when the verdict is not PASS. */
#include <math.h>

#include "tools/json_fields.h"
#include "tools/report/markup.h"
#include "tools/report/page.h"

/* JUnit has no element for a warning, so that counts as skipped: visible, but no failure. */
static enum verdict counted_as(const json_t *check)
{
    const enum verdict verdict = page_verdict_of_check(check);
    return verdict == VERDICT_PASS || check_is_required(check) ? verdict : VERDICT_SKIPPED;
}

static void print_details(struct markup *out, const json_t *check)
{
    static const char *const keys[] = {"measured", "needed", "source", "advice", NULL};
    for (const char *const *key = keys; *key; key++)
        if (*json_field_text(check, *key))
            markup_print(out, "%s: %s\n", *key, json_field_text(check, *key));
}

static void print_case(struct markup *out, const json_t *check)
{
    const char *subject = json_field_text(check, "subject");
    const enum verdict verdict = counted_as(check);
    markup_print(out, "    <testcase classname=\"muster.accept.%s\" name=\"%s%s%s\">\n",
                 check_is_required(check) ? "required" : "advisory", json_field_text(check, "id"),
                 *subject ? " " : "", subject);
    markup_print(out, "      <%s", junit_elements[verdict]);
    if (verdict != VERDICT_PASS)
        markup_print(out, " message=\"%s: %s\"",
                     check_is_warning(check) ? "warning"
                                             : verdict_names[page_verdict_of_check(check)],
                     json_field_text(check, "measured"));
    markup_print(out, ">");
    print_details(out, check);
    markup_print(out, "</%s>\n    </testcase>\n", junit_elements[verdict]);
}

static void print_totals(struct markup *out, const char *name, const size_t *counts, double seconds)
{
    markup_print(out, "name=\"%s\" tests=\"%zu\" failures=\"%zu\" errors=\"%zu\" time=\"%.3f\"",
                 name,
                 counts[VERDICT_SKIPPED] + counts[VERDICT_PASS] + counts[VERDICT_INCONCLUSIVE] +
                     counts[VERDICT_FAIL],
                 counts[VERDICT_FAIL], counts[VERDICT_INCONCLUSIVE], fmax(seconds, 0));
}

void junit_open(struct markup *out, const char *name, const size_t *counts, double seconds)
{
    markup_print(out, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites ");
    print_totals(out, name, counts, seconds);
    markup_print(out, ">\n  <testsuite ");
    print_totals(out, name, counts, seconds);
    markup_print(out, " skipped=\"%zu\">\n", counts[VERDICT_SKIPPED]);
}

muster_status junit_close(struct markup *out, enum verdict verdict, const char *summary,
                          muster_error *error)
{
    markup_print(out, "    <system-out>%s: %s</system-out>\n  </testsuite>\n</testsuites>\n",
                 verdict_names[verdict], summary);
    return markup_finish(out, error);
}

muster_status junit_write(FILE *stream, const json_t *acceptance, muster_error *error)
{
    struct markup out = {.stream = stream};
    size_t counts[VERDICTS] = {0};
    const json_t *check;
    for (size_t i = 0; (check = json_field_item(acceptance, "checks", i)); i++)
        counts[counted_as(check)]++;
    const enum verdict verdict = page_verdict_of_acceptance(acceptance);
    const bool unexplained =
        verdict != VERDICT_PASS && counts[VERDICT_FAIL] + counts[VERDICT_INCONCLUSIVE] == 0;
    counts[verdict] += unexplained;

    junit_open(&out, "muster accept", counts, json_field_number(acceptance, "seconds"));
    for (size_t i = 0; (check = json_field_item(acceptance, "checks", i)); i++)
        print_case(&out, check);
    if (unexplained)
        markup_print(&out,
                     "    <testcase classname=\"muster.accept.required\" name=\"verdict\">\n"
                     "      <%s message=\"%s: %s\"/>\n    </testcase>\n",
                     junit_elements[verdict], verdict_names[verdict],
                     json_field_text(acceptance, "summary"));
    return junit_close(&out, verdict, json_field_text(acceptance, "summary"), error);
}
