/* Hands rank 0's records to the writers. The text goes first, since a disk may block. */
#include "perf/output/output.h"

#include "common/clock.h"
#include "common/error.h"
#include "common/format.h"
#include "launch/progress_line.h"

muster_status output_open(struct job *job, muster_error *error)
{
    struct results_file *file = NULL;
    TRY(results_file_open(&file, job->options.output_file, job->program, job->argc, job->argv,
                          error));
    job->results = file;
    struct chrome_trace *trace = NULL;
    if (job->options.trace_file)
        TRY(chrome_trace_open(&trace, job->options.trace_file, clock_now(), error));
    job->trace = trace;
    progress_line_start();
    return MUSTER_OK;
}

void output_note(struct job *job, const char *format, ...)
{
    char line[TEXT_LINE_SIZE];
    FORMAT_INTO(line, format);
    text_output_comment(&job->text, "%s", line);
    results_file_note(job->results, line);
}

muster_status output_header(struct job *job, muster_error *error)
{
    text_output_header(&job->text, &job->options, job->library.version, job->seats, job->ranks);
    if (job->results)
        text_output_comment(&job->text, "%s", results_file_announcement(job->results));
    if (job->trace)
        text_output_comment(&job->text, "Trace: %s", chrome_trace_path(job->trace));
    TRY(results_file_header(job->results, &job->options, job->library.version, job->seats,
                            job->ranks, error));
    return text_output_status(&job->text, error);
}

muster_status output_row(struct job *job, const struct result_row *result, muster_error *error)
{
    text_output_row(&job->text, result);
    TRY(results_file_row(job->results, result, error));
    return text_output_status(&job->text, error);
}

muster_status output_summary(struct job *job, const struct summary *summary, muster_error *error)
{
    progress_line_stop();
    text_output_summary(&job->text, summary);
    TRY(results_file_summary(job->results, summary, error));
    return text_output_status(&job->text, error);
}
