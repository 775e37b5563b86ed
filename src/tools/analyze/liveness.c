/* Which ranks were there to the end. */
#include "tools/analyze/liveness.h"

#include "common/clock.h"
#include "common/host.h"

/* A rank that runs renews its pulse far more often than this. */
#define SILENCE_NS (1500 * NS_PER_MS)

struct census {
    enum process_state states[PLAN_MAX_RANKS]; /* PROCESS_HIDDEN on other hosts */
    bool any_runs;
    bool any_awake_at_failure;

    /* The longest wait, on rank 0's clock; zeros for none. */
    uint64_t since_ns, seen_ns;
};

static void take_census(const struct evidence *evidence, struct census *census)
{
    const uint64_t here = host_pid_namespace();
    for (int rank = 0; rank < evidence->ranks; rank++) {
        const struct record_seat *seat = &evidence->seats[rank];
        const struct testimony *testimony = evidence->testimonies[rank];
        census->states[rank] = seat->pid && seat->space == here
                                   ? host_process_state(seat->pid, seat->process)
                                   : PROCESS_HIDDEN;
        if (!testimony)
            continue;
        const struct record_front *front = &testimony->front;
        census->any_runs |= census->states[rank] == PROCESS_RUNS && !front->failure.at_ns;
        census->any_awake_at_failure |= front->failure.at_ns && !front->pulse.paused_ns;
        const struct record_wait *wait = testimony_longest_wait(testimony);
        if (wait && wait_length(wait) > census->seen_ns - census->since_ns) {
            census->since_ns = wait->since_ns - front->head.ahead_ns;
            census->seen_ns = wait->seen_ns - front->head.ahead_ns;
        }
    }
}

/* Its pulse ends where the longest wait begins. A later end may only be when the file was copied.
 */
static bool ceased_at_stall(const struct census *census, const struct record_front *front)
{
    const uint64_t beat_ns =
        size_max(front->pulse.beat_ns, front->head.opened_ns) - front->head.ahead_ns;
    return census->seen_ns != census->since_ns &&
           (int64_t)(beat_ns - census->since_ns) < (int64_t)SILENCE_NS &&
           (int64_t)(census->seen_ns - beat_ns) > (int64_t)SILENCE_NS;
}

static enum presence judge(const struct census *census, int rank, const struct testimony *testimony)
{
    const struct record_front *front = testimony ? &testimony->front : NULL;
    /* A pause that is much shorter than the stall is only that of a busy machine. */
    if (front && front->failure.at_ns)
        return front->pulse.paused_ns > (census->seen_ns - census->since_ns) / 2 &&
                       census->any_awake_at_failure
                   ? PRESENCE_STOPPED
                   : PRESENCE_ANSWERS;
    const enum process_state state = census->states[rank];
    if (state == PROCESS_STOPPED)
        return PRESENCE_STOPPED;
    /* Without a record, it may have ended cleanly. */
    if (!front)
        return PRESENCE_UNKNOWN;
    if (state == PROCESS_GONE && census->any_runs)
        return PRESENCE_GONE;
    if (state == PROCESS_RUNS)
        return ceased_at_stall(census, front) ? PRESENCE_SILENT : PRESENCE_ANSWERS;
    return census->any_awake_at_failure || ceased_at_stall(census, front) ? PRESENCE_CEASED
                                                                          : PRESENCE_ANSWERS;
}

void roll_call(struct evidence *evidence)
{
    struct census census = {0};
    take_census(evidence, &census);
    evidence_add_findings(evidence);
    /* One that has answered an inquest was there, whatever pauses its pulse shows. */
    for (int rank = 0; rank < evidence->ranks; rank++)
        if (evidence->presences[rank] != PRESENCE_ANSWERS)
            presence_merge(&evidence->presences[rank],
                           judge(&census, rank, evidence->testimonies[rank]));
}

static bool needs_all_ranks(const struct record_call *call)
{
    return call->bytes > 0 &&
           (call->operation == OPERATION_ALL_REDUCE || call->operation == OPERATION_ALL_GATHER ||
            call->operation == OPERATION_REDUCE_SCATTER || call->operation == OPERATION_ALLTOALL);
}

/* Only a rank of this host can show it: a copy also ends in full flow if its rank was frozen. */
static bool makes_progress(const struct evidence *evidence, const struct census *census)
{
    const uint64_t now = clock_now();
    for (int rank = 0; rank < evidence->ranks; rank++) {
        const struct testimony *own = evidence->testimonies[rank];
        if (!own || census->states[rank] != PROCESS_RUNS)
            continue;
        const uint64_t recent_ns = size_min(STALL_NS, own->front.head.timeout_ns / 2);
        for (const struct deed *deed = own->deeds; deed < own->deeds + own->deed_count; deed++)
            if (deed->end_ns && now - deed->end_ns < recent_ns && needs_all_ranks(&deed->call))
                return true;
    }
    return false;
}

/* A rank that exits cleanly removes its record, and one that leaves by _exit does not. */
static bool has_ended_here(const struct evidence *evidence, const struct census *census)
{
    for (int rank = 0; rank < evidence->ranks; rank++) {
        const struct testimony *own = evidence->testimonies[rank];
        if (census->states[rank] != PROCESS_GONE || (own && testimony_unfinished(own)))
            return false;
    }
    return true;
}

void roll_call_unknown(const struct evidence *evidence, bool in_place, struct crowd *unknown)
{
    struct census census = {0};
    take_census(evidence, &census);
    if (makes_progress(evidence, &census) || (in_place && has_ended_here(evidence, &census)))
        return;
    for (int rank = 0; rank < evidence->ranks; rank++)
        unknown->has[rank] = !evidence->testimonies[rank];
}
