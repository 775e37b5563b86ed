/* `muster compare`: whether saved runs are slower than a baseline, or than their fleet. */
#include "common/error.h"
#include "common/parse.h"
#include "common/sizes.h"
#include "tools/command.h"
#include "tools/compare/print.h"
#include "tools/compare/run_files.h"
#include "tools/readers/collective_name.h"

enum { FLAG_TOLERANCE, FLAG_FLEET, FLAG_SIZES, FLAG_COLLECTIVE, FLAG_ALLOW_MISSING };

static muster_status read_files(struct run_files *files, char *const *paths, bool is_fleet,
                                muster_error *error)
{
    if (!paths[0] || (!paths[1] && !is_fleet))
        return FAIL(error, MUSTER_INVALID,
                    "give a baseline and at least one run, or --fleet and its runs; see --help");
    for (; *paths; paths++) {
        muster_error cause;
        const muster_status status = saved_runs_read(&files->runs, *paths, &cause);
        TRY(run_files_add(files, *paths, status, &cause, error));
    }
    TRY(run_files_check(files, is_fleet, error));
    if (is_fleet && files->runs.count + files->unreadable_count < MIN_FLEET)
        return FAIL(error, MUSTER_INVALID,
                    "--fleet needs %d runs or more to tell which stands out, and has %zu",
                    MIN_FLEET, files->runs.count);
    return MUSTER_OK;
}

static muster_status compare(struct comparison *comparison, struct run_files *files,
                             const struct command_line *line, muster_error *error)
{
    const char *collective = line->values[FLAG_COLLECTIVE];
    const bool is_fleet = line->values[FLAG_FLEET] != NULL;
    const bool allows_missing = line->values[FLAG_ALLOW_MISSING] != NULL;
    double tolerance = REGRESSION_DEFAULT_TOLERANCE;
    if (line->values[FLAG_TOLERANCE])
        TRY(parse_percent("--tolerance", line->values[FLAG_TOLERANCE], 0, 100, &tolerance, error));
    TRY(collective_name_check("--collective", collective, error));
    TRY(read_files(files, line->operands, is_fleet, error));
    collective_name_set_default(&files->runs, collective);
    const struct comparison_request request = {&files->runs,
                                               files->inputs,
                                               files->count,
                                               is_fleet,
                                               .allows_missing = allows_missing,
                                               .tolerance = tolerance};
    return comparison_make(comparison, &request, error);
}

static enum exit_status run(const struct command_line *line)
{
    struct run_files files = {0};
    struct comparison comparison = {0};
    muster_error error;
    muster_status status = compare(&comparison, &files, line, &error);
    if (status == MUSTER_OK && !line->json)
        status = comparison_print(&comparison, line->values[FLAG_SIZES] != NULL, &error);
    enum exit_status verdict = verdict_exit_status(comparison.verdict);
    if (status != MUSTER_OK)
        verdict = command_fail(line, status, &error);
    else if (line->json)
        verdict = command_print_json(line, comparison_json(&comparison), verdict);
    comparison_free(&comparison);
    run_files_free(&files);
    return verdict;
}

static const struct command_flag flags[] = {
    [FLAG_TOLERANCE] = {"tolerance", "PERCENT", "how much slower a plateau may be; 5", 0},
    [FLAG_FLEET] = {"fleet", NULL, "no baseline: measure each run against those like it", 0},
    [FLAG_SIZES] = {"sizes", NULL, "also print each size", 0},
    [FLAG_COLLECTIVE] = {"collective", "NAME", "that of logs which leave it open", 0},
    [FLAG_ALLOW_MISSING] = {"allow-missing", NULL, "a file may lack curves that its reference has",
                            0},
};

const struct subcommand compare_command = {
    .name = "compare",
    .operand = "BASELINE RUN...",
    .takes_many_operands = true,
    .summary = "Says whether saved runs are slower than a baseline, or than their fleet",
    .details =
        "Each file is the text, JSON or CSV of a benchmark, a log or JSON of nccl-tests, or an\n"
        "accept.json or its folder. It may have 256 MiB.\n\n"
        "  muster compare good.json new.log\n"
        "  muster compare --fleet --tolerance 3% node*.log\n\n"
        "Exit status: 0 PASS; 1 FAIL: a run is slower, failed, did not finish, has fewer ranks or\n"
        "lacks a curve; 2 bad usage or input; 3 INCONCLUSIVE: something could not be compared.\n",
    .flags = flags,
    .flag_count = COUNT_OF(flags),
    .run = run,
};
