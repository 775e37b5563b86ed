/* Seeded random calls give exact results, under every setting and with any number of ranks. */
#include "tests/engine/call_list.h"

TestSuite(property, .timeout = 480);
TestSuite(gpu_property, .timeout = 120);
TestSuite(slow_engine, .timeout = 600);

static const char *const algorithms[] = {NULL, "one-shot", "two-shot", "ring", "tree"};
static const char *const protocols[] = {NULL, "LL", "Simple"};

/*
 * Each setting gets another number of ranks, and the seed rotates that pairing. With few channels,
 * a few megabytes outgrow a GPU's FIFOs.
 */
TEST_ON_BOTH(property, random_calls_are_exact_under_every_algorithm_and_protocol)
{
    static const char *const channels[] = {NULL, "1", NULL, "3", "2"};
    const size_t settings = COUNT_OF(algorithms) * COUNT_OF(protocols);
    for (size_t i = 0; i < (gpu ? 1 : 2) * settings; i++) {
        const uint64_t turn = i + i / settings + rng_seed();
        const struct random_lists lists = {i, 3, 12, gpu ? 8 * MIB : 400 * KIB};
        test_job_run(
            &(struct test_job_config){.gpu = gpu,
                                      .ranks = (int)(1 + (7 * turn) % 9),
                                      .style = turn % 2 ? TEST_JOB_THREADS : TEST_JOB_ONE_THREAD,
                                      .window = turn % 7 == 4 ? WINDOW_NONE : WINDOW_MUSTER_ALLOC,
                                      .arena_bytes = 8 * lists.largest,
                                      .algorithm = algorithms[i % COUNT_OF(algorithms)],
                                      .protocol = protocols[i % COUNT_OF(protocols)],
                                      .channels = channels[turn % COUNT_OF(channels)]},
            call_list_run_random, &lists);
    }
}

/* Through the FIFOs and from window to window, at aligned and at unaligned addresses. */
static void run_every_reduction(struct test_job *job, const void *context)
{
    const size_t bytes = *(const size_t *)context;
    struct call_list list = {.job = job};
    struct rng rng = rng_create(0);
    for (int type = 0; type < TYPE_COUNT; type++) {
        for (int i = 0; i < 4 * OP_COUNT; i++) {
            struct test_call call = {
                .type = type, .op = i / 4, .plain_outputs = i & 1 ? ALL_RANKS : 0};
            call.count = (bytes + rng_below(&rng, bytes)) / type_size(type);
            call.placement = i & 2 ? PLACE_SCATTERED : PLACE_ALIGNED;
            call.in_place = rng_one_in(&rng, 2);
            call_list_add(&list, call);
        }
        call_list_run(&list);
    }
}

TEST_ON_BOTH(property, every_type_and_operator_is_exact_in_every_kernel)
{
    for (int i = 0; i < 3; i++)
        test_job_run(&(struct test_job_config){.gpu = gpu,
                                               .ranks = 3,
                                               .window = WINDOW_MUSTER_ALLOC,
                                               .arena_bytes = 4 * MIB,
                                               .algorithm = i < 2 ? "two-shot" : "one-shot",
                                               .protocol = protocols[1 + i % 2]},
                     run_every_reduction, &(size_t){i < 2 ? 32 * KIB : 512});
}

/* The number of sources chooses the loop, and in one channel a slice takes it several passes. */
Test(gpu_property, every_type_and_operator_is_exact_from_two_to_five_sources)
{
    for (int ranks = 2; ranks <= 5; ranks++)
        test_job_run(&(struct test_job_config){.gpu = true,
                                               .ranks = ranks,
                                               .window = WINDOW_MUSTER_ALLOC,
                                               .arena_bytes = 16 * MIB,
                                               .algorithm = "two-shot",
                                               .protocol = "Simple",
                                               .channels = "1"},
                     run_every_reduction, &(size_t){128 * KIB});
}

/* Each size suits another method. With two channels, the largest takes many rounds. */
static void run_every_collective(struct test_job *job, const void *context)
{
    const size_t largest = *(const size_t *)context;
    const int ranks = job->config.ranks;
    struct call_list list = {.job = job};
    struct rng rng = rng_create(ranks);
    for (int operation = 0; operation < COLLECTIVE_COUNT; operation++) {
        for (int i = 0; i < 12; i++) {
            struct test_call call = {.operation = operation,
                                     .root = i % ranks,
                                     .in_place = i & 1,
                                     .plain_inputs = i & 2 ? ALL_RANKS : 0,
                                     .plain_outputs = i & 2 ? ALL_RANKS : 0};
            call.type = rng_below(&rng, TYPE_COUNT);
            call.op = rng_below(&rng, OP_COUNT);
            call.count =
                (largest >> 6 * (i / 4)) / type_size(call.type) / ranks - rng_below(&rng, 2);
            call_list_add(&list, call);
        }
        call_list_run(&list);
    }
}

