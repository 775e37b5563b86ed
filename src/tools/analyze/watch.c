/*
 * `muster analyze --watch`. It reads the signs of the jobs twice a second, and analyzes the jobs
 * when the signs show trouble, and otherwise every few seconds. Records are read one after another
 * while they change, so a running job is reported only when two analyses in a row name the same
 * culprits.
 */
#include "common/error.h"
#include "tools/analyze/analyzer.h"
#include "tools/analyze/metrics.h"

#define POLL_NS (500 * NS_PER_MS)
#define POLL_NS_PER_HOST (500 * NS_PER_US)
#define ANALYSIS_PERIOD_NS (5 * NS_PER_S)
#define SUSPECT_WAIT_NS NS_PER_S

/* The pause after an analysis is this many times its duration; or fewer times, in trouble. */
enum { USUAL_PAUSES = 20, TROUBLE_PAUSES = 2 };

struct watch {
    struct analyzer *analyzer;
    uint64_t since_ns;         /* jobs that ended before this time do not count */
    uint64_t calls, called_at; /* the sum of the calls, and when it last changed */
    uint64_t analyzed_at, analysis_ns;
    int empty_polls;
    bool has_job, is_done;
    bool has_written_metrics, has_warned;
    enum exit_status verdict;

    /* By job: its causes at the last analysis, and when it was last reported. */
    json_t *suspected, *reported;
};

/* Two findings are the same if the job is stopped in both, and they name the same ranks. */
static json_t *finding_of(const struct job_analysis *analysis, json_t *job)
{
    const json_t *causes = json_object_get(job, "causes");
    json_t *finding = json_pack("[b]", analysis->is_stopped);
    for (size_t i = 0; analysis->is_stopped && i < json_array_size(causes); i++)
        finding = json_appended(finding,
                                json_incref(json_object_get(json_array_get(causes, i), "ranks")));
    return finding;
}

/* A job that has ended is reported once more, unless it still shows the finding that was reported.
 */
static muster_status judge_job(struct watch *watch, struct analyzed_job *job, json_t *description,
                               bool may_end, muster_error *error)
{
    const struct job_analysis *analysis = &job->analysis;
    const char *id = json_string_value(json_object_get(description, "job"));
    json_t *finding = finding_of(analysis, description);
    const bool is_sure =
        analysis->state != JOB_RUNNING ||
        (analysis->is_stopped && json_equal(finding, json_object_get(watch->suspected, id)));
    const bool is_due = is_sure && !json_equal(finding, json_object_get(watch->reported, id)) &&
                        (analysis->is_stopped || may_end || watch->analyzer->keeps_watching);
    if (json_object_set_new(watch->suspected, id, finding) != 0 ||
        (is_due && json_object_set(watch->reported, id, finding) != 0))
        return FAIL_MEMORY(error, "out of memory");
    if (!is_sure && !analysis->is_stopped)
        json_object_del(watch->reported, id);
    if (!is_due || watch->is_done || !host_group_is_coordinator(&watch->analyzer->collector.group))
        return MUSTER_OK;
    watch->is_done = !watch->analyzer->keeps_watching;
    return analyzer_report(watch->analyzer, job, &watch->verdict, error);
}

static muster_status examine_job(struct watch *watch, struct record_index *index, int number,
                                 bool may_end, json_t *jobs, muster_error *error)
{
    struct analyzed_job job;
    muster_status status = analyzer_examine(watch->analyzer, index, number, &job, error);
    json_t *description = status == MUSTER_OK ? report_job_json(&job.analysis, &job.summary) : NULL;
    if (status == MUSTER_OK && json_array_append_new(jobs, description) != 0)
        status = FAIL_MEMORY(error, "out of memory");
    if (status == MUSTER_OK)
        status = judge_job(watch, &job, description, may_end, error);
    analyzed_job_free(&job);
    return status;
}

static bool is_watched(const struct watch *watch, const struct comm_records *comm)
{
    const uint64_t recent_ns = clock_now() - watch->since_ns;
    for (int i = 0; i < comm->count; i++)
        if (!comm->records[i].is_outdated && indexed_record_is_recent(&comm->records[i], recent_ns))
            return true;
    return false;
}

/* Adds the description of each watched job to `jobs`, from the newest job on. */
static muster_status examine_jobs(struct watch *watch, struct record_index *index, bool may_end,
                                  json_t *jobs, muster_error *error)
{
    bool *examined = calloc((size_t)index->count + 1, sizeof *examined);
    muster_status status = examined ? MUSTER_OK : FAIL_MEMORY(error, "out of memory");
    for (int i = index->comm_count; status == MUSTER_OK && i-- > 0;) {
        const struct comm_records *comm = &index->comms[i];
        if (examined[comm->job] || !is_watched(watch, comm))
            continue;
        examined[comm->job] = true;
        status = examine_job(watch, index, comm->job, may_end, jobs, error);
    }
    free(examined);
    return status;
}

/* Once the file has been written, a full disk is no reason to stop watching. */
static muster_status update_metrics(struct watch *watch, const json_t *jobs, size_t silent_hosts,
                                    muster_error *error)
{
    const muster_status status =
        metrics_write(watch->analyzer->prometheus, jobs, silent_hosts, error);
    watch->has_written_metrics |= status == MUSTER_OK;
    if (status != MUSTER_OK && watch->has_written_metrics && !watch->has_warned)
        fprintf(stderr, "muster analyze: %s; the watch goes on\n", error->text);
    watch->has_warned = status != MUSTER_OK;
    return watch->has_written_metrics ? MUSTER_OK : status;
}

