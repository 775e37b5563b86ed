/* An alltoall is right whichever of its ranks work in place. */
#include "common/hash.h"
#include "tests/engine/test_job.h"

TestSuite(engine_alltoall, .timeout = 120);
TestSuite(gpu_engine_alltoall, .timeout = 120);

enum { RANKS = 3 };

static uint8_t input_byte(int rank, size_t offset)
{
    return (uint8_t)hash_word(hash_word(HASH_START, rank), offset);
}

/* `in_place` has a bit for each rank. */
static void run_alltoall(struct test_job *job, uint8_t *copy, size_t shard, unsigned in_place)
{
    const struct job_rank *self = test_job_select(job, 0);
    char *input = self->registered;
    char *output = input + (in_place >> self->rank & 1 ? 0 : job->config.arena_bytes / 2);
    for (size_t i = 0; i < RANKS * shard; i++)
        copy[i] = input_byte(self->rank, i);
    test_job_copy(job, self, input, copy, RANKS * shard);
    test_job_barrier(job);
    REQUIRE_COMM(job, self, muster_alltoall(self->comm, input, output, shard, self->stream));
    test_job_sync(job);
    REQUIRE_COMM(job, self, muster_comm_status(self->comm));
    test_job_copy(job, self, copy, output, RANKS * shard);
    for (size_t i = 0; i < RANKS * shard; i++)
        REQUIRE(job, copy[i] == input_byte((int)(i / shard), self->rank * shard + i % shard),
                "shares of %zu bytes, ranks %#x in place: byte %zu of rank %d is wrong", shard,
                in_place, i, self->rank);
}

/* The largest shard outgrows every FIFO. */
static void run_placements(struct test_job *job, const void *context)
{
    (void)context;
    const size_t largest = job->config.arena_bytes / 2 / RANKS;
    uint8_t *copy = malloc(RANKS * largest);
    REQUIRE(job, copy, "out of memory");
    const size_t shards[] = {5, 70001, largest};
    for (size_t i = 0; i < COUNT_OF(shards); i++) {
        run_alltoall(job, copy, shards[i], 7);
        run_alltoall(job, copy, shards[i], 3);
    }
    free(copy);
}

TEST_ON_BOTH(engine_alltoall, is_right_in_place_on_all_ranks_or_on_some)
{
    static const char *const hosts[] = {NULL, "aab"};
    for (size_t i = 0; i < COUNT_OF(hosts); i++)
        test_job_run(&(struct test_job_config){.gpu = gpu,
                                               .ranks = RANKS,
                                               .style = TEST_JOB_THREADS,
                                               .window = WINDOW_MUSTER_ALLOC,
                                               .arena_bytes = (gpu ? 16 : 5) * MIB * 2 * RANKS,
                                               .hosts = hosts[i]},
                     run_placements, NULL);
}
