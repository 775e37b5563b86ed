/* Waits, blocking transfers and options for non-blocking TCP sockets. */
#include "transport/socket/socket.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "common/sizes.h"
#include "transport/socket/ip.h"

bool socket_await(int descriptor, short events, struct socket_limit limit)
{
    struct pollfd watched[] = {{limit.cancel, POLLIN, 0}, {descriptor, events, 0}};
    while (poll(watched, COUNT_OF(watched), clock_poll_timeout(limit.deadline)) <= 0) {
        if (clock_now() >= limit.deadline) {
            errno = ETIMEDOUT;
            return false;
        }
    }
    errno = ECANCELED;
    return !watched[0].revents;
}

static bool transfer_all(int socket, char *bytes, size_t count, short event,
                         struct socket_limit limit)
{
    while (count > 0) {
        const ssize_t moved = event == POLLIN ? recv(socket, bytes, count, 0)
                                              : send(socket, bytes, count, MSG_NOSIGNAL);
        if (moved > 0) {
            bytes += moved;
            count -= (size_t)moved;
        } else if (moved == 0) {
            errno = ECONNRESET;
            return false;
        } else if (errno != EAGAIN || !socket_await(socket, event, limit)) {
            return false;
        }
    }
    return true;
}

bool socket_write(int socket, const void *bytes, size_t count, struct socket_limit limit)
{
    return transfer_all(socket, (char *)bytes, count, POLLOUT, limit);
}

bool socket_read(int socket, void *bytes, size_t count, struct socket_limit limit)
{
    return transfer_all(socket, bytes, count, POLLIN, limit);
}

void socket_close(int socket)
{
    shutdown(socket, SHUT_RDWR);
    close(socket);
}

void socket_bind_to_device(int socket, const char *interface)
{
    /* An alias, such as eth0:1, is no device. */
    setsockopt(socket, SOL_SOCKET, SO_BINDTODEVICE, interface, (socklen_t)strcspn(interface, ":"));
}

/* Where these options are refused, the caller's own deadline finds a silent host. */
void socket_keep_alive(int socket)
{
    enum { MAX_PROBES = 127 }; /* the kernel allows no more, and then resets the connection */
    (void)ip_set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 1);
    (void)ip_set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 1);
    (void)ip_set_option(socket, IPPROTO_TCP, TCP_KEEPCNT, MAX_PROBES);
    (void)ip_set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
}

void socket_set_peer_timeout(int socket, uint64_t timeout_ns)
{
    (void)ip_set_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, (int)(timeout_ns / NS_PER_MS));
    if (timeout_ns)
        socket_keep_alive(socket);
    else
        (void)ip_set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 0);
}

/*
 * The bootstrap uses this and not a peer timeout, whose reset would look like the death of a rank,
 * and would also come when a stopped process only fails to read.
 */
uint64_t socket_silence_ns(int socket)
{
    struct tcp_info info = {0};
    if (getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) != 0)
        return 0;
    const bool unanswered =
        info.tcpi_probes >= 2 || info.tcpi_retransmits > 0 || info.tcpi_state == TCP_CLOSE;
    return unanswered ? info.tcpi_last_ack_recv * NS_PER_MS : 0;
}

void socket_ignore_peer_if_stuck(int socket)
{
    enum { STUCK_RETRANSMITS = 4, UNREACHED_TTL = 255 }; /* the fourth comes after three seconds */
    struct tcp_info info = {0};
    if (getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) != 0 ||
        info.tcpi_retransmits < STUCK_RETRANSMITS)
        return;
    (void)ip_set_option(socket, IPPROTO_IP, IP_MINTTL, UNREACHED_TTL);
    (void)ip_set_option(socket, IPPROTO_IPV6, IPV6_MINHOPCOUNT, UNREACHED_TTL);
}
