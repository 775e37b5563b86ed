/* The analysis of a job as text and as JSON. */
#include "tools/analyze/report.h"

#include <inttypes.h>

#include "common/error.h"
#include "formats/json_build.h"

enum { MAX_LISTED = 8 };

static const char *const state_names[] = {"unknown", "running", "ended"};

/* "job 5f0c...: 8 ranks, started 2026-12-25 20:10:11 UTC" */
static muster_error title_of(const struct comm_records *comm, int ranks)
{
    const struct record_head *head = &comm->records->head;
    const time_t opened = (time_t)head->opened_unix_s;
    char date[48] = "at an unknown time";
    struct tm parts;
    if (gmtime_r(&opened, &parts))
        strftime(date, sizeof date, "%F %T UTC", &parts);
    return phrase("job %s%s%s%s: %d rank%s, started %s", record_index_comm_id(comm).text,
                  *head->name ? " (" : "", head->name, *head->name ? ")" : "", ranks,
                  ranks == 1 ? "" : "s", date);
}

static muster_error describe_late_rank(const struct comm_analysis *analysis)
{
    return straggler_describe_rank(&analysis->rank_infos[analysis->late_rank.rank],
                                   analysis->late_rank.late_ns);
}

static muster_error describe_slow_link(const struct comm_analysis *analysis)
{
    const struct slow_link *link = &analysis->slow_link;
    return straggler_describe_link(&analysis->rank_infos[link->rank],
                                   &analysis->rank_infos[link->nic.peer], link);
}

static void print_rank_set(const struct comm_analysis *analysis, const char *label,
                           const struct rank_set *set)
{
    if (rank_set_first(set) >= 0)
        printf("%s: %s\n", label, format_rank_set(analysis->rank_infos, set).text);
}

static muster_error describe_late_job_rank(const struct late_job_rank *late)
{
    return phrase("%s, and the other ranks wait for %.0f%% of the time",
                  straggler_describe_rank(late->rank_info, late->late_ns).text,
                  100 * late->waiting);
}

/* The newest communicator of each other job, from the newest on; NULL if memory runs out. */
static json_t *other_jobs(const struct job_records *job,
                          muster_error (*name)(const struct comm_records *))
{
    const struct record_index *index = job->index;
    bool *seen = calloc((size_t)index->count, sizeof *seen);
    json_t *list = seen ? json_array() : NULL;
    for (int i = index->comm_count; seen && i-- > 0;) {
        const struct comm_records *comm = &index->comms[i];
        if (comm->job != job->number && !seen[comm->job])
            list = json_appended(list, json_string(name(comm).text));
        seen[comm->job] = true;
    }
    free(seen);
    return list;
}

static json_t *silent_hosts(const struct record_index *index)
{
    json_t *list = json_array();
    for (void *at = json_object_iter(index->silent_hosts); at;
         at = json_object_iter_next(index->silent_hosts, at))
        list = json_appended(list, json_string(json_object_iter_key(at)));
    return list;
}

/* ---- Text */

static void print_comm(const struct comm_analysis *analysis)
{
    char diagnosis[DIAGNOSIS_TEXT_SIZE];
    printf("%s, %" PRIu64 " operations\n",
           title_of(analysis->comm->files, analysis->comm->ranks).text, analysis->operations);
    print_rank_set(analysis, "no record", &analysis->missing);
    print_rank_set(analysis, "cut short", &analysis->truncated);
    diagnosis_write(&analysis->diagnosis, analysis->rank_infos, diagnosis);
    fputs(diagnosis, stdout);
    if (!*diagnosis && analysis->failure)
        printf("failure, for which the records show no culprit: %s\n",
               comm_analysis_failure(analysis));
    if (analysis->late_rank.rank >= 0)
        printf("straggler: %s\n", describe_late_rank(analysis).text);
    if (analysis->slow_link.rank >= 0)
        printf("straggler: %s\n", describe_slow_link(analysis).text);
}

static void print_verdict(const struct job_analysis *analysis)
{
    const struct comm_analysis *comm = analysis->comm;
    for (int i = 0; i < analysis->late_count; i++)
        printf("straggler: %s\n", describe_late_job_rank(&analysis->late[i]).text);
    if (analysis->affected > 0)
        printf("this shows in %d more of the job's %d communicators, which --json lists\n",
               analysis->affected, analysis->records.comm_count);
    if (analysis->verdict == VERDICT_PASS && analysis->hides_stragglers)
        puts("these records show no stall and no failure; to show a straggler, they would need all "
             "ranks, and the times of all kernels");
    else if (analysis->verdict == VERDICT_PASS)
        puts("these records show no stall, no failure and no straggler");
    else if (analysis->verdict == VERDICT_INCONCLUSIVE && rank_set_first(&comm->unknown) >= 0)
        printf("INCONCLUSIVE: cannot tell whether the job has stalled without the record%s of %s. "
               "Start muster analyze on all hosts, with srun or mpirun.\n",
               rank_set_size(&comm->unknown) > 1 ? "s" : "",
               format_rank_set(comm->rank_infos, &comm->unknown).text);
    else if (analysis->verdict == VERDICT_INCONCLUSIVE)
        puts("INCONCLUSIVE: cannot tell whether the job has stalled, because a rank waits in "
             "another communicator. Add the records of that communicator.");
}

