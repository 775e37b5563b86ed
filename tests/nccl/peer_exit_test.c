/* What the ranks of a job learn of each other's exits, with a process for each rank. */
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/threads.h"
#include "tests/nccl/nccl_fixture.h"

TestSuite(nccl_peer_exit, .timeout = 120, .init = fixture_in_host_memory, .fini = fixture_clean_up);
TestSuite(slow_nccl_peer_exit, .timeout = 120, .init = fixture_in_host_memory,
          .fini = fixture_clean_up);

static struct shared_state {
    nccl_id id;
    _Atomic bool has_id, failed, gone[JOB_RANKS], done[JOB_RANKS];
    char texts[JOB_RANKS][4096];
} * shared;

static int rank, id_maker;
static bool on_own_hosts;
static nccl_comm *comm;

/* Criterion's assertions do not reach the runner from a child. */
#define NEED(condition) need(condition, #condition)

static void need(bool holds, const char *text)
{
    if (holds)
        return;
    snprintf(shared->texts[rank], sizeof *shared->texts, "%s: %s", text, ncclGetLastError(NULL));
    shared->failed = true;
    _exit(1);
}

/* Or until another rank has failed. */
static void await(const _Atomic bool *flag)
{
    const uint64_t deadline = clock_now() + 60 * NS_PER_S;
    for (; !*flag; clock_sleep(NS_PER_MS))
        NEED(clock_now() < deadline && !shared->failed);
}

static nccl_result count_ranks(nccl_comm *on, int32_t wanted)
{
    int32_t value = 1;
    const nccl_result result = ncclAllReduce(&value, &value, 1, INT, SUM, on, NULL);
    NEED(result != NCCL_SUCCESS || value == wanted);
    return result;
}

static void run_rank(void (*scenario)(void))
{
    if (on_own_hosts)
        setenv("NCCL_HOSTID", (char[]){(char)('a' + rank), '\0'}, 1);
    if (rank == id_maker) {
        NEED(ncclGetUniqueId(&shared->id) == NCCL_SUCCESS);
        shared->has_id = true;
    }
    await(&shared->has_id);
    NEED(ncclCommInitRank(&comm, JOB_RANKS, shared->id, rank) == NCCL_SUCCESS);
    NEED(count_ranks(comm, JOB_RANKS) == NCCL_SUCCESS);
    scenario();
    shared->done[rank] = true;
    exit(0);
}

/* `killed` is the rank that must die by SIGKILL, or -1. */
static void run_processes(void (*scenario)(void), int killed)
{
    pid_t pids[JOB_RANKS];
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    cr_assert_neq(shared, MAP_FAILED);
    for (rank = 0; rank < JOB_RANKS; rank++)
        if ((pids[rank] = fork()) == 0)
            run_rank(scenario);
    for (int status = 0, ended = 0; ended < JOB_RANKS; ended++) {
        const pid_t pid = wait(&status);
        int i = 0;
        while (i < JOB_RANKS && pids[i] != pid)
            i++;
        cr_assert_lt(i, JOB_RANKS);
        shared->gone[i] = true;
        cr_expect_eq(status, i == killed ? SIGKILL : 0, "rank %d: %s", i, shared->texts[i]);
    }
}

static bool aborts;

static void root_leaves_before_the_others_receive(void)
{
    int32_t value = rank == 0 ? 7 : 0;
    if (rank != 0) {
        await(&shared->gone[0]);
        clock_sleep(300 * NS_PER_MS);
    }
    NEED(ncclBcast(&value, 1, INT, 0, comm, NULL) == NCCL_SUCCESS && value == 7);
    NEED(!aborts || ncclCommAbort(comm) == NCCL_SUCCESS);
}

Test(nccl_peer_exit, a_rank_that_exits_without_destroying_fails_nobody)
{
    run_processes(root_leaves_before_the_others_receive, -1);
}

Test(nccl_peer_exit, nor_does_one_that_aborts_with_nothing_in_flight)
{
    aborts = true;
    run_processes(root_leaves_before_the_others_receive, -1);
}

static void maker_leaves_first(void)
{
    int32_t value = 1;
    nccl_result state = NCCL_SUCCESS;
    if (rank == id_maker)
        return;
    await(&shared->done[id_maker]);
    clock_sleep(500 * NS_PER_MS);
    NEED(ncclCommGetAsyncError(comm, &state) == NCCL_SUCCESS && state == NCCL_SUCCESS);
    NEED((rank ? ncclRecv(&value, 1, INT, 0, comm, NULL)
               : ncclSend(&value, 1, INT, 1, comm, NULL)) == NCCL_SUCCESS);
}

Test(nccl_peer_exit, any_rank_may_make_the_id)
{
    id_maker = 2;
    run_processes(maker_leaves_first, -1);
}

enum exit_kind { BY_EXIT, BY_QUICK_EXIT, BY_ABORT, BY_REVOKE, BY_FINALIZE };

static enum exit_kind exit_kind;
static int leaver;

static void leave(enum exit_kind how)
{
    NEED(how != BY_ABORT || ncclCommAbort(comm) == NCCL_SUCCESS);
    NEED(how != BY_REVOKE || ncclCommRevoke(comm, 0) == NCCL_SUCCESS);
    NEED(how != BY_FINALIZE || ncclCommFinalize(comm) == NCCL_SUCCESS);
    shared->done[rank] = true;
    if (how == BY_QUICK_EXIT)
        _exit(0);
    if (how != BY_EXIT)
        await(&shared->done[2]);
    exit(0);
}

