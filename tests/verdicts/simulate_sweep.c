/*
 * One run of a benchmark on a generated cluster. Its time is a latency plus the size over a rate,
 * which the slowest part sets. One healthy host follows its published curve, where there is one.
 */
#include <math.h>

#include "tests/verdicts/cluster.h"

enum { ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER, ALLTOALL };
enum { SOAK_ROWS = 60, MAX_FAILOVERS = 64, MAX_CAUSES_LISTED = 6 };

/* A run, and how the faults that have begun bear on it. */
struct sweep_run {
    struct cluster *cluster;
    const struct simulated_sweep *sweep;
    struct fact_list facts;
    int active;             /* how many faults have begun */
    double inside, library; /* fractions of the healthy speed */
    double rail;            /* the rate of the slowest */
    bool has_nvls, hangs;
    int corrupted_rank[MAX_FAULTS]; /* the first that gets wrong data; or -1 */
};

static int ranks_of(const struct cluster *cluster)
{
    return cluster->hosts * cluster->gpus;
}

/* ---- Speed */

/* 0 if no curve is published. Below its first size, the latency takes over. */
static double published_busbw(const struct cluster *cluster, int collective, double bytes)
{
    const char *gpu = cluster->server->kind->published;
    for (size_t i = 0; i < published_reference_count && gpu; i++) {
        const struct reference *row = &published_references[i];
        const struct reference_point *point = row->points, *last = reference_last_point(row);
        if (strcmp(row->gpu, gpu) != 0 || row->gpus_per_host != cluster->server->gpus ||
            strcmp(row->collective, operation_names[sweep_collectives[collective]]) != 0 ||
            point == last)
            continue;
        if (bytes <= (double)point->bytes)
            return 1 / (1 / last->busbw +
                        (1 / point->busbw - 1 / last->busbw) * (double)point->bytes / bytes);
        while (point < last && (double)point[1].bytes < bytes)
            point++;
        return point == last
                   ? last->busbw
                   : point->busbw + (point[1].busbw - point->busbw) *
                                        log(bytes / (double)point->bytes) /
                                        log((double)point[1].bytes / (double)point->bytes);
    }
    return 0;
}

/* What NVLink or PCIe allows in a job on several hosts. Racks are as published for GB200. */
static double plateau_inside(const struct sweep_run *run)
{
    static const double racks[][SWEEP_COUNT] = {
        {842, 683, 683, 687}, {890, 613, 613, 573}, {865, 613, 613, 573}};
    const struct cluster *cluster = run->cluster;
    const struct server_kind *kind = cluster->server->kind;
    const int collective = run->sweep->collective, hosts = cluster->hosts;
    if (!cluster->server->is_tray) {
        if (collective != ALL_REDUCE)
            return kind->busbw[collective] * 0.945;
        return kind->ring == 0 || run->has_nvls ? kind->busbw[collective] : kind->ring;
    }
    const double rack = collective == ALL_REDUCE && !run->has_nvls
                            ? 685
                            : racks[(hosts > 2) + (hosts > 8)][collective];
    return hosts > RACK_HOSTS ? 0.955 * rack * pow(hosts / (2.0 * RACK_HOSTS), -0.28) : rack;
}

/* Rings send everything through each domain's NICs. Trees and Muster's hierarchy send less. */
static double plateau_network(const struct sweep_run *run)
{
    const struct cluster *cluster = run->cluster;
    const double ranks = ranks_of(cluster), domain = job_domain_hosts(cluster);
    const double rails = __builtin_popcountll(cluster->server->rails);
    const double saving = (ranks - 1) / (ranks - domain * cluster->gpus);
    if (run->sweep->collective == ALLTOALL)
        return 0.88 * run->rail * rails / cluster->gpus * saving;
    const bool is_tree = run->sweep->collective == ALL_REDUCE && run->has_nvls;
    return run->rail * rails * domain * (is_tree || !run->sweep->by_nccl ? saving : 1);
}

