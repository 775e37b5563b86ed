/* `muster report`: one HTML page from saved runs, an acceptance, links and a burn. */
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/error.h"
#include "common/sizes.h"
#include "common/temporary.h"
#include "formats/text_format.h"
#include "tools/command.h"
#include "tools/compare/print.h"
#include "tools/compare/run_files.h"
#include "tools/json_fields.h"
#include "tools/report/page.h"

/* ---- Reading the inputs */

/* Start from zeros. */
struct report_inputs {
    json_t *acceptance, *links, *burn;
    struct saved_runs accepted_runs;
    struct run_files others; /* the files that hold none of these, or cannot be read */
};

/* `kept` is the place of the links or of the burn. */
static muster_status keep_only(json_t **kept, json_t *document, const char *format,
                               muster_error *error)
{
    TRY(page_check_version(document, error));
    if (*kept)
        return FAIL(error, MUSTER_INVALID, "it holds %s, as an earlier file does; a page shows one",
                    format);
    *kept = json_incref(document);
    return MUSTER_OK;
}

static muster_status add_acceptance(struct report_inputs *inputs, json_t *acceptance,
                                    muster_error *error)
{
    TRY(page_check_version(acceptance, error));
    if (inputs->acceptance)
        return FAIL(error, MUSTER_INVALID,
                    "it is a second acceptance, and a page shows one; muster compare takes many");
    inputs->acceptance = json_incref(acceptance);
    json_t *links = json_object_get(acceptance, "links");
    json_t *burn = json_object_get(acceptance, "burn");
    if (json_is_object(burn))
        TRY(keep_only(&inputs->burn, burn, "muster-burn", error));
    return json_is_object(links) ? keep_only(&inputs->links, links, "muster-links", error)
                                 : MUSTER_OK;
}

/* Leaves `*document` NULL for a text that holds nothing but runs. */
static muster_status parse_document(const char *text, json_t **document, muster_error *error)
{
    if (!strchr("{[", text[strspn(text, " \t\n")]) ||
        !(strstr(text, "\"muster-accept\"") || strstr(text, "\"muster-links\"") ||
          strstr(text, "\"muster-burn\"")))
        return MUSTER_OK;
    char *valid = text_format_utf8(text);
    if (!valid)
        return FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    json_error_t flaw;
    *document = json_loads(valid, 0, &flaw);
    free(valid);
    if (!*document)
        return FAIL(error, MUSTER_INVALID, "its JSON is broken or cut off at line %d, column %d",
                    flaw.line, flaw.column);
    return MUSTER_OK;
}

static muster_status add_document(struct report_inputs *inputs, json_t *document,
                                  muster_error *error)
{
    if (json_field_is(document, "format", "muster-accept"))
        return add_acceptance(inputs, document, error);
    if (json_field_is(document, "format", "muster-links"))
        return keep_only(&inputs->links, document, "muster-links", error);
    if (json_field_is(document, "format", "muster-burn"))
        return keep_only(&inputs->burn, document, "muster-burn", error);
    return FAIL(
        error, MUSTER_INVALID,
        "it holds an acceptance, links or a burn inside other JSON; give that document alone");
}

static muster_status add_runs(struct report_inputs *inputs, const char *path,
                              const struct saved_file *file, muster_status loaded,
                              muster_error *cause, muster_error *error)
{
    const muster_status status =
        loaded == MUSTER_OK ? saved_runs_parse(&inputs->others.runs, file->text, file->path, cause)
                            : loaded;
    muster_error named;
    return run_files_add(&inputs->others, path, saved_file_error(file->path, status, cause, &named),
                         &named, error);
}

/* Takes runs, an acceptance or its folder, links or a burn. The path must outlive the inputs. */
static muster_status report_inputs_add(struct report_inputs *inputs, const char *path,
                                       muster_error *error)
{
    struct saved_file file;
    json_t *document = NULL;
    muster_error cause;
    const muster_status loaded = saved_file_load(&file, path, &cause);
    muster_status status =
        loaded == MUSTER_OK ? parse_document(file.text, &document, &cause) : MUSTER_OK;
    const bool holds_runs = status == MUSTER_OK && !document;
    if (holds_runs)
        status = add_runs(inputs, path, &file, loaded, &cause, error);
    free(file.text);
    if (holds_runs)
        return status;
    if (status == MUSTER_OK)
        status = add_document(inputs, document, &cause);
    const bool is_acceptance = document == inputs->acceptance;
    json_decref(document);
    if (status != MUSTER_OK)
        return FAIL(error, status, "'%.200s': %s", file.path, cause.text);
    return is_acceptance
               ? saved_runs_from_json(&inputs->accepted_runs, inputs->acceptance, file.path, error)
               : MUSTER_OK;
}

static void report_inputs_free(struct report_inputs *inputs)
{
    json_decref(inputs->acceptance);
    json_decref(inputs->links);
    json_decref(inputs->burn);
    saved_runs_free(&inputs->accepted_runs);
    run_files_free(&inputs->others);
}

/* ---- Writing the page */

enum { FLAG_OUTPUT };

static bool is_page(const char *path)
{
    char start[sizeof "<!DOCTYPE html>"] = "";
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    const bool read = fgets(start, sizeof start, file);
    fclose(file);
    return read && strcasecmp(start, "<!DOCTYPE html>") == 0;
}

