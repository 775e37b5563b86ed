/* The text output, in the form that parsers of nccl-tests expect. */
#ifndef MUSTER_PERF_OUTPUT_TEXT_H
#define MUSTER_PERF_OUTPUT_TEXT_H

#include "formats/results.h"
#include "perf/cli/options.h"

enum { TEXT_LINE_SIZE = 1024 };

/* After a write has failed, nothing more is written, and text_status says why. */
struct text {
    const char *program;
    int descriptor;
    int cause; /* an errno */

    /* The layout, which text_header takes from the options and the seats. */
    bool per_iteration;
    bool cpu_time;
    bool timestamps;
    bool host_memory;
};

muster_status text_status(const struct text *text, muster_error *error);

/* `options` are those in effect: one that is ignored must be 0. `engine_version` may be empty. */
void text_header(struct text *text, const struct options *options, const char *engine_version,
                 const struct seat *seats, int ranks);

/* One line, respelled where it would mislead a parser; any text is safe in it. */
void text_comment(struct text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));

void text_columns(struct text *text);
void text_result(struct text *text, const struct result *result);

/* With the lines of -M and --soak, if the summary holds their figures. */
void text_summary(struct text *text, const struct summary *summary);

/* "program: message" as one line on stderr. */
void text_complain(const char *program, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Whole lines on stderr, as they are. */
void text_explain(const char *lines);

#endif
