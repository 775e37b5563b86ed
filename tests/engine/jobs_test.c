/* Shapes of job: groups of messages, two communicators, processes, windows and slower links. */
#include <pthread.h>
#include <string.h>

#include "engine/api/comm_query.h"
#include "kernels/executor.h"
#include "tests/engine/call_list.h"
#include "tests/support/gpu.h"

TestSuite(engine, .timeout = 120);
TestSuite(gpu_engine, .timeout = 120);
TestSuite(gpu_sanitized, .timeout = 580);

/* Each group is one list of calls. `large` outgrows a FIFO. */
static void run_messages(struct test_job *job, const void *context)
{
    const size_t large = *(const size_t *)context;
    struct call_list list = {.job = job};
    struct rng rng = rng_create(job->config.ranks);
    for (int i = 0; i < 5; i++)
        call_list_add(&list,
                      (struct test_call){CALL_SHIFT, MUSTER_UINT8, .count = i % 2 ? 3 : large + i,
                                         .placement = i % PLACEMENT_COUNT, .same_group = true,
                                         .plain_outputs = i == 2 ? 0 : ALL_RANKS, .distance = 1});
    call_list_run(&list);

    for (int distance = 0; distance < job->config.ranks; distance++)
        call_list_add(&list, (struct test_call){CALL_SHIFT, MUSTER_UINT8, .count = large,
                                                .same_group = true, .plain_outputs = 0x5,
                                                .distance = distance});
    call_list_run(&list);

    /* Ranks have lists of different lengths, so their launches end at different messages. */
    _Static_assert(2 * CALL_LIST_MAX_CALLS > 3 * P2P_OPS_PER_LAUNCH, "several launches");
    for (int i = 0; i < CALL_LIST_MAX_CALLS; i++) {
        struct test_call call = {CALL_SHIFT, MUSTER_UINT8, .same_group = true, .uneven = i % 3 > 0};
        call.count = i % 40 == 7 ? large : 1 + rng_below(&rng, 4 * KIB);
        call.distance = (int)rng_below(&rng, job->config.ranks);
        call.plain_outputs = rng_bits(&rng);
        call_list_add(&list, call);
    }
    call_list_run(&list);
}

TEST_ON_BOTH(engine, groups_of_large_repeated_and_many_messages_arrive)
{
    const size_t large = gpu ? 4 * MIB : 300 * KIB;
    for (int i = 0; i < 4; i++)
        test_job_run(
            &(struct test_job_config){.gpu = gpu,
                                      .ranks = i < 3 ? 2 + i * i : 5,
                                      .hosts = i < 3 ? NULL : "abacb",
                                      .style = i == 1 ? TEST_JOB_THREADS : TEST_JOB_ONE_THREAD,
                                      .window = i == 0 ? WINDOW_NONE : WINDOW_MUSTER_ALLOC,
                                      .arena_bytes = 16 * large + 2 * MIB,
                                      .protocol = i == 0 ? "LL" : NULL,
                                      .channels = "2"},
            run_messages, &large);
}

/* A GPU runs two of these in a launch, and its blocks claim the slices of each as they go. */
TEST_ON_BOTH(engine, a_group_of_large_zero_copy_reductions_is_exact)
{
    static const struct test_call calls[] = {
        {.type = MUSTER_FLOAT, .count = 2 * MIB + 3, .method = "two-shot/zero-copy"},
        {.type = MUSTER_FLOAT, .count = 3 * MIB, .same_group = true, .in_place = true},
        {.type = MUSTER_FLOAT, .count = 2 * MIB, .same_group = true},
        {.type = MUSTER_FLOAT, .count = MIB + 1, .same_group = true},
        {0},
    };
    test_job_run(&(struct test_job_config){.gpu = gpu,
                                           .ranks = 2,
                                           .window = WINDOW_MUSTER_ALLOC,
                                           .arena_bytes = 70 * MIB,
                                           .channels = "8"},
                 call_list_run_array, calls);
}

