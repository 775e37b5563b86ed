/* Which links a cluster has, which are alike, and which run together. */
#include <criterion/criterion.h>
#include <stdlib.h>

#include "tests/tools/links/fake_cluster.h"
#include "tests/topology/servers.h"
#include "tools/links/link_list.h"

TestSuite(links_schedule, .timeout = 60, .fini = cluster_free);

Test(links_schedule, every_pair_and_rail_runs_once_and_n_hosts_take_about_n_rounds)
{
    enum { GPUS = 8, ROUNDS_INSIDE = GPUS - 1 + GPUS };
    for (int hosts = 1; hosts <= 17; hosts++) {
        cluster_build(hosts, GPUS, -1);
        int counts[LINK_KINDS] = {0};
        for (const struct graph_link *link = cluster_graph.links;
             link < cluster_graph.links + cluster_graph.link_count; link++) {
            counts[link->kind]++;
            for (const struct graph_link *other = cluster_graph.links; other < link; other++) {
                const int shared =
                    (link->ranks[0] == other->ranks[0]) + (link->ranks[0] == other->ranks[1]) +
                    (link->ranks[1] == other->ranks[0]) + (link->ranks[1] == other->ranks[1]);
                if (shared && link->round == other->round)
                    cr_assert_fail("a rank has two links in round %d", link->round);
                if (link->kind == LINK_GPU_PAIR && link->round == other->round &&
                    link->open_turn == other->open_turn &&
                    link->ranks[0] / GPUS == other->ranks[0] / GPUS)
                    cr_assert_fail("a host opens two pairs at once");
                if (shared > 1 && link->kind == other->kind)
                    cr_assert_fail("ranks %d and %d meet twice", link->ranks[0], link->ranks[1]);
            }
        }
        cr_assert_eq(counts[LINK_GPU_PAIR], hosts * GPUS * (GPUS - 1) / 2);
        cr_assert_eq(counts[LINK_HOST_MEMORY], hosts * GPUS);
        cr_assert_eq(counts[LINK_RAIL], GPUS * hosts * (hosts - 1) / 2);
        cr_assert_leq(cluster_graph.rounds, ROUNDS_INSIDE + hosts, "%d hosts", hosts);
    }
}

/* Each host has one rank and no NIC. With pairs, host 2n has the partner 2n + 1. */
static muster_status add_rails_of(int hosts, bool has_pairs, muster_error *error)
{
    struct link_graph graph = {.host_count = hosts,
                               .rank_count = hosts,
                               .hosts = calloc(hosts, sizeof *graph.hosts),
                               .ranks = calloc(hosts, sizeof *graph.ranks),
                               .has_pairs = has_pairs};
    struct nic_list *lists = calloc(hosts, sizeof *lists);
    struct rail_end *ends = calloc(hosts, sizeof *ends);
    cr_assert(graph.hosts && graph.ranks && lists && ends);
    for (int host = 0; host < hosts; host++) {
        graph.ranks[host].host = host;
        graph.hosts[host].partner = host ^ 1;
    }
    const muster_status status = link_list_add_rails(&graph, lists, ends, error);
    link_graph_free(&graph);
    free(lists);
    free(ends);
    return status;
}

Test(links_schedule, rails_between_all_pairs_are_refused_above_1024_hosts)
{
    muster_error error;
    cr_assert_eq(add_rails_of(1025, false, &error), MUSTER_INVALID);
    cr_assert(strstr(error.text, "at most 1024 hosts, not 1025; use --pairs"), "%s", error.text);
    cr_assert_eq(add_rails_of(1026, true, &error), MUSTER_OK, "%s", error.text);
}

Test(links_schedule, a_distant_nic_is_measured_from_host_memory_and_compared_only_with_its_like)
{
    cluster_distant_nics = 1U << 1;
    cluster_build(2, 2, -1);
    const struct graph_link *distant = &cluster_graph.links[cluster_graph.link_count - 1];
    const struct graph_link *near = distant - 1;
    cr_assert(near->kind == LINK_RAIL && near->gpu_direct[0] && near->gpu_direct[1]);
    cr_assert(!distant->gpu_direct[0] && distant->gpu_direct[1]);
    cr_assert_neq(distant->speed_class, near->speed_class);
    cr_assert(strstr(cluster_graph.notes[0].text, "host memory: 1, such as node0 ib1"));
}

static struct link_traits traits_of(const struct topology *topology, int gpu, int peer,
                                    enum p2p_type p2p_type)
{
    struct device_info ends[2] = {{.name = "GPU"}, {.name = "GPU"}};
    memcpy(ends[0].bus_id, topology->devices[topology->gpus[gpu].device].bus, 10);
    memcpy(ends[1].bus_id, topology->devices[topology->gpus[peer].device].bus, 10);
    return link_list_peer_traits(topology, &ends[0], &ends[1], p2p_type, false);
}

Test(links_schedule, a_gpu_that_lost_its_nvlinks_is_still_held_to_the_others)
{
    struct topology *topology = server_load("h100");
    topology->gpus[3].switch_links = 0;
    const struct link_traits sound = traits_of(topology, 0, 1, P2P_TYPE_NVLINK);
    const struct link_traits lost = traits_of(topology, 0, 3, P2P_TYPE_PCIE);
    cr_assert(lost.speed_class == sound.speed_class && lost.medium == MEDIUM_NVLINK);
    free(topology);
}

Test(links_schedule, pairs_with_a_bridge_are_no_measure_for_those_without)
{
    struct topology *topology = server_load("bridged_pairs");
    const struct link_traits bridged = traits_of(topology, 0, 1, P2P_TYPE_NVLINK);
    cr_assert_eq(traits_of(topology, 2, 3, P2P_TYPE_NVLINK).speed_class, bridged.speed_class);
    cr_assert_neq(traits_of(topology, 1, 2, P2P_TYPE_PCIE).speed_class, bridged.speed_class);
    free(topology);
}
