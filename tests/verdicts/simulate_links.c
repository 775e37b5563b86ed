/*
 * `muster links` on a generated cluster: the real links, schedule and judge, with modelled figures.
 */
#include "tools/judge/links/link_judgement.h"

#include <math.h>

#include "engine/graph/nvlink_health.h"
#include "tests/verdicts/cluster.h"
#include "tools/judge/thresholds/link_thresholds.h"
#include "tools/links/link_list.h"
#include "tools/links/print.h"
#include "tools/links/schedule.h"

/* A fault makes a link clearly worse if it leaves no more than this fraction of what it would have.
 */
#define CLEARLY_WORSE 0.85

struct links_run {
    struct cluster *cluster;
    struct link_graph graph;
    bool quick;
    int gpus[CLUSTER_MAX_RANKS];           /* of each rank */
    bool lacks_nvlinks[CLUSTER_MAX_RANKS]; /* so that the engine falls back */
    int *ports;                            /* of each NIC */
    double seconds;
};

static void add_links(struct links_run *run, const struct simulated_job *job)
{
    static struct link_traits traits[CLUSTER_MAX_RANKS * MAX_GPUS];
    struct cluster *cluster = run->cluster;
    const struct simulated_server *server = cluster->server;
    const int each = cluster->gpus, ranks = cluster->hosts * each;
    uint64_t hosts[CLUSTER_MAX_RANKS];
    for (int rank = 0; rank < ranks; rank++) {
        hosts[rank] = job->rank_infos[rank].machine;
        run->gpus[rank] =
            topology_find_gpu(server->probe.topology, job->rank_infos[rank].info.bus_id);
    }
    for (int rank = 0, healthy = -1; rank < ranks; rank++) {
        const struct server_probe *probe = probe_host(cluster, rank / each);
        const int first = rank - rank % each;
        struct link_traits *own = &traits[(size_t)rank * each];
        if (probe == &server->probe && healthy >= 0 && healthy < first) {
            memcpy(own, &traits[(size_t)(healthy + rank % each) * each], each * sizeof *own);
            continue;
        }
        healthy = probe == &server->probe ? first : healthy;
        const struct nvlink_health links = nvlink_health_of(probe->topology, rank % each);
        run->lacks_nvlinks[rank] = links.up < links.expected;
        for (int peer = first; peer < first + each; peer++) {
            const struct device_info *info = &job->rank_infos[rank].info;
            own[peer - first] =
                peer == rank
                    ? link_list_memory_traits(probe->topology, info, server->is_guest)
                    : link_list_peer_traits(probe->topology, info, &job->rank_infos[peer].info,
                                            job_reach(server, run->gpus[rank], run->gpus[peer]),
                                            server->is_guest);
        }
    }
    struct link_graph *graph = &run->graph;
    MUST(link_graph_open(graph, job->rank_infos, hosts, ranks, NULL));
    graph->limits = cluster->options.links;
    graph->limits.raw_only = cluster->options.only_nccl;
    MUST(link_list_add_local(graph, traits, each, NULL));
    if (cluster->hosts == 1 || server->network == PORT_EFA)
        return;
    graph->rdma = job->rdma;
    if (!job->rdma && server->probe.verbs.nic_count) {
        struct link_finding gap =
            link_graph_setup_finding(PROBLEM_UNMEASURED, BLAME_SOFTWARE, phrase("RDMA"));
        gap.text = phrase("RDMA could not be measured: rails use TCP.");
        MUST(link_findings_append(&graph->setup_findings, &gap, NULL));
    }
    struct rail_end *ends = calloc((size_t)ranks, sizeof *ends);
    CHECK(ends);
    for (int rank = 0; rank < ranks; rank++)
        ends[rank] =
            link_list_rail_end(server->is_guest ? NULL : server->probe.topology,
                               &job->rank_infos[rank].info, &job->lists[rank], job->direct[rank]);
    MUST(link_list_add_rails(graph, job->lists, ends, NULL));
    free(ends);
    CHECK((run->ports = calloc((size_t)graph->nic_count, sizeof *run->ports)));
    for (int nic = 0; nic < graph->nic_count; nic++)
        run->ports[nic] = server_find_port(server, graph->nics[nic].nic.name);
}

static void add_mnnvl_links(struct links_run *run, const struct simulated_job *job)
{
    static struct mnnvl_end ends[CLUSTER_MAX_RANKS];
    struct cluster *cluster = run->cluster;
    if (cluster->hosts == 1 || !cluster->server->is_tray || cluster->options.without_mnnvl)
        return;
    for (int rank = 0; rank < run->graph.rank_count; rank++) {
        const int host = rank / cluster->gpus;
        ends[rank] =
            link_list_mnnvl_end(probe_host(cluster, host)->topology, &job->rank_infos[rank].info);
        ends[rank].fabric = job_fabric_of(cluster, host);
    }
    MUST(link_list_add_mnnvl(&run->graph, ends, NULL));
}

