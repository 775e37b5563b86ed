/* The TCP driver: its interfaces, their state, and one epoll set for all its sockets. */
#include "transport/net/tcp/tcp.h"

#include <errno.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/error.h"
#include "topology/probe/sysfs.h"
#include "transport/net/tcp/io_thread.h"

enum { DEFAULT_CONNS = 2, DEFAULT_IO_THREADS = 4, EVENTS_AT_ONCE = 64 };

/* One thread fills a NIC up to this. The rank's own thread and its proxy keep two cores. */
enum { ONE_THREAD_MBPS = 10000, RESERVED_CORES = 2 };

int tcp_default_io_threads(const struct ip_interface *found, int count, int cores)
{
    uint64_t mbps = 0;
    for (int i = 0; i < count; i++)
        if (found[0].last_resort || !found[i].last_resort)
            mbps += found[i].mbps ? found[i].mbps : UINT32_MAX;
    const int spare = cores - RESERVED_CORES;
    return mbps <= ONE_THREAD_MBPS || spare < 2 ? 0
           : spare < DEFAULT_IO_THREADS         ? spare
                                                : DEFAULT_IO_THREADS;
}

static int count_io_threads(const struct local_settings *settings, const struct ip_interface *found,
                            int count)
{
    if (settings->socket_threads >= 0)
        return settings->socket_threads;
    cpu_set_t allowed;
    return tcp_default_io_threads(
        found, count,
        sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 0);
}

static void describe(const struct ip_interface *interface, struct nic *nic)
{
    *nic = (struct nic){.address = interface->address,
                        .last_resort = interface->last_resort,
                        .mbps = interface->mbps};
    snprintf(nic->name, sizeof nic->name, "%.15s", interface->name);
    char link[64];
    snprintf(link, sizeof link, "/sys/class/net/%.15s/device", interface->name);
    sysfs_pci_function(link, nic->bus);
}

static int watch_links(int epoll_fd)
{
    const int events = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);
    const struct sockaddr_nl groups = {.nl_family = AF_NETLINK, .nl_groups = RTMGRP_LINK};
    if (events < 0 ||
        (bind(events, (const struct sockaddr *)&groups, sizeof groups) == 0 &&
         epoll_ctl(epoll_fd, EPOLL_CTL_ADD, events, &(struct epoll_event){.events = EPOLLIN}) == 0))
        return events;
    close(events);
    return -1;
}

static muster_status tcp_open(struct net_provider **opened, const struct local_settings *settings,
                              const struct log *log, muster_error *error)
{
    struct ip_interface found[IP_MAX_INTERFACES];
    int count = 0;
    TRY(ip_interfaces(settings, found, &count, error));
    struct tcp_provider *provider = calloc(1, sizeof *provider);
    if (!provider)
        return FAIL_MEMORY(error, "no memory for the TCP driver");
    struct net_provider *base = &provider->base;
    base->descriptor = provider->epoll_set.epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (base->descriptor < 0) {
        const muster_status status = FAIL_ERRNO(error, "cannot create an epoll set for TCP");
        free(provider);
        return status;
    }
    base->nic_count = count;
    base->threads = count_io_threads(settings, found, count);
    base->conns_per_pair = base->threads > 0 ? 1 + base->threads : DEFAULT_CONNS;
    for (int i = 0; i < count; i++)
        describe(&found[i], &base->nics[i]);
    provider->link_events = watch_links(base->descriptor);
    if (provider->link_events < 0)
        log_line(log, LOG_WARN,
                 "rtnetlink is not available: a port that goes down is found by its silence");
    *opened = base;
    return MUSTER_OK;
}

static void tcp_close(struct net_provider *base)
{
    struct tcp_provider *provider = (struct tcp_provider *)base;
    for (int i = 0; i < base->threads; i++)
        tcp_io_thread_stop(provider->io_threads[i]);
    if (provider->link_events >= 0)
        close(provider->link_events);
    close(base->descriptor);
    free(provider);
}

static bool tcp_reaches_gpu(struct net_provider *provider, int nic, enum pci_distance distance,
                            bool gpu_has_dma_buf, muster_error *why)
{
    (void)provider, (void)nic, (void)distance, (void)gpu_has_dma_buf;
    error_format(why, "TCP cannot reach GPU memory");
    return false;
}

static muster_status tcp_reg_mr(struct net_provider *base, enum net_region_kind kind,
                                const struct net_region *region, muster_error *error)
{
    if (region->on_gpu)
        return FAIL(error, MUSTER_UNSUPPORTED, "TCP cannot reach GPU memory");
    ((struct tcp_provider *)base)->regions[kind] = *region;
    return MUSTER_OK;
}

/* The socket over which the cards were swapped is the strand. */
static muster_status tcp_conn_connect(struct net_conn *conn, const struct net_conn_info *theirs,
                                      muster_error *error)
{
    (void)conn, (void)theirs, (void)error;
    return MUSTER_OK;
}

/* The messages only say when to look, so it does not matter if some overflowed the socket. */
static void report_ports(const struct tcp_provider *provider)
{
    char ignored;
    while (recv(provider->link_events, &ignored, 1, 0) >= 0 || errno == ENOBUFS)
        continue;
    for (int nic = 0; nic < provider->base.nic_count; nic++) {
        struct ifreq request = {0};
        memcpy(request.ifr_name, provider->base.nics[nic].name, IFNAMSIZ - 1);
        if (ioctl(provider->link_events, SIOCGIFFLAGS, &request) == 0 || errno == ENODEV)
            provider->events->port_changed(provider->events->context, nic,
                                           request.ifr_flags & IFF_RUNNING);
    }
}

static bool tcp_poll(struct net_provider *base, const struct net_provider_events *events)
{
    struct tcp_provider *provider = (struct tcp_provider *)base;
    provider->events = events;
    tcp_break_unwatched(provider);
    struct epoll_event ready[EVENTS_AT_ONCE];
    const int count = epoll_wait(base->descriptor, ready, EVENTS_AT_ONCE, 0);
    for (int i = 0; i < count; i++) {
        if (ready[i].data.ptr)
            tcp_conn_serve(ready[i].data.ptr, ready[i].events);
        else
            report_ports(provider);
    }
    bool moved = count > 0;
    for (int i = 0; i < base->threads && provider->io_threads[i]; i++)
        moved |= tcp_io_thread_report(provider->io_threads[i]);
    return moved;
}

const struct net_provider_ops net_provider_tcp = {
    .open = tcp_open,
    .close = tcp_close,
    .reaches_gpu = tcp_reaches_gpu,
    .reg_mr = tcp_reg_mr,
    .conn_open = tcp_conn_open,
    .conn_connect = tcp_conn_connect,
    .conn_start = tcp_conn_start,
    .conn_close = tcp_conn_close,
    .send = tcp_conn_send,
    .push = tcp_conn_push,
    .unacked_ns = tcp_conn_unacked_ns,
    .is_congested = tcp_conn_is_congested,
    .poll = tcp_poll,
};
