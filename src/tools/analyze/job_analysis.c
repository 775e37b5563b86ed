/*
 * One verdict for a job. A fault stalls every communicator sooner or later, and each has its own
 * diagnosis. A rank that waits in one communicator is no cause in another, and among the remaining
 * causes those of the highest weight explain the rest.
 */
#include "tools/analyze/job_analysis.h"

#include <stdlib.h>

#include "common/error.h"
#include "engine/diagnosis/infer_waits.h"

/* A shorter wait in another communicator is part of the normal work. */
#define MIN_OTHER_WAIT_NS (500 * NS_PER_MS)

enum { MAX_CIRCLE = 64 };

/* What the choice among the communicators needs of each. */
struct comm_finding {
    int comm;
    enum cause_weight weight; /* the highest */
    bool has_aside, is_stopped, has_straggler, is_inconclusive;
    const struct record_failure *failure;
    int blamed, waiters; /* how many ranks */
    int next; /* for WEIGHT_ELSEWHERE: the communicator that a blamed rank waits in; or -1 */
    int visit;
};

/* ---- Waits across communicators */

/* A rank that still ends operations in other communicators is busy, and has not stalled this one.
 */
static void shorten_waits_for_busy_ranks(const struct job_comm *comm, struct snapshot *snapshot)
{
    for (struct record_wait *wait = snapshot->front.waits;
         wait < snapshot->front.waits + MAX_CHANNELS; wait++) {
        const struct job_record *peer = wait->number ? job_comm_record(comm, wait->peer) : NULL;
        if (!peer || peer->loss || peer->snapshot->front.heartbeat.closed_ns ||
            peer->digest->state.process == PROCESS_STOPPED)
            continue;
        const uint64_t beat_ns = peer->snapshot->front.heartbeat.beat_ns;
        const uint64_t idle_ns = beat_ns - size_min(peer->owner->last_end_ns, beat_ns);
        wait->since_ns = wait->seen_ns - size_min(wait_length(wait), idle_ns);
    }
}

static void find_longest_waits(struct job_analysis *analysis)
{
    struct job_records *job = &analysis->records;
    for (struct job_record *at = job->records; at < job->records + job->record_count; at++) {
        const struct record_wait *wait = snapshot_longest_wait(at->snapshot);
        const struct job_comm *comm = &job->comms[at->comm];
        struct job_rank *rank = at->owner;
        job->awaits_missing_rank |= wait && wait_length(wait) >= job_stall_ns(job, comm) &&
                                    wait->peer != RECORD_ANY_PEER &&
                                    !job_comm_record(comm, wait->peer);
        if (wait && (!rank->wait || wait_length(wait) > wait_length(rank->wait))) {
            rank->wait = wait;
            rank->wait_comm = at->comm;
            analysis->longest_wait_ns = size_max(analysis->longest_wait_ns, wait_length(wait));
        }
    }
}

/* The engine's monitor has usually noted this itself, but with the numbers of that communicator. */
static void note_waits_elsewhere(const struct job_records *job)
{
    for (struct job_record *at = job->records; at < job->records + job->record_count; at++) {
        const struct job_rank *rank = at->owner;
        struct record_heartbeat *heartbeat = &at->snapshot->front.heartbeat;
        if (!rank->wait || rank->wait_comm == at->comm ||
            wait_length(rank->wait) < MIN_OTHER_WAIT_NS ||
            (!job->comms[at->comm].from_nccl && at->snapshot->front.failure.at_ns &&
             !heartbeat->awaited_elsewhere.pid))
            continue;
        const struct job_record *peer =
            job_comm_record(&job->comms[rank->wait_comm], rank->wait->peer);
        if (peer)
            heartbeat->awaited_elsewhere = job_record_head(peer)->rank_info;
        else if (!heartbeat->awaited_elsewhere.pid)
            heartbeat->awaited_elsewhere =
                (struct record_rank_info){.pid = -1, .job_rank = RECORD_NO_JOB_RANK};
    }
}

