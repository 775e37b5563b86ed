/* Hands rank 0's results to the writers. The text goes first, since a disk may block. */
#include "perf/output/output.h"

#include "common/clock.h"
#include "common/error.h"
#include "common/format.h"
#include "launch/progress_line.h"
#include "perf/job.h"

muster_status output_open(struct job *job, muster_error *error)
{
    struct results_file *file = NULL;
    TRY(results_file_open(&file, job->options.output_file, job->program, job->invocation->argc,
                          job->invocation->argv, error));
    job->output.results = file;
    struct chrome_trace *trace = NULL;
    if (job->options.trace_file)
        TRY(chrome_trace_open(&trace, job->options.trace_file, clock_now(), error));
    job->output.trace = trace;
    progress_line_start();
    return MUSTER_OK;
}

void output_note(struct job *job, const char *format, ...)
{
    char line[TEXT_LINE_SIZE];
    FORMAT_INTO(line, format);
    text_output_comment(&job->output.text, "%s", line);
    results_file_note(job->output.results, line);
}

muster_status output_header(struct job *job, muster_error *error)
{
    text_output_header(&job->output.text, &job->options, job->library.version, job->rank_infos,
                       job->ranks);
    if (job->output.results)
        text_output_comment(&job->output.text, "%s",
                            results_file_announcement(job->output.results));
    if (job->output.trace)
        text_output_comment(&job->output.text, "Trace: %s", chrome_trace_path(job->output.trace));
    TRY(results_file_header(job->output.results, &job->options, job->library.version,
                            job->rank_infos, job->ranks, error));
    return text_output_status(&job->output.text, error);
}

muster_status output_row(struct job *job, const struct result_row *result, muster_error *error)
{
    text_output_row(&job->output.text, result);
    TRY(results_file_row(job->output.results, result, error));
    return text_output_status(&job->output.text, error);
}

muster_status output_summary(struct job *job, const struct summary *summary, muster_error *error)
{
    progress_line_stop();
    text_output_summary(&job->output.text, summary);
    TRY(results_file_summary(job->output.results, summary, error));
    return text_output_status(&job->output.text, error);
}
