/* `muster compare`: whether saved runs are slower than a baseline, or than their fleet. */
#include <string.h>

#include "common/error.h"
#include "common/parse.h"
#include "common/sizes.h"
#include "tools/command.h"
#include "tools/compare/display.h"
#include "tools/runs/naming.h"

enum { FORMAT_VERSION = 1 };
enum { FLAG_TOLERANCE, FLAG_FLEET, FLAG_SIZES, FLAG_COLLECTIVE };

static muster_status read_tolerance(const char *text, double *tolerance, muster_error *error)
{
    char number[32];
    double percent = 0;
    const size_t length = strlen(text);
    snprintf(number, sizeof number, "%.*s", (int)(length - (text[length - 1] == '%')), text);
    if (length >= sizeof number ||
        parse_number("--tolerance", number, 0, 100, &percent, NULL) != MUSTER_OK)
        return parse_refuse("--tolerance", text, "a percentage from 0 to 100, such as 5 or 2.5%",
                            error);
    *tolerance = percent / 100;
    return MUSTER_OK;
}

static muster_status read_files(struct comparison *comparison, muster_error *error)
{
    while (comparison->paths[comparison->file_count])
        comparison->file_count++;
    if (comparison->file_count < (comparison->is_fleet ? 1 : 2))
        return FAIL(error, MUSTER_INVALID,
                    "give a baseline and at least one run, or --fleet and its runs; see --help");
    comparison->file_ends = calloc(comparison->file_count, sizeof *comparison->file_ends);
    if (!comparison->file_ends)
        return FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    for (size_t i = 0; i < comparison->file_count; i++) {
        TRY(saved_runs_read(&comparison->runs, comparison->paths[i], error));
        comparison->file_ends[i] = comparison->runs.count;
    }
    if (comparison->is_fleet && comparison->runs.count < LEAST_FLEET)
        return FAIL(error, MUSTER_INVALID,
                    "--fleet needs %d runs or more to tell which stands out, and has %zu",
                    LEAST_FLEET, comparison->runs.count);
    return MUSTER_OK;
}

static void name_the_unnamed(struct saved_runs *runs, const char *collective)
{
    for (struct saved_run *run = runs->list; run < runs->list + runs->count; run++)
        if (!run->collective[0]) {
            snprintf(run->collective, sizeof run->collective, "%s", collective);
            run->naming.text[0] = '\0';
        }
}

static muster_status compare(struct comparison *comparison, const struct call_line *line,
                             muster_error *error)
{
    const char *tolerance = line->values[FLAG_TOLERANCE];
    const char *collective = line->values[FLAG_COLLECTIVE];
    TRY(read_tolerance(tolerance ? tolerance : "5", &comparison->tolerance, error));
    if (collective && !naming_knows(collective))
        return parse_refuse("--collective", collective, "a collective, such as all_gather", error);
    TRY(read_files(comparison, error));
    if (collective)
        name_the_unnamed(&comparison->runs, collective);
    return comparison_make(comparison, error);
}

static enum exit_status run(const struct call_line *line)
{
    struct comparison comparison = {.paths = line->operands,
                                    .is_fleet = line->values[FLAG_FLEET] != NULL};
    muster_error error;
    const muster_status status = compare(&comparison, line, &error);
    enum exit_status verdict =
        json_object_size(comparison.failures) > 0 ? EXIT_TEST_FAILED : EXIT_PASSED;
    if (status != MUSTER_OK)
        verdict = command_fail(line, status, &error);
    else if (line->json)
        verdict = command_print_json(
            line,
            json_merged(command_json(line, FORMAT_VERSION), display_comparison_json(&comparison)),
            verdict);
    else
        display_comparison(&comparison, line->values[FLAG_SIZES] != NULL);
    comparison_free(&comparison);
    return verdict;
}

static const struct flag flags[] = {
    [FLAG_TOLERANCE] = {"tolerance", "PERCENT", "how much slower a plateau may be; 5", 0},
    [FLAG_FLEET] = {"fleet", NULL, "no baseline: measure each run against the median of all", 0},
    [FLAG_SIZES] = {"sizes", NULL, "also print each size", 0},
    [FLAG_COLLECTIVE] = {"collective", "NAME", "that of logs which leave it open", 0},
};

const struct command_entry compare_command = {
    .name = "compare",
    .operand = "BASELINE RUN...",
    .takes_list = true,
    .summary = "Says whether saved runs are slower than a baseline, or than their fleet",
    .details =
        "Each file is the text, JSON or CSV of a benchmark, a log or JSON of nccl-tests, or an\n"
        "accept.json or its folder. It may have 256 MiB, or 64 MiB if it is JSON.\n\n"
        "  muster compare good.json new.log\n"
        "  muster compare --fleet --tolerance 3% node*.log\n\n"
        "Exit status: 0 passed; 1 a run is slower, failed, did not finish, or does not line up;\n"
        "2 bad usage, or a file that cannot be read; 3 could not finish.\n",
    .flags = flags,
    .flag_count = COUNT_OF(flags),
    .run = run,
};