static double busbw_at(const struct sweep_run *run, double bytes)
{
    const struct cluster *cluster = run->cluster;
    const struct server_kind *kind = cluster->server->kind;
    const int collective = run->sweep->collective;
    if (cluster->hosts == 1) {
        const bool is_ring = collective == ALL_REDUCE && kind->ring > 0 && !run->has_nvls;
        const double modelled =
            1 / (1 / (is_ring ? kind->ring : kind->busbw[collective]) + 6e4 / bytes);
        const double published = published_busbw(cluster, collective, bytes);
        return run->library * run->inside *
               (published == 0 ? modelled
                : is_ring      ? fmin(modelled, published)
                               : published);
    }
    const bool is_one_domain = job_domain_hosts(cluster) == cluster->hosts;
    /* The latency of trays fits the published curves of 8, 72, 144 and 1,440 Blackwell GPUs. */
    const double latency_ns = cluster->server->is_tray ? 6.1e4 * pow(cluster->hosts / 2.0, 0.7)
                                                       : 1.2e5 * sqrt(cluster->hosts);
    const double plateau =
        fmin(run->inside * plateau_inside(run), is_one_domain ? INFINITY : plateau_network(run));
    return run->library / (1 / plateau + latency_ns / bytes);
}

/* ---- What the faults do */

static void add_fact(struct sweep_run *run, enum fact_kind kind, int subkind, int rank,
                     const struct simulated_flow *flow, int end)
{
    const struct cluster *cluster = run->cluster;
    struct run_fact fact = run_fact_make(kind, subkind, SOURCE_MUSTER, rank, "%s",
                                         run_fact_names[kind].subkinds[subkind]);
    fact.degrades = kind == FACT_FAILOVER || kind == FACT_FALLBACK;
    fact.fits = kind == FACT_CAUSE ? 1U << subkind : 0;
    fact.value = kind == FACT_STRAGGLER ? transfer_model_run(cluster, flow).healthy / run->rail : 0;
    if (flow) {
        const int last = cluster->gpus - 1;
        fact.rank = flow->hosts[end] * cluster->gpus + (int)size_min(flow->gpus[end], last);
        fact.peer = flow->hosts[!end] * cluster->gpus + (int)size_min(flow->gpus[!end], last);
    }
    if (flow && flow->kind == LINK_RAIL) {
        const muster_error name = server_port_name(cluster->server, flow->ports[0]);
        snprintf(fact.nic, sizeof fact.nic, "%.31s", name.text);
        snprintf(fact.peer_nic, sizeof fact.peer_nic, "%.31s", name.text);
    }
    if (!run->sweep->by_nccl && (kind != FACT_FAILOVER || run->facts.count < MAX_FAILOVERS))
        fact_list_add(&run->facts, fact);
}

/* The lowest rank with a wrong element is reported, and most collectives pass their data on. */
static int first_wrong_rank(struct sweep_run *run, int host, int gpu)
{
    struct cluster *cluster = run->cluster;
    const int collective = run->sweep->collective;
    const bool stays = collective == ALLTOALL || (collective != ALL_REDUCE && cluster->hosts == 1);
    if (!stays && collective != REDUCE_SCATTER)
        return 0;
    return (stays ? host : (int)rng_below(&cluster->rng, (uint64_t)cluster->hosts)) *
               cluster->gpus +
           (int)size_min(gpu, cluster->gpus - 1);
}

static struct simulated_transfer run_flow(struct sweep_run *run, struct simulated_flow *flow)
{
    flow->by_kernel = flow->both_ways = flow->in_sweep = true;
    const struct simulated_transfer transfer = transfer_model_run(run->cluster, flow);
    for (int i = 0; i < run->cluster->fault_count; i++)
        if (run->cluster->faults[i].chance > 0 && isfinite(transfer.limits[i]) &&
            run->corrupted_rank[i] < 0)
            run->corrupted_rank[i] = first_wrong_rank(run, flow->hosts[1], flow->gpus[1]);
    return transfer;
}

