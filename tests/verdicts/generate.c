/* Drawing a cluster: its kind, its size, its faults, and the options that its operator gives. */
#include <math.h>

#include "tests/verdicts/cluster.h"

const struct fault_type fault_types[FAULT_TYPES] = {
    {"GPU: NVLinks down", NVLINKS_DOWN, AT_GPU, 6, false},
    {"GPU: NVLinks slow", NVLINKS_SLOW, AT_GPU, 6, false},
    {"GPU: PCIe narrow", PCIE_NARROW, AT_GPU, 4, false},
    {"GPU: PCIe slow", PCIE_SLOW, AT_GPU, 4, false},
    {"GPU: throttled", THROTTLED, AT_GPU, 3, false},
    {"GPU: clocks set low", CLOCKS_LOW, AT_GPU, 2, false},
    {"GPU: missing", GPU_MISSING, AT_GPU, 3, true},
    {"GPU: hung", GPU_HUNG, AT_GPU, 3, true},
    {"GPU: corrupts memory", GPU_CORRUPTS, AT_GPU, 3, false},
    {"GPU: corrupts sums", SUMS_WRONG, AT_GPU, 1, false},
    {"pair: NVLinks down", NVLINKS_DOWN, AT_PAIR, 6, false},
    {"pair: slow", PAIR_SLOW, AT_PAIR, 4, false},
    {"pair: dead", PAIR_SLOW, AT_PAIR, 1, true},
    {"PCIe uplink: narrow", UPLINK_NARROW, AT_PCIE_SWITCH, 3, false},
    {"PCIe uplink: slow", UPLINK_SLOW, AT_PCIE_SWITCH, 3, false},
    {"host: NVSwitch down", NVLINKS_DOWN, AT_HOST, 2, false},
    {"host: all NVLinks slow", NVLINKS_SLOW, AT_HOST, 4, false},
    {"host: memory slow", MEMORY_SLOW, AT_HOST, 2, false},
    {"host: no NVLS", NO_NVLS, AT_HOST, 8, false},
    {"host: outside clique", OUTSIDE_CLIQUE, AT_HOST, 16, true},
    {"host: no GPUDirect", NO_GPUDIRECT, AT_HOST, 6, true},
    {"host: all NICs slow", PORT_SLOW, AT_HOST_NICS, 6, false},
    {"NIC: slow", PORT_SLOW, AT_NIC, 8, false},
    {"NIC: slow one way", PORT_SLOW_ONE_WAY, AT_NIC, 5, false},
    {"NIC: slow if both run", PORT_SLOW_BOTH_WAYS, AT_NIC, 4, false},
    {"NIC: lossy", PORT_LOSSY, AT_NIC, 5, false},
    {"NIC: lower port rate", PORT_RATE, AT_NIC, 4, false},
    {"NIC: PCIe narrow", PORT_NARROW, AT_NIC, 4, false},
    {"NIC: down", PORT_DOWN, AT_NIC, 6, true},
    {"NIC: silently dead", PORT_SLOW, AT_NIC, 5, true},
    {"NIC: corrupts", PORT_CORRUPTS, AT_NIC, 3, false},
    {"NIC: small MTU", PORT_MTU, AT_NIC, 10, true},
    {"leaf: slow", PORT_SLOW, AT_LEAF, 12, false},
    {"leaf: silently dead", PORT_SLOW, AT_LEAF, 6, true},
    {"leaf: ports down", PORT_DOWN, AT_LEAF, 6, true},
    {"trunk: choked", TRUNK_SLOW, AT_TRUNK, 16, false},
    {"trunk: dead", TRUNK_SLOW, AT_TRUNK, 6, true},
    {"path: slow", PATH_SLOW, AT_PATH, 4, false},
    {"path: dead", PATH_SLOW, AT_PATH, 2, true},
    {"rail: slow", PORT_SLOW, AT_RAIL, 6, false},
    {"fabric: slow", PORT_SLOW, AT_FABRIC, 5, false},
    {"NCCL: slow", LIBRARY_SLOW, AT_NCCL, 3, false},
    {"NCCL: broken", LIBRARY_BROKEN, AT_NCCL, 3, true},
    {"engine: slow", LIBRARY_SLOW, AT_ENGINE, 3, false},
    {"engine: corrupts", LIBRARY_CORRUPTS, AT_ENGINE, 2, false},
    {"engine: broken", LIBRARY_BROKEN, AT_ENGINE, 4, true},
    {"GPU: NVLink errors", NVLINK_ERRORS, AT_GPU, 5, false},
    {"GPU: PCIe replays", PCIE_ERRORS, AT_GPU, 3, false},
    {"GPU: grave Xid", GRAVE_XID, AT_GPU, 3, false},
    {"host: NVSwitch errors", NVLINK_ERRORS, AT_HOST, 3, false},
    {"NIC: damaged packets", PORT_ERRORS, AT_NIC, 5, false},
    {"NIC: flaps", PORT_FLAPS, AT_NIC, 5, false},
};

