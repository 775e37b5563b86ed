/* The sockets between the two ranks of a bout. End 0 calls, and end 1 answers. */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>

#include "common/clock.h"
#include "common/error.h"
#include "tools/links/link_test.h"
#include "transport/socket/connect.h"

enum { MOST_CALLERS = 8, MOST_SWAPPED = 128 };

struct knock {
    struct wire_token secret;
    uint32_t serial, pinned;
};

/* Connections that have not yet said who they are. The listener comes first. */
struct porch {
    struct pollfd watched[1 + MOST_CALLERS];
    int arrivals;
};

static int call(const struct bout *bout, const struct knock *knock, struct socket_limit limit)
{
    const struct outpost *outpost = bout->outpost;
    struct socket_target target = {
        .addresses = {ip_loopback}, .count = 1, .port = outpost->ports[bout_peer(bout)]};
    if (knock->pinned) {
        const struct nic *own = &outpost->mesh.nics[bout->tie->nics[0]].nic;
        target.addresses[0] = outpost->mesh.nics[bout->tie->nics[1]].nic.address;
        target.source = &own->address;
        target.interface = own->name;
    } else if (outpost->roster.driver) {
        target.count = roster_doors(&outpost->roster, bout_peer(bout), target.addresses);
    }
    const int socket = socket_connect(&target, limit);
    if (socket < 0 || socket_write(socket, knock, sizeof *knock, limit))
        return socket;
    wire_close(socket);
    errno = ECONNRESET;
    return -1;
}

/* A knock is written at once, and is far shorter than a packet. */
static bool has_knocked(int socket, const struct knock *expected)
{
    struct knock knock;
    return recv(socket, &knock, sizeof knock, MSG_DONTWAIT) == sizeof knock &&
           wire_token_equal(&knock.secret, &expected->secret) && knock.serial == expected->serial &&
           knock.pinned == expected->pinned;
}

static int look_at_porch(struct porch *porch, const struct knock *expected)
{
    for (struct pollfd *caller = porch->watched + 1; caller <= porch->watched + MOST_CALLERS;
         caller++) {
        const int socket = caller->fd;
        if (!caller->revents)
            continue;
        caller->fd = -1;
        if (has_knocked(socket, expected))
            return socket;
        wire_close(socket);
    }
    const int socket = accept4(porch->watched[0].fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (socket >= 0) {
        struct pollfd *place = &porch->watched[1 + porch->arrivals++ % MOST_CALLERS];
        if (place->fd >= 0)
            wire_close(place->fd);
        place->fd = socket;
    }
    return -1;
}

static int answer(const struct bout *bout, const struct knock *expected, struct socket_limit limit)
{
    struct porch porch = {0};
    for (int i = 0; i <= MOST_CALLERS; i++)
        porch.watched[i] = (struct pollfd){i ? -1 : bout->outpost->listener, POLLIN, 0};
    int socket = -1;
    while (socket < 0 && clock_now() < limit.deadline)
        if (poll(porch.watched, 1 + MOST_CALLERS, wire_milliseconds_until(limit.deadline)) > 0)
            socket = look_at_porch(&porch, expected);
    for (int i = 1; i <= MOST_CALLERS; i++)
        if (porch.watched[i].fd >= 0)
            wire_close(porch.watched[i].fd);
    if (socket >= 0 && expected->pinned)
        socket_pin(socket, bout->outpost->mesh.nics[bout->tie->nics[1]].nic.name);
    errno = ETIMEDOUT;
    return socket;
}

muster_status line_connect(const struct bout *bout, bool pinned, int *socket, muster_error *error)
{
    const struct party *party = bout->outpost->party;
    const struct knock knock = {party->secret, bout->serial, pinned};
    const uint64_t patience = (pinned ? party_link_patience : party_engine_patience)(party);
    *socket = (bout->end ? answer : call)(bout, &knock,
                                          (struct socket_limit){clock_now() + patience, -1});
    if (*socket >= 0) {
        (void)ip_set_option(*socket, IPPROTO_TCP, TCP_NODELAY, 1);
        return MUSTER_OK;
    }
    if (pinned) {
        error_format_errno(error, "cannot connect");
        return MUSTER_PEER;
    }
    return FAIL_ERRNO(error, "cannot reach port %u of %s (see MUSTER_PORT_RANGE)",
                      bout->outpost->ports[bout->tie->ranks[1]],
                      mesh_host_name(&bout->outpost->mesh, bout->tie->ranks[1]));
}

muster_status line_swap(struct bout *bout, muster_status status, void *data, size_t bytes,
                        muster_error *error)
{
    struct word {
        muster_status status;
        char data[MOST_SWAPPED];
        muster_error error;
    } words[2] = {0};
    struct word *mine = &words[bout->end], *theirs = &words[!bout->end];
    watchdog_progress(bout->outpost->party->watchdog);
    mine->status = status;
    if (status != MUSTER_OK)
        strncpy(mine->error.text, error->text, sizeof error->text);
    if (bytes)
        memcpy(mine->data, data, bytes);

    /* The peer may first sit out a deadline of its own. */
    const uint64_t patience = 2 * party_engine_patience(bout->outpost->party);
    const struct socket_limit limit = {clock_now() + patience, -1};
    if (bout->line >= 0 && !(socket_write(bout->line, mine, sizeof *mine, limit) &&
                             socket_read(bout->line, theirs, sizeof *theirs, limit)))
        return status != MUSTER_OK ? status
                                   : FAIL_ERRNO(error, "no word from rank %d", bout_peer(bout));
    if (bytes)
        memcpy(data, theirs->data, bytes);

    /* A failure that only echoes the peer's says less than that. */
    const bool echoes = words[0].status == MUSTER_PEER && words[1].status != MUSTER_OK &&
                        words[1].status != MUSTER_PEER;
    const struct word *cause = &words[words[0].status == MUSTER_OK || echoes];
    if (cause->status == MUSTER_OK)
        return MUSTER_OK;
    return FAIL(error, cause->status, "%.*s", (int)sizeof error->text - 1, cause->error.text);
}
