/* The blocking socket calls of a connection's set-up. */
#include "transport/socket/socket.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "common/sizes.h"
#include "transport/bootstrap/wire_format.h"
#include "transport/net/bond/bond.h"

/* The head start of each address over the next. */
#define STAGGER_NS (100 * NS_PER_MS)

void socket_guard(int socket)
{
    (void)ip_set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
    (void)ip_set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 1);
    (void)ip_set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 1);
    (void)ip_set_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, CONNECT_NS / NS_PER_MS);
    (void)ip_set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
}

void socket_settle(int socket, bool within_stack)
{
    (void)ip_set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 0);
    (void)ip_set_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, 0);
    /* Nothing is congested there, and an algorithm that paces would only add timers. */
    if (within_stack)
        setsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, "reno", sizeof "reno");
}

void socket_bind_to_device(int socket, const char *interface)
{
    /* An alias, such as eth0:1, is no device. */
    setsockopt(socket, SOL_SOCKET, SO_BINDTODEVICE, interface, (socklen_t)strcspn(interface, ":"));
}

static int begin(const struct socket_target *target, int index)
{
    struct sockaddr_storage far, near;
    const socklen_t size = ip_socket_address(&target->addresses[index], target->port, &far);
    const int made = socket(far.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (made < 0)
        return -1;
    if (target->interface)
        socket_bind_to_device(made, target->interface);
    /* A port that is chosen at connect can serve many peers. */
    (void)ip_set_option(made, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    if ((!target->source ||
         bind(made, (struct sockaddr *)&near, ip_socket_address(target->source, 0, &near)) == 0) &&
        (connect(made, (struct sockaddr *)&far, size) == 0 || errno == EINPROGRESS))
        return made;
    const int cause = errno;
    close(made);
    errno = cause;
    return -1;
}

/* Attempts at several addresses, side by side. The descriptor that cancels them comes first. */
struct race {
    struct pollfd watched[1 + MAX_NICS];
    int begun, running;
    int cause;
};

static int take_winner(struct race *race)
{
    for (int i = 1; i <= race->begun; i++) {
        const int socket = race->watched[i].fd;
        if (socket < 0 || !race->watched[i].revents)
            continue;
        int cause = 0;
        socklen_t size = sizeof cause;
        getsockopt(socket, SOL_SOCKET, SO_ERROR, &cause, &size);
        race->watched[i].fd = -1;
        race->running--;
        if (cause == 0)
            return socket;
        if (i == 1)
            race->cause = cause;
        close(socket);
    }
    return -1;
}

int socket_connect(const struct socket_target *target, struct socket_limit limit)
{
    struct race race = {.watched = {{limit.cancel, POLLIN, 0}}, .cause = ETIMEDOUT};
    int winner = -1;
    for (bool late = false; winner < 0 && !late && !race.watched[0].revents;) {
        if (race.begun < target->count) {
            const int socket = begin(target, race.begun);
            if (socket < 0 && race.begun == 0)
                race.cause = errno;
            race.watched[++race.begun] = (struct pollfd){socket, POLLOUT, 0};
            race.running += socket >= 0;
        }
        const bool more = race.begun < target->count;
        if (race.running == 0 && !more)
            break;
        /* Read before the poll, so that a starved caller still sees what the kernel has done. */
        const uint64_t now = clock_now();
        late = now >= limit.deadline;
        const uint64_t until = more ? now + (race.running ? STAGGER_NS : 0) : limit.deadline;
        if (poll(race.watched, 1 + (nfds_t)race.begun, clock_poll_timeout(until)) > 0)
            winner = take_winner(&race);
    }
    for (int i = 1; i <= race.begun; i++)
        if (race.watched[i].fd >= 0)
            close(race.watched[i].fd);
    errno = race.watched[0].revents ? ECANCELED : race.cause;
    return winner;
}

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

static bool move_all(int socket, char *bytes, size_t count, short way, struct socket_limit limit)
{
    while (count > 0) {
        const ssize_t moved = way == POLLIN ? recv(socket, bytes, count, 0)
                                            : send(socket, bytes, count, MSG_NOSIGNAL);
        if (moved > 0) {
            bytes += moved;
            count -= (size_t)moved;
        } else if (moved == 0) {
            errno = ECONNRESET;
            return false;
        } else if (errno != EAGAIN || !socket_await(socket, way, limit)) {
            return false;
        }
    }
    return true;
}

bool socket_write(int socket, const void *bytes, size_t count, struct socket_limit limit)
{
    return move_all(socket, (char *)bytes, count, POLLOUT, limit);
}

bool socket_read(int socket, void *bytes, size_t count, struct socket_limit limit)
{
    return move_all(socket, bytes, count, POLLIN, limit);
}
