/* The checker refuses each kind of broken plan, names the step, and takes other goals as data. */
#include <criterion/criterion.h>
#include <string.h>

#include "common/error.h"
#include "tests/engine/plan/plan_fixture.h"

TestSuite(checker, .timeout = 60);

/* A correct one-shot on two ranks. Most cases below break one side of it. */
#define RANK_0 "R i00 > l10  F i00 l10 > o00"
#define RANK_1 "R i10 > l00  F l00 i10 > o10"

/* In FULL_BURSTS, each rank sends FIFO_DEPTH slots before it reads any. */
#define BURST_0 "R i00 > l10  R i00 > l10  R i00 > l10 "
#define BURST_1 "R i10 > l00  R i10 > l00  R i10 > l00 "
#define DRAIN_0 "R l10 > o00  R l10 > o00  R l10 > o00 "
#define DRAIN_1 "R l00 > o10  R l00 > o10  R l00 > o10 "
#define FULL_BURSTS                                                                 \
    BURST_0 "R i00 > l10" DRAIN_0 "F i00 l10 > o00 |" BURST_1 "R i10 > l00" DRAIN_1 \
            "F l00 i10 > o10"
_Static_assert(FIFO_DEPTH == 4, "the bursts fill a link exactly");

static void expect_outcome(muster_status status, const muster_error *error, const char *fault)
{
    if (fault)
        cr_expect(status == MUSTER_INVALID && strstr(error->text, fault), "got \"%s\", not \"%s\"",
                  status == MUSTER_OK ? "proved" : error->text, fault);
    else
        cr_expect_eq(status, MUSTER_OK, "%s", error->text);
}

/* Frees the fixture. If `fault` is NULL, the plans must be proved. */
static void expect_checked(struct plan_fixture fixture, const char *fault)
{
    muster_error error;
    expect_outcome(checker_prove(&fixture.collective, &error), &error, fault);
    plan_fixture_free(&fixture);
}

static void expect_in_place(const char *plans, const char *fault)
{
    expect_checked(plan_fixture_parse(plans), fault);
}

static struct plan_fixture out_of_place(const char *plans)
{
    struct plan_fixture fixture = plan_fixture_parse(plans);
    fixture.collective.in_place = false;
    return fixture;
}

Test(checker, refuses_a_contribution_that_is_missing_doubled_or_never_written)
{
    expect_in_place(RANK_0 "|" RANK_1, NULL);
    expect_in_place(RANK_0 "| R i10 > l00  F l00 > o10",
                    "rank 1, step 1 writes a result without the contribution of rank 1 (chunk 0");
    expect_in_place(RANK_0 "| R i10 i10 > l00  F l00 i10 > o10",
                    "rank 1, step 0 counts the contribution of rank 1 twice");
    expect_in_place("F i00 l10 > o00 | R i10 > l00",
                    "rank 1, step 0 is its last, and leaves the output unwritten");
}

static struct plan_fixture interleaved(const char *plans, int ranks)
{
    struct plan_fixture fixture = plan_fixture_parse(plans);
    for (int rank = 0; rank < ranks; rank++)
        fixture.plans[rank].interleaves = true;
    return fixture;
}

Test(checker, an_interleaved_plan_needs_twice_the_slots_and_peers_that_interleave_too)
{
    static const char two_slots[] =
        "R i00 > l10" RANK_0 "R l10 > o00 | R i10 > l00" RANK_1 "R l00 > o10";
    expect_checked(interleaved(RANK_0 "|" RANK_1, 2), NULL);
    expect_checked(interleaved(FULL_BURSTS, 2), "waits for ever in slice 0 for a free slot");
    expect_checked(interleaved(two_slots, 1),
                   "expects slice 0 of chunk 0, but rank 0, step 0 sent slice 1");
}

Test(checker, finds_a_doubling_in_a_value_too_large_to_expand)
{
    char plan[1024] = "R i00 i00 > o00";
    for (int i = 0; i < 60; i++)
        memcpy(plan + strlen(plan), "R o00 o00 > o00", sizeof "R o00 o00 > o00");
    expect_in_place(plan, "rank 0, step 0 counts the contribution of rank 0 twice");
}

