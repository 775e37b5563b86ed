/* Reading the records of one communicator, and drawing conclusions from them. */
#include "tools/analyze/comm_analysis.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/error.h"
#include "common/record/record_file.h"
#include "tools/analyze/liveness.h"

/* Hosts' clocks are compared once, and then drift apart by at most one part in this many. */
enum { DRIFT_PARTS = 20000 };

/* By rank. */
struct reading {
    struct evidence evidence;
    struct pace paces[PLAN_MAX_RANKS];
    struct traffic_log logs[PLAN_MAX_RANKS];
    struct testimony testimonies[PLAN_MAX_RANKS];
    struct record record; /* the one that was read last */
    struct excerpt excerpts[TIMESTAMP_COUNT / EXCERPT_DEEDS];
};

static void learn_seats(struct dossier *dossier, const struct record *record, size_t bytes)
{
    const struct record_head *head = &record->front.head;
    for (uint32_t rank = 0; rank < head->ranks; rank++)
        if (!dossier->seats[rank].pid && record->seats[rank].pid &&
            (const char *)&record->seats[rank + 1] <= (const char *)record + bytes)
            dossier->seats[rank] = record->seats[rank];
    dossier->seats[head->rank] = head->seat;
}

static muster_status trace(struct reading *reading, struct chrome_trace *timeline,
                           muster_error *error)
{
    struct excerpt_cursor cursor = {0};
    size_t count = 0;
    do
        excerpt_take(&reading->excerpts[count++], &reading->record, &cursor);
    while (count < COUNT_OF(reading->excerpts) && excerpt_count(&reading->record, &cursor) > 0);
    return chrome_trace_add(timeline, reading->excerpts, count, error);
}

/* A record says nothing without its waits, and a part of its calls would mislead. */
static void take_record(struct reading *reading, size_t bytes)
{
    const struct record *record = &reading->record;
    const uint32_t rank = record->front.head.rank;
    if (bytes < offsetof(struct record, front.network))
        return;
    struct testimony *testimony = &reading->testimonies[rank];
    testimony_take(testimony, record);
    reading->evidence.testimonies[rank] = testimony;
    const uint64_t calls = size_min(record->front.calls, TIMESTAMP_COUNT - 1) + 1;
    if (bytes < offsetof(struct record, calls) + calls * sizeof(struct record_call))
        testimony->deed_count = 0;
    reading->paces[rank] = pace_of(record, TIMESTAMP_COUNT);
    if (bytes >= sizeof record->front)
        traffic_log_of(&reading->logs[rank], record);
}

static muster_status read_all(struct dossier *dossier, const struct shelf *shelf,
                              struct reading *reading, struct chrome_trace *timeline,
                              muster_error *error)
{
    const struct record_head *head = &reading->record.front.head;
    for (size_t i = 0; i < dossier->bundle->count; i++) {
        const struct shelved *file = &dossier->bundle->records[i];
        muster_error reason = {"has been replaced"};
        size_t bytes = 0;
        /* A job that ends meanwhile removes its records. */
        if (record_read(file->path, &reading->record, &bytes, &reason) != MUSTER_OK ||
            head->ranks != file->head.ranks || head->rank != file->head.rank) {
            shelf->warn(shelf->context, file->path, reason.text);
            continue;
        }
        dossier->missing.has[head->rank] = false;
        dossier->cut.has[head->rank] = bytes < sizeof reading->record;
        learn_seats(dossier, &reading->record, bytes);
        take_record(reading, bytes);
        if (timeline)
            TRY(trace(reading, timeline, error));
    }
    return MUSTER_OK;
}

/* A failure that a rank met itself comes before one that it was told of. */
static void sum_up(struct dossier *dossier, const struct evidence *evidence)
{
    const struct record_front *first = NULL;
    for (int rank = 0; rank < evidence->ranks; rank++) {
        if (!evidence->testimonies[rank])
            continue;
        const struct record_front *front = &evidence->testimonies[rank]->front;
        dossier->operations = size_max(dossier->operations, front->calls);
        if (front->failure.at_ns && (!first || (first->failure.status == MUSTER_PEER &&
                                                front->failure.status != MUSTER_PEER)))
            first = front;
    }
    if (first)
        snprintf(dossier->failure, sizeof dossier->failure, "%s",
                 *first->failure.text ? first->failure.text : "of an unknown kind");
}

