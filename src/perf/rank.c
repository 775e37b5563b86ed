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

static muster_status gather(struct rank *rank, const void *mine, size_t bytes, bool wanted,
                            void **all)
{
    void *records = wanted ? calloc((size_t)rank->job->ranks, bytes) : NULL;
    if (wanted && !records)
        return FAIL_MEMORY(&rank->error, "out of host memory");
    const muster_status status =
        bootstrap_all_gather(rank->bootstrap, mine, bytes, records, &rank->error);
    if (status != MUSTER_OK) {
        free(records);
        return status;
    }
    watchdog_progress(&rank->job->watchdog);
    *all = records;
    return MUSTER_OK;
}

muster_status rank_all_gather(struct rank *rank, const void *mine, size_t bytes, void **all)
{
    return gather(rank, mine, bytes, true, all);
}

muster_status rank_gather(struct rank *rank, const void *mine, size_t bytes, void **all)
{
    return gather(rank, mine, bytes, rank->index == 0, all);
}

muster_status rank_all_max(struct rank *rank, int64_t *value)
{
    void *gathered = NULL;
    TRY(rank_all_gather(rank, value, sizeof *value, &gathered));
    const int64_t *all = gathered;
    for (int other = 0; other < rank->job->ranks; other++)
        *value = all[other] > *value ? all[other] : *value;
    free(gathered);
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
