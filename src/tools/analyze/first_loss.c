/*
 * Finding the process of an NCCL job that died or froze first.
 *
 * NCCL records no failure. Once one process has died, the launcher kills the others, often within a
 * tenth of a second, and then all records have ended. So the order of the last heartbeats decides.
 * The job has lost a process only if some rank has called an operation that an ended record lacks.
 * That is not so after a normal end, and a job that is killed as a whole has no first process.
 */
#include "tools/analyze/job.h"

/* The plug-in's heartbeats are 20 ms apart, and the wall clocks of two hosts may differ. */
#define TOGETHER_NS (40 * NS_PER_MS)
#define SAME_HOST_MARGIN_NS (60 * NS_PER_MS)
#define OTHER_HOST_MARGIN_NS (2 * NS_PER_S)

/* A launcher has ended the other processes within this time after a death. */
#define TEARDOWN_NS (8 * NS_PER_S)

/* On the wall clock. */
static uint64_t last_beat(const struct job_record *record)
{
    const struct record_front *front = &record->snapshot->front;
    return size_max(front->heartbeat.beat_ns, front->head.opened_ns) - front->head.ahead_ns;
}

static int64_t outlives_by(const struct job_record *record, const struct job_record *other)
{
    return (int64_t)(last_beat(record) - last_beat(other));
}

static bool is_closed(const struct job_record *record)
{
    return record->snapshot->front.heartbeat.closed_ns != 0;
}

static bool is_gone(const struct job_record *record)
{
    return !record_state_is_alive(&record->digest->state);
}

static bool has_ended(const struct job_record *record)
{
    const struct record_state *state = &record->digest->state;
    return is_closed(record) || is_gone(record) ||
           (state->process != PROCESS_HIDDEN && state->quiet_ns > SILENCE_NS);
}

static bool is_held_up(const struct job_record *record)
{
    return !job_record_is_superseded(record) &&
           (snapshot_unfinished(record->snapshot) || snapshot_longest_wait(record->snapshot));
}

/* How far the ranks of a communicator have come. */
struct comm_progress {
    const struct job_record *last_waiter; /* the rank that has waited until the latest time */
    uint64_t called;       /* the collectives of the held-up rank that has called the most */
    uint64_t finished;     /* the last collective that has ended on a rank, and needed all ranks */
    struct rank_set peers; /* that are named in waits */
};

static void find_progress(const struct job_comm *comm, struct comm_progress *progress)
{
    *progress = (struct comm_progress){0};
    for (const struct job_record *at = comm->records; at < comm->records + comm->count; at++) {
        const struct snapshot *snapshot = at->snapshot;
        if (is_held_up(at))
            progress->called = size_max(progress->called, snapshot->front.collectives);
        if (snapshot_longest_wait(snapshot) &&
            (!progress->last_waiter || outlives_by(at, progress->last_waiter) > 0))
            progress->last_waiter = at;
        for (int channel = 0; channel < MAX_CHANNELS; channel++) {
            const struct record_wait *wait = snapshot_wait(snapshot, channel);
            if (wait && wait->peer != RECORD_ANY_PEER)
                progress->peers.has[wait->peer] = true;
        }
        for (const struct record_op *op_entry = snapshot->ops;
             op_entry < snapshot->ops + snapshot->op_count; op_entry++)
            if (op_entry->end_ns && !(op_entry->call.flags & CALL_UNTIMED) &&
                needs_all_ranks(op_entry->call.operation, op_entry->call.bytes))
                progress->finished = size_max(progress->finished, op_entry->call.collectives);
    }
}

/* A file that was copied from a running job lacks calls that the other ranks have finished. */
static bool is_early_copy(const struct job_record *record, const struct comm_progress *progress)
{
    return record->digest->state.process == PROCESS_HIDDEN &&
           record->snapshot->front.collectives < progress->finished;
}

static bool is_awaited(const struct job_record *record, const struct comm_progress *progress)
{
    const bool is_waited_on = progress->last_waiter && outlives_by(progress->last_waiter, record) >=
                                                           (int64_t)SAME_HOST_MARGIN_NS;
    return record->snapshot->front.collectives < progress->called ||
           (is_waited_on && (snapshot_unfinished(record->snapshot) ||
                             progress->peers.has[job_record_head(record)->rank]));
}

