/* The blocking socket calls of a connection's set-up. Failures leave their cause in errno. */
#ifndef MUSTER_TRANSPORT_SOCKET_SOCKET_H
#define MUSTER_TRANSPORT_SOCKET_SOCKET_H

#include "transport/net/nic/nic.h"

/* Every wait ends at the deadline with ETIMEDOUT, or with ECANCELED once `closing` is readable. */
struct socket_limit {
    uint64_t deadline;
    int cancel;
};

struct socket_target {
    struct ip_address addresses[MAX_NICS]; /* of one door, best first */
    int count;
    uint16_t port;
    const struct ip_address *source; /* or NULL */
    const char *interface;           /* or NULL */
};

/* Returns a socket to the address that answers first, or -1 with the errno of the best one. */
int socket_connect(const struct socket_target *target, struct socket_limit limit);

/* Until the socket has settled, a far kernel that stops answering ends it within CONNECT_NS. */
void socket_guard(int socket);
void socket_settle(int socket, bool within_stack);

/* Keeps its packets on one interface, if the kernel allows this process to ask for that. */
void socket_bind_to_device(int socket, const char *interface);

bool socket_await(int descriptor, short events, struct socket_limit limit);
bool socket_write(int socket, const void *bytes, size_t count, struct socket_limit limit);

/* The stream's end is ECONNRESET. */
bool socket_read(int socket, void *bytes, size_t count, struct socket_limit limit);

#endif
