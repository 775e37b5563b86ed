/* Threads for jobs that block. */
#include "transport/net/connect/thread_pool.h"

#include "common/threads.h"

void thread_pool_init(struct thread_pool *pool, int max_threads, thread_pool_function *work,
                      void *context)
{
    *pool = (struct thread_pool){.work = work, .context = context, .max_threads = max_threads};
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->has_jobs, NULL);
    STAILQ_INIT(&pool->jobs);
}

static void *run_jobs(void *argument)
{
    struct thread_pool *pool = argument;
    pthread_mutex_lock(&pool->lock);
    while (!pool->stopping || !STAILQ_EMPTY(&pool->jobs)) {
        struct thread_pool_job *job = STAILQ_FIRST(&pool->jobs);
        if (!job) {
            pthread_cond_wait(&pool->has_jobs, &pool->lock);
            continue;
        }
        STAILQ_REMOVE_HEAD(&pool->jobs, link);
        pthread_mutex_unlock(&pool->lock);
        pool->work(pool->context, job);
        pthread_mutex_lock(&pool->lock);
        pool->unfinished--;
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

muster_status thread_pool_submit(struct thread_pool *pool, struct thread_pool_job *job,
                                 muster_error *error)
{
    muster_status status = MUSTER_OK;
    pthread_mutex_lock(&pool->lock);
    if (pool->unfinished >= pool->thread_count && pool->thread_count < pool->max_threads) {
        status = thread_start(&pool->threads[pool->thread_count], run_jobs, pool, error);
        pool->thread_count += status == MUSTER_OK;
    }
    if (pool->thread_count > 0) {
        status = MUSTER_OK;
        STAILQ_INSERT_TAIL(&pool->jobs, job, link);
        pool->unfinished++;
        pthread_cond_signal(&pool->has_jobs);
    }
    pthread_mutex_unlock(&pool->lock);
    return status;
}

void thread_pool_destroy(struct thread_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->has_jobs);
    pthread_mutex_unlock(&pool->lock);
    for (int i = 0; i < pool->thread_count; i++)
        pthread_join(pool->threads[i], NULL);
    pthread_cond_destroy(&pool->has_jobs);
    pthread_mutex_destroy(&pool->lock);
}