static muster_status link_waits(struct job_analysis *analysis, muster_error *error)
{
    struct job_records *job = &analysis->records;
    for (const struct job_comm *comm = job->comms; comm < job->comms + job->comm_count; comm++) {
        if (!comm->from_nccl)
            continue;
        job_comm_evidence(job, comm, &analysis->comm->evidence, analysis->comm->rank_infos);
        if (!infer_waits(&analysis->comm->evidence))
            return FAIL_MEMORY(error, "out of memory");
    }
    for (const struct job_record *at = job->records; at < job->records + job->record_count; at++)
        if (job_record_is_superseded(at)) {
            memset(at->snapshot->front.waits, 0, sizeof at->snapshot->front.waits);
            memset(at->snapshot->front.network.outages, 0,
                   sizeof at->snapshot->front.network.outages);
        }
    find_first_loss(job);
    find_longest_waits(analysis);
    note_waits_elsewhere(job);
    for (const struct job_record *at = job->records; at < job->records + job->record_count; at++)
        if (job->comms[at->comm].from_nccl)
            shorten_waits_for_busy_ranks(&job->comms[at->comm], at->snapshot);
    return MUSTER_OK;
}

/* ---- The diagnosis of each communicator */

static muster_status diagnose(struct job_analysis *analysis, int comm, muster_error *error)
{
    return comm_analysis_make(analysis->comm, &analysis->records, &analysis->records.comms[comm],
                              error);
}

static struct comm_finding finding_of(const struct comm_analysis *analysis, int comm)
{
    const struct diagnosis *diagnosis = &analysis->diagnosis;
    struct comm_finding finding = {
        .comm = comm,
        .is_stopped = analysis->failure || diagnosis->stalled || analysis->comm->from_nccl,
        .has_straggler = analysis->late_rank.rank >= 0 || analysis->slow_link.rank >= 0,
        .is_inconclusive = comm_analysis_is_inconclusive(analysis),
        .failure = analysis->failure,
        .waiters = rank_set_size(&diagnosis->waiters),
        .next = -1};
    for (const struct cause *cause = diagnosis->causes;
         cause < diagnosis->causes + diagnosis->cause_count; cause++) {
        finding.has_aside |= cause->weight == WEIGHT_ASIDE;
        if (cause->weight <= finding.weight)
            continue;
        finding.weight = cause->weight;
        finding.blamed = 0;
        for (int rank = -1; (rank = rank_set_next(&cause->ranks, rank + 1)) >= 0;)
            finding.blamed += analysis->rank_infos[rank].job_rank != RECORD_NO_JOB_RANK;
        const struct job_record *first =
            job_comm_record(analysis->comm, rank_set_first(&cause->ranks));
        finding.next = cause->weight == WEIGHT_ELSEWHERE && first && first->owner->wait
                           ? first->owner->wait_comm
                           : -1;
    }
    return finding;
}

/* ---- Circles of waits through several communicators */

/* The index of a communicator on a circle; or -1. */
static int find_circle(struct comm_finding *findings, int count)
{
    for (int start = 0; start < count; start++) {
        int at = start;
        for (; at >= 0 && !findings[at].visit; at = findings[at].next)
            findings[at].visit = start + 1;
        if (at >= 0 && findings[at].visit == start + 1 && findings[at].next != at)
            return at;
    }
    return -1;
}

/*
 * In each communicator of the circle, some rank has not made the awaited call, because it waits in
 * the next communicator. That is its fault only if the awaited call should have come first.
 */
static muster_status blame_circle(struct job_analysis *analysis, struct comm_finding *findings,
                                  muster_error *error)
{
    struct job_comm *comms = analysis->records.comms;
    const int start = find_circle(findings, analysis->records.comm_count);
    int highest = INT32_MIN, ties = 0, length = 0;
    struct {
        int comm, lead;
    } circle[MAX_CIRCLE];
    for (int at = start; at >= 0 && (length == 0 || at != start) && length < MAX_CIRCLE;
         at = findings[at].next) {
        const int lead =
            vote_on_call_order(&analysis->records, &comms[at], &comms[findings[at].next]);
        circle[length].comm = at;
        circle[length++].lead = lead;
        ties = lead > highest ? 1 : ties + (lead == highest);
        highest = lead > highest ? lead : highest;
    }
    for (int i = 0; i < length; i++) {
        const int comm = circle[i].comm;
        if (circle[i].lead < highest)
            continue;
        comms[comm].circle = ties == 1 && highest > 0 ? CIRCLE_BEGINS : CIRCLE_MAY_BEGIN;
        TRY(diagnose(analysis, comm, error));
        findings[comm] = finding_of(analysis->comm, comm);
    }
    return MUSTER_OK;
}

