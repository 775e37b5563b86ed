/* Finding from records which ranks were running to the end. */
#include "tools/analyze/liveness.h"

#include "common/clock.h"
#include "common/host.h"

/* A rank that runs renews its heartbeat far more often than this. */
#define SILENCE_NS (1500 * NS_PER_MS)

struct liveness_scan {
    enum process_state states[PLAN_MAX_RANKS]; /* PROCESS_HIDDEN on other hosts */
    bool any_runs;
    bool any_awake_at_failure;

    /* The longest wait, on rank 0's clock; zeros for none. */
    uint64_t since_ns, seen_ns;
};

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

void liveness_from_records(struct evidence *evidence)
{
    struct liveness_scan scan = {0};
    scan_ranks(evidence, &scan);
    diagnosis_add_reported_liveness(evidence);
    /* A rank that answered a postmortem was running, whatever pauses its heartbeat shows. */
    for (int rank = 0; rank < evidence->ranks; rank++)
        if (evidence->liveness[rank] != LIVENESS_RUNNING)
            diagnosis_merge_liveness(&evidence->liveness[rank],
                                     liveness_of(&scan, rank, evidence->snapshots[rank]));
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

void liveness_find_unknown(const struct evidence *evidence, bool in_place, struct rank_set *unknown)
{
    struct liveness_scan scan = {0};
    scan_ranks(evidence, &scan);
    if (makes_progress(evidence, &scan) || (in_place && has_ended_here(evidence, &scan)))
        return;
    for (int rank = 0; rank < evidence->ranks; rank++)
        unknown->has[rank] = !evidence->snapshots[rank];
}
