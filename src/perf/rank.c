/* How a rank waits. No wait needs a deadline of its own: the watchdog ends a stall. */
#include "perf/rank.h"

#include <sched.h>
#include <stdlib.h>

#include "common/error.h"

enum { POLLS_PER_CHECK = 1024 };

muster_status rank_barrier(struct rank *rank)
{
    TRY(bootstrap_barrier(rank->bootstrap, &rank->error));
    watchdog_progress(&rank->job->watchdog);
    return MUSTER_OK;
}

muster_status rank_gather(struct rank *rank, const void *mine, size_t bytes)
{
    free(rank->gathered);
    rank->gathered = rank->index == 0 ? calloc((size_t)rank->job->ranks, bytes) : NULL;
    if (rank->index == 0 && !rank->gathered)
        return FAIL_MEMORY(&rank->error, "out of host memory");
    TRY(bootstrap_all_gather(rank->bootstrap, mine, bytes, rank->gathered, &rank->error));
    watchdog_progress(&rank->job->watchdog);
    return MUSTER_OK;
}

muster_status rank_broadcast(struct rank *rank, void *data, size_t bytes)
{
    TRY(bootstrap_broadcast(rank->bootstrap, 0, data, bytes, &rank->error));
    watchdog_progress(&rank->job->watchdog);
    return MUSTER_OK;
}

muster_status rank_scatter(struct rank *rank, const void *all, void *mine, size_t bytes)
{
    TRY(bootstrap_scatter(rank->bootstrap, all, mine, bytes, &rank->error));
    watchdog_progress(&rank->job->watchdog);
    return MUSTER_OK;
}

muster_status rank_all_reduce(struct rank *rank, void *value, size_t bytes, rank_fold *fold)
{
    TRY(rank_gather(rank, value, bytes));
    for (int other = 1; rank->gathered && other < rank->job->ranks; other++)
        fold(rank->job, value, (const char *)rank->gathered + (size_t)other * bytes);
    return rank_broadcast(rank, value, bytes);
}

muster_status rank_all_max(struct rank *rank, int64_t *value)
{
    TRY(bootstrap_max(rank->bootstrap, value, &rank->error));
    watchdog_progress(&rank->job->watchdog);
    return MUSTER_OK;
}

static muster_status find_failure(struct rank *rank)
{
    const struct job *job = rank->job;
    if (watchdog_failed(&job->watchdog))
        return FAIL(&rank->error, MUSTER_ABORTED, "the run has failed");
    return job->backend->status ? job->backend->status(rank->session) : MUSTER_OK;
}

muster_status rank_wait_idle(struct rank *rank)
{
    const struct job *job = rank->job;
    for (unsigned polls = 1;; polls++) {
        bool idle = false;
        TRY(job->device->stream_query(rank->stream, &idle, &rank->error));
        if (idle)
            return MUSTER_OK;
        if (polls % POLLS_PER_CHECK == 0)
            TRY(find_failure(rank));
        if (job->cpus.no_proxy_core)
            sched_yield();
    }
}

muster_status rank_check_health(struct rank *rank)
{
    TRY(find_failure(rank));
    watchdog_progress(&rank->job->watchdog);
    return MUSTER_OK;
}

muster_status rank_synchronize(struct rank *rank)
{
    TRY(rank_wait_idle(rank));
    return rank_check_health(rank);
}
