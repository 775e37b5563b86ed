/* Exchanges, and what every rank is told when one of them fails. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/sizes.h"
#include "tests/transport/bootstrap/job_fixture.h"

TestSuite(bootstrap, .timeout = 60);
TestSuite(forked_bootstrap, .timeout = 60);

static uint8_t byte_of(size_t rank, size_t bytes, size_t index)
{
    return (uint8_t)(rank * 37 + bytes * 11 + index + (index >> 8));
}

static void gather(struct seat *seat, size_t bytes)
{
    uint8_t mine[BOOTSTRAP_MAX_BYTES];
    uint8_t *all = calloc(seat->ranks * bytes + 1, 1);
    CHECK(all != NULL);
    for (size_t i = 0; i < bytes; i++)
        mine[i] = byte_of(seat->rank, bytes, i);
    CHECK_STATUS(seat, bootstrap_all_gather(seat->bootstrap, mine, bytes, all, &seat->error),
                 MUSTER_OK);
    for (size_t rank = 0; rank < (size_t)seat->ranks; rank++)
        for (size_t i = 0; i < bytes; i++)
            CHECK(all[rank * bytes + i] == byte_of(rank, bytes, i));
    CHECK(all[seat->ranks * bytes] == 0);
    free(all);
}

/* The largest comes last, so that rank 0 leaves while much of it is still on its way. */
static void gather_every_size(struct seat *seat)
{
    static const size_t sizes[] = {0, 1, 8, 0, 1001, 7, BOOTSTRAP_MAX_BYTES};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        gather(seat, sizes[i]);
}

Test(bootstrap, threads_gather_every_size)
{
    static const int counts[] = {1, 2, 3, 64};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        const muster_id id = new_id();
        run_threads(&id, counts[i], PATIENT_NS, gather_every_size);
    }
}

Test(forked_bootstrap, processes_get_their_last_result_though_rank_0_exits)
{
    run_processes(64, UINT64_MAX, gather_every_size, NO_VICTIM);
}

static atomic_int arrivals;

static void count_arrivals(struct seat *seat)
{
    for (int round = 1; round <= 200; round++) {
        arrivals++;
        CHECK_STATUS(seat, barrier(seat), MUSTER_OK);
        CHECK(arrivals >= round * seat->ranks);
    }
}

Test(bootstrap, nobody_passes_a_barrier_before_all_arrive)
{
    const muster_id id = new_id();
    run_threads(&id, 5, PATIENT_NS, count_arrivals);
}

static void outlive_rank_0(struct seat *seat)
{
    CHECK_STATUS(seat, barrier(seat), MUSTER_OK);
    if (seat->rank == 0)
        return;
    while (kill(pid_of(0), 0) == 0)
        clock_sleep(NS_PER_MS);
    clock_sleep(50 * NS_PER_MS);
    CHECK_STATUS(seat, bootstrap_status(seat->bootstrap, &seat->error), MUSTER_OK);
    CHECK(seat->alarms == 0);
    CHECK_STATUS(seat, barrier(seat), MUSTER_PEER);
    CHECK_TEXT(seat, "rank 0 (pid %d) left the job", pid_of(0));
}

Test(forked_bootstrap, the_exit_of_rank_0_is_no_failure_until_it_is_needed)
{
    run_processes(4, PATIENT_NS, outlive_rank_0, NO_VICTIM);
}

/* The rank that misbehaves in the bodies below. */
static int culprit;

static void kill_culprit(struct seat *seat)
{
    /* The culprit dies only after a second barrier, so the first has ended for everyone. */
    CHECK_STATUS(seat, barrier(seat), MUSTER_OK);
    (void)barrier(seat);
    if (seat->rank == culprit)
        raise(SIGKILL);
    /* Odd ranks are busy elsewhere, and even ones wait in an exchange. */
    CHECK_STATUS(seat, seat->rank % 2 ? await_alarm(seat) : barrier(seat), MUSTER_PEER);
    CHECK_TEXT(seat, "rank %d (pid %d) is gone", culprit, pid_of(culprit));
    CHECK(seat->alarms == 1);
    _exit(0);
}

Test(forked_bootstrap, a_killed_rank_is_named)
{
    for (culprit = 0; culprit < 8; culprit++)
        run_processes(8, PATIENT_NS, kill_culprit, culprit);
}

static void fail_and_exit(struct seat *seat)
{
    gather(seat, BOOTSTRAP_MAX_BYTES);
    if (seat->rank == culprit) {
        bootstrap_fail(seat->bootstrap, MUSTER_DEVICE, "100% on fire");
        _exit(0);
    }
    CHECK_STATUS(seat, barrier(seat), MUSTER_PEER);
    CHECK_TEXT(seat, "rank %d: 100%% on fire", culprit);
    _exit(0);
}

Test(forked_bootstrap, a_failure_outlives_its_process_and_follows_the_last_result)
{
    for (int round = 0; round < 10; round++) {
        culprit = round % 2;
        run_processes(16, PATIENT_NS, fail_and_exit, NO_VICTIM);
    }
}

static void stop_culprit(struct seat *seat)
{
    CHECK_STATUS(seat, barrier(seat), MUSTER_OK);
    if (seat->rank == culprit) {
        for (;;)
            pause();
    }
    CHECK(kill(pid_of(culprit), SIGSTOP) == 0);
    CHECK_STATUS(seat, barrier(seat), MUSTER_TIMEOUT);
    CHECK_TEXT(seat,
               culprit ? "waited 2 s for rank %d (pid %d)" : "rank %d (pid %d) does not answer",
               culprit, pid_of(culprit));
    kill(pid_of(culprit), SIGKILL);
}

