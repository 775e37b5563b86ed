/* A blocking job on a thread of its own. */
#include "engine/task.h"

#include <errno.h>
#include <signal.h>

#include "common/error.h"

static void *run_job(void *argument)
{
    struct task *task = argument;
    task->status = task->job(task->context, &task->error);
    return NULL;
}

muster_status task_begin(struct task *task, task_job *job, void *context, muster_error *error)
{
    task->job = job;
    task->context = context;

    /* Signals belong to the program's own threads. */
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const int result = pthread_create(&task->thread, NULL, run_job, task);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = result;
    task->running = result == 0;
    return task->running ? MUSTER_OK : FAIL_ERRNO(error, "cannot start a thread");
}

muster_status task_end(struct task *task, muster_error *error)
{
    pthread_join(task->thread, NULL);
    task->running = false;
    return task->status == MUSTER_OK ? MUSTER_OK
                                     : FAIL(error, task->status, "%s", task->error.text);
}
