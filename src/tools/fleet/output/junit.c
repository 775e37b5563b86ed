/* A fleet as JUnit's XML: a case for each host, and one for each finding about no single host. */
#include "tools/fleet/output/output.h"
#include "tools/json_fields.h"
#include "tools/report/markup.h"
#include "tools/report/page.h"

static void print_finding(struct markup *out, const json_t *finding, bool is_of_host)
{
    const char *source = json_field_text(finding, "source");
    markup_print(out, "%s: %s %s%s%s%s\n", json_field_text(finding, "outcome"),
                 fleet_finding_text(finding, is_of_host).text, json_field_text(finding, "advice"),
                 *source ? " (" : "", source, *source ? ")" : "");
}

static void open_case(struct markup *out, const char *kind, const char *name, enum verdict verdict,
                      const json_t *worst)
{
    markup_print(out, "    <testcase classname=\"muster.fleet.%s\" name=\"%s\">\n      <%s", kind,
                 name, junit_elements[verdict]);
    if (verdict != VERDICT_PASS)
        markup_print(out, " message=\"%s: %s\"", verdict_names[verdict],
                     fleet_finding_text(worst, true).text);
    markup_print(out, ">");
}

static void print_cases(struct markup *out, const json_t *fleet)
{
    const json_t *host, *finding;
    for (size_t i = 0; (host = json_field_item(fleet, "hosts", i)); i++) {
        const enum verdict verdict = fleet_verdict_of(host);
        open_case(out, "hosts", json_field_text(host, "host"), verdict,
                  json_field_item(host, "findings", 0));
        for (size_t at = 0; (finding = json_field_item(host, "findings", at)); at++)
            print_finding(out, finding, true);
        markup_print(out, "</%s>\n    </testcase>\n", junit_elements[verdict]);
    }
    for (size_t i = 0; (finding = json_field_item(fleet, "findings", i)); i++) {
        const enum verdict verdict = fleet_finding_verdict(finding);
        if (verdict == VERDICT_PASS)
            continue;
        const char *part = json_field_text(finding, "part");
        open_case(out, "findings",
                  phrase("%zu %s", i + 1, *part ? part : json_field_text(finding, "source")).text,
                  verdict, finding);
        print_finding(out, finding, false);
        markup_print(out, "</%s>\n    </testcase>\n", junit_elements[verdict]);
    }
}

muster_status fleet_junit_write(FILE *stream, const json_t *fleet, muster_error *error)
{
    struct markup out = {.stream = stream};
    size_t counts[VERDICTS] = {0};
    const json_t *entry;
    for (size_t i = 0; (entry = json_field_item(fleet, "hosts", i)); i++)
        counts[fleet_verdict_of(entry)]++;
    for (size_t i = 0; (entry = json_field_item(fleet, "findings", i)); i++)
        counts[fleet_finding_verdict(entry)] += fleet_finding_verdict(entry) > VERDICT_PASS;
    junit_open(&out, "muster fleet", counts, 0);
    print_cases(&out, fleet);
    return junit_close(&out, fleet_verdict_of(fleet), json_field_text(fleet, "summary"), error);
}
