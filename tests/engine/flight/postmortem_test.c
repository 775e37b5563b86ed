/* What programs of the library are told, when their processes end in their own ways. */
#include <criterion/criterion.h>
#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "muster.h"
#include "tests/support/temp_folder.h"

TestSuite(forked_postmortem, .timeout = 120, .fini = temp_folder_remove);

enum { RANKS = 3, LAST = RANKS - 1 };

static char records[PATH_MAX];
static char logged[16384];

static void reduce(muster_comm *comm)
{
    float value = 1;
    (void)muster_all_reduce(comm, &value, &value, 1, MUSTER_FLOAT, MUSTER_SUM, NULL, NULL);
}

static void await_failure(muster_comm *comm)
{
    while (muster_comm_status(comm) == MUSTER_OK)
        clock_sleep(NS_PER_MS);
}

/* Rank 0's process makes the id, and leaves a copy in the pipe for each other. */
static muster_comm *join(int rank, const int pipe[2], double timeout)
{
    muster_id id;
    bool fine = rank ? read(pipe[0], &id, sizeof id) == sizeof id : !muster_id_create(&id, NULL);
    for (int other = 1; rank == 0 && other < RANKS; other++)
        fine &= write(pipe[1], &id, sizeof id) == sizeof id;
    muster_comm *comm = NULL;
    const muster_config config = {sizeof config, rank, RANKS, MUSTER_HOST, timeout};
    if (!fine || muster_comm_begin(&comm, &id, &config, NULL) || muster_comm_end(comm))
        abort();
    return comm;
}

/* A process for each rank, which exits with what `body` returns. Their log ends up in `logged`. */
static void run(int (*body)(muster_comm *comm, int rank))
{
    int ids[2], log[2];
    cr_assert(pipe(ids) == 0 && pipe(log) == 0);
    snprintf(records, sizeof records, "%s/records", temp_folder_path());
    setenv("MUSTER_RECORD_DIR", records, 1);
    setenv("NCCL_DEBUG", "WARN", 1);
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    for (int rank = 0; rank < RANKS; rank++) {
        if (fork() != 0)
            continue;
        static muster_comm *comm;
        dup2(log[1], STDOUT_FILENO);
        comm = join(rank, ids, 2);
        exit(body(comm, rank));
    }
    close(log[1]);
    ssize_t got = 0;
    for (size_t used = 0; (got = read(log[0], logged + used, sizeof logged - 1 - used)) > 0;)
        used += (size_t)got;
    for (int status = 0; wait(&status) > 0;)
        cr_assert(WIFEXITED(status), "%s", logged);
}

static int leave_at_the_first_error(muster_comm *comm, int rank)
{
    if (rank == LAST)
        await_failure(comm);
    else
        reduce(comm);
    return 1;
}

Test(forked_postmortem, ranks_that_exit_on_the_error_still_name_the_culprit)
{
    run(leave_at_the_first_error);
    const char *cause = strstr(logged, "cause");
    cr_assert(cause && strstr(cause, "cause: rank 2 (") == cause && strstr(cause, "never called") &&
                  !strstr(cause + 1, "cause"),
              "%s", logged);
}

static int abort_after_the_end(muster_comm *comm, int rank)
{
    reduce(comm);
    if (rank == 0) {
        clock_sleep(NS_PER_S);
        muster_comm_abort(comm);
    }
    muster_comm_destroy(comm);
    return 0;
}

Test(forked_postmortem, an_abort_accuses_no_rank_that_has_finished)
{
    run(abort_after_the_end);
    cr_assert(!strstr(logged, "cause"), "%s", logged);
    temp_folder_require_empty(opendir(records));
}

/* The last rank is in the second communicator alone with rank 1, and never calls there. */
static int wait_in_another(muster_comm *comm, int rank)
{
    static muster_comm *pair;
    if (muster_comm_split_begin(comm, rank > 0, rank, &pair) || muster_comm_end(pair))
        abort();
    if (rank == 1) {
        clock_sleep(500 * NS_PER_MS);
        reduce(pair);
    } else if (rank == 0) {
        (void)muster_recv(comm, &(float){0}, sizeof(float), 1, NULL);
    }
    await_failure(rank ? pair : comm);
    return 1;
}

Test(forked_postmortem, a_rank_that_waits_in_another_communicator_is_no_culprit)
{
    run(wait_in_another);
    cr_assert(strstr(logged, ") waits for rank 2 (") && strstr(logged, "cause: rank 2 (") &&
                  !strstr(logged, "cause: rank 1"),
              "%s", logged);
}
