/* All-gathers, and what every rank is told when one of them fails. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/error.h"
#include "common/sizes.h"
#include "tests/transport/bootstrap/job_fixture.h"

TestSuite(bootstrap, .timeout = 60);
TestSuite(forked_bootstrap, .timeout = 60);

static uint8_t byte_of(size_t rank, size_t bytes, size_t index)
{
    return (uint8_t)(rank * 37 + bytes * 11 + index + (index >> 8));
}

static void gather(struct test_rank *self, size_t bytes)
{
    uint8_t mine[BOOTSTRAP_MAX_BYTES];
    uint8_t *all = calloc(self->ranks * bytes + 1, 1);
    CHECK(all != NULL);
    for (size_t i = 0; i < bytes; i++)
        mine[i] = byte_of(self->rank, bytes, i);
    CHECK_STATUS(self, bootstrap_all_gather(self->bootstrap, mine, bytes, all, &self->error),
                 MUSTER_OK);
    for (size_t rank = 0; rank < (size_t)self->ranks; rank++)
        for (size_t i = 0; i < bytes; i++)
            CHECK(all[rank * bytes + i] == byte_of(rank, bytes, i));
    CHECK(all[self->ranks * bytes] == 0);
    free(all);
}

/* The largest comes last, so that rank 0 leaves while much of it is still on its way. */
static void gather_every_size(struct test_rank *self)
{
    static const size_t sizes[] = {0, 1, 8, 0, 1001, 7, BOOTSTRAP_MAX_BYTES};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        gather(self, sizes[i]);
}

Test(bootstrap, threads_gather_every_size)
{
    static const int counts[] = {1, 2, 3, 64};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        const muster_id id = new_id();
        run_threads(&id, counts[i], LONG_TIMEOUT_NS, gather_every_size);
    }
}

Test(forked_bootstrap, processes_get_their_last_result_though_rank_0_exits)
{
    run_processes(64, UINT64_MAX, gather_every_size, NO_VICTIM);
}

static void reduce_broadcast_and_scatter(struct test_rank *self)
{
    enum { LONG = 2 * BOOTSTRAP_MAX_BYTES + 5, PART = 1001 };
    struct bootstrap *bootstrap = self->bootstrap;
    int64_t value = INT64_MIN + (self->rank + 1) % self->ranks;
    CHECK_STATUS(self, bootstrap_max(bootstrap, &value, &self->error), MUSTER_OK);
    CHECK(value == INT64_MIN + self->ranks - 1);

    const int root = self->ranks / 2;
    uint8_t data[LONG];
    for (size_t i = 0; i < LONG; i++)
        data[i] = byte_of(self->rank, LONG, i);
    CHECK_STATUS(self, bootstrap_broadcast(bootstrap, root, data, LONG, &self->error), MUSTER_OK);
    for (size_t i = 0; i < LONG; i++)
        CHECK(data[i] == byte_of(root, LONG, i));

    uint8_t *all = self->rank == 0 ? malloc((size_t)self->ranks * PART) : NULL;
    for (size_t i = 0; all && i < (size_t)self->ranks * PART; i++)
        all[i] = byte_of(i / PART, PART, i % PART);
    CHECK_STATUS(self, bootstrap_scatter(bootstrap, all, data, PART, &self->error), MUSTER_OK);
    for (size_t i = 0; i <= PART; i++)
        CHECK(data[i] == (i < PART ? byte_of(self->rank, PART, i) : byte_of(root, LONG, i)));
    free(all);
}

/* Of the ranks that have failed, the first that knows a cause of its own speaks for all. */
static void agree_on_first_cause(struct test_rank *self)
{
    static const muster_status statuses[] = {MUSTER_OK, MUSTER_PEER, MUSTER_DEVICE, MUSTER_SYSTEM};
    CHECK_STATUS(self, bootstrap_agree(self->bootstrap, MUSTER_OK, &self->error), MUSTER_OK);
    error_format(&self->error, "the text of %d", self->rank);
    CHECK_STATUS(self, bootstrap_agree(self->bootstrap, statuses[self->rank % 4], &self->error),
                 MUSTER_DEVICE);
    CHECK_TEXT(self, "rank 2: the text of 2");
}

Test(bootstrap, threads_reduce_broadcast_scatter_and_agree)
{
    static const int counts[] = {1, 2, 16, 17, 49};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        const muster_id id = new_id();
        run_threads(&id, counts[i], LONG_TIMEOUT_NS, reduce_broadcast_and_scatter);
    }
    const muster_id id = new_id();
    run_threads(&id, 9, LONG_TIMEOUT_NS, agree_on_first_cause);
}

static void mix_operations(struct test_rank *self)
{
    CHECK_STATUS(self,
                 self->rank == 0 ? barrier(self)
                                 : bootstrap_max(self->bootstrap, &(int64_t){0}, &self->error),
                 MUSTER_INVALID);
    CHECK_TEXT(self, "rank 0 (pid %d) is in an all-gather, and rank 1", getpid());
}

