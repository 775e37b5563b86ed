/*
 * Runs from the text that Muster and nccl-tests print. Lines are known by their words, wherever
 * those stand, so no prefix has to be understood. A run's landmarks come in a fixed order, and one
 * that is out of order begins the next run.
 */
#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/sizes.h"
#include "tools/readers/collective_name.h"
#include "tools/readers/device_list.h"
#include "tools/readers/log_table.h"
#include "tools/readers/nccl_info.h"
#include "tools/readers/reader.h"

enum log_stage {
    NOTHING,
    VERSION,
    STARTING,
    OPTIONS,
    DEVICES,
    HEADER,
    ROWS,
    BOUNDS,
    AVERAGE,
    CONCLUDED
};

struct log_parser {
    struct saved_runs *runs;
    const char *path;
    size_t line_number;
    bool titled_in_place;

    /* For the next run. */
    unsigned command_mentions;
    struct saved_paths next_paths;

    /* Of the present run. */
    struct saved_run *run;
    enum log_stage stage;
    enum log_stage last_stage; /* that a whole log of its generation has */
    struct log_table table;
    struct collective_name_clues clues;
    struct device_list devices;
};

/* What follows `words` in the line, or NULL. */
static const char *after(const char *line, const char *words)
{
    const char *at = strstr(line, words);
    return at ? at + strlen(words) + strspn(at + strlen(words), " ") : NULL;
}

static double integer_at(const char *text)
{
    return text ? (double)strtoll(text, NULL, 10) : 0;
}

/* A version ends before its "+cuda12.4". */
static void copy_word(char *to, size_t size, const char *text)
{
    reader_copy_text(to, size, text);
    const size_t length = strcspn(to, " +");
    memset(to + length, 0, size - length);
}

static void end_run(struct log_parser *parser, bool at_end_of_file)
{
    struct saved_run *run = parser->run;
    if (!run)
        return;
    if (parser->stage < parser->last_stage && !at_end_of_file)
        reader_set_bad_end(run, RUN_END_UNFINISHED,
                           "another run begins at line %zu, before its summary",
                           parser->line_number);
    log_table_close_row(&parser->table, run);
    if (parser->stage < parser->last_stage)
        reader_set_bad_end(run, RUN_END_UNFINISHED, "it ends before its summary is complete");
    if (run->row_count == 0)
        reader_set_bad_end(run, RUN_END_UNFINISHED, "it has no rows");
    device_list_finish(&parser->devices, run);
    parser->clues.counts_wrong = parser->table.counts_wrong;
    collective_name_infer(run, &parser->clues);
}

static muster_status begin_run(struct log_parser *parser, muster_error *error)
{
    end_run(parser, false);
    parser->run = NULL;
    TRY(reader_add_run(parser->runs, &parser->run, error));
    READER_COPY_TEXT(parser->run->engine, "nccl");
    parser->stage = NOTHING;
    parser->last_stage = AVERAGE;
    parser->table = (struct log_table){0};
    parser->clues = (struct collective_name_clues){.path = parser->path,
                                                   .command_mentions = parser->command_mentions};
    parser->command_mentions = 0;
    parser->run->paths = parser->next_paths;
    parser->next_paths = (struct saved_paths){0};
    return MUSTER_OK;
}

static muster_status enter_stage(struct log_parser *parser, enum log_stage stage,
                                 muster_error *error)
{
    const bool repeats = stage == DEVICES || stage == ROWS;
    if (!parser->run || stage < parser->stage || (stage == parser->stage && !repeats))
        TRY(begin_run(parser, error));
    if (stage == AVERAGE && parser->stage != BOUNDS)
        reader_set_bad_end(parser->run, RUN_END_UNFINISHED,
                           "it lacks the line 'Out of bounds values'");
    parser->stage = stage;
    return MUSTER_OK;
}

static void parse_muster_version(struct log_parser *parser, const char *line, const char *rest)
{
    struct saved_run *run = parser->run;
    const char *library = after(line, " library=");
    copy_word(run->engine, sizeof run->engine, after(line, " engine="));
    if (library)
        READER_COPY_TEXT(run->engine_version, library);
    else
        copy_word(run->engine_version, sizeof run->engine_version, rest);
}

static void parse_nccl_tests_version(struct log_parser *parser, const char *line, const char *rest)
{
    (void)line;
    const char *library = after(rest, "nccl-library=");
    reader_set_nccl_version(parser->run, library ? strtoll(library, NULL, 10) : 0);
}

static void parse_program(struct log_parser *parser, const char *line, const char *rest)
{
    (void)line;
    collective_name_from_program(parser->run, rest);
    parser->last_stage = CONCLUDED;
}

/* "Rank 0 Group 0 Pid 1 on HOST device 0 [BUS] NAME", of which older logs have less. */
static void parse_device(struct log_parser *parser, const char *line, const char *rest)
{
    (void)line;
    char host[sizeof parser->run->host], bus[24];
    const char *device = after(rest, " device ");
    copy_word(host, sizeof host, after(rest, " on "));
    copy_word(bus, sizeof bus, device ? after(device, "[") : NULL);
    device_list_add(&parser->devices, parser->run,
                    &(struct device_list_entry){.rank = integer_at(rest),
                                                .group = integer_at(after(rest, " Group ")),
                                                .ranks = 1,
                                                .number = integer_at(device),
                                                .host = host,
                                                .bus = bus,
                                                .name = after(rest, "] ")});
}

static void parse_bounds(struct log_parser *parser, const char *line, const char *rest)
{
    (void)line;
    if (strtol(rest + strspn(rest, ": "), NULL, 10) != 0)
        reader_set_bad_end(parser->run, RUN_END_FAILED, "wrong data: line %zu says FAILED",
                           parser->line_number);
    else if (!strstr(rest, "OK"))
        reader_set_bad_end(parser->run, RUN_END_UNFINISHED, "line %zu lacks its OK",
                           parser->line_number);
}

