/*
 * Reading the text that Muster and nccl-tests print. Lines are known by their words, wherever the
 * words stand, so no prefix has to be understood. A run's marker lines come in a fixed order, and a
 * marker that is out of order begins the next run.
 */
#include <ctype.h>
#include <fnmatch.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/sizes.h"
#include "tools/readers/collective_name.h"
#include "tools/readers/device_list.h"
#include "tools/readers/group_rows.h"
#include "tools/readers/nccl_info.h"
#include "tools/readers/reader.h"

/* ---- One line: removing what other programs wrote into it, and finding a row in it */

enum { MAX_WORDS = 64 };

struct log_words {
    char *list[MAX_WORDS];
    int count;
};

#define DIGITS "0123456789"

enum { LONGEST_TAG = 128 };

/* The length of a terminal's escape code, or 0. */
static size_t escape_code_length(const char *at)
{
    if (*at != '\033')
        return 0;
    size_t length = 1;
    if (at[1] == '[')
        length = 2 + strspn(at + 2, DIGITS ";:?");
    else if (at[1] == '(')
        length = 2;
    else if (at[1] == ']' || at[1] == '_')
        return 2 + strcspn(at + 2, "\a\033");
    return length + (at[length] != '\0');
}

/* The length of Open MPI's "[1,0]<stdout>:", or 0. */
static size_t tag_length(const char *at)
{
    const char *end = *at == '[' ? memchr(at, ']', strnlen(at, LONGEST_TAG)) : NULL;
    if (!end || memchr(at + 1, '[', (size_t)(end - at)) ||
        (strncmp(end, "]<stdout>:", 10) != 0 && strncmp(end, "]<stderr>:", 10) != 0))
        return 0;
    return (size_t)(end - at) + 10;
}

/* The length of MPICH's "[0] ", or 0. */
static size_t rank_length(const char *at)
{
    const size_t digits = *at == '[' ? strspn(at + 1, DIGITS) : 0;
    return digits && at[digits + 1] == ']' && at[digits + 2] == ' ' ? digits + 2 : 0;
}

/* Removes a terminal's escape codes and mpirun's tags, wherever they stand. */
static void log_line_clean(char *line)
{
    char *to = line;
    for (const char *from = line; *from;) {
        const size_t code = escape_code_length(from);
        const size_t tag = tag_length(from) + rank_length(from);
        if (code) {
            from += code;
        } else if (tag || iscntrl((unsigned char)*from) || !strncmp(from, "\xc2\xa0", 2)) {
            from += tag ? tag : *from == '\xc2' ? 2 : 1;
            *to++ = ' ';
        } else {
            *to++ = *from++;
        }
    }
    *to = '\0';
}

/* Where ":PID:TID " stands in NCCL's "HOST:PID:TID [DEVICE] NCCL INFO", or NULL. */
static char *find_process(char *line, const char *marker)
{
    char *found = NULL;
    for (char *at = line; (at = strchr(at, ':')) && at < marker; at++) {
        const size_t pid = strspn(at + 1, DIGITS);
        const size_t thread = pid && at[pid + 1] == ':' ? strspn(at + pid + 2, DIGITS) : 0;
        if (thread && at[pid + thread + 2] == ' ')
            found = at;
    }
    return found;
}

/* The part of a word like "-1node7" that belongs to a row. */
static size_t row_part_length(const char *word, size_t length, const char *host)
{
    static const char *const endings[] = {"N/A", "sum", "prod", "max", "min", "avg", "none"};
    const size_t host_length = strlen(host);
    if (host_length && host_length <= length &&
        strncmp(word + length - host_length, host, host_length) == 0)
        return length - host_length;
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (strncmp(word, endings[i], strlen(endings[i])) == 0)
            return strlen(endings[i]);
    return strspn(word, "-." DIGITS);
}

/*
 * Cuts off a message of NCCL's or Muster's, which may begin in the middle of a row, right after a
 * figure. `host`, which may be empty, helps to tell the two apart. Returns the message, or NULL.
 */
