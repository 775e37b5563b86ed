/* `muster analyze`: the diagnosis, the stragglers and the timeline of a job, from its files. */
#include <stdio.h>

#include "common/error.h"
#include "common/record/record_file.h"
#include "tools/analyze/findings.h"
#include "tools/command.h"
#include "tools/judge/verdict.h"

enum { FORMAT_VERSION = 1, MOST_LISTED = 8 };
enum { FLAG_JOB, FLAG_TRACE };

struct analysis {
    const struct command_line *line;
    struct shelf shelf;
    struct chrome_trace *timeline;
    struct dossier dossier;
    char last_cause[sizeof(struct cause){0}.text];
    enum verdict verdict;

    /* Under --json. */
    json_t *communicators;
    json_t *passed_over;
};

static void warn(void *context, const char *path, const char *reason)
{
    struct analysis *analysis = context;
    analysis->shelf.in_place = false; /* a rank that lacks a record may not have removed it */
    fprintf(stderr, "muster analyze: '%s' %s\n", path, reason);
    if (analysis->line->json)
        analysis->passed_over =
            json_appended(analysis->passed_over, json_pack("{s:o, s:o}", "path", json_text(path),
                                                           "reason", json_text(reason)));
}

static muster_status find_job(struct analysis *analysis, muster_error *error)
{
    struct local_settings settings;
    char *const *paths = analysis->line->operands;
    char *usual[2] = {NULL, NULL};
    if (!*paths) {
        TRY(local_settings_read(&settings, error));
        usual[0] = (char *)record_folder(&settings);
        analysis->shelf.in_place = true;
    }
    TRY(shelf_fill(&analysis->shelf, *paths ? paths : usual, error));
    return shelf_choose(&analysis->shelf, analysis->line->values[FLAG_JOB], error);
}

/* On rank 0's clock. */
static uint64_t first_opening(const struct shelf *shelf)
{
    const struct record_head *first = NULL;
    for (const struct bundle *at = shelf->bundles; at < shelf->bundles + shelf->bundle_count; at++)
        for (size_t i = 0; at->chosen && i < at->count; i++) {
            const struct record_head *head = &at->records[i].head;
            if (!first || (int64_t)(head->opened_ns - head->ahead_ns - first->opened_ns +
                                    first->ahead_ns) < 0)
                first = head;
        }
    return first ? first->opened_ns - first->ahead_ns : 0;
}

/* A lost process shows in every communicator that it was in, and is named once. */
static void tell(struct analysis *analysis)
{
    const struct dossier *dossier = &analysis->dossier;
    const char *cause = dossier->diagnosis.cause_count == 1 ? dossier->diagnosis.causes->text : "";
    analysis->verdict =
        verdict_worse(analysis->verdict, dossier_has_finding(dossier)       ? VERDICT_FAIL
                                         : dossier_is_inconclusive(dossier) ? VERDICT_INCONCLUSIVE
                                                                            : VERDICT_PASS);
    if (analysis->line->json)
        analysis->communicators = json_appended(analysis->communicators, findings_json(dossier));
    else if (*cause && strcmp(cause, analysis->last_cause) == 0)
        printf("%s: the same cause\n", findings_title(dossier->bundle).text);
    else
        findings_print(dossier);
    if (*cause)
        memcpy(analysis->last_cause, cause, sizeof analysis->last_cause);
}

static muster_status analyze(struct analysis *analysis, muster_error *error)
{
    const struct shelf *shelf = &analysis->shelf;
    const char *trace = analysis->line->values[FLAG_TRACE];
    TRY(find_job(analysis, error));
    if (trace)
        TRY(chrome_trace_open(&analysis->timeline, trace, first_opening(shelf), error));
    for (size_t i = 0; i < shelf->bundle_count; i++) {
        if (!shelf->bundles[i].chosen)
            continue;
        TRY(dossier_make(&analysis->dossier, shelf, &shelf->bundles[i], analysis->timeline, error));
        tell(analysis);
    }
    return MUSTER_OK;
}

static void print_rest(const struct analysis *analysis)
{
    const struct shelf *shelf = &analysis->shelf;
    if (analysis->timeline)
        printf("trace: %s\n", chrome_trace_path(analysis->timeline));
    size_t others = 0;
    for (size_t i = shelf->bundle_count; i-- > 0;)
        if (!shelf->bundles[i].chosen && others++ < MOST_LISTED)
            printf("%s  %s\n", others == 1 ? "\nalso here, for --job:\n" : "",
                   findings_title(&shelf->bundles[i]).text);
    if (others > MOST_LISTED)
        printf("  and %zu older ones, which --json lists\n", others - MOST_LISTED);
}

static json_t *as_json(const struct analysis *analysis)
{
    const struct shelf *shelf = &analysis->shelf;
    json_t *others = json_array();
    for (size_t i = shelf->bundle_count; i-- > 0;)
        if (!shelf->bundles[i].chosen)
            others = json_appended(others, json_string(bundle_id(&shelf->bundles[i]).text));
    return json_merged(
        command_json(analysis->line, FORMAT_VERSION),
        json_pack("{s:O, s:o, s:O, s:o}", "communicators", analysis->communicators, "other_jobs",
                  others, "passed_over", analysis->passed_over, "trace",
                  json_text(analysis->timeline ? chrome_trace_path(analysis->timeline) : NULL)));
}

static enum exit_status run(const struct command_line *line)
{
    struct analysis analysis = {.line = line,
                                .shelf = {.warn = warn, .context = &analysis},
                                .communicators = json_array(),
                                .passed_over = json_array()};
    muster_error error;
    const muster_status status = analyze(&analysis, &error);
    enum exit_status verdict = verdict_exit_status(analysis.verdict);
    if (status != MUSTER_OK)
        verdict = command_fail(line, status, &error);
    else if (line->json)
        verdict = command_print_json(line, as_json(&analysis), verdict);
    else
        print_rest(&analysis);
    json_decref(analysis.communicators);
    json_decref(analysis.passed_over);
    chrome_trace_close(analysis.timeline);
    shelf_free(&analysis.shelf);
    return verdict;
}

static const struct command_flag flags[] = {
    [FLAG_JOB] = {"job", "ID", "the job whose id begins so; the newest", 0},
    [FLAG_TRACE] = {"trace", "FILE", "also write a timeline, as JSON for Perfetto", 0},
};

const struct subcommand analyze_command = {
    .name = "analyze",
    .operand = "[DIR]...",
    .takes_many_operands = true,
    .summary = "Names the rank or link that stalls or slows a job, from its flight records",
    .details =
        "The job may be running or dead. Each DIR is searched with all below it, and may be one\n"
        "record; the default is MUSTER_RECORD_DIR, or " RECORD_USUAL_FOLDER
        ". Gather the files of all hosts\n"
        "if you can; some may be missing or cut short.\n\n"
        "Exit status: 0 nothing found; 1 a stall, a failure or a straggler; 2 bad usage, or no\n"
        "records; 3 cannot tell, because the missing records could hide a stall; or could\n"
        "not finish.\n",
    .flags = flags,
    .flag_count = COUNT_OF(flags),
    .run = run,
};
