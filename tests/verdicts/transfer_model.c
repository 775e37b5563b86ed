/*
 * How fast a transfer is. It has a healthy rate, each fault on its way sets a limit, and the lowest
 * counts. A healthy network has full bisection bandwidth, and spreads its flows evenly.
 */
#include <math.h>

#include "tests/verdicts/cluster.h"

/* Of a port's rate: what is left after the headers. */
#define RDMA_FRACTION 0.97
#define TCP_FRACTION 0.94

/* Of a PCIe copy: while the other direction runs too, and through staging buffers of the host. */
#define PCIE_BOTH_WAYS 0.85
#define STAGED_FRACTION 0.7

static double normal(struct rng *rng)
{
    return sqrt(-2 * log(rng_between(rng, 1e-300, 1))) * cos(rng_between(rng, 0, 2 * M_PI));
}

double transfer_model_noise(struct cluster *cluster)
{
    const double spike = rng_one_in(&cluster->rng, 500) ? rng_between(&cluster->rng, 0.3, 0.9) : 1;
    return spike * (1 + 0.02 * normal(&cluster->rng));
}

double transfer_model_variation(const struct cluster *cluster, uint64_t part, double deviation)
{
    struct rng rng = {cluster->variation ^ part * UINT64_C(0x9e3779b97f4a7c15)};
    return 1 + deviation * rng_between(&rng, -sqrt(3), sqrt(3));
}

static int gpu_of(const struct simulated_flow *flow, int end)
{
    return flow->gpus[flow->gpus[end] < 0 ? !end : end];
}

static double pcie_factor(const struct simulated_flow *flow)
{
    return flow->both_ways ? PCIE_BOTH_WAYS : 1;
}

static bool uses_nvlink(const struct simulated_server *server, const struct simulated_flow *flow)
{
    return flow->kind == LINK_MNNVL ||
           (flow->kind == LINK_GPU_PAIR && server->paths[flow->gpus[0]][flow->gpus[1]].nvlinks > 0);
}

/* Kernels use peer access only within a PCIe switch. */
static bool uses_memory(const struct simulated_server *server, const struct simulated_flow *flow,
                        int end)
{
    if (flow->kind != LINK_GPU_PAIR)
        return flow->kind == LINK_HOST_MEMORY || flow->staged[end];
    return flow->by_kernel && !uses_nvlink(server, flow) &&
           server->paths[flow->gpus[0]][flow->gpus[1]].distance > PCI_PXB;
}

static double port_rate(const struct simulated_server *server, int port)
{
    const struct nic_port *nic = &server->probe.topology->ports[port];
    return (nic->kind == PORT_ETHERNET ? TCP_FRACTION : RDMA_FRACTION) * nic->mbps /
           MEGABITS_PER_GIGABYTE;
}

/* How many flows like this one leave those GPUs at the same time; at least this one. */
static int flows_of(const struct simulated_server *server, const struct simulated_flow *flow,
                    uint64_t gpus)
{
    uint64_t senders = 0;
    int ports = 0;
    for (uint64_t left = server->rails; left && flow->kind == LINK_RAIL; left &= left - 1) {
        const uint64_t sender = gpus & 1U << server->gpu_of_port[__builtin_ctzll(left)];
        senders |= sender;
        ports += sender != 0;
    }
    return (int)size_max(flow->in_sweep ? ports
                         : flow->alone  ? 1
                                        : __builtin_popcountll(senders),
                         1);
}

/* The rate at which a flow can pass between a GPU's PCIe switch and the memory of its host. */
static double memory_rate(const struct simulated_server *server, const struct simulated_flow *flow,
                          int end)
{
    const int gpu = gpu_of(flow, end);
    const double rate =
        server->to_memory[gpu] / flows_of(server, flow, server->same_switch[gpu] | 1U << gpu);
    /* Where a GPU and its NIC share a switch, staged data crosses the switch's uplink twice. */
    if (flow->kind == LINK_RAIL)
        return flow->by_kernel ? STAGED_FRACTION * rate / (server->same_switch[gpu] ? 2 : 1) : rate;
    return rate * pcie_factor(flow) * (flow->kind == LINK_GPU_PAIR ? 0.6 : 1);
}

