/* A rank that is only slow to answer, or lacks the resources to answer, is not blamed. */
#include <criterion/criterion.h>
#include <stdio.h>

#include "common/error.h"
#include "engine/flight/postmortem.h"

TestSuite(innocent_ranks, .timeout = 60);

enum { RANKS = 4, CULPRIT = 1, QUIET = 3 };

static struct record_rank_info rank_infos[RANKS];
static struct snapshot snapshots[RANKS];
static struct evidence evidence;
static struct diagnosis diagnosis;

/* All but CULPRIT wait for CULPRIT and have failed alike, and QUIET has given no snapshot. */
static void gather(enum liveness quiet, muster_status status, const char *text, uint64_t waited_ns)
{
    evidence = (struct evidence){.ranks = RANKS, .rank_infos = rank_infos, .stall_ns = STALL_NS};
    for (int rank = 0; rank < RANKS; rank++) {
        struct record_front *front = &snapshots[rank].front;
        rank_infos[rank] =
            (struct record_rank_info){"node", .process = rank, .job_rank = (uint16_t)rank};
        front->head =
            (struct record_head){.rank = rank, .ranks = RANKS, .timeout_ns = 60 * NS_PER_S};
        front->failure = (struct record_failure){1 + waited_ns, status, ""};
        snprintf(front->failure.text, sizeof front->failure.text, "%s", text);
        front->collectives = rank != CULPRIT;
        if (rank != CULPRIT)
            front->waits[0] = (struct record_wait){1, 1, 1 + waited_ns, .peer = CULPRIT};
        evidence.snapshots[rank] = rank == QUIET ? NULL : &snapshots[rank];
        evidence.liveness[rank] = rank == QUIET ? quiet : LIVENESS_RUNNING;
    }
}

static void require_cause(int rank, enum cause_kind kind)
{
    diagnosis_make(&diagnosis, &evidence);
    const struct cause *cause = diagnosis.causes;
    cr_assert(diagnosis.cause_count == 1 && cause->kinds == 1U << kind && cause->ranks.has[rank] &&
                  rank_set_size(&cause->ranks) == 1,
              "%d causes: %s", diagnosis.cause_count, cause->text);
}

Test(innocent_ranks, a_silent_rank_is_frozen_only_if_its_whole_process_is_silent)
{
    gather(LIVENESS_SILENT, MUSTER_TIMEOUT, "time is up", 60 * NS_PER_S);
    require_cause(QUIET, CAUSE_FROZEN);
    rank_infos[QUIET].process = rank_infos[0].process;
    require_cause(CULPRIT, CAUSE_ABSENT);
}

Test(innocent_ranks, a_rank_whose_port_is_closed_is_not_dead_if_resources_have_run_out)
{
    gather(LIVENESS_GONE, MUSTER_PEER, "rank 3 (pid 9) is gone", NS_PER_MS);
    require_cause(QUIET, CAUSE_DIED);

    snapshots[2].front.failure.status = MUSTER_SYSTEM;
    diagnosis_make(&diagnosis, &evidence);
    cr_assert_eq(diagnosis.cause_count, 0, "%s", diagnosis.causes->text);

    gather(LIVENESS_GONE, MUSTER_PEER, phrase(REMOTE_ERROR_TAG "too many files", QUIET).text,
           NS_PER_MS);
    snapshots[0].front.waits[0].peer = QUIET;
    diagnosis_make(&diagnosis, &evidence);
    cr_assert_eq(diagnosis.cause_count, 0, "%s", diagnosis.causes->text);
}

/*
 * The deadline, when the coordinator polls every `gap_ms` and the last answer comes at `answer_ms`.
 */
static uint64_t deadline_after(uint64_t gap_ms, uint64_t answer_ms)
{
    struct postmortem_clock clock = postmortem_clock_start(0);
    for (uint64_t ms = gap_ms;
         clock.polled_at < size_min(clock.deadline, postmortem_longest_ns(RANKS)); ms += gap_ms)
        postmortem_clock_update(&clock, ms * NS_PER_MS, ms >= answer_ms);
    return clock.deadline;
}

Test(innocent_ranks, an_postmortem_waits_longer_on_a_busy_machine_and_then_trusts_no_silence)
{
    cr_assert_eq(deadline_after(1, 5), POSTMORTEM_NS);
    cr_assert_eq(deadline_after(1, 1000), 2600 * NS_PER_MS);
    cr_assert_gt(deadline_after(300, 5), postmortem_longest_ns(RANKS));
}
