/* Registering a rank's regions as MRs, including GPU memory (GPUDirect RDMA). */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "transport/net/verbs/internal_verbs.h"

/* Where the kernel has no relaxed ordering, the library leaves the flag out. */
static int access_flags(const struct verbs_port *port, int index)
{
    const struct verbs_provider *provider = port->provider;
    const bool on_gpu = provider->regions[index].on_gpu && !verbs_uses_mirror(port, index);
    const bool relaxed = provider->settings->ib_relaxed_ordering != FEATURE_OFF;
    return IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
           (relaxed ? IBV_ACCESS_RELAXED_ORDERING : 0) |
           (on_gpu ? IBV_ACCESS_REMOTE_READ : 0); /* for the flush */
}

/* The kernel counts a region once for each NIC. */
static uint64_t locked_bytes(const struct verbs_provider *provider)
{
    uint64_t bytes = provider->later_locked_bytes;
    for (int kind = 0; kind < REGION_COUNT; kind++)
        if (!provider->regions[kind].on_gpu)
            bytes += provider->regions[kind].bytes * (uint64_t)provider->base.nic_count;
    for (int i = 0; i < provider->base.nic_count; i++)
        bytes += provider->ports[i].uses_mirror ? provider->regions[REGION_DATA].bytes : 0;
    for (const struct verbs_cq_pool *pool = provider->pools; pool; pool = pool->next)
        bytes += pool->conn_memory_bytes;
    return bytes;
}

muster_status verbs_fail_to_lock(const struct verbs_port *port, const char *action, uint64_t bytes,
                                 muster_error *error)
{
    const int cause = errno;
    struct rlimit limit;
    if ((cause != ENOMEM && cause != EPERM) || getrlimit(RLIMIT_MEMLOCK, &limit) != 0 ||
        limit.rlim_cur == RLIM_INFINITY)
        return FAIL(error, MUSTER_SYSTEM, "%s cannot %s: %s", port->name, action, strerror(cause));
    return FAIL(error, MUSTER_NO_MEMORY,
                "%s cannot %s: %s. This rank must lock at least %" PRIu64
                " bytes, and its limit is %" PRIu64 ". Set `ulimit -l unlimited` inside the job "
                "(Docker: --ulimit memlock=-1; systemd and slurmd: LimitMEMLOCK=infinity)",
                port->name, action, strerror(cause), locked_bytes(port->provider) + bytes,
                (uint64_t)limit.rlim_cur);
}

/* A kernel and driver that support dma-bufs reject the descriptor, and not the call. */
bool verbs_supports_dma_buf(const struct verbs_port *port)
{
    if (port->provider->settings->dma_buf == FEATURE_OFF)
        return false;
    errno = 0;
    port->provider->library.reg_dmabuf_mr(port->pd, 0, 0, 0, -1, 0);
    return errno != EOPNOTSUPP && errno != EPROTONOSUPPORT;
}

static bool has_peermem(const struct verbs_provider *provider)
{
    static const char *const paths[] = {"module/nvidia_peermem/version",
                                        "kernel/mm/memory_peers/nv_mem/version",
                                        "kernel/mm/memory_peers/nv_mem_nc/version"};
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%s", provider->library.sysfs, paths[i]);
        if (access(path, F_OK) == 0)
            return true;
    }
    return false;
}

static muster_status check_gdr_support(const struct verbs_port *port, bool gpu_has_dma_buf,
                                       muster_error *why)
{
    if ((gpu_has_dma_buf && port->has_dma_buf) || has_peermem(port->provider))
        return MUSTER_OK;
    if (port->provider->settings->dma_buf == FEATURE_OFF)
        return FAIL(why, MUSTER_UNSUPPORTED,
                    "nvidia-peermem is not loaded, and NCCL_DMABUF_ENABLE is 0");
    return FAIL(why, MUSTER_UNSUPPORTED,
                "nvidia-peermem is not loaded, and %s has no dma-buf support",
                gpu_has_dma_buf ? port->name : "the GPU's driver");
}