/* Whether it starts most of the operations that both have run later than the other, by that much.
 */
static bool starts_later(const struct testimony *late, const struct testimony *other,
                         uint64_t by_ns)
{
    const struct record_head *head = &late->front.head;
    const bool one_clock = strcmp(head->seat.host, other->front.head.seat.host) == 0;
    const uint64_t ahead_ns = one_clock ? 0 : head->ahead_ns - other->front.head.ahead_ns;
    int balance = 0;
    for (const struct deed *mine = late->deeds; mine < late->deeds + late->deed_count; mine++) {
        const struct deed *theirs = testimony_deed(other, mine->call.number);
        if (!mine->start_ns || !theirs || !theirs->start_ns)
            continue;
        const uint64_t doubt_ns = one_clock ? 0 : (mine->start_ns - head->opened_ns) / DRIFT_PARTS;
        const uint64_t lead_ns = mine->start_ns - ahead_ns + doubt_ns - theirs->start_ns;
        balance += (int64_t)(lead_ns - by_ns) >= 0 ? 1 : -1;
    }
    return balance >= 0;
}

/* A rank that merely ends early, and then waits elsewhere for the others, has long gaps too. */
static struct latecomer find_latecomer(const struct reading *reading)
{
    const struct evidence *evidence = &reading->evidence;
    const struct latecomer found = straggler_find_rank(reading->paces, evidence->ranks);
    for (int rank = 0; found.rank >= 0 && rank < evidence->ranks; rank++)
        if (rank != found.rank && reading->paces[rank].cycle_ns &&
            starts_later(&reading->testimonies[found.rank], &reading->testimonies[rank],
                         found.late_ns / 2))
            return found;
    return (struct latecomer){-1, 0};
}

static void find_gaps(struct dossier *dossier, const struct shelf *shelf,
                      const struct evidence *evidence)
{
    const bool whole_files = crowd_first(&dossier->cut) < 0;
    roll_call_unknown(evidence, shelf->in_place && whole_files, &dossier->unknown);
    size_t chosen = 0;
    for (size_t i = 0; i < shelf->bundle_count; i++)
        chosen += shelf->bundles[i].chosen;
    for (int rank = 0; rank < evidence->ranks && chosen == 1; rank++)
        dossier->waits_elsewhere |=
            evidence->testimonies[rank] && evidence->testimonies[rank]->front.pulse.elsewhere.pid;
}

static void conclude(struct dossier *dossier, const struct shelf *shelf, struct reading *reading)
{
    roll_call(&reading->evidence);
    find_gaps(dossier, shelf, &reading->evidence);
    sum_up(dossier, &reading->evidence);
    diagnosis_make(&dossier->diagnosis, &reading->evidence);
    if (dossier->diagnosis.cause_count > 0)
        return;
    dossier->latecomer = find_latecomer(reading);
    dossier->slow_link = straggler_find_link(reading->logs, reading->evidence.ranks);
}

muster_status dossier_make(struct dossier *dossier, const struct shelf *shelf,
                           const struct bundle *bundle, struct chrome_trace *timeline,
                           muster_error *error)
{
    struct reading *reading = calloc(1, sizeof *reading);
    if (!reading)
        return FAIL(error, MUSTER_NO_MEMORY, "out of memory");
    *dossier = (struct dossier){.bundle = bundle, .latecomer.rank = -1, .slow_link.rank = -1};
    reading->evidence.ranks = (int)bundle->records->head.ranks;
    reading->evidence.seats = dossier->seats;
    for (int rank = 0; rank < reading->evidence.ranks; rank++) {
        dossier->seats[rank].job_rank = (uint16_t)rank;
        dossier->missing.has[rank] = true;
    }
    const muster_status status = read_all(dossier, shelf, reading, timeline, error);
    if (status == MUSTER_OK)
        conclude(dossier, shelf, reading);
    free(reading);
    return status;
}
