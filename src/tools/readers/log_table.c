/* The table in a log: which columns it has, and its rows. */
#include "tools/readers/log_table.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "tools/readers/reader.h"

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

void log_table_parse_header(struct log_table *table, const struct log_words *words,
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
    table->open_line = 0;
    return reader_add_row(run, &table->row, error);
}

/* Returns the index of the first word that it left. */
static int take_figures(struct log_table *table, const struct log_words *words, int from)
{
    while (from < words->count && table->figure_count < MAX_FIGURES &&
           log_line_figure(words->list[from], &table->figures[table->figure_count])) {
        table->figure_count++;
        from++;
    }
    return from;
}

/* Of a log that has lost its head. Logs got the root column for all together with #wrong. */
static void infer_columns(struct log_table *table, int prefix_words)
{
    table->has_root = table->figure_count % 2 != 0;
    table->counts_wrong = table->has_root && table->figures[0] == -1;
    table->placement_columns = table->figure_count < 4 * PLAIN_FIGURES ? PLAIN_FIGURES : 8;
    table->prefix_words = prefix_words;
}

muster_status log_table_begin_row(struct log_table *table, struct saved_run *run,
                                  const struct log_words *words, int first, size_t line_number,
                                  muster_error *error)
{
    log_table_close_row(table, run);
    table->open_line = line_number;
    table->figure_count = 0;
    table->row = (struct saved_row){.bytes = strtoull(words->list[first], NULL, 10)};
    READER_COPY_TEXT(table->row.type, words->list[first + 2]);
    int next = first + 3;
    double figure;
    if (next < words->count && !log_line_figure(words->list[next], &figure))
        READER_COPY_TEXT(table->row.op, words->list[next++]);
    take_figures(table, words, next);
    if (table->placement_columns == 0)
        infer_columns(table, first);
    return add_row_if_complete(table, run, error);
}

/* The date that -S puts last. */
static bool is_date(const char *word)
{
    return strlen(word) == 10 && word[4] == '-' && word[7] == '-';
}

muster_status log_table_continue_row(struct log_table *table, struct saved_run *run,
                                     const struct log_words *words, muster_error *error)
{
    if (!table->open_line)
        return MUSTER_OK;
    const int before = table->figure_count;
    const int left = take_figures(table, words, table->prefix_words);
    if (left < words->count && !is_date(words->list[left]))
        table->figure_count = before;
    return add_row_if_complete(table, run, error);
}

void log_table_close_row(struct log_table *table, struct saved_run *run)
{
    if (table->open_line)
        reader_set_bad_end(run, RUN_END_UNFINISHED, "the row at line %zu is cut off or garbled",
                           table->open_line);
    table->open_line = 0;
}
