/* One line of a log: taking off what others wrote into it, and finding a row's words. */
#ifndef MUSTER_TOOLS_READERS_LOG_LINE_H
#define MUSTER_TOOLS_READERS_LOG_LINE_H

#include <stdbool.h>

/* Removes a terminal's codes and mpirun's tags, wherever they stand. */
void log_line_clean(char *line);

/*
 * Cuts off a message of NCCL's or Muster's, which may begin in the middle of a row, right after a
 * figure. `host`, which may be empty, helps to tell the two apart. Returns the message, or NULL.
 */
const char *log_line_cut_message(char *line, const char *host);

enum { MAX_WORDS = 48 };

struct log_words {
    char *list[MAX_WORDS];
    int count;
};

/* The first MAX_WORDS, cut apart in place. */
struct log_words log_line_split(char *line);

/* The index of a row's size, which its count and type follow, after any prefix; or -1. */
int log_line_find_row(const struct log_words *words);

/* False if the word is no figure. N/A is NaN. */
bool log_line_figure(const char *word, double *figure);

#endif