static void apply_host_faults(struct sweep_run *run, int host)
{
    const struct cluster *cluster = run->cluster;
    const struct simulated_server *server = cluster->server;
    for (int i = 0; i < cluster->gpus * cluster->gpus; i++) {
        const int places[2] = {i / cluster->gpus, i % cluster->gpus};
        struct simulated_flow flow = {LINK_GPU_PAIR, .hosts = {host, host}};
        for (int end = 0; end < 2; end++)
            flow.gpus[end] = topology_find_gpu(
                server->probe.topology,
                cluster->job.rank_infos[host * cluster->gpus + places[end]].info.bus_id);
        if (places[0] == places[1] ||
            !(server->kind->over_pcie || server->paths[flow.gpus[0]][flow.gpus[1]].nvlinks))
            continue;
        const struct simulated_transfer transfer = run_flow(run, &flow);
        const double needed = server->kind->over_pcie ? fmin(transfer.healthy, server->to_memory[0])
                                                      : transfer.healthy;
        /* Muster tests each pair first, and sends through host memory where that fails. */
        if (transfer.rate == 0 && !run->hangs && places[0] < places[1])
            add_fact(run, FACT_FALLBACK, FALLBACK_LINK_TEST_FAILED, 0, &flow, 0);
        run->hangs |= transfer.rate == 0 && run->sweep->by_nccl;
        run->inside = fmin(run->inside,
                           (transfer.rate > 0 ? transfer.rate : server->to_memory[0] / 4) / needed);
    }
}

/* A job leaves out a port that is down when it starts. */
static bool is_left_out(const struct cluster *cluster, const struct simulated_transfer *transfer)
{
    for (int i = 0; i < cluster->fault_count; i++)
        if (transfer->limits[i] == 0 && cluster->job.reported >> i & 1)
            return true;
    return false;
}

/* Muster moves a dead rail's traffic to another rail, and NCCL hangs. */
static void apply_rail_faults(struct sweep_run *run, int from, int to,
                              struct simulated_flow *slowest, int *slow)
{
    const struct cluster *cluster = run->cluster;
    const struct simulated_server *server = cluster->server;
    struct simulated_flow flow = {LINK_RAIL, .hosts = {from, to}};
    bool any_works = false;
    for (uint64_t left = server->rails; left; left &= left - 1) {
        for (int end = 0; end < 2; end++) {
            flow.ports[end] = __builtin_ctzll(left);
            flow.gpus[end] = server->gpu_of_port[flow.ports[end]];
            const int rank =
                flow.hosts[end] * cluster->gpus + (int)size_min(flow.gpus[end], cluster->gpus - 1);
            flow.staged[end] = server->network != PORT_EFA && !cluster->job.direct[rank];
        }
        const struct simulated_transfer transfer = run_flow(run, &flow);
        const bool is_dead = transfer.rate == 0 && !is_left_out(cluster, &transfer);
        const bool falls_to_tcp = !cluster->job.rdma && server->network <= PORT_ROCE;
        const double rate = falls_to_tcp        ? 2.5
                            : transfer.rate > 0 ? transfer.rate
                                                : transfer.healthy / 2;
        for (int end = 0; end < 2 && is_dead; end++)
            add_fact(run, FACT_FAILOVER, run->active > 0 ? FAILOVER_LOST : FAILOVER_UNREACHABLE, 0,
                     &flow, end);
        run->hangs |= is_dead && run->sweep->by_nccl;
        any_works |= !is_dead;
        *slow += transfer.rate > 0 && transfer.rate < transfer.healthy / 4;
        if (rate < run->rail)
            *slowest = flow;
        run->rail = fmin(run->rail, rate);
    }
    if (!any_works)
        add_fact(run, FACT_CAUSE, CAUSE_NO_RAIL, 0, &flow, 0);
    run->hangs |= !any_works;
}

