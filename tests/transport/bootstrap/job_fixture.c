/* Jobs for the bootstrap's tests. */
#include "tests/transport/bootstrap/job_fixture.h"

#include <dirent.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/error.h"

enum { MOST_RANKS = 64 };

/* Shared by the processes of a job. */
static struct job_memory {
    muster_id id;
    atomic_bool has_id;
    atomic_bool has_pids;
    pid_t pids[MOST_RANKS];
} * job_memory;

void check_text(const char *file, int line, const char *text, const char *format, ...)
{
    char expected[sizeof(muster_error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(expected, sizeof expected, format, arguments);
    va_end(arguments);
    if (!strstr(text, expected))
        check_failed(file, line, expected, text);
}

muster_id new_id(void)
{
    muster_id id;
    struct test_rank self = {0};
    CHECK_STATUS(&self, bootstrap_create_loopback_id(&id, &self.error), MUSTER_OK);
    return id;
}

static void record_failure(void *context, muster_status status, const char *text)
{
    struct test_rank *self = context;
    self->failure_status = status;
    error_format(&self->failure_text, "%s", text);
    CHECK(atomic_fetch_add(&self->failures, 1) == 0);
}

void test_rank_join(struct test_rank *self, const muster_id *id, int rank, int ranks,
                    uint64_t timeout_ns)
{
    *self = (struct test_rank){.rank = rank, .ranks = ranks};
    const struct bootstrap_config config = {rank, ranks, timeout_ns, record_failure, self, NULL};
    CHECK_STATUS(self, bootstrap_join(&self->bootstrap, id, &config, &self->error), MUSTER_OK);
}

muster_status barrier(struct test_rank *self)
{
    return bootstrap_barrier(self->bootstrap, &self->error);
}

muster_status await_failure(struct test_rank *self)
{
    while (self->failures == 0)
        clock_sleep(NS_PER_MS);
    CHECK_STATUS(self, bootstrap_status(self->bootstrap, &self->error), self->failure_status);
    CHECK(strcmp(self->error.text, self->failure_text.text) == 0);
    return self->failure_status;
}

struct rank_args {
    const muster_id *id;
    int rank;
    int ranks;
    uint64_t timeout_ns;
    rank_body *body;
};

static void *run_rank(void *argument)
{
    const struct rank_args *args = argument;
    struct test_rank self;
    test_rank_join(&self, args->id, args->rank, args->ranks, args->timeout_ns);
    args->body(&self);
    bootstrap_leave(self.bootstrap);
    return NULL;
}

void run_threads(const muster_id *id, int ranks, uint64_t timeout_ns, rank_body *body)
{
    pthread_t threads[MOST_RANKS];
    struct rank_args args[MOST_RANKS];
    for (int rank = 0; rank < ranks; rank++) {
        args[rank] = (struct rank_args){id, rank, ranks, timeout_ns, body};
        CHECK(pthread_create(&threads[rank], NULL, run_rank, &args[rank]) == 0);
    }
    for (int rank = 0; rank < ranks; rank++)
        pthread_join(threads[rank], NULL);
}

static _Noreturn void run_rank_process(struct rank_args args)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (args.rank == 0) {
        job_memory->id = new_id();
        job_memory->has_id = true;
    }
    while (!job_memory->has_id || !job_memory->has_pids)
        clock_sleep(NS_PER_MS);
    run_rank(&args);
    _exit(0);
}

void run_processes(int ranks, uint64_t timeout_ns, rank_body *body, int victim)
{
    job_memory =
        mmap(NULL, sizeof *job_memory, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(job_memory != MAP_FAILED);
    for (int rank = 0; rank < ranks; rank++) {
        const pid_t pid = fork();
        CHECK(pid >= 0);
        if (pid == 0)
            run_rank_process((struct rank_args){&job_memory->id, rank, ranks, timeout_ns, body});
        job_memory->pids[rank] = pid;
    }
    job_memory->has_pids = true;
    for (int rank = 0; rank < ranks; rank++) {
        int status = 0;
        CHECK(waitpid(job_memory->pids[rank], &status, 0) == job_memory->pids[rank]);
        const bool killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
        cr_assert(rank == victim ? killed : status == 0, "rank %d ended with %#x", rank, status);
    }
    munmap(job_memory, sizeof *job_memory);
}

pid_t pid_of(int rank)
{
    return job_memory->pids[rank];
}

int count_open_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    CHECK(folder != NULL);
    int count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}