static struct simulated_flow flow_of(const struct links_run *run, const struct graph_link *link,
                                     int direction)
{
    struct simulated_flow flow = {.kind = link->kind, .direction = direction};
    for (int end = 0; end < 2; end++) {
        const int from = end != direction;
        flow.hosts[end] = link_graph_host_at(&run->graph, link, from);
        flow.gpus[end] = link->kind == LINK_HOST_MEMORY && from ? -1 : run->gpus[link->ranks[from]];
        flow.ports[end] = link->kind == LINK_RAIL ? run->ports[link->nics[from]] : 0;
        flow.staged[end] = link->kind == LINK_RAIL && !link->gpu_direct[from];
    }
    return flow;
}

/* Notes for the scoring that this link shows the fault. */
static void note_affected_link(const struct cluster *cluster, struct planted_fault *fault,
                               const struct simulated_flow *flow)
{
    const int *ends = flow->kind == LINK_RAIL ? flow->hosts : flow->gpus;
    const int affected_link = (1 + (int)flow->kind) << 20 | (1 + ends[flow->direction]) << 10 |
                              (1 + ends[!flow->direction]);
    const enum location location = fault->kind->location;
    fault->is_isolated |= (fault->affected_link && fault->affected_link != affected_link) ||
                          flow->kind == LINK_HOST_MEMORY || location == AT_HOST ||
                          (location == AT_PAIR && cluster->gpus > 2) ||
                          (location == AT_PATH && cluster->hosts > 2);
    fault->affected_link = affected_link;
}

/* Returns whether the data is wrong. */
static bool note_faults(struct cluster *cluster, const struct simulated_flow *flow,
                        const struct simulated_transfer *transfer, bool is_retest)
{
    bool is_wrong = false;
    EACH_FAULT (fault, cluster) {
        const int index = (int)(fault - cluster->faults);
        if (!isfinite(transfer->limits[index]))
            continue;
        double without = transfer->healthy;
        for (int other = 0; other < cluster->fault_count; other++)
            without = other == index ? without : fmin(without, transfer->limits[other]);
        const bool corrupts = without > 0 && rng_between(&cluster->rng, 0, 1) < fault->chance;
        is_wrong |= corrupts;
        fault->has_corrupted |= corrupts;
        fault->was_crossed |= !is_retest;
        if (!is_retest && (corrupts || transfer->limits[index] < CLEARLY_WORSE * without))
            note_affected_link(cluster, fault, flow);
    }
    return is_wrong;
}

static double latency_of(struct cluster *cluster, const struct graph_link *link,
                         const struct simulated_flow *flow)
{
    const bool crosses_spine =
        flow->hosts[0] / cluster->leaf_hosts != flow->hosts[1] / cluster->leaf_hosts;
    const double us = link->medium == MEDIUM_SOFTWARE ? 25 : 2.5;
    return (us + 1.2 * crosses_spine + (flow->by_kernel ? 2 * us : 0)) /
           transfer_model_noise(cluster);
}

/*
 * Measures as a link test does: the latency, each direction alone, and then both. The first failure
 * ends it.
 */
static muster_status measure(struct links_run *run, const struct link_retest *test,
                             enum link_method method, struct link_reading directions[2])
{
    struct cluster *cluster = run->cluster;
    const struct graph_link *link = &run->graph.links[test->link];
    const bool is_retest = run->graph.results[test->link][method].tried || test->step >= 0;
    if (method == METHOD_ENGINE && (link->kind == LINK_GPU_PAIR || link->kind == LINK_MNNVL) &&
        (run->lacks_nvlinks[link->ranks[0]] || run->lacks_nvlinks[link->ranks[1]]))
        return MUSTER_DEVICE;

    /* A GPU uses the same NVLinks for other hosts as for its own. */
    const enum link_kind wires = link->kind == LINK_MNNVL ? LINK_GPU_PAIR : link->kind;
    double variation = 1;
    for (int end = 0; end < 2; end++)
        variation *= transfer_model_variation(
            cluster, 1 + link->ranks[end] * (LINK_KINDS - 1) + wires, 0.005);
    for (int i = 0; i < 2 * METRICS; i++) {
        const enum link_metric metric = i / 2;
        const int direction = i % 2;
        const unsigned asked = metric == METRIC_ONE_WAY
                                   ? metric_bit(metric, direction)
                                   : metric_bit(metric, 0) | metric_bit(metric, 1);
        if (!(test->metrics & asked))
            continue;
        struct simulated_flow flow = flow_of(run, link, direction);
        flow.by_kernel = method == METHOD_ENGINE;
        flow.both_ways = metric == METRIC_BOTH_WAYS;
        flow.alone = test->alone;
        const struct simulated_transfer transfer = transfer_model_run(cluster, &flow);
        if (metric == METRIC_LATENCY && transfer.passes_small) {
            directions[direction].metrics[metric] =
                direction ? directions[0].metrics[metric] : latency_of(cluster, link, &flow);
            continue;
        }
        directions[direction].wrong += note_faults(cluster, &flow, &transfer, is_retest);
        if (transfer.rate == 0)
            return MUSTER_TIMEOUT;
        directions[direction].metrics[metric] =
            transfer.rate * variation * transfer_model_noise(cluster);
        if (link->kind == LINK_RAIL && !run->graph.rdma && method == METHOD_RAW) {
            const double segments = transfer.rate * (run->quick ? 0.05 : 0.15) * 1e9 / 1448;
            directions[direction].segments += (uint64_t)segments;
            directions[direction].resent +=
                (uint64_t)(segments * (transfer.loss + rng_between(&cluster->rng, 0, 1e-4)));
        }
    }
    return MUSTER_OK;
}

