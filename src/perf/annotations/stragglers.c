/*
 * Naming the rank or the link that slows a run down. A fault that begins late in a soak hardly
 * moves the figures of the whole run, so each window of a few whole sweeps is also judged by
 * itself.
 */
#include "perf/annotations/stragglers.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/error.h"
#include "engine/diagnosis/straggler.h"
#include "perf/output/output.h"
#include "perf/rank.h"

/* Long operations hide lateness, so a quarter of the measurements is enough, but not one. */
enum { MIN_MEASUREMENTS = 2, MEASUREMENT_PARTS = 4 };

#define MIN_WINDOW_NS (3 * NS_PER_S)

static const struct record *record_of(const struct rank *rank)
{
    const struct job *job = rank->job;
    return job->backend->record && job->ranks > 1 ? job->backend->record(rank->session) : NULL;
}

void stragglers_begin(struct rank *rank)
{
    struct straggler_search *search = &rank->job->stragglers;
    if (rank->index == 0)
        search->start_ns = search->window_start_ns = clock_now();
}

static void count_measurement(struct straggler_search *search, struct late_rank found)
{
    search->measurements++;
    search->window_measurements++;
    if (found.rank < 0)
        return;
    struct late_counts *late = &search->ranks[found.rank];
    late->sum_ns += found.late_ns;
    if (late->count++ == 0)
        late->first_ns = clock_now();
    if (late->window_count++ == 0)
        late->window_first_ns = clock_now();
}

muster_status stragglers_observe(struct rank *rank, uint64_t operations)
{
    struct job *job = rank->job;
    /* A barrier releases ranks at different times, which is no fault of theirs. */
    const bool barriers = job->options.blocking == BLOCK_WITH_BARRIER ||
                          job->options.blocking == BLOCK_EACH_ITERATION;
    const struct record *record = barriers ? NULL : record_of(rank);
    if (!record)
        return MUSTER_OK;
    const struct rank_pace mine = straggler_pace_of(record, operations);
    TRY(rank_gather(rank, &mine, sizeof mine));
    if (rank->gathered)
        count_measurement(&job->stragglers, straggler_find_rank(rank->gathered, job->ranks));
    return MUSTER_OK;
}

static struct record_rank_info record_info_of(const struct job *job, int index)
{
    const struct rank_info *rank_info = &job->rank_infos[index];
    struct record_rank_info known = {
        .pid = rank_info->pid, .device = (int16_t)rank_info->device, .job_rank = (uint16_t)index};
    snprintf(known.host, sizeof known.host, "%.63s", rank_info->host);
    return known;
}

static bool is_often(uint64_t count, uint64_t measurements)
{
    return count >= size_max(MIN_MEASUREMENTS, measurements / MEASUREMENT_PARTS);
}

static void record_late_rank(struct job *job, int index, uint64_t since_ns)
{
    struct straggler_search *search = &job->stragglers;
    struct late_counts *late = &search->ranks[index];
    const struct record_rank_info rank_info = record_info_of(job, index);
    const uint64_t mean_ns = late->sum_ns / late->count;
    struct run_fact record = run_fact_make(FACT_STRAGGLER, STRAGGLER_RANK, SOURCE_MUSTER, index,
                                           "%s, in %" PRIu64 " of %" PRIu64 " measurements",
                                           straggler_describe_rank(&rank_info, mean_ns).text,
                                           late->count, search->measurements);
    record.value = (double)mean_ns / NS_PER_US;
    record.count = late->count;
    record.unix_us = clock_unix_us(since_ns);
    fact_list_add(&search->found, record);
}

static void record_slow_link(struct job *job, const struct nic_traffic *logs, uint64_t since_ns)
{
    const struct slow_link link = straggler_find_link(logs, job->ranks);
    if (link.rank < 0)
        return;
    const struct record_rank_info from = record_info_of(job, link.rank);
    const struct record_rank_info to = record_info_of(job, (int)link.nic.peer);
    struct run_fact record = run_fact_make(FACT_STRAGGLER, STRAGGLER_LINK, SOURCE_MUSTER, link.rank,
                                           "%s", straggler_describe_link(&from, &to, &link).text);
    record.peer = (int)link.nic.peer;
    snprintf(record.nic, sizeof record.nic, "%s", link.nic.name);
    snprintf(record.peer_nic, sizeof record.peer_nic, "%s", link.nic.peer_nic);
    record.value = (double)link.nic.busy_ns / (double)size_max(link.usual_ns, 1);
    record.unix_us = clock_unix_us(since_ns);
    fact_list_add(&job->stragglers.found, record);
}

/* Judges the window if it is long enough, and then begins the next window. */
static void end_window(struct rank *rank, struct nic_traffic *logs)
{
    struct job *job = rank->job;
    struct straggler_search *search = &job->stragglers;
    if (clock_now() - search->window_start_ns < MIN_WINDOW_NS)
        return;
    for (int index = 0; index < job->ranks; index++) {
        struct late_counts *late = &search->ranks[index];
        if (is_often(late->window_count, search->window_measurements))
            record_late_rank(job, index, late->window_first_ns);
        late->window_count = 0;
    }
    struct nic_traffic *since = search->window_traffic;
    for (int index = 0; since && index < job->ranks; index++)
        since[index] = straggler_traffic_since(&logs[index], &since[index]);
    record_slow_link(job, since ? since : logs, search->window_start_ns);
    free(since);
    search->window_traffic = logs;
    rank->gathered = NULL; /* so that the next gather does not free the logs */
    search->window_start_ns = clock_now();
    search->window_measurements = 0;
    results_file_facts(job->output.results, &search->found);
}

/* Only rank 0 gets the logs, and only where the backend keeps a flight record. */
static muster_status collect_traffic(struct rank *rank, struct nic_traffic **logs)
{
    const struct record *record = record_of(rank);
    *logs = NULL;
    if (!record)
        return MUSTER_OK;
    struct nic_traffic mine;
    straggler_read_traffic(&mine, record);
    for (int nic = 0; nic < RECORD_NICS; nic++)
        mine.nics[nic].peer = record_rank_infos(record)[mine.nics[nic].peer].job_rank;
    TRY(rank_gather(rank, &mine, sizeof mine));
    *logs = rank->gathered;
    return MUSTER_OK;
}

muster_status stragglers_end_sweep(struct rank *rank)
{
    struct nic_traffic *logs;
    TRY(collect_traffic(rank, &logs));
    if (logs)
        end_window(rank, logs);
    return MUSTER_OK;
}

muster_status stragglers_report(struct rank *rank)
{
    struct job *job = rank->job;
    struct straggler_search *search = &job->stragglers;
    struct nic_traffic *logs;
    TRY(collect_traffic(rank, &logs));
    if (!logs)
        return MUSTER_OK;
    end_window(rank, logs);
    for (int index = 0; index < job->ranks; index++)
        if (is_often(search->ranks[index].count, search->measurements))
            record_late_rank(job, index, search->ranks[index].first_ns);
    record_slow_link(job, logs, search->start_ns);
    results_file_facts(job->output.results, &search->found);
    for (int i = 0; i < search->found.count; i++)
        output_note(job, "Straggler: %s", search->found.entries[i].fact.text.text);
    stragglers_close(job);
    return MUSTER_OK;
}

void stragglers_close(struct job *job)
{
    free(job->stragglers.window_traffic);
    fact_list_free(&job->stragglers.found);
    memset(&job->stragglers, 0, sizeof job->stragglers);
}