static int below(struct cluster *cluster, int limit)
{
    return (int)rng_below(&cluster->rng, (uint64_t)limit);
}

static bool in_percent(struct cluster *cluster, int percent)
{
    return below(cluster, 100) < percent;
}

static int any_bit(struct cluster *cluster, uint64_t bits)
{
    for (int skip = below(cluster, __builtin_popcountll(bits)); skip > 0; skip--)
        bits &= bits - 1;
    return __builtin_ctzll(bits);
}

static void draw_shape(struct cluster *cluster, int max_hosts)
{
    /* Below this percentile, a cluster has between so many hosts. */
    static const int sizes[][3] = {{28, 1, 1},  {38, 2, 2},   {56, 3, 4},    {73, 5, 8},
                                   {85, 9, 18}, {95, 19, 64}, {100, 65, 256}};
    const struct server_kind *kind;
    do
        kind = &server_kinds[below(cluster, SERVER_KINDS)];
    while (below(cluster, 20) >= kind->weight);
    const struct simulated_server *server = cluster->server = server_of_kind(kind);
    const int max = (int)size_min(max_hosts, kind->max_hosts);
    for (cluster->hosts = INT_MAX; cluster->hosts > max;) {
        const int percent = below(cluster, 100);
        int size = 0;
        while (percent >= sizes[size][0])
            size++;
        const int high = sizes[size][1] > max ? sizes[size][2] : (int)size_min(sizes[size][2], max);
        cluster->hosts = (int)exp(rng_between(&cluster->rng, log(sizes[size][1]), log(high + 1)));
        cluster->hosts = sizes[size][1] > 64 && in_percent(cluster, 10) ? high : cluster->hosts;
    }
    cluster->is_rail_optimised = server->network <= PORT_ROCE && in_percent(cluster, 60);
    cluster->leaf_hosts = (cluster->is_rail_optimised ? 4 : 2) << below(cluster, 4);
    if (server->is_tray) {
        if (cluster->hosts > RACK_HOSTS || (cluster->hosts > 8 && max >= RACK_HOSTS))
            cluster->hosts = RACK_HOSTS * (int)size_max(cluster->hosts / RACK_HOSTS, 1);
        cluster->leaf_hosts = cluster->hosts > RACK_HOSTS ? RACK_HOSTS : 9;
    }
}

/* Otherwise only the operator knows how many GPUs there should be. */
static bool shows_missing_gpu(const struct cluster *cluster)
{
    const struct simulated_server *server = cluster->server;
    return cluster->hosts > 1 || (server->is_switched && !server->is_guest);
}

static void draw_options(struct cluster *cluster)
{
    static const double soaks[] = {40, 120, 600, 1800};
    const struct simulated_server *server = cluster->server;
    struct accept_options *options = &cluster->options;
    *options = (struct accept_options){.timeout_seconds = 30, .gpus = NOT_GIVEN};
    MUST(local_settings_read(&options->local, NULL));
    options->quick = in_percent(cluster, 35);
    options->soak_seconds = in_percent(cluster, 30) ? soaks[below(cluster, COUNT_OF(soaks))] : 0;
    options->only_nccl = in_percent(cluster, 12) || server->network == PORT_EFA;
    cluster->has_nccl = in_percent(cluster, 60) || options->only_nccl;
    cluster->process_for_each_gpu = in_percent(cluster, 30) && cluster->hosts > 1;
    options->expected_gpus =
        in_percent(cluster, 30) || !shows_missing_gpu(cluster) ? server->gpus : NOT_GIVEN;
    options->expected_nics =
        in_percent(cluster, 30) && server->rails ? __builtin_popcountll(server->rails) : NOT_GIVEN;
    if (server->network == PORT_ETHERNET && cluster->hosts > 1)
        options->links.nic_gbyte_s =
            (double)server->probe.topology->ports[__builtin_ctzll(server->rails)].mbps /
            MEGABITS_PER_GIGABYTE;
    if (in_percent(cluster, server->kind->published ? 10 : 50)) {
        cluster->has_baseline = in_percent(cluster, 50);
        cluster->has_figures = !cluster->has_baseline;
    }
}