static const struct log_marker {
    const char *words, *more_words;
    enum log_stage stage;
    void (*parse)(struct log_parser *parser, const char *line, const char *rest);
} markers[] = {
    {"# muster version ", " engine=", VERSION, parse_muster_version},
    {"-tests version ", "headers=", VERSION, parse_nccl_tests_version},
    {"Collective test starting:", "", STARTING, parse_program},
    {"nThread ", " nGpus ", OPTIONS, NULL},
    {"Rank ", " device ", DEVICES, parse_device},
    {" algbw ", " busbw ", HEADER, NULL},
    {"Out of bounds values", ":", BOUNDS, parse_bounds},
    {"Avg bus bandwidth", ":", AVERAGE, NULL},
    {"Collective test concluded", "", CONCLUDED, NULL},
};

/* Other programs speak of ranks, devices and busbw too, but not in this form. */
static bool marker_matches(const struct log_marker *marker, const char *line, const char *rest)
{
    if (!rest || !strstr(line, marker->more_words))
        return false;
    if (marker->stage == HEADER)
        return strstr(line, " type ") != NULL;
    const char *comment = after(line, "# ");
    return marker->stage != DEVICES ||
           (isdigit((unsigned char)*rest) && ((comment && strncmp(comment, "Rank ", 5) == 0) ||
                                              (strstr(line, " Pid ") && strstr(line, " on "))));
}

/*
 * Whole forms that the benchmarks, shells and launchers print only for a failure. A bare word would
 * also find a script's "FAILED 0" or "Test timeout: 600".
 */
static muster_status parse_failure(struct log_parser *parser, const char *line, muster_error *error)
{
    static const char *const signs[] = {"*Out of bounds values*FAILED*",
                                        "*Avg bus bandwidth*FAILED*",
                                        "*# Test failure: *",
                                        "*: Test failure *:[0-9]*",
                                        "*Test NCCL failure *",
                                        "*Test CUDA failure *",
                                        "*: Test timeout ([0-9]*",
                                        "*# error: *",
                                        "*Segmentation fault*",
                                        "*exited on signal [1-9]*",
                                        "*exited with non-zero status*",
                                        "*Exited with exit code [1-9]*"};
    char start[1024]; /* since a pattern's time grows faster than its text */
    snprintf(start, sizeof start, "%s", line);
    for (size_t i = 0; i < COUNT_OF(signs); i++) {
        if (fnmatch(signs[i], start, 0) != 0)
            continue;
        if (!parser->run)
            TRY(begin_run(parser, error));
        reader_set_bad_end(parser->run, RUN_END_FAILED, "line %zu says '%s'", parser->line_number,
                           line + strspn(line, "# "));
        break;
    }
    return MUSTER_OK;
}

static void parse_library(struct log_parser *parser, const char *text)
{
    const char *version = text ? after(text, "NCCL version ") : NULL;
    struct saved_run *run = parser->run;
    if (!version || !run || run->engine_version[0] || parser->stage >= BOUNDS)
        return;
    copy_word(run->engine_version, sizeof run->engine_version, version);
}

static muster_status parse_row(struct log_parser *parser, char *line, muster_error *error)
{
    const struct log_words words = log_line_split(line);
    const int first = log_line_find_row(&words);
    if (first < 0)
        return log_table_continue_row(&parser->table, parser->run, &words, error);
    TRY(enter_stage(parser, ROWS, error));
    return log_table_begin_row(&parser->table, parser->run, &words, first, parser->line_number,
                               error);
}

static muster_status parse_line(struct log_parser *parser, char *line, muster_error *error)
{
    log_line_clean(line);
    const bool is_between_runs = !parser->run || parser->stage >= BOUNDS;
    struct saved_paths *paths = is_between_runs ? &parser->next_paths : &parser->run->paths;
    const char *message = log_line_cut_message(line, parser->run ? parser->run->host : "");
    nccl_info_parse_message(paths, message);
    if (is_between_runs)
        nccl_info_parse_settings(paths, line);
    parse_library(parser, message);
    parse_library(parser, line);
    const struct log_marker *found = NULL;
    for (size_t i = 0; !found && i < COUNT_OF(markers); i++) {
        const char *rest = after(line, markers[i].words);
        if (!marker_matches(&markers[i], line, rest))
            continue;
        found = &markers[i];
        TRY(enter_stage(parser, found->stage, error));
        if (found->parse)
            found->parse(parser, line, rest);
    }
    TRY(parse_failure(parser, line, error));
    if (!found && strstr(line, "_perf") && is_between_runs)
        parser->command_mentions = collective_name_mentions(line);
    if (!found && strstr(line, "-place"))
        parser->titled_in_place = strstr(line, " in-place") && !strstr(line, "out-of-place");
    if (found && found->stage == HEADER) {
        const struct log_words words = log_line_split(line);
        log_table_parse_header(&parser->table, &words, parser->titled_in_place);
        parser->titled_in_place = false;
    }
    return found ? MUSTER_OK : parse_row(parser, line, error);
}

muster_status read_log(struct saved_runs *runs, char *text, const char *source, muster_error *error)
{
    struct log_parser parser = {.runs = runs, .path = source};
    muster_error cause;
    muster_status status = MUSTER_OK;
    while (text && status == MUSTER_OK) {
        parser.line_number++;
        status = parse_line(&parser, strsep(&text, "\n"), &cause);
    }
    end_run(&parser, true);
    if (status != MUSTER_OK)
        error_format(error, "line %zu: %s", parser.line_number, cause.text);
    return status;
}
