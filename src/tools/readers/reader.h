/* The reader of each format, and what they share to fill in runs. */
#ifndef MUSTER_TOOLS_READERS_READER_H
#define MUSTER_TOOLS_READERS_READER_H

#include "tools/readers/saved_run.h"

/* Each adds the runs of a text in valid UTF-8, which it may overwrite. */
muster_status read_json_text(struct saved_runs *runs, char *text, const char *source,
                             muster_error *error);
muster_status read_csv(struct saved_runs *runs, char *text, muster_error *error);
muster_status read_log(struct saved_runs *runs, char *text, const char *source,
                       muster_error *error);

muster_status read_json(struct saved_runs *runs, const json_t *document, const char *source,
                        muster_error *error);

/* The column by which a CSV file's header is recognised. */
#define CSV_HEADER_COLUMN "out_of_place_bus_bw"

/* Adds an empty run. The pointer stays valid until the next run is added. */
muster_status reader_add_run(struct saved_runs *runs, struct saved_run **run, muster_error *error);

/* Refuses figures that no run can have measured. Wrong elements fail the run. */
muster_status reader_check_figures(struct saved_run *run, uint64_t bytes,
                                   const struct row_figures placements[2], muster_error *error);

/* Checks the row's figures, and adds it. */
muster_status reader_add_row(struct saved_run *run, const struct saved_row *row,
                             muster_error *error);

/* A failure replaces a missing end. Otherwise the first reason stays. */
void reader_set_end(struct saved_run *run, enum run_end end, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Fails the run for a row that did not repeat bit for bit, given its differing bits or NaN. */
void reader_check_bitwise(struct saved_run *run, uint64_t bytes, double bits);

/* Copies whole characters, without controls or blanks at the ends. Zeros fill the rest. */
void reader_copy(char *to, size_t size, const char *text);
#define READER_COPY(array, text) reader_copy(array, sizeof(array), text)

/* `code` is NCCL's number for its version, such as 22707. */
void reader_set_nccl_version(struct saved_run *run, long long code);

/* Returns 0 for a number that cannot be a count. */
static inline int reader_to_count(double number)
{
    return number > 0 && number < INT_MAX ? (int)number : 0;
}

/* A count of wrong elements, from a figure that is NaN where nothing was checked. */
int64_t reader_to_wrong_count(double figure);

/* The full time of a placement that gives only the time to enqueue; 0 if algbw is too coarse. */
double reader_time_from_algbw(uint64_t bytes, double algbw);

#endif
