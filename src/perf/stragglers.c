/* Naming the rank or the link that slows a run down. */
#include "perf/stragglers.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/error.h"
#include "engine/flight/straggler.h"
#include "perf/output.h"
#include "perf/waiting.h"

/* Lateness hides in long operations, so a part of the measurements is enough; but not one alone. */
enum { LEAST_MEASUREMENTS = 2, MEASUREMENT_PARTS = 4 };

static const struct record *record_of(const struct rank *rank)
{
    const struct job *job = rank->job;
    return job->engine->record && job->ranks > 1 ? job->engine->record(rank->session) : NULL;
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
    const struct pace mine = pace_of(record, operations);
    void *paces = NULL;
    TRY(wait_collect(rank, &mine, sizeof mine, &paces));
    if (!paces)
        return MUSTER_OK;
    const struct latecomer found = straggler_find_rank(paces, job->ranks);
    free(paces);
    job->lateness.measurements++;
    if (found.rank >= 0) {
        job->lateness.counts[found.rank]++;
        job->lateness.sums_ns[found.rank] += found.late_ns;
    }
    return MUSTER_OK;
}

static struct record_seat seat_of(const struct job *job, int index)
{
    const struct seat *seat = &job->seats[index];
    struct record_seat known = {
        .pid = seat->pid, .device = (int16_t)seat->device, .job_rank = (uint16_t)index};
    snprintf(known.host, sizeof known.host, "%.63s", seat->host);
    return known;
}

static void name_latecomers(struct job *job)
{
    const struct lateness *lateness = &job->lateness;
    for (int index = 0; index < job->ranks; index++) {
        const uint64_t count = lateness->counts[index];
        const struct record_seat seat = seat_of(job, index);
        if (count >= size_max(LEAST_MEASUREMENTS, lateness->measurements / MEASUREMENT_PARTS))
            output_note(job, "Straggler: %s, in %" PRIu64 " of %" PRIu64 " measurements",
                        straggler_describe_rank(&seat, lateness->sums_ns[index] / count).text,
                        count, lateness->measurements);
    }
}

static void name_slow_link(struct job *job, const struct traffic_log *logs)
{
    const struct slow_link link = straggler_find_link(logs, job->ranks);
    if (link.rank < 0)
        return;
    const struct record_seat from = seat_of(job, link.rank);
    const struct record_seat to = seat_of(job, (int)link.nic.peer);
    output_note(job, "Straggler: %s", straggler_describe_link(&from, &to, &link).text);
}

muster_status stragglers_report(struct rank *rank)
{
    const struct record *record = record_of(rank);
    if (!record)
        return MUSTER_OK;
    struct traffic_log mine;
    traffic_log_of(&mine, record);
    for (int nic = 0; nic < RECORD_NICS; nic++)
        mine.nics[nic].peer = record->seats[mine.nics[nic].peer].job_rank;
    void *logs = NULL;
    TRY(wait_collect(rank, &mine, sizeof mine, &logs));
    if (logs) {
        name_latecomers(rank->job);
        name_slow_link(rank->job, logs);
    }
    free(logs);
    return MUSTER_OK;
}
