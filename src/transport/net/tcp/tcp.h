/* What the TCP driver's files share: tcp.c has the interfaces, and connection.c the sockets. */
#ifndef MUSTER_TRANSPORT_NET_TCP_TCP_H
#define MUSTER_TRANSPORT_NET_TCP_TCP_H

#include "transport/net/provider.h"
#include "transport/socket/ip.h"

/* At most this much of a payload is read together with its head, and then copied. */
enum { TCP_READ_BUFFER_BYTES = 4096 };

enum { TCP_MAX_IO_THREADS = 16 };

/* What a thread needs to serve strands. */
struct tcp_epoll_set {
    int epoll_fd;
    char read_buffer[TCP_READ_BUFFER_BYTES];
};

struct tcp_provider {
    struct net_provider base; /* its descriptor is the site's poller, which has `link_events` too */
    int link_events;          /* rtnetlink, or -1 */
    struct net_region regions[REGION_COUNT];
    const struct net_provider_events *events; /* during a poll */
    struct tcp_conn *first_unwatched;
    struct tcp_io_thread
        *io_threads[TCP_MAX_IO_THREADS]; /* base.threads of them, each once it is needed */
    unsigned next_io_thread;
    struct tcp_epoll_set epoll_set;
};

muster_status tcp_conn_open(struct net_provider *provider, int nic,
                            const struct net_remote_range *range, struct net_conn **opened,
                            struct net_conn_info *mine, muster_error *error);
void tcp_conn_start(struct net_conn *base, int socket);
void tcp_conn_close(struct net_conn *base);
bool tcp_conn_send(struct net_conn *base, const struct net_frame *frame);
bool tcp_conn_push(struct net_conn *base);
uint64_t tcp_conn_unacked_ns(struct net_conn *base);
bool tcp_conn_is_congested(struct net_conn *base);

/* Acts on what epoll reported. */
void tcp_conn_serve(struct tcp_conn *conn, uint32_t events);

/* Passes a frame's words to the bond, or with NULL the strand's break. Only during a poll. */
void tcp_conn_report(struct tcp_conn *conn, const uint64_t *words);

/* Reports the strands that epoll refused as broken. */
void tcp_break_unwatched(struct tcp_provider *provider);

/*
 * The threads that move bulk by default, for interfaces that are listed best first. An unknown
 * speed counts as fast, and last resorts such as loopback count only where there is nothing else.
 */
int tcp_default_io_threads(const struct ip_interface *found, int count, int cores);

#endif
