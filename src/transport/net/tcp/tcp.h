/* What the TCP driver's files share: tcp.c has the interfaces, and connection.c the sockets. */
#ifndef MUSTER_TRANSPORT_NET_TCP_TCP_H
#define MUSTER_TRANSPORT_NET_TCP_TCP_H

#include "transport/net/driver.h"
#include "transport/socket/ip.h"

/* At most this much of a payload is read together with its head, and then copied. */
enum { TCP_STAGE_BYTES = 4096 };

enum { TCP_MAX_PORTERS = 16 };

/* What a thread needs to serve strands. */
struct tcp_site {
    int poller;
    char stage[TCP_STAGE_BYTES];
};

struct tcp_driver {
    struct driver_base base; /* its descriptor is the site's poller, which has `link_events` too */
    int link_events;         /* rtnetlink, or -1 */
    struct region regions[REGION_COUNT];
    const struct driver_events *events; /* during a poll */
    struct tcp_strand *first_unwatched;
    struct tcp_porter *porters[TCP_MAX_PORTERS]; /* base.threads of them, each once it is needed */
    unsigned next_porter;
    struct tcp_site site;
};

muster_status tcp_strand_open(struct driver_base *driver, int nic, const struct grant *grant,
                              struct strand **opened, struct strand_card *mine,
                              muster_error *error);
void tcp_strand_start(struct strand *base, int socket);
void tcp_strand_close(struct strand *base);
bool tcp_strand_send(struct strand *base, const struct frame *frame);
bool tcp_strand_push(struct strand *base);
uint64_t tcp_strand_unanswered(struct strand *base);
bool tcp_strand_labours(struct strand *base);

/* Acts on what epoll reported. */
void tcp_strand_serve(struct tcp_strand *strand, uint32_t events);

/* Passes a frame's words to the bond, or with NULL the strand's break. Only during a poll. */
void tcp_strand_report(struct tcp_strand *strand, const uint64_t *words);

/* Reports the strands that epoll refused as broken. */
void tcp_break_unwatched(struct tcp_driver *driver);

/*
 * The threads that move bulk by default, for interfaces that are listed best first. An unknown
 * speed counts as fast, and last resorts such as loopback count only where there is nothing else.
 */
int tcp_porters_for(const struct ip_interface *found, int count, int cores);

#endif