bool verbs_reaches_gpu(struct net_provider *base, int nic, enum pci_distance distance,
                       bool gpu_has_dma_buf, muster_error *why)
{
    static const char *const names[] = {"LOC", "PIX", "PXB", "PHB", "SYS"};
    const struct verbs_provider *provider = (const struct verbs_provider *)base;
    const int level = provider->settings->gdr_level;
    if (level == PCI_LOC)
        error_format(why, "NCCL_NET_GDR_LEVEL is LOC");
    else if ((int)distance > level)
        error_format(why,
                     "%s is at distance %s from the GPU, and NCCL_NET_GDR_LEVEL is %s "
                     "(set NCCL_NET_GDR_LEVEL=%s to allow it)",
                     base->nics[nic].name, names[distance], names[level], names[distance]);
    else
        return check_gdr_support(&provider->ports[nic], gpu_has_dma_buf, why) == MUSTER_OK;
    return false;
}

static muster_status reg_gpu_mr(struct verbs_port *port, int index, muster_error *error)
{
    const struct verbs_provider *provider = port->provider;
    const struct net_region *region = &provider->regions[index];
    const uint64_t address = (uintptr_t)region->start;
    TRY(check_gdr_support(port, region->dma_buf >= 0, error));

    const char *mechanism = "dma-buf";
    if (region->dma_buf >= 0 && port->has_dma_buf) {
        port->mrs[index] = provider->library.reg_dmabuf_mr(
            port->pd, 0, region->bytes, address, region->dma_buf, access_flags(port, index));
        if (!port->mrs[index]) {
            const int cause = errno;
            if (!has_peermem(provider))
                return FAIL(error, MUSTER_DEVICE, "%s cannot register GPU memory by dma-buf: %s",
                            port->name, strerror(cause));
            log_line(provider->log, LOG_WARN, "RDMA: %s refuses the dma-buf (%s); trying peermem",
                     port->name, strerror(cause));
        }
    }
    if (!port->mrs[index]) {
        mechanism = "peermem";
        port->mrs[index] = provider->library.reg_mr(port->pd, region->start, region->bytes, address,
                                                    access_flags(port, index));
    }
    if (!port->mrs[index])
        return FAIL(error, MUSTER_DEVICE, "%s cannot register GPU memory by peermem: %s",
                    port->name, strerror(errno));
    log_line(provider->log, LOG_INFO, "RDMA: %s reaches GPU memory by %s", port->name, mechanism);
    return MUSTER_OK;
}

static muster_status reg_host_mr(struct verbs_port *port, int index, muster_error *error)
{
    const struct verbs_provider *provider = port->provider;
    char *start = verbs_region_start(port, index);
    port->mrs[index] = provider->library.reg_mr(port->pd, start, provider->regions[index].bytes,
                                                (uintptr_t)start, access_flags(port, index));
    return port->mrs[index] ? MUSTER_OK : verbs_fail_to_lock(port, "register memory", 0, error);
}

static void dereg_port_mr(struct verbs_port *port, int index)
{
    if (port->mrs[index])
        port->provider->library.dereg_mr(port->mrs[index]);
    port->mrs[index] = NULL;
    if (index == REGION_DATA)
        port->uses_mirror = false;
}

void verbs_dereg_mr(struct verbs_provider *provider, int index)
{
    for (int i = 0; i < provider->base.nic_count; i++)
        dereg_port_mr(&provider->ports[i], index);
    if (index == REGION_DATA && provider->regions[index].on_gpu)
        provider->base.refused = 0;
    provider->regions[index] = (struct net_region){0};
}

static muster_status reg_gpu_mr_unless_standby_refuses(struct verbs_provider *provider, int nic,
                                                       int index, muster_error *error)
{
    if (!(provider->base.standby_nics >> nic & 1))
        return reg_gpu_mr(&provider->ports[nic], index, error);
    muster_error why;
    if (!(provider->base.distant_nics >> nic & 1) &&
        reg_gpu_mr(&provider->ports[nic], index, &why) != MUSTER_OK) {
        provider->base.refused |= 1U << nic;
        log_line(provider->log, LOG_WARN, "RDMA: %s will not stand by: %s",
                 provider->ports[nic].name, why.text);
    }
    return MUSTER_OK;
}

