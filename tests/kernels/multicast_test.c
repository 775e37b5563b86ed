/*
 * Executors run multicast plans: over the peers' buffers, and through an emulated switch. The works
 * that the engine has queued are given those plans here, whatever it chose.
 */
#include "engine/comm.h"
#include "kernels/cuda/launch.h"
#include "tests/engine/call_list.h"
#include "tests/kernels/cuda/emulated_switch.h"

TestSuite(multicast_plans, .timeout = 60);
TestSuite(gpu_multicast_plans, .timeout = 120);

enum { OPERATIONS = OPERATION_REDUCE_SCATTER + 1 };

struct nvls_options {
    uint32_t slice_bytes;
    bool emulated;
    uint64_t keyless_ranks;
};

static void use_multicast_plan(const muster_comm *comm, struct work *work, uint32_t slice_bytes)
{
    if (!work->sliced.plan.zero_copy)
        work->staged = work->sliced;
    for (int i = 0; i < ALGORITHM_COUNT; i++)
        if (algorithms[i]->family == ALGORITHM_NVLS && algorithms[i]->operation == work->operation)
            work->sliced.plan = *comm->methods.plans[i];
    const uint64_t shard = size_divide_up(work->bytes, comm->ranks);
    work->sliced.chunk_bytes =
        work->operation == OPERATION_ALL_REDUCE ? size_round_up(shard, 16) : shard;
    work->sliced.slice_bytes = slice_bytes;
    work->multicast = (struct multicast_view){0};
}

static struct multicast_view emulated_view(const struct job_rank *self, const struct work *work)
{
    const uint64_t offset = EMULATED_SWITCH_BASE - (uintptr_t)self->registered;
    const uint64_t input =
        work->operation == OPERATION_ALL_GATHER ? 0 : (uintptr_t)work->input + offset;
    const uint64_t output =
        work->operation == OPERATION_REDUCE_SCATTER ? 0 : (uintptr_t)work->output + offset;
    const bool registered = work->input_peer_offsets && work->output_peer_offsets;
    return (struct multicast_view){(const char *)input, (char *)output,
                                   registered ? input << 32 ^ output : 0};
}

static void post_call_list(struct call_list *list, const struct job_rank *self,
                           struct nvls_options options)
{
    struct group *group = &self->comm->group;
    REQUIRE_COMM(list->job, self, muster_group_begin(self->comm));
    call_list_post(list, self);
    for (struct work *work = group->works; work < group->works + group->work_count; work++) {
        use_multicast_plan(self->comm, work, options.slice_bytes);
        if (options.emulated && !(options.keyless_ranks >> self->rank & 1))
            work->multicast = emulated_view(self, work);
        REQUIRE(list->job,
                !options.emulated || emulated_switch_launch(&self->comm->device.executor->endpoint,
                                                            work, self->stream),
                "cannot launch a kernel");
    }
    if (options.emulated)
        group->work_count = 0;
}

static void run_list(struct call_list *list, struct nvls_options options)
{
    call_list_fill(list);
    for (int i = 0; i < list->job->count; i++)
        post_call_list(list, test_job_select(list->job, i), options);
    test_job_end_groups(list->job);
    call_list_check(list);
    list->count = 0;
    list->end = 0;
}

static void run_without_a_switch(struct test_job *job, const void *context)
{
    (void)context;
    struct call_list list = {.job = job};
    struct rng rng = rng_create(job->config.ranks);
    for (int type = 0; type < TYPE_COUNT; type++) {
        for (int i = 0; i < OPERATIONS * OP_COUNT; i++) {
            struct test_call call = {
                .type = type, .op = i / OPERATIONS, .operation = i % OPERATIONS};
            call.count = 1 + rng_below(&rng, rng_one_in(&rng, 4) ? 8 : 2000);
            call.placement = rng_below(&rng, PLACEMENT_COUNT);
            call.in_place = rng_one_in(&rng, 2);
            call.plain_outputs = rng_one_in(&rng, 6);
            call_list_add(&list, call);
        }
        run_list(&list, (struct nvls_options){.slice_bytes = 2 * KIB});
    }
}

static struct test_job_config test_job_of(bool gpu, int ranks, size_t arena_bytes)
{
    return (struct test_job_config){.gpu = gpu,
                                    .ranks = ranks,
                                    .window = WINDOW_MUSTER_ALLOC,
                                    .arena_bytes = arena_bytes,
                                    .protocol = "Simple",
                                    .channels = "3",
                                    .same_gpu = true};
}

TEST_ON_BOTH(multicast_plans, without_a_key_every_type_and_operator_is_exact)
{
    for (int ranks = 1; ranks <= 5; ranks = ranks * ranks + 1) {
        const struct test_job_config config = test_job_of(gpu, ranks, 4 * MIB);
        test_job_run(&config, run_without_a_switch, NULL);
    }
}

Test(multicast_plans, host_memory_runs_them_when_they_are_asked_for)
{
    struct test_call calls[OPERATIONS + 1] = {0};
    for (int i = 0; i < OPERATIONS; i++)
        calls[i] = (struct test_call){
            .type = MUSTER_HALF, .count = 70001, .operation = i, .method = "NVLS/zero-copy"};
    struct test_job_config config = test_job_of(false, 3, MIB);
    config.algorithm = "NVLS";
    test_job_run(&config, call_list_run_array, calls);
}

enum switched { SWITCHED_NOTHING, SWITCHED_ALL_BUT_ENDS, SWITCHED_ALL, SWITCHED_ANY };