static const char *log_line_cut_message(char *line, const char *host)
{
    static const char *const markers[] = {" NCCL INFO ",   " NCCL WARN ",   " NCCL TRACE ",
                                          " NCCL CALL ",   " MUSTER INFO ", " MUSTER WARN ",
                                          " MUSTER TRACE "};
    char *marker = NULL;
    for (size_t i = 0; !marker && i < COUNT_OF(markers); i++)
        marker = strstr(line, markers[i]);
    if (!marker)
        return NULL;
    char *process = find_process(line, marker);
    char *word = process;
    while (word && word > line && word[-1] != ' ')
        word--;
    char *end = word ? word + row_part_length(word, (size_t)(process - word), host) : line;
    *end = '\0';

    /* NCCL may put the time first, in brackets. */
    char *bracket = strrchr(line, '[');
    if (bracket && end - line >= 2 && strcmp(end - 2, "] ") == 0 && !strchr(bracket, '#'))
        *bracket = '\0';
    return marker + 1;
}

/* Splits off the first MAX_WORDS words, in place. */
static struct log_words log_line_split(char *line)
{
    struct log_words words = {.count = 0};
    char *rest;
    for (char *word = strtok_r(line, " ", &rest); word && words.count < MAX_WORDS;
         word = strtok_r(NULL, " ", &rest))
        words.list[words.count++] = word;
    return words;
}

static bool is_count(const char *word)
{
    const size_t digits = strspn(word, DIGITS);
    return digits > 0 && digits < 19 && !word[digits];
}

/* Types are words such as int, uint8, bfloat16 and f8e4m3. */
static bool is_type(const char *word)
{
    static const char *const stems[] = {"int",    "uint",   "char", "half", "float",
                                        "double", "bfloat", "bf",   "f",    "fp"};
    for (size_t i = 0; i < COUNT_OF(stems); i++) {
        const size_t length = strlen(stems[i]);
        if (strncmp(word, stems[i], length) == 0 &&
            (isdigit((unsigned char)word[length]) || (!word[length] && length > 2)))
            return true;
    }
    return false;
}

/* The index of a row's size, which its count and type follow, after any prefix; or -1. */
static int log_line_find_row(const struct log_words *words)
{
    for (int i = 0; i + 2 < words->count; i++)
        if (is_count(words->list[i]) && is_count(words->list[i + 1]) && is_type(words->list[i + 2]))
            return i;
    return -1;
}

/* Returns false if the word is not a figure. N/A is NaN. */
static bool log_line_figure(const char *word, double *figure)
{
    char *end;
    *figure = strtod(word, &end);
    if (!isfinite(*figure) || end == word)
        *figure = NAN;
    return (end != word && !*end) || strcmp(word, "N/A") == 0;
}

/* ---- The table. nccl-tests prints a row in three parts, and other lines may come between. */

enum { PLAIN_FIGURES = 4, MAX_FIGURES = 1 + 2 * 16 };

/* Start from zeros. */
struct log_table {
    /* These come from the header, or else from the first row. */
    int placement_columns; /* 0 until then */
    enum { BOTH_PLACEMENTS, ONLY_OUT_OF_PLACE, ONLY_IN_PLACE } placements;
    bool has_root;
    bool counts_wrong; /* older logs give the greatest deviation, which need not be 0 */
    bool has_bitwise;  /* a count of differing bits follows #wrong */
    bool has_cpu_time;
    bool in_milliseconds;
    int prefix_words; /* that launchers and CI put before each line */

    size_t open_line; /* where a row began that still lacks figures; or 0 */
    struct saved_row row;
    double figures[MAX_FIGURES];
    int figure_count;
};

static int find_word(const struct log_words *words, int from, const char *word)
{
    while (from < words->count && strcmp(words->list[from], word) != 0)
        from++;
    return from;
}

static bool has_word(const struct log_words *words, const char *word)
{
    return find_word(words, 0, word) < words->count;
}

/* `titled_in_place` means that the line above has "in-place", and lacks "out-of-place". */
static void log_table_parse_header(struct log_table *table, const struct log_words *words,
                                   bool titled_in_place)
{
    const int first = find_word(words, 0, "algbw");
    const int second = find_word(words, first + 1, "algbw");
    const bool has_both = second < words->count;
    const int width = has_both ? second - first : find_word(words, first, "timestamp") - first + 1;
    *table = (struct log_table){
        .placement_columns =
            width >= PLAIN_FIGURES && 2 * width < MAX_FIGURES ? width : PLAIN_FIGURES,
        .placements = has_both          ? BOTH_PLACEMENTS
                      : titled_in_place ? ONLY_IN_PLACE
                                        : ONLY_OUT_OF_PLACE,
        .has_root = has_word(words, "root"),
        .counts_wrong = has_word(words, "#wrong"),
        .has_bitwise = has_word(words, "#bitdiff"),
        .has_cpu_time = has_word(words, "cputime"),
        .in_milliseconds = has_word(words, "bytes")};
    for (int i = 0; i < first; i++)
        if (strchr(words->list[i], '#')) {
            table->prefix_words = i + (words->list[i][0] != '#');
            break;
        }
}

