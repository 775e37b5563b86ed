/*
 * The thread that makes progress for all proxies of a process on one device. It starts with the
 * first proxy and ends with the last, and it sleeps while all of them are idle.
 */
#ifndef MUSTER_TRANSPORT_PROXY_PROXY_THREAD_H
#define MUSTER_TRANSPORT_PROXY_PROXY_THREAD_H

#include <stdatomic.h>

#include "common/device/device.h"

enum proxy_progress {
    PROXY_MOVED = 1,   /* anything, including the network's own probes */
    PROXY_CARRIED = 2, /* slots or credits */
    PROXY_FLUSHED = 4,
    PROXY_FAILED = 8
};

/* Set the first three fields, and leave the others zero. */
struct proxy_task {
    unsigned (*progress)(void *context, bool scan_all); /* returns bits of proxy_progress */
    void *context;
    int descriptor; /* as from network_descriptor */

    struct proxy_thread *thread;
    atomic_bool rank_active; /* the rank has called its proxy since the thread last looked */

    /* The thread's. */
    struct proxy_task *next;
    uint64_t busy_at, due_at;
    int poll_index; /* of the descriptor while the thread sleeps; or 0 */
    bool watched;
};

/* For the current device. A rank in host memory makes its own progress while it is active. */
muster_status proxy_task_start(struct proxy_task *task, const struct device_ops *device,
                               muster_error *error);

/* Tells the thread that the rank is active. It makes a system call only to end a sleep. */
void proxy_task_wake(struct proxy_task *task);

/* Afterwards the thread does not touch the task. It does nothing to a task that never started. */
void proxy_task_stop(struct proxy_task *task);

#endif
