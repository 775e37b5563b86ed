/* Collectives under LL128. The tests of failures, and fifo_test.c, have its other cases. */
#include <string.h>

#include "common/clock.h"
#include "engine/comm.h"
#include "engine/init/link_selftest.h"
#include "tests/engine/call_list.h"

TestSuite(fifo_ll128, .timeout = 240);
TestSuite(gpu_fifo_ll128, .timeout = 120);

static struct test_job_config test_job_of(bool gpu, int ranks, const char *algorithm,
                                          size_t arena_bytes)
{
    return (struct test_job_config){.gpu = gpu,
                                    .ranks = ranks,
                                    .arena_bytes = arena_bytes,
                                    .algorithm = algorithm,
                                    .protocol = "LL128",
                                    .same_gpu = true};
}

/* Nine ranks take three batches of sources on a GPU. Two channels go round their slots often. */
TEST_ON_BOTH(fifo_ll128, random_calls_are_exact_in_every_algorithm)
{
    static const char *const families[] = {"one-shot", "two-shot", "ring", NULL, NULL};
    static const int ranks[] = {3, 9, 4, 8, 1};
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        const struct random_lists lists = {200 + i, gpu ? 6 : 2, 24, gpu ? 4 * MIB : 16 * KIB};
        struct test_job_config config = test_job_of(gpu, ranks[i], families[i], 16 * lists.largest);
        config.channels = i % 2 ? NULL : "2";
        test_job_run(&config, call_list_run_random, &lists);
    }
}

static void run_types_and_lengths(struct test_job *job, const void *context)
{
    (void)context;
    struct call_list list = {.job = job};
    struct rng rng = rng_create(0);
    for (int i = 0; i < 2 * TYPE_COUNT * OP_COUNT; i++) {
        struct test_call call = {.type = i / 2 / OP_COUNT, .op = i / 2 % OP_COUNT};
        call.count = (2 * KIB + rng_below(&rng, 2 * KIB)) / type_size(call.type);
        call.placement = i % 2 ? PLACE_SCATTERED : PLACE_ALIGNED;
        call.in_place = rng_one_in(&rng, 2);
        call_list_add(&list, call);
    }
    call_list_run(&list);

    /* Either side of a pack, a vector, a line, half a tile and a tile. */
    static const size_t edges[] = {8, 16, 112, 120, 128, 240, 512, LL128_TILE_DATA};
    for (size_t i = 0; i < 6 * COUNT_OF(edges); i++)
        call_list_add(&list,
                      (struct test_call){.type = MUSTER_UINT8,
                                         .count = edges[i / 6] - 1 + i % 3,
                                         .placement = i % 2 ? PLACE_SCATTERED : PLACE_ALIGNED});
    call_list_run(&list);
}

TEST_ON_BOTH(fifo_ll128, every_type_operator_and_edge_of_a_line_is_exact)
{
    const struct test_job_config config = test_job_of(gpu, 5, "one-shot", 2 * MIB);
    test_job_run(&config, run_types_and_lengths, NULL);
}

/* Rank 0 looks for rank 2's next slot where none will come, which only the LL128 part can see. */
static void run_broken_link(struct test_job *job, const void *context)
{
    (void)context;
    const struct job_rank *self = test_job_select(job, 0);
    muster_comm *comm = self->comm;
    uint8_t failed[ISLAND_MAX_RANKS] = {0};
    const uint64_t received = 2;
    if (self->rank == 0) {
        struct fifo_cursor *cursor =
            endpoint_cursor(&comm->device.executor->endpoint, 2, TRAFFIC_COLLECTIVE, 0);
        test_job_copy(job, self, &cursor->received[PROTOCOL_LL128], &received, sizeof received);
    }
    test_job_sync(job);
    if (self->rank == 0)
        comm->timeout_ns = 2 * NS_PER_S;
    const muster_status status = link_selftest_run(comm, false, failed, &job->error);
    REQUIRE(job,
            self->rank == 0
                ? status == MUSTER_DEVICE && strstr(job->error.text, "from rank 2 to rank 0") &&
                      strstr(job->error.text, "LL128")
                : status == MUSTER_OK,
            "rank %d has status %d: %s", self->rank, status, job->error.text);
}

TEST_ON_BOTH(fifo_ll128, the_start_up_test_names_a_link_that_loses_its_lines)
{
    struct test_job_config config = test_job_of(gpu, 3, NULL, KIB);
    config.style = TEST_JOB_THREADS;
    test_job_run(&config, run_broken_link, NULL);
}