static struct row_figures make_figures(const struct log_table *table, const double *figures)
{
    struct row_figures result = {.time_us = isnan(figures[0]) ? 0 : figures[0],
                                 .algbw = isnan(figures[1]) ? 0 : figures[1],
                                 .busbw = isnan(figures[2]) ? 0 : figures[2],
                                 .wrong = reader_to_wrong_count(figures[3])};
    if (table->in_milliseconds)
        result.time_us *= 1e3;
    if (table->has_cpu_time)
        result.time_us = reader_time_from_algbw(table->row.bytes, result.algbw);
    if (!table->counts_wrong && result.wrong > 0)
        result.wrong = 0;
    return result;
}

/* A row that is still open leaves the run unfinished. */
static void log_table_close_row(struct log_table *table, struct saved_run *run)
{
    if (table->open_line)
        reader_set_end(run, RUN_UNFINISHED, "the row at line %zu is cut off or garbled",
                       table->open_line);
    table->open_line = 0;
}

static muster_status add_row_if_complete(struct log_table *table, struct saved_run *run,
                                         muster_error *error)
{
    const int needed =
        table->has_root + (table->placements == BOTH_PLACEMENTS ? 2 : 1) * table->placement_columns;
    if (table->figure_count < needed)
        return MUSTER_OK;
    const double *figures = table->figures;
    const bool root_fits =
        !table->has_root || (*figures >= -1 && *figures < INT_MAX && *figures == floor(*figures));
    if (table->figure_count > needed || !root_fits) {
        log_table_close_row(table, run);
        return MUSTER_OK;
    }
    table->row.root = table->has_root ? (int)*figures++ : -1;
    const struct row_figures absent = {.wrong = WRONG_NOT_CHECKED};
    const double *last = table->figures + needed - table->placement_columns;
    table->row.placements[0] =
        table->placements == ONLY_IN_PLACE ? absent : make_figures(table, figures);
    table->row.placements[1] =
        table->placements == ONLY_OUT_OF_PLACE ? absent : make_figures(table, last);
    if (table->has_bitwise && table->placement_columns > PLAIN_FIGURES)
        reader_check_bitwise(run, table->row.bytes,
                             fmax(figures[PLAIN_FIGURES], last[PLAIN_FIGURES]));
    table->open_line = 0;
    return reader_add_row(run, &table->row, error);
}

/* Whether the columns of -U begin at a word. They end a row, and may all be N/A. */
static bool begins_tuning(const struct log_words *words, int at)
{
    enum { TUNING_COLUMNS = 8, TUNING_NAMES = 5 };
    static const char *const implementations[] = {"GEN", "SYM", "P2P", "CE"};
    if (at + TUNING_COLUMNS != words->count)
        return false;
    for (size_t i = 0; i < COUNT_OF(implementations); i++)
        if (strcmp(words->list[at], implementations[i]) == 0)
            return true;
    for (int i = 0; i < TUNING_NAMES; i++)
        if (strcmp(words->list[at + i], "N/A") != 0)
            return false;
    return true;
}

/* Returns the index of the first word that it left. */
static int parse_figures(struct log_table *table, const struct log_words *words, int from)
{
    while (from < words->count && table->figure_count < MAX_FIGURES &&
           !begins_tuning(words, from) &&
           log_line_figure(words->list[from], &table->figures[table->figure_count])) {
        table->figure_count++;
        from++;
    }
    return from;
}

/* This is for a log without a header. All logs got the root column together with #wrong. */
static void infer_columns(struct log_table *table, int prefix_words)
{
    table->has_root = table->figure_count % 2 != 0;
    table->counts_wrong = table->has_root && table->figures[0] == -1;
    table->placement_columns = (int)size_max(table->figure_count / 2, PLAIN_FIGURES);
    table->has_bitwise = table->counts_wrong && table->placement_columns % PLAIN_FIGURES == 1;
    table->prefix_words = prefix_words;
}