static double healthy_rate(const struct simulated_server *server, const struct simulated_flow *flow)
{
    if (flow->kind == LINK_HOST_MEMORY)
        return memory_rate(server, flow, 0);
    if (flow->kind == LINK_RAIL) {
        double rate = flow->by_kernel ? 0.985 : 1;
        rate *= fmin(port_rate(server, flow->ports[0]), port_rate(server, flow->ports[1]));
        for (int end = 0; end < 2; end++)
            rate = flow->staged[end] ? fmin(rate, memory_rate(server, flow, end)) : rate;
        return rate * (flow->both_ways && !flow->in_sweep ? 0.98 : 1);
    }
    const struct topology_path *path = flow->kind == LINK_MNNVL
                                           ? &server->paths[0][1]
                                           : &server->paths[flow->gpus[0]][flow->gpus[1]];
    if (path->nvlinks > 0)
        return path->nvlink_gbps * server->kind->copy_fraction * (flow->both_ways ? 0.98 : 1) *
               (flow->by_kernel ? 0.85 : 1);
    if (uses_memory(server, flow, 0))
        return memory_rate(server, flow, 0);
    return server->pcie[flow->gpus[0]] * pcie_factor(flow) * (flow->by_kernel ? 0.9 : 1) *
           (path->distance <= PCI_PXB   ? 1
            : path->distance == PCI_SYS ? 0.7
                                        : 0.9);
}

/* What a fault of the PCIe tree or of the host's memory leaves of a flow at that end. */
static double pcie_limit(const struct simulated_server *server, const struct planted_fault *fault,
                         const struct simulated_flow *flow, int end)
{
    const int gpu = gpu_of(flow, end);
    const enum effect effect = fault->kind->effect;
    if (uses_nvlink(server, flow))
        return INFINITY;
    if (effect == PCIE_SLOW || effect == PCIE_NARROW) {
        if (flow->kind == LINK_RAIL && flow->staged[end] && !flow->by_kernel)
            return INFINITY;
        return fault->fraction * server->pcie[gpu] / flows_of(server, flow, 1U << gpu) *
               (flow->kind == LINK_RAIL ? 1 : pcie_factor(flow));
    }
    if (uses_memory(server, flow, end))
        return fault->fraction * memory_rate(server, flow, end);
    const bool leaves_switch =
        flow->kind == LINK_GPU_PAIR && !(fault->part.gpus >> flow->gpus[!end] & 1);
    return leaves_switch ? fault->fraction * server->to_memory[gpu] * pcie_factor(flow) : INFINITY;
}

static double gpu_limit(const struct simulated_server *server, const struct planted_fault *fault,
                        const struct simulated_flow *flow, double healthy, const bool at[2])
{
    /* Without any NVLink, a pair falls back on PCIe. */
    const double slowed = fault->fraction * healthy;
    const double over_pcie = 0.6 * server->to_memory[0];
    switch (fault->kind->effect) {
    case NVLINKS_SLOW:
        return uses_nvlink(server, flow) ? slowed : INFINITY;
    case NVLINKS_DOWN:
        return !uses_nvlink(server, flow) || (fault->kind->location == AT_PAIR && at[0] != at[1])
                   ? INFINITY
               : slowed > 0 ? slowed
                            : fmin(over_pcie, healthy / 2);
    case PAIR_SLOW:
        return flow->kind == LINK_GPU_PAIR && at[0] && at[1] ? slowed : INFINITY;
    case CLOCKS_LOW:
    case THROTTLED:
        return (flow->kind == LINK_GPU_PAIR || flow->kind == LINK_MNNVL) && flow->by_kernel
                   ? slowed
                   : INFINITY;
    case GPU_MISSING:
    case GPU_HUNG:
        return 0;
    case GPU_CORRUPTS:
        return at[1] && flow->gpus[1] >= 0 ? healthy : INFINITY;
    case PCIE_SLOW:
    case PCIE_NARROW:
    case UPLINK_SLOW:
    case UPLINK_NARROW:
    case MEMORY_SLOW:
        return pcie_limit(server, fault, flow, at[1]);
    default:
        return INFINITY;
    }
}