/* Takes ownership of the list. */
static void print_list(const char *label, const char *separator, json_t *list)
{
    const size_t count = json_array_size(list);
    for (size_t i = 0; i < size_min(count, MAX_LISTED); i++)
        printf("%s%s", i ? separator : label, json_string_value(json_array_get(list, i)));
    if (count > MAX_LISTED)
        printf("%sand %zu more, which --json lists", separator, count - MAX_LISTED);
    if (count > 0)
        putchar('\n');
    json_decref(list);
}

static muster_error title_of_files(const struct comm_records *comm)
{
    const struct record_head *head = &comm->records->head;
    return title_of(comm, head->flags & RECORD_RANKS_UNKNOWN ? comm->count : (int)head->ranks);
}

muster_status report_print(struct job_analysis *analysis, const struct job_summary *summary,
                           const char *trace, muster_error *error)
{
    for (int i = 0; i < analysis->shown_count; i++) {
        TRY(job_analysis_select(analysis, i, error));
        print_comm(analysis->comm);
    }
    print_verdict(analysis);
    print_list("no answer from: ", ", ", silent_hosts(analysis->records.index));
    if (analysis->comm->diagnosis.cause_count == 0)
        job_summary_print(summary);
    if (trace)
        printf("trace: %s\n", trace);
    print_list("\nalso here, for --job:\n  ", "\n  ",
               other_jobs(&analysis->records, title_of_files));
    return MUSTER_OK;
}

/* ---- JSON */

static json_t *rank_set_json(const struct comm_analysis *analysis, const struct rank_set *set)
{
    json_t *list = json_array();
    for (int rank = -1; (rank = rank_set_next(set, rank + 1)) >= 0;)
        if (analysis->rank_infos[rank].job_rank != RECORD_NO_JOB_RANK)
            list = json_appended(list, json_integer(analysis->rank_infos[rank].job_rank));
    return list;
}

/* The host of each rank that rank_set_json lists. */
static json_t *hosts_json(const struct comm_analysis *analysis, const struct rank_set *set)
{
    json_t *list = json_array();
    for (int rank = -1; (rank = rank_set_next(set, rank + 1)) >= 0;)
        if (analysis->rank_infos[rank].job_rank != RECORD_NO_JOB_RANK)
            list = json_appended(list, json_text_or_null(analysis->rank_infos[rank].host));
    return list;
}

static json_t *add_causes(json_t *list, const struct comm_analysis *analysis)
{
    for (int i = 0; i < analysis->diagnosis.cause_count; i++) {
        const struct cause *cause = &analysis->diagnosis.causes[i];
        json_t *kinds = json_array();
        for (int kind = 0; kind < CAUSE_KINDS; kind++)
            if (cause->kinds >> kind & 1)
                kinds = json_appended(kinds, json_string(cause_names[kind]));
        list = json_appended(list, json_pack("{s:o, s:b, s:o, s:o, s:o, s:s}", "kinds", kinds,
                                             "in_doubt", cause->in_doubt, "ranks",
                                             rank_set_json(analysis, &cause->ranks), "hosts",
                                             hosts_json(analysis, &cause->ranks), "text",
                                             json_text(cause->text), "communicator",
                                             record_index_comm_id(analysis->comm->files).text));
    }
    return list;
}

static json_t *late_rank_json(const struct record_rank_info *rank_info, uint64_t late_ns,
                              const char *text)
{
    return json_pack("{s:s, s:i, s:s, s:f, s:o}", "kind", "rank", "rank", rank_info->job_rank,
                     "host", rank_info->host, "late_us", (double)late_ns / NS_PER_US, "text",
                     json_text(text));
}

