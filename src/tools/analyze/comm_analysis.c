/* Reading the records of one communicator, and drawing conclusions from them. */
#include "tools/analyze/comm_analysis.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/host.h"
#include "common/record/record_file.h"
#include "engine/diagnosis/diagnosis.h"

/* ---- Which ranks were running to the end. A postmortem asks the ranks instead */

/* A rank that runs renews its heartbeat far more often than this. */
#define SILENCE_NS (1500 * NS_PER_MS)

struct liveness_scan {
    enum process_state states[RECORD_MAX_RANKS]; /* PROCESS_HIDDEN on other hosts */
    bool any_runs;
    bool any_awake_at_failure;

    /* The longest wait, on rank 0's clock; zeros for none. */
    uint64_t since_ns, seen_ns;
};

/* It looks at the processes of this host, too. */
static void scan_ranks(const struct evidence *evidence, struct liveness_scan *scan)
{
    const uint64_t here = host_pid_namespace();
    for (int rank = 0; rank < evidence->ranks; rank++) {
        const struct record_rank_info *rank_info = &evidence->rank_infos[rank];
        const struct snapshot *snapshot = evidence->snapshots[rank];
        scan->states[rank] = rank_info->pid && rank_info->pid_namespace == here
                                 ? host_process_state(rank_info->pid, rank_info->process)
                                 : PROCESS_HIDDEN;
        if (!snapshot)
            continue;
        const struct record_front *front = &snapshot->front;
        scan->any_runs |= scan->states[rank] == PROCESS_RUNS && !front->failure.at_ns;
        scan->any_awake_at_failure |= front->failure.at_ns && !front->heartbeat.paused_ns;
        const struct record_wait *wait = snapshot_longest_wait(snapshot);
        if (wait && wait_length(wait) > scan->seen_ns - scan->since_ns) {
            scan->since_ns = wait->since_ns - front->head.ahead_ns;
            scan->seen_ns = wait->seen_ns - front->head.ahead_ns;
        }
    }
}

/* Whether the heartbeat ends as the longest wait begins. A later end may be that of a copy. */
static bool heartbeat_ends_at_stall(const struct liveness_scan *scan,
                                    const struct record_front *front)
{
    const uint64_t beat_ns =
        size_max(front->heartbeat.beat_ns, front->head.opened_ns) - front->head.ahead_ns;
    return scan->seen_ns != scan->since_ns &&
           (int64_t)(beat_ns - scan->since_ns) < (int64_t)SILENCE_NS &&
           (int64_t)(scan->seen_ns - beat_ns) > (int64_t)SILENCE_NS;
}

static enum liveness liveness_of(const struct liveness_scan *scan, int rank,
                                 const struct snapshot *snapshot)
{
    const struct record_front *front = snapshot ? &snapshot->front : NULL;
    /* A pause that is much shorter than the stall only shows a busy machine. */
    if (front && front->failure.at_ns)
        return front->heartbeat.paused_ns > (scan->seen_ns - scan->since_ns) / 2 &&
                       scan->any_awake_at_failure
                   ? LIVENESS_STOPPED
                   : LIVENESS_RUNNING;
    const enum process_state state = scan->states[rank];
    if (state == PROCESS_STOPPED)
        return LIVENESS_STOPPED;
    /* Without a record, it may have ended cleanly. */
    if (!front)
        return LIVENESS_UNKNOWN;
    if (state == PROCESS_GONE && scan->any_runs)
        return LIVENESS_GONE;
    if (state == PROCESS_RUNS)
        return heartbeat_ends_at_stall(scan, front) ? LIVENESS_SILENT : LIVENESS_RUNNING;
    return scan->any_awake_at_failure || heartbeat_ends_at_stall(scan, front) ? LIVENESS_RECORD_ENDS
                                                                              : LIVENESS_RUNNING;
}

static void set_liveness(struct evidence *evidence, const struct liveness_scan *scan)
{
    diagnosis_add_reported_liveness(evidence);
    /* A rank that answered a postmortem was running, whatever pauses its heartbeat shows. */
    for (int rank = 0; rank < evidence->ranks; rank++)
        if (evidence->liveness[rank] != LIVENESS_RUNNING)
            diagnosis_merge_liveness(&evidence->liveness[rank],
                                     liveness_of(scan, rank, evidence->snapshots[rank]));
}

static bool needs_all_ranks(const struct record_call *call)
{
    return call->bytes > 0 &&
           (call->operation == OPERATION_ALL_REDUCE || call->operation == OPERATION_ALL_GATHER ||
            call->operation == OPERATION_REDUCE_SCATTER || call->operation == OPERATION_ALLTOALL);
}

/* Only a rank of this host can show progress: a frozen rank's record also ends in mid-run. */
static bool makes_progress(const struct evidence *evidence, const struct liveness_scan *scan)
{
    const uint64_t now = clock_now();
    for (int rank = 0; rank < evidence->ranks; rank++) {
        const struct snapshot *own = evidence->snapshots[rank];
        if (!own || scan->states[rank] != PROCESS_RUNS)
            continue;
        const uint64_t recent_ns = size_min(STALL_NS, own->front.head.timeout_ns / 2);
        for (const struct record_op *op_entry = own->ops; op_entry < own->ops + own->op_count;
             op_entry++)
            if (op_entry->end_ns && now - op_entry->end_ns < recent_ns &&
                needs_all_ranks(&op_entry->call))
                return true;
    }
    return false;
}

