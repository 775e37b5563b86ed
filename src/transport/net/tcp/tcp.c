/*
 * The TCP provider: a socket for each conn, and the interfaces that the sockets use.
 *
 * All queued frames leave in one sendmsg, straight from their sources. A read puts the rest of the
 * current payload straight in its place, and what follows in a small read buffer, so that short
 * frames need no read of their own. Socket buffer sizes are left to the kernel: setting a size ends
 * the kernel's tuning, and the size is capped far below what tuning reaches.
 *
 * A conn that has an I/O thread is read and written by that thread. The polling thread only adds to
 * the queue, and asks for a push by making the I/O thread's epoll set watch for room.
 */
#include <errno.h>
#include <linux/rtnetlink.h>
#include <linux/tcp.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/error.h"
#include "common/sizes.h"
#include "topology/probe/sysfs.h"
#include "transport/net/tcp/frames.h"
#include "transport/net/tcp/io_thread.h"
#include "transport/socket/socket.h"

enum {
    QUEUE_LENGTH = 64,
    READS_AT_ONCE = 4 /* so that one busy conn cannot hold up the others, or the sending */
};

/* TCP takes this long to make up for one lost packet, so less silence means nothing. */
#define RECOVERY_NS (280 * NS_PER_MS)

enum { MAX_IO_THREADS = 16 };

struct tcp_provider {
    /* Its descriptor is that of `epoll_set`, which watches `link_events` too. */
    struct net_provider base;
    int link_events; /* rtnetlink, or -1 */
    struct net_region regions[NET_REGIONS];
    const struct net_provider_events *events; /* during a poll */
    struct tcp_conn *first_unwatched;
    struct tcp_io_thread *io_threads[MAX_IO_THREADS]; /* base.threads, each started on first use */
    unsigned next_io_thread;
    struct tcp_epoll_set epoll_set;
};

/* ---- Conns */

struct tcp_conn {
    struct net_conn base;
    struct tcp_provider *provider;
    struct tcp_conn *next_unwatched;
    struct tcp_io_thread *io_thread; /* or NULL */
    struct tcp_epoll_set *epoll_set;
    int socket;
    int failure;       /* an errno that stops the sending */
    const char *cause; /* why it broke, if that is not `failure` */
    atomic_bool broken;
    atomic_bool awaits_room; /* epoll is to say when the socket has room */
    uint64_t unacked_since;
    uint64_t acked_bytes; /* at that time */
    struct tcp_reader reader;

    atomic_uint first, end; /* of the queue */
    size_t sent;            /* of its first frame */
    struct {
        struct tcp_frame_header header;
        const char *source;
    } queue[QUEUE_LENGTH];
};

void tcp_conn_report(struct tcp_conn *conn, const uint64_t *words)
{
    const struct net_provider_events *events = conn->provider->events;
    char text[128];
    if (words)
        events->arrived(events->context, &conn->base, words);
    else
        events->broke(events->context, &conn->base,
                      conn->cause ? conn->cause : strerror_r(conn->failure, text, sizeof text));
}

static void forward_event(void *context, const uint64_t *words)
{
    struct tcp_conn *conn = context;
    if (conn->io_thread)
        tcp_io_thread_post(conn->io_thread, conn, words);
    else
        tcp_conn_report(conn, words);
}

static muster_status tcp_conn_open(struct net_provider *provider, int nic,
                                   const struct net_remote_range *range, struct net_conn **opened,
                                   struct net_conn_info *mine, muster_error *error)
{
    (void)nic;
    struct tcp_conn *conn = calloc(1, sizeof *conn);
    if (!conn)
        return FAIL_MEMORY(error, "no memory for a TCP connection");
    conn->provider = (struct tcp_provider *)provider;
    conn->socket = -1;
    conn->reader = (struct tcp_reader){.regions = conn->provider->regions,
                                       .range = range,
                                       .arrived = forward_event,
                                       .context = conn};
    *mine = (struct net_conn_info){0};
    *opened = &conn->base;
    return MUSTER_OK;
}

static int watch(struct tcp_conn *conn, int operation, uint32_t room)
{
    struct epoll_event event = {EPOLLIN | room, {.ptr = conn}};
    return epoll_ctl(conn->epoll_set->epoll_fd, operation, conn->socket, &event);
}

static struct tcp_io_thread *take_io_thread(struct tcp_provider *provider)
{
    struct tcp_io_thread **io_thread =
        &provider->io_threads[provider->next_io_thread % provider->base.threads];
    if (!*io_thread)
        *io_thread = tcp_io_thread_start();
    provider->next_io_thread += *io_thread != NULL;
    return *io_thread;
}

