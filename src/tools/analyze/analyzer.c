/* Analyzing a job once. */
#include "tools/analyze/analyzer.h"

#include "common/error.h"
#include "tools/analyze/metrics.h"

muster_status analyzer_examine(const struct analyzer *analyzer, struct record_index *index,
                               int number, struct analyzed_job *job, muster_error *error)
{
    *job =
        (struct analyzed_job){.analysis.records = {index, number, .stall_ns = analyzer->stall_ns}};
    TRY(job_analysis_make(&job->analysis, error));
    return job_summary_make(&job->summary, &job->analysis.records, &analyzer->references, error);
}

void analyzed_job_free(struct analyzed_job *job)
{
    job_analysis_free(&job->analysis);
    free(job->summary.rows);
}

muster_status analyzer_report(struct analyzer *analyzer, struct analyzed_job *job,
                              enum exit_status *verdict, muster_error *error)
{
    struct job_analysis *analysis = &job->analysis;
    struct chrome_trace *trace = NULL;
    /* The diagnosis is printed even if the timeline cannot be written. */
    const muster_status traced =
        analyzer->trace ? collector_write_trace(&analyzer->collector, &analysis->records,
                                                analyzer->trace, &trace, error)
                        : MUSTER_OK;
    const char *path = trace && traced == MUSTER_OK ? chrome_trace_path(trace) : NULL;
    muster_status status = MUSTER_OK;
    *verdict = verdict_exit_status(analysis->verdict);
    record_index_warn(analysis->records.index);
    if (analyzer->line->json) {
        json_t *members = report_job_json(analysis, &job->summary);
        *verdict = command_print_json(
            analyzer->line, json_merged(members, report_details_json(analysis, path)), *verdict);
    } else {
        status = report_print(analysis, &job->summary, path, error);
    }
    fflush(stdout);
    chrome_trace_close(trace);
    return status == MUSTER_OK ? traced : status;
}

static muster_status write_metrics(const struct analyzer *analyzer, struct analyzed_job *job,
                                   muster_error *error)
{
    json_t *jobs = json_appended(json_array(), report_job_json(&job->analysis, &job->summary));
    const size_t silent = json_object_size(job->analysis.records.index->silent_hosts);
    const muster_status status = jobs ? metrics_write(analyzer->prometheus, jobs, silent, error)
                                      : FAIL_MEMORY(error, "out of memory");
    json_decref(jobs);
    return status;
}

static muster_status refuse_no_records(const struct analyzer *analyzer,
                                       const struct record_index *index, muster_error *error)
{
    char *const *paths = analyzer->collector.source.paths;
    const char *silent = json_object_iter_key(json_object_iter(index->silent_hosts));
    record_index_warn(index);
    if (silent)
        return FAIL(error, MUSTER_PEER,
                    "found no flight record in '%.200s', and %s does not answer", paths[0], silent);
    return FAIL(error, MUSTER_INVALID,
                "found no flight record (*" RECORD_SUFFIX
                ") in '%.200s'%s; on Muster's engine, a job that ends "
                "cleanly leaves none",
                paths[0], paths[1] ? " or the other places" : "");
}

static muster_status report_one_job(struct analyzer *analyzer, struct record_index *index,
                                    enum exit_status *verdict, muster_error *error)
{
    struct analyzed_job job;
    int number = 0;
    TRY(collector_read_index(&analyzer->collector, analyzer->job != NULL, index, error));
    if (!host_group_is_coordinator(&analyzer->collector.group))
        return MUSTER_OK;
    if (index->count == 0)
        return refuse_no_records(analyzer, index, error);
    TRY(record_index_choose(index, analyzer->job, &number, error));
    muster_status status = analyzer_examine(analyzer, index, number, &job, error);
    if (status == MUSTER_OK)
        status = analyzer_report(analyzer, &job, verdict, error);
    if (status == MUSTER_OK && analyzer->prometheus)
        status = write_metrics(analyzer, &job, error);
    analyzed_job_free(&job);
    return status;
}

muster_status analyzer_run_once(struct analyzer *analyzer, enum exit_status *verdict,
                                muster_error *error)
{
    struct host_group *group = &analyzer->collector.group;
    muster_status status = MUSTER_OK;
    for (bool is_done = false; !is_done && !group->has_ended;) {
        struct record_index index = {0};
        if (host_group_is_coordinator(group))
            status = report_one_job(analyzer, &index, verdict, error);
        is_done = status != MUSTER_OK || host_group_is_coordinator(group);
        record_index_free(&index);
        if (!is_done)
            host_group_serve(group, CLOCK_NEVER);
    }
    return status;
}
