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
static struct board {
    muster_id id;
    atomic_bool has_id;
    atomic_bool has_pids;
    pid_t pids[MOST_RANKS];
} * board;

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
    struct seat seat = {0};
    CHECK_STATUS(&seat, bootstrap_listen_locally(&id, &seat.error), MUSTER_OK);
    return id;
}

static void record_alarm(void *context, muster_status status, const char *text)
{
    struct seat *seat = context;
    seat->alarm_status = status;
    error_format(&seat->alarm_text, "%s", text);
    CHECK(atomic_fetch_add(&seat->alarms, 1) == 0);
}

void take_seat(struct seat *seat, const muster_id *id, int rank, int ranks, uint64_t timeout_ns)
{
    *seat = (struct seat){.rank = rank, .ranks = ranks};
    const struct bootstrap_config config = {rank, ranks, timeout_ns, record_alarm, seat, NULL};
    CHECK_STATUS(seat, bootstrap_join(&seat->bootstrap, id, &config, &seat->error), MUSTER_OK);
}

muster_status barrier(struct seat *seat)
{
    return bootstrap_barrier(seat->bootstrap, &seat->error);
}

muster_status await_alarm(struct seat *seat)
{
    while (seat->alarms == 0)
        clock_sleep(NS_PER_MS);
    CHECK_STATUS(seat, bootstrap_status(seat->bootstrap, &seat->error), seat->alarm_status);
    CHECK(strcmp(seat->error.text, seat->alarm_text.text) == 0);
    return seat->alarm_status;
}

struct role {
    const muster_id *id;
    int rank;
    int ranks;
    uint64_t timeout_ns;
    rank_body *body;
};

static void *play(void *argument)
{
    const struct role *role = argument;
    struct seat seat;
    take_seat(&seat, role->id, role->rank, role->ranks, role->timeout_ns);
    role->body(&seat);
    bootstrap_leave(seat.bootstrap);
    return NULL;
}

void run_threads(const muster_id *id, int ranks, uint64_t timeout_ns, rank_body *body)
{
    pthread_t threads[MOST_RANKS];
    struct role roles[MOST_RANKS];
    for (int rank = 0; rank < ranks; rank++) {
        roles[rank] = (struct role){id, rank, ranks, timeout_ns, body};
        CHECK(pthread_create(&threads[rank], NULL, play, &roles[rank]) == 0);
    }
    for (int rank = 0; rank < ranks; rank++)
        pthread_join(threads[rank], NULL);
}

static _Noreturn void play_in_process(struct role role)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (role.rank == 0) {
        board->id = new_id();
        board->has_id = true;
    }
    while (!board->has_id || !board->has_pids)
        clock_sleep(NS_PER_MS);
    play(&role);
    _exit(0);
}

void run_processes(int ranks, uint64_t timeout_ns, rank_body *body, int victim)
{
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(board != MAP_FAILED);
    for (int rank = 0; rank < ranks; rank++) {
        const pid_t pid = fork();
        CHECK(pid >= 0);
        if (pid == 0)
            play_in_process((struct role){&board->id, rank, ranks, timeout_ns, body});
        board->pids[rank] = pid;
    }
    board->has_pids = true;
    for (int rank = 0; rank < ranks; rank++) {
        int status = 0;
        CHECK(waitpid(board->pids[rank], &status, 0) == board->pids[rank]);
        const bool killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
        cr_assert(rank == victim ? killed : status == 0, "rank %d ended with %#x", rank, status);
    }
    munmap(board, sizeof *board);
}

pid_t pid_of(int rank)
{
    return board->pids[rank];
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
