/* The library's own threads, and their timed waits. */
#include "common/threads.h"

#include <errno.h>
#include <signal.h>

#include "common/error.h"

muster_status thread_start(pthread_t *thread, void *(*run)(void *), void *argument,
                           muster_error *error)
{
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    const int cause = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    errno = cause;
    return cause == 0 ? MUSTER_OK : FAIL_ERRNO(error, "cannot start a thread");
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