/* ---- The choice of what to show */

static enum cause_weight highest_weight(const struct comm_finding *findings, int count)
{
    enum cause_weight highest = WEIGHT_NONE;
    for (int i = 0; i < count; i++)
        highest = findings[i].weight > highest ? findings[i].weight : highest;
    return highest;
}

static int best_first(const void *a, const void *b)
{
    const struct comm_finding *one = a, *other = b;
    if (one->weight != other->weight)
        return (int)other->weight - (int)one->weight;
    if (one->blamed != other->blamed)
        return other->blamed - one->blamed;
    return one->waiters != other->waiters ? other->waiters - one->waiters : one->comm - other->comm;
}

static void keep_causes_of_job(const struct job_analysis *analysis)
{
    struct diagnosis *diagnosis = &analysis->comm->diagnosis;
    int kept = 0;
    for (int i = 0; i < diagnosis->cause_count; i++)
        if (diagnosis->causes[i].weight == analysis->weight ||
            diagnosis->causes[i].weight == WEIGHT_ASIDE)
            memmove(&diagnosis->causes[kept++], &diagnosis->causes[i], sizeof(struct cause));
    diagnosis->cause_count = kept;
}

muster_status job_analysis_select(struct job_analysis *analysis, int shown, muster_error *error)
{
    TRY(diagnose(analysis, analysis->shown[shown], error));
    keep_causes_of_job(analysis);
    if (analysis->late_count > 0)
        analysis->comm->late_rank.rank = -1;
    return MUSTER_OK;
}

/* A lost process shows in every communicator that it was in, and is named once. */
static bool blames_other_ranks(const struct comm_analysis *analysis, bool named[UINT16_MAX + 1])
{
    bool is_new = false;
    for (int i = 0; i < analysis->diagnosis.cause_count; i++)
        for (int rank = -1;
             (rank = rank_set_next(&analysis->diagnosis.causes[i].ranks, rank + 1)) >= 0;) {
            is_new |= !named[analysis->rank_infos[rank].job_rank];
            named[analysis->rank_infos[rank].job_rank] = true;
        }
    return is_new;
}

static muster_status show_causes(struct job_analysis *analysis, const struct comm_finding *findings,
                                 muster_error *error)
{
    bool named[UINT16_MAX + 1] = {0};
    named[RECORD_NO_JOB_RANK] = true;
    for (const struct comm_finding *at = findings;
         at < findings + analysis->records.comm_count && analysis->shown_count < MAX_SHOWN_COMMS;
         at++) {
        if (at->weight != analysis->weight && !at->has_aside)
            continue;
        TRY(diagnose(analysis, at->comm, error));
        keep_causes_of_job(analysis);
        if (blames_other_ranks(analysis->comm, named) || analysis->shown_count == 0)
            analysis->shown[analysis->shown_count++] = at->comm;
        analysis->is_stopped |= at->is_stopped;
    }
    return MUSTER_OK;
}

/* A failure that a rank met itself comes before a failure that it was told of. */
static const struct comm_finding *first_failure(const struct comm_finding *findings, int count)
{
    const struct comm_finding *first = NULL;
    for (const struct comm_finding *at = findings; at < findings + count; at++)
        if (at->failure && at->weight == WEIGHT_NONE &&
            (!first ||
             (first->failure->status == MUSTER_PEER && at->failure->status != MUSTER_PEER)))
            first = at;
    return first;
}

