/* One instant on hosts whose clocks are far apart. */
#include <criterion/criterion.h>

#include "perf/measure/clock_sync.h"
#include "perf/run/rank_places.h"

#define AHEAD_NS (UINT64_C(1) << 60)
#define BEHIND_NS (-UINT64_C(500))

Test(perf_clocks, the_last_arrival_is_given_in_each_ranks_own_clock)
{
    /* Rank 3 is the last, at 1040 by the clock of rank 0. Only the leaders know an offset. */
    const struct rank_place places[] = {
        {.clock_leader = 0}, {.clock_leader = 1}, {.clock_leader = 2}, {.clock_leader = 2}, {0}};
    struct clock_arrival all[] = {
        {1000, 0}, {1020 + AHEAD_NS, AHEAD_NS}, {510, BEHIND_NS}, {540, 0}, {1030, 0}};
    clock_sync_find_last(all, places, 5);
    cr_assert(all[0].instant == 1040 && all[4].instant == 1040);
    cr_assert(all[1].instant == 1040 + AHEAD_NS && all[2].instant == 540 && all[3].instant == 540);
}
