/* Waits, blocking transfers and options for non-blocking TCP sockets. Failures set errno. */
#ifndef MUSTER_TRANSPORT_SOCKET_SOCKET_H
#define MUSTER_TRANSPORT_SOCKET_SOCKET_H

#include <stdbool.h>
#include <stddef.h>

#include "common/clock.h"

/* A wait ends at the deadline with ETIMEDOUT, or with ECANCELED once `cancel` is readable. */
struct socket_limit {
    uint64_t deadline;
    int cancel;
};

static inline struct socket_limit socket_until(uint64_t deadline)
{
    return (struct socket_limit){deadline, -1};
}

bool socket_await(int descriptor, short events, struct socket_limit limit);
bool socket_write(int socket, const void *bytes, size_t count, struct socket_limit limit);

/* The end of the stream counts as ECONNRESET. */
bool socket_read(int socket, void *bytes, size_t count, struct socket_limit limit);

/* Ends the connection even if a forked child holds a copy of the socket. */
void socket_close(int socket);

/* Keeps its packets on one interface. Old kernels refuse this to users; routing then decides. */
void socket_bind_to_device(int socket, const char *interface);

/* The connection fails if the peer's kernel answers nothing for that long. 0 turns this off. */
void socket_set_peer_timeout(int socket, uint64_t timeout_ns);

/* Has the kernel probe an idle connection. The peer's kernel answers even for a stopped process. */
void socket_keep_alive(int socket);

/* For how long the peer's host has left probes or data unanswered; 0 while it answers. */
uint64_t socket_silence_ns(int socket);

/*
 * A path may pass probes and lose data, which only the sender can see. In that case this stops
 * answering the peer's probes, so that the peer finds the path silent and takes another.
 */
void socket_ignore_peer_if_stuck(int socket);

#endif
