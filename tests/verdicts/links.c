/* `muster links` on a generated cluster: the real ties, schedule and judge, with modelled figures.
 */
#include "tools/judge/links.h"

#include <math.h>

#include "engine/graph/nvlink_health.h"
#include "tests/verdicts/cluster.h"
#include "tools/judge/link_rules.h"
#include "tools/links/link_list.h"
#include "tools/links/print.h"
#include "tools/links/schedule.h"

/* A fault makes a link clearly worse if it leaves no more than this share of what it would have. */
#define CLEARLY_WORSE 0.85

struct links_run {
    struct cluster *cluster;
    struct mesh mesh;
    bool quick;
    int gpus[BOOTSTRAP_MAX_RANKS];           /* of each rank */
    bool lacks_nvlinks[BOOTSTRAP_MAX_RANKS]; /* so that the engine falls back */
    int *ports;                              /* of each NIC */
    double seconds;
};

static void add_ties(struct links_run *run, const struct job *job)
{
    static struct prospect prospects[BOOTSTRAP_MAX_RANKS * MOST_GPUS];
    struct cluster *cluster = run->cluster;
    const struct server *server = cluster->server;
    const int each = cluster->gpus, ranks = cluster->hosts * each;
    uint64_t hosts[BOOTSTRAP_MAX_RANKS];
    for (int rank = 0; rank < ranks; rank++) {
        hosts[rank] = job->seats[rank].machine;
        run->gpus[rank] = topology_find_gpu(server->probe.topology, job->seats[rank].info.bus_id);
    }
    for (int rank = 0, healthy = -1; rank < ranks; rank++) {
        const struct probe *probe = probe_host(cluster, rank / each);
        const int first = rank - rank % each;
        struct prospect *own = &prospects[(size_t)rank * each];
        if (probe == &server->probe && healthy >= 0 && healthy < first) {
            memcpy(own, &prospects[(size_t)(healthy + rank % each) * each], each * sizeof *own);
            continue;
        }
        healthy = probe == &server->probe ? first : healthy;
        const struct nvlinks links = nvlinks_of(probe->topology, rank % each);
        run->lacks_nvlinks[rank] = links.up < links.expected;
        for (int peer = first; peer < first + each; peer++) {
            const struct device_info *info = &job->seats[rank].info;
            own[peer - first] =
                peer == rank
                    ? ties_memory_prospect(probe->topology, info, server->is_guest)
                    : ties_peer_prospect(probe->topology, info, &job->seats[peer].info,
                                         job_reach(server, run->gpus[rank], run->gpus[peer]),
                                         server->is_guest);
        }
    }
    struct mesh *mesh = &run->mesh;
    MUST(mesh_open(mesh, job->seats, hosts, ranks, NULL));
    mesh->limits = cluster->demands.links;
    mesh->limits.raw_only = cluster->demands.only_nccl;
    MUST(ties_add_local(mesh, prospects, each, NULL));
    if (cluster->hosts == 1 || server->network == PORT_EFA)
        return;
    mesh->rdma = job->rdma;
    if (!job->rdma && server->probe.verbs.nic_count) {
        struct mesh_finding gap = mesh_gap(PROBLEM_UNMEASURED, BLAME_SOFTWARE, phrase("RDMA"));
        gap.text = phrase("RDMA could not be measured: rails use TCP.");
        MUST(mesh_add_finding(&mesh->gaps, &gap, NULL));
    }
    struct rail_end *ends = calloc((size_t)ranks, sizeof *ends);
    CHECK(ends);
    for (int rank = 0; rank < ranks; rank++)
        ends[rank] = ties_rail_end(server->is_guest ? NULL : server->probe.topology,
                                   &job->seats[rank].info, &job->lists[rank], job->direct[rank]);
    MUST(ties_add_rails(mesh, job->lists, ends, NULL));
    free(ends);
    CHECK((run->ports = calloc((size_t)mesh->nic_count, sizeof *run->ports)));
    for (int nic = 0; nic < mesh->nic_count; nic++)
        run->ports[nic] = server_find_port(server, mesh->nics[nic].nic.name);
}

static struct flow flow_of(const struct links_run *run, const struct tie *tie, int way)
{
    struct flow flow = {.kind = tie->kind, .way = way};
    for (int end = 0; end < 2; end++) {
        const int from = end != way;
        flow.hosts[end] = mesh_host_at(&run->mesh, tie, from);
        flow.gpus[end] = tie->kind == TIE_HOST && from ? -1 : run->gpus[tie->ranks[from]];
        flow.ports[end] = tie->kind == TIE_RAIL ? run->ports[tie->nics[from]] : 0;
        flow.staged[end] = tie->kind == TIE_RAIL && !tie->gpu_direct[from];
    }
    return flow;
}

