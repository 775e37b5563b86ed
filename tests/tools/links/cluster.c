#include "tests/tools/links/cluster.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/rng.h"
#include "tools/judge/link_rules.h"
#include "tools/links/link_list.h"
#include "tools/links/schedule.h"

enum { MOST_RANKS = 256, MOST_GPUS = 8, MOST_RETRIES = 100 };

int cluster_stray_nic = -1;
struct mesh cluster;
struct links_judgement cluster_judgement;
bool cluster_uses_tcp;
struct link_limits cluster_limits;

static struct nic_list list_of(int host, int gpu, int missing)
{
    struct nic_list list = {.host = host + 1, .stack = host + 1};
    if (host * cluster.hosts[0].ranks + gpu == missing)
        gpu ^= 1;
    for (int rail = 0; rail < cluster.hosts[0].ranks; rail++) {
        if (host * cluster.hosts[0].ranks + rail == missing)
            continue;
        struct nic *nic = &list.nics[list.count];
        snprintf(nic->name, sizeof nic->name, "ib%d", rail % MOST_GPUS);
        snprintf(nic->bus, sizeof nic->bus, "0000:%02x:00.0", rail % MOST_GPUS);
        nic->address = (struct ip_address){4, 24, {10, 0, (uint8_t)rail, (uint8_t)(host + 1)}};
        nic->address.bytes[1] = host * cluster.hosts[0].ranks + rail == cluster_stray_nic;
        nic->mbps = 400000;
        list.own |= (uint32_t)(rail == gpu) << list.count++;
    }
    return list;
}

void cluster_build(int hosts, int gpus, int missing)
{
    static struct seat seats[MOST_RANKS];
    static struct nic_list lists[MOST_RANKS];
    static struct prospect prospects[MOST_RANKS * MOST_GPUS];
    static const struct rail_end ends[MOST_RANKS];
    uint64_t identities[MOST_RANKS];
    const int ranks = hosts * gpus;
    cluster_free();
    for (int rank = 0; rank < ranks; rank++) {
        identities[rank] = rank / gpus + 1;
        seats[rank] = (struct seat){.device = rank % gpus, .machine = identities[rank]};
        seats[rank].info.uuid[0] = (uint8_t)rank;
        snprintf(seats[rank].host, sizeof seats[rank].host, "node%d", rank / gpus);
        for (int place = 0; place < gpus; place++)
            prospects[rank * gpus + place] =
                (struct prospect){.medium = place == rank % gpus ? MEDIUM_PCIE : MEDIUM_NVLINK,
                                  .nominal_gbps = place == rank % gpus ? 63 : 450,
                                  .reach = REACH_NVLINK};
    }
    cr_assert_eq(mesh_open(&cluster, seats, identities, ranks, NULL), MUSTER_OK);
    cluster.limits = cluster_limits;
    cr_assert_eq(ties_add_local(&cluster, prospects, gpus, NULL), MUSTER_OK);
    cluster.rdma = !cluster_uses_tcp;
    for (int rank = 0; rank < ranks; rank++)
        lists[rank] = list_of(rank / gpus, rank % gpus, missing);
    if (hosts > 1)
        cr_assert_eq(ties_add_rails(&cluster, lists, ends, NULL), MUSTER_OK);
    cr_assert_eq(schedule_rounds(&cluster, NULL), MUSTER_OK);
    cr_assert_eq(mesh_keep_results(&cluster, NULL), MUSTER_OK);
}

/* Healthy links vary by 4%. */
static void measure(int index, enum tie_method method, bool alone, cluster_fault *fault)
{
    static const double rates[TIE_KINDS] = {[TIE_PAIR] = 370, [TIE_HOST] = 55, [TIE_RAIL] = 48};
    static struct dice dice = {1};
    const struct tie *tie = &cluster.ties[index];
    struct gauging *gauging = &cluster.gaugings[index][method];
    struct reading ways[2] = {0};
    bool passes_small = false;
    muster_status status = MUSTER_OK;
    for (int way = 0; way < 2; way++) {
        const struct mesh_rank *from = &cluster.ranks[tie->ranks[way]];
        const struct mesh_rank *to = &cluster.ranks[tie->ranks[!way]];
        struct crossing crossing = {
            tie->kind,    method,
            from->host,   from->place,
            to->host,     to->place,
            alone,        gauging->tried + gauging->repeats + gauging->alone,
            .share = 1.0, .both_ways_share = 1.0};
        fault(&crossing);
        const double rate =
            rates[tie->kind] * crossing.share * (1 - (double)dice_below(&dice, 40) / 1000);
        ways[way] = (struct reading){{3 + crossing.extra_us, rate, rate * crossing.both_ways_share},
                                     .wrong = crossing.wrong,
                                     .segments = cluster_uses_tcp ? 1000 : 0,
                                     .resent = crossing.resent};
        passes_small |= crossing.passes_small;
        status = crossing.status != MUSTER_OK ? crossing.status : status;
    }
    if (status != MUSTER_OK)
        ways[0] = ways[1] = (struct reading){.figures[FIGURE_LATENCY] = passes_small ? 3 : 0};
    mesh_record(gauging, ways, alone, status, "made up");
}

static void run_heat(int tie, unsigned methods, bool alone, cluster_fault *fault)
{
    for (enum tie_method method = 0; method < TIE_METHODS; method++) {
        if (!cluster.ties[tie].uses[method] || !(methods >> method & 1))
            continue;
        measure(tie, method, alone, fault);
        if (mesh_means_dead(cluster.gaugings[tie][method].status))
            return;
    }
}

enum verdict cluster_measure(cluster_fault *fault)
{
    for (int tie = 0; tie < cluster.tie_count; tie++)
        run_heat(tie, ~0U, false, fault);
    cr_assert_eq(link_rules_set_usual(&cluster, NULL), MUSTER_OK);
    for (int retries = 0;; retries++) {
        cr_assert_eq(judge_links(&cluster_judgement, &cluster, NULL), MUSTER_OK);
        if (cluster_judgement.retest_count == 0)
            return cluster_judgement.verdict;
        cr_assert_lt(retries, MOST_RETRIES);
        for (int i = 0; i < cluster_judgement.retest_count; i++) {
            const struct link_retest *retest = &cluster_judgement.retests[i];
            run_heat(retest->tie, retest->methods, retest->alone, fault);
        }
    }
}

void cluster_free(void)
{
    mesh_free(&cluster);
    links_judgement_free(&cluster_judgement);
    cluster = (struct mesh){0};
}
