/* Which plans a GPU runs without interpreting them, and that they give exact results there. */
#include <string.h>

#include "engine/plan/builder.h"
#include "tests/engine/call_list.h"
#include "tests/engine/plan/plan_fixture.h"

TestSuite(fixed_shape, .timeout = 240);
TestSuite(gpu_fixed_shape, .timeout = 120);

static bool same_shape(struct fixed_shape a, struct fixed_shape b)
{
    return a.sends == b.sends && a.receives == b.receives && a.own_chunk == b.own_chunk &&
           a.scatters_input == b.scatters_input && a.gathers_output == b.gathers_output &&
           a.copies_own_chunk == b.copies_own_chunk && a.reduces == b.reduces &&
           a.result_to_all == b.result_to_all;
}

Test(fixed_shape, every_one_shot_has_the_shape_of_its_collective)
{
    enum { RANKS = 4, ROOT = 1, BUT_1 = 0xd, BUT_2 = 0xb, ONLY_ROOT = 1 << ROOT };
    static const struct {
        const struct algorithm *algorithm;
        int rank;
        struct fixed_shape shape;
    } cases[] = {
        {&all_reduce_one_shot, 2, {BUT_2, BUT_2, 0, .reduces = true}},
        {&all_gather_one_shot,
         2,
         {BUT_2, BUT_2, 2, .gathers_output = true, .copies_own_chunk = true}},
        {&reduce_scatter_one_shot, 2, {BUT_2, BUT_2, 2, .scatters_input = true, .reduces = true}},
        {&alltoall_one_shot, 2, {BUT_2, BUT_2, 2, true, true, .copies_own_chunk = true}},
        {&broadcast_one_shot, ROOT, {BUT_1, 0, 0, .copies_own_chunk = true}},
        {&broadcast_one_shot, 2, {.receives = ONLY_ROOT}},
        {&reduce_one_shot, ROOT, {0, BUT_1, 0, .reduces = true}},
        {&reduce_one_shot, 2, {.sends = ONLY_ROOT}},
        {&gather_one_shot,
         ROOT,
         {0, BUT_1, ROOT, .gathers_output = true, .copies_own_chunk = true}},
        {&gather_one_shot, 2, {.sends = ONLY_ROOT, .own_chunk = 2}},
        {&scatter_one_shot,
         ROOT,
         {BUT_1, 0, ROOT, .scatters_input = true, .copies_own_chunk = true}},
        {&scatter_one_shot, 2, {.receives = ONLY_ROOT, .own_chunk = 2}},
        {&broadcast_ring, 2, {0}},
        {&all_reduce_two_shot,
         2,
         {BUT_2, BUT_2, 2, .scatters_input = true, .reduces = true, .result_to_all = true}},
        {&all_reduce_zero_copy, 2, {BUT_2, BUT_2, 2, .reduces = true, .result_to_all = true}},
        {&all_gather_zero_copy, 2, {BUT_2, 0, 2, .result_to_all = true}},
        {&reduce_scatter_zero_copy, 2, {BUT_2, BUT_2, 2, .reduces = true}},
        {&alltoall_zero_copy, 2, {0}},
        {&all_reduce_nvls, 2, {0}},
        {&all_reduce_nvls_staged, 2, {0}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct plan_fixture fixture = plan_fixture_algorithm(cases[i].algorithm, RANKS, ROOT);
        cr_expect(same_shape(fixture.plans[cases[i].rank].shape, cases[i].shape), "case %zu", i);
        plan_fixture_free(&fixture);
    }
}

Test(fixed_shape, it_takes_two_to_eight_ranks)
{
    for (int ranks = 1; ranks <= FIXED_SHAPE_RANKS + 1; ranks++) {
        struct plan_fixture fixture = plan_fixture_algorithm(&alltoall_one_shot, ranks, 0);
        cr_expect_eq(plan_has_fixed_shape(&fixture.plans[ranks - 1]),
                     ranks > 1 && ranks <= FIXED_SHAPE_RANKS, "%d ranks", ranks);
        plan_fixture_free(&fixture);
    }
}

static void expect_only_first_has_fixed_shape(const char *const *texts, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct plan_fixture fixture = plan_fixture_parse(texts[i]);
        struct plan *plan = &fixture.plans[0];
        plan->shape = fixed_shape_of(plan, 0, fixture.collective.ranks);
        cr_expect_eq(plan_has_fixed_shape(plan), i == 0, "%s", texts[i]);
        plan_fixture_free(&fixture);
    }
}

