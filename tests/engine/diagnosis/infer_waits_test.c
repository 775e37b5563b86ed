/* Whom the ranks of NCCL wait for, in the cases that the fake NCCL's jobs do not make. */
#include "engine/diagnosis/infer_waits.h"

#include <criterion/criterion.h>

enum { RANKS = 4, NUMBER = 7 };

#define NOW_NS (1000 * NS_PER_S)
#define BEGIN_NS (NOW_NS - 20 * NS_PER_S)

static struct snapshot snapshots[RANKS];
static struct evidence evidence;

/* All ranks have been in the same all_reduce for 20 s. */
static void set_up(void)
{
    memset(snapshots, 0, sizeof snapshots);
    evidence.ranks = RANKS;
    evidence.stall_ns = 10 * NS_PER_S;
    for (int rank = 0; rank < RANKS; rank++) {
        struct snapshot *own = evidence.snapshots[rank] = &snapshots[rank];
        own->front.head.flags = RECORD_FROM_NCCL;
        own->front.heartbeat.beat_ns = NOW_NS;
        own->front.network.written_ns = BEGIN_NS;
        own->front.calls = own->front.collectives = NUMBER;
        own->front.waits[0] =
            (struct record_wait){NUMBER, BEGIN_NS, NOW_NS, .peer = RECORD_ANY_PEER};
        own->ops[0] = (struct record_op){
            {.number = NUMBER, .collectives = NUMBER, .called_ns = BEGIN_NS}, .start_ns = BEGIN_NS};
        own->op_count = 1;
        own->first_unknown_peer = RANKS;
    }
}

TestSuite(infer_waits, .timeout = 30, .init = set_up);

static void require_only_wait(int rank, int peer, uint64_t seconds)
{
    const struct record_wait *waits = snapshots[rank].front.waits;
    cr_assert(waits[0].number && !waits[1].number);
    cr_assert_eq(waits[0].peer, peer);
    cr_assert_eq(wait_length(waits), seconds * NS_PER_S);
}

static void end_record(int rank, uint64_t at_ns)
{
    snapshots[rank].front.heartbeat.beat_ns = snapshots[rank].front.waits[0].seen_ns = at_ns;
}

static void finish(int rank)
{
    snapshots[rank].front.waits[0] = (struct record_wait){0};
    snapshots[rank].ops[0].end_ns = BEGIN_NS;
}

Test(infer_waits, a_transfer_that_moves_on_one_rank_is_no_stall_on_any)
{
    snapshots[2].front.waits[0].since_ns = NOW_NS - NS_PER_S;
    cr_assert(infer_waits(&evidence));
    require_only_wait(0, RECORD_ANY_PEER, 1);
}

Test(infer_waits, a_rank_that_died_inside_the_operation_is_awaited_on_any_clock)
{
    end_record(2, BEGIN_NS);
    snapshots[3].front.head.ahead_ns = 500 * NS_PER_S;
    snapshots[3].front.waits[0].since_ns += 500 * NS_PER_S;
    end_record(3, NOW_NS + 500 * NS_PER_S);
    cr_assert(infer_waits(&evidence));
    require_only_wait(0, 2, 20);
    require_only_wait(3, 2, 20);
}

Test(infer_waits, a_rank_that_was_ended_late_in_the_stall_is_not_awaited)
{
    end_record(2, NOW_NS - 5 * NS_PER_S);
    cr_assert(infer_waits(&evidence));
    require_only_wait(0, RECORD_ANY_PEER, 20);
}

Test(infer_waits, a_rank_without_a_record_is_awaited_only_if_no_other_is_behind)
{
    evidence.snapshots[1] = NULL;
    cr_assert(infer_waits(&evidence));
    require_only_wait(0, 1, 20);

    set_up();
    evidence.snapshots[1] = NULL;
    finish(2);
    snapshots[2].front.collectives = snapshots[2].ops[0].call.collectives = NUMBER - 1;
    cr_assert(infer_waits(&evidence));
    require_only_wait(0, 2, 20);
}

/* In a tree, the thread that reports a channel's end may have finished before the others. */
Test(infer_waits, an_operation_that_a_rank_has_not_called_has_not_ended)
{
    for (int rank = 0; rank < RANKS; rank++)
        finish(rank);
    snapshots[2].front.collectives = snapshots[2].ops[0].call.collectives = NUMBER - 1;
    snapshots[3].ops[0].call.operation = OPERATION_BROADCAST;
    cr_assert(infer_waits(&evidence));
    require_only_wait(0, 2, 20);
    cr_assert(!snapshot_longest_wait(&snapshots[2]) && !snapshot_longest_wait(&snapshots[3]));
}

Test(infer_waits, an_untimed_operation_waits_for_a_rank_that_died_after_calling_it)
{
    for (int rank = 0; rank < RANKS; rank++) {
        finish(rank);
        snapshots[rank].ops[0].call.flags = rank == 0 ? CALL_UNTIMED : 0;
    }
    end_record(2, BEGIN_NS);
    cr_assert(infer_waits(&evidence));
    require_only_wait(0, 2, 20);
    cr_assert_null(snapshot_longest_wait(&snapshots[1]));
}

Test(infer_waits, ranks_that_all_connect_wait_for_nobody)
{
    for (int rank = 0; rank < RANKS; rank++) {
        snapshots[rank].front.waits[0].number = NUMBER + 1;
        snapshots[rank].front.waits[0].awaited = AWAIT_CONNECT;
    }
    cr_assert(infer_waits(&evidence));
    cr_assert_null(snapshot_longest_wait(&snapshots[0]));
}

Test(infer_waits, a_receive_from_several_peers_blames_a_link_only_once_all_have_sent)
{
    for (uint64_t all_sent = 0; all_sent <= 1; all_sent++) {
        set_up();
        for (uint16_t peer = 1; peer <= 2; peer++) {
            snapshots[0].front.connections[peer] =
                (struct record_connection){.posted = 6, .arrived = 5, .peer = peer, .is_p2p = 1};
            snapshots[peer].front.connections[9] =
                (struct record_connection){.sent = 5 + (peer == 1 || all_sent), .is_p2p = 1};
        }
        cr_assert(infer_waits(&evidence));
        cr_assert_eq(snapshots[1].front.network.outages[0].silent_ns, all_sent * 20 * NS_PER_S);
    }
}