/* Without word of the exit it would wait for all of MUSTER_TIMEOUT, and its error would say so. */
static void require_error_that_names(int absent, nccl_result result)
{
    char wait[64], cause[32];
    snprintf(wait, sizeof wait, "waits for rank %d, which has left", absent);
    snprintf(cause, sizeof cause, "\ncause: rank %d (", absent);
    NEED(result == NCCL_REMOTE_ERROR && strstr(ncclGetLastError(comm), wait));
    NEED(strstr(ncclGetLastError(comm), cause) && !strstr(ncclGetLastError(comm), "for 30 s"));
}

static void the_others_need_a_rank_that_has_left(void)
{
    if (rank == leaver)
        leave(exit_kind);
    await(&shared->done[leaver]);
    require_error_that_names(leaver, count_ranks(comm, JOB_RANKS));
}

#define LEAVING(suite, name, how, who, apart)                      \
    Test(suite, a_rank_that_is_needed_is_named_after_##name)       \
    {                                                              \
        exit_kind = (how), leaver = (who), on_own_hosts = (apart); \
        run_processes(the_others_need_a_rank_that_has_left, -1);   \
    }

LEAVING(slow_nccl_peer_exit, an_abort, BY_ABORT, 1, false)
LEAVING(slow_nccl_peer_exit, a_revoke, BY_REVOKE, 1, false)
LEAVING(slow_nccl_peer_exit, a_finalize, BY_FINALIZE, 0, false)
LEAVING(slow_nccl_peer_exit, the_exit_of_the_bootstrap_roots_process, BY_EXIT, 0, true)
LEAVING(nccl_peer_exit, a_quick_exit_on_another_host, BY_QUICK_EXIT, 1, true)

static void rank_1_aborts_after_the_root_has_gone(void)
{
    if (rank == 0)
        leave(BY_QUICK_EXIT);
    await(&shared->gone[0]);
    if (rank == 1)
        leave(BY_ABORT);
    require_error_that_names(1, ncclRecv(&(int32_t){0}, 1, INT, 1, comm, NULL));
}

Test(nccl_peer_exit, a_rank_that_is_needed_is_named_without_the_bootstrap_root_and_no_other_is)
{
    run_processes(rank_1_aborts_after_the_root_has_gone, -1);
}

/* Rank 2 waits for longer than it would for the rank that has left. */
static void two_go_on_after_a_quick_exit(void)
{
    const int sender = 1 - leaver;
    int32_t value = rank;
    if (rank == leaver)
        leave(BY_QUICK_EXIT);
    await(&shared->gone[leaver]);
    if (rank == sender)
        clock_sleep(3 * NS_PER_S);
    NEED((rank == sender ? ncclSend(&value, 1, INT, 2, comm, NULL)
                         : ncclRecv(&value, 1, INT, sender, comm, NULL)) == NCCL_SUCCESS);
    NEED(value == sender);
}

Test(nccl_peer_exit, a_quick_exit_fails_nobody)
{
    leaver = 1, on_own_hosts = true;
    run_processes(two_go_on_after_a_quick_exit, -1);
}

Test(slow_nccl_peer_exit, nor_does_a_quick_exit_of_the_bootstrap_roots_process)
{
    leaver = 0, on_own_hosts = true;
    run_processes(two_go_on_after_a_quick_exit, -1);
}

static void rank_1_skips(void)
{
    nccl_result state = NCCL_SUCCESS;
    if (rank == 1) {
        await(&shared->done[0]);
        await(&shared->done[2]);
    } else {
        NEED(count_ranks(comm, JOB_RANKS) == NCCL_REMOTE_ERROR);
    }
    NEED(ncclCommGetAsyncError(comm, &state) == NCCL_SUCCESS && state == NCCL_REMOTE_ERROR);
    NEED(strstr(ncclGetLastError(comm), "\ncause: rank 1 ("));
}

Test(nccl_peer_exit, a_stall_becomes_an_error_that_names_the_culprit_on_every_rank)
{
    setenv("MUSTER_TIMEOUT", "3", 1);
    run_processes(rank_1_skips, -1);
}

static void *abort_soon(void *unused)
{
    clock_sleep(4 * NS_PER_S);
    NEED(ncclCommAbort(comm) == NCCL_SUCCESS);
    return unused;
}

static void a_watchdog_gives_up_first(void)
{
    pthread_t watchdog;
    if (rank != 0) {
        rank_1_skips();
        return;
    }
    NEED(thread_start(&watchdog, abort_soon, NULL, NULL) == MUSTER_OK);
    NEED(count_ranks(comm, JOB_RANKS) == NCCL_INVALID_USAGE);
    pthread_join(watchdog, NULL);
}

Test(nccl_peer_exit, an_abort_from_another_thread_ends_a_wait_and_finds_its_cause)
{
    run_processes(a_watchdog_gives_up_first, -1);
}

static void rank_0_dies_and_the_rest_go_on(void)
{
    nccl_comm *rest = NULL;
    if (rank == 0) {
        clock_sleep(200 * NS_PER_MS);
        raise(SIGKILL);
    }
    NEED(count_ranks(comm, JOB_RANKS) == NCCL_REMOTE_ERROR);
    NEED(strstr(ncclGetLastError(comm), "\ncause: rank 0 ("));
    NEED(ncclCommRevoke(comm, 0) == NCCL_SUCCESS);
    if (rank == 1)
        clock_sleep(3 * NS_PER_S);
    NEED(ncclCommShrink(comm, (int[]){0}, 1, &rest, NULL, NCCL_SHRINK_ABORTS) == NCCL_SUCCESS);
    NEED(ncclCommDestroy(comm) == NCCL_SUCCESS && count_ranks(rest, 2) == NCCL_SUCCESS);
}

Test(nccl_peer_exit, the_survivors_shrink_after_the_bootstrap_roots_process_has_died)
{
    run_processes(rank_0_dies_and_the_rest_go_on, 0);
}
