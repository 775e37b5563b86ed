#include "tests/tools/links/fake_cluster.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/rng.h"
#include "tools/judge/thresholds/link_thresholds.h"
#include "tools/links/link_list.h"
#include "tools/links/schedule.h"

enum { MAX_RANKS = 256, MAX_GPUS = 8, MAX_RETRIES = 100 };

int cluster_stray_nic = -1;
uint32_t cluster_distant_nics;
struct link_graph cluster_graph;
struct link_judgement cluster_judgement;
bool cluster_uses_tcp;
const char *cluster_domains;
struct link_limits cluster_limits;

static struct nic_list list_of(int host, int gpu, int missing)
{
    struct nic_list list = {.host = host + 1, .net_namespace = host + 1};
    if (host * cluster_graph.hosts[0].ranks + gpu == missing)
        gpu ^= 1;
    for (int rail = 0; rail < cluster_graph.hosts[0].ranks; rail++) {
        if (host * cluster_graph.hosts[0].ranks + rail == missing)
            continue;
        struct nic *nic = &list.nics[list.count];
        snprintf(nic->name, sizeof nic->name, "ib%d", rail % MAX_GPUS);
        snprintf(nic->bus, sizeof nic->bus, "0000:%02x:00.0", rail % MAX_GPUS);
        nic->address = (struct ip_address){4, 24, {10, 0, (uint8_t)rail, (uint8_t)(host + 1)}};
        nic->address.bytes[1] = host * cluster_graph.hosts[0].ranks + rail == cluster_stray_nic;
        nic->mbps = 400000;
        list.own |= (uint32_t)(rail == gpu) << list.count++;
    }
    return list;
}

void cluster_build(int hosts, int gpus, int missing)
{
    static struct rank_info rank_infos[MAX_RANKS];
    static struct nic_list lists[MAX_RANKS];
    static struct link_traits traits[MAX_RANKS * MAX_GPUS];
    static struct rail_end ends[MAX_RANKS];
    uint64_t identities[MAX_RANKS];
    const int ranks = hosts * gpus;
    cluster_free();
    for (int rank = 0; rank < ranks; rank++) {
        identities[rank] = rank / gpus + 1;
        rank_infos[rank] = (struct rank_info){.device = rank % gpus, .machine = identities[rank]};
        rank_infos[rank].info.uuid[0] = (uint8_t)rank;
        snprintf(rank_infos[rank].host, sizeof rank_infos[rank].host, "node%d", rank / gpus);
        for (int local_rank = 0; local_rank < gpus; local_rank++)
            traits[rank * gpus + local_rank] = (struct link_traits){
                .medium = local_rank == rank % gpus ? MEDIUM_PCIE : MEDIUM_NVLINK,
                .nominal_gbps = local_rank == rank % gpus ? 63 : 450,
                .p2p_type = P2P_TYPE_NVLINK};
    }
    cr_assert_eq(link_graph_open(&cluster_graph, rank_infos, identities, ranks, NULL), MUSTER_OK);
    cluster_graph.limits = cluster_limits;
    cr_assert_eq(link_list_add_local(&cluster_graph, traits, gpus, NULL), MUSTER_OK);
    cluster_graph.rdma = !cluster_uses_tcp;
    for (int rank = 0; rank < ranks; rank++) {
        lists[rank] = list_of(rank / gpus, rank % gpus, missing);
        ends[rank] = (struct rail_end){cluster_distant_nics != 0,
                                       .distant_nics = rank < gpus ? cluster_distant_nics : 0};
    }
    if (hosts > 1)
        cr_assert_eq(link_list_add_rails(&cluster_graph, lists, ends, NULL), MUSTER_OK);
    struct mnnvl_end domains[MAX_RANKS] = {0};
    for (int rank = 0; cluster_domains && rank < ranks; rank++)
        domains[rank] = (struct mnnvl_end){{{1}, (uint32_t)cluster_domains[rank / gpus]}, 450};
    cr_assert_eq(link_list_add_mnnvl(&cluster_graph, domains, NULL), MUSTER_OK);
    cr_assert_eq(schedule_rounds(&cluster_graph, NULL), MUSTER_OK);
    cr_assert_eq(link_graph_alloc_results(&cluster_graph, NULL), MUSTER_OK);
}

/* Healthy links vary by 4%. */
static void measure(int index, enum link_method method, bool alone, cluster_fault *fault)
{
    static const double rates[LINK_KINDS] = {
        [LINK_GPU_PAIR] = 370, [LINK_HOST_MEMORY] = 55, [LINK_RAIL] = 48, [LINK_MNNVL] = 370};
    static struct rng rng = {1};
    const struct graph_link *link = &cluster_graph.links[index];
    struct link_result *result = &cluster_graph.results[index][method];
    struct link_reading directions[2] = {0};
    bool passes_small = false;
    muster_status status = MUSTER_OK;
    for (int direction = 0; direction < 2; direction++) {
        const struct graph_rank *from = &cluster_graph.ranks[link->ranks[direction]];
        const struct graph_rank *to = &cluster_graph.ranks[link->ranks[!direction]];
        struct fake_direction sample = {link->kind,
                                        method,
                                        from->host,
                                        from->local_rank,
                                        to->host,
                                        to->local_rank,
                                        alone,
                                        result->tried + result->repeats + result->alone,
                                        .rate_fraction = 1.0,
                                        .both_ways_fraction = 1.0};
        fault(&sample);
        const double rate =
            rates[link->kind] * sample.rate_fraction * (1 - (double)rng_below(&rng, 40) / 1000);
        directions[direction] =
            (struct link_reading){{3 + sample.extra_us, rate, rate * sample.both_ways_fraction},
                                  .wrong = sample.wrong,
                                  .segments = cluster_uses_tcp ? 1000 : 0,
                                  .resent = sample.resent};
        passes_small |= sample.passes_small;
        status = sample.status != MUSTER_OK ? sample.status : status;
    }
    if (status != MUSTER_OK)
        directions[0] = directions[1] =
            (struct link_reading){.metrics[METRIC_LATENCY] = passes_small ? 3 : 0};
    link_result_add(result, directions, alone, status, "synthetic");
}

static void run_both_methods(int link, unsigned methods, bool alone, cluster_fault *fault)
{
    for (enum link_method method = 0; method < LINK_METHODS; method++) {
        if (!cluster_graph.links[link].uses[method] || !(methods >> method & 1))
            continue;
        measure(link, method, alone, fault);
        if (link_status_is_dead(cluster_graph.results[link][method].status))
            return;
    }
}

enum verdict cluster_measure(cluster_fault *fault)
{
    for (int link = 0; link < cluster_graph.link_count; link++)
        run_both_methods(link, ~0U, false, fault);
    cr_assert_eq(link_thresholds_set_usual(&cluster_graph, NULL), MUSTER_OK);
    for (int retries = 0;; retries++) {
        cr_assert_eq(link_judgement_make(&cluster_judgement, &cluster_graph, NULL), MUSTER_OK);
        if (cluster_judgement.retest_count == 0)
            return cluster_judgement.verdict;
        cr_assert_lt(retries, MAX_RETRIES);
        for (int i = 0; i < cluster_judgement.retest_count; i++) {
            const struct link_retest *retest = &cluster_judgement.retests[i];
            run_both_methods(retest->link, retest->methods, retest->alone, fault);
        }
    }
}

void cluster_free(void)
{
    link_graph_free(&cluster_graph);
    link_judgement_free(&cluster_judgement);
    cluster_graph = (struct link_graph){0};
}
