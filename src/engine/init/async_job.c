/* A blocking job on a thread of its own. */
#include "engine/init/async_job.h"

#include "common/error.h"
#include "common/threads.h"

static void *run_job(void *argument)
{
    struct async_job *task = argument;
    task->status = task->job(task->context, &task->error);
    return NULL;
}

muster_status async_job_begin(struct async_job *task, async_job_fn *job, void *context,
                              muster_error *error)
{
    task->job = job;
    task->context = context;
    const muster_status status = thread_start(&task->thread, run_job, task, error);
    task->running = status == MUSTER_OK;
    return status;
}

muster_status async_job_end(struct async_job *task, muster_error *error)
{
    pthread_join(task->thread, NULL);
    task->running = false;
    return task->status == MUSTER_OK ? MUSTER_OK
                                     : FAIL(error, task->status, "%s", task->error.text);
}
