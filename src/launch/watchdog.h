/*
 * Ending a run that fails, stalls or is interrupted.
 *
 * The main thread does no work, so that it can end the process whatever the others are stuck in: a
 * driver, NCCL, MPI or a full pipe. A failed run is never torn down, because freeing memory and
 * destroying communicators can wait for the very rank that has died. The watchdog says what is
 * known, has the kernels ended, and exits; the system takes everything back.
 */
#ifndef MUSTER_LAUNCH_WATCHDOG_H
#define MUSTER_LAUNCH_WATCHDOG_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/clock.h"
#include "muster.h"

/* The most that `report` may spend waiting for other ranks. */
enum { WATCHDOG_REPORT_SECONDS = 4 };

struct watchdog {
    /* Read in timed loops, so it keeps away from the fields that are written during a run. */
    _Alignas(128) atomic_bool failed;
    _Alignas(128) atomic_uint progress;
    atomic_int busy_gpus; /* ranks that may still have a kernel running */
    atomic_bool finished;
    _Atomic uint64_t timeout_ns;
    atomic_int exit_status; /* -1 until the work has printed everything */

    pthread_mutex_t lock; /* guards the rest of this group */
    char activity[160];
    muster_status status;
    muster_error error;

    bool has_launcher; /* a launcher holds the other end of the standard output */
    void (*work)(void *context);
    /* Optional. On the watchdog's thread: looks for a failure that the work cannot see. */
    muster_status (*poll_failure)(void *context, muster_error *error);
    /* On the watchdog's thread: prints and saves the cause, and returns the exit status. */
    int (*report)(void *context, muster_status status, const char *text, const char *activity);
    /* Tells the other ranks and aborts the engine, on the watchdog's thread. */
    void (*interrupt)(void *context, muster_status status, const char *text);
    void *context;
    pthread_t thread;
};

/* Runs `work` on a new thread. Returns its exit status, unless the run failed. */
int watchdog_run(struct watchdog *watchdog);

/* From any thread. The first failure stands. Fits bootstrap_failure_callback. */
void watchdog_fail(void *watchdog, muster_status status, const char *text);

/* Waits briefly for the report of a lost rank, which explains more than its symptoms do. */
void watchdog_wait_for_failure(struct watchdog *watchdog, uint64_t ns);

/* The usual wait; and a longer wait after a refused join, which the bootstrap root reports late. */
#define PEER_FAILURE_DELAY_NS (150 * NS_PER_MS)
#define JOIN_FAILURE_DELAY_NS (2 * NS_PER_S)

/* Says what the process is doing, to follow the word "while". Counts as progress. */
void watchdog_set_activity(struct watchdog *watchdog, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

static inline void watchdog_progress(struct watchdog *watchdog)
{
    atomic_fetch_add_explicit(&watchdog->progress, 1, memory_order_relaxed);
}

static inline bool watchdog_failed(const struct watchdog *watchdog)
{
    return atomic_load_explicit(&watchdog->failed, memory_order_relaxed);
}

#endif