static void tcp_conn_start(struct net_conn *base, int socket)
{
    struct tcp_conn *conn = (struct tcp_conn *)base;
    conn->socket = socket;
    conn->io_thread = base->use_io_thread ? take_io_thread(conn->provider) : NULL;
    conn->epoll_set =
        conn->io_thread ? tcp_io_thread_epoll_set(conn->io_thread) : &conn->provider->epoll_set;
    if ((conn->io_thread || !base->use_io_thread) && watch(conn, EPOLL_CTL_ADD, 0) == 0)
        return;
    conn->io_thread = NULL;
    conn->epoll_set = &conn->provider->epoll_set;
    conn->failure = errno;
    conn->next_unwatched = conn->provider->first_unwatched;
    conn->provider->first_unwatched = conn;
}

static void tcp_conn_close(struct net_conn *base)
{
    struct tcp_conn *conn = (struct tcp_conn *)base;
    if (conn->socket >= 0) {
        struct tcp_conn **at = &conn->provider->first_unwatched;
        while (*at && *at != conn)
            at = &(*at)->next_unwatched;
        if (*at)
            *at = conn->next_unwatched;
        if (conn->io_thread)
            tcp_io_thread_remove_conn(conn->io_thread, conn, conn->socket);
        else
            watch(conn, EPOLL_CTL_DEL, 0);
        socket_close(conn->socket);
    }
    free(conn);
}

static void report_break(struct tcp_conn *conn, const char *cause)
{
    conn->cause = cause;
    conn->broken = true;
    watch(conn, EPOLL_CTL_DEL, 0);
    forward_event(conn, NULL);
}

/* Reports the conns that epoll refused as broken. */
static void break_unwatched(struct tcp_provider *provider)
{
    for (; provider->first_unwatched;
         provider->first_unwatched = provider->first_unwatched->next_unwatched)
        report_break(provider->first_unwatched, NULL);
}

static bool tcp_conn_send(struct net_conn *base, const struct net_frame *frame)
{
    static const char padding[PADDING_BYTES];
    struct tcp_conn *conn = (struct tcp_conn *)base;
    if (conn->broken || conn->end - conn->first == QUEUE_LENGTH)
        return false;
    const unsigned slot = conn->end % QUEUE_LENGTH;
    struct tcp_frame_header *header = &conn->queue[slot].header;
    memcpy(header->words, frame->words, sizeof header->words);
    header->offset = frame->offset;
    header->length = frame->length;
    header->region = frame->region;
    header->range = frame->range;
    conn->queue[slot].source = frame->region == REGION_PADDING ? padding : frame->source;
    conn->end++;
    return true;
}

/* Adds what lies beyond the first `*skip` bytes. */
static void add_part(struct msghdr *message, const void *start, size_t bytes, size_t *skip)
{
    const size_t skipped = size_min(bytes, *skip);
    *skip -= skipped;
    if (bytes > skipped)
        message->msg_iov[message->msg_iovlen++] =
            (struct iovec){(char *)start + skipped, bytes - skipped};
}

static void dequeue(struct tcp_conn *conn, size_t bytes)
{
    conn->sent += bytes;
    for (; conn->first != conn->end; conn->first++) {
        const size_t whole =
            sizeof(struct tcp_frame_header) + conn->queue[conn->first % QUEUE_LENGTH].header.length;
        if (conn->sent < whole)
            break;
        conn->sent -= whole;
    }
}

static void await_room(struct tcp_conn *conn)
{
    if (!conn->awaits_room && !atomic_exchange(&conn->awaits_room, true) &&
        watch(conn, EPOLL_CTL_MOD, EPOLLOUT) != 0)
        conn->awaits_room = false;
}

/* True if the queue is then empty. */
static bool write_once(struct tcp_conn *conn)
{
    const unsigned end = conn->end;
    if (conn->first == end || conn->failure)
        return conn->first == end;
    struct iovec parts[2 * QUEUE_LENGTH];
    struct msghdr message = {.msg_iov = parts};
    size_t skip = conn->sent;
    for (unsigned i = conn->first; i != end; i++) {
        const struct tcp_frame_header *header = &conn->queue[i % QUEUE_LENGTH].header;
        add_part(&message, header, sizeof *header, &skip);
        add_part(&message, conn->queue[i % QUEUE_LENGTH].source, header->length, &skip);
    }
    const ssize_t sent = sendmsg(conn->socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN && errno != EINTR) {
        /* The reader reports it after the data that has arrived, which may hold a goodbye. */
        conn->failure = errno;
        shutdown(conn->socket, SHUT_RD);
        return false;
    }
    dequeue(conn, sent > 0 ? (size_t)sent : 0);
    return conn->first == conn->end;
}

static bool tcp_conn_push(struct net_conn *base)
{
    struct tcp_conn *conn = (struct tcp_conn *)base;
    if (conn->first == conn->end || conn->awaits_room || conn->broken)
        return conn->first == conn->end;
    if (!conn->io_thread && write_once(conn))
        return true;
    await_room(conn);
    return false;
}

