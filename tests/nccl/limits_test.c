/* Many live communicators under a limit on descriptors. */
#include <sys/resource.h>

#include "tests/nccl/job.h"

TestSuite(nccl_limits, .timeout = 120, .init = job_in_host_memory, .fini = job_clean_up);

enum { LIMIT = 200, SPLITS = 20 };

static nccl_comm *children[SPLITS][JOB_RANKS];

/* Returns the first failure. */
static nccl_result split_and_close(void)
{
    nccl_result result = NCCL_SUCCESS;
    job_open();
    for (int split = 0; split < SPLITS && result == NCCL_SUCCESS; split++) {
        OK(ncclGroupStart());
        EACH_RANK (rank)
            OK(ncclCommSplit(comms[rank], 0, rank, &children[split][rank], NULL));
        result = ncclGroupEnd();
    }
    for (int split = 0; split < SPLITS; split++)
        EACH_RANK (rank)
            (void)ncclCommAbort(children[split][rank]);
    return result;
}

Test(nccl_limits, the_soft_limit_is_raised)
{
    struct rlimit files;
    cr_assert_eq(getrlimit(RLIMIT_NOFILE, &files), 0);
    cr_assert_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){LIMIT, files.rlim_max}), 0);
    OK(split_and_close());
}

Test(nccl_limits, the_split_that_meets_the_hard_limit_names_it)
{
    cr_assert_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){LIMIT, LIMIT}), 0);
    REFUSED(NCCL_SYSTEM_ERROR, "`ulimit -n` is 200", split_and_close());
}