/* More launches than a stream can queue, and each waits for the ranks that come later. */
static void run_long_group(struct test_job *job, const void *context)
{
    (void)context;
    enum { CALLS = 5000 };
    int32_t values[CALLS];
    for (int i = 0; i < job->count; i++) {
        const struct job_rank *self = test_job_select(job, i);
        for (int call = 0; call < CALLS; call++)
            values[call] = call << self->rank;
        test_job_copy(job, self, self->plain, values, sizeof values);
    }
    for (int i = 0; i < job->count; i++) {
        const struct job_rank *self = test_job_select(job, i);
        int32_t *value = (int32_t *)self->plain;
        REQUIRE_COMM(job, self, muster_group_begin(self->comm));
        for (int call = 0; call < CALLS; call++, value++)
            REQUIRE_COMM(job, self,
                         muster_all_reduce(self->comm, value, value, 1, MUSTER_INT32, MUSTER_SUM,
                                           NULL, self->stream));
    }
    test_job_end_groups(job);
    for (int i = 0; i < job->count; i++) {
        const struct job_rank *self = test_job_select(job, i);
        test_job_copy(job, self, values, self->plain, sizeof values);
        for (int call = 0; call < CALLS; call++)
            REQUIRE(job, values[call] == 7 * call, "call %d gave %d", call, values[call]);
    }
}

TEST_ON_BOTH(engine, one_thread_ends_a_group_of_thousands_of_calls_on_all_ranks)
{
    test_job_run(&(struct test_job_config){.gpu = gpu, .ranks = 3, .arena_bytes = MIB},
                 run_long_group, NULL);
}

static void *allocate_in_new_thread(void *context)
{
    const struct device_ops *device = context;
    void *memory = NULL;
    if (muster_alloc(&memory, MIB, 0, NULL) != MUSTER_OK || device->save())
        return "muster_alloc failed, or left a context current";
    muster_free(memory, 0);
    if (device->save())
        return "muster_free left a context current";
    void *own = device->select(0, NULL) == MUSTER_OK ? device->save() : NULL;
    if (!own || muster_alloc(&memory, MIB, 0, NULL) != MUSTER_OK)
        return "the thread cannot choose a GPU afterwards";
    muster_free(memory, 0);
    return device->save() == own ? NULL : "the thread lost its context";
}

Test(gpu_engine, calls_leave_a_threads_context_as_they_found_it)
{
    require_gpu();
    pthread_t thread;
    void *complaint = NULL;
    cr_assert_eq(pthread_create(&thread, NULL, allocate_in_new_thread, (void *)&device_cuda), 0);
    pthread_join(thread, &complaint);
    cr_expect_null(complaint, "%s", (const char *)complaint);
}

static void run_without_a_context(struct test_job *job, const void *context)
{
    (void)context;
    const struct job_rank *self = test_job_select(job, 0);
    int32_t value = 3 + self->rank;
    test_job_copy(job, self, self->plain, &value, sizeof value);
    test_job_sync(job);
    job->device->restore(NULL);
    REQUIRE_COMM(job, self,
                 muster_all_reduce(self->comm, self->plain, self->plain, 1, MUSTER_INT32,
                                   MUSTER_SUM, NULL, self->stream));
    REQUIRE(job, !job->device->save(), "the operation left a context current");
    self = test_job_select(job, 0);
    test_job_sync(job);
    test_job_copy(job, self, &value, self->plain, sizeof value);
    REQUIRE(job, value == 7, "the sum is %d", value);
}

Test(gpu_engine, a_thread_without_a_context_can_call_an_operation)
{
    test_job_run(
        &(struct test_job_config){
            .gpu = true, .ranks = 2, .style = TEST_JOB_THREADS, .arena_bytes = MIB},
        run_without_a_context, NULL);
}

/* Odd ranks start the two in the other order, so neither can finish unless both run at once. */
static void run_on_two_communicators(struct test_job *job, const void *context)
{
    (void)context;
    struct test_job second_job;
    test_job_open_second(&second_job, job);
    struct test_job *const jobs[] = {job, &second_job};
    struct rng rng = rng_create(0);
    for (uint64_t turn = 0; turn < 6; turn++) {
        struct call_list lists[] = {{job, .number = 2 * turn},
                                    {&second_job, .number = 2 * turn + 1}};
        muster_comm *comms[2];
        for (int i = 0; i < 2; i++) {
            call_list_add(&lists[i],
                          (struct test_call){.op = (turn + i) % OP_COUNT,
                                             .count = 1 + rng_below(&rng, 64 << 3 * turn)});
            call_list_add(&lists[i],
                          (struct test_call){CALL_SHIFT, .count = 99 << 2 * turn, .distance = 1});
            call_list_fill(&lists[i]);
        }
        for (int i = 0; i < 2; i++) {
            const struct job_rank *self = &jobs[i]->locals[0];
            comms[(i + self->rank) % 2] = self->comm;
            REQUIRE_COMM(job, self, muster_group_begin(self->comm));
            call_list_post(&lists[i], self);
        }
        REQUIRE_COMM(job, &job->locals[0], muster_group_end(comms, 2));
        test_job_sync(&second_job);
        call_list_check(&lists[0]);
        call_list_check(&lists[1]);
    }
    test_job_close(&second_job);
}

