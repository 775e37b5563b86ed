/*
 * Shards past 32 bits in host memory. The programs would need 34 GiB for this, so it calls the
 * library, with an input whose pages are nearly all left untouched.
 */
#include <sys/mman.h>

#include "tests/engine/test_job.h"

#define SHARE (2 * GIB + 4 * KIB)

/* Odd, so that the marks lie at another place in every power of two. */
#define MARK_SPACING (64 * MIB + 1)

TestSuite(slow_large_shards, .timeout = 300);

static uint8_t mark(uint64_t number)
{
    return (uint8_t)(number + 1);
}

/* Marks are counted back from the end of the second shard. */
static void scatter_marks(struct test_job *job, const void *context)
{
    (void)context;
    const struct job_rank *self = test_job_select(job, 0);
    const uint64_t marks = SHARE / MARK_SPACING + 1;
    uint8_t *memory = mmap(NULL, 2 * SHARE, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(job, memory != MAP_FAILED, "cannot map the buffer");
    (void)madvise(memory, 2 * SHARE, MADV_HUGEPAGE);
    for (uint64_t i = 0; i < marks && self->rank == 0; i++)
        memory[2 * SHARE - 1 - i * MARK_SPACING] = mark(i);
    REQUIRE_COMM(
        job, self,
        muster_scatter(self->comm, memory, memory + SHARE * (uint64_t)self->rank, SHARE, 0, NULL));
    for (uint64_t i = 0; i < marks; i++)
        REQUIRE(job, memory[2 * SHARE - 1 - i * MARK_SPACING] == mark(i), "rank %d lacks mark %d",
                self->rank, (int)i);
    munmap(memory, 2 * SHARE);
}

Test(slow_large_shards, a_scatter_delivers_the_shard_that_ends_past_4_gib)
{
    uint64_t available = 0;
    cr_assert_eq(device_host.available(&available, NULL), MUSTER_OK);
    if (available < 5 * GIB)
        cr_skip_test("needs 5 GiB of free memory");
    const struct test_job_config config = {
        .ranks = 2, .style = TEST_JOB_THREADS, .arena_bytes = 4 * KIB};
    test_job_run(&config, scatter_marks, NULL);
}
