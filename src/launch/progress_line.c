/* The progress line. It is drawn with carriage returns and spaces, which every terminal knows. */
#include "launch/progress_line.h"

#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/sizes.h"

#define QUIET_NS NS_PER_S

enum { MAX_COLUMNS = 160, DEFAULT_COLUMNS = 80 };

static struct {
    _Atomic uint64_t done;
    _Atomic uint64_t total;

    pthread_mutex_t lock; /* guards the rest; never held while other output is written */
    bool enabled;
    bool stdout_is_elsewhere; /* nothing on stdout can reach the terminal */
    int writers;              /* between a pause and a resume */
    int drawn;                /* columns */
    uint64_t start;
    uint64_t quiet_since;
} progress = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* A pipe may lead to the terminal too, through tee. */
static bool stdout_goes_elsewhere(void)
{
    struct stat output;
    return fstat(STDOUT_FILENO, &output) == 0 &&
           (S_ISREG(output.st_mode) || (S_ISCHR(output.st_mode) && !isatty(STDOUT_FILENO)));
}

void progress_line_start(void)
{
    pthread_mutex_lock(&progress.lock);
    progress.enabled = isatty(STDERR_FILENO);
    progress.stdout_is_elsewhere = stdout_goes_elsewhere();
    progress.start = progress.quiet_since = clock_now();
    pthread_mutex_unlock(&progress.lock);
}

void progress_line_set_rows(uint64_t done, uint64_t total)
{
    progress.done = done;
    progress.total = total;
}

/* Covers what was there, and leaves the cursor at the start. */
static void draw(const char *text, int length)
{
    char line[MAX_COLUMNS + 3];
    const int size = snprintf(line, sizeof line, "\r%-*.*s\r", progress.drawn, length, text);
    if (write(STDERR_FILENO, line, (size_t)size) == size || length > progress.drawn)
        progress.drawn = length;
}

static void erase(void)
{
    if (progress.drawn > 0)
        draw("", 0);
}

/* Not in a background job, whose terminal is in other use, and not while Ctrl-S holds it. */
static bool terminal_is_ours(void)
{
    const pid_t foreground = tcgetpgrp(STDERR_FILENO);
    struct pollfd terminal = {.fd = STDERR_FILENO, .events = POLLOUT};
    return (foreground <= 0 || foreground == getpgrp()) && poll(&terminal, 1, 0) == 1 &&
           terminal.revents == POLLOUT;
}

/* A line that wrapped could not be erased, and some terminals wrap at the last column. */
static int usable_columns(void)
{
    struct winsize size = {0};
    (void)ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
    return (int)size_min(size.ws_col ? size.ws_col : DEFAULT_COLUMNS, MAX_COLUMNS) - 1;
}

static void draw_activity(const char *activity)
{
    const uint64_t seconds = (clock_now() - progress.start) / NS_PER_S;
    const uint64_t done = progress.done;
    const uint64_t total = progress.total;
    char rows[64] = "";
    if (total > 0)
        snprintf(rows, sizeof rows, ", row %" PRIu64 " of %" PRIu64, size_min(done + 1, total),
                 total);
    else if (done > 0)
        snprintf(rows, sizeof rows, ", row %" PRIu64, done + 1);

    char text[MAX_COLUMNS];
    const int length = snprintf(text, sizeof text, "[%" PRIu64 ":%02" PRIu64 "%s] %s", seconds / 60,
                                seconds % 60, rows, activity);
    const int columns = usable_columns();
    if (progress.drawn > columns)
        progress.drawn = columns;
    draw(text, length < columns ? length : columns);
}

void progress_line_show(const char *activity)
{
    if (pthread_mutex_trylock(&progress.lock) != 0)
        return;
    if (progress.enabled && progress.writers == 0 &&
        clock_now() - progress.quiet_since >= QUIET_NS && terminal_is_ours())
        draw_activity(activity);
    pthread_mutex_unlock(&progress.lock);
}

void progress_line_stop(void)
{
    pthread_mutex_lock(&progress.lock);
    erase();
    progress.enabled = false;
    pthread_mutex_unlock(&progress.lock);
}

static void count_writer(int descriptor, int change)
{
    pthread_mutex_lock(&progress.lock);
    progress.writers += change;
    if (descriptor == STDERR_FILENO || !progress.stdout_is_elsewhere) {
        erase();
        progress.quiet_since = clock_now();
    }
    pthread_mutex_unlock(&progress.lock);
}

void progress_line_pause(int descriptor)
{
    count_writer(descriptor, 1);
}

void progress_line_resume(int descriptor)
{
    count_writer(descriptor, -1);
}