/* All distant NICs get the mirror, or none, so that a limit on locked memory is left to the QPs. */
static void reg_mirror_mrs(struct verbs_provider *provider)
{
    const uint32_t distant = provider->base.distant_nics;
    bool usable = provider->regions[REGION_DATA].mirror.start;
    for (uint32_t nics = distant; nics && usable; nics &= nics - 1) {
        struct verbs_port *port = &provider->ports[__builtin_ctz(nics)];
        port->uses_mirror = true;
        muster_error why;
        usable = reg_host_mr(port, REGION_DATA, &why) == MUSTER_OK;
        if (!usable)
            log_line(provider->log, LOG_WARN, "RDMA: no distant NIC will stand by: %s", why.text);
    }
    if (usable)
        return;
    provider->base.refused |= distant;
    for (uint32_t nics = distant; nics; nics &= nics - 1)
        dereg_port_mr(&provider->ports[__builtin_ctz(nics)], REGION_DATA);
}

/*
 * Links may already depend on any NIC that has segment 0, so each must take this segment too. But a
 * device that has failed refuses every call, and its links move to other NICs.
 */
static muster_status reg_later_mr(struct verbs_port *port, int index, muster_error *error)
{
    struct verbs_provider *provider = port->provider;
    if (!port->mrs[index % REGION_COUNT])
        return MUSTER_OK;
    const bool on_gpu = provider->regions[index].on_gpu && !verbs_uses_mirror(port, index);
    provider->later_locked_bytes += on_gpu ? 0 : provider->regions[index].bytes;
    const muster_status status = (on_gpu ? reg_gpu_mr : reg_host_mr)(port, index, error);
    return status != MUSTER_OK && verbs_device_has_failed(port) ? MUSTER_OK : status;
}

static muster_status reg_port_mr(struct verbs_provider *provider, int nic, int index,
                                 muster_error *error)
{
    if (index >= REGION_COUNT)
        return reg_later_mr(&provider->ports[nic], index, error);
    return provider->regions[index].on_gpu
               ? reg_gpu_mr_unless_standby_refuses(provider, nic, index, error)
               : reg_host_mr(&provider->ports[nic], index, error);
}

muster_status verbs_reg_mr(struct net_provider *base, enum net_region_kind kind,
                           const struct net_region *region, muster_error *error)
{
    struct verbs_provider *provider = (struct verbs_provider *)base;
    if (region->on_gpu && kind != REGION_DATA)
        return FAIL(error, MUSTER_INVALID, "only the data region can be GPU memory");
    const int index = net_region_index(region->segment, kind);
    verbs_dereg_mr(provider, index);
    if (region->bytes == 0)
        return MUSTER_OK;

    provider->regions[index] = *region;
    muster_status status = MUSTER_OK;
    for (int i = 0; i < base->nic_count && status == MUSTER_OK; i++)
        status = reg_port_mr(provider, i, index, error);
    if (status != MUSTER_OK)
        verbs_dereg_mr(provider, index);
    else if (region->on_gpu && region->segment == 0)
        reg_mirror_mrs(provider);
    return status;
}

bool verbs_describe_range(const struct verbs_port *port, const struct net_remote_range *range,
                          struct verbs_remote_range described[REGION_COUNT])
{
    for (int kind = 0; kind < REGION_COUNT; kind++) {
        const int index = net_range_region(range, kind);
        if (range->bytes[kind] == 0)
            continue;
        if (!port->mrs[index] || !net_lies_within(range->start[kind], range->bytes[kind],
                                                  port->provider->regions[index].bytes))
            return false;
        described[kind].address = (uintptr_t)verbs_region_start(port, index) + range->start[kind];
        described[kind].bytes = range->bytes[kind];
        described[kind].rkey = port->mrs[index]->rkey;
    }
    return true;
}
