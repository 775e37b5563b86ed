/*
 * Forwarding a result. A child dials its parent anew for each result, with the usual handshake, and
 * closes the connection when it has all. So no connection outlives a path that fails.
 */
#include "transport/bootstrap/result_tree.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"

enum { GROUP_RANKS = 8, FAN_OUT = 4, MAX_DIRECT_RANKS = 32, MAX_DIRECT_BYTES = 1024 };

_Static_assert(GROUP_RANKS - 1 + FAN_OUT <= WIRE_MAX_CHILDREN, "an order names them all");

/* Nothing signals the failure of the job to a thread that waits for a socket. */
#define STATUS_POLL_NS (200 * NS_PER_MS)

bool result_tree_exists(int ranks)
{
    return ranks > MAX_DIRECT_RANKS;
}

bool result_tree_carries(int ranks, size_t bytes_of_each_rank)
{
    return result_tree_exists(ranks) && ranks * bytes_of_each_rank > MAX_DIRECT_BYTES;
}

static int forwarder_of(int group, int ranks)
{
    return (int)size_min((uint64_t)(group + 1) * GROUP_RANKS, ranks) - 1;
}

int result_tree_parent(int rank, int ranks)
{
    const int group = rank / GROUP_RANKS;
    if (rank != forwarder_of(group, ranks))
        return forwarder_of(group, ranks);
    return group == 0 ? RESULT_TREE_ROOT : forwarder_of((group - 1) / FAN_OUT, ranks);
}

static struct unique_id id_of(const struct result_tree *tree, int rank,
                              const struct unique_id_location *location)
{
    return (struct unique_id){.secret = bootstrap_secret(tree->bootstrap, "result tree", rank),
                              .location = *location};
}

static muster_status listen_for_children(struct result_tree *tree, const struct unique_id *root,
                                         muster_error *error)
{
    struct unique_id id;
    int listener = -1;
    TRY(unique_id_listen(tree->settings, unique_id_is_loopback(root), &id, &listener, error));
    id = id_of(tree, bootstrap_config(tree->bootstrap)->rank, &id.location);
    return rank_sockets_open(&tree->children, &id, listener, error);
}

static void warn_of_no_forwarding(const struct result_tree *tree, const muster_error *why)
{
    log_line(tree->log, LOG_WARN,
             "this rank cannot forward the bootstrap's results, so rank 0 sends more: %s",
             why->text);
}

void result_tree_open(struct result_tree *tree, const struct unique_id *root)
{
    const struct bootstrap_config *config = bootstrap_config(tree->bootstrap);
    if (!result_tree_exists(config->ranks) ||
        config->rank != forwarder_of(config->rank / GROUP_RANKS, config->ranks))
        return;
    muster_error why;
    tree->listens = listen_for_children(tree, root, &why) == MUSTER_OK;
    if (!tree->listens)
        warn_of_no_forwarding(tree, &why);
}

void result_tree_close(struct result_tree *tree)
{
    if (tree->listens)
        rank_sockets_close(&tree->children);
    tree->listens = false;
}

/* The limit for one turn of a wait. False once the wait must end, with errno set. */
static bool next_turn(const struct result_tree *tree, uint64_t deadline, struct socket_limit *limit)
{
    *limit = socket_until(size_min(deadline, clock_now() + STATUS_POLL_NS));
    const bool job_lives = bootstrap_status(tree->bootstrap, NULL) == MUSTER_OK &&
                           !bootstrap_root_is_gone(tree->bootstrap);
    errno = job_lives ? ETIMEDOUT : ECANCELED;
    return job_lives && clock_now() < deadline;
}

/* Returns the socket, or -1. */
static int dial_parent(const struct result_tree *tree, const struct wire_forward_order *order,
                       uint64_t deadline, muster_error *why)
{
    const struct bootstrap_config *config = bootstrap_config(tree->bootstrap);
    const struct unique_id id = id_of(tree, order->parent, &order->parent_location);
    const struct wire_hello hello = {
        .results = order->number, .rank = config->rank, .ranks = config->ranks};
    struct dialer *dialer = calloc(1, sizeof *dialer);
    if (!dialer) {
        error_format(why, "out of memory");
        return -1;
    }
    unique_id_add_targets(dialer, &id,
                          &(struct unique_id_local_interfaces){.settings = tree->settings});
    struct socket_limit limit;
    while (!dialer->winner && dialer_is_trying(dialer) && next_turn(tree, deadline, &limit))
        (void)dialer_run(dialer, limit);
    if (!dialer->winner)
        (void)dialer_explain(dialer, why);
    const int socket = dialer->winner ? dialer_finish(dialer, &hello, sizeof hello) : -1;
    dialer_close(dialer);
    free(dialer);
    return socket;
}

