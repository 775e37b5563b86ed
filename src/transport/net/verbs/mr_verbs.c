/* Registering a rank's regions with its NICs, and whether a GPU's memory can be among them. */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "transport/net/verbs/internal_verbs.h"

/* Where the kernel has no relaxed ordering, the library leaves the flag out. */
enum {
    HOST_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_RELAXED_ORDERING,
    GPU_ACCESS = HOST_ACCESS | IBV_ACCESS_REMOTE_READ /* for the flush */
};

/* The kernel counts a region once for each NIC. */
static uint64_t locked_bytes(const struct verbs_driver *driver)
{
    uint64_t bytes = 0;
    for (int kind = 0; kind < REGION_COUNT; kind++)
        if (!driver->regions[kind].on_gpu)
            bytes += driver->regions[kind].bytes * (uint64_t)driver->base.nic_count;
    for (const struct verbs_pool *pool = driver->pools; pool; pool = pool->next)
        bytes += pool->mailbox_bytes;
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
                port->name, action, strerror(cause), locked_bytes(port->driver) + bytes,
                (uint64_t)limit.rlim_cur);
}

/* A kernel and provider that know dma-bufs object to the descriptor, and not to the call. */
bool verbs_takes_dma_buf(const struct verbs_port *port)
{
    errno = 0;
    port->driver->library.reg_dmabuf_mr(port->domain, 0, 0, 0, -1, 0);
    return errno != EOPNOTSUPP && errno != EPROTONOSUPPORT;
}

static bool has_peermem(const struct verbs_driver *driver)
{
    static const char *const signs[] = {"module/nvidia_peermem/version",
                                        "kernel/mm/memory_peers/nv_mem/version",
                                        "kernel/mm/memory_peers/nv_mem_nc/version"};
    for (size_t i = 0; i < sizeof signs / sizeof *signs; i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%s", driver->library.sysfs, signs[i]);
        if (access(path, F_OK) == 0)
            return true;
    }
    return false;
}

static muster_status check_means(const struct verbs_port *port, bool gpu_has_dma_buf,
                                 muster_error *why)
{
    if ((gpu_has_dma_buf && port->has_dma_buf) || has_peermem(port->driver))
        return MUSTER_OK;
    return FAIL(why, MUSTER_UNSUPPORTED,
                "nvidia-peermem is not loaded, and %s has no dma-buf support",
                gpu_has_dma_buf ? port->name : "the GPU's driver");
}

bool verbs_reaches_gpu(struct driver_base *base, int nic, enum pci_distance distance,
                       bool gpu_has_dma_buf, muster_error *why)
{
    static const char *const names[] = {"LOC", "PIX", "PXB", "PHB", "SYS"};
    const struct verbs_driver *driver = (const struct verbs_driver *)base;
    const int level = driver->settings->gdr_level;
    if (level == PCI_LOC)
        error_format(why, "NCCL_NET_GDR_LEVEL is LOC");
    else if ((int)distance > level)
        error_format(why,
                     "%s is at distance %s from the GPU, and NCCL_NET_GDR_LEVEL is %s "
                     "(set NCCL_NET_GDR_LEVEL=%s to allow it)",
                     base->nics[nic].name, names[distance], names[level], names[distance]);
    else
        return check_means(&driver->ports[nic], gpu_has_dma_buf, why) == MUSTER_OK;
    return false;
}

static muster_status register_on_gpu(struct verbs_port *port, enum region_kind kind,
                                     muster_error *error)
{
    const struct verbs_driver *driver = port->driver;
    const struct region *region = &driver->regions[kind];
    const uint64_t address = (uintptr_t)region->start;
    TRY(check_means(port, region->dma_buf >= 0, error));

    const char *means = "dma-buf";
    if (region->dma_buf >= 0 && port->has_dma_buf) {
        port->keys[kind] = driver->library.reg_dmabuf_mr(port->domain, 0, region->bytes, address,
                                                         region->dma_buf, GPU_ACCESS);
        if (!port->keys[kind]) {
            const int cause = errno;
            if (!has_peermem(driver))
                return FAIL(error, MUSTER_DEVICE, "%s cannot register GPU memory by dma-buf: %s",
                            port->name, strerror(cause));
            log_line(driver->log, LOG_WARN, "RDMA: %s refuses the dma-buf (%s); trying peermem",
                     port->name, strerror(cause));
        }
    }
    if (!port->keys[kind]) {
        means = "peermem";
        port->keys[kind] =
            driver->library.reg_mr(port->domain, region->start, region->bytes, address, GPU_ACCESS);
    }
    if (!port->keys[kind])
        return FAIL(error, MUSTER_DEVICE, "%s cannot register GPU memory by peermem: %s",
                    port->name, strerror(errno));
    log_line(driver->log, LOG_INFO, "RDMA: %s reaches GPU memory by %s", port->name, means);
    return MUSTER_OK;
}

static muster_status register_on_host(struct verbs_port *port, enum region_kind kind,
                                      muster_error *error)
{
    const struct region *region = &port->driver->regions[kind];
    port->keys[kind] = port->driver->library.reg_mr(port->domain, region->start, region->bytes,
                                                    (uintptr_t)region->start, HOST_ACCESS);
    return port->keys[kind] ? MUSTER_OK : verbs_fail_to_lock(port, "register memory", 0, error);
}

void verbs_withdraw(struct verbs_driver *driver, enum region_kind kind)
{
    for (int i = 0; i < driver->base.nic_count; i++) {
        if (driver->ports[i].keys[kind])
            driver->library.dereg_mr(driver->ports[i].keys[kind]);
        driver->ports[i].keys[kind] = NULL;
    }
    if (driver->regions[kind].on_gpu)
        driver->base.refused = 0;
    driver->regions[kind] = (struct region){0};
}

static muster_status offer_gpu_memory(struct verbs_driver *driver, int nic, enum region_kind kind,
                                      muster_error *error)
{
    if (!(driver->base.spare >> nic & 1))
        return register_on_gpu(&driver->ports[nic], kind, error);
    muster_error why;
    if (register_on_gpu(&driver->ports[nic], kind, &why) != MUSTER_OK) {
        driver->base.refused |= 1U << nic;
        log_line(driver->log, LOG_WARN, "RDMA: %s will not stand by: %s", driver->ports[nic].name,
                 why.text);
    }
    return MUSTER_OK;
}

muster_status verbs_enrol(struct driver_base *base, enum region_kind kind,
                          const struct region *region, muster_error *error)
{
    struct verbs_driver *driver = (struct verbs_driver *)base;
    if (region->on_gpu && kind != REGION_BULK)
        return FAIL(error, MUSTER_INVALID, "only the bulk region can be GPU memory");
    verbs_withdraw(driver, kind);
    if (region->bytes == 0)
        return MUSTER_OK;

    driver->regions[kind] = *region;
    muster_status status = MUSTER_OK;
    for (int i = 0; i < base->nic_count && status == MUSTER_OK; i++)
        status = region->on_gpu ? offer_gpu_memory(driver, i, kind, error)
                                : register_on_host(&driver->ports[i], kind, error);
    if (status != MUSTER_OK)
        verbs_withdraw(driver, kind);
    return status;
}
