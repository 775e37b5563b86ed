/* Long calls on few channels, whose steps are large, interleaved, and on a GPU loaded in bulk. */
#include "engine/plan/collective.h"
#include "tests/engine/call_list.h"

TestSuite(long_steps, .timeout = 240);
TestSuite(gpu_long_steps, .timeout = 120);

/* Half of the counts are whole vectors, so that a call's last slice is loaded in bulk too. */
static void run_long_calls(struct test_job *job, const void *context)
{
    const size_t bytes = *(const size_t *)context;
    struct call_list list = {.job = job};
    struct rng rng = rng_create(job->config.ranks);
    for (int i = 0; i < 6 * COLLECTIVE_COUNT; i++) {
        struct test_call call = {.type = rng_below(&rng, TYPE_COUNT),
                                 .op = i % OP_COUNT,
                                 .operation = i % 3 ? i / 6 : OPERATION_ALL_REDUCE,
                                 .root = (int)rng_below(&rng, job->config.ranks),
                                 .placement = i % 7 == 6 ? PLACE_SCATTERED : PLACE_ALIGNED,
                                 .in_place = rng_one_in(&rng, 2),
                                 .same_group = list.count > 0,
                                 .plain_inputs = rng_one_in(&rng, 2)};
        const size_t whole = bytes + rng_below(&rng, 2 * bytes);
        const bool is_sharded = collective_buffers(call.operation).is_sharded;
        call.count = whole / (is_sharded ? job->config.ranks : 1) / type_size(call.type);
        call.count -= rng_one_in(&rng, 2) ? call.count % 16 : 0;
        call_list_add(&list, call);
        if (list.count == 2)
            call_list_run(&list);
    }
}

TEST_ON_BOTH(long_steps, are_exact_for_every_collective_and_operator)
{
    static const struct {
        int ranks;
        const char *algorithm;
        const char *hosts;
    } jobs[] = {{2, NULL, NULL},
                {3, "ring", NULL},
                {4, NULL, "aabb"},
                {4, "ring", "aabb"},
                {8, NULL, NULL}};
    const size_t bytes = gpu ? 4 * MIB : 96 * KIB;
    for (size_t i = 0; i < COUNT_OF(jobs); i++)
        test_job_run(&(struct test_job_config){.gpu = gpu,
                                               .ranks = jobs[i].ranks,
                                               .style = TEST_JOB_THREADS,
                                               .window = WINDOW_MUSTER_ALLOC,
                                               .arena_bytes = 14 * bytes,
                                               .algorithm = jobs[i].algorithm,
                                               .channels = "2",
                                               .hosts = jobs[i].hosts},
                     run_long_calls, &bytes);
}