/* Only rank 0's plan is examined. The first has a one-shot shape, and the rest differ slightly. */
Test(fixed_shape, a_plan_that_the_kernel_would_run_differently_has_no_shape)
{
    static const char *const texts[] = {
        "R i00 > l10 F i00 l10 > o00 | R i10 > o10",
        "R i00 > l10 F l10 i00 > o00 | R i10 > o10",               /* out of rank order */
        "R i00 > l10 R i00 l10 > o00 | R i10 > o10",               /* an average is not divided */
        "F i00 l10 > o00 R i00 > l10 | R i10 > o10",               /* it sends last */
        "R l10 > o00 R i00 > l10 | R i10 > o10",                   /* likewise */
        "C i00 l10 > l10 o00 | R i10 > o10",                       /* one wait for both */
        "R i00 > l10 R i00 > l10 | R i10 > o10",                   /* two slots of a link */
        "R l10 > l10 | R i10 > o10",                               /* it passes data on */
        "R o00 > l10 | R i10 > o10",                               /* it sends its output */
        "R i00 > l10 o00 R l10 > o00 | R i10 > o10",               /* two writes of a chunk */
        "R i00 > l10 F i00 l10 > o00 R o00 > o00 | R i10 > o10",   /* a third step */
        "R i00 > l10 F i00 l10 > o00 | R i10 > o10 | R i20 > o20", /* not all ranks */
    };
    expect_only_first_has_fixed_shape(texts, COUNT_OF(texts));
}

Test(fixed_shape, a_two_shot_must_gather_exactly_the_results_of_the_others)
{
#define FIRST_SHOT "C i01 > l11 F i00 l10 > "
    static const char *const texts[] = {
        FIRST_SHOT "l10 o00 C l11 > o01 | R i10 > o10",
        FIRST_SHOT "l10 o00 | R i10 > o10",
        FIRST_SHOT "l10 C l11 > o01 | R i10 > o10",
        FIRST_SHOT "l10 o01 C l11 > o01 | R i10 > o10",
        FIRST_SHOT "l10 o00 C l10 > o00 | R i10 > o10",
        FIRST_SHOT "l10 o00 C l11 i00 > o01 o00 | R i10 > o10",
        FIRST_SHOT "o00 C l11 > o01 | R i10 > o10",
    };
    expect_only_first_has_fixed_shape(texts, COUNT_OF(texts));
}

/* From a few bytes to a slice for each of several channels, whole and ragged, at any alignment. */
static void run_small_calls(struct test_job *job, const void *context)
{
    const size_t largest = *(const size_t *)context;
    const int ranks = job->config.ranks;
    struct call_list list = {.job = job};
    struct rng rng = rng_create(ranks);
    for (int operation = 0; operation <= COLLECTIVE_COUNT; operation++) {
        for (int i = 0; i < 8 * PLACEMENT_COUNT; i++) {
            struct test_call call = {.type = rng_below(&rng, TYPE_COUNT),
                                     .placement = i % PLACEMENT_COUNT};
            call.count = 1 + rng_below(&rng, largest >> 3 * (i % 4)) / type_size(call.type);
            if (operation < COLLECTIVE_COUNT) {
                call.operation = operation;
                call.op = rng_below(&rng, OP_COUNT);
                call.root = (int)rng_below(&rng, ranks);
                call.in_place = rng_one_in(&rng, 2);
            } else {
                call.kind = CALL_SHIFT;
                call.distance = i % ranks;
                call.same_group = i < 2 * ranks && i % ranks > 0;
                call.uneven = rng_one_in(&rng, 3);
            }
            call_list_add(&list, call);
        }
        call_list_run(&list);
    }
}

TEST_ON_BOTH(fixed_shape, small_calls_of_every_kind_are_exact)
{
    static const int ranks[] = {2, 3, FIXED_SHAPE_RANKS, 4};
    const size_t largest = gpu ? 24 * KIB : 2 * KIB;
    for (size_t i = 0; i < COUNT_OF(ranks); i++)
        test_job_run(&(struct test_job_config){.gpu = gpu,
                                               .ranks = ranks[i],
                                               .style = TEST_JOB_THREADS,
                                               .arena_bytes = 16 * MIB,
                                               .algorithm = "one-shot",
                                               .protocol = "LL",
                                               .hosts = ranks[i] == 4 ? "aabb" : NULL},
                     run_small_calls, &largest);
}

/*
 * From one element to several slices for each channel. With windows, one rank sometimes keeps a
 * buffer outside its window, or misaligns it, so that the ranks do not all run the same code.
 */
static void run_shard_calls(struct test_job *job, const void *context)
{
    static const enum operation operations[] = {OPERATION_ALL_REDUCE, OPERATION_ALL_GATHER,
                                                OPERATION_REDUCE_SCATTER};
    const size_t largest = *(const size_t *)context;
    const int ranks = job->config.ranks;
    struct call_list list = {.job = job};
    struct rng rng = rng_create(ranks);
    for (int i = 0; i < 240; i++) {
        struct test_call call = {
            .type = rng_below(&rng, TYPE_COUNT),
            .op = rng_below(&rng, OP_COUNT),
            .operation = operations[job->config.window == WINDOW_NONE ? 0 : i % 3],
            .placement = rng_one_in(&rng, 3) ? rng_below(&rng, PLACEMENT_COUNT) : PLACE_ALIGNED,
            .in_place = rng_one_in(&rng, 2),
            .same_group = list.count > 0 && rng_one_in(&rng, 4),
            .plain_outputs = rng_one_in(&rng, 5) << rng_below(&rng, ranks)};
        const size_t most = largest / (call.operation == OPERATION_ALL_REDUCE ? 1 : ranks);
        call.count = 1 + rng_below(&rng, 1 + (most >> 3 * (i % 5))) / type_size(call.type);
        call.count = rng_one_in(&rng, 3) ? call.count : size_round_up(call.count, 16);
        call_list_add(&list, call);
        if (list.count == 24)
            call_list_run(&list);
    }
}