/* Each communicator counts on a whole GPU, so ranks that share one must be given few channels. */
TEST_ON_BOTH(engine, two_communicators_run_at_once)
{
    test_job_run(&(struct test_job_config){.gpu = gpu,
                                           .ranks = 3,
                                           .style = TEST_JOB_THREADS,
                                           .window = WINDOW_MUSTER_ALLOC,
                                           .arena_bytes = 8 * MIB,
                                           .channels = "4"},
                 run_on_two_communicators, NULL);
}

/* Rank 0 ends both groups at once, and rank 1 one after the other. */
static void run_on_one_stream(struct test_job *job, const void *context)
{
    (void)context;
    struct test_job second_job;
    test_job_open_second(&second_job, job);
    const struct job_rank *self = test_job_select(job, 0);
    muster_comm *comms[] = {self->comm, second_job.locals[0].comm};
    int32_t values[300];
    for (size_t i = 0; i < COUNT_OF(values); i++)
        values[i] = 1 + self->rank;
    test_job_copy(job, self, self->plain, values, sizeof values);
    test_job_sync(job);

    for (int i = 0; i < 2; i++)
        REQUIRE_COMM(job, self, muster_group_begin(comms[i]));
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        int32_t *value = (int32_t *)self->plain + i;
        REQUIRE_COMM(job, self,
                     muster_all_reduce(comms[i == 0], value, value, 1, MUSTER_INT32, MUSTER_SUM,
                                       NULL, self->stream));
    }
    const int together = self->rank == 0 ? 2 : 1;
    for (int i = 0; i < 2; i += together)
        REQUIRE_COMM(job, self, muster_group_end(&comms[i], together));
    test_job_sync(job);
    test_job_copy(job, self, values, self->plain, sizeof values);
    for (size_t i = 0; i < COUNT_OF(values); i++)
        REQUIRE(job, values[i] == 3, "call %zu gave %d", i, values[i]);
    test_job_close(&second_job);
}

TEST_ON_BOTH(engine, long_groups_of_two_communicators_keep_their_order_on_one_stream)
{
    test_job_run(
        &(struct test_job_config){
            .gpu = gpu, .ranks = 2, .style = TEST_JOB_THREADS, .arena_bytes = MIB},
        run_on_one_stream, NULL);
}

/* Few, because processes take turns on a GPU. */
static const struct test_call window_calls[] = {
    {.type = MUSTER_FLOAT, .count = 5},
    {.type = MUSTER_BFLOAT16,
     .op = MUSTER_MULSUM,
     .count = 4 * MIB + 1,
     .placement = PLACE_SCATTERED,
     .method = "two-shot/zero-copy"},
    {.type = MUSTER_INT64, .count = MIB, .plain_inputs = 1},
    {.type = MUSTER_INT64, .count = MIB, .in_place = true, .plain_outputs = 2},
    {CALL_SHIFT, MUSTER_DOUBLE, .count = 2 * MIB, .distance = 1, .method = "send/zero-copy"},
    {0},
};

static struct test_job_config with_window(bool gpu, enum test_job_style style,
                                          enum test_job_window window)
{
    return (struct test_job_config){.gpu = gpu,
                                    .ranks = gpu ? 2 : 3,
                                    .style = style,
                                    .window = window,
                                    .arena_bytes = 33 * MIB};
}

TEST_ON_BOTH(engine, processes_share_links_and_windows)
{
    const struct test_job_config config = with_window(gpu, TEST_JOB_PROCESSES, WINDOW_MUSTER_ALLOC);
    test_job_run(&config, call_list_run_array, window_calls);
}