/* Whether this cluster has such a part, and its job uses the part. */
static bool can_happen(const struct cluster *cluster, const struct planted_fault *fault)
{
    const struct simulated_server *server = cluster->server;
    const enum location location = fault->kind->location;
    const int gpu = __builtin_ctzll(fault->part.gpus | 1U << MAX_GPUS) % MAX_GPUS;
    const int peer = 63 - __builtin_clzll(fault->part.gpus | 1);
    const struct topology_path *path = &server->paths[gpu][peer];
    const int inside = host_set_count(&fault->part.hosts);
    const bool has_reference =
        server->kind->published || cluster->has_baseline || cluster->has_figures;
    const bool uses_network = location >= AT_NIC && location <= AT_FABRIC;

    /* The rendezvous uses the same Ethernet, so the job would never start. */
    if (uses_network && server->network == PORT_ETHERNET && fault->kind->is_dead &&
        fault->kind->effect != PORT_MTU)
        return false;
    /* A leaf with one host is that host's port, and one with all but one is a rail. */
    if ((location == AT_LEAF || location == AT_TRUNK) &&
        (inside < 2 || cluster->hosts < inside + 2))
        return false;
    if ((uses_network && cluster->hosts == 1) || (location == AT_NCCL && !cluster->has_nccl) ||
        (location == AT_ENGINE && cluster->options.only_nccl) ||
        (location == AT_PCIE_SWITCH && !fault->part.gpus))
        return false;
    switch (fault->kind->effect) {
    case NVLINKS_DOWN:
        return location == AT_PAIR ? !server->is_switched && path->nvlinks : server->is_switched;
    case NVLINKS_SLOW:
        return server->kind->copy_fraction > 0;
    case NVLINK_ERRORS:
        return location == AT_HOST ? server->is_switched : server->kind->copy_fraction > 0;
    case PORT_ERRORS:
    case PORT_FLAPS:
        return server->network != PORT_EFA;
    case PAIR_SLOW:
        return path->nvlinks || path->distance <= PCI_PXB;
    case PCIE_NARROW:
        return !server->is_tray;
    case NO_NVLS:
        return job_has_nvls(cluster);
    case OUTSIDE_CLIQUE:
        return server->is_tray && cluster->hosts > 1;
    case NO_GPUDIRECT:
        return cluster->hosts > 1 && server->probe.direct[0];
    case PORT_RATE:
        return server->network <= PORT_ROCE;
    case PORT_NARROW:
        return server->network != PORT_ETHERNET;
    case PORT_DOWN:
        return location == AT_NIC || fault->part.ports != server->rails;
    case PORT_MTU:
        return server->network == PORT_ROCE || server->network == PORT_ETHERNET;
    case LIBRARY_SLOW:
        return has_reference;
    default:
        return true;
    }
}

