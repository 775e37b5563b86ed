/* Threads for jobs that block. They are started as they are needed, up to a limit. */
#ifndef MUSTER_TRANSPORT_NET_CONNECT_THREAD_POOL_H
#define MUSTER_TRANSPORT_NET_CONNECT_THREAD_POOL_H

#include <pthread.h>
#include <stdbool.h>
#include <sys/queue.h>

#include "muster.h"

enum { THREAD_POOL_MAX_THREADS = 16 };

/* The start of the caller's own structure. */
struct thread_pool_job {
    STAILQ_ENTRY(thread_pool_job) link;
};

typedef void thread_pool_function(void *context, struct thread_pool_job *job);

struct thread_pool {
    thread_pool_function *work;
    void *context;
    pthread_mutex_t lock;
    pthread_cond_t has_jobs;
    STAILQ_HEAD(, thread_pool_job) jobs;
    int unfinished;
    bool stopping;
    int thread_count, max_threads;
    pthread_t threads[THREAD_POOL_MAX_THREADS];
};

void thread_pool_init(struct thread_pool *pool, int max_threads, thread_pool_function *work,
                      void *context);

/* From any thread. It fails, and leaves the job with the caller, if it can have no thread. */
muster_status thread_pool_submit(struct thread_pool *pool, struct thread_pool_job *job,
                                 muster_error *error);

/* Returns when every job has been run. */
void thread_pool_destroy(struct thread_pool *pool);

#endif
