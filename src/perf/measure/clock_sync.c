/*
 * A host's clock counts from its boot. The first rank of each host, its clock leader, measures the
 * offset from rank 0's clock, and tells it to all at every barrier.
 */
#include "perf/measure/clock_sync.h"

#include "common/clock.h"
#include "common/error.h"
#include "perf/rank.h"

/* Clocks drift apart by about 10 us in a second. */
#define MAX_OFFSET_AGE_NS (250 * NS_PER_MS)

struct arrival {
    uint64_t instant;
    uint64_t offset_ns;
};

void clock_sync_choose_leaders(struct job *job)
{
    for (int rank = 0; rank < job->ranks; rank++)
        while (job->rank_infos[job->clock_leaders[rank]].net_namespace !=
               job->rank_infos[rank].net_namespace)
            job->clock_leaders[rank]++;
}

muster_status clock_sync_barrier(struct rank *rank, uint64_t *last_arrival)
{
    const struct job *job = rank->job;
    const int leader = job->clock_leaders[rank->index];
    if (leader == rank->index && leader != 0 &&
        clock_now() - rank->clock.measured_at > MAX_OFFSET_AGE_NS) {
        TRY(bootstrap_clock_offset(rank->bootstrap, &rank->clock.offset_ns, &rank->error));
        rank->clock.measured_at = clock_now();
    }
    const struct arrival mine = {clock_now(), rank->clock.offset_ns};
    TRY(rank_all_gather(rank, &mine, sizeof mine));
    const struct arrival *all = rank->gathered;
    *last_arrival = mine.instant;
    for (int other = 0; other < job->ranks; other++) {
        const uint64_t instant =
            all[other].instant - all[job->clock_leaders[other]].offset_ns + all[leader].offset_ns;
        if ((int64_t)(instant - *last_arrival) > 0)
            *last_arrival = instant;
    }
    return MUSTER_OK;
}
