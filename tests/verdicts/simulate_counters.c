/* The error counters of a generated cluster: what healthy and shared hosts show, and the faults. */
#include <math.h>

#include "common/list.h"
#include "tests/verdicts/cluster.h"

struct counter_simulation {
    struct cluster *cluster;
    struct counter_report report;
    int host;
    double seconds; /* in which the next rise happens */
};

static struct counter_part gpu_part(const struct simulated_server *server, int gpu)
{
    const struct topology *topology = server->probe.topology;
    struct counter_part part = {.kind = COUNTER_PART_GPU};
    snprintf(part.name, sizeof part.name, "GPU %d", gpu);
    memcpy(part.bus, topology->devices[topology->gpus[gpu].device].bus, sizeof part.bus);
    return part;
}

static struct counter_part nic_part(const char *name)
{
    struct counter_part part = {.kind = COUNTER_PART_NIC};
    snprintf(part.name, sizeof part.name, "%.39s", name);
    return part;
}

static void add_rise(struct counter_simulation *run, struct counter_part part,
                     enum counter_group group, const char *key, int index, double increase)
{
    const uint64_t end = cluster_unix_us(run->cluster);
    struct counter_rise rise = {.part = part,
                                .group = group,
                                .index = index,
                                .increase = (uint64_t)increase,
                                .total = (uint64_t)increase,
                                .seconds = run->cluster->seconds,
                                .from_us = end - (uint64_t)(run->seconds * 1e6),
                                .to_us = end,
                                .activity = "all_reduce",
                                .is_used = part.kind == COUNTER_PART_GPU};
    snprintf(rise.host, sizeof rise.host, "node%d", run->host);
    snprintf(rise.counter, sizeof rise.counter, "%s", key);
    if (rise.increase > 0)
        MUST(list_append(&run->report.rises, &run->report.rise_count, &rise, sizeof rise, NULL));
}

/* A short burst, or up to the errors that a link's specification allows: one in 10^12 bits. */
static void add_noise(struct counter_simulation *run, struct counter_part part,
                      enum counter_group group, const char *key, int index, double burst,
                      double per_second)
{
    struct rng *rng = &run->cluster->rng;
    if (rng_one_in(rng, 8))
        add_rise(run, part, group, key, index,
                 rng_between(rng, 0, burst) + rng_between(rng, 0, per_second) * run->seconds);
}

static void add_healthy_host(struct counter_simulation *run)
{
    static const int harmless_xids[] = {13, 31, 43, 45, 63, 145};
    const struct simulated_server *server = run->cluster->server;
    struct rng *rng = &run->cluster->rng;
    const struct counter_part gpu = gpu_part(server, (int)rng_below(rng, (uint64_t)server->gpus));
    add_noise(run, gpu, COUNTERS_PCIE, "pcie_replays", COUNTER_NO_INDEX, 100, 0.5);
    add_noise(run, gpu, COUNTERS_ECC, "ecc_corrected", COUNTER_NO_INDEX, 5000, 0);
    add_noise(run, gpu, COUNTERS_XID, "xid", harmless_xids[rng_below(rng, COUNT_OF(harmless_xids))],
              2, 0);
    if (server->kind->copy_fraction > 0) {
        add_noise(run, gpu, COUNTERS_NVLINK, "nvlink_replays", 3, 10, 0.2);
        add_noise(run, gpu, COUNTERS_NVLINK, "nvlink_crc_errors", 3, 100, 10);
    }

    /* A port for storage or management may be bad, and the job does not use it. */
    add_noise(run, nic_part("mgmt0"), COUNTERS_ETHERNET, "carrier_changes", COUNTER_NO_INDEX, 8, 0);
    if (!server->rails || server->network > PORT_ROCE)
        return;
    const struct counter_part nic =
        nic_part(server_port_name(server, __builtin_ctzll(server->rails)).text);
    const enum counter_group group =
        server->network == PORT_ROCE ? COUNTERS_ROCE : COUNTERS_INFINIBAND;
    add_noise(run, nic, group, "packet_seq_err", COUNTER_NO_INDEX, 0, 1000);
    add_noise(run, nic, group, "rnr_nak_retry_err", COUNTER_NO_INDEX, 1000, 0);
    if (group == COUNTERS_INFINIBAND)
        add_noise(run, nic, group, "symbol_error", COUNTER_NO_INDEX, 10, 120.0 / 3600);
}

