/* Finds the RDMA ports to use, and keeps the reason for each port that it skips. */
#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "common/settings/name_filter.h"
#include "common/sizes.h"
#include "topology/gpu_model.h"
#include "topology/probe/sysfs.h"
#include "transport/net/verbs/internal_verbs.h"

/* ConnectX allows a QP this many RDMA reads at once. */
enum { MAX_READS = 16 };

struct port_search {
    struct verbs_provider *provider;
    struct ibv_device **devices;
    int device_count;
    bool faulty;          /* something that was allowed, and is of a usable kind, does not work */
    muster_error reason;  /* the last reason, which `skipped` still lacks */
    muster_error skipped; /* as "a, b: reason; c" */
};

static void append(muster_error *text, const char *separator, const char *more)
{
    const size_t used = strlen(text->text);
    snprintf(text->text + used, sizeof text->text - used, "%s%s", used ? separator : "", more);
}

static void skip_port(struct port_search *search, const char *name, muster_status status,
                      const char *reason)
{
    log_line(search->provider->log, LOG_INFO, "RDMA: passing over %s: %s", name, reason);
    search->faulty |= status != MUSTER_UNSUPPORTED;
    if (status != MUSTER_UNSUPPORTED) {
        struct net_provider *base = &search->provider->base;
        const size_t used = strlen(base->faulty);
        snprintf(base->faulty + used, sizeof base->faulty - used, "%s%s: %s", used ? ", " : "",
                 name, reason);
        nic_names_append(base->faulty_nics, sizeof base->faulty_nics, name);
        search->provider->fault = (struct verbs_port_fault){.lacks_gid = status == MUSTER_INVALID};
        error_format(&search->provider->fault.reason, "%s", reason);
    }
    const bool differs = search->skipped.text[0] && strcmp(search->reason.text, reason) != 0;
    if (differs)
        append(&search->skipped, ": ", search->reason.text);
    append(&search->skipped, differs ? "; " : ", ", name);
    error_format(&search->reason, "%s", reason);
}

static void describe(const struct verbs_port *port, const struct ibv_device *device,
                     struct nic *nic)
{
    const struct verbs_address *port_address = &port->address;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/device", device->ibdev_path);
    sysfs_pci_function(path, nic->bus);
    nic->mbps = sysfs_port_mbps(device->ibdev_path, port->number);
    nic->infiniband = port_address->infiniband;
    nic->address = verbs_address_for_pairing(port_address);
    if (!nic->infiniband)
        nic->address.prefix = ip_subnet_bits(&nic->address);

    const struct ip_address gid = verbs_address_ip(port_address);
    char address[IP_TEXT_SIZE];
    char kind[32] = "RoCE";
    if (nic->infiniband)
        snprintf(kind, sizeof kind, "InfiniBand, LID %u", port_address->lid);
    log_line(port->provider->log, LOG_INFO, "RDMA: using %s: %s, GID %u (%s/%u), MTU %u, %u Gb/s",
             nic->name, kind, port_address->gid_index, ip_text(&gid, address), nic->address.prefix,
             128U << port_address->mtu, nic->mbps / 1000);
}

void verbs_port_close(struct verbs_port *port)
{
    if (port->pd)
        port->provider->library.dealloc_pd(port->pd);
    port->pd = NULL;
    verbs_device_close(port);
}

/* The two ports of a device have one descriptor. */
static muster_status watch_events(const struct verbs_port *port, muster_error *why)
{
    const int events = port->context->async_fd;
    struct epoll_event wanted = {EPOLLIN, {.u32 = (uint32_t)(port - port->provider->ports)}};
    if (epoll_ctl(port->provider->base.descriptor, EPOLL_CTL_ADD, events, &wanted) != 0 &&
        errno != EEXIST)
        return FAIL_ERRNO(why, "cannot watch its events");
    return MUSTER_OK;
}

static muster_status open_port(struct verbs_port *port, struct ibv_device *device, int *port_count,
                               muster_error *why)
{
    const struct verbs_library *library = &port->provider->library;
    TRY(verbs_device_open(port, device, why));
    struct ibv_device_attr attributes;
    const int failure = library->query_device(port->context, &attributes);
    if (failure)
        return FAIL(why, MUSTER_DEVICE, "cannot query the device: %s", strerror(failure));
    *port_count = attributes.phys_port_cnt;
    port->max_cqe = attributes.max_cqe;
    const uint64_t reads = size_min(attributes.max_qp_rd_atom, attributes.max_qp_init_rd_atom);
    port->max_reads = reads >= MAX_READS ? MAX_READS : 1;
    if (attributes.vendor_id == VENDOR_AMAZON)
        return FAIL(why, MUSTER_UNSUPPORTED,
                    "AWS's EFA has no RC queue pairs (measure it with --engine nccl)");
    if (device->transport_type != IBV_TRANSPORT_IB)
        return FAIL(why, MUSTER_UNSUPPORTED, "neither InfiniBand nor RoCE");
    if (!name_filter_allows(port->provider->settings->ib_hca, device->name, port->number))
        return FAIL(why, MUSTER_UNSUPPORTED, "left out by NCCL_IB_HCA");
    if (sysfs_port_manages_switches(device->ibdev_path, port->number))
        return FAIL(why, MUSTER_UNSUPPORTED, "it leads to this server's NVSwitches");

    struct verbs_address port_address;
    TRY(verbs_address_find(port, &port_address, why));
    port->address = port_address;
    port->pd = library->alloc_pd(port->context);
    if (!port->pd)
        return FAIL_ERRNO(why, "cannot allocate a protection domain");
    TRY(verbs_probe_qp(port, why));
    port->has_dma_buf = verbs_supports_dma_buf(port);
    return watch_events(port, why);
}