/* Notes for the scoring that this link shows the fault. */
static void add_witness(const struct cluster *cluster, struct fault *fault, const struct flow *flow)
{
    const int *ends = flow->kind == TIE_RAIL ? flow->hosts : flow->gpus;
    const int witness =
        (1 + (int)flow->kind) << 20 | (1 + ends[flow->way]) << 10 | (1 + ends[!flow->way]);
    const enum location location = fault->kind->location;
    fault->is_isolated |= (fault->witness && fault->witness != witness) || flow->kind == TIE_HOST ||
                          location == AT_HOST || (location == AT_PAIR && cluster->gpus > 2) ||
                          (location == AT_PATH && cluster->hosts > 2);
    fault->witness = witness;
}

/* Returns whether the data is wrong. */
static bool note_faults(struct cluster *cluster, const struct flow *flow,
                        const struct transfer *transfer, bool is_retest)
{
    bool is_wrong = false;
    EACH_FAULT (fault, cluster) {
        const int index = (int)(fault - cluster->faults);
        if (!isfinite(transfer->limits[index]))
            continue;
        double without = transfer->healthy;
        for (int other = 0; other < cluster->fault_count; other++)
            without = other == index ? without : fmin(without, transfer->limits[other]);
        const bool corrupts = without > 0 && dice_between(&cluster->dice, 0, 1) < fault->chance;
        is_wrong |= corrupts;
        fault->has_corrupted |= corrupts;
        fault->was_crossed |= !is_retest;
        if (!is_retest && (corrupts || transfer->limits[index] < CLEARLY_WORSE * without))
            add_witness(cluster, fault, flow);
    }
    return is_wrong;
}

static double latency_of(struct cluster *cluster, const struct tie *tie, const struct flow *flow)
{
    const bool crosses_spine =
        flow->hosts[0] / cluster->leaf_hosts != flow->hosts[1] / cluster->leaf_hosts;
    const double us = tie->medium == MEDIUM_SOFTWARE ? 25 : 2.5;
    return (us + 1.2 * crosses_spine + (flow->by_kernel ? 2 * us : 0)) / hardware_noise(cluster);
}

/* As a bout does: the latency, each direction alone, and then both. The first failure ends it. */
static muster_status measure(struct links_run *run, const struct link_retest *test,
                             enum tie_method method, struct reading ways[2])
{
    struct cluster *cluster = run->cluster;
    const struct tie *tie = &run->mesh.ties[test->tie];
    const bool is_retest = run->mesh.gaugings[test->tie][method].tried || test->step >= 0;
    if (method == BY_ENGINE && tie->kind == TIE_PAIR &&
        (run->lacks_nvlinks[tie->ranks[0]] || run->lacks_nvlinks[tie->ranks[1]]))
        return MUSTER_DEVICE;
    double variation = 1;
    for (int end = 0; end < 2; end++)
        variation *=
            hardware_variation(cluster, 1 + tie->ranks[end] * TIE_KINDS + tie->kind, 0.005);
    for (int i = 0; i < 2 * FIGURES; i++) {
        const enum figure figure = i / 2;
        const int way = i % 2;
        const unsigned asked = figure == FIGURE_ONE_WAY
                                   ? figure_bit(figure, way)
                                   : figure_bit(figure, 0) | figure_bit(figure, 1);
        if (!(test->figures & asked))
            continue;
        struct flow flow = flow_of(run, tie, way);
        flow.by_kernel = method == BY_ENGINE;
        flow.both_ways = figure == FIGURE_BOTH_WAYS;
        flow.alone = test->alone;
        const struct transfer transfer = hardware_transfer(cluster, &flow);
        if (figure == FIGURE_LATENCY && transfer.passes_small) {
            ways[way].figures[figure] =
                way ? ways[0].figures[figure] : latency_of(cluster, tie, &flow);
            continue;
        }
        ways[way].wrong += note_faults(cluster, &flow, &transfer, is_retest);
        if (transfer.rate == 0)
            return MUSTER_TIMEOUT;
        ways[way].figures[figure] = transfer.rate * variation * hardware_noise(cluster);
        if (tie->kind == TIE_RAIL && !run->mesh.rdma && method == BY_RAW) {
            const double segments = transfer.rate * (run->quick ? 0.05 : 0.15) * 1e9 / 1448;
            ways[way].segments += (uint64_t)segments;
            ways[way].resent +=
                (uint64_t)(segments * (transfer.loss + dice_between(&cluster->dice, 0, 1e-4)));
        }
    }
    return MUSTER_OK;
}

static void load_trunk(const struct links_run *run, const struct fault *fault,
                       const struct tie *tie, int load[2])
{
    const struct flow flow = flow_of(run, tie, 0);
    const bool inside = host_set_has(&fault->part.hosts, flow.hosts[1]);
    load[inside] += fault->part.ports >> flow.ports[inside] & 1 &&
                    inside != host_set_has(&fault->part.hosts, flow.hosts[0]);
}

