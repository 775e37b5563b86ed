/* Hands rank 0's records to the text output and to the file of -J. */
#ifndef MUSTER_PERF_OUTPUT_OUTPUT_H
#define MUSTER_PERF_OUTPUT_OUTPUT_H

#include "perf/job.h"

/* In process 0, before anything else here. */
muster_status output_open(struct job *job, muster_error *error);

/* A comment about the whole run. */
void output_note(struct job *job, const char *format, ...) __attribute__((format(printf, 2, 3)));

muster_status output_header(struct job *job, muster_error *error);
muster_status output_row(struct job *job, const struct result_row *result, muster_error *error);
muster_status output_summary(struct job *job, const struct summary *summary, muster_error *error);

#endif