static json_t *add_stragglers(json_t *list, const struct comm_analysis *analysis)
{
    const struct late_rank *late = &analysis->late_rank;
    const struct slow_link *link = &analysis->slow_link;
    if (late->rank >= 0)
        list = json_appended(list, late_rank_json(&analysis->rank_infos[late->rank], late->late_ns,
                                                  describe_late_rank(analysis).text));
    if (link->rank >= 0)
        list = json_appended(
            list, json_pack("{s:s, s:i, s:s, s:s, s:i, s:s, s:I, s:f, s:f, s:o}", "kind", "link",
                            "rank", analysis->rank_infos[link->rank].job_rank, "host",
                            analysis->rank_infos[link->rank].host, "nic", link->nic.name, "peer",
                            analysis->rank_infos[link->nic.peer].job_rank, "peer_nic",
                            link->nic.peer_nic, "bytes", (json_int_t)link->nic.bytes, "busy_us",
                            (double)link->nic.busy_ns / NS_PER_US, "usual_us",
                            (double)link->usual_ns / NS_PER_US, "text",
                            json_text(describe_slow_link(analysis).text)));
    return list;
}

static json_t *comm_json(const struct comm_analysis *analysis)
{
    const struct record_head *head = &analysis->comm->files->records->head;
    const struct diagnosis *diagnosis = &analysis->diagnosis;
    return json_pack(
        "{s:s, s:o, s:s, s:i, s:I, s:I, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:b}", "id",
        record_index_comm_id(analysis->comm->files).text, "name", json_text_or_null(head->name),
        "engine", analysis->comm->from_nccl ? "nccl" : "muster", "ranks", analysis->comm->ranks,
        "started_unix_s", (json_int_t)head->opened_unix_s, "operations",
        (json_int_t)analysis->operations, "missing", rank_set_json(analysis, &analysis->missing),
        "cut_short", rank_set_json(analysis, &analysis->truncated), "failure",
        json_text_or_null(comm_analysis_failure(analysis)), "headline",
        json_text_or_null(diagnosis->headline), "causes", add_causes(json_array(), analysis),
        "waiting", rank_set_json(analysis, &diagnosis->waiters), "stragglers",
        add_stragglers(json_array(), analysis), "inconclusive",
        comm_analysis_is_inconclusive(analysis));
}

json_t *report_job_json(struct job_analysis *analysis, const struct job_summary *summary)
{
    const struct job_records *job = &analysis->records;
    json_t *causes = json_array(), *stragglers = json_array();
    const char *failure = "";
    for (int i = 0; i < analysis->shown_count; i++) {
        causes = json_unless_failed(causes, job_analysis_select(analysis, i, NULL) != MUSTER_OK);
        causes = add_causes(causes, analysis->comm);
        stragglers = add_stragglers(stragglers, analysis->comm);
        failure = *failure ? failure : comm_analysis_failure(analysis->comm);
    }
    for (const struct late_job_rank *at = analysis->late;
         at < analysis->late + analysis->late_count; at++)
        stragglers = json_appended(stragglers, late_rank_json(at->rank_info, at->late_ns,
                                                              describe_late_job_rank(at).text));
    json_t *members =
        json_pack("{s:s, s:s, s:s, s:i, s:f, s:o, s:o, s:o}", "job",
                  record_index_comm_id(job->comms->files).text, "verdict",
                  verdict_names[analysis->verdict], "state", state_names[analysis->state], "ranks",
                  job->largest->ranks > job->rank_count ? job->largest->ranks : job->rank_count,
                  "longest_wait_s", (double)analysis->longest_wait_ns / NS_PER_S, "failure",
                  json_text_or_null(failure), "causes", causes, "stragglers", stragglers);
    return json_merged(members, job_summary_json(summary));
}

json_t *report_details_json(struct job_analysis *analysis, const char *trace)
{
    const struct job_records *job = &analysis->records;
    json_t *comms = json_array();
    for (int i = 0; i < job->comm_count; i++) {
        const bool is_made =
            comm_analysis_make(analysis->comm, job, &job->comms[i], NULL) == MUSTER_OK;
        comms = json_appended(comms, is_made ? comm_json(analysis->comm) : NULL);
    }
    return json_pack("{s:o, s:o, s:o, s:O, s:o}", "communicators", comms, "silent_hosts",
                     silent_hosts(job->index), "other_jobs", other_jobs(job, record_index_comm_id),
                     "passed_over", job->index->skipped, "trace", json_text(trace));
}

json_t *report_no_job_json(void)
{
    return json_merged(
        json_pack("{s:n, s:s, s:s, s:i, s:f, s:n, s:[], s:[], s:[], s:[], s:[], s:[], s:n}", "job",
                  "verdict", verdict_names[VERDICT_PASS], "state", state_names[JOB_ENDED], "ranks",
                  0, "longest_wait_s", 0.0, "failure", "causes", "stragglers", "communicators",
                  "silent_hosts", "other_jobs", "passed_over", "trace"),
        job_summary_json(&(struct job_summary){0}));
}