static void add_gpu_fault(struct counter_simulation *run, const struct planted_fault *fault,
                          int gpu)
{
    static const int grave_xids[] = {48, 62, 95, 119, 120};
    const struct simulated_server *server = run->cluster->server;
    const struct counter_part part = gpu_part(server, gpu);
    const bool has_nvlink_5 = server->probe.topology->gpus[gpu].capability >= 100;
    const double errors = fault->error_rate * run->seconds;
    if (fault->kind->effect == NVLINK_ERRORS && fault->variant)
        add_rise(run, part, COUNTERS_NVLINK,
                 has_nvlink_5 ? "nvlink_failed_recoveries" : "nvlink_recoveries", 1, 1);
    else if (fault->kind->effect == NVLINK_ERRORS)
        add_rise(run, part, COUNTERS_NVLINK,
                 has_nvlink_5 ? "nvlink_symbol_errors" : "nvlink_replays", 1, errors);
    else if (fault->kind->effect == PCIE_ERRORS)
        add_rise(run, part, COUNTERS_PCIE, "pcie_replays", COUNTER_NO_INDEX, errors);
    else if (fault->kind->effect == GRAVE_XID)
        add_rise(run, part, COUNTERS_XID, "xid",
                 grave_xids[rng_below(&run->cluster->rng, COUNT_OF(grave_xids))], 1);

    /* A GPU that falls off the bus also breaks the NVLinks of the GPUs that it is wired to. */
    if (fault->kind->effect != GPU_MISSING || fault->onset == 0)
        return;
    add_rise(run, part, COUNTERS_XID, "xid", 79, 1);
    for (int peer = 0; peer < server->gpus; peer++)
        if (peer != gpu && server->paths[gpu][peer].nvlinks > 0)
            add_rise(run, gpu_part(server, peer), COUNTERS_XID, "xid", 74, 1);
}

static void add_port_fault(struct counter_simulation *run, const struct planted_fault *fault,
                           int port)
{
    const struct simulated_server *server = run->cluster->server;
    const struct counter_part part = nic_part(server_port_name(server, port).text);
    const bool is_infiniband = server->network == PORT_INFINIBAND;
    const enum counter_group group = is_infiniband ? COUNTERS_INFINIBAND : COUNTERS_ETHERNET;
    const enum effect effect = fault->kind->effect;
    if (effect == PORT_ERRORS)
        add_rise(run, part, group, is_infiniband ? "symbol_error" : "rx_crc_errors",
                 COUNTER_NO_INDEX,
                 fmin(fault->error_rate * run->seconds, is_infiniband ? UINT16_MAX : INFINITY));
    if (effect == PORT_FLAPS || (effect == PORT_DOWN && fault->onset > 0))
        add_rise(run, part, group, is_infiniband ? "link_downed" : "carrier_changes",
                 COUNTER_NO_INDEX, is_infiniband || effect == PORT_DOWN ? 1 : 2);
}

struct counter_report simulate_counters(struct cluster *cluster)
{
    struct counter_simulation run = {cluster, .report.counters_read[COUNTERS_XID] = 1};
    for (run.host = 0; run.host < cluster->hosts; run.host++) {
        run.seconds = cluster->seconds;
        add_healthy_host(&run);
        EACH_FAULT (fault, cluster) {
            if (!host_set_has(&fault->part.hosts, run.host))
                continue;
            run.seconds = cluster->seconds * (1 - fault->onset / STAGE_AFTER);
            for (uint64_t left = fault->part.gpus; left; left &= left - 1)
                add_gpu_fault(&run, fault, __builtin_ctzll(left));
            for (uint64_t left = fault->part.ports; left; left &= left - 1)
                add_port_fault(&run, fault, __builtin_ctzll(left));
        }
    }
    return run.report;
}
