/* Rank 0 gets the counters of all processes, notes what has risen, and puts all into the file. */
#include "perf/annotations/soak_counters.h"

#include <stdlib.h>

#include "counters/counter_json.h"
#include "counters/watch.h"

enum { MAX_NOTES_OF_A_KIND = 16 };

muster_status soak_counters_start(struct job *job)
{
    struct counter_watch *watch = NULL;
    if (job->options.soak_seconds <= 0)
        return MUSTER_OK;
    const muster_status status =
        counter_watch_start_job(&watch, &job->processes, job->local_infos, job->local_ranks,
                                job->options.timeout_seconds, &job->error);
    job->counters = watch;
    return status;
}

muster_status soak_counters_begin(struct rank *rank)
{
    if (rank->job->options.soak_seconds <= 0)
        return MUSTER_OK;
    if (rank_is_first_local(rank))
        counter_watch_mark(rank->job->counters, rank->job->benchmark->name, true);
    return rank_barrier(rank);
}

/* The rank has gathered the traffic of every rank's NICs. Only Muster's engine tells it. */
static bool has_carried_data(const void *context, const struct counter_rise *rise)
{
    const struct rank *rank = context;
    const struct nic_bytes *all = rank->gathered;
    for (int other = 0; other < rank->job->ranks; other++, all += RECORD_NICS)
        if (strcmp(rank->job->rank_infos[other].host, rise->host) == 0 &&
            nic_bytes_has_traffic(all, rise->part.name))
            return true;
    return rise->part.kind == COUNTER_PART_GPU;
}

/* Returns how many rises have that severity. */
static int note_rises(struct job *job, const struct counter_report *report,
                      enum counter_severity severity)
{
    const char *label = severity == COUNTER_FAULT ? "fault" : "warning";
    int count = 0;
    for (const struct counter_rise *rise = report->rises; rise < report->rises + report->rise_count;
         rise++)
        if (counter_rise_severity(rise) == severity && count++ < MAX_NOTES_OF_A_KIND)
            output_note(job, "Counter %s on %s: %s. %s", label, rise->host,
                        counter_rise_text(rise).text, counter_rise_advice(rise));
    if (count > MAX_NOTES_OF_A_KIND)
        output_note(job, "%d more counters show a %s; -J lists them all",
                    count - MAX_NOTES_OF_A_KIND, label);
    return count;
}

/* Returns whether the counters show a fault. */
static bool publish(struct rank *rank, struct counter_report *report)
{
    struct job *job = rank->job;
    if (!counter_report_has_readings(report) && report->gap_count == 0)
        return false;
    counter_report_mark_used(report, has_carried_data, rank);
    const int faults = note_rises(job, report, COUNTER_FAULT);
    note_rises(job, report, COUNTER_WARNING);
    for (int i = 0; i < report->gap_count && i < MAX_NOTES_OF_A_KIND; i++)
        output_note(job, "Unchecked on %s: %s", report->gaps[i].host,
                    counter_gap_text(&report->gaps[i]).text);
    if (faults == 0 && counter_report_has_readings(report))
        output_note(job, "No fault in the %s counters", counter_report_groups(report).text);
    results_file_counters(job->output.results, counter_report_json(report));
    return faults > 0;
}

static muster_status gather_and_judge(struct rank *rank, struct counter_report *report)
{
    const struct job *job = rank->job;
    struct nic_bytes nics[RECORD_NICS] = {0};
    if (rank_is_first_local(rank)) {
        counter_watch_mark(job->counters, "the end", false);
        TRY(counter_watch_report(job->counters, report, &rank->error));
    }
    TRY(counter_report_exchange(report, rank->bootstrap, rank->index, job->ranks, &rank->error));
    if (job->backend->nic_bytes)
        job->backend->nic_bytes(rank->session, nics);
    TRY(rank_gather(rank, nics, sizeof nics));
    int64_t has_fault = rank->index == 0 && publish(rank, report);
    TRY(rank_all_max(rank, &has_fault));
    rank->summary.fails_for_counters = has_fault && !job->options.allow_degraded;
    return MUSTER_OK;
}

muster_status soak_counters_report(struct rank *rank)
{
    struct counter_report report = {0};
    if (rank->job->options.soak_seconds <= 0)
        return MUSTER_OK;
    rank_set_activity(rank, "reading the error counters");
    const muster_status status = gather_and_judge(rank, &report);
    counter_report_free(&report);
    return status;
}

void soak_counters_after_failure(struct job *job)
{
    struct counter_report report = {0};
    (void)counter_watch_report(job->counters, &report, NULL);
    for (int i = 0, count = 0; i < report.rise_count && count < MAX_NOTES_OF_A_KIND; i++) {
        const struct counter_rise *rise = &report.rises[i];
        if (counter_rise_severity(rise) == COUNTER_NORMAL)
            continue;
        text_output_error(job->program, "on %s, %s", rise->host, counter_rise_text(rise).text);
        count++;
    }
    if (counter_report_has_readings(&report))
        results_file_counters(job->output.results, counter_report_json(&report));
    counter_report_free(&report);
}