Test(gpu_engine, memory_from_cuda_malloc_makes_windows_between_processes_and_in_one)
{
    struct test_job_config config = with_window(true, TEST_JOB_PROCESSES, WINDOW_CUDA_MALLOC);
    test_job_run(&config, call_list_run_array, window_calls);
    config.style = TEST_JOB_ONE_THREAD;
    config.ranks = 4;
    test_job_run(&config, call_list_run_array, window_calls);
}

struct fallback {
    const char *note;
    bool degraded;
};

static void run_after_fallback(struct test_job *job, const void *context)
{
    const struct fallback *fallback = context;
    for (int i = 0; i < job->count; i++) {
        const muster_comm *comm = job->locals[i].comm;
        bool said = false;
        for (int line = 0; comm_query_note(comm, line); line++)
            said |= strstr(comm_query_note(comm, line), fallback->note) != NULL;
        REQUIRE(job, said, "no note says \"%s\"", fallback->note);
        REQUIRE(job, comm_query_degraded(comm) == fallback->degraded,
                "wrongly called (un)degraded");
    }
    call_list_run_random(job, &(struct random_lists){fallback->degraded, 3, 12, 2 * MIB});
}

Test(gpu_engine, links_fall_back_to_host_memory_on_request_and_after_a_failed_test)
{
    const struct test_job_config config = {.gpu = true,
                                           .ranks = 3,
                                           .window = WINDOW_MUSTER_ALLOC,
                                           .arena_bytes = 16 * MIB,
                                           .same_gpu = true};
    setenv("NCCL_P2P_DISABLE", "1", 1);
    test_job_run(&config, run_after_fallback,
                 &(struct fallback){"All links use host shared memory, because NCCL_P2P", false});
    unsetenv("NCCL_P2P_DISABLE");
    setenv("MUSTER_FAULT", "link:1", 1);
    test_job_run(&config, run_after_fallback,
                 &(struct fallback){"Links 0-1 1-2 use host shared memory, because peer", true});
}

static void run_each_kernel_path(struct test_job *job, const void *context)
{
    const size_t offered = *(const size_t *)context;
    struct call_list list = {.job = job};
    for (int i = 0; i < 4; i++)
        call_list_add(&list,
                      (struct test_call){.type = i % 2 ? MUSTER_F8E4M3 : MUSTER_FLOAT,
                                         .op = i % 2 ? MUSTER_MULSUM : MUSTER_AVG,
                                         .count = 20001,
                                         .placement = i % 2 ? PLACE_SCATTERED : PLACE_ALIGNED,
                                         .plain_outputs = i / 2});
    for (int operation = OPERATION_ALL_GATHER; operation < COLLECTIVE_COUNT; operation++)
        call_list_add(&list, (struct test_call){.operation = operation,
                                                .type = MUSTER_HALF,
                                                .count = 9001,
                                                .root = 1,
                                                .in_place = operation % 2});
    call_list_add(
        &list, (struct test_call){.type = MUSTER_HALF, .count = 33, .placement = PLACE_SCATTERED});
    call_list_add(&list, (struct test_call){CALL_SHIFT, .count = offered, .distance = 1});
    for (int i = 0; i < 12; i++)
        call_list_add(&list, (struct test_call){CALL_SHIFT, .count = 1 + 999 * i,
                                                .placement = i % PLACEMENT_COUNT,
                                                .same_group = i > 0, .distance = i % 3});
    call_list_run(&list);
}

Test(gpu_sanitized, each_kernel_path_keeps_to_its_memory)
{
    static const struct {
        const char *algorithm;
        const char *protocol;
        size_t offered;
    } paths[] = {{"one-shot", "LL", 70001},
                 {"ring", "LL", 1},
                 {"ring", "Simple", 1},
                 {"two-shot", "Simple", 4 * MIB}};
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        test_job_run(&(struct test_job_config){.gpu = true,
                                               .ranks = 3,
                                               .window = WINDOW_MUSTER_ALLOC,
                                               .arena_bytes = 12 * MIB,
                                               .algorithm = paths[i].algorithm,
                                               .protocol = paths[i].protocol,
                                               .channels = "2",
                                               .timeout_seconds = 120},
                     run_each_kernel_path, &paths[i].offered);
}
