/* The text output, in the form that parsers of nccl-tests expect. */
#ifndef MUSTER_PERF_OUTPUT_TEXT_OUTPUT_H
#define MUSTER_PERF_OUTPUT_TEXT_OUTPUT_H

#include "formats/results.h"
#include "perf/cli/options.h"

enum { TEXT_LINE_SIZE = 1024 };

/* After a write has failed, nothing more is written, and text_output_status says why. */
struct text_output {
    const char *program;
    int descriptor;
    int cause; /* an errno */

    /* The layout, which text_output_header takes from the options and the ranks. */
    bool per_iteration;
    bool bitwise;
    bool tuning;
    bool all_groups;
    bool cpu_time;
    bool timestamps;
    bool host_memory;
};

muster_status text_output_status(const struct text_output *text, muster_error *error);

/* `options` are those in effect: one that is ignored must be 0. `engine_version` may be empty. */
void text_output_header(struct text_output *text, const struct options *options,
                        const char *engine_version, const struct rank_info *rank_infos, int ranks);

/* One line, reworded where it would mislead a parser; any text is safe in it. */
void text_output_comment(struct text_output *text, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* One line as it is, which the caller has made safe for the parsers. */
void text_output_line(struct text_output *text, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

void text_output_columns(struct text_output *text);
void text_output_row(struct text_output *text, const struct result_row *result);

/* With the lines of -M and --soak, if the summary holds their figures. */
void text_output_summary(struct text_output *text, const struct summary *summary);

/* Its first line; and its end, with the reasons why the run has failed. */
void text_output_wrong_data_total(struct text_output *text, const struct summary *summary);
void text_output_conclusion(struct text_output *text, const struct summary *summary);

/* "program: message" as one line on stderr. */
void text_output_error(const char *program, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Whole lines on stderr, as they are. */
void text_output_raw_error(const char *lines);

#endif
