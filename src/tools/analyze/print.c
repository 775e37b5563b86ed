/* A communicator's analysis as text and as JSON. Ranks are numbered as in the whole job. */
#include "tools/analyze/print.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/clock.h"
#include "common/error.h"

muster_error analyze_title(const struct comm_records *comm)
{
    const struct record_head *head = &comm->records->head;
    const time_t opened = (time_t)head->opened_unix_s;
    char date[48] = "at an unknown time";
    struct tm parts;
    if (gmtime_r(&opened, &parts))
        strftime(date, sizeof date, "%F %T UTC", &parts);
    muster_error title;
    error_format(&title, "job %s: %u rank%s, started %s", record_index_comm_id(comm).text,
                 head->ranks, head->ranks == 1 ? "" : "s", date);
    return title;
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

void analyze_print(const struct comm_analysis *analysis)
{
    char diagnosis[DIAGNOSIS_TEXT_SIZE];
    printf("%s, %" PRIu64 " operations\n", analyze_title(analysis->comm).text,
           analysis->operations);
    print_rank_set(analysis, "no record", &analysis->missing);
    print_rank_set(analysis, "cut short", &analysis->truncated);
    diagnosis_write(&analysis->diagnosis, analysis->rank_infos, diagnosis);
    fputs(diagnosis, stdout);
    if (!*diagnosis && *analysis->failure)
        printf("failure, for which the records show no culprit: %s\n", analysis->failure);
    if (analysis->late_rank.rank >= 0)
        printf("straggler: %s\n", describe_late_rank(analysis).text);
    if (analysis->slow_link.rank >= 0)
        printf("straggler: %s\n", describe_slow_link(analysis).text);
    if (comm_analysis_has_finding(analysis))
        return;
    if (rank_set_first(&analysis->unknown) >= 0)
        printf("INCONCLUSIVE: cannot tell whether the job has stalled without the record%s of %s. "
               "Gather the files of all hosts.\n",
               rank_set_size(&analysis->unknown) > 1 ? "s" : "",
               format_rank_set(analysis->rank_infos, &analysis->unknown).text);
    else if (analysis->waits_elsewhere)
        puts("INCONCLUSIVE: cannot tell whether the job has stalled, because a rank waits in "
             "another communicator. Add the records of that communicator.");
    else
        puts("these records show no stall, no failure and no straggler");
}

static json_t *rank_set_json(const struct comm_analysis *analysis, const struct rank_set *set)
{
    json_t *list = json_array();
    for (int rank = 0; rank < PLAN_MAX_RANKS; rank++)
        if (set->has[rank])
            list = json_appended(list, json_integer(analysis->rank_infos[rank].job_rank));
    return list;
}

static json_t *causes_json(const struct comm_analysis *analysis)
{
    json_t *list = json_array();
    for (int i = 0; i < analysis->diagnosis.cause_count; i++) {
        const struct cause *cause = &analysis->diagnosis.causes[i];
        json_t *kinds = json_array();
        for (int kind = 0; kind < CAUSE_KINDS; kind++)
            if (cause->kinds >> kind & 1)
                kinds = json_appended(kinds, json_string(cause_names[kind]));
        list = json_appended(list, json_pack("{s:o, s:b, s:o, s:o}", "kinds", kinds, "in_doubt",
                                             cause->in_doubt, "ranks",
                                             rank_set_json(analysis, &cause->ranks), "text",
                                             json_text(cause->text)));
    }
    return list;
}

static json_t *stragglers_json(const struct comm_analysis *analysis)
{
    const struct late_rank *late = &analysis->late_rank;
    const struct slow_link *link = &analysis->slow_link;
    json_t *list = json_array();
    if (late->rank >= 0)
        list = json_appended(list, json_pack("{s:s, s:i, s:f, s:o}", "kind", "rank", "rank",
                                             analysis->rank_infos[late->rank].job_rank, "late_us",
                                             (double)late->late_ns / NS_PER_US, "text",
                                             json_text(describe_late_rank(analysis).text)));
    if (link->rank >= 0)
        list = json_appended(
            list, json_pack("{s:s, s:i, s:s, s:i, s:s, s:I, s:f, s:f, s:o}", "kind", "link", "rank",
                            analysis->rank_infos[link->rank].job_rank, "nic", link->nic.name,
                            "peer", analysis->rank_infos[link->nic.peer].job_rank, "peer_nic",
                            link->nic.peer_nic, "bytes", (json_int_t)link->nic.bytes, "busy_us",
                            (double)link->nic.busy_ns / NS_PER_US, "usual_us",
                            (double)link->usual_ns / NS_PER_US, "text",
                            json_text(describe_slow_link(analysis).text)));
    return list;
}

json_t *analyze_json(const struct comm_analysis *analysis)
{
    const struct record_head *head = &analysis->comm->records->head;
    const struct diagnosis *diagnosis = &analysis->diagnosis;
    return json_pack(
        "{s:s, s:i, s:I, s:I, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:b}", "id",
        record_index_comm_id(analysis->comm).text, "ranks", head->ranks, "started_unix_s",
        (json_int_t)head->opened_unix_s, "operations", (json_int_t)analysis->operations, "missing",
        rank_set_json(analysis, &analysis->missing), "cut_short",
        rank_set_json(analysis, &analysis->truncated), "failure",
        json_text_or_null(analysis->failure), "headline", json_text_or_null(diagnosis->headline),
        "causes", causes_json(analysis), "waiting", rank_set_json(analysis, &diagnosis->waiters),
        "stragglers", stragglers_json(analysis), "inconclusive",
        comm_analysis_is_inconclusive(analysis));
}
