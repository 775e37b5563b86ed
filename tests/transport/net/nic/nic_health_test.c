/* Comparing the RDMA rails of hosts that have different numbers of ranks. */
#include <criterion/criterion.h>
#include <string.h>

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