/* A rank that exits cleanly removes its record, but a rank that leaves by _exit does not. */
static bool has_ended_here(const struct evidence *evidence, const struct liveness_scan *scan)
{
    for (int rank = 0; rank < evidence->ranks; rank++) {
        const struct snapshot *own = evidence->snapshots[rank];
        if (scan->states[rank] != PROCESS_GONE || (own && snapshot_unfinished(own)))
            return false;
    }
    return true;
}

/*
 * A stall shows only in the records of the ranks that wait. Marks the ranks without a snapshot,
 * unless the job can be seen to run now, or to have ended. `in_place` is as in struct record_index.
 */
static void find_unknown_ranks(const struct evidence *evidence, const struct liveness_scan *scan,
                               bool in_place, struct rank_set *unknown)
{
    if (makes_progress(evidence, scan) || (in_place && has_ended_here(evidence, scan)))
        return;
    for (int rank = 0; rank < evidence->ranks; rank++)
        unknown->has[rank] = !evidence->snapshots[rank];
}

/* ---- Loading the records, and the conclusions */

/* Hosts' clocks are compared once, and then drift apart by at most one part in this many. */
enum { DRIFT_PARTS = 20000 };

/* The arrays are by rank. */
struct loaded_records {
    struct evidence evidence;
    struct rank_pace *paces;
    struct nic_traffic *logs;
    struct snapshot *snapshots;
    struct record *record; /* the record that was read last */
    struct trace_chunk chunks[TIMESTAMP_COUNT / TRACE_CHUNK_OPS];
};

static void copy_rank_infos(struct comm_analysis *analysis, const struct record *record,
                            uint32_t count)
{
    const struct record_head *head = &record->front.head;
    for (uint32_t rank = 0; rank < count; rank++)
        if (!analysis->rank_infos[rank].pid && record_rank_infos(record)[rank].pid)
            analysis->rank_infos[rank] = record_rank_infos(record)[rank];
    analysis->rank_infos[head->rank] = head->rank_info;
}

static muster_status trace(struct loaded_records *loaded, struct chrome_trace *timeline,
                           muster_error *error)
{
    struct trace_chunk_cursor cursor = {0};
    size_t count = 0;
    do
        trace_chunk_take(&loaded->chunks[count++], loaded->record, &cursor);
    while (count < COUNT_OF(loaded->chunks) && trace_chunk_count(loaded->record, &cursor) > 0);
    return chrome_trace_add(timeline, loaded->chunks, count, error);
}

/* A record without its waits is useless, and an incomplete list of its calls would mislead. */
static void take_record(struct loaded_records *loaded, const struct record_extent *extent)
{
    const struct record *record = loaded->record;
    const uint32_t rank = record->front.head.rank;
    if (!extent->has_waits)
        return;
    struct snapshot *snapshot = &loaded->snapshots[rank];
    snapshot_take(snapshot, record);
    loaded->evidence.snapshots[rank] = snapshot;
    if (!extent->has_calls)
        snapshot->op_count = 0;
    loaded->paces[rank] = straggler_pace_of(record, TIMESTAMP_COUNT);
    if (extent->has_network)
        straggler_read_traffic(&loaded->logs[rank], record);
}

static muster_status read_all(struct comm_analysis *analysis, const struct record_index *index,
                              struct loaded_records *loaded, struct chrome_trace *timeline,
                              muster_error *error)
{
    const struct record_head *head = &loaded->record->front.head;
    bool knows_ranks = false;
    for (size_t i = 0; i < analysis->comm->count; i++) {
        const struct indexed_record *file = &analysis->comm->records[i];
        muster_error reason = {"has been replaced"};
        struct record_extent extent;
        /* A job that ends meanwhile removes its records. */
        if (record_read(file->path, loaded->record, !knows_ranks, &extent, &reason) != MUSTER_OK ||
            head->ranks != file->head.ranks || head->rank != file->head.rank) {
            index->warn(index->context, file->path, reason.text);
            continue;
        }
        analysis->missing.has[head->rank] = false;
        analysis->truncated.has[head->rank] = !extent.is_whole;
        knows_ranks |= extent.rank_infos == head->ranks;
        copy_rank_infos(analysis, loaded->record, extent.rank_infos);
        take_record(loaded, &extent);
        if (timeline)
            TRY(trace(loaded, timeline, error));
    }
    return MUSTER_OK;
}

/* A failure that a rank met itself comes before a failure that it was told of. */
static void sum_up(struct comm_analysis *analysis, const struct evidence *evidence)
{
    const struct record_front *first = NULL;
    for (int rank = 0; rank < evidence->ranks; rank++) {
        if (!evidence->snapshots[rank])
            continue;
        const struct record_front *front = &evidence->snapshots[rank]->front;
        analysis->operations = size_max(analysis->operations, front->calls);
        if (front->failure.at_ns && (!first || (first->failure.status == MUSTER_PEER &&
                                                front->failure.status != MUSTER_PEER)))
            first = front;
    }
    if (first)
        snprintf(analysis->failure, sizeof analysis->failure, "%s",
                 *first->failure.text ? first->failure.text : "of an unknown kind");
}