Test(forked_bootstrap, a_stopped_rank_is_named)
{
    culprit = 1;
    run_processes(2, 2 * NS_PER_S, stop_culprit, culprit);
}

Test(slow_bootstrap, a_stopped_hub_is_named, .timeout = 60)
{
    culprit = 0;
    run_processes(2, 2 * NS_PER_S, stop_culprit, culprit);
}

static void leave_early(struct seat *seat)
{
    CHECK_STATUS(seat, barrier(seat), MUSTER_OK);
    /* Even culprits leave before the others begin to wait, odd ones after. */
    if ((seat->rank == culprit) == culprit % 2)
        clock_sleep(50 * NS_PER_MS);
    if (seat->rank == culprit)
        return;
    CHECK_STATUS(seat, barrier(seat), MUSTER_PEER);
    CHECK_TEXT(seat, "rank %d (pid %d) left the job", culprit, getpid());
}

Test(bootstrap, a_rank_that_leaves_while_needed_is_named)
{
    for (culprit = 0; culprit < 3; culprit++) {
        const muster_id id = new_id();
        run_threads(&id, 3, PATIENT_NS, leave_early);
    }
}

static void gather_own_size(struct seat *seat)
{
    char all[16];
    CHECK_STATUS(seat,
                 bootstrap_all_gather(seat->bootstrap, "abcd", 3 + seat->rank, all, &seat->error),
                 MUSTER_INVALID);
    CHECK_TEXT(seat, "out of step");
    CHECK_TEXT(seat, "rank 0 (pid %d)", getpid());
    CHECK_TEXT(seat, "rank 1 (pid %d)", getpid());
}

Test(bootstrap, exchanges_of_different_sizes_are_refused)
{
    const muster_id id = new_id();
    run_threads(&id, 2, PATIENT_NS, gather_own_size);
}

Test(bootstrap, a_timeout_names_the_late_and_those_who_never_came)
{
    const muster_id id = new_id();
    struct seat late;
    struct seat waiter;
    take_seat(&late, &id, 0, 20, PATIENT_NS);
    take_seat(&waiter, &id, 2, 20, 50 * NS_PER_MS);
    CHECK_STATUS(&waiter, barrier(&waiter), MUSTER_TIMEOUT);
    CHECK_TEXT(&waiter,
               "rank 2 (pid %d) waited 0.05 s for rank 0 (pid %d), rank 1 (never joined), rank 3 (",
               getpid(), getpid());
    CHECK_TEXT(&waiter, "rank 8 (never joined) and 11 more");
    CHECK_STATUS(&late, await_alarm(&late), MUSTER_TIMEOUT);
    bootstrap_leave(late.bootstrap);
    bootstrap_leave(waiter.bootstrap);
}

static void expect_both_refused(int second_rank, int second_ranks, const char *text)
{
    const muster_id id = new_id();
    struct seat seats[2];
    take_seat(&seats[0], &id, 1, 2, PATIENT_NS);
    take_seat(&seats[1], &id, second_rank, second_ranks, PATIENT_NS);
    for (int i = 0; i < 2; i++) {
        CHECK_STATUS(&seats[i], barrier(&seats[i]), MUSTER_INVALID);
        CHECK_TEXT(&seats[i], "%s", text);
        bootstrap_leave(seats[i].bootstrap);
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

Test(bootstrap, the_first_failure_stands_and_a_latecomer_learns_it)
{
    const muster_id id = new_id();
    struct seat seat;
    take_seat(&seat, &id, 0, 2, PATIENT_NS);
    bootstrap_fail(seat.bootstrap, MUSTER_DEVICE, "first");
    bootstrap_fail(seat.bootstrap, MUSTER_ABORTED, "second");
    cr_assert_eq(seat.alarms, 1);
    cr_assert_eq(barrier(&seat), MUSTER_DEVICE);
    cr_assert_str_eq(seat.error.text, "first");
    bootstrap_leave(seat.bootstrap);

    take_seat(&seat, &id, 1, 2, PATIENT_NS);
    cr_assert_eq(await_alarm(&seat), MUSTER_PEER);
    cr_assert_str_eq(seat.error.text, "rank 0: first");
    bootstrap_leave(seat.bootstrap);
}

Test(bootstrap, bad_arguments_are_refused)
{
    const muster_id id = new_id();
    static const struct {
        struct bootstrap_config config;
        const char *text;
    } cases[] = {
        {{.rank = 0, .ranks = 0, .timeout_ns = 1}, "1 to 1024 ranks, not 0"},
        {{.rank = 0, .ranks = 1025, .timeout_ns = 1}, "not 1025"},
        {{.rank = -1, .ranks = 2, .timeout_ns = 1}, "no rank -1"},
        {{.rank = 2, .ranks = 2, .timeout_ns = 1}, "no rank 2"},
        {{.rank = 0, .ranks = 1}, "timeout"},
    };
    struct seat seat;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        cr_assert_eq(bootstrap_join(&seat.bootstrap, &id, &cases[i].config, &seat.error),
                     MUSTER_INVALID);
        CHECK_TEXT(&seat, "%s", cases[i].text);
    }
    take_seat(&seat, &id, 0, 1, PATIENT_NS);
    cr_assert_eq(bootstrap_all_gather(seat.bootstrap, "", BOOTSTRAP_MAX_BYTES + 1, NULL, NULL),
                 MUSTER_INVALID);
    gather(&seat, 1);
    bootstrap_leave(seat.bootstrap);
}
