/*
 * The memory that a run takes. All that can be known is what is free on a whole GPU or host, so
 * ranks that share one get equal parts of the change, and other programs' allocations count too.
 */
#include "perf/footprint.h"

#include <stdlib.h>

#include "common/error.h"
#include "perf/seating.h"
#include "perf/waiting.h"

muster_status footprint_sample(struct rank *rank, int64_t *taken)
{
    const struct job *job = rank->job;
    if (!job->options.memory)
        return MUSTER_OK;
    uint64_t available = 0;
    TRY(wait_barrier(rank));
    TRY(job->device->available(&available, &rank->error));
    const int64_t mine = ((int64_t)rank->available_bytes - (int64_t)available) /
                         seating_sharers(job->seats, job->ranks, rank->seat);
    rank->available_bytes = available;

    void *gathered = NULL;
    TRY(wait_gather(rank, &mine, sizeof mine, &gathered));
    const int64_t *all = gathered;
    *taken = all[0];
    for (int other = 1; other < job->ranks; other++)
        *taken = all[other] > *taken ? all[other] : *taken;
    free(gathered);
    rank->summary.memory.measured = true;
    return MUSTER_OK;
}