Test(bootstrap, ranks_in_different_operations_are_out_of_step)
{
    const muster_id id = new_id();
    run_threads(&id, 2, LONG_TIMEOUT_NS, mix_operations);
}

static atomic_int arrivals;

static void count_arrivals(struct test_rank *self)
{
    for (int round = 1; round <= 200; round++) {
        arrivals++;
        CHECK_STATUS(self, barrier(self), MUSTER_OK);
        CHECK(arrivals >= round * self->ranks);
    }
}

Test(bootstrap, nobody_passes_a_barrier_before_all_arrive)
{
    const muster_id id = new_id();
    run_threads(&id, 5, LONG_TIMEOUT_NS, count_arrivals);
}

static void outlive_rank_0(struct test_rank *self)
{
    CHECK_STATUS(self, barrier(self), MUSTER_OK);
    if (self->rank == 0)
        return;
    while (kill(pid_of(0), 0) == 0)
        clock_sleep(NS_PER_MS);
    clock_sleep(50 * NS_PER_MS);
    CHECK_STATUS(self, bootstrap_status(self->bootstrap, &self->error), MUSTER_OK);
    CHECK(self->failures == 0);
    CHECK_STATUS(self, barrier(self), MUSTER_PEER);
    CHECK_TEXT(self, "rank 0 (pid %d) left the job", pid_of(0));
}

Test(forked_bootstrap, the_exit_of_rank_0_is_no_failure_until_it_is_needed)
{
    run_processes(4, LONG_TIMEOUT_NS, outlive_rank_0, NO_VICTIM);
}

/* The rank that misbehaves in the bodies below. */
static int faulty_rank;

static void kill_faulty_rank(struct test_rank *self)
{
    /* The faulty rank dies only after a second barrier, so the first has ended for everyone. */
    CHECK_STATUS(self, barrier(self), MUSTER_OK);
    (void)barrier(self);
    if (self->rank == faulty_rank)
        raise(SIGKILL);
    /* Odd ranks are busy elsewhere, and even ranks wait in an all-gather. */
    CHECK_STATUS(self, self->rank % 2 ? await_failure(self) : barrier(self), MUSTER_PEER);
    CHECK_TEXT(self, "rank %d (pid %d) is gone", faulty_rank, pid_of(faulty_rank));
    CHECK(self->failures == 1);
    _exit(0);
}

Test(forked_bootstrap, a_killed_rank_is_named)
{
    for (faulty_rank = 0; faulty_rank < 8; faulty_rank++)
        run_processes(8, LONG_TIMEOUT_NS, kill_faulty_rank, faulty_rank);
}

static void fail_and_exit(struct test_rank *self)
{
    gather(self, BOOTSTRAP_MAX_BYTES);
    if (self->rank == faulty_rank) {
        bootstrap_fail(self->bootstrap, MUSTER_DEVICE, "100% on fire");
        _exit(0);
    }
    CHECK_STATUS(self, barrier(self), MUSTER_PEER);
    CHECK_TEXT(self, "rank %d: 100%% on fire", faulty_rank);
    _exit(0);
}

Test(forked_bootstrap, a_failure_outlives_its_process_and_follows_the_last_result)
{
    for (int round = 0; round < 10; round++) {
        faulty_rank = round % 2;
        run_processes(16, LONG_TIMEOUT_NS, fail_and_exit, NO_VICTIM);
    }
}

static void stop_faulty_rank(struct test_rank *self)
{
    CHECK_STATUS(self, barrier(self), MUSTER_OK);
    if (self->rank == faulty_rank) {
        for (;;)
            pause();
    }
    CHECK(kill(pid_of(faulty_rank), SIGSTOP) == 0);
    CHECK_STATUS(self, barrier(self), MUSTER_TIMEOUT);
    CHECK_TEXT(self,
               faulty_rank ? "waited 2 s for rank %d (pid %d)" : "rank %d (pid %d) does not answer",
               faulty_rank, pid_of(faulty_rank));
    kill(pid_of(faulty_rank), SIGKILL);
}

Test(forked_bootstrap, a_stopped_rank_is_named)
{
    faulty_rank = 1;
    run_processes(2, 2 * NS_PER_S, stop_faulty_rank, faulty_rank);
}

Test(slow_bootstrap, a_stopped_root_is_named, .timeout = 60)
{
    faulty_rank = 0;
    run_processes(2, 2 * NS_PER_S, stop_faulty_rank, faulty_rank);
}

static void leave_early(struct test_rank *self)
{
    CHECK_STATUS(self, barrier(self), MUSTER_OK);
    /* An even rank leaves before the others begin to wait, and an odd rank afterwards. */
    if ((self->rank == faulty_rank) == faulty_rank % 2)
        clock_sleep(50 * NS_PER_MS);
    if (self->rank == faulty_rank)
        return;
    CHECK_STATUS(self, barrier(self), MUSTER_PEER);
    CHECK_TEXT(self, "rank %d (pid %d) left the job", faulty_rank, getpid());
}

