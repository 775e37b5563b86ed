/*
 * Threads that the communicators of a process share. Tasks with the same key run in turn on one
 * thread, which starts with the first task and ends with the last. So a task must return soon.
 */
#ifndef MUSTER_COMMON_SHARED_THREAD_H
#define MUSTER_COMMON_SHARED_THREAD_H

#include "common/threads.h"

/* The keys from 0 on are those of the timestamp threads, by GPU. */
enum { SHARED_THREAD_MONITOR = -1, SHARED_THREAD_LISTENER = -2 };

/* Set the first three fields, and leave the others zero. */
struct shared_task {
    uint64_t (*run)(void *context); /* returns when it is next due */
    void *context;
    int descriptor; /* it also runs while this is readable; or -1 */

    struct shared_thread *thread;
    struct shared_task *next;
    uint64_t due;
    bool woken, running, halted;
};

/* The task is due at once. */
muster_status shared_task_start(struct shared_task *task, int key, muster_error *error);

/* Makes the task run soon. From any thread, and also after it has stopped. */
void shared_task_wake(struct shared_task *task);

/* The task does not run again. If it runs now, this waits for it until the deadline. */
void shared_task_halt(struct shared_task *task, uint64_t deadline);

/* Halts the task, however long that takes. Its memory may then be freed. */
void shared_task_stop(struct shared_task *task);

/* The next multiple of the period, so that periodic tasks share their thread's wake-ups. */
static inline uint64_t shared_task_next_period(uint64_t period_ns)
{
    return (clock_now() / period_ns + 1) * period_ns;
}

#endif