static bool receive(const struct result_tree *tree, int socket, char *into, size_t bytes,
                    uint64_t deadline)
{
    for (struct socket_limit limit; bytes > 0 && next_turn(tree, deadline, &limit);) {
        if (!socket_await(socket, POLLIN, limit))
            continue;
        const ssize_t count = recv(socket, into, bytes, MSG_DONTWAIT);
        errno = count == 0 ? ECONNRESET : errno;
        if (count <= 0 && errno != EAGAIN && errno != EINTR)
            return false;
        into += count > 0 ? count : 0;
        bytes -= count > 0 ? count : 0;
    }
    return bytes == 0;
}

static bool fetch(struct result_tree *tree, const struct wire_forward_order *order, void *all,
                  size_t bytes, uint64_t deadline, muster_error *why)
{
    const int socket = dial_parent(tree, order, deadline, why);
    if (socket < 0)
        return false;
    struct wire_header header;
    const bool answered = receive(tree, socket, (char *)&header, sizeof header, deadline);
    const bool has_it = answered && header.kind == WIRE_RESULT && header.length == bytes;
    const bool fetched = has_it && receive(tree, socket, all, bytes, deadline);
    error_format(why, "%s", answered && !has_it ? "it has none" : strerror(errno));
    tree->bytes_moved += wire_bytes_moved(socket);
    socket_close(socket);
    return fetched;
}

/* A child's hello may be left over from a result for which it stopped waiting. */
static bool is_expected(const struct wire_forward_order *order, const struct wire_hello *hello)
{
    for (uint32_t i = 0; i < size_min(order->child_count, WIRE_MAX_CHILDREN); i++)
        if (order->children[i] == hello->rank)
            return hello->results == order->number;
    return false;
}

static void drop_child(struct result_tree *tree, struct rank_socket *child)
{
    tree->bytes_moved += wire_bytes_moved(child->socket);
    rank_sockets_drop(&tree->children, child);
}

/* An empty result tells the children at once that they must ask the root. */
static void serve_children(struct result_tree *tree, const struct wire_forward_order *order,
                           const void *all, size_t bytes, uint64_t deadline)
{
    struct socket_limit limit;
    for (uint32_t served = 0; served < order->child_count && next_turn(tree, deadline, &limit);) {
        const struct rank_sockets_event event = rank_sockets_wait(&tree->children, limit.deadline);
        if (event.kind == RANK_SOCKETS_SHORTAGE) {
            muster_error why;
            (void)FAIL_ERRNO(&why, "cannot accept a connection");
            result_tree_close(tree);
            warn_of_no_forwarding(tree, &why);
            return;
        }
        if (!event.client)
            continue;
        const bool expected = is_expected(order, &event.client->hello);
        if (event.kind == RANK_SOCKETS_ADMITTED && expected) {
            rank_sockets_send(&tree->children, event.client, WIRE_RESULT, all, bytes);
        } else {
            served += expected;
            drop_child(tree, event.client);
        }
    }
    while (!TAILQ_EMPTY(&tree->children.clients))
        drop_child(tree, TAILQ_FIRST(&tree->children.clients));
}

bool result_tree_forward(struct result_tree *tree, const struct wire_forward_order *order,
                         void *all, size_t bytes)
{
    const uint64_t deadline = clock_add(clock_now(), order->limit_ns);
    muster_error why;
    const bool has_result =
        order->parent == RESULT_TREE_ROOT || fetch(tree, order, all, bytes, deadline, &why);
    if (!has_result && bootstrap_status(tree->bootstrap, NULL) == MUSTER_OK)
        log_line(tree->log, LOG_WARN,
                 "rank %d has not forwarded a result of the bootstrap, so rank 0 must send it: %s",
                 order->parent, why.text);
    if (tree->listens)
        serve_children(tree, order, all, has_result ? bytes : 0, deadline);
    return has_result;
}