/* True if the socket may hold more. */
static bool read_once(struct tcp_conn *conn)
{
    struct tcp_reader *reader = &conn->reader;
    char *read_buffer = conn->epoll_set->read_buffer;
    const size_t missing = reader->missing;
    if (conn->io_thread && !tcp_io_thread_has_room(conn->io_thread))
        return false;
    struct iovec parts[] = {{reader->into, missing}, {read_buffer, TCP_READ_BUFFER_BYTES}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    const ssize_t count =
        missing ? recvmsg(conn->socket, &message, MSG_DONTWAIT)
                : recv(conn->socket, read_buffer, TCP_READ_BUFFER_BYTES, MSG_DONTWAIT);
    if (count < 0 && (errno == EAGAIN || errno == EINTR))
        return false;
    if (count <= 0) {
        conn->failure = count < 0 ? errno : conn->failure;
        report_break(conn, conn->failure ? NULL : "closed by the peer");
        return false;
    }
    const size_t landed = size_min((size_t)count, missing);
    if (landed > 0)
        tcp_reader_advance(reader, landed);
    if (!tcp_reader_feed(reader, read_buffer, (size_t)count - landed)) {
        report_break(conn, "the peer sent data for memory that is not its to write");
        return false;
    }
    return (size_t)count == missing + TCP_READ_BUFFER_BYTES;
}

void tcp_conn_serve(struct tcp_conn *conn, uint32_t events)
{
    if (events & EPOLLOUT && (write_once(conn) || conn->failure)) {
        watch(conn, EPOLL_CTL_MOD, 0);
        conn->awaits_room = false;
        if (conn->first != conn->end && !conn->failure) /* queued while the flag was still set */
            await_room(conn);
    }
    if (events & ~(uint32_t)EPOLLOUT)
        for (int reads = 0; reads < READS_AT_ONCE && read_once(conn); reads++)
            continue;
}

/*
 * TCP_USER_TIMEOUT would also end a connection whose frozen peer keeps its window shut. Such a
 * peer's kernel answers the probes of its window, though it skips a probe that follows another
 * closely.
 */
static bool awaits_ack(const struct tcp_info *info)
{
    if (info->tcpi_snd_wnd > 0)
        return info->tcpi_unacked > 0 || info->tcpi_notsent_bytes > 0;
    /* Kernels before 5.4 always come here, since they do not tell the window. */
    return info->tcpi_probes > 1 ||
           (info->tcpi_unacked > 0 && info->tcpi_last_data_sent < info->tcpi_last_ack_recv);
}

/* TCP holds data back until a whole offloaded segment fits. */
enum { MIN_WINDOW_ROOM = 64 << 10 };

static struct tcp_info info_of(const struct tcp_conn *conn)
{
    struct tcp_info info = {0};
    socklen_t size = sizeof info;
    getsockopt(conn->socket, IPPROTO_TCP, TCP_INFO, &info, &size);
    return info;
}

/*
 * True if data waits although the peer has room for it. A missing acknowledgement does not show
 * congestion: a kernel whose process is not reading delays its acknowledgements.
 */
static bool tcp_conn_is_congested(struct net_conn *base)
{
    const struct tcp_info info = info_of((struct tcp_conn *)base);
    const uint64_t in_flight = (uint64_t)info.tcpi_unacked * info.tcpi_snd_mss;
    return info.tcpi_notsent_bytes > 0 && in_flight + MIN_WINDOW_ROOM < info.tcpi_snd_wnd;
}

static uint64_t tcp_conn_unacked_ns(struct net_conn *base)
{
    struct tcp_conn *conn = (struct tcp_conn *)base;
    const struct tcp_info info = info_of(conn);
    const uint64_t now = clock_now();
    if (!awaits_ack(&info))
        return conn->unacked_since = 0;
    /* The time of the last acknowledgement cannot be used: a peer repeats it while data is lost. */
    if (!conn->unacked_since || info.tcpi_bytes_acked != conn->acked_bytes)
        conn->unacked_since = now;
    conn->acked_bytes = info.tcpi_bytes_acked;
    const uint64_t span = now - conn->unacked_since;
    return span < RECOVERY_NS ? 1 : span;
}

/* ---- The provider and its interfaces */

enum { DEFAULT_CONNS = 2, EVENTS_AT_ONCE = 64 };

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
        return FAIL_MEMORY(error, "no memory for the TCP provider");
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
    ((struct tcp_provider *)base)->regions[net_region_index(region->segment, kind)] = *region;
    return MUSTER_OK;
}

/* The socket that carried the handshake is the conn, so nothing is left to do. */
static muster_status tcp_conn_connect(struct net_conn *conn, const struct net_conn_info *theirs,
                                      muster_error *error)
{
    (void)conn, (void)theirs, (void)error;
    return MUSTER_OK;
}

/* The netlink messages only say when to look, so it does not matter if some were dropped. */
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
    break_unwatched(provider);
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
