/* The library's own threads, and their timed waits. */
#ifndef MUSTER_COMMON_THREADS_H
#define MUSTER_COMMON_THREADS_H

#include <pthread.h>
#include <stdbool.h>

#include "common/clock.h"
#include "muster.h"

/* Starts a thread with every signal blocked, so that the program's handlers never run on it. */
muster_status thread_start(pthread_t *thread, void *(*run)(void *), void *argument,
                           muster_error *error);

/* The same, but with the caller's signal mask, for a program's own threads. */
muster_status thread_start_with_signals(pthread_t *thread, void *(*run)(void *), void *argument,
                                        muster_error *error);

/* A condition whose deadlines are instants of clock_now(). */
void condition_open(pthread_cond_t *condition);

/* Call it with the lock held. False once the deadline has passed. */
bool condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t deadline);

#endif
