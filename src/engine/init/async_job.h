/* A blocking job on a thread of its own: what lies between a begin and its end. */
#ifndef MUSTER_ENGINE_INIT_ASYNC_JOB_H
#define MUSTER_ENGINE_INIT_ASYNC_JOB_H

#include <pthread.h>
#include <stdbool.h>

#include "muster.h"

typedef muster_status task_job(void *context, muster_error *error);

struct task {
    bool running;
    pthread_t thread;
    task_job *job;
    void *context;
    muster_status status;
    muster_error error;
};

muster_status task_begin(struct task *task, task_job *job, void *context, muster_error *error);

/* Returns what the job returned. */
muster_status task_end(struct task *task, muster_error *error);

#endif
