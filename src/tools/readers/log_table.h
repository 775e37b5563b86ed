/*
 * The table in a log, of any generation. nccl-tests prints a row in three parts, between which
 * other lines may come.
 */
#ifndef MUSTER_TOOLS_READERS_LOG_TABLE_H
#define MUSTER_TOOLS_READERS_LOG_TABLE_H

#include "tools/readers/log_line.h"
#include "tools/readers/saved_run.h"

enum { PLAIN_FIGURES = 4, MAX_FIGURES = 1 + 2 * 16 };

/* Start from zeros. */
struct log_table {
    /* From the line of names, or else from the first row. */
    int placement_columns; /* 0 until then */
    enum { BOTH_PLACEMENTS, ONLY_OUT_OF_PLACE, ONLY_IN_PLACE } placements;
    bool has_root;
    bool counts_wrong; /* older logs give the greatest deviation, which need not be 0 */
    bool has_cpu_time;
    bool in_milliseconds;
    int prefix_words; /* that launchers and CI put before each line */

    size_t open_line; /* where a row began that still lacks figures; or 0 */
    struct saved_row row;
    double figures[MAX_FIGURES];
    int figure_count;
};

/* `titled_in_place`: the line above the names has "in-place", and lacks "out-of-place". */
void log_table_parse_header(struct log_table *table, const struct log_words *words,
                            bool titled_in_place);

/* Begins a row at the word that log_line_find_row found. */
muster_status log_table_begin_row(struct log_table *table, struct saved_run *run,
                                  const struct log_words *words, int first, size_t line_number,
                                  muster_error *error);

/* Takes a line if it has more of an open row's figures, and nothing else. */
muster_status log_table_continue_row(struct log_table *table, struct saved_run *run,
                                     const struct log_words *words, muster_error *error);

/* A row that is still open leaves the run unfinished. */
void log_table_close_row(struct log_table *table, struct saved_run *run);

#endif