static void show_the_rest(struct job_analysis *analysis, const struct comm_finding *findings)
{
    struct job_records *job = &analysis->records;
    const struct comm_finding *inconclusive = NULL;
    const int late_count = find_late_ranks(job, analysis->late);
    analysis->late_count = late_count > 0 ? late_count : 0;
    analysis->hides_stragglers = late_count < 0 && job->largest->from_nccl;
    for (const struct comm_finding *at = findings; at < findings + job->comm_count; at++) {
        if (at->has_straggler && analysis->shown_count < MAX_SHOWN_COMMS)
            analysis->shown[analysis->shown_count++] = at->comm;
        if (at->is_inconclusive && (!inconclusive || &job->comms[at->comm] == job->largest))
            inconclusive = at;
    }
    /* In a single communicator, the engine's own rule is that of the benchmarks. */
    if (job->comm_count == 1 && analysis->shown_count == 1)
        analysis->late_count = 0;
    if (analysis->shown_count > 0 || analysis->late_count > 0)
        analysis->verdict = VERDICT_FAIL;
    else
        analysis->verdict = inconclusive ? VERDICT_INCONCLUSIVE : VERDICT_PASS;
    if (analysis->shown_count == 0)
        analysis->shown[analysis->shown_count++] = analysis->verdict == VERDICT_INCONCLUSIVE
                                                       ? inconclusive->comm
                                                       : (int)(job->largest - job->comms);
}

static muster_status conclude(struct job_analysis *analysis, struct comm_finding *findings,
                              muster_error *error)
{
    const int count = analysis->records.comm_count;
    for (int comm = 0; comm < count; comm++) {
        TRY(diagnose(analysis, comm, error));
        findings[comm] = finding_of(analysis->comm, comm);
    }
    if (highest_weight(findings, count) == WEIGHT_ELSEWHERE)
        TRY(blame_circle(analysis, findings, error));
    qsort(findings, (size_t)count, sizeof *findings, best_first);
    const struct comm_finding *failed = first_failure(findings, count);
    analysis->weight = findings->weight;
    /* With NCCL, the waits then lead to a communicator that has not yet stalled. */
    if (analysis->weight == WEIGHT_ELSEWHERE &&
        (failed || analysis->records.comms[findings->comm].from_nccl))
        analysis->weight = WEIGHT_ASIDE;
    bool has_aside = false;
    for (int i = 0; i < count; i++) {
        has_aside |= findings[i].has_aside;
        analysis->affected += findings[i].weight > WEIGHT_NONE || findings[i].failure;
    }
    analysis->verdict = VERDICT_FAIL;
    if (analysis->weight > WEIGHT_ASIDE || has_aside) {
        TRY(show_causes(analysis, findings, error));
    } else if (failed) {
        analysis->shown[analysis->shown_count++] = failed->comm;
        analysis->is_stopped = true;
    } else {
        show_the_rest(analysis, findings);
        analysis->affected = analysis->shown_count;
    }
    analysis->affected -= analysis->shown_count;
    return MUSTER_OK;
}

static enum job_state state_of(const struct job_records *job)
{
    enum job_state state = JOB_ENDED;
    for (const struct job_comm *comm = job->comms; comm < job->comms + job->comm_count; comm++)
        for (const struct job_record *at = comm->records; at < comm->records + comm->count; at++) {
            if (record_state_is_alive(&at->digest->state))
                return JOB_RUNNING;
            if (at->digest->state.process == PROCESS_HIDDEN &&
                !at->snapshot->front.heartbeat.closed_ns)
                state = JOB_UNKNOWN;
        }
    return state;
}

muster_status job_analysis_make(struct job_analysis *analysis, muster_error *error)
{
    TRY(job_records_load(&analysis->records, error));
    analysis->state = state_of(&analysis->records);
    analysis->comm = calloc(1, sizeof *analysis->comm);
    struct comm_finding *findings = calloc((size_t)analysis->records.comm_count, sizeof *findings);
    muster_status status =
        analysis->comm && findings ? MUSTER_OK : FAIL_MEMORY(error, "out of memory");
    if (status == MUSTER_OK)
        status = link_waits(analysis, error);
    if (status == MUSTER_OK)
        status = conclude(analysis, findings, error);
    free(findings);
    return status;
}

void job_analysis_free(struct job_analysis *analysis)
{
    job_records_free(&analysis->records);
    free(analysis->comm);
}