/* A device that NCCL_IB_HCA excludes altogether is not even opened. */
static bool is_excluded(const char *filter, const char *name)
{
    return !name_filter_allows(filter, name, 1) && !name_filter_allows(filter, name, 2) &&
           !name_filter_allows(filter, name, NAME_FILTER_ANY_PORT);
}

static void try_device(struct port_search *search, struct ibv_device *device)
{
    struct verbs_provider *provider = search->provider;
    if (is_excluded(provider->settings->ib_hca, device->name)) {
        skip_port(search, device->name, MUSTER_UNSUPPORTED, "left out by NCCL_IB_HCA");
        return;
    }
    for (int number = 1, port_count = 1; number <= port_count; number++) {
        if (provider->base.nic_count == MAX_NICS) {
            skip_port(search, device->name, MUSTER_UNSUPPORTED, "too many ports are in use");
            return;
        }
        struct nic *nic = &provider->base.nics[provider->base.nic_count];
        struct verbs_port *port = &provider->ports[provider->base.nic_count];
        *nic = (struct nic){0};
        snprintf(nic->name, sizeof nic->name, "%.27s:%u", device->name, (uint8_t)number);
        *port =
            (struct verbs_port){.provider = provider, .name = nic->name, .number = (uint8_t)number};

        muster_error why;
        const muster_status status = open_port(port, device, &port_count, &why);
        if (status == MUSTER_OK) {
            describe(port, device, nic);
            provider->base.nic_count++;
        } else {
            skip_port(search, nic->name, status, why.text);
            verbs_port_close(port);
        }
    }
}

static bool is_listed(const struct port_search *search, const char *name, size_t length)
{
    for (int i = 0; i < search->device_count; i++)
        if (strlen(search->devices[i]->name) == length &&
            memcmp(search->devices[i]->name, name, length) == 0)
            return true;
    return false;
}

/* libibverbs does not report the kernel's devices that it cannot use. */
static void note_hidden_devices(struct port_search *search)
{
    const char *filter = search->provider->settings->ib_hca;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/class/infiniband", search->provider->library.sysfs);
    DIR *folder = opendir(path);
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (entry->d_name[0] != '.' && !is_listed(search, entry->d_name, strlen(entry->d_name)) &&
            !is_excluded(filter, entry->d_name)) {
            skip_port(search, entry->d_name, MUSTER_DEVICE,
                      "hidden from libibverbs (is ibverbs-providers installed, and "
                      "/dev/infiniband present?)");
            search->provider->fault.hidden = true;
        }
    closedir(folder);
}

static bool uses_any(const struct verbs_provider *provider, const char *filter)
{
    for (int i = 0; i < provider->base.nic_count; i++) {
        const struct verbs_port *port = &provider->ports[i];
        if (name_filter_allows(filter, port->context->device->name, port->number))
            return true;
    }
    return false;
}

/*
 * Each entry of NCCL_IB_HCA should give at least one port. Any cabled port satisfies the prefix
 * `mlx5`, but mlx5_10 does not satisfy mlx5_1.
 */
static void check_named_ports(struct port_search *search)
{
    struct verbs_provider *provider = search->provider;
    const char *entry = provider->settings->ib_hca;
    if (*entry == '^')
        return;
    const bool exact = *entry == '=';
    for (entry += exact; *(entry += strspn(entry, ",")); entry += strcspn(entry, ",")) {
        const int length = (int)strcspn(entry, ",");
        const bool whole = exact || is_listed(search, entry, strcspn(entry, ":,"));
        char filter[128];
        snprintf(filter, sizeof filter, "%s%.*s", whole ? "=" : "", length, entry);
        if (!uses_any(provider, filter)) {
            provider->base.degraded = true;
            snprintf(provider->base.missing, sizeof provider->base.missing, "%.*s", length, entry);
            log_line(provider->log, LOG_WARN,
                     "RDMA: NCCL_IB_HCA names %.*s, which has no usable port", length, entry);
        }
    }
}

static int by_name(const void *a, const void *b)
{
    return strverscmp((*(struct ibv_device *const *)a)->name,
                      (*(struct ibv_device *const *)b)->name);
}

muster_status verbs_ports_open(struct verbs_provider *provider, muster_error *error)
{
    struct port_search search = {.provider = provider};
    search.devices = provider->library.get_device_list(&search.device_count);
    if (!search.devices && errno != ENOSYS)
        return FAIL_ERRNO(error, "the RDMA devices cannot be listed");
    if (search.devices)
        qsort(search.devices, (size_t)search.device_count, sizeof(struct ibv_device *), by_name);
    else
        search.device_count = 0;

    for (int i = 0; i < search.device_count; i++)
        try_device(&search, search.devices[i]);
    note_hidden_devices(&search);
    check_named_ports(&search);
    if (search.devices)
        provider->library.free_device_list(search.devices);

    if (provider->base.nic_count > 0)
        return MUSTER_OK;
    if (!search.skipped.text[0])
        return FAIL(error, MUSTER_UNSUPPORTED, "there is no RDMA device");
    return FAIL(error,
                search.faulty || provider->base.degraded ? MUSTER_DEVICE : MUSTER_UNSUPPORTED,
                "no RDMA port is usable: %s: %s", search.skipped.text, search.reason.text);
}
