/* Hands rank 0's records to the writers. The text goes first, since a disk may block. */
#include "perf/output/output.h"

#include "common/clock.h"
#include "common/error.h"
#include "common/format.h"
#include "perf/output/progress.h"

muster_status output_open(struct job *job, muster_error *error)
{
    struct results_file *file = NULL;
    TRY(results_file_open(&file, job->options.output_file, job->program, job->argc, job->argv,
                          error));
    job->results = file;
    struct timeline *timeline = NULL;
    if (job->options.trace_file)
        TRY(timeline_open(&timeline, job->options.trace_file, clock_now(), error));
    job->timeline = timeline;
    progress_start();
    return MUSTER_OK;
}

void output_note(struct job *job, const char *format, ...)
{
    char line[TEXT_LINE_SIZE];
    FORMAT_INTO(line, format);
    text_comment(&job->text, "%s", line);
    results_file_note(job->results, line);
}

muster_status output_header(struct job *job, muster_error *error)
{
    text_header(&job->text, &job->options, job->library.version, job->seats, job->ranks);
    if (job->results)
        text_comment(&job->text, "%s", results_file_announcement(job->results));
    if (job->timeline)
        text_comment(&job->text, "Trace: %s", timeline_path(job->timeline));
    TRY(results_file_header(job->results, &job->options, job->library.version, job->seats,
                            job->ranks, error));
    return text_status(&job->text, error);
}

muster_status output_result(struct job *job, const struct result *result, muster_error *error)
{
    text_result(&job->text, result);
    TRY(results_file_row(job->results, result, error));
    return text_status(&job->text, error);
}

muster_status output_summary(struct job *job, const struct summary *summary, muster_error *error)
{
    progress_stop();
    text_summary(&job->text, summary);
    TRY(results_file_summary(job->results, summary, error));
    return text_status(&job->text, error);
}
