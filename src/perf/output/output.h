/* Hands rank 0's results to the text output and to the file of -J. */
#ifndef MUSTER_PERF_OUTPUT_OUTPUT_H
#define MUSTER_PERF_OUTPUT_OUTPUT_H

#include "perf/output/chrome_trace.h"
#include "perf/output/results_file.h"
#include "perf/output/text_output.h"

struct job;

/* The watchdog's thread uses the two files too. */
struct output {
    struct text_output text;
    _Atomic(struct results_file *) results; /* NULL without -J */
    _Atomic(struct chrome_trace *) trace;   /* NULL without --trace */
    char series_program[64]; /* of a later sweep, since other threads read job->program */
};

/* In process 0, before anything else here. */
muster_status output_open(struct job *job, muster_error *error);

/* A comment about the whole run. */
void output_note(struct job *job, const char *format, ...) __attribute__((format(printf, 2, 3)));

muster_status output_header(struct job *job, muster_error *error);
muster_status output_row(struct job *job, const struct result_row *result, muster_error *error);
muster_status output_summary(struct job *job, const struct summary *summary, muster_error *error);

#endif