/* After `-o *.log` the first log is the output, and no operand. So only pages are replaced. */
static muster_status check_output(const char *path, char *const *operands, muster_error *error)
{
    struct stat output, input;
    if (stat(path, &output) != 0)
        return MUSTER_OK;
    if (!S_ISREG(output.st_mode))
        return FAIL(error, MUSTER_INVALID, "'%.200s' is not a regular file; give -o another name",
                    path);
    for (; *operands; operands++)
        if (stat(*operands, &input) == 0 && input.st_dev == output.st_dev &&
            input.st_ino == output.st_ino)
            return FAIL(error, MUSTER_INVALID, "'%.200s' is an input; give -o another name", path);
    if (output.st_size > 0 && !is_page(path))
        return FAIL(error, MUSTER_INVALID,
                    "'%.200s' exists and is no HTML page; remove it, or give -o another name",
                    path);
    return MUSTER_OK;
}

static muster_status write_via_draft(const char *path, const struct page_content *content,
                                     muster_error *error)
{
    char resolved[PATH_MAX];
    const char *target = realpath(path, resolved) ? resolved : path;
    struct temporary draft;
    FILE *file = temporary_open_draft(&draft, target);
    if (!file) {
        error_format_errno(error, "cannot create '%.200s'", path);
        return MUSTER_INVALID;
    }
    const muster_status status = page_write(file, content, error);
    const bool saved = temporary_close_draft(&draft, file, status == MUSTER_OK ? target : NULL);
    TRY(status);
    return saved ? MUSTER_OK : FAIL_ERRNO(error, "cannot write '%.200s'", path);
}

/* A signal waits until the draft has been renamed or removed. */
static muster_status save(const char *path, const struct page_content *content, muster_error *error)
{
    sigset_t held, before;
    sigemptyset(&held);
    sigaddset(&held, SIGINT);
    sigaddset(&held, SIGTERM);
    sigaddset(&held, SIGHUP);
    signal(SIGXFSZ, SIG_IGN);
    sigprocmask(SIG_BLOCK, &held, &before);
    const muster_status status = write_via_draft(path, content, error);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return status;
}

static enum exit_status print_result(const struct command_line *line, const char *path,
                                     const struct page_content *content)
{
    const struct page_verdict page = page_verdict(content);
    const char *name = verdict_names[page.verdict];
    const enum exit_status status = verdict_exit_status(page.verdict);
    if (line->json)
        return command_print_json(
            line, json_pack("{s:s, s:o}", "verdict", name, "output", json_text(path)), status);
    muster_error error;
    for (enum verdict verdict = VERDICT_INCONCLUSIVE; verdict <= VERDICT_FAIL; verdict++)
        if (comparison_print_findings(content->comparison, verdict, &error) != MUSTER_OK)
            return command_fail(line, MUSTER_NO_MEMORY, &error);
    printf("%s%s%s\nreport: %s\n", name, *page.reason.text ? ": " : "", page.reason.text, path);
    return status;
}

static muster_status read_inputs(struct report_inputs *inputs, char *const *operands,
                                 muster_error *error)
{
    if (!*operands)
        return FAIL(error, MUSTER_INVALID, "name at least one RUN; see --help");
    for (; *operands; operands++)
        TRY(report_inputs_add(inputs, *operands, error));
    return run_files_check(&inputs->others, true, error);
}

static enum exit_status run(const struct command_line *line)
{
    const char *path = line->values[FLAG_OUTPUT] ? line->values[FLAG_OUTPUT] : "report.html";
    struct report_inputs inputs = {0};
    muster_error error;
    muster_status status = check_output(path, line->operands, &error);
    if (status == MUSTER_OK)
        status = read_inputs(&inputs, line->operands, &error);
    const struct run_files *others = &inputs.others;
    const struct comparison_request fleet = {&others->runs, others->inputs, others->count,
                                             .is_fleet = true,
                                             .tolerance = REGRESSION_DEFAULT_TOLERANCE};
    struct comparison comparison = {0};
    if (status == MUSTER_OK)
        status = comparison_make(&comparison, &fleet, &error);
    const struct page_content content = {inputs.acceptance, inputs.links, &inputs.accepted_runs,
                                         &comparison, inputs.burn};
    if (status == MUSTER_OK)
        status = save(path, &content, &error);
    const enum exit_status verdict = status == MUSTER_OK ? print_result(line, path, &content)
                                                         : command_fail(line, status, &error);
    comparison_free(&comparison);
    report_inputs_free(&inputs);
    return verdict;
}

static const struct command_flag flags[] = {
    [FLAG_OUTPUT] = {"output", "FILE", "the page to write; report.html", 'o'},
};

const struct subcommand report_command = {
    .name = "report",
    .operand = "RUN...",
    .takes_many_operands = true,
    .summary = "Writes saved runs, an acceptance, links or a burn as one offline HTML page",
    .details =
        "A RUN is a log or a -J file of Muster or nccl-tests, an accept.json or its folder, or\n"
        "the JSON of muster links or burn. FILE is replaced only if it is a page already.\n"
        "Runs outside an acceptance are judged as muster compare --fleet judges them.\n\n"
        "Exit status: 0 the page says PASS; 1 it says FAIL; 2 bad usage or input; 3 it says\n"
        "INCONCLUSIVE, or could not be written.\n",
    .flags = flags,
    .flag_count = COUNT_OF(flags),
    .run = run,
};