static void load_trunk(const struct links_run *run, const struct planted_fault *fault,
                       const struct graph_link *link, int load[2])
{
    const struct simulated_flow flow = flow_of(run, link, 0);
    const bool inside = host_set_has(&fault->part.hosts, flow.hosts[1]);
    load[inside] += fault->part.ports >> flow.ports[inside] & 1 &&
                    inside != host_set_has(&fault->part.hosts, flow.hosts[0]);
}

/* Only raw transfers have siblings. */
static void find_loads(const struct links_run *run, const struct planted_fault *fault,
                       const struct link_retest *test, int loads[LINK_METHODS][2])
{
    const struct graph_link *link = &run->graph.links[test->link], *sibling = NULL;
    for (enum link_method method = 0; method < LINK_METHODS; method++)
        load_trunk(run, fault, link, loads[method]);
    while (!test->alone && (sibling = link_graph_next_sibling(&run->graph, link, sibling)))
        load_trunk(run, fault, sibling, loads[METHOD_RAW]);
}

/* All these run at once. */
static void run_step(struct links_run *run, const struct link_retest *tests, int count)
{
    struct planted_fault *const faults = run->cluster->faults;
    int loads[MAX_FAULTS][LINK_METHODS][2] = {0};
    EACH_FAULT (fault, run->cluster)
        for (int i = 0; i < count && fault->kind->location == AT_TRUNK; i++)
            find_loads(run, fault, &tests[i], loads[fault - faults]);
    bool waits = false;
    for (const struct link_retest *test = tests; test < tests + count; test++) {
        muster_status status = MUSTER_OK;
        for (enum link_method method = 0; method < LINK_METHODS && !link_status_is_dead(status);
             method++) {
            struct link_reading directions[2] = {0};
            if (!run->graph.links[test->link].uses[method] || !(test->methods >> method & 1))
                continue;
            EACH_FAULT (fault, run->cluster)
                for (int side = 0; side < 2; side++)
                    fault->load[side] = loads[fault - faults][method][side];
            status = measure(run, test, method, directions);
            waits |= status == MUSTER_TIMEOUT;
            link_result_add(&run->graph.results[test->link][method], directions, test->alone,
                            status,
                            status == MUSTER_TIMEOUT ? "nothing moved" : "the engine fell back");
        }
    }
    run->seconds += run->quick ? 0.3 + 2 * waits : 1 + 5 * waits;
}

static void run_rounds(struct links_run *run, enum accept_phase phase)
{
    const struct link_graph *graph = &run->graph;
    struct link_retest(*tests)[CLUSTER_MAX_RANKS] = calloc(graph->rounds + 1, sizeof *tests);
    int *counts = calloc((size_t)graph->rounds + 1, sizeof *counts);
    CHECK(tests && counts);
    for (int link = 0; link < graph->link_count; link++) {
        const int round = graph->links[link].round;
        tests[round][counts[round]++] = (struct link_retest){-1, link, 0xff, ALL_METRICS, false};
    }
    for (int round = 0; round < graph->rounds; round++) {
        if (phase == BEFORE_LOAD)
            run->cluster->now = STAGE_LINKS + 0.85 * round / graph->rounds;
        run_step(run, tests[round], counts[round]);
    }
    free(tests);
    free(counts);
}

/* The retests have the same deadline as in links/rounds.c. */
static void run_retests(struct links_run *run, struct link_judgement *judgement)
{
    const double deadline = 9 * run->seconds + (run->quick ? 60 : 120);
    MUST(link_thresholds_set_usual(&run->graph, NULL));
    for (;;) {
        MUST(link_judgement_make(judgement, &run->graph, NULL));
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

json_t *simulate_links(struct cluster *cluster, enum accept_phase phase, bool prints)
{
    const struct simulated_job *job = job_start(cluster);
    if (!job->can_start)
        return NULL;
    struct links_run run = {cluster, .quick = cluster->options.quick || phase == AFTER_LOAD};
    struct link_judgement judgement = {0};
    add_links(&run, job);
    add_mnnvl_links(&run, job);
    MUST(schedule_rounds(&run.graph, NULL));
    MUST(link_graph_alloc_results(&run.graph, NULL));
    run_rounds(&run, phase);
    run_retests(&run, &judgement);
    cluster->seconds += run.seconds;
    if (prints) {
        printf("\n---- muster links, %s the load\n", phase == AFTER_LOAD ? "after" : "before");
        MUST(print_links_text(&run.graph, NULL, &judgement.findings, run.seconds, NULL));
    }
    json_t *document = print_links_summary_json(&run.graph, &judgement.findings, run.seconds);
    link_judgement_free(&judgement);
    link_graph_free(&run.graph);
    free(run.ports);
    return document;
}
