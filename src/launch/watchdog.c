/* Ending a run that fails, stalls or is interrupted. */
#include "launch/watchdog.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/format.h"
#include "common/threads.h"
#include "formats/results.h"
#include "launch/progress_line.h"

#define TICK_NS (200 * NS_PER_MS)
#define KERNEL_GRACE_NS (2 * NS_PER_S)

/*
 * The engine and the bootstrap get to time out first, since they can name the rank at fault. When
 * that is rank 0, which holds the bootstrap roots, they wait 2.5 s more for an answer from it.
 */
#define STALL_MARGIN_NS (4 * NS_PER_S)

enum { LAST_RESORT_SECONDS = 3 };

/* A rank describes its own failure better than the watchdog can, so the rank gets this long. */
#define POLL_GRACE_NS NS_PER_S

/* Other threads send it to the watchdog. It is ignored by default, so a stray one is harmless. */
enum { WAKE_SIGNAL = SIGURG };

void watchdog_fail(void *watchdog, muster_status status, const char *text)
{
    struct watchdog *self = watchdog;
    pthread_mutex_lock(&self->lock);
    if (self->status == MUSTER_OK) {
        self->status = status;
        error_format(&self->error, "%s", text);
        self->failed = true;
    }
    pthread_mutex_unlock(&self->lock);
    pthread_kill(self->thread, WAKE_SIGNAL);
}

void watchdog_wait_for_failure(struct watchdog *watchdog, uint64_t ns)
{
    const uint64_t deadline = clock_now() + ns;
    while (!watchdog_failed(watchdog) && clock_now() < deadline)
        clock_sleep(NS_PER_MS);
}

void watchdog_set_activity(struct watchdog *watchdog, const char *format, ...)
{
    pthread_mutex_lock(&watchdog->lock);
    if (watchdog->status == MUSTER_OK)
        FORMAT_INTO(watchdog->activity, format);
    pthread_mutex_unlock(&watchdog->lock);
    watchdog_progress(watchdog);
}

static void *run_work(void *argument)
{
    struct watchdog *watchdog = argument;
    watchdog->work(watchdog->context);
    watchdog->finished = true;
    pthread_kill(watchdog->thread, WAKE_SIGNAL);
    return NULL;
}

/* A launcher that is killed signals nobody, and its processes would keep their GPUs busy. */
static bool launcher_is_gone(const struct watchdog *watchdog)
{
    struct pollfd output = {.fd = STDOUT_FILENO};
    return watchdog->has_launcher && poll(&output, 1, 0) > 0;
}

static void show_progress(struct watchdog *watchdog)
{
    char activity[sizeof watchdog->activity];
    pthread_mutex_lock(&watchdog->lock);
    memcpy(activity, watchdog->activity, sizeof activity);
    pthread_mutex_unlock(&watchdog->lock);
    progress_line_show(activity);
}

static void check_for_failure(struct watchdog *watchdog, uint64_t *healthy_at)
{
    muster_error error;
    const muster_status status = watchdog->poll_failure(watchdog->context, &error);
    if (status == MUSTER_OK)
        *healthy_at = clock_now();
    else if (clock_now() - *healthy_at > POLL_GRACE_NS)
        watchdog_fail(watchdog, status, error.text);
}

/* Returns when the work has finished or failed. */
static void watch(struct watchdog *watchdog, const sigset_t *signals)
{
    unsigned progress = watchdog->progress;
    uint64_t since = clock_now();
    uint64_t healthy_at = since;
    while (!watchdog->finished && !watchdog->failed) {
        if (watchdog->poll_failure)
            check_for_failure(watchdog, &healthy_at);
        show_progress(watchdog);
        const int caught = sigtimedwait(signals, NULL, &(struct timespec){.tv_nsec = TICK_NS});
        if (caught == SIGINT || caught == SIGTERM || caught == SIGHUP) {
            /* mpirun answers the death of one rank with a signal to the others. */
            watchdog_wait_for_failure(watchdog, PEER_FAILURE_DELAY_NS);
            /* mpirun sends the same signal after any exit status but 0, which is no new failure. */
            if (watchdog->exit_status >= 0)
                _exit(watchdog->exit_status);
            watchdog_fail(watchdog, MUSTER_ABORTED,
                          caught == SIGINT    ? "interrupted by SIGINT"
                          : caught == SIGTERM ? "interrupted by SIGTERM"
                                              : "interrupted by SIGHUP");
        } else if (caught < 0 && launcher_is_gone(watchdog)) {
            watchdog_fail(watchdog, MUSTER_ABORTED, "the launcher is gone");
        } else if (progress != watchdog->progress) {
            progress = watchdog->progress;
            since = clock_now();
        } else if (clock_now() - since > watchdog->timeout_ns + STALL_MARGIN_NS) {
            muster_error stall;
            error_format(&stall, "stalled: no progress for %g s (see -T)",
                         (double)watchdog->timeout_ns / NS_PER_S);
            watchdog_fail(watchdog, MUSTER_TIMEOUT, stall.text);
        }
    }
}

static void exit_unfinished(int signal_number)
{
    (void)signal_number;
    _exit(EXIT_UNFINISHED);
}

/* After a failure the text, status and activity no longer change, so they need no lock. */
static _Noreturn void end_process(struct watchdog *watchdog)
{
    /* Even stderr can block. */
    sigset_t last_resort;
    sigemptyset(&last_resort);
    sigaddset(&last_resort, SIGALRM);
    signal(SIGALRM, exit_unfinished);
    pthread_sigmask(SIG_UNBLOCK, &last_resort, NULL);
    alarm(WATCHDOG_REPORT_SECONDS + LAST_RESORT_SECONDS);

    /* The message goes first, because telling a stuck bootstrap root can last until the alarm. */
    progress_line_stop();
    const int exit_status = watchdog->report(watchdog->context, watchdog->status,
                                             watchdog->error.text, watchdog->activity);
    alarm(LAST_RESORT_SECONDS);
    watchdog->interrupt(watchdog->context, watchdog->status, watchdog->error.text);

    /* The first pause also lets a bootstrap root in this process relay the failure. */
    const uint64_t deadline = clock_now() + KERNEL_GRACE_NS;
    do
        clock_sleep(50 * NS_PER_MS);
    while (watchdog->busy_gpus > 0 && clock_now() < deadline);
    _exit(exit_status);
}

int watchdog_run(struct watchdog *watchdog)
{
    /* Threads inherit the mask, so those of CUDA, NCCL and MPI never take these signals. */
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    /* A blocked signal arrives even if it is ignored, as SIGHUP is under nohup. */
    if (signal(SIGHUP, SIG_IGN) != SIG_IGN) {
        signal(SIGHUP, SIG_DFL);
        sigaddset(&signals, SIGHUP);
    }
    sigaddset(&signals, WAKE_SIGNAL);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    pthread_mutex_init(&watchdog->lock, NULL);
    watchdog->thread = pthread_self();
    watchdog->exit_status = -1;
    watchdog_set_activity(watchdog, "starting");

    pthread_t worker;
    muster_error error;
    if (thread_start_with_signals(&worker, run_work, watchdog, &error) != MUSTER_OK) {
        watchdog_fail(watchdog, MUSTER_SYSTEM, error.text);
        end_process(watchdog);
    }
    watch(watchdog, &signals);
    if (watchdog->failed)
        end_process(watchdog);
    pthread_join(worker, NULL);
    progress_line_stop();
    return watchdog->exit_status;
}
