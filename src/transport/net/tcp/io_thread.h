/*
 * An I/O thread is a thread that reads and writes some of the provider's sockets. One thread copies
 * only a few GB/s through the kernel, so bulk goes by I/O threads, while short frames keep to the
 * polling thread and its latency. An I/O thread tells that thread what it has seen through a ring
 * of news.
 */
#ifndef MUSTER_TRANSPORT_NET_TCP_IO_THREAD_H
#define MUSTER_TRANSPORT_NET_TCP_IO_THREAD_H

#include "transport/net/provider.h"
#include "transport/socket/ip.h"

struct tcp_conn;
struct tcp_io_thread;

/* At most this much of a payload is read together with its head, and then copied. */
enum { TCP_READ_BUFFER_BYTES = 4096 };

/* What a thread needs to serve conns. */
struct tcp_epoll_set {
    int epoll_fd;
    char read_buffer[TCP_READ_BUFFER_BYTES];
};

/*
 * The threads that move bulk by default, for interfaces that are listed best first. An unknown
 * speed counts as fast, and last resorts such as loopback count only where there is nothing else.
 */
int tcp_default_io_threads(const struct ip_interface *found, int count, int cores);

/* NULL, with errno set, if it cannot start. */
struct tcp_io_thread *tcp_io_thread_start(void);
void tcp_io_thread_stop(struct tcp_io_thread *io_thread); /* after its conns; accepts NULL */

struct tcp_epoll_set *tcp_io_thread_epoll_set(struct tcp_io_thread *io_thread);

/* For the I/O thread's thread, which reads only while there is room for all that one read holds. */
bool tcp_io_thread_has_room(const struct tcp_io_thread *io_thread);
void tcp_io_thread_post(struct tcp_io_thread *io_thread, struct tcp_conn *conn,
                        const uint64_t *words);

/* For the polling thread. Passes the news to tcp_conn_report; true if there was any. */
bool tcp_io_thread_report(struct tcp_io_thread *io_thread);

/* Likewise. Once it returns, the I/O thread has let go of the conn, and its news is forgotten. */
void tcp_io_thread_remove_conn(struct tcp_io_thread *io_thread, const struct tcp_conn *conn,
                               int socket);

/* ---- tcp.c */

/* Acts on what epoll reported. */
void tcp_conn_serve(struct tcp_conn *conn, uint32_t events);

/* Passes a frame's words to the bond, or with NULL the conn's break. Only during a poll. */
void tcp_conn_report(struct tcp_conn *conn, const uint64_t *words);

#endif
