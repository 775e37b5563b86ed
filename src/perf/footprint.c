/*
 * The GPU memory that a run takes. CUDA tells only what is free on a whole GPU, so ranks that share
 * one get equal parts of the change, and other programs' allocations count too.
 */
#include "perf/footprint.h"

#include <math.h>
#include <stdlib.h>

#include "common/error.h"
#include "common/sizes.h"
#include "perf/output.h"
#include "perf/seating.h"
#include "perf/waiting.h"

muster_status footprint_sample(struct rank *rank, enum stage stage)
{
    const struct job *job = rank->job;
    if (!job->options.memory)
        return MUSTER_OK;
    uint64_t available = 0;
    TRY(wait_barrier(rank));
    TRY(job->device->available(&available, &rank->error));
    const double mine = ((double)rank->footprint.available - (double)available) / MIB /
                        seating_sharers(job->seats, job->ranks, rank->seat);
    rank->footprint.available = available;

    void *gathered = NULL;
    TRY(wait_gather(rank, &mine, sizeof mine, &gathered));
    double *most = &rank->footprint.mebibytes[stage];
    for (int other = 0; other < job->ranks; other++)
        *most = fmax(*most, ((const double *)gathered)[other]);
    free(gathered);
    return MUSTER_OK;
}

void footprint_report(const struct rank *rank)
{
    const double *taken = rank->footprint.mebibytes;
    if (rank->job->options.memory)
        output_note(rank->job,
                    "GPU memory usage     : Initialization %.1f MB | User-Allocated %.1f MB | "
                    "Collective %.1f MB | Total  %.1f MB",
                    taken[STAGE_CONNECTED], taken[STAGE_ALLOCATED], taken[STAGE_FINISHED],
                    taken[STAGE_CONNECTED] + taken[STAGE_ALLOCATED] + taken[STAGE_FINISHED]);
}
