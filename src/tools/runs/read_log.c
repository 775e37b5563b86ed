/*
 * Runs from the text that Muster and nccl-tests print. Lines are known by their words, wherever
 * those stand, so no prefix has to be understood. A run's landmarks come in a fixed order, and one
 * that is out of order begins the next run.
 */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/sizes.h"
#include "tools/runs/log_table.h"
#include "tools/runs/naming.h"
#include "tools/runs/reader.h"

enum stage {
    NOTHING,
    VERSION,
    STARTING,
    OPTIONS,
    DEVICES,
    NAMES,
    ROWS,
    BOUNDS,
    AVERAGE,
    CONCLUDED
};

struct log {
    struct saved_runs *runs;
    const char *path;
    size_t line_number;
    unsigned commanded; /* for the next run */

    /* Of the present run. */
    struct saved_run *run;
    enum stage stage;
    enum stage last_stage; /* that a whole log of its generation has */
    struct log_table table;
    struct naming_clues clues;
    json_t *hosts; /* as a set */
};

/* What follows `words` in the line, or NULL. */
static const char *after(const char *line, const char *words)
{
    const char *at = strstr(line, words);
    return at ? at + strlen(words) + strspn(at + strlen(words), " ") : NULL;
}

/* A version ends before its "+cuda12.4". */
static void copy_word(char *to, size_t size, const char *text)
{
    reader_copy(to, size, text);
    const size_t length = strcspn(to, " +");
    memset(to + length, 0, size - length);
}

static void end_run(struct log *log, bool at_end_of_file)
{
    struct saved_run *run = log->run;
    if (!run)
        return;
    if (log->stage < log->last_stage && !at_end_of_file)
        reader_end_badly(run, ENDED_UNFINISHED,
                         "another run begins at line %zu, before its summary", log->line_number);
    log_table_close_row(&log->table, run);
    if (log->stage < log->last_stage)
        reader_end_badly(run, ENDED_UNFINISHED, "it ends before its summary is complete");
    if (run->row_count == 0)
        reader_end_badly(run, ENDED_UNFINISHED, "it has no rows");
    run->hosts = (int)json_object_size(log->hosts);
    log->clues.counts_wrong = log->table.counts_wrong;
    naming_infer(run, &log->clues);
}

static muster_status begin_run(struct log *log, muster_error *error)
{
    end_run(log, false);
    TRY(reader_add_run(log->runs, &log->run, error));
    READER_COPY(log->run->engine, "nccl");
    log->stage = NOTHING;
    log->last_stage = AVERAGE;
    log->table = (struct log_table){0};
    log->clues = (struct naming_clues){.path = log->path, .commanded = log->commanded};
    log->commanded = 0;
    json_object_clear(log->hosts);
    return MUSTER_OK;
}

static muster_status reach(struct log *log, enum stage stage, muster_error *error)
{
    const bool repeats = stage == DEVICES || stage == ROWS;
    if (!log->run || stage < log->stage || (stage == log->stage && !repeats))
        TRY(begin_run(log, error));
    if (stage == AVERAGE && log->stage != BOUNDS)
        reader_end_badly(log->run, ENDED_UNFINISHED, "it lacks the line 'Out of bounds values'");
    log->stage = stage;
    return MUSTER_OK;
}

static void take_muster_version(struct log *log, const char *line, const char *rest)
{
    struct saved_run *run = log->run;
    const char *library = after(line, " library=");
    copy_word(run->engine, sizeof run->engine, after(line, " engine="));
    if (library)
        READER_COPY(run->engine_version, library);
    else
        copy_word(run->engine_version, sizeof run->engine_version, rest);
}

static void take_nccl_tests_version(struct log *log, const char *line, const char *rest)
{
    (void)line;
    const char *library = after(rest, "nccl-library=");
    reader_set_nccl_version(log->run, library ? strtoll(library, NULL, 10) : 0);
}

static void take_program(struct log *log, const char *line, const char *rest)
{
    (void)line;
    naming_take_program(log->run, rest);
    log->last_stage = CONCLUDED;
}

/* "Rank 0 Group 0 Pid 1 on HOST device 0 [BUS] NAME", of which older logs have less. */
static void take_device(struct log *log, const char *line, const char *rest)
{
    (void)line;
    struct saved_run *run = log->run;
    const char *group = after(rest, " Group ");
    char host[sizeof run->host];
    copy_word(host, sizeof host, after(rest, " on "));
    if (run->ranks++ == 0) {
        READER_COPY(run->host, host);
        READER_COPY(run->gpu, after(rest, "] "));
    }
    log->clues.group_ranks += !group || strtol(group, NULL, 10) == 0;
    if (host[0])
        json_object_set_new(log->hosts, host, json_null());
}

