/*
 * Results as CSV: a line of names, then a line for each row. The columns never depend on options,
 * and each line says what ran and where, so that the files of many runs can be joined.
 *
 * The last column is the run's status, which only its last row has. That cell and its line end are
 * the file's ending, so each line is written with the line end of the line before it.
 */
#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/types.h"
#include "formats/text_format.h"
#include "perf/measure/statistics.h"
#include "perf/output/results_format.h"

enum { CSV_FORMAT_VERSION = 1 };

/* One walk over the columns writes either their names or their values, so the two always match. */
struct csv_line {
    FILE *out;
    bool names;
    const char *prefix; /* of names */
    int columns;
    bool whole;
};

/* Begins a column, and tells whether its value is wanted. */
static bool column(struct csv_line *line, const char *name)
{
    if (line->columns++ > 0)
        fputc(',', line->out);
    if (line->names)
        fprintf(line->out, "%s%s", line->prefix, name);
    return !line->names;
}

static void put_integer(struct csv_line *line, const char *name, int64_t value)
{
    if (column(line, name))
        fprintf(line->out, "%" PRId64, value);
}

/* NaN stands for a figure that was not measured, whose field stays empty. */
static void put_number(struct csv_line *line, const char *name, int decimals, double value)
{
    if (column(line, name) && isfinite(value))
        fprintf(line->out, "%.*f", decimals, value);
}

/* A spreadsheet runs what starts like a formula, quoted or not, unless an apostrophe is first. */
static bool needs_apostrophe(const char *text)
{
    return *text && (strchr("=+-@' ", *text) || iscntrl((unsigned char)*text));
}

static void put_text(struct csv_line *line, const char *name, const char *text)
{
    if (!column(line, name) || !text)
        return;
    char *valid = text_format_utf8(text);
    if (!valid) {
        line->whole = false;
        return;
    }
    fputs(needs_apostrophe(valid) ? "\"'" : "\"", line->out);
    for (const char *letter = valid; *letter; letter++) {
        if (*letter == '"')
            fputc('"', line->out);
        fputc(iscntrl((unsigned char)*letter) ? ' ' : *letter, line->out);
    }
    fputc('"', line->out);
    free(valid);
}

static void put_half(struct csv_line *line, const struct options *options,
                     const struct measurement *half)
{
    const struct statistics statistics = statistics_of(&half->iterations);
    put_number(line, "time_us", 6, half->microseconds);
    put_number(line, "alg_bw", 6, half->algorithm_bandwidth);
    put_number(line, "bus_bw", 6, half->bus_bandwidth);
    put_number(line, "nwrong", 0, half->checked ? (double)half->wrong_data.wrong : NAN);
    put_text(line, "method", half->method);
    put_number(line, "cpu_time_us", 6, options->cpu_time ? half->enqueue_microseconds : NAN);
    put_number(line, "min_us", 6, statistics.min);
    put_number(line, "max_us", 6, statistics.max);
    put_number(line, "p99_us", 6, statistics.p99);
    put_number(line, "cv_pct", 6, statistics.variation);
}

static void put_tuning(struct csv_line *line, const struct tuning_choice *tuning)
{
    line->prefix = "tuning_";
    put_text(line, "implementation", *tuning->implementation ? tuning->implementation : NULL);
    put_text(line, "algo", *tuning->algorithm ? tuning->algorithm : NULL);
    put_text(line, "proto", *tuning->protocol ? tuning->protocol : NULL);
    put_text(line, "kernel_variant", *tuning->kernel_variant ? tuning->kernel_variant : NULL);
    put_text(line, "sync", *tuning->sync_strategy ? tuning->sync_strategy : NULL);
    put_number(line, "channels", 0, tuning->channels ? (double)tuning->channels : NAN);
    put_number(line, "warps", 0, tuning->warps ? (double)tuning->warps : NAN);
    put_number(line, "net_chunk_size", 0,
               tuning->net_chunk_bytes ? (double)tuning->net_chunk_bytes : NAN);
}

static double total_time(const struct group_result *group)
{
    return group->halves[OUT_OF_PLACE].microseconds + group->halves[IN_PLACE].microseconds;
}

/* Only groups as large as the first group have the row's size. NULL without groups. */
static const struct group_result *slowest_group_of(const struct result_row *result)
{
    const struct group_result *slowest = result->groups;
    for (int i = 1; i < result->group_count; i++)
        if (result->groups[i].ranks == slowest->ranks &&
            total_time(&result->groups[i]) > total_time(slowest))
            slowest = &result->groups[i];
    return slowest;
}