static struct faulty_part draw_part(struct cluster *cluster, enum location location)
{
    const struct simulated_server *server = cluster->server;
    const uint64_t all_gpus = (1U << server->gpus) - 1;
    const int host = below(cluster, cluster->hosts), gpu = below(cluster, server->gpus);
    const uint64_t port = server->rails ? UINT64_C(1) << any_bit(cluster, server->rails) : 0;
    const bool by_leaf = location == AT_LEAF || location == AT_TRUNK;
    struct faulty_part part = {0};
    for (int other = 0; other < cluster->hosts; other++)
        if (other == host || location >= AT_RAIL ||
            (by_leaf && other / cluster->leaf_hosts == host / cluster->leaf_hosts))
            host_set_add(&part.hosts, other);
    if (location == AT_PATH && cluster->hosts > 1)
        host_set_add(&part.hosts, (host + 1 + below(cluster, cluster->hosts - 1)) % cluster->hosts);
    if (location == AT_GPU || location == AT_PAIR)
        part.gpus = 1U << gpu;
    if (location == AT_PAIR)
        part.gpus |= 1U << any_bit(cluster, all_gpus & ~part.gpus);
    if (location == AT_PCIE_SWITCH || location == AT_HOST)
        part.gpus = location == AT_HOST ? all_gpus : server->same_switch[gpu];
    if (location >= AT_NIC && location <= AT_FABRIC)
        part.ports = location == AT_HOST_NICS || location == AT_FABRIC ||
                             (by_leaf && !cluster->is_rail_optimised)
                         ? server->rails
                         : port;
    return part;
}

static double draw_fraction(struct cluster *cluster, const struct planted_fault *fault)
{
    const struct simulated_server *server = cluster->server;
    const enum location location = fault->kind->location;
    const int links = server
                          ->paths[__builtin_ctzll(fault->part.gpus | 1U << 7)]
                                 [63 - __builtin_clzll(fault->part.gpus | 1)]
                          .nvlinks;
    const int own = server->probe.topology->gpus->switch_links;
    const int percent = below(cluster, 100);
    switch (fault->kind->effect) {
    case NVLINKS_DOWN:
        /* A board has six switches for 12 links, four with 4 or 5 of 18, or two with 9. */
        if (location == AT_HOST)
            return own == 12         ? 10. / 12
                   : server->is_tray ? 16. / 18
                   : percent < 50    ? 14. / 18
                                     : 0.5;
        if (location == AT_PAIR)
            return (double)below(cluster, links) / links;
        return (double)(percent < 50 ? own - 1 - below(cluster, 2) : below(cluster, own)) / own;
    case PCIE_NARROW:
    case UPLINK_NARROW:
    case PORT_NARROW:
    case PORT_RATE:
        return percent < 70 ? 0.5 : 0.25;
    case NO_NVLS:
        return server->is_tray ? 680. / 850 : server->kind->ring / server->kind->busbw[0];
    case GPU_CORRUPTS:
    case SUMS_WRONG:
    case PORT_CORRUPTS:
    case LIBRARY_CORRUPTS:
        return 1;
    default:
        return fault->kind->is_dead ? 0
               : percent < 15       ? rng_between(&cluster->rng, 0.8, 0.97)
               : percent < 85       ? rng_between(&cluster->rng, 0.35, 0.8)
                                    : rng_between(&cluster->rng, 0.03, 0.35);
    }
}

/* They share one PCIe link. */
static uint64_t ports_of_card(const struct simulated_server *server, int port)
{
    const struct topology *topology = server->probe.topology;
    const char *bus = topology->devices[topology->ports[port].device].bus;
    uint64_t ports = 0;
    for (int other = 0; other < topology->port_count; other++)
        if (strncmp(topology->devices[topology->ports[other].device].bus, bus, strcspn(bus, ".")) ==
            0)
            ports |= UINT64_C(1) << other;
    return ports & server->rails;
}

static bool shares_device(const struct cluster *cluster, const struct planted_fault *new)
{
    EACH_FAULT (fault, cluster)
        if (fault->kind->location == new->kind->location &&
            memcmp(&fault->part, &new->part, sizeof new->part) == 0)
            return true;
    return false;
}