/* Whether `late` starts most of the operations that both have run `by_ns` after `other`. */
static bool starts_later(const struct snapshot *late, const struct snapshot *other, uint64_t by_ns)
{
    const struct record_head *head = &late->front.head;
    const bool one_clock = strcmp(head->rank_info.host, other->front.head.rank_info.host) == 0;
    const uint64_t ahead_ns = one_clock ? 0 : head->ahead_ns - other->front.head.ahead_ns;
    int balance = 0;
    for (const struct record_op *mine = late->ops; mine < late->ops + late->op_count; mine++) {
        const struct record_op *theirs = snapshot_op(other, mine->call.number);
        if (!mine->start_ns || !theirs || !theirs->start_ns)
            continue;
        const uint64_t doubt_ns = one_clock ? 0 : (mine->start_ns - head->opened_ns) / DRIFT_PARTS;
        const uint64_t lead_ns = mine->start_ns - ahead_ns + doubt_ns - theirs->start_ns;
        balance += (int64_t)(lead_ns - by_ns) >= 0 ? 1 : -1;
    }
    return balance >= 0;
}

/* A rank that merely ends early, and then waits elsewhere for the others, has long gaps too. */
static struct late_rank find_late_rank(const struct loaded_records *loaded)
{
    const struct evidence *evidence = &loaded->evidence;
    const struct late_rank found = straggler_find_rank(loaded->paces, evidence->ranks);
    for (int rank = 0; found.rank >= 0 && rank < evidence->ranks; rank++)
        if (rank != found.rank && loaded->paces[rank].cycle_ns &&
            starts_later(&loaded->snapshots[found.rank], &loaded->snapshots[rank],
                         found.late_ns / 2))
            return found;
    return (struct late_rank){-1, 0};
}

static void find_gaps(struct comm_analysis *analysis, const struct record_index *index,
                      const struct evidence *evidence, const struct liveness_scan *scan)
{
    const bool whole_files = rank_set_first(&analysis->truncated) < 0;
    find_unknown_ranks(evidence, scan, index->in_place && whole_files, &analysis->unknown);
    size_t chosen = 0;
    for (size_t i = 0; i < index->comm_count; i++)
        chosen += index->comms[i].chosen;
    for (int rank = 0; rank < evidence->ranks && chosen == 1; rank++)
        analysis->waits_elsewhere |=
            evidence->snapshots[rank] &&
            evidence->snapshots[rank]->front.heartbeat.awaited_elsewhere.pid;
}

static void conclude(struct comm_analysis *analysis, const struct record_index *index,
                     struct loaded_records *loaded)
{
    struct liveness_scan scan = {0};
    scan_ranks(&loaded->evidence, &scan);
    set_liveness(&loaded->evidence, &scan);
    find_gaps(analysis, index, &loaded->evidence, &scan);
    sum_up(analysis, &loaded->evidence);
    diagnosis_make(&analysis->diagnosis, &loaded->evidence);
    if (analysis->diagnosis.cause_count > 0)
        return;
    analysis->late_rank = find_late_rank(loaded);
    analysis->slow_link = straggler_find_link(loaded->logs, loaded->evidence.ranks);
}

muster_status comm_analysis_make(struct comm_analysis *analysis, const struct record_index *index,
                                 const struct comm_records *comm, struct chrome_trace *timeline,
                                 muster_error *error)
{
    struct loaded_records *loaded = calloc(1, sizeof *loaded);
    if (!loaded)
        return FAIL(error, MUSTER_NO_MEMORY, "out of memory");
    *analysis = (struct comm_analysis){.comm = comm, .late_rank.rank = -1, .slow_link.rank = -1};
    loaded->evidence.ranks = (int)comm->records->head.ranks;
    loaded->evidence.stall_ns = STALL_NS;
    loaded->paces = calloc((size_t)loaded->evidence.ranks, sizeof *loaded->paces);
    loaded->logs = calloc((size_t)loaded->evidence.ranks, sizeof *loaded->logs);
    loaded->snapshots = calloc((size_t)loaded->evidence.ranks, sizeof *loaded->snapshots);
    loaded->record = record_allocate();
    loaded->evidence.rank_infos = analysis->rank_infos;
    for (int rank = 0; rank < loaded->evidence.ranks; rank++) {
        analysis->rank_infos[rank].job_rank = (uint16_t)rank;
        analysis->missing.has[rank] = true;
    }
    const muster_status status =
        loaded->paces && loaded->logs && loaded->snapshots && loaded->record
            ? read_all(analysis, index, loaded, timeline, error)
            : FAIL_MEMORY(error, "out of memory");
    if (status == MUSTER_OK)
        conclude(analysis, index, loaded);
    free(loaded->paces);
    free(loaded->logs);
    free(loaded->snapshots);
    free(loaded->record);
    free(loaded);
    return status;
}