static void put_later_columns(struct csv_line *line, const struct result_row *result,
                              const struct group_result *group)
{
    const struct group_result *slowest = slowest_group_of(result);
    put_number(line, "group", 0, group ? (double)group->group : NAN);
    put_number(line, "slowest_group", 0, slowest ? (double)slowest->group : NAN);
    for (int placement = 0; placement < PLACEMENTS; placement++) {
        const struct bitwise_result *bitwise = &result->halves[placement].bitwise;
        line->prefix = placement == OUT_OF_PLACE ? "out_of_place_" : "in_place_";
        put_number(line, "slowest_time_us", 6,
                   slowest ? slowest->halves[placement].microseconds : NAN);
        put_number(line, "bitdiff", 0, bitwise->repeats ? (double)bitwise->bits : NAN);
    }
    put_tuning(line, &result->tuning);
    line->prefix = "";
}

/* `group` is NULL for a row of the table. */
static bool put_line(struct csv_line *line, const struct run_description *run,
                     const struct result_row *result, const struct group_result *group)
{
    put_integer(line, "format_version", CSV_FORMAT_VERSION);
    put_text(line, "program", run->program);
    put_integer(line, "size", (int64_t)result->bytes);
    put_integer(line, "count", (int64_t)result->count);
    put_text(line, "type", type_names[result->type]);
    put_text(line, "redop", result->op_name);
    put_integer(line, "root", result->root);
    line->prefix = "out_of_place_";
    put_half(line, &run->options, &result->halves[OUT_OF_PLACE]);
    line->prefix = "in_place_";
    put_half(line, &run->options, &result->halves[IN_PLACE]);
    line->prefix = "";
    put_integer(line, "iterations", (int64_t)result->iterations);
    put_integer(line, "aggregated_iterations", run->options.aggregated);
    put_integer(line, "graph", run->options.graph_launches);
    put_integer(line, "local_register", run->options.registration);
    put_integer(line, "ranks", run->ranks);
    put_integer(line, "group_ranks", group ? group->ranks : run->group_ranks);
    put_text(line, "engine", engine_names[run->options.engine]);
    put_text(line, "engine_version", run->engine_version);
    put_text(line, "device", run->first_rank_info.device == MUSTER_HOST ? "cpu" : "gpu");
    put_text(line, "device_info", run->first_rank_info.info.name);
    put_text(line, "hostname", run->first_rank_info.host);
    put_text(line, "start_time", text_format_utc_time(run->start).text);
    put_text(line, "timestamp", text_format_utc_time(time(NULL)).text);
    put_integer(line, "failovers", (int64_t)run->degrading_count);
    put_later_columns(line, result, group);
    (void)column(line, "status");
    return line->whole;
}

static bool put_names(FILE *out, const struct run_description *run, int argc, char **argv)
{
    (void)argc;
    (void)argv;
    return put_line(&(struct csv_line){out, .names = true, .prefix = "", .whole = true}, run,
                    &(struct result_row){0}, NULL);
}

static struct result_row row_of_group(const struct result_row *result,
                                      const struct group_result *group)
{
    struct result_row row = {group->bytes,    group->count, result->type,
                             result->op_name, result->root, .iterations = result->iterations};
    for (int placement = 0; placement < PLACEMENTS; placement++) {
        const struct group_figures *half = &group->halves[placement];
        row.halves[placement] =
            (struct measurement){.microseconds = half->microseconds,
                                 .enqueue_microseconds = NAN,
                                 .algorithm_bandwidth = half->algorithm_bandwidth,
                                 .bus_bandwidth = half->bus_bandwidth,
                                 .checked = result->halves[placement].checked,
                                 .wrong_data.wrong = half->wrong};
    }
    return row;
}

/* The lines of groups come before their row, so that the status stays in a row of the table. */
static bool put_row(FILE *out, const struct run_description *run, const struct result_row *result)
{
    bool whole = true;
    for (int i = 0; run->options.split_verbose && i < result->group_count; i++) {
        const struct result_row row = row_of_group(result, &result->groups[i]);
        fputc('\n', out);
        whole &= put_line(&(struct csv_line){out, .whole = true}, run, &row, &result->groups[i]);
    }
    fputc('\n', out);
    return put_line(&(struct csv_line){out, .whole = true}, run, result, NULL) && whole;
}

/* The status never gets shorter, since spaces that covered the rest would be a new line. */
static bool put_status(FILE *out, const struct run_description *run)
{
    if (run->rows > 0 && (run->error || run->finished))
        fputs(run_description_status(run), out);
    fputc('\n', out);
    return true;
}

const struct results_format results_csv = {
    .name = "CSV",
    .suffix = ".csv",
    .opening = put_names,
    .row = put_row,
    .ending = put_status,
};
