/* Which links a cluster has, which are alike, and which run together. */
#include <criterion/criterion.h>
#include <stdlib.h>

#include "tests/tools/links/cluster.h"
#include "tests/topology/servers.h"
#include "tools/links/link_list.h"

TestSuite(links_schedule, .timeout = 60, .fini = cluster_free);

Test(links_schedule, every_pair_and_rail_runs_once_and_n_hosts_take_about_n_rounds)
{
    enum { GPUS = 8, ROUNDS_INSIDE = GPUS - 1 + GPUS };
    for (int hosts = 1; hosts <= 17; hosts++) {
        cluster_build(hosts, GPUS, -1);
        int counts[TIE_KINDS] = {0};
        for (const struct tie *tie = cluster.ties; tie < cluster.ties + cluster.tie_count; tie++) {
            counts[tie->kind]++;
            for (const struct tie *other = cluster.ties; other < tie; other++) {
                const int shared =
                    (tie->ranks[0] == other->ranks[0]) + (tie->ranks[0] == other->ranks[1]) +
                    (tie->ranks[1] == other->ranks[0]) + (tie->ranks[1] == other->ranks[1]);
                if (shared && tie->round == other->round)
                    cr_assert_fail("a rank has two ties in round %d", tie->round);
                if (tie->kind == TIE_PAIR && tie->round == other->round &&
                    tie->wave == other->wave && tie->ranks[0] / GPUS == other->ranks[0] / GPUS)
                    cr_assert_fail("a host opens two pairs at once");
                if (shared > 1 && tie->kind == other->kind)
                    cr_assert_fail("ranks %d and %d meet twice", tie->ranks[0], tie->ranks[1]);
            }
        }
        cr_assert_eq(counts[TIE_PAIR], hosts * GPUS * (GPUS - 1) / 2);
        cr_assert_eq(counts[TIE_HOST], hosts * GPUS);
        cr_assert_eq(counts[TIE_RAIL], GPUS * hosts * (hosts - 1) / 2);
        cr_assert_leq(cluster.rounds, ROUNDS_INSIDE + hosts, "%d hosts", hosts);
    }
}

static struct prospect prospect_of(const struct topology *topology, int gpu, int peer,
                                   enum reach reach)
{
    struct device_info ends[2] = {{.name = "GPU"}, {.name = "GPU"}};
    memcpy(ends[0].bus_id, topology->devices[topology->gpus[gpu].device].bus, 10);
    memcpy(ends[1].bus_id, topology->devices[topology->gpus[peer].device].bus, 10);
    return ties_peer_prospect(topology, &ends[0], &ends[1], reach, false);
}

Test(links_schedule, a_gpu_that_lost_its_nvlinks_is_still_held_to_the_others)
{
    struct topology *topology = server_load("h100");
    topology->gpus[3].switch_links = 0;
    const struct prospect sound = prospect_of(topology, 0, 1, REACH_NVLINK);
    const struct prospect lost = prospect_of(topology, 0, 3, REACH_PCIE);
    cr_assert(lost.likeness == sound.likeness && lost.medium == MEDIUM_NVLINK);
    free(topology);
}

Test(links_schedule, pairs_with_a_bridge_are_no_measure_for_those_without)
{
    struct topology *topology = server_load("bridged_pairs");
    const struct prospect bridged = prospect_of(topology, 0, 1, REACH_NVLINK);
    cr_assert_eq(prospect_of(topology, 2, 3, REACH_NVLINK).likeness, bridged.likeness);
    cr_assert_neq(prospect_of(topology, 1, 2, REACH_PCIE).likeness, bridged.likeness);
    free(topology);
}
