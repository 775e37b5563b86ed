/*
 * A porter is a thread that reads and writes some of the driver's sockets. One thread copies only a
 * few GB/s through the kernel, so bulk goes by porters, while short frames keep to the polling
 * thread and its latency. A porter tells that thread what it has seen through a ring of news.
 */
#ifndef MUSTER_TRANSPORT_NET_TCP_IO_THREAD_H
#define MUSTER_TRANSPORT_NET_TCP_IO_THREAD_H

#include "transport/net/tcp/tcp.h"

struct tcp_porter;

/* NULL, with errno set, if it cannot start. */
struct tcp_porter *tcp_porter_start(void);
void tcp_porter_stop(struct tcp_porter *porter); /* after its strands; accepts NULL */

struct tcp_site *tcp_porter_site(struct tcp_porter *porter);

/* For the porter's thread, which reads only while there is room for all that one read holds. */
bool tcp_porter_has_room(const struct tcp_porter *porter);
void tcp_porter_tell(struct tcp_porter *porter, struct tcp_strand *strand, const uint64_t *words);

/* For the polling thread. Passes the news to tcp_strand_report; true if there was any. */
bool tcp_porter_report(struct tcp_porter *porter);

/* Likewise. Once it returns, the porter has let go of the strand, and its news is forgotten. */
void tcp_porter_dismiss(struct tcp_porter *porter, const struct tcp_strand *strand, int socket);

#endif