Test(bootstrap, a_rank_that_leaves_while_needed_is_named)
{
    for (faulty_rank = 0; faulty_rank < 3; faulty_rank++) {
        const muster_id id = new_id();
        run_threads(&id, 3, LONG_TIMEOUT_NS, leave_early);
    }
}

static void gather_own_size(struct test_rank *self)
{
    char all[16];
    CHECK_STATUS(self,
                 bootstrap_all_gather(self->bootstrap, "abcd", 3 + self->rank, all, &self->error),
                 MUSTER_INVALID);
    CHECK_TEXT(self, "out of step");
    CHECK_TEXT(self, "rank 0 (pid %d)", getpid());
    CHECK_TEXT(self, "rank 1 (pid %d)", getpid());
}

Test(bootstrap, all_gathers_of_different_sizes_are_refused)
{
    const muster_id id = new_id();
    run_threads(&id, 2, LONG_TIMEOUT_NS, gather_own_size);
}

Test(bootstrap, a_timeout_names_late_ranks_and_ranks_that_never_joined)
{
    const muster_id id = new_id();
    struct test_rank late;
    struct test_rank waiter;
    test_rank_join(&late, &id, 0, 20, LONG_TIMEOUT_NS);
    test_rank_join(&waiter, &id, 2, 20, 50 * NS_PER_MS);
    CHECK_STATUS(&waiter, barrier(&waiter), MUSTER_TIMEOUT);
    CHECK_TEXT(&waiter,
               "rank 2 (pid %d) waited 0.05 s for rank 0 (pid %d), rank 1 (never joined), rank 3 (",
               getpid(), getpid());
    CHECK_TEXT(&waiter, "rank 8 (never joined) and 11 more");
    CHECK_STATUS(&late, await_failure(&late), MUSTER_TIMEOUT);
    bootstrap_leave(late.bootstrap);
    bootstrap_leave(waiter.bootstrap);
}

static void expect_both_refused(int second_rank, int second_ranks, const char *text)
{
    const muster_id id = new_id();
    struct test_rank pair[2];
    test_rank_join(&pair[0], &id, 1, 2, LONG_TIMEOUT_NS);
    test_rank_join(&pair[1], &id, second_rank, second_ranks, LONG_TIMEOUT_NS);
    for (int i = 0; i < 2; i++) {
        CHECK_STATUS(&pair[i], barrier(&pair[i]), MUSTER_INVALID);
        CHECK_TEXT(&pair[i], "%s", text);
        bootstrap_leave(pair[i].bootstrap);
    }
}

Test(bootstrap, a_duplicate_rank_is_named)
{
    expect_both_refused(1, 2, "rank 1 joined twice");
}

Test(bootstrap, different_rank_counts_are_named)
{
    expect_both_refused(4, 5, "counts 2 ranks, rank 4 (pid");
}

Test(bootstrap, the_first_failure_stands_and_a_late_rank_learns_it)
{
    const muster_id id = new_id();
    struct test_rank self;
    test_rank_join(&self, &id, 0, 2, LONG_TIMEOUT_NS);
    bootstrap_fail(self.bootstrap, MUSTER_DEVICE, "first");
    bootstrap_fail(self.bootstrap, MUSTER_ABORTED, "second");
    cr_assert_eq(self.failures, 1);
    cr_assert_eq(barrier(&self), MUSTER_DEVICE);
    cr_assert_str_eq(self.error.text, "first");
    bootstrap_leave(self.bootstrap);

    test_rank_join(&self, &id, 1, 2, LONG_TIMEOUT_NS);
    cr_assert_eq(await_failure(&self), MUSTER_PEER);
    cr_assert_str_eq(self.error.text, "rank 0: first");
    bootstrap_leave(self.bootstrap);
}

Test(bootstrap, bad_arguments_are_refused)
{
    const muster_id id = new_id();
    static const struct {
        struct bootstrap_config config;
        const char *text;
    } cases[] = {
        {{.rank = 0, .ranks = 0, .timeout_ns = 1}, "1 to 16384 ranks, not 0"},
        {{.rank = 0, .ranks = 16385, .timeout_ns = 1}, "not 16385"},
        {{.rank = -1, .ranks = 2, .timeout_ns = 1}, "no rank -1"},
        {{.rank = 2, .ranks = 2, .timeout_ns = 1}, "no rank 2"},
        {{.rank = 0, .ranks = 1}, "timeout"},
    };
    struct test_rank self;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        cr_assert_eq(bootstrap_join(&self.bootstrap, &id, &cases[i].config, &self.error),
                     MUSTER_INVALID);
        CHECK_TEXT(&self, "%s", cases[i].text);
    }
    test_rank_join(&self, &id, 0, 1, LONG_TIMEOUT_NS);
    cr_assert_eq(bootstrap_all_gather(self.bootstrap, "", BOOTSTRAP_MAX_BYTES + 1, NULL, NULL),
                 MUSTER_INVALID);
    gather(&self, 1);
    bootstrap_leave(self.bootstrap);
}