TEST_ON_BOTH(fixed_shape, two_shots_and_small_zero_copy_calls_are_exact)
{
    static const int ranks[] = {2, 3, FIXED_SHAPE_RANKS};
    const size_t largest = gpu ? 512 * KIB : 8 * KIB;
    for (size_t i = 0; i < 2 * COUNT_OF(ranks); i++)
        test_job_run(&(struct test_job_config){.gpu = gpu,
                                               .ranks = ranks[i / 2],
                                               .style = TEST_JOB_THREADS,
                                               .window = i % 2 ? WINDOW_MUSTER_ALLOC : WINDOW_NONE,
                                               .arena_bytes = 32 * MIB,
                                               .algorithm = "two-shot",
                                               .protocol = i % 2 ? "Simple" : "LL",
                                               .channels = "5"},
                     run_shard_calls, &largest);
}

/* Groups of up to 15 messages of uneven sizes, so that protocols and both ends' kernels differ. */
static void run_messages(struct test_job *job, const void *context)
{
    const size_t largest = *(const size_t *)context;
    const int ranks = job->config.ranks;
    struct call_list list = {.job = job};
    struct rng rng = rng_create(ranks);
    for (int group = 0; group < 24; group++) {
        const int distances = 1 + (int)rng_below(&rng, ranks);
        for (int i = 0; i < distances; i++)
            call_list_add(
                &list, (struct test_call){CALL_SHIFT, MUSTER_UINT8,
                                          .count = 1 + rng_below(&rng, largest >> (group + i) % 5),
                                          .placement = group % PLACEMENT_COUNT, .same_group = i > 0,
                                          .plain_outputs = rng_below(&rng, 256),
                                          .distance = (i + 1) % ranks, .uneven = group % 2});
        call_list_run(&list);
    }
}

TEST_ON_BOTH(fixed_shape, groups_of_a_few_messages_are_exact)
{
    static const int ranks[] = {2, FIXED_SHAPE_RANKS, 4};
    const size_t largest = gpu ? MIB : 16 * KIB;
    for (size_t i = 0; i < COUNT_OF(ranks); i++)
        test_job_run(&(struct test_job_config){.gpu = gpu,
                                               .ranks = ranks[i],
                                               .style = TEST_JOB_THREADS,
                                               .window = WINDOW_MUSTER_ALLOC,
                                               .arena_bytes = 24 * MIB,
                                               .hosts = ranks[i] == 4 ? "aabb" : NULL},
                     run_messages, &largest);
}

/* Each rank fills its link, and can then send again only while it also receives. */
static void run_full_links(struct test_job *job, const void *context)
{
    (void)context;
    enum { BYTES = 200, MESSAGES = FIFO_DEPTH + 1 };
    struct job_rank *self = test_job_select(job, 0);
    const int peer = 1 - self->rank;
    unsigned char sent[MESSAGES][BYTES], received[MESSAGES][BYTES];
    for (int i = 0; i < MESSAGES; i++)
        memset(sent[i], 16 * self->rank + i + 1, BYTES);
    char *receive_buffer = self->plain + sizeof sent;
    test_job_copy(job, self, self->plain, sent, sizeof sent);
    test_job_sync(job);
    for (ptrdiff_t turn = 0; turn < MESSAGES + FIFO_DEPTH; turn++) {
        REQUIRE_COMM(job, self, muster_group_begin(self->comm));
        if (turn < MESSAGES)
            REQUIRE_COMM(
                job, self,
                muster_send(self->comm, self->plain + turn * BYTES, BYTES, peer, self->stream));
        if (turn >= FIFO_DEPTH)
            REQUIRE_COMM(job, self,
                         muster_recv(self->comm, receive_buffer + (turn - FIFO_DEPTH) * BYTES,
                                     BYTES, peer, self->stream));
        test_job_end_groups(job);
    }
    test_job_sync(job);
    test_job_copy(job, self, received, receive_buffer, sizeof received);
    for (int i = 0; i < MESSAGES; i++)
        REQUIRE(job,
                received[i][0] == 16 * peer + i + 1 && received[i][BYTES - 1] == received[i][0],
                "message %d is wrong", i);
}

TEST_ON_BOTH(fixed_shape, a_short_send_without_credit_does_not_block_a_receive)
{
    test_job_run(&(struct test_job_config){.gpu = gpu,
                                           .ranks = 2,
                                           .style = TEST_JOB_THREADS,
                                           .arena_bytes = MIB,
                                           .protocol = "LL"},
                 run_full_links, NULL);
}
