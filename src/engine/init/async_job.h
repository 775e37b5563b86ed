/* A blocking job on a thread of its own: what lies between a begin and its end. */
#ifndef MUSTER_ENGINE_INIT_ASYNC_JOB_H
#define MUSTER_ENGINE_INIT_ASYNC_JOB_H

#include <pthread.h>
#include <stdbool.h>

#include "muster.h"

typedef muster_status async_job_fn(void *context, muster_error *error);

struct async_job {
    bool running;
    pthread_t thread;
    async_job_fn *function;
    void *context;
    muster_status status;
    muster_error error;
};

muster_status async_job_begin(struct async_job *job, async_job_fn *function, void *context,
                              muster_error *error);

/* Returns what the job returned. */
muster_status async_job_end(struct async_job *job, muster_error *error);

#endif
