/* Communicators under a limit on descriptors. One thread drives all ranks, and must never hang. */
#include <sys/resource.h>
#include <unistd.h>

#include "tests/nccl/nccl_fixture.h"

TestSuite(nccl_fd_limit, .timeout = 120, .init = fixture_in_host_memory, .fini = fixture_clean_up);

enum { LIMIT = 200, SPLITS = 20 };

static nccl_comm *made[SPLITS][JOB_RANKS];

static nccl_result split(nccl_comm **children)
{
    OK(ncclGroupStart());
    EACH_RANK (rank)
        OK(ncclCommSplit(comms[rank], 0, rank, &children[rank], NULL));
    return ncclGroupEnd();
}

static nccl_result init_rank(nccl_comm **fresh)
{
    return ncclCommInitAll(fresh, JOB_RANKS, NULL);
}

static void close_all(nccl_comm **group)
{
    EACH_RANK (rank) {
        (void)ncclCommAbort(group[rank]);
        group[rank] = NULL;
    }
}

Test(nccl_fd_limit, the_soft_limit_is_raised)
{
    struct rlimit files;
    cr_assert_eq(getrlimit(RLIMIT_NOFILE, &files), 0);
    cr_assert_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){LIMIT, files.rlim_max}), 0);
    fixture_init_comms();
    for (int i = 0; i < SPLITS; i++)
        OK(split(made[i]));
    for (int i = 0; i < SPLITS; i++)
        close_all(made[i]);
}

/* Leaves one more descriptor free each time, until there are enough. */
static void require_limit_named_until_success(nccl_result (*open)(nccl_comm **))
{
    cr_assert_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){LIMIT, LIMIT}), 0);
    fixture_init_comms();
    int copies[LIMIT];
    int count = 0;
    int failures = 0;
    while ((copies[count] = dup(STDERR_FILENO)) >= 0)
        count++;
    for (; count > 0 && open(made[0]) != NCCL_SUCCESS; failures++) {
        cr_assert(strstr(ncclGetLastError(NULL), "`ulimit -n` is 200"), "with %d free: %s",
                  failures, ncclGetLastError(NULL));
        close_all(made[0]);
        close(copies[--count]);
    }
    cr_assert(failures > JOB_RANKS && count > 0, "%d failures", failures);
    close_all(made[0]);
    while (count > 0)
        close(copies[--count]);
}

Test(nccl_fd_limit, a_split_names_the_hard_limit_wherever_it_hits_it)
{
    require_limit_named_until_success(split);
}

Test(nccl_fd_limit, an_init_names_the_hard_limit_wherever_it_hits_it)
{
    require_limit_named_until_success(init_rank);
}
