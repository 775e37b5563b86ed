/*
 * An I/O thread reads and writes some of the provider's sockets. One thread copies only a few GB/s
 * through the kernel, so large frames go by I/O threads. Short frames stay with the polling thread,
 * for its low latency. An I/O thread passes events to the polling thread through a ring.
 */
#ifndef MUSTER_TRANSPORT_NET_TCP_IO_THREAD_H
#define MUSTER_TRANSPORT_NET_TCP_IO_THREAD_H

#include "transport/net/provider.h"
#include "transport/socket/ip.h"

struct tcp_conn;
struct tcp_io_thread;

/* At most this much of a payload is read together with its header, and then copied. */
enum { TCP_READ_BUFFER_BYTES = 4096 };

/* What a thread needs to serve conns. */
struct tcp_epoll_set {
    int epoll_fd;
    char read_buffer[TCP_READ_BUFFER_BYTES];
};

/*
 * The default number of I/O threads, for interfaces that are listed best first. An unknown speed
 * counts as fast, and last resorts such as loopback count only where there is nothing else.
 */
int tcp_default_io_threads(const struct ip_interface *found, int count, int cores);

/* NULL, with errno set, if it cannot start. */
struct tcp_io_thread *tcp_io_thread_start(void);
/* After its conns are closed; accepts NULL. */
void tcp_io_thread_stop(struct tcp_io_thread *io_thread);

struct tcp_epoll_set *tcp_io_thread_epoll_set(struct tcp_io_thread *io_thread);

/* For the I/O thread, which reads only while the ring has room for all events of one read. */
bool tcp_io_thread_has_room(const struct tcp_io_thread *io_thread);
void tcp_io_thread_post(struct tcp_io_thread *io_thread, struct tcp_conn *conn,
                        const uint64_t *words);

/* For the polling thread. Passes the events to tcp_conn_report. True if there were any. */
bool tcp_io_thread_report(struct tcp_io_thread *io_thread);

/* For the polling thread. Afterwards the I/O thread does not use the conn, and drops its events. */
void tcp_io_thread_remove_conn(struct tcp_io_thread *io_thread, const struct tcp_conn *conn,
                               int socket);

/* ---- tcp.c */

/* Handles the events that epoll reported. */
void tcp_conn_serve(struct tcp_conn *conn, uint32_t events);

/* Passes a frame's words to the bond; NULL reports the conn as broken. Only during a poll. */
void tcp_conn_report(struct tcp_conn *conn, const uint64_t *words);

#endif
