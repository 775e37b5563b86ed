/* Comparing the RDMA rails of hosts that have different numbers of ranks. */
#include <criterion/criterion.h>
#include <string.h>

#include "common/exec/plan.h"
#include "transport/net/nic/nic_health.h"

static struct nic_health host_with(uint32_t ranks, uint32_t rails, uint32_t ports, bool faulty)
{
    struct nic_health health = {
        .ranks = ranks, .rails = {.count = rails}, .ports = {.count = ports}};
    if (faulty)
        strcpy(health.faulty, "mlx5_1:1: the port is down");
    return health;
}

static bool is_degraded(struct nic_health one, struct nic_health other)
{
    return nic_health_find_fault((struct nic_health[]){one, other}, 2, &(muster_error){""});
}

Test(nic_health, a_port_that_is_down_counts_unless_its_host_has_too_few_ranks_to_miss_it)
{
    cr_assert(is_degraded(host_with(2, 1, 1, true), host_with(1, 2, 2, false)));
    cr_assert(is_degraded(host_with(1, 1, 1, true), host_with(2, 2, 2, false)));
    cr_assert_not(is_degraded(host_with(4, 4, 7, true), host_with(8, 8, 8, false)));
    cr_assert_not(is_degraded(host_with(1, 1, 1, false), host_with(2, 2, 2, false)));
}

Test(nic_health, the_last_host_of_the_largest_job_is_compared_with_the_first_better_rank)
{
    struct nic_health *healths = calloc(PLAN_MAX_RANKS, sizeof *healths);
    cr_assert(healths);
    for (int rank = 0; rank < PLAN_MAX_RANKS; rank++)
        healths[rank] = rank < 4 ? host_with(4, 4, 4, false) : host_with(8, 8, 8, false);
    muster_error note;
    cr_assert_not(nic_health_find_fault(healths, PLAN_MAX_RANKS, &note));
    healths[PLAN_MAX_RANKS - 1] = host_with(8, 7, 7, true);
    struct fact_list facts = {0};
    nic_health_record(healths, PLAN_MAX_RANKS, &facts);
    cr_assert(facts.count == 2 && facts.entries[1].fact.peer == 4);
    cr_assert(fact_entry_has_rank(&facts.entries[1], PLAN_MAX_RANKS - 1));
    fact_list_free(&facts);
    free(healths);
}