static void apply_network_faults(struct sweep_run *run)
{
    struct cluster *cluster = run->cluster;
    const int hosts = cluster->hosts, stride = job_domain_hosts(cluster);
    const bool is_alltoall = run->sweep->collective == ALLTOALL;
    struct simulated_flow slowest = {0};
    int slow = 0;
    EACH_FAULT (fault, cluster) {
        const double inside = host_set_count(&fault->part.hosts);
        fault->load[0] = __builtin_popcountll(fault->part.ports) *
                         (is_alltoall ? inside * (hosts - inside) / (hosts - 1) : stride);
        fault->load[1] = 0;
    }
    for (int host = 0; host < hosts; host++)
        apply_rail_faults(run, host, (host + stride) % hosts, &slowest, &slow);
    EACH_FAULT (fault, cluster) {
        int ends[2], count = 0;
        for (int host = 0; host < hosts && fault->kind->location == AT_PATH; host++)
            if (host_set_has(&fault->part.hosts, host))
                ends[count++] = host;
        if (is_alltoall && count == 2 && fault->kind->is_dead)
            apply_rail_faults(run, ends[0], ends[1], &slowest, &slow);
    }
    if (slow > 0 && 2 * slow < hosts * __builtin_popcountll(cluster->server->rails))
        add_fact(run, FACT_STRAGGLER, STRAGGLER_LINK, 0, &slowest, 0);
}

/* For faults that no transfer shows. */
static void apply_fault(struct sweep_run *run, const struct planted_fault *fault)
{
    struct cluster *cluster = run->cluster;
    const enum effect effect = fault->kind->effect;
    const int collective = run->sweep->collective, index = (int)(fault - cluster->faults);
    const int gpu = __builtin_ctzll(fault->part.gpus | 1U << MAX_GPUS);
    const int host = part_first_host(&fault->part);
    const int rank = host * cluster->gpus + gpu;
    const bool is_used = gpu < cluster->gpus;
    run->has_nvls &= effect != NO_NVLS && effect != OUTSIDE_CLIQUE;
    if (effect == SUMS_WRONG && is_used &&
        (collective == ALL_REDUCE || collective == REDUCE_SCATTER))
        run->corrupted_rank[index] = first_wrong_rank(run, host, gpu);
    if (is_used &&
        (effect == GPU_HUNG || (effect == GPU_MISSING && !(cluster->job.reported >> index & 1)))) {
        add_fact(run, FACT_CAUSE, effect == GPU_HUNG ? CAUSE_STUCK : CAUSE_DIED, rank, NULL, 0);
        run->hangs = true;
    }
    if (fault->kind->location != (run->sweep->by_nccl ? AT_NCCL : AT_ENGINE))
        return;
    const int any_rank = (int)(cluster->variation % (uint64_t)ranks_of(cluster));
    const uint64_t bug = cluster->variation / CLUSTER_MAX_RANKS % 3;
    if (effect == LIBRARY_SLOW) {
        run->library = fault->fraction;
    } else if (effect == LIBRARY_CORRUPTS) {
        run->corrupted_rank[index] = any_rank;
    } else if (bug == 0 && !run->sweep->by_nccl && !fault->variant && job_has_nvls(cluster)) {
        add_fact(run, FACT_FALLBACK, FALLBACK_NVLS_TEST_FAILED, -1, NULL, 0);
        run->has_nvls = false;
    } else {
        add_fact(run, FACT_CAUSE, bug == 1 ? CAUSE_STUCK : CAUSE_DIED, any_rank, NULL, 0);
        run->hangs = true;
    }
}

/* Looks at the cluster again if a fault has begun. `active` is -1 before the first look. */
static void apply_faults(struct sweep_run *run)
{
    struct cluster *cluster = run->cluster;
    const struct simulated_server *server = cluster->server;
    struct host_set hosts = {0};
    int active = 0;
    EACH_FAULT (fault, cluster)
        active += fault_is_active(cluster, fault);
    if (active == run->active)
        return;
    run->active = run->active < 0 ? 0 : active;
    run->inside = run->library = 1;
    run->rail = INFINITY;
    run->has_nvls = job_has_nvls(cluster) || (run->sweep->by_nccl && server->is_tray);
    memset(run->corrupted_rank, -1, sizeof run->corrupted_rank);
    EACH_FAULT (fault, cluster) {
        if (fault_is_active(cluster, fault))
            apply_fault(run, fault);
        for (size_t i = 0; i < COUNT_OF(hosts.words) && fault->part.gpus; i++)
            hosts.words[i] |= fault->part.hosts.words[i];
    }
    for (int host = 0; host < cluster->hosts && !run->hangs; host++)
        if (host_set_has(&hosts, host))
            apply_host_faults(run, host);
    if (job_domain_hosts(cluster) < cluster->hosts && !run->hangs)
        apply_network_faults(run);
    run->active = active;
}

