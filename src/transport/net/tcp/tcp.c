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

enum { STREAMS = 2, PORTERS = 4, EVENTS_AT_ONCE = 64 };

/* One thread fills a NIC up to this. The rank's own thread and its proxy keep two cores. */
enum { ONE_THREAD_MBPS = 10000, KEPT_CORES = 2 };

int tcp_porters_for(const struct ip_interface *found, int count, int cores)
{
    uint64_t mbps = 0;
    for (int i = 0; i < count; i++)
        if (found[0].last_resort || !found[i].last_resort)
            mbps += found[i].mbps ? found[i].mbps : UINT32_MAX;
    const int spare = cores - KEPT_CORES;
    return mbps <= ONE_THREAD_MBPS || spare < 2 ? 0 : spare < PORTERS ? spare : PORTERS;
}

static int count_porters(const struct local_settings *settings, const struct ip_interface *found,
                         int count)
{
    if (settings->socket_threads >= 0)
        return settings->socket_threads;
    cpu_set_t allowed;
    return tcp_porters_for(found, count,
                           sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed)
                                                                               : 0);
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

static int watch_links(int poller)
{
    const int events = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);
    const struct sockaddr_nl groups = {.nl_family = AF_NETLINK, .nl_groups = RTMGRP_LINK};
    if (events < 0 ||
        (bind(events, (const struct sockaddr *)&groups, sizeof groups) == 0 &&
         epoll_ctl(poller, EPOLL_CTL_ADD, events, &(struct epoll_event){.events = EPOLLIN}) == 0))
        return events;
    close(events);
    return -1;
}

static muster_status tcp_open(struct driver_base **opened, const struct local_settings *settings,
                              const struct log *log, muster_error *error)
{
    struct ip_interface found[IP_MAX_INTERFACES];
    int count = 0;
    TRY(ip_interfaces(settings, found, &count, error));
    struct tcp_driver *driver = calloc(1, sizeof *driver);
    if (!driver)
        return FAIL_MEMORY(error, "no memory for the TCP driver");
    struct driver_base *base = &driver->base;
    base->descriptor = driver->site.poller = epoll_create1(EPOLL_CLOEXEC);
    if (base->descriptor < 0) {
        const muster_status status = FAIL_ERRNO(error, "cannot create an epoll set for TCP");
        free(driver);
        return status;
    }
    base->nic_count = count;
    base->threads = count_porters(settings, found, count);
    base->strands_per_path = base->threads > 0 ? 1 + base->threads : STREAMS;
    for (int i = 0; i < count; i++)
        describe(&found[i], &base->nics[i]);
    driver->link_events = watch_links(base->descriptor);
    if (driver->link_events < 0)
        log_line(log, LOG_WARN,
                 "rtnetlink is not available: a port that goes down is found by its silence");
    *opened = base;
    return MUSTER_OK;
}

static void tcp_close(struct driver_base *base)
{
    struct tcp_driver *driver = (struct tcp_driver *)base;
    for (int i = 0; i < base->threads; i++)
        tcp_porter_stop(driver->porters[i]);
    if (driver->link_events >= 0)
        close(driver->link_events);
    close(base->descriptor);
    free(driver);
}

static bool tcp_reaches_gpu(struct driver_base *driver, int nic, enum pci_distance distance,
                            bool gpu_has_dma_buf, muster_error *why)
{
    (void)driver, (void)nic, (void)distance, (void)gpu_has_dma_buf;
    error_format(why, "TCP cannot reach GPU memory");
    return false;
}

static muster_status tcp_enrol(struct driver_base *base, enum region_kind kind,
                               const struct region *region, muster_error *error)
{
    if (region->on_gpu)
        return FAIL(error, MUSTER_UNSUPPORTED, "TCP cannot reach GPU memory");
    ((struct tcp_driver *)base)->regions[kind] = *region;
    return MUSTER_OK;
}

/* The socket over which the cards were swapped is the strand. */
static muster_status tcp_strand_join(struct strand *strand, const struct strand_card *theirs,
                                     muster_error *error)
{
    (void)strand, (void)theirs, (void)error;
    return MUSTER_OK;
}

/* The messages only say when to look, so it does not matter if some overflowed the socket. */
static void report_ports(const struct tcp_driver *driver)
{
    char ignored;
    while (recv(driver->link_events, &ignored, 1, 0) >= 0 || errno == ENOBUFS)
        continue;
    for (int nic = 0; nic < driver->base.nic_count; nic++) {
        struct ifreq request = {0};
        memcpy(request.ifr_name, driver->base.nics[nic].name, IFNAMSIZ - 1);
        if (ioctl(driver->link_events, SIOCGIFFLAGS, &request) == 0 || errno == ENODEV)
            driver->events->port_changed(driver->events->context, nic,
                                         request.ifr_flags & IFF_RUNNING);
    }
}

static bool tcp_poll(struct driver_base *base, const struct driver_events *events)
{
    struct tcp_driver *driver = (struct tcp_driver *)base;
    driver->events = events;
    tcp_break_unwatched(driver);
    struct epoll_event ready[EVENTS_AT_ONCE];
    const int count = epoll_wait(base->descriptor, ready, EVENTS_AT_ONCE, 0);
    for (int i = 0; i < count; i++) {
        if (ready[i].data.ptr)
            tcp_strand_serve(ready[i].data.ptr, ready[i].events);
        else
            report_ports(driver);
    }
    bool moved = count > 0;
    for (int i = 0; i < base->threads && driver->porters[i]; i++)
        moved |= tcp_porter_report(driver->porters[i]);
    return moved;
}

const struct driver_ops driver_tcp = {
    .open = tcp_open,
    .close = tcp_close,
    .reaches_gpu = tcp_reaches_gpu,
    .enrol = tcp_enrol,
    .strand_open = tcp_strand_open,
    .strand_join = tcp_strand_join,
    .strand_start = tcp_strand_start,
    .strand_close = tcp_strand_close,
    .send = tcp_strand_send,
    .push = tcp_strand_push,
    .unanswered = tcp_strand_unanswered,
    .labours = tcp_strand_labours,
    .poll = tcp_poll,
};
