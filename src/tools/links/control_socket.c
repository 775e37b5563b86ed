/* The sockets between the two ranks of a test. End 0 calls, and end 1 answers. */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>

#include "common/clock.h"
#include "common/error.h"
#include "tools/links/link_test.h"
#include "transport/socket/socket.h"

enum { MOST_CALLERS = 8, MOST_SWAPPED = 128 };

struct knock {
    struct secret secret;
    uint32_t serial, pinned;
};

/* Connections that have not yet said who they are. The listener comes first. */
struct porch {
    struct pollfd watched[1 + MOST_CALLERS];
    int arrivals;
};

static int call(const struct link_test *test, const struct knock *knock, struct socket_limit limit)
{
    const struct rank_state *state = test->state;
    struct socket_target target = {
        .addresses = {ip_loopback}, .count = 1, .port = state->ports[link_test_peer(test)]};
    if (knock->pinned) {
        const struct nic *own = &state->graph.nics[test->link->nics[0]].nic;
        target.addresses[0] = state->graph.nics[test->link->nics[1]].nic.address;
        target.source = &own->address;
        target.interface = own->name;
    } else if (state->peer_table.provider) {
        target.count =
            peer_table_addresses(&state->peer_table, link_test_peer(test), target.addresses);
    }
    const int socket = socket_connect(&target, limit);
    if (socket < 0 || socket_write(socket, knock, sizeof *knock, limit))
        return socket;
    socket_close(socket);
    errno = ECONNRESET;
    return -1;
}

/* A knock is written at once, and is far shorter than a packet. */
static bool has_knocked(int socket, const struct knock *expected)
{
    struct knock knock;
    return recv(socket, &knock, sizeof knock, MSG_DONTWAIT) == sizeof knock &&
           secret_equal(&knock.secret, &expected->secret) && knock.serial == expected->serial &&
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
        socket_close(socket);
    }
    const int socket = accept4(porch->watched[0].fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (socket >= 0) {
        struct pollfd *place = &porch->watched[1 + porch->arrivals++ % MOST_CALLERS];
        if (place->fd >= 0)
            socket_close(place->fd);
        place->fd = socket;
    }
    return -1;
}

static int answer(const struct link_test *test, const struct knock *expected,
                  struct socket_limit limit)
{
    struct porch porch = {0};
    for (int i = 0; i <= MOST_CALLERS; i++)
        porch.watched[i] = (struct pollfd){i ? -1 : test->state->listener, POLLIN, 0};
    int socket = -1;
    while (socket < 0 && clock_now() < limit.deadline)
        if (poll(porch.watched, 1 + MOST_CALLERS, clock_poll_timeout(limit.deadline)) > 0)
            socket = look_at_porch(&porch, expected);
    for (int i = 1; i <= MOST_CALLERS; i++)
        if (porch.watched[i].fd >= 0)
            socket_close(porch.watched[i].fd);
    if (socket >= 0 && expected->pinned)
        socket_bind_to_device(socket, test->state->graph.nics[test->link->nics[1]].nic.name);
    errno = ETIMEDOUT;
    return socket;
}

muster_status control_socket_connect(const struct link_test *test, bool pinned, int *socket,
                                     muster_error *error)
{
    const struct links_job *job = test->state->job;
    const struct knock knock = {job->secret, test->serial, pinned};
    const uint64_t timeout_ns = (pinned ? links_job_link_timeout : links_job_engine_timeout)(job);
    *socket = (test->end ? answer : call)(test, &knock,
                                          (struct socket_limit){clock_now() + timeout_ns, -1});
    if (*socket >= 0) {
        (void)ip_set_option(*socket, IPPROTO_TCP, TCP_NODELAY, 1);
        return MUSTER_OK;
    }
    if (pinned) {
        error_format_errno(error, "cannot connect");
        return MUSTER_PEER;
    }
    return FAIL_ERRNO(error, "cannot reach port %u of %s (see MUSTER_PORT_RANGE)",
                      test->state->ports[test->link->ranks[1]],
                      link_graph_host_name(&test->state->graph, test->link->ranks[1]));
}

muster_status control_socket_swap(struct link_test *test, muster_status status, void *data,
                                  size_t bytes, muster_error *error)
{
    struct word {
        muster_status status;
        char data[MOST_SWAPPED];
        muster_error error;
    } words[2] = {0};
    struct word *mine = &words[test->end], *theirs = &words[!test->end];
    watchdog_progress(test->state->job->watchdog);
    mine->status = status;
    if (status != MUSTER_OK)
        strncpy(mine->error.text, error->text, sizeof error->text);
    if (bytes)
        memcpy(mine->data, data, bytes);

    /* The peer may first sit out a deadline of its own. */
    const uint64_t timeout_ns = 2 * links_job_engine_timeout(test->state->job);
    const struct socket_limit limit = {clock_now() + timeout_ns, -1};
    if (test->control_socket >= 0 &&
        !(socket_write(test->control_socket, mine, sizeof *mine, limit) &&
          socket_read(test->control_socket, theirs, sizeof *theirs, limit)))
        return status != MUSTER_OK
                   ? status
                   : FAIL_ERRNO(error, "no word from rank %d", link_test_peer(test));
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
