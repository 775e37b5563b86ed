/*
 * A process that waits in a driver or for NFS may survive even SIGKILL. So the process that the
 * caller waits for touches neither, and leaves the work to a child. It passes the child's output
 * on, since a caller that reads a pipe would otherwise wait until the child had closed it.
 */
#include "tools/accept/time_limit.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/sizes.h"
#include "launch/child_job.h"

enum { STREAMS = 2, POLL_MS = 20, MAX_RESERVE_SECONDS = 5 };

static const int passed_signals[] = {SIGINT, SIGTERM, SIGHUP};
static volatile sig_atomic_t worker;

static void pass_signal(int signal_number)
{
    if (worker > 0)
        kill(worker, signal_number);
}

/* This also ends a write to a reader that has stopped, so its own message must not wait. */
static void give_up(int signal_number)
{
    static const char text[] =
        "muster accept: INCONCLUSIVE: the time limit ran out before a verdict was given\n";
    (void)signal_number;
    pass_signal(SIGKILL);
    if (poll(&(struct pollfd){STDERR_FILENO, POLLOUT, 0}, 1, 0) > 0)
        (void)!write(STDERR_FILENO, text, sizeof text - 1);
    _exit(EXIT_UNFINISHED);
}

static void catch_signals(uint64_t limit_ns)
{
    for (size_t i = 0; i < COUNT_OF(passed_signals); i++)
        if (signal(passed_signals[i], SIG_IGN) != SIG_IGN || passed_signals[i] != SIGHUP)
            sigaction(passed_signals[i],
                      &(struct sigaction){.sa_handler = pass_signal, .sa_flags = SA_RESTART}, NULL);
    sigset_t alarm;
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGALRM);
    sigprocmask(SIG_UNBLOCK, &alarm, NULL);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = give_up}, NULL);
    const struct timeval left = {(time_t)(limit_ns / NS_PER_S),
                                 (suseconds_t)(limit_ns % NS_PER_S / NS_PER_US)};
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value = left}, NULL);
}

/* Closes a pipe at its end, and also once nothing reads the stream, which the child then sees. */
static void pass_bytes(struct pollfd *from, int to)
{
    char bytes[PIPE_BUF];
    const ssize_t size = read(from->fd, bytes, sizeof bytes);
    ssize_t done = 0, written = 0;
    while (done < size && (written = write(to, bytes + done, (size_t)(size - done))) > 0)
        done += written;
    if (size <= 0 || done < size) {
        close(from->fd);
        from->fd = -1;
    }
}

/* Returns the child's status, as from waitpid. */
static int pass_output(int pipes[STREAMS][2])
{
    struct pollfd ends[STREAMS + 1] = {
        {pipes[0][0], POLLIN, 0}, {pipes[1][0], POLLIN, 0}, {.fd = STDOUT_FILENO}};
    int status = 0;
    for (;;) {
        worker = worker > 0 && waitpid(worker, &status, WNOHANG) == worker ? 0 : worker;
        if (poll(ends, COUNT_OF(ends), worker > 0 ? POLL_MS : 0) == 0 && worker == 0)
            return status;
        for (int i = 0; i < STREAMS; i++)
            if (ends[i].fd >= 0 && ends[i].revents)
                pass_bytes(&ends[i], STDOUT_FILENO + i);
        if (ends[STREAMS].revents) {
            if (ends[0].fd >= 0)
                close(ends[0].fd);
            ends[0].fd = ends[STREAMS].fd = -1;
        }
    }
}

enum exit_status time_limit_run(const struct command_line *line, double seconds,
                                enum exit_status (*run)(const struct command_line *line))
{
    /* The reserve is for stopping a step, saving the verdict, and starting and ending. */
    const uint64_t limit = (uint64_t)(seconds * NS_PER_S);
    const uint64_t reserve = size_min(limit / 4, MAX_RESERVE_SECONDS * NS_PER_S);
    const pid_t parent = getpid();
    int pipes[STREAMS][2];
    muster_error error;
    child_job_set_deadline(clock_now() + limit - reserve, reserve / 4);
    signal(SIGCHLD, SIG_DFL);
    worker = pipe2(pipes[0], O_CLOEXEC) == 0 && pipe2(pipes[1], O_CLOEXEC) == 0 ? fork() : -1;
    if (worker < 0) {
        const muster_status status = FAIL_ERRNO(&error, "cannot start a process");
        line->command->on_refusal(line);
        return command_fail(line, status, &error);
    }
    for (int i = 0; i < STREAMS; i++) {
        if (worker == 0) {
            dup2(pipes[i][1], STDOUT_FILENO + i);
            close(pipes[i][0]);
        }
        close(pipes[i][1]);
    }
    if (worker == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        return getppid() == parent ? run(line) : EXIT_UNFINISHED;
    }
    catch_signals(limit - reserve / 10);
    const int status = pass_output(pipes);
    if (WIFEXITED(status))
        return (enum exit_status)WEXITSTATUS(status);
    error_format(&error, "it died of signal %d (%s)", WTERMSIG(status),
                 strsignal(WTERMSIG(status)));
    return command_fail(line, MUSTER_SYSTEM, &error);
}