/* Only raw transfers have siblings. */
static void find_loads(const struct links_run *run, const struct fault *fault,
                       const struct link_retest *test, int loads[TIE_METHODS][2])
{
    const struct tie *tie = &run->mesh.ties[test->tie], *sibling = NULL;
    for (enum tie_method method = 0; method < TIE_METHODS; method++)
        load_trunk(run, fault, tie, loads[method]);
    while (!test->alone && (sibling = mesh_next_sibling(&run->mesh, tie, sibling)))
        load_trunk(run, fault, sibling, loads[BY_RAW]);
}

/* All these run at once. */
static void run_step(struct links_run *run, const struct link_retest *tests, int count)
{
    struct fault *const faults = run->cluster->faults;
    int loads[MOST_FAULTS][TIE_METHODS][2] = {0};
    EACH_FAULT (fault, run->cluster)
        for (int i = 0; i < count && fault->kind->location == AT_TRUNK; i++)
            find_loads(run, fault, &tests[i], loads[fault - faults]);
    bool waits = false;
    for (const struct link_retest *test = tests; test < tests + count; test++) {
        muster_status status = MUSTER_OK;
        for (enum tie_method method = 0; method < TIE_METHODS && !mesh_means_dead(status);
             method++) {
            struct reading ways[2] = {0};
            if (!run->mesh.ties[test->tie].uses[method] || !(test->methods >> method & 1))
                continue;
            EACH_FAULT (fault, run->cluster)
                for (int side = 0; side < 2; side++)
                    fault->load[side] = loads[fault - faults][method][side];
            status = measure(run, test, method, ways);
            waits |= status == MUSTER_TIMEOUT;
            mesh_record(&run->mesh.gaugings[test->tie][method], ways, test->alone, status,
                        status == MUSTER_TIMEOUT ? "nothing moved" : "the engine fell back");
        }
    }
    run->seconds += run->quick ? 0.3 + 2 * waits : 1 + 5 * waits;
}

static void run_rounds(struct links_run *run, enum phase phase)
{
    const struct mesh *mesh = &run->mesh;
    struct link_retest(*tests)[BOOTSTRAP_MAX_RANKS] = calloc(mesh->rounds + 1, sizeof *tests);
    int *counts = calloc((size_t)mesh->rounds + 1, sizeof *counts);
    CHECK(tests && counts);
    for (int tie = 0; tie < mesh->tie_count; tie++) {
        const int round = mesh->ties[tie].round;
        tests[round][counts[round]++] = (struct link_retest){-1, tie, 0xff, ALL_FIGURES, false};
    }
    for (int round = 0; round < mesh->rounds; round++) {
        if (phase == BEFORE_LOAD)
            run->cluster->now = STAGE_LINKS + 0.85 * round / mesh->rounds;
        run_step(run, tests[round], counts[round]);
    }
    free(tests);
    free(counts);
}

/* The retests have the same deadline as in links/course.c. */
static void run_retests(struct links_run *run, struct links_judgement *judgement)
{
    const double deadline = 9 * run->seconds + (run->quick ? 60 : 120);
    MUST(link_rules_set_usual(&run->mesh, NULL));
    for (;;) {
        MUST(judge_links(judgement, &run->mesh, NULL));
        if (judgement->retest_count == 0 || run->seconds >= deadline)
            return;
        const struct link_retest *first = judgement->retests,
                                 *end = first + judgement->retest_count;
        for (int count; first < end && run->seconds < deadline; first += count) {
            for (count = 1; first + count < end && first[count].step == first->step;)
                count++;
            run_step(run, first, count);
            run->cluster->now += run->cluster->now < STAGE_LINKS + 0.99 ? 0.005 : 0;
        }
    }
}

json_t *simulate_links(struct cluster *cluster, enum phase phase, bool prints)
{
    const struct job *job = job_start(cluster);
    if (!job->can_start)
        return NULL;
    struct links_run run = {cluster, .quick = cluster->demands.quick || phase == AFTER_LOAD};
    struct links_judgement judgement = {0};
    add_ties(&run, job);
    MUST(schedule_rounds(&run.mesh, NULL));
    MUST(mesh_keep_results(&run.mesh, NULL));
    run_rounds(&run, phase);
    run_retests(&run, &judgement);
    cluster->seconds += run.seconds;
    if (prints) {
        printf("\n---- muster links, %s the load\n", phase == AFTER_LOAD ? "after" : "before");
        MUST(mesh_print(&run.mesh, &judgement.findings, run.seconds, NULL));
    }
    json_t *document = mesh_summary_json(&run.mesh, &judgement.findings, run.seconds);
    links_judgement_free(&judgement);
    mesh_free(&run.mesh);
    free(run.ports);
    return document;
}