/* Marks the records that may be lost, and returns the earliest that a rank awaits; or NULL. */
static struct job_record *mark_candidates(struct job_records *job)
{
    struct job_record *first = NULL;
    struct comm_progress progress;
    for (const struct job_comm *comm = job->comms; comm < job->comms + job->comm_count; comm++) {
        if (!comm->from_nccl)
            continue;
        find_progress(comm, &progress);
        for (struct job_record *at = comm->records; at < comm->records + comm->count; at++) {
            if (!has_ended(at))
                continue;
            if (is_early_copy(at, &progress))
                return NULL;
            const bool awaited = is_awaited(at, &progress);
            at->loss = awaited || !is_closed(at) ? LIVENESS_RECORD_ENDS : LIVENESS_UNKNOWN;
            if (awaited && (!first || outlives_by(at, first) < 0))
                first = at;
        }
    }
    return first;
}

/* The launcher may have killed the awaited rank for a death that no rank had yet noticed. */
static const struct job_record *find_earliest(struct job_records *job,
                                              const struct job_record *awaited)
{
    const struct job_record *first = awaited;
    for (struct job_record *at = job->records; awaited && at < job->records + job->record_count;
         at++) {
        if (outlives_by(awaited, at) > (int64_t)TEARDOWN_NS)
            at->loss = LIVENESS_UNKNOWN;
        if (at->loss && outlives_by(at, first) < 0)
            first = at;
    }
    return first;
}

/* A pause is no fault until it has lasted as long as a stall. */
static bool is_outlived(const struct job_records *job, const struct job_record *first)
{
    const bool may_resume = !is_closed(first) && !is_gone(first);
    const uint64_t least_ns = may_resume ? job_stall_ns(job, &job->comms[first->comm]) : 0;
    for (const struct job_record *at = job->records; at < job->records + job->record_count; at++) {
        const bool same_host = strcmp(job_record_head(at)->rank_info.host,
                                      job_record_head(first)->rank_info.host) == 0;
        const uint64_t margin_ns = same_host ? SAME_HOST_MARGIN_NS : OTHER_HOST_MARGIN_NS;
        if (is_held_up(at) && outlives_by(at, first) >= (int64_t)size_max(margin_ns, least_ns))
            return true;
    }
    return false;
}

/* A watchdog, such as PyTorch's, ends a process that has waited too long. The stall is then the
 * cause. */
static bool follows_timeout(const struct job_records *job, const struct job_record *first)
{
    for (const struct job_record *at = job->records; at < job->records + job->record_count; at++) {
        const struct record_wait *wait = snapshot_longest_wait(at->snapshot);
        if (wait && has_ended(at) && outlives_by(at, first) <= (int64_t)TOGETHER_NS &&
            wait_length(wait) >= job_stall_ns(job, &job->comms[at->comm]))
            return true;
    }
    return false;
}

/* A frozen process is killed together with the others, long after its last heartbeat. */
static bool was_killed_alone(const struct job_records *job, const struct job_record *first)
{
    for (const struct job_record *at = job->records; at < job->records + job->record_count; at++) {
        const int64_t later_ns = outlives_by(at, first);
        if (!has_ended(at) || (later_ns > (int64_t)TOGETHER_NS && later_ns < (int64_t)TEARDOWN_NS))
            return true;
    }
    return false;
}

static enum liveness loss_of(const struct job_record *record, bool killed_alone)
{
    const enum process_state process = record->digest->state.process;
    if (is_closed(record))
        return LIVENESS_CLOSED;
    if (process == PROCESS_STOPPED || process == PROCESS_RUNS)
        return process == PROCESS_STOPPED ? LIVENESS_STOPPED : LIVENESS_SILENT;
    return process == PROCESS_GONE && killed_alone ? LIVENESS_GONE : LIVENESS_RECORD_ENDS;
}

void find_first_loss(struct job_records *job)
{
    const struct job_record *first = find_earliest(job, mark_candidates(job));
    const bool is_lost = first && is_outlived(job, first) && !follows_timeout(job, first);
    const bool killed_alone = is_lost && was_killed_alone(job, first);
    for (struct job_record *at = job->records; at < job->records + job->record_count; at++)
        at->loss = is_lost && at->loss && outlives_by(at, first) <= (int64_t)TOGETHER_NS
                       ? loss_of(at, killed_alone)
                       : LIVENESS_UNKNOWN;
}
