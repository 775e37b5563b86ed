/* `muster doctor`: prints what the checks find on this server. */
#include "tools/doctor/doctor.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/parse.h"
#include "common/sizes.h"
#include "tools/command.h"

enum { FLAG_TIMEOUT = 0 };

static const struct {
    const char *text, *json;
} outcomes[OUTCOMES] = {[OUTCOME_OK] = {"ok", "ok"},
                        [OUTCOME_NOT_APPLICABLE] = {"n/a", "not_applicable"},
                        [OUTCOME_UNCHECKED] = {"unchecked", "unchecked"},
                        [OUTCOME_WARNING] = {"WARNING", "warning"},
                        [OUTCOME_FAULT] = {"FAULT", "fault"}};

/* Names and values come from outside, and must not break a line or steer a terminal. */
static void print_plainly(const char *text)
{
    for (; *text; text++)
        putchar(iscntrl((unsigned char)*text) ? '?' : *text);
}

static bool says_the_same(const struct doctor_finding *one, const struct doctor_finding *other)
{
    return one->check == other->check && one->outcome == other->outcome &&
           strcmp(one->evidence, other->evidence) == 0;
}

/* Neighbours that differ only in their subjects share a line. */
static void print_text(const struct doctor_findings *findings)
{
    const struct doctor_finding *end = findings->list + findings->count;
    for (const struct doctor_finding *finding = findings->list; finding < end; finding++) {
        printf("%-10s %-15s ", outcomes[finding->outcome].text, finding->check);
        print_plainly(finding->subject);
        while (finding + 1 < end && says_the_same(finding, finding + 1)) {
            fputs(", ", stdout);
            print_plainly((++finding)->subject);
        }
        fputs(*finding->subject ? ": " : "", stdout);
        print_plainly(finding->evidence);
        if (*finding->fix)
            printf("\n%27s%s: %s", "", finding->outcome == OUTCOME_UNCHECKED ? "to check" : "fix",
                   finding->fix);
        putchar('\n');
    }
    const int *totals = findings->totals;
    printf("\nFaults: %d. Warnings: %d. Unchecked: %d.\n", totals[OUTCOME_FAULT],
           totals[OUTCOME_WARNING], totals[OUTCOME_UNCHECKED]);
}

/* NULL if memory runs out. */
static json_t *as_json(const struct doctor_findings *findings)
{
    char name[HOST_NAME_SIZE];
    json_t *list = json_array();
    for (int i = 0; i < findings->count; i++) {
        const struct doctor_finding *finding = &findings->list[i];
        list = json_appended(
            list,
            json_pack("{s:s, s:s, s:o, s:o, s:o, s:o, s:o}", "check", finding->check, "outcome",
                      outcomes[finding->outcome].json, "subject",
                      json_text_or_null(finding->subject), "evidence", json_text(finding->evidence),
                      "fix", json_text_or_null(finding->fix), "gpu",
                      json_text_or_null(finding->gpu), "nic", json_text_or_null(finding->nic)));
    }
    const int *totals = findings->totals;
    return json_pack("{s:o, s:i, s:i, s:i, s:o}", "host", json_text(host_name(name)), "faults",
                     totals[OUTCOME_FAULT], "warnings", totals[OUTCOME_WARNING], "unchecked",
                     totals[OUTCOME_UNCHECKED], "findings", list);
}

static void print_slow_step(const char *step)
{
    fprintf(stderr, "muster doctor: still %s\n", step);
}

static enum exit_status run(const struct command_line *line)
{
    struct doctor_host host = doctor_this_host();
    struct doctor_findings findings;
    muster_error error;
    double seconds = (double)host.timeout_ns / NS_PER_S;
    muster_status status = MUSTER_OK;
    if (line->values[FLAG_TIMEOUT])
        status = parse_number("--timeout", line->values[FLAG_TIMEOUT], 0.1, 3600, &seconds, &error);
    host.timeout_ns = (uint64_t)(seconds * NS_PER_S);
    host.on_slow_step = print_slow_step;
    if (status == MUSTER_OK)
        status = doctor_run_checks(&host, &findings, &error);
    if (status != MUSTER_OK)
        return command_fail(line, status, &error);

    enum exit_status verdict = findings.totals[OUTCOME_FAULT] ? EXIT_TEST_FAILED : EXIT_PASSED;
    if (line->json)
        verdict = command_print_json(line, as_json(&findings), verdict);
    else
        print_text(&findings);
    free(findings.list);
    return verdict;
}

static const struct command_flag flags[] = {
    [FLAG_TIMEOUT] = {"timeout", "SECONDS", "how long a driver may take over one answer; 60", 'T'},
};

const struct subcommand doctor_command = {
    .name = "doctor",
    .runs_with_bad_settings = true,
    .summary = "Checks this server's GPUs, links, NICs, limits and settings",
    .details =
        "It only reads, and sends nothing. Run it as a job would run: in the same container, with\n"
        "the same limits and variables. Only the check of ACS needs root.\n\n"
        "Exit status: 0 no fault, though there may be warnings and unchecked parts; 1 a fault,\n"
        "which a broken or silent driver is too; 2 bad usage; 3 could not run.\n",
    .flags = flags,
    .flag_count = COUNT_OF(flags),
    .run = run,
};
