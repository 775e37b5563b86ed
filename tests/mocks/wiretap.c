/*
 * Preloaded, it appends all that a program sends over TCP on loopback to the file MOCK_WIRETAP.
 *
 * Before a handshake's hello is sent, it also replays that handshake's challenge to the same
 * listener on a new connection, and its hello if that is answered. It prints the outcome on stderr.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "transport/bootstrap/wire_format.h"

enum { CHALLENGE_BYTES = offsetof(struct handshake_message, payload), MAX_SOCKETS = 1024 };

static bool is_on_loopback(int socket, struct sockaddr_in6 *peer)
{
    if (getpeername(socket, (struct sockaddr *)peer, &(socklen_t){sizeof *peer}) != 0)
        return false;
    struct sockaddr_in v4;
    memcpy(&v4, peer, sizeof v4);
    if (v4.sin_family == AF_INET)
        return v4.sin_addr.s_addr == htonl(INADDR_LOOPBACK);
    return peer->sin6_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&peer->sin6_addr) &&
           peer->sin6_addr.s6_addr[12] == IN_LOOPBACKNET;
}

static void record(const struct iovec *parts, int count)
{
    const char *path = getenv("MOCK_WIRETAP");
    const int file = path ? open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600) : -1;
    if (file < 0 || writev(file, parts, count) < 0)
        abort();
    close(file);
}

/* Every user of the listener sends something to a connection that it has admitted. */
static void replay(const struct sockaddr_in6 *peer, const void *challenge,
                   const struct handshake_message *hello)
{
    struct handshake_message response;
    const int again = socket(peer->sin6_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const bool sent = again >= 0 &&
                      connect(again, (const struct sockaddr *)peer, sizeof *peer) == 0 &&
                      write(again, challenge, CHALLENGE_BYTES) == CHALLENGE_BYTES;
    if (sent && recv(again, &response, sizeof response, MSG_WAITALL) == sizeof response &&
        write(again, hello, sizeof *hello) != sizeof *hello)
        abort();
    const bool refused = sent && recv(again, &response, 1, 0) == 0;
    const bool has_host_name = hello->payload[offsetof(struct wire_hello, host)] != 0;
    dprintf(STDERR_FILENO, "replay to %s: %s\n", has_host_name ? "a bootstrap root" : "a peer",
            refused ? "refused"
            : sent  ? "ADMITTED"
                    : "NOT SENT");
    if (again >= 0)
        close(again);
}

ssize_t send(int fd, const void *buf, size_t n, int flags)
{
    static char challenges[MAX_SOCKETS][CHALLENGE_BYTES];
    ssize_t (*const real)(int, const void *, size_t, int) = dlsym(RTLD_NEXT, "send");
    struct sockaddr_in6 peer = {0};
    if (is_on_loopback(fd, &peer)) {
        record(&(struct iovec){(void *)buf, n}, 1);
        struct handshake_message message = {0};
        memcpy(&message, buf, n < sizeof message ? n : sizeof message);
        const bool in_handshake =
            message.header.version.magic == HANDSHAKE_MAGIC && fd < MAX_SOCKETS;
        if (in_handshake && message.header.kind == HANDSHAKE_CHALLENGE)
            memcpy(challenges[fd], &message, CHALLENGE_BYTES);
        if (in_handshake && message.header.kind == HANDSHAKE_HELLO)
            replay(&peer, challenges[fd], &message);
    }
    return real(fd, buf, n, flags);
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    ssize_t (*const real)(int, const struct msghdr *, int) = dlsym(RTLD_NEXT, "sendmsg");
    if (is_on_loopback(fd, &(struct sockaddr_in6){0}))
        record(message->msg_iov, (int)message->msg_iovlen);
    return real(fd, message, flags);
}