Test(checker, refuses_results_that_could_round_differently)
{
    expect_in_place(RANK_0 "| R i10 > l00  F i10 l00 > o10",
                    "rank 1, step 1 writes a result that is reduced in another order than that of "
                    "rank 0");

    /* The same order, but rank 2 rounds a partial sum that the others keep in float. */
    expect_in_place("R i00 > l10 l20  F i00 l10 l20 > o00 | R i10 > l00 l20  F l00 i10 l20 > o10 |"
                    "R i20 > l00 l10  F l00 l10 i20 > o20",
                    NULL);
    expect_checked(
        out_of_place("R i00 > l10 l20  F i00 l10 l20 > o00 | R i10 > l00 l20  F l00 i10 l20 > o10 |"
                     "R i20 > l00 l10  R l00 l10 > o20  F o20 i20 > o20"),
        "rank 2, step 2 writes a result that is reduced in another order");
}

Test(checker, refuses_a_partial_result_with_the_wrong_count_of_inputs)
{
    expect_in_place(
        "R i00 > l10  R l20 > o00 | R i10 l00 > l20  R l20 > o10 | F i20 l10x2 > l00 l10 o20",
        NULL);
    expect_in_place(
        "R i00 > l10  R l20 > o00 | R i10 l00 > l20  R l20 > o10 | F i20 l10 > l00 l10 o20",
        "rank 2, step 0 is wrong about how many inputs its sources hold");
}

Test(checker, refuses_an_average_that_is_divided_never_twice_or_too_soon)
{
    expect_in_place(RANK_0 "| R i10 > l00  R l00 i10 > o10",
                    "rank 1, step 1 writes a result that no step has completed");
    expect_in_place("F i00 l10 > o00 l10 | R i10 > l00  F l00 > o10",
                    "rank 1, step 1 again completes a value that rank 0, step 0 has completed");
    expect_in_place("F i00 l10 > o00 l10 | F i10 > l00  R l00 > o10",
                    "rank 0, step 0 reduces a value that rank 1, step 0 has completed");
}