static muster_status analyze(struct watch *watch, const struct job_signs *signs,
                             muster_error *error)
{
    struct analyzer *analyzer = watch->analyzer;
    struct record_index index = {0};
    const uint64_t start = clock_now();
    json_t *jobs = json_array();
    muster_status status = jobs ? MUSTER_OK : FAIL_MEMORY(error, "out of memory");
    if (status == MUSTER_OK && signs->recent > 0)
        status = collector_read_index(&analyzer->collector, false, &index, error);
    const uint64_t read_at = clock_now();
    if (status == MUSTER_OK)
        status = examine_jobs(watch, &index, signs->alive == 0, jobs, error);
    json_t *silent = host_group_silent_hosts(&analyzer->collector.group);
    if (status == MUSTER_OK && analyzer->prometheus)
        status = update_metrics(watch, jobs, json_object_size(silent), error);
    watch->analyzed_at = clock_now();
    /* The wait for a silent host costs nothing. */
    watch->analysis_ns = watch->analyzed_at - (json_object_size(silent) ? read_at : start);
    json_decref(silent);
    json_decref(jobs);
    record_index_free(&index);
    return status;
}

/* NCCL does not always report its kernels, and then only the lack of calls shows a stall. */
static bool is_analysis_due(struct watch *watch, const struct job_signs *signs)
{
    const uint64_t now = clock_now(), stall_ns = watch->analyzer->stall_ns;
    if (signs->calls != watch->calls)
        watch->called_at = now;
    watch->calls = signs->calls;
    const bool is_trouble = signs->wait_ns >= size_min(SUSPECT_WAIT_NS, stall_ns) ||
                            now - watch->called_at >= stall_ns / 2;
    if (signs->recent > 0 && signs->alive == 0)
        return true;
    return now - watch->analyzed_at >=
           (signs->recent > 0 && is_trouble
                ? TROUBLE_PAUSES * watch->analysis_ns
                : size_max(ANALYSIS_PERIOD_NS, USUAL_PAUSES * watch->analysis_ns));
}

static muster_status report_removed_job(struct watch *watch, muster_error *error)
{
    const struct analyzer *analyzer = watch->analyzer;
    watch->has_job = false;
    watch->is_done = !analyzer->keeps_watching;
    if (analyzer->line->json)
        watch->verdict = command_print_json(analyzer->line, report_no_job_json(), EXIT_PASSED);
    else
        puts("the job has ended cleanly, and has removed its records");
    fflush(stdout);
    return analyze(watch, &(struct job_signs){0}, error);
}

/* A job whose hosts are all silent has not ended cleanly, but nothing more can be learnt of it. */
static muster_status end_without_records(struct watch *watch, muster_error *error)
{
    json_t *silent = host_group_silent_hosts(&watch->analyzer->collector.group);
    const char *host = json_object_iter_key(json_object_iter(silent));
    muster_status status = MUSTER_OK;
    if (!host)
        status = report_removed_job(watch, error);
    else if (!watch->analyzer->keeps_watching)
        status =
            FAIL(error, MUSTER_PEER, "no record of the job is left, and %s does not answer", host);
    json_decref(silent);
    return status;
}

static muster_status poll_jobs(struct watch *watch, muster_error *error)
{
    struct analyzer *analyzer = watch->analyzer;
    const uint64_t start = clock_now();
    struct job_signs signs;
    TRY(collector_read_signs(&analyzer->collector, start - watch->since_ns, &signs, error));
    if (!host_group_is_coordinator(&analyzer->collector.group))
        return MUSTER_OK;
    watch->has_job |= signs.recent > 0;
    watch->empty_polls = signs.recent > 0 ? 0 : watch->empty_polls + 1;
    if (is_analysis_due(watch, &signs))
        TRY(analyze(watch, &signs, error));
    if (signs.recent > 0 && signs.alive == 0 && analyzer->keeps_watching) {
        watch->since_ns = start;
        watch->has_job = false;
    }
    /* A program may replace its communicators. */
    if (watch->has_job && watch->empty_polls > 2)
        return end_without_records(watch, error);
    if (!watch->has_job && !analyzer->keeps_watching &&
        start - watch->since_ns > analyzer->start_timeout_ns)
        return FAIL(error, MUSTER_INVALID,
                    "no job has written a flight record in '%.200s' for %s; a job on NCCL needs "
                    "NCCL_PROFILER_PLUGIN, and --start-timeout gives more time",
                    analyzer->collector.source.paths[0],
                    format_duration(analyzer->start_timeout_ns).text);
    return MUSTER_OK;
}

muster_status analyzer_watch(struct analyzer *analyzer, enum exit_status *verdict,
                             muster_error *error)
{
    struct host_group *group = &analyzer->collector.group;
    struct watch watch = {analyzer, analyzer->started_ns, .suspected = json_object(),
                          .reported = json_object()};
    muster_status status = MUSTER_OK;
    while (status == MUSTER_OK && !watch.is_done && !group->has_ended) {
        const uint64_t next_poll =
            clock_now() + size_max(size_min(POLL_NS, analyzer->stall_ns / 4),
                                   (uint64_t)group->count * POLL_NS_PER_HOST);
        if (host_group_is_coordinator(group))
            status = poll_jobs(&watch, error);
        if (status == MUSTER_OK && !watch.is_done)
            host_group_serve(group, next_poll);
    }
    json_decref(watch.suspected);
    json_decref(watch.reported);
    *verdict = watch.verdict;
    return status;
}