/* Begins a row at the word that log_line_find_row found. */
static muster_status log_table_begin_row(struct log_table *table, struct saved_run *run,
                                         const struct log_words *words, int first,
                                         size_t line_number, muster_error *error)
{
    log_table_close_row(table, run);
    table->open_line = line_number;
    table->figure_count = 0;
    table->row = (struct saved_row){.bytes = strtoull(words->list[first], NULL, 10)};
    READER_COPY(table->row.type, words->list[first + 2]);
    int next = first + 3;
    double figure;
    if (next < words->count && !log_line_figure(words->list[next], &figure))
        READER_COPY(table->row.op, words->list[next++]);
    parse_figures(table, words, next);
    if (table->placement_columns == 0)
        infer_columns(table, first);
    return add_row_if_complete(table, run, error);
}

/* The date that -S puts last. */
static bool is_date(const char *word)
{
    return strlen(word) == 10 && word[4] == '-' && word[7] == '-';
}

/* Takes a line if it has more of an open row's figures, and nothing else. */
static muster_status log_table_continue_row(struct log_table *table, struct saved_run *run,
                                            const struct log_words *words, muster_error *error)
{
    if (!table->open_line)
        return MUSTER_OK;
    const int before = table->figure_count;
    const int left = parse_figures(table, words, table->prefix_words);
    if (left < words->count && !is_date(words->list[left]) && !begins_tuning(words, left))
        table->figure_count = before;
    return add_row_if_complete(table, run, error);
}

/* Takes a line such as "# 1024 256 Group 3", with four figures for each placement of the last row.
 */
static muster_status log_table_add_group(struct saved_run *run, const struct log_words *words,
                                         muster_error *error)
{
    const int at = find_word(words, 2, "Group");
    if (!run || run->row_count == 0 || at + 2 + 2 * PLAIN_FIGURES != words->count ||
        !is_count(words->list[at - 2]) || !is_count(words->list[at + 1]))
        return MUSTER_OK;
    struct saved_group_row row = {.group = reader_to_count(strtod(words->list[at + 1], NULL)),
                                  .row = run->row_count - 1,
                                  .bytes = strtoull(words->list[at - 2], NULL, 10)};
    double figures[2 * PLAIN_FIGURES];
    for (int i = 0; i < 2 * PLAIN_FIGURES; i++)
        if (!log_line_figure(words->list[at + 2 + i], &figures[i]))
            return MUSTER_OK;
    const struct log_table plain = {.counts_wrong = true};
    row.placements[0] = make_figures(&plain, figures);
    row.placements[1] = make_figures(&plain, figures + PLAIN_FIGURES);
    return group_rows_add(run, &row, error);
}

/* ---- Runs */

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
    bool is_comm_ops;     /* it has no rows, so it counts only if it did not pass */
    muster_status status; /* of a marker's function */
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
    reader_copy(to, size, text);
    const size_t length = strcspn(to, " +");
    memset(to + length, 0, size - length);
}

static void end_run(struct log_parser *parser, bool at_end_of_file)
{
    struct saved_run *run = parser->run;
    if (!run)
        return;
    if (parser->stage < parser->last_stage && !at_end_of_file)
        reader_set_end(run, RUN_UNFINISHED, "another run begins at line %zu, before its summary",
                       parser->line_number);
    log_table_close_row(&parser->table, run);
    if (parser->stage < parser->last_stage)
        reader_set_end(run, RUN_UNFINISHED, "it ends before its summary is complete");
    if (run->row_count == 0 && !parser->is_comm_ops)
        reader_set_end(run, RUN_UNFINISHED, "it has no rows");
    device_list_finish(&parser->devices, run);
    parser->clues.counts_wrong = parser->table.counts_wrong;
    if (!parser->is_comm_ops)
        collective_name_infer(run, &parser->clues);
    else if (run->end == RUN_PASSED)
        saved_run_free(&parser->runs->list[--parser->runs->count]);
}

static muster_status begin_run(struct log_parser *parser, muster_error *error)
{
    end_run(parser, false);
    parser->run = NULL;
    TRY(reader_add_run(parser->runs, &parser->run, error));
    READER_COPY(parser->run->engine, "nccl");
    parser->stage = NOTHING;
    parser->last_stage = AVERAGE;
    parser->is_comm_ops = false;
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
        reader_set_end(parser->run, RUN_UNFINISHED, "it lacks the line 'Out of bounds values'");
    parser->stage = stage;
    return MUSTER_OK;
}