static void take_bounds(struct log *log, const char *line, const char *rest)
{
    (void)line;
    if (strtol(rest + strspn(rest, ": "), NULL, 10) != 0)
        reader_end_badly(log->run, ENDED_FAILED, "wrong data: line %zu says FAILED",
                         log->line_number);
    else if (!strstr(rest, "OK"))
        reader_end_badly(log->run, ENDED_UNFINISHED, "line %zu lacks its OK", log->line_number);
}

static const struct landmark {
    const char *words, *more_words;
    enum stage stage;
    void (*take)(struct log *log, const char *line, const char *rest);
} landmarks[] = {
    {"# muster version ", " engine=", VERSION, take_muster_version},
    {"-tests version ", "headers=", VERSION, take_nccl_tests_version},
    {"Collective test starting:", "", STARTING, take_program},
    {"nThread ", " nGpus ", OPTIONS, NULL},
    {"Rank ", " device ", DEVICES, take_device},
    {" algbw ", " busbw ", NAMES, NULL},
    {"Out of bounds values", ":", BOUNDS, take_bounds},
    {"Avg bus bandwidth", ":", AVERAGE, NULL},
    {"Collective test concluded", "", CONCLUDED, NULL},
};

/* Other programs speak of ranks, devices and busbw too, but not in this form. */
static bool fits(const struct landmark *mark, const char *line, const char *rest)
{
    if (!rest || !strstr(line, mark->more_words))
        return false;
    if (mark->stage == NAMES)
        return strstr(line, " type ") != NULL;
    const char *comment = after(line, "# ");
    return mark->stage != DEVICES || (comment && strncmp(comment, "Rank ", 5) == 0) ||
           (strstr(line, " Pid ") && strstr(line, " on "));
}

static muster_status take_failure(struct log *log, const char *line, muster_error *error)
{
    static const char *const signs[] = {"FAILED",
                                        "Test failure",
                                        "Test NCCL failure",
                                        "Test CUDA failure",
                                        "Test timeout",
                                        "# error: ",
                                        "Segmentation fault",
                                        "exited on signal",
                                        "exited with non-zero status",
                                        "Exited with exit code"};
    for (size_t i = 0; i < COUNT_OF(signs); i++) {
        if (!strstr(line, signs[i]))
            continue;
        if (!log->run)
            TRY(begin_run(log, error));
        reader_end_badly(log->run, ENDED_FAILED, "line %zu says '%s'", log->line_number,
                         line + strspn(line, "# "));
        break;
    }
    return MUSTER_OK;
}

static void take_library(struct log *log, const char *text)
{
    const char *version = text ? after(text, "NCCL version ") : NULL;
    struct saved_run *run = log->run;
    if (!version || !run || run->engine_version[0] || log->stage >= BOUNDS)
        return;
    copy_word(run->engine_version, sizeof run->engine_version, version);
}

static muster_status take_row(struct log *log, char *line, muster_error *error)
{
    const struct log_words words = log_line_split(line);
    const int first = log_line_find_row(&words);
    if (first < 0)
        return log_table_continue_row(&log->table, log->run, &words, error);
    TRY(reach(log, ROWS, error));
    return log_table_begin_row(&log->table, log->run, &words, first, log->line_number, error);
}

static muster_status take_line(struct log *log, char *line, muster_error *error)
{
    log_line_clean(line);
    take_library(log, log_line_cut_message(line, log->run ? log->run->host : ""));
    take_library(log, line);
    const struct landmark *found = NULL;
    for (size_t i = 0; !found && i < COUNT_OF(landmarks); i++) {
        const char *rest = after(line, landmarks[i].words);
        if (!fits(&landmarks[i], line, rest))
            continue;
        found = &landmarks[i];
        TRY(reach(log, found->stage, error));
        if (found->take)
            found->take(log, line, rest);
    }
    TRY(take_failure(log, line, error));
    if (!found && strstr(line, "_perf") && (!log->run || log->stage >= BOUNDS))
        log->commanded = naming_mentions(line);
    if (found && found->stage == NAMES) {
        const struct log_words words = log_line_split(line);
        log_table_take_names(&log->table, &words);
    }
    return found ? MUSTER_OK : take_row(log, line, error);
}

muster_status read_log(struct saved_runs *runs, char *text, const char *source, muster_error *error)
{
    struct log log = {.runs = runs, .path = source, .hosts = json_object()};
    muster_error cause;
    muster_status status = MUSTER_OK;
    while (text && status == MUSTER_OK) {
        log.line_number++;
        status = take_line(&log, strsep(&text, "\n"), &cause);
    }
    if (status == MUSTER_OK)
        end_run(&log, true);
    else
        error_format(error, "line %zu: %s", log.line_number, cause.text);
    json_decref(log.hosts);
    return status;
}