static double network_limit(const struct cluster *cluster, const struct planted_fault *fault,
                            const struct simulated_flow *flow, const bool at[2])
{
    const struct simulated_server *server = cluster->server;
    const struct topology *topology = server->probe.topology;
    const int port = flow->ports[at[1]];
    const double slowed = fault->fraction * port_rate(server, port);
    switch (fault->kind->effect) {
    case PORT_SLOW_ONE_WAY:
        return at[fault->variant] ? slowed : INFINITY;
    case PORT_SLOW_BOTH_WAYS:
        return flow->both_ways ? slowed : INFINITY;
    case PORT_NARROW:
        return PCIE_FRACTION * fault->fraction *
               pci_link_gbps(topology->devices[topology->ports[port].device].link) /
               (flow->in_sweep ? __builtin_popcountll(fault->part.ports) : 1);
    case PATH_SLOW:
        return at[0] && at[1] ? slowed : INFINITY;
    case TRUNK_SLOW: {
        /* A trunk's rate is the most that the hosts of this job could send through it. */
        const int inside = host_set_count(&fault->part.hosts);
        const double ports =
            fmin(inside, cluster->hosts - inside) * __builtin_popcountll(fault->part.ports);
        const double load = flow->both_ways ? fault->load[0] + fault->load[1]
                                            : fault->load[at[1] != flow->direction];
        return at[0] != at[1] ? slowed * ports / fmax(load, 1) : INFINITY;
    }
    default:
        return slowed;
    }
}

static double limit_of(const struct cluster *cluster, const struct planted_fault *fault,
                       const struct simulated_flow *flow, double healthy)
{
    const struct faulty_part *part = &fault->part;
    if (fault->error_rate > 0)
        return INFINITY;
    if (fault->kind->location == AT_ENGINE) {
        const bool meets_it = fault->variant && flow->by_kernel && !flow->in_sweep;
        return meets_it ? fault->fraction * healthy : INFINITY;
    }
    bool at[2];
    for (int end = 0; end < 2; end++)
        at[end] = host_set_has(&part->hosts, flow->hosts[end]) &&
                  (part->ports ? flow->kind == LINK_RAIL && part->ports >> flow->ports[end] & 1
                               : part->gpus >> gpu_of(flow, end) & 1);
    if (!at[0] && !at[1])
        return INFINITY;
    return part->ports ? network_limit(cluster, fault, flow, at)
                       : gpu_limit(cluster->server, fault, flow, healthy, at);
}

struct simulated_transfer transfer_model_run(const struct cluster *cluster,
                                             const struct simulated_flow *flow)
{
    struct simulated_transfer transfer = {.healthy = healthy_rate(cluster->server, flow)};
    transfer.passes_small = true;
    transfer.rate = transfer.healthy;
    EACH_FAULT (fault, cluster) {
        const double limit = fault_is_active(cluster, fault)
                                 ? limit_of(cluster, fault, flow, transfer.healthy)
                                 : INFINITY;
        transfer.limits[fault - cluster->faults] = limit;
        transfer.rate = fmin(transfer.rate, limit);
        transfer.passes_small &= limit > 0 || fault->kind->effect == PORT_MTU;

        /* On a short path, TCP loses about a quarter of its rate to 1% of loss. */
        if (fault->kind->effect == PORT_LOSSY && isfinite(limit))
            transfer.loss = fmin((1 / fault->fraction - 1) / 30, 0.3);
    }
    return transfer;
}