/* ---- The document */

static json_t *row_of(struct sweep_run *run, uint64_t asked, bool *is_wrong)
{
    struct cluster *cluster = run->cluster;
    const int collective = run->sweep->collective, ranks = ranks_of(cluster);
    const uint64_t unit = collective == ALL_REDUCE ? 16 : 16 * (uint64_t)ranks;
    const uint64_t bytes = asked / unit * unit;
    const double factor = (collective == ALL_REDUCE ? 2.0 : 1.0) * (ranks - 1) / ranks;
    const double rate = busbw_at(run, (double)size_max(bytes, 1)) *
                        transfer_model_variation(cluster, ~(uint64_t)run->sweep->by_nccl, 0.005);
    json_t *more = json_pack("{s:I}", "unix_us", (json_int_t)cluster_unix_us(cluster));
    json_t *row = json_pack(
        "{s:I, s:s, s:s, s:o}", "size", (json_int_t)bytes, "type", "float", "redop",
        collective == ALL_REDUCE || collective == REDUCE_SCATTER ? "sum" : "none", "muster", more);
    for (enum placement half = 0; half < PLACEMENTS; half++) {
        const double busbw = rate * transfer_model_noise(cluster);
        int wrong = 0;
        EACH_FAULT (fault, cluster) {
            const int rank = run->corrupted_rank[fault - cluster->faults];
            if (rank < 0 || bytes < MIB || rng_between(&cluster->rng, 0, 1) >= fault->chance)
                continue;
            json_object_set_new(more, placement_keys[half],
                                json_pack("{s:{s:i, s:s, s:s}}", "first_wrong", "rank", rank,
                                          "expected", "1", "found", "2"));
            fault->has_corrupted = *is_wrong = true;
            wrong++;
        }
        json_object_set_new(
            row, placement_keys[half],
            json_pack("{s:f, s:f, s:f, s:i}", "time",
                      (double)size_max(bytes, 1) * factor / fmax(busbw, 1e-12) / 1e3, "alg_bw",
                      bytes && ranks > 1 ? busbw / factor : 0, "bus_bw",
                      bytes && ranks > 1 ? busbw : 0, "nwrong", wrong));
    }
    return row;
}

/* Returns whether any of them degrades the run. */
static bool put_facts(const struct cluster *cluster, struct fact_list *facts, json_t *muster)
{
    bool degrades = false;
    struct fact_entry entry;
    for (int i = 0; fact_list_get(facts, i, &entry); i++) {
        const struct run_fact *fact = &entry.fact;
        const char *subkind = run_fact_names[fact->kind].subkinds[fact->subkind];
        json_t *list = json_object_get(muster, run_fact_names[fact->kind].key);
        json_t *ranks = json_array();
        for (int rank = 0; rank < ranks_of(cluster); rank++)
            if (fact_entry_has_rank(&entry, rank))
                json_array_append_new(ranks, json_integer(rank));
        json_t *object = json_pack(
            "{s:s, s:o, s:s, s:b, s:I, s:i, s:s, s:s, s:i, s:f, s:I, s:s, s:o}",
            fact->kind == FACT_FAILOVER ? "event" : "kind", subkind, "ranks", ranks, "source",
            run_fact_source_names[fact->source], "degrades", fact->degrades, "unix_us",
            (json_int_t)cluster_unix_us(cluster), "peer", fact->peer, "nic", fact->nic, "peer_nic",
            fact->peer_nic, "driver_error", fact->driver_error, "value", fact->value, "count",
            (json_int_t)fact->count, "text", fact->text.text, "fits",
            fact->fits ? json_pack("[s]", subkind) : json_array());
        if (fact->kind == FACT_FAILOVER)
            json_object_update_new(
                object, json_pack("{s:i, s:s}", "rank", fact->rank, "cause", "no answer"));
        if (fact->kind == FACT_CAUSE && json_array_size(list) >= MAX_CAUSES_LISTED)
            json_decref(object);
        else
            json_array_append_new(list, object);
        degrades |= fact->degrades;
    }
    return degrades;
}

