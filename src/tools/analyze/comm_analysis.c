/* Drawing conclusions from the records of one communicator. */
#include "tools/analyze/comm_analysis.h"

#include <stdlib.h>

#include "common/error.h"

/* ---- Which ranks were running to the end. A postmortem asks the ranks instead */

#define EXIT_AFTER_FAILURE_NS (30 * NS_PER_S)

struct liveness_scan {
    enum process_state states[RECORD_MAX_RANKS]; /* PROCESS_HIDDEN on other hosts */
    bool any_runs;
    bool any_awake_at_failure;

    /* The longest wait, on rank 0's clock; zeros for none. */
    uint64_t since_ns, seen_ns;
};

/* It looks for the processes of this host that have no record. */
static void scan_ranks(const struct job_comm *comm, const struct evidence *evidence,
                       struct liveness_scan *scan)
{
    const uint64_t here = host_pid_namespace();
    for (int rank = 0; rank < evidence->ranks; rank++) {
        const struct record_rank_info *rank_info = &evidence->rank_infos[rank];
        const struct snapshot *snapshot = evidence->snapshots[rank];
        if (!snapshot) {
            scan->states[rank] = rank_info->pid && rank_info->pid_namespace == here
                                     ? host_process_state(rank_info->pid, rank_info->process)
                                     : PROCESS_HIDDEN;
            continue;
        }
        scan->states[rank] = job_comm_record(comm, rank)->digest->state.process;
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

static void set_engine_liveness(struct evidence *evidence, const struct liveness_scan *scan)
{
    diagnosis_add_reported_liveness(evidence);
    /* A rank that answered a postmortem was running, whatever pauses its heartbeat shows. */
    for (int rank = 0; rank < evidence->ranks; rank++)
        if (evidence->liveness[rank] != LIVENESS_RUNNING)
            diagnosis_merge_liveness(&evidence->liveness[rank],
                                     liveness_of(scan, rank, evidence->snapshots[rank]));
}

/* Whether a host that has not answered is that of the rank, or might be. */
static bool is_on_silent_host(const json_t *silent_hosts, const struct record_rank_info *rank_info)
{
    return *rank_info->host ? json_object_get(silent_hosts, rank_info->host) != NULL
                            : json_object_size(silent_hosts) > 0;
}

/* A process that ends after a failure in another communicator has not caused this one's trouble. */
static bool has_ended_by_failure(const struct job_record *record)
{
    const struct record_front *front = &record->snapshot->front;
    const uint64_t failed_ns = record->owner->failed_ns;
    return failed_ns && !front->failure.at_ns && !record_state_is_alive(&record->digest->state) &&
           front->heartbeat.beat_ns < clock_add(failed_ns, EXIT_AFTER_FAILURE_NS);
}

static void set_liveness(struct comm_analysis *analysis, const struct job_records *job,
                         const struct liveness_scan *scan)
{
    const struct job_comm *comm = analysis->comm;
    const struct comm_records *files = comm->files;
    struct evidence *evidence = &analysis->evidence;
    if (!comm->from_nccl)
        set_engine_liveness(evidence, scan);
    for (const struct job_record *at = comm->records; at < comm->records + comm->count; at++)
        if (comm->from_nccl || has_ended_by_failure(at))
            evidence->liveness[job_record_head(at)->rank] = at->loss ? at->loss : LIVENESS_RUNNING;
    for (int rank = 0; rank < evidence->ranks; rank++)
        if (!evidence->snapshots[rank] &&
            is_on_silent_host(job->index->silent_hosts, &evidence->rank_infos[rank]))
            diagnosis_merge_liveness(&evidence->liveness[rank], LIVENESS_UNREACHABLE);
    for (const struct indexed_record *file = files->records; file < files->records + files->count;
         file++)
        if (file->is_outdated)
            diagnosis_merge_liveness(&evidence->liveness[file->head.rank], LIVENESS_UNREACHABLE);
}

/* Only a rank whose process is seen can show progress: a frozen rank's record also ends in mid-run.
 */
static bool makes_progress(const struct job_comm *comm)
{
    for (const struct job_record *at = comm->records; at < comm->records + comm->count; at++) {
        const struct snapshot *own = at->snapshot;
        const struct record_state *state = &at->digest->state;
        const uint64_t recent_ns = size_min(STALL_NS, own->front.head.timeout_ns / 2);
        for (const struct record_op *op_entry = own->ops;
             state->process == PROCESS_RUNS && op_entry < own->ops + own->op_count; op_entry++)
            if (op_entry->end_ns && state->read_ns - op_entry->end_ns < recent_ns &&
                !(op_entry->call.flags & CALL_UNTIMED) &&
                needs_all_ranks(op_entry->call.operation, op_entry->call.bytes))
                return true;
    }
    return false;
}

/* The plug-in keeps only so many records of closed communicators. */
static bool was_closed_in_order(const struct job_comm *comm)
{
    for (const struct job_record *at = comm->records; at < comm->records + comm->count; at++)
        if (!at->snapshot->front.heartbeat.closed_ns || snapshot_unfinished(at->snapshot))
            return false;
    return comm->count > 0;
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
static void find_unknown_ranks(const struct job_comm *comm, const struct evidence *evidence,
                               const struct liveness_scan *scan, bool in_place,
                               struct rank_set *unknown)
{
    if (makes_progress(comm) || was_closed_in_order(comm) ||
        (in_place && has_ended_here(evidence, scan)))
        return;
    for (int rank = 0; rank < evidence->ranks; rank++)
        unknown->has[rank] = !evidence->snapshots[rank];
}

/* ---- The conclusions */

/* Hosts' clocks are compared once, and then drift apart by at most one part in this many. */
enum { DRIFT_PARTS = 20000 };

/* A failure that a rank met itself comes before a failure that it was told of. */
static void sum_up(struct comm_analysis *analysis, const struct evidence *evidence)
{
    for (int rank = 0; rank < evidence->ranks; rank++) {
        if (!evidence->snapshots[rank])
            continue;
        const struct record_front *front = &evidence->snapshots[rank]->front;
        const struct record_failure *first = analysis->failure;
        analysis->operations = size_max(analysis->operations, front->calls);
        if (front->failure.at_ns &&
            (!first || (first->status == MUSTER_PEER && front->failure.status != MUSTER_PEER)))
            analysis->failure = &front->failure;
    }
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
static struct late_rank find_late_rank(const struct evidence *evidence,
                                       const struct rank_pace *paces)
{
    const struct late_rank found = straggler_find_rank(paces, evidence->ranks);
    for (int rank = 0; found.rank >= 0 && rank < evidence->ranks; rank++)
        if (rank != found.rank && paces[rank].cycle_ns &&
            starts_later(evidence->snapshots[found.rank], evidence->snapshots[rank],
                         found.late_ns / 2))
            return found;
    return (struct late_rank){-1, 0};
}

static muster_status find_stragglers(struct comm_analysis *analysis, muster_error *error)
{
    const struct job_comm *comm = analysis->comm;
    struct rank_pace *paces = calloc((size_t)comm->ranks, sizeof *paces);
    struct nic_traffic *traffic = calloc((size_t)comm->ranks, sizeof *traffic);
    const muster_status status = paces && traffic ? MUSTER_OK : FAIL_MEMORY(error, "out of memory");
    for (int i = 0; status == MUSTER_OK && i < comm->count; i++) {
        const struct record_digest *digest = comm->records[i].digest;
        const struct record_front *front = &digest->snapshot.front;
        paces[front->head.rank] = digest->pace;
        if (!digest->extent.has_network)
            continue;
        traffic[front->head.rank].active_ns = front->network.active_ns;
        memcpy(traffic[front->head.rank].nics, front->network.nics, sizeof front->network.nics);
    }
    if (status == MUSTER_OK) {
        analysis->late_rank = find_late_rank(&analysis->evidence, paces);
        analysis->slow_link = straggler_find_link(traffic, comm->ranks);
    }
    free(paces);
    free(traffic);
    return status;
}

static void find_gaps(struct comm_analysis *analysis, const struct job_records *job,
                      const struct liveness_scan *scan)
{
    const struct job_comm *comm = analysis->comm;
    const struct comm_records *files = comm->files;
    memset(analysis->missing.has, true, (size_t)comm->ranks);
    for (const struct indexed_record *file = files->records; file < files->records + files->count;
         file++) {
        analysis->missing.has[file->head.rank] = !file->digest || file->is_outdated;
        analysis->truncated.has[file->head.rank] = file->digest && !file->digest->extent.is_whole;
    }
    const bool whole_files = rank_set_first(&analysis->truncated) < 0;
    find_unknown_ranks(comm, &analysis->evidence, scan, job->index->in_place && whole_files,
                       &analysis->unknown);
    for (int i = 0; i < comm->count && job->comm_count == 1; i++)
        analysis->waits_elsewhere |=
            comm->records[i].snapshot->front.heartbeat.awaited_elsewhere.pid != 0;
}

muster_status comm_analysis_make(struct comm_analysis *analysis, const struct job_records *job,
                                 const struct job_comm *comm, muster_error *error)
{
    struct liveness_scan scan = {0};
    memset(&analysis->missing, 0, sizeof *analysis - offsetof(struct comm_analysis, missing));
    analysis->comm = comm;
    analysis->late_rank.rank = analysis->slow_link.rank = -1;
    job_comm_evidence(job, comm, &analysis->evidence, analysis->rank_infos);
    scan_ranks(comm, &analysis->evidence, &scan);
    set_liveness(analysis, job, &scan);
    find_gaps(analysis, job, &scan);
    sum_up(analysis, &analysis->evidence);
    diagnosis_make(&analysis->diagnosis, &analysis->evidence);
    return analysis->diagnosis.cause_count > 0 || comm->from_nccl
               ? MUSTER_OK
               : find_stragglers(analysis, error);
}