Test(checker, refuses_in_place_what_is_sound_only_out_of_place)
{
    static const char *const cases[][2] = {
        {"F i00 l10 > o00  R i00 > l10 |" RANK_1,
         "rank 0, step 1 reads input chunk 0 of rank 0, which in place step 0 has overwritten"},
        {"E F i00 i10 > o00 | E F i00 i10 > o10",
         "rank 0, step 0 reads chunk 0 of rank 1, which rank 1, step 0 writes, and nothing orders"},
        {"E R i10 > o00  F i00 o00 > o00 | E F i00 i10 > o10",
         "rank 0, step 0 reads chunk 0 of rank 1"},
        {"C i00 l10 > l10 o00  R l10 > o00 | R i10 > l00  F l00 i10 > o10 l00",
         "rank 0, step 0 writes chunk 0 of rank 0, which rank 0, step 0 reads"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        expect_checked(out_of_place(cases[i][0]), NULL);
        expect_in_place(cases[i][0], cases[i][1]);
    }
}

Test(checker, refuses_accesses_that_nothing_orders_whichever_comes_first)
{
    expect_checked(out_of_place("E F i00 i10 > o00 o10 | E F i00 i10 > o10"),
                   "rank 0, step 0 writes chunk 0 of rank 1, which rank 1, step 0 writes");
    expect_checked(out_of_place("E R o10 > o00 | E F i00 i10 > o10"),
                   "rank 0, step 0 reads chunk 0 of rank 1, which rank 1, step 0 writes");
    expect_checked(out_of_place("E F i00 i10 > o00 | E R o00 > o10"),
                   "rank 1, step 0 reads output chunk 0 of rank 0, which it has not written");
    expect_in_place("E F i00 > o00  F i01 i11 > o01 o11 | E F i00 i10 > o10",
                    "rank 0, step 0 writes chunk 0 of rank 0, which rank 1, step 0 reads");
    expect_in_place("F i00 > o00 o00", "rank 0, step 0 writes chunk 0 of rank 0, which rank 0");
}

Test(checker, refuses_waits_that_never_end)
{
    expect_in_place("F i00 l10 > o00 l10 | F l00 i10 > o10 l00",
                    "rank 0, step 0 waits for ever in slice 0 for data from rank 1, which waits in "
                    "step 0 for data from rank 0");
    expect_in_place("R l10 > o00 | R l20 > o10 l00 | F i20 > o20",
                    "rank 1, step 0 waits for ever in slice 0 for data from rank 2, which has "
                    "finished");
    expect_in_place(BURST_0 BURST_0 DRAIN_0 DRAIN_0 "|" BURST_1 BURST_1 DRAIN_1 DRAIN_1,
                    "(Simple): rank 0, step 4 waits for ever in slice 0 for a free slot at rank 1");
    expect_in_place("E F i00 i10 > o00 o10 | F i10 > o10",
                    "rank 0, step 0 waits for ever in slice 0 for the entry barrier with rank 1");
}

Test(checker, knows_that_ll_returns_a_credit_later_than_simple)
{
    expect_checked(out_of_place(FULL_BURSTS),
                   "(LL): rank 0, step 3 waits for ever in slice 1 for a free slot at rank 1");
}

Test(checker, refuses_a_sequence_whose_operations_are_each_sound)
{
    struct plan_fixture one_shot = plan_fixture_parse(RANK_0 "|" RANK_1);
    struct plan_fixture bursts = out_of_place(FULL_BURSTS);
    struct checker_operation operations[] = {{&one_shot.collective, PROTOCOL_SIMPLE, 9},
                                             {&one_shot.collective, PROTOCOL_SIMPLE, 9},
                                             {&bursts.collective, PROTOCOL_LL, 1}};
    muster_error error;
    expect_outcome(checker_prove_sequence(operations, 3, &error), &error, NULL);
    operations[0].protocol = PROTOCOL_LL;
    expect_outcome(checker_prove_sequence(operations, 3, &error), &error,
                   "operation 2 (LL): rank 0, step 3 waits for ever");

    /* LL128 keeps a slot back as LL does, but in FIFOs of its own. */
    operations[2].protocol = PROTOCOL_LL128;
    expect_outcome(checker_prove_sequence(operations, 3, &error), &error, NULL);
    operations[0].protocol = PROTOCOL_LL128;
    expect_outcome(checker_prove_sequence(operations, 3, &error), &error,
                   "operation 2 (LL128): rank 0, step 3 waits for ever");
    plan_fixture_free(&one_shot);
    plan_fixture_free(&bursts);
}

Test(checker, refuses_slots_that_go_to_the_wrong_step_or_to_none)
{
    expect_in_place("R i00 > l10  R i01 > l11 | R l01 > o11  R l00 > o10",
                    "rank 1, step 0 expects slice 0 of chunk 1, but rank 0, step 0 sent slice 0 of "
                    "chunk 0");
    struct plan_fixture surplus = plan_fixture_parse("R i00 > l10" RANK_0 "|" RANK_1);
    const struct checker_operation once = {&surplus.collective, PROTOCOL_LL, 1};
    muster_error error;
    expect_outcome(checker_prove_sequence(&once, 1, &error), &error,
                   "rank 0, step 1 sends a slot that rank 1 never reads");
    expect_outcome(checker_prove_sequence((struct checker_operation[]){once, once}, 2, &error),
                   &error, "operation 1 (LL): rank 1, step 1 expects slice 0 of chunk 0, but");
    expect_checked(surplus, "rank 1, step 1 expects slice 1 of chunk 0, but rank 0, step 1 sent");
}

Test(checker, refuses_steps_that_no_executor_can_run)
{
    static const char *const cases[][2] = {
        {"R i00 > i00", "rank 0, step 0 writes an input"},
        {"R i00 > o00  R i00 >", "rank 0, step 1 has 1 sources and 0 destinations"},
        {"C i00 i01 > o00", "rank 0, step 0 has 2 sources and 1 destinations"},
        {"F i00 i01 > o00", "rank 0, step 0 mixes chunks 0 and 1"},
        {"C i00 i01 > o01 o00", "rank 0, step 0 mixes chunks 0 and 1"},
        {"R i00 > l10 l10 |" RANK_1, "rank 0, step 0 uses the link to rank 1 twice"},
        {RANK_0 "| F l00 l00 > o10", "rank 1, step 0 uses the link from rank 0 twice"},
        {RANK_0 "| E F i00 i10 > o10 l00",
         "rank 1, step 0 sends data by a link that is for barriers"},
        {"R i00 > l70", "rank 0 has a peer 7 that is"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_in_place(cases[i][0], cases[i][1]);
}

Test(checker, refuses_a_damaged_image)
{
    static const char *const faults[] = {
        "rank 2, step 0 names a kind, chunk or peer that does not exist",
        "rank 2, step 0 names a kind, chunk or peer that does not exist",
        "rank 2, step 1 has a kind or operands that do not exist",
        "rank 2, step 0 is a copy, which cannot complete a value",
        "rank 2, step 0 names the buffer of a peer with which it has no barriers",
        "rank 2 has 4 chunks, but rank 0 has 3",
        "the goal of rank 0 names ranks that do not exist",
    };
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        struct plan_fixture fixture = plan_fixture_algorithm(&all_reduce_two_shot, 3, 0);
        struct step *steps = (struct step *)plan_steps(&fixture.plans[2]);
        struct operand *link = (struct operand *)&plan_operands(&fixture.plans[2])[steps->sources];
        link->chunk += i == 0 ? 3 : 0;
        link->peer += i == 1 ? 2 : 0;
        steps[1].first_operand += i == 2 ? 1000 : 0;
        steps[0].completes = i == 3;
        link->kind = i == 4 ? OPERAND_PEER_OUTPUT : link->kind;
        fixture.plans[2].chunks += i == 5;
        fixture.goal[0].first = i == 6;
        expect_checked(fixture, faults[i]);
    }
}

static struct plan_fixture with_goal(const char *plans, bool reduces,
                                     const struct contributors *goal)
{
    struct plan_fixture fixture = plan_fixture_parse(plans);
    fixture.collective.reduces = reduces;
    memcpy(fixture.goal, goal, sizeof *goal * fixture.collective.ranks * fixture.plans[0].chunks);
    return fixture;
}

static void expect_fewest_bytes(struct plan_fixture fixture, uint64_t moves, int hops)
{
    struct checker_traffic traffic;
    uint64_t link_bytes[3 * 3];
    muster_error error;
    expect_outcome(checker_measure(&fixture.collective, 10, &traffic, link_bytes, &error), &error,
                   NULL);
    cr_expect(
        traffic.total == 10 * moves && traffic.min_total == 10 * moves && traffic.hops == hops,
        "%lu bytes, at least %lu, in %d hops", traffic.total, traffic.min_total, traffic.hops);
    expect_checked(fixture, NULL);
}

Test(checker, proves_other_collectives_from_their_goals)
{
    static const char chain[] = "R i00 > l10 | R l00 > o10 l20 | R l10 > o20";
    static const struct contributors broadcast[] = {{0, 0}, {0, 1}, {0, 1}};
    static const struct contributors all_gather[] = {{0, 1}, {1, 1}, {0, 1}, {1, 1}};
    static const struct contributors reduce_scatter[] = {{0, 2}, {0, 0}, {0, 0}, {0, 2}};
    expect_fewest_bytes(with_goal(chain, false, broadcast), 2, 2);
    expect_fewest_bytes(
        with_goal("R i00 > o00 l10  C l11 > o01 | R i11 > o11 l01  C l00 > o10", false, all_gather),
        2, 1);
    expect_fewest_bytes(with_goal("C i01 > l11  F i00 l10 > o00 | C i10 > l00  F l01 i11 > o11",
                                  true, reduce_scatter),
                        2, 1);

    expect_checked(with_goal("R i00 > l10 | R l00 i10 > o10 l20 | R l10 > o20", false, broadcast),
                   "rank 1, step 0 writes a result with the stray contribution of rank 1");
    expect_checked(with_goal("R i00 > l10 o00 | R l00 > o10 l20 | R l10 > o20", false, broadcast),
                   "rank 0, step 0 writes chunk 0 of rank 0, which is no output");
}

static struct plan_fixture as_alltoall(const char *plans, bool in_place)
{
    static const struct contributors goal[] = {{0, 1}, {1, 1}, {0, 1}, {1, 1}};
    struct plan_fixture fixture = with_goal(plans, false, goal);
    fixture.collective.transposes = true;
    fixture.collective.in_place = in_place;
    return fixture;
}

Test(checker, follows_shards_that_change_their_chunk)
{
    static const char zero_copy[] = "E C i00 i01 > o00 o10 | E C i10 i11 > o01 o11";
    expect_checked(as_alltoall(zero_copy, false), NULL);
    expect_checked(as_alltoall(zero_copy, true), "nothing orders the two");
    expect_checked(as_alltoall("E C i00 i01 > o10 o00 | E C i10 i11 > o01 o11", false),
                   "rank 0, step 0 writes the wrong shard");
    expect_checked(as_alltoall("E R i00 i01 > o00 o10 | E C i10 i11 > o01 o11", false),
                   "rank 0, step 0 reduces");
}

#define MULTICAST_0 "E N i*0 > o*0"
#define MULTICAST_1 "E N i*1 > o*1"

Test(checker, refuses_multicast_that_races_misses_a_chunk_or_could_round_differently)
{
    expect_in_place(MULTICAST_0 "|" MULTICAST_1, NULL);
    expect_checked(out_of_place(MULTICAST_0 "|" MULTICAST_0), "writes, and nothing orders the two");
    expect_in_place(MULTICAST_0 "| E N i*1 > o11",
                    "leaves the output unwritten (chunk 1 of rank 0");
    expect_in_place(MULTICAST_0 "| E N i11 > o*1", "without the contribution of rank 0");
    expect_in_place(MULTICAST_0 "| E M i*1 > o*1", "writes a result that no step has completed");

    static const char one_shot[] = "E N i*0 > o00 | E N i*0 > o10";
    expect_in_place(one_shot, "reads chunk 0 of rank 1, which rank 1, step 0 writes");
    expect_checked(out_of_place(one_shot), "is reduced in another order than that of rank 0");
}

Test(checker, refuses_multicast_that_no_executor_can_run)
{
    static const char *const cases[][2] = {
        {"I N i*0 > o*0 |" MULTICAST_1, "rank 0, step 0 multicasts on buffers without barriers"},
        {MULTICAST_0 "| E N i*1 > o11  R o11 > o*1", "rank 1, step 1 must be an NVLS step"},
        {MULTICAST_0 "| E N i*1 i11 > o*1", "rank 1, step 0 must be an NVLS step"},
        {MULTICAST_0 "| E N i11 > o11", "rank 1, step 0 must be an NVLS step"},
        {MULTICAST_0 "| E N i*1 > o*1 S", "rank 1, step 0 signals in a plan that is zero-copy"},
        {MULTICAST_0 "| E F i01 i11 > o01 o11", "only one of ranks 0 and 1 is marked as multicast"},
        {"I M i00 > m00 | I M i11 > m11", "rank 0, step 0 moves whole vectors in a buffer"},
        {MULTICAST_0 "| E N i*1 > o*0", "rank 1, step 0 mixes chunks 1 and 0"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_in_place(cases[i][0], cases[i][1]);

    struct plan_fixture unmarked = plan_fixture_parse(MULTICAST_0 "|" MULTICAST_1);
    unmarked.plans[1].multicast = false;
    expect_checked(unmarked, "rank 1, step 0 multicasts in a plan that is not marked so");
}

/* A correct all_reduce through scratch, in which rank r reduces chunk r. */
#define COPY_IN(r) "I C i" r "0 i" r "1 > s00 s11 "
#define SWITCH(r) " N m" r r " > m" r r " "
#define COPY_OUT(r) " C s00 s11 > o" r "0 o" r "1 "
#define THROUGH_SCRATCH(r) COPY_IN(r) "S W" SWITCH(r) "S W" COPY_OUT(r)

Test(checker, refuses_scratch_that_races_within_a_slice_or_holds_something_else)
{
    static const char *const cases[][2] = {
        {THROUGH_SCRATCH("1"), NULL},
        {"I S" COPY_IN("1") "W" SWITCH("1") "S W" COPY_OUT("1"),
         "rank 0, step 1 reads scratch slot 0 of rank 1, which rank 1, step 1 writes, and nothing"},
        {COPY_IN("1") "S W S" SWITCH("1") "W" COPY_OUT("1"),
         "rank 0, step 2 reads scratch slot 1 of rank 0, which rank 1, step 2 writes, and nothing"},
        {COPY_IN("1") "S W" SWITCH("1") "S" COPY_OUT("1") "W",
         "rank 0, step 1 writes scratch slot 0 of rank 1, which rank 1, step 2 reads, and nothing"},
        {COPY_IN("1") "S W" SWITCH("1") "S W C s10 s01 > o10 o11",
         "rank 1, step 2 reads scratch slot 1 of rank 1, which does not hold chunk 0"},
        {"I C i11 > s11 S W" SWITCH("1") "S W" COPY_OUT("1"),
         "rank 0, step 1 reads scratch slot 0 of rank 1, which does not hold chunk 0"},
        {"I C i10 i11 > s00 s01 S W" SWITCH("1") "S W" COPY_OUT("1"),
         "rank 1, step 0 writes scratch slot 0 of rank 1, which rank 1, step 0 writes"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_in_place(phrase(THROUGH_SCRATCH("0") "|%s", cases[i][0]).text, cases[i][1]);
    expect_in_place(COPY_IN("0") "W S |" COPY_IN("1") "W S", "waits for ever");
}

/* Each of the broken plans would be right if it ran only once, on one slice. */
Test(checker, refuses_scratch_that_races_with_another_slice_or_operation)
{
    static const struct contributors all_gather[] = {{0, 1}, {1, 1}, {0, 1}, {1, 1}};
    static const struct contributors reduce_scatter[] = {{0, 2}, {0, 0}, {0, 0}, {0, 2}};
#define GATHER(r, first) "I C i" r r " > s" r r first " M s" r r " > m" r r " S W" COPY_OUT(r)
#define SCATTER(r, last) COPY_IN(r) "S W N m" r r " > s" r r " C s" r r " > o" r r last
    expect_checked(with_goal(GATHER("0", " S W") "|" GATHER("1", " S W"), false, all_gather), NULL);
    expect_checked(
        with_goal(GATHER("0", "") "|" GATHER("1", ""), false, all_gather),
        "rank 0, step 1 writes scratch slot 0 of rank 1, which may still be in an earlier");
    expect_checked(with_goal(SCATTER("0", " S W") "|" SCATTER("1", " S W"), true, reduce_scatter),
                   NULL);
    expect_checked(with_goal(SCATTER("0", "") "|" SCATTER("1", ""), true, reduce_scatter),
                   "rank 1, step 1 touches the scratch of rank 0, which may by then be in a later");
}

/* Leaves out one round of signals at a time, on all ranks, so that no rank waits for ever. */
Test(checker, needs_every_signal_of_the_plans_through_scratch)
{
    const struct algorithm *const staged[] = {&all_reduce_nvls_staged, &all_gather_nvls_staged,
                                              &reduce_scatter_nvls_staged};
    for (size_t i = 0; i < 2 * COUNT_OF(staged); i++) {
        struct plan_fixture fixture = plan_fixture_algorithm(staged[i / 2], 5, 0);
        for (const struct plan *plan = fixture.plans; plan < fixture.plans + 5; plan++) {
            size_t signals = 0;
            size_t waits = 0;
            for (int k = 0; k < plan->step_count; k++) {
                struct step *step = (struct step *)&plan_steps(plan)[k];
                step->signals_island = step->signals_island && signals++ != i % 2;
                step->awaits_island = step->awaits_island && waits++ != i % 2;
            }
        }
        expect_checked(fixture, "scratch");
    }
}

Test(checker, lets_peers_read_an_input_that_is_copied_onto_itself_but_not_one_that_is_rewritten)
{
    for (int rewrites = 0; rewrites < 2; rewrites++) {
        struct plan_fixture fixture = plan_fixture_algorithm(&broadcast_zero_copy, 2, 0);
        ((struct step *)plan_steps(&fixture.plans[0]))->kind = rewrites ? STEP_REDUCE : STEP_COPY;
        expect_checked(fixture, rewrites ? "nothing orders the two" : NULL);
    }
}