static json_t *document_of(struct sweep_run *run, json_t *rows, bool is_wrong)
{
    struct cluster *cluster = run->cluster;
    const bool by_nccl = run->sweep->by_nccl;
    json_t *devices = json_array();
    for (int rank = 0; rank < ranks_of(cluster) && run->sweep->soak_seconds == 0; rank++) {
        const struct rank_info *rank_info = &cluster->job.rank_infos[rank];
        json_array_append_new(
            devices, json_pack("{s:i, s:s, s:i, s:s, s:s}", "rank", rank, "hostname",
                               rank_info->host, "device", rank_info->device, "device_hex",
                               rank_info->info.bus_id, "device_info", rank_info->info.name));
    }
    json_t *muster =
        json_pack("{s:i, s:s+, s:{s:s, s:s, s:i, s:i}}", "format_version", 1, "program",
                  operation_names[sweep_collectives[run->sweep->collective]], "_perf", "config",
                  "engine", by_nccl ? "nccl" : "muster", "device", "gpu", "ranks",
                  ranks_of(cluster), "local_register", 1);
    for (enum fact_kind kind = 0; kind < FACT_WRONG_DATA; kind++)
        json_object_set_new(muster, run_fact_names[kind].key, json_array());
    if (by_nccl && run->hangs)
        fact_list_add(&run->facts,
                      run_fact_make(FACT_CAUSE, CAUSE_UNKNOWN, SOURCE_MUSTER, -1, "no progress"));
    bool fails = put_facts(cluster, by_nccl ? NULL : &cluster->job.facts, muster);
    fails |= put_facts(cluster, &run->facts, muster) || is_wrong;
    json_object_set_new(muster, "status",
                        json_string(run->hangs ? "unfinished"
                                    : fails    ? "failed"
                                               : "passed"));
    return json_pack("{s:[], s:{s:o}, s:o, s:o*, s:o*, s:o}", "env", "config", "devices", devices,
                     "results", rows, "out_of_bounds",
                     run->hangs ? NULL : json_pack("{s:i}", "count", is_wrong),
                     "average_bus_bandwidth", run->hangs ? NULL : json_object(), "muster", muster);
}

/* Sizes and repeats are those of accept/steps.c. Only a soak's largest size is generated. */
json_t *simulate_sweep(struct cluster *cluster, const struct simulated_sweep *sweep,
                       muster_error *failure)
{
    const bool soaks = sweep->soak_seconds > 0, quick = cluster->options.quick;
    const int shift = quick ? 2 : 1;
    const int sizes = soaks ? 1 : 1 + __builtin_ctzll(sweep->last_size / KIB) / shift;
    const int count = soaks ? SOAK_ROWS : sizes * (quick ? 2 : 3);
    const double began = cluster->now;
    struct sweep_run run = {cluster, sweep, .active = -1};
    bool is_wrong = false;
    if (!job_start(cluster)->can_start) {
        *failure = phrase("a host has too few GPUs");
        return NULL;
    }
    json_t *rows = json_array();
    for (int row = 0; row < count; row++) {
        cluster->now = began + (sweep->ends_at - began) * (row + 1) / count;
        cluster->seconds += (soaks ? sweep->soak_seconds : 5) / count;
        apply_faults(&run);
        if (run.hangs) {
            *failure = phrase("no progress for 30 s");
            break;
        }
        json_array_append_new(
            rows, row_of(&run, sweep->last_size >> shift * (sizes - 1 - row % sizes), &is_wrong));
    }
    json_t *document = document_of(&run, rows, is_wrong);
    fact_list_free(&run.facts);
    return document;
}

double sweep_healthy_busbw(struct cluster *cluster, const struct simulated_sweep *sweep)
{
    struct sweep_run run = {cluster, sweep, .active = -1};
    job_start(cluster);
    apply_faults(&run);
    return busbw_at(&run, (double)sweep->last_size);
}