struct switch_case {
    struct test_call call;
    uint64_t keyless_ranks;
    enum switched switched;
};

static bool switched_as(enum switched switched, uint64_t bytes, uint64_t whole)
{
    return switched == SWITCHED_ANY ||
           (switched == SWITCHED_ALL_BUT_ENDS ? bytes > 0 && bytes < whole
                                              : bytes == (switched == SWITCHED_ALL ? whole : 0));
}

/*
 * A slice is longer than the worker warps take in one pass, and there are more slices than blocks.
 */
static void run_case(struct test_job *job, struct switch_case test)
{
    static const struct test_call reductions[] = {{.type = MUSTER_FLOAT, .op = MUSTER_SUM},
                                                  {.type = MUSTER_DOUBLE, .op = MUSTER_SUM},
                                                  {.type = MUSTER_INT32, .op = MUSTER_MIN},
                                                  {.type = MUSTER_UINT32, .op = MUSTER_MAX}};
    struct emulated_switch state = {.ranks = job->config.ranks};
    for (int i = 0; i < job->count; i++)
        state.arenas[i] = job->locals[i].registered;
    REQUIRE(job, emulated_switch_set(&state), "cannot set the switch up");

    struct call_list list = {.job = job};
    uint64_t reduced = 0;
    uint64_t stored = 0;
    for (size_t i = 0; i < OPERATIONS * COUNT_OF(reductions); i++) {
        struct test_call call = test.call;
        call.type = reductions[i / OPERATIONS].type;
        call.op = reductions[i / OPERATIONS].op;
        call.operation = i % OPERATIONS;
        call.in_place = i % 2;
        const uint64_t whole = call.count * type_size(call.type) * state.ranks;
        call.count *= call.operation == OPERATION_ALL_REDUCE ? state.ranks : 1;
        reduced += call.operation == OPERATION_ALL_GATHER ? 0 : whole;
        stored += call.operation == OPERATION_REDUCE_SCATTER ? 0 : whole;
        call_list_add(&list, call);
    }
    run_list(&list, (struct nvls_options){65 * KIB, true, test.keyless_ranks});
    REQUIRE(job, emulated_switch_get(&state), "cannot read the switch");
    REQUIRE(job,
            switched_as(test.switched, state.reduced_bytes, reduced) &&
                switched_as(test.switched, state.stored_bytes, stored),
            "with %zu elements, the switch reduced %llu bytes of %lu, and stored %llu of %lu",
            test.call.count, state.reduced_bytes, reduced, state.stored_bytes, stored);
}

static void run_with_a_switch(struct test_job *job, const void *context)
{
    (void)context;
    static const struct switch_case cases[] = {
        {{.count = 4}, 0, SWITCHED_ALL},
        {{.count = 80000}, 0, SWITCHED_ALL},
        {{.count = 80001}, 0, SWITCHED_ALL_BUT_ENDS},
        {{.count = 80004, .placement = PLACE_SHIFTED_ALIKE}, 0, SWITCHED_ANY},
        {{.count = 80008, .placement = PLACE_SCATTERED}, 0, SWITCHED_NOTHING},
        {{.count = 80012}, 2, SWITCHED_NOTHING},
        {{.count = 80016}, ALL_RANKS, SWITCHED_NOTHING},
        {{.count = 80020, .plain_outputs = 1}, 0, SWITCHED_NOTHING},
        {{.count = 1000}, 0, SWITCHED_ALL},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        run_case(job, cases[i]);
}

Test(gpu_multicast_plans, a_switch_gets_the_whole_vectors_of_ranks_that_all_have_one_key)
{
    for (int ranks = 3; ranks <= EMULATED_SWITCH_RANKS; ranks += 5) {
        const struct test_job_config config = test_job_of(true, ranks, 20 * MIB * ranks);
        test_job_run(&config, run_with_a_switch, NULL);
    }
}

static bool asks_for_switch(struct work work, bool can_multicast)
{
    const uint64_t scalar = work.scalar = 77;
    work_for_launch(&work, can_multicast);
    cr_assert_gt(work.sliced.plan.operand_count, 1 + work.sliced.plan.peer_count);
    cr_assert_eq(work.multicast_key, work.sliced.plan.multicast ? work.multicast.key : scalar);
    return work.sliced.plan.multicast;
}

Test(multicast_plans, a_kernel_is_given_the_key_only_where_a_switch_can_do_the_work)
{
    for (int ranks = 1; ranks <= 2; ranks++) {
        struct layout layout;
        layout_make(&layout, NULL, ranks);
        struct work work = {.multicast.key = 5, .type = MUSTER_HALF, .op = MUSTER_MAX};
        cr_assert_eq(algorithm_plan(&all_reduce_nvls, &layout, 0, 0, &work.sliced.plan, NULL),
                     MUSTER_OK);
        cr_expect_eq(asks_for_switch(work, true), ranks > 1);
        cr_expect_not(asks_for_switch(work, false));
        work.op = MUSTER_MULSUM;
        cr_expect_not(asks_for_switch(work, true));
        work.type = MUSTER_INT8;
        work.op = MUSTER_SUM;
        cr_expect_not(asks_for_switch(work, true));
        work.operation = OPERATION_ALL_GATHER;
        cr_expect_eq(asks_for_switch(work, true), ranks > 1);
        work.multicast.key = 0;
        cr_expect_not(asks_for_switch(work, true));
        plan_free(&work.sliced.plan);
    }
}