TEST_ON_BOTH(property, every_collective_is_exact_in_each_of_its_algorithms)
{
    const size_t largest = gpu ? 16 * MIB : MIB;
    for (size_t i = 0; i < COUNT_OF(algorithms); i++)
        test_job_run(&(struct test_job_config){.gpu = gpu,
                                               .ranks = 2 + (int)i * 3 % 4,
                                               .style = TEST_JOB_THREADS,
                                               .window = WINDOW_MUSTER_ALLOC,
                                               .arena_bytes = 9 * largest,
                                               .algorithm = algorithms[i],
                                               .channels = "2"},
                     run_every_collective, &largest);
}

/* With every channel in use. A GPU has up to 64 MiB of slots for each traffic class. */
TEST_ON_BOTH(property, buffers_larger_than_all_fifos_are_exact)
{
    const size_t count = (gpu ? 160 * MIB : 5 * MIB) / sizeof(float) + 3;
    const struct test_call calls[] = {
        {.type = MUSTER_FLOAT, .count = count, .method = "two-shot/zero-copy"},
        {.type = MUSTER_HALF, .op = MUSTER_AVG, .count = 2 * count, .in_place = true},
        {.type = MUSTER_FLOAT, .count = count, .plain_inputs = ALL_RANKS},
        {.type = MUSTER_INT32, .count = count, .placement = PLACE_SCATTERED, .plain_outputs = 2},
        {CALL_SHIFT, MUSTER_INT32, .count = count, .distance = 1, .method = "send/zero-copy"},
        {CALL_SHIFT, MUSTER_INT32, .count = count, .distance = 1, .plain_outputs = ALL_RANKS,
         .method = "send/Simple"},
        {0},
    };
    for (int ranks = 2; ranks <= (gpu ? 8 : 3); ranks += gpu ? 6 : 1)
        test_job_run(&(struct test_job_config){.gpu = gpu,
                                               .ranks = ranks,
                                               .style = TEST_JOB_THREADS,
                                               .window = WINDOW_MUSTER_ALLOC,
                                               .arena_bytes = 2 * count * sizeof(float) + MIB},
                     call_list_run_array, calls);
}

TEST_ON_BOTH(property, the_least_and_the_largest_buffer_size_give_exact_results)
{
    const size_t count = 5 * MIB / sizeof(float) + 3;
    const struct test_call calls[] = {
        {.type = MUSTER_FLOAT, .count = count, .plain_inputs = ALL_RANKS},
        {CALL_SHIFT, MUSTER_INT32, .count = count, .distance = 1, .method = "send/zero-copy"},
        {CALL_SHIFT, MUSTER_INT32, .count = count / 3, .distance = 2},
        {CALL_SHIFT, MUSTER_INT32, .count = count, .distance = 1, .plain_outputs = 2},
        {0},
    };
    for (int i = 0; i < 2; i++) {
        setenv("NCCL_BUFFSIZE", i ? "8M" : "1", 1);
        test_job_run(
            &(struct test_job_config){
                .gpu = gpu, .ranks = 3, .window = WINDOW_MUSTER_ALLOC, .arena_bytes = 48 * MIB},
            call_list_run_array, calls);
    }
}

static void run_with_many_ranks(int ranks, const char *algorithm)
{
    test_job_run(&(struct test_job_config){.ranks = ranks,
                                           .window = WINDOW_MUSTER_ALLOC,
                                           .arena_bytes = MIB,
                                           .algorithm = algorithm,
                                           .timeout_seconds = 120},
                 call_list_run_random, &(struct random_lists){ranks, 2, 10, 64 * KIB});
}

Test(property, random_calls_are_exact_with_more_ranks_than_a_server_has_gpus)
{
    static const int ranks[COUNT_OF(algorithms)] = {16, 11, 19, 13, 12};
    for (size_t i = 0; i < COUNT_OF(algorithms); i++)
        run_with_many_ranks(ranks[i], algorithms[i]);
}

Test(slow_engine, random_calls_are_exact_with_the_most_ranks_of_a_host)
{
    run_with_many_ranks(TEST_JOB_MAX_RANKS, NULL);
}