static void add_fault(struct cluster *cluster)
{
    struct planted_fault fault;
    do {
        /* One bad batch of cables or cards gives several faults of a kind. */
        const bool repeats = cluster->fault_count > 0 && in_percent(cluster, 5);
        fault = (struct planted_fault){.kind = repeats ? cluster->faults->kind
                                                       : &fault_types[below(cluster, FAULT_TYPES)]};
        fault.part = draw_part(cluster, fault.kind->location);
        if (fault.kind->effect == PORT_NARROW && fault.part.ports)
            fault.part.ports = ports_of_card(cluster->server, __builtin_ctzll(fault.part.ports));
    } while (below(cluster, 16) >= fault.kind->weight || !can_happen(cluster, &fault) ||
             shares_device(cluster, &fault));
    const enum effect effect = fault.kind->effect;
    fault.fraction = draw_fraction(cluster, &fault);
    fault.variant = in_percent(cluster, 50);
    if (effect >= NVLINK_ERRORS) {
        /* From a hundred times the errors that a link's specification allows. */
        fault.error_rate = exp(rng_between(&cluster->rng, log(50), log(50000)));
        fault.fraction = 1;
    } else if (fault.fraction == 1)
        fault.chance = in_percent(cluster, 60) ? 1 : rng_between(&cluster->rng, 0.02, 0.5);

    /* Software and settings are wrong from the start, and hardware may fail at any time. */
    const bool is_setting = fault.kind->location >= AT_NCCL || effect == NO_NVLS ||
                            effect == OUTSIDE_CLIQUE || effect == NO_GPUDIRECT ||
                            effect == PORT_MTU;
    if (in_percent(cluster, 25) && !is_setting)
        fault.onset = STAGE_LINKS + below(cluster, cluster->options.soak_seconds > 0 ? 3 : 2) +
                      rng_between(&cluster->rng, 0.05, 0.9);
    cluster->faults[cluster->fault_count++] = fault;
}

void generate_cluster(struct cluster *cluster, uint64_t seed, int number, int max_hosts)
{
    *cluster = (struct cluster){.rng = {seed << 32 ^ (uint64_t)number}};
    cluster->rng.state = rng_bits(&cluster->rng);
    cluster->variation = rng_bits(&cluster->rng);
    draw_shape(cluster, max_hosts);
    draw_options(cluster);
    const int percent = below(cluster, 100);
    const int count = percent < 33 ? 0 : percent < 80 ? 1 : percent < 93 ? 2 : 3 + percent % 2;
    while (cluster->fault_count < count)
        add_fault(cluster);
}

static muster_error describe_fault(const struct cluster *cluster, const struct planted_fault *fault)
{
    static const char *const stages[] = {"", " from the links", " from the sweeps",
                                         " from the soak"};
    const struct faulty_part *part = &fault->part;
    const enum location location = fault->kind->location;
    muster_error text = phrase("[%s", fault->kind->name);
    for (int host = 0, count = 0; host < cluster->hosts && location < AT_RAIL; host++)
        if (host_set_has(&part->hosts, host) &&
            (++count == 1 || count == host_set_count(&part->hosts)))
            text = phrase("%s%s%d", text.text,
                          count == 1            ? ", node"
                          : location == AT_PATH ? "+"
                                                : "-",
                          host);
    for (int gpu = 0; gpu < MAX_GPUS && location < AT_HOST; gpu++)
        if (part->gpus >> gpu & 1)
            text = phrase("%s GPU %d", text.text, gpu);
    if (__builtin_popcountll(part->ports) == 1)
        text = phrase("%s %s", text.text,
                      server_port_name(cluster->server, __builtin_ctzll(part->ports)).text);
    if (!fault->kind->is_dead && fault->error_rate == 0)
        text = phrase(fault->chance > 0 ? "%s, in %.0f%% of transfers" : "%s, at %.0f%%", text.text,
                      100 * (fault->chance > 0 ? fault->chance : fault->fraction));
    return phrase("%s%s]", text.text, stages[(int)fault->onset]);
}

muster_error generate_describe(const struct cluster *cluster)
{
    const struct accept_options *options = &cluster->options;
    muster_error text = phrase("%d x %s", cluster->hosts, cluster->server->kind->name);
    if (cluster->hosts > 1)
        text = phrase("%s, %s by %d", text.text,
                      cluster->is_rail_optimised ? "rails" : "leaf-spine", cluster->leaf_hosts);
    text = phrase("%s%s%s%s%s%s:%s", text.text, options->quick ? ", quick" : "",
                  options->soak_seconds > 0 ? ", soak" : "",
                  options->only_nccl  ? ", only NCCL"
                  : cluster->has_nccl ? ", NCCL"
                                      : "",
                  cluster->has_baseline ? ", baseline" : "",
                  cluster->has_figures ? ", figures" : "", cluster->fault_count ? "" : " healthy");
    EACH_FAULT (fault, cluster)
        text = phrase("%s %s", text.text, describe_fault(cluster, fault).text);
    return text;
}
