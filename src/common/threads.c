/* The library's own threads, and their timed waits. */
#include "common/threads.h"

#include <errno.h>
#include <signal.h>

#include "common/error.h"
#include "common/sizes.h"

/* The usual `ulimit -s`. A lower limit would overflow, and a higher one waste address space. */
#define STACK_BYTES (8 * MIB)

muster_status thread_start_with_signals(pthread_t *thread, void *(*run)(void *), void *argument,
                                        muster_error *error)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    errno = pthread_create(thread, &attributes, run, argument);
    const muster_status status = errno ? FAIL_ERRNO(error, "cannot start a thread") : MUSTER_OK;
    if (error && errno == EAGAIN)
        error_format(error, "%s%s", error->text, error_thread_limits().text);
    pthread_attr_destroy(&attributes);
    return status;
}

muster_status thread_start(pthread_t *thread, void *(*run)(void *), void *argument,
                           muster_error *error)
{
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    const muster_status status = thread_start_with_signals(thread, run, argument, error);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return status;
}

void condition_open(pthread_cond_t *condition)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

bool condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t deadline)
{
    const struct timespec time = {(time_t)(deadline / NS_PER_S), (long)(deadline % NS_PER_S)};
    return pthread_cond_timedwait(condition, lock, &time) != ETIMEDOUT;
}
