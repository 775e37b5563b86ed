/*
 * The memory that a run takes. CUDA tells only what is free on a whole GPU, and Linux what a whole
 * process holds, so the ranks that share either get equal parts of the change.
 */
#include "perf/annotations/memory_report.h"

#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/sizes.h"

/* In the proportional set size, a page that several mappings share counts once among them. */
static muster_status read_resident(int64_t *bytes, muster_error *error)
{
    static const char key[] = "Pss:";
    FILE *file = fopen("/proc/self/smaps", "re");
    if (!file)
        return FAIL_ERRNO(error, "-M (--memory) cannot read /proc/self/smaps");
    *bytes = 0;
    for (char line[256]; fgets(line, sizeof line, file);)
        if (strncmp(line, key, strlen(key)) == 0)
            *bytes += strtoll(line + strlen(key), NULL, 10) * (int64_t)KIB;
    fclose(file);
    return MUSTER_OK;
}

/* Only a difference between two levels has a meaning. */
static muster_status read_level(struct rank *rank, int64_t *level)
{
    const struct job *job = rank->job;
    if (rank->info->device == MUSTER_HOST) {
        TRY(read_resident(level, &rank->error));
        *level /= job->local_ranks;
        return MUSTER_OK;
    }
    uint64_t available = 0;
    TRY(job->device->available(&available, &rank->error));
    *level = -(int64_t)available / rank->place.ranks_on_device;
    return MUSTER_OK;
}

muster_status memory_report_sample(struct rank *rank, int64_t *taken)
{
    if (!rank->job->options.memory)
        return MUSTER_OK;
    const int64_t before = rank->memory_level;
    TRY(rank_barrier(rank));
    TRY(read_level(rank, &rank->memory_level));
    *taken = rank->memory_level - before;
    rank->summary.memory.measured = true;
    return rank_all_max(rank, taken);
}
