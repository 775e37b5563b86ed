/*
 * A host's clock counts from its boot. The first rank of each host, its clock leader, measures the
 * offset from rank 0's clock, and tells it to rank 0 at every barrier.
 */
#include "perf/measure/clock_sync.h"

#include "common/clock.h"
#include "common/error.h"
#include "perf/rank.h"

/* Clocks drift apart by about 10 us in a second. */
#define MAX_OFFSET_AGE_NS (250 * NS_PER_MS)

void clock_sync_find_last(struct clock_arrival *all, const struct rank_place *places, int ranks)
{
    uint64_t last = all[0].instant;
    for (int rank = 1; rank < ranks; rank++) {
        const uint64_t instant = all[rank].instant - all[places[rank].clock_leader].offset_ns;
        if ((int64_t)(instant - last) > 0)
            last = instant;
    }
    for (int rank = 0; rank < ranks; rank++)
        all[rank].instant = last + all[places[rank].clock_leader].offset_ns;
}

muster_status clock_sync_barrier(struct rank *rank, uint64_t *last_arrival)
{
    const struct job *job = rank->job;
    if (rank->place.clock_leader == rank->index && rank->index != 0 &&
        clock_now() - rank->clock.measured_at > MAX_OFFSET_AGE_NS) {
        TRY(bootstrap_clock_offset(rank->bootstrap, &rank->clock.offset_ns, &rank->error));
        rank->clock.measured_at = clock_now();
    }
    struct clock_arrival mine = {clock_now(), rank->clock.offset_ns};
    TRY(rank_gather(rank, &mine, sizeof mine));
    if (rank->gathered)
        clock_sync_find_last(rank->gathered, job->rank_places, job->ranks);
    /* A scatter takes a round trip for every 16 KiB, so only the instants go back. */
    uint64_t *instants = rank->gathered;
    for (int other = 0; instants && other < job->ranks; other++)
        instants[other] = ((const struct clock_arrival *)rank->gathered)[other].instant;
    return rank_scatter(rank, instants, last_arrival, sizeof *last_arrival);
}
