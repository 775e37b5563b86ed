/* A blocking job on a thread of its own. */
#include "engine/init/async_job.h"

#include "common/error.h"
#include "common/threads.h"

static void *run_job(void *argument)
{
    struct async_job *job = argument;
    job->status = job->function(job->context, &job->error);
    return NULL;
}

muster_status async_job_begin(struct async_job *job, async_job_fn *function, void *context,
                              muster_error *error)
{
    job->function = function;
    job->context = context;
    const muster_status status = thread_start(&job->thread, run_job, job, error);
    job->running = status == MUSTER_OK;
    return status;
}

muster_status async_job_end(struct async_job *job, muster_error *error)
{
    pthread_join(job->thread, NULL);
    job->running = false;
    return job->status == MUSTER_OK ? MUSTER_OK : FAIL(error, job->status, "%s", job->error.text);
}