static void parse_muster_version(struct log_parser *parser, const char *rest)
{
    struct saved_run *run = parser->run;
    const char *library = after(rest, " library=");
    copy_word(run->engine, sizeof run->engine, after(rest, " engine="));
    if (library)
        READER_COPY(run->engine_version, library);
    else
        copy_word(run->engine_version, sizeof run->engine_version, rest);
}

static void parse_nccl_tests_version(struct log_parser *parser, const char *rest)
{
    const char *library = after(rest, "nccl-library=");
    reader_set_nccl_version(parser->run, library ? strtoll(library, NULL, 10) : 0);
}

static void parse_program(struct log_parser *parser, const char *rest)
{
    collective_name_from_program(parser->run, rest);
    parser->last_stage = CONCLUDED;
    parser->is_comm_ops = strncmp(rest, "comm_ops_perf", strlen("comm_ops_perf")) == 0;
}

/* The form is "Rank 0 Group 0 Pid 1 on HOST device 0 [BUS] NAME". Older logs have fewer words. */
static void parse_device(struct log_parser *parser, const char *rest)
{
    char host[sizeof parser->run->host], bus[24];
    const char *device = after(rest, " device ");
    copy_word(host, sizeof host, after(rest, " on "));
    copy_word(bus, sizeof bus, device ? after(device, "[") : NULL);
    parser->status =
        device_list_add(&parser->devices, parser->run,
                        &(struct device_list_entry){.rank = integer_at(rest),
                                                    .group = integer_at(after(rest, " Group ")),
                                                    .ranks = 1,
                                                    .number = integer_at(device),
                                                    .host = host,
                                                    .bus = bus,
                                                    .name = after(rest, "] ")},
                        NULL);
}

static void parse_bounds(struct log_parser *parser, const char *rest)
{
    if (strtol(rest + strspn(rest, ": "), NULL, 10) != 0)
        reader_set_end(parser->run, RUN_FAILED, "wrong data: line %zu says FAILED",
                       parser->line_number);
    else if (!strstr(rest, "OK"))
        reader_set_end(parser->run, RUN_UNFINISHED, "line %zu lacks its OK", parser->line_number);
}

static const struct log_marker {
    const char *words, *more_words;
    enum log_stage stage;
    void (*parse)(struct log_parser *parser, const char *rest);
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
 * Looks for whole forms that the benchmarks, shells and launchers print only for a failure. A bare
 * word would also match a script's "FAILED 0" or "Test timeout: 600".
 */
static muster_status parse_failure(struct log_parser *parser, const char *line, muster_error *error)
{
    static const char *const signs[] = {"*Out of bounds values*FAILED*",
                                        "*Bitwise mismatches*FAILED*",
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
        reader_set_end(parser->run, RUN_FAILED, "line %zu says '%s'", parser->line_number,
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

/* The rails' rings run only on request. Only the first release words its notes on NVLS like this.
 */
static void parse_muster_comment(struct saved_run *run, const char *line)
{
    if (!run || strcmp(run->engine, "muster") != 0)
        return;
    run->paths.forces_ring |= strstr(line, "# Method: rail-rings/") != NULL;
    run->paths.has_plain_buffers |= strstr(line, "# Buffers: plain") != NULL;
    run->paths.is_first_release |= strstr(line, "# No NVLS: it needs NVLink between all ranks") ||
                                   strstr(line, "pattern test, and serves registered buffers");
}

static muster_status parse_row(struct log_parser *parser, char *line, muster_error *error)
{
    const struct log_words words = log_line_split(line);
    const int first = log_line_find_row(&words);
    if (first < 0 && has_word(&words, "Group"))
        return log_table_add_group(parser->run, &words, error);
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
    parse_muster_comment(parser->run, line);
    const struct log_marker *found = NULL;
    for (size_t i = 0; !found && i < COUNT_OF(markers); i++) {
        const char *rest = after(line, markers[i].words);
        if (!marker_matches(&markers[i], line, rest))
            continue;
        found = &markers[i];
        TRY(enter_stage(parser, found->stage, error));
        if (found->parse)
            found->parse(parser, rest);
        if (parser->status != MUSTER_OK)
            return FAIL_MEMORY(error, "out of host memory");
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
