/*
 * The caller sends a hello with its card. The other end joins, and replies with its own card; the
 * caller joins, and sends one byte to say so. A knock ends with the reply.
 *
 * Only the far kernel has a short deadline. The far process has the job's timeout, because it may
 * be starved, or not have started its network yet.
 */
#include "transport/net/connect/conn_setup.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>

#include "common/error.h"
#include "common/sizes.h"
#include "transport/socket/socket.h"

/* A door that is crowded by strays may close a connection before its hello has come. */
enum { TRIES = 6 };

enum { JOIN_PAUSE_MS = 100 };

enum { REPLY_WELCOME = 0x574f4c4c, REPLY_REFUSAL };

struct conn_reply {
    uint32_t verdict;
    struct net_conn_info card;
    char refusal[200];
};

void conn_setup_release(struct setup *setup)
{
    if (setup->conn)
        setup->peer_table->ops->conn_close(setup->conn);
    if (setup->socket >= 0)
        socket_close(setup->socket);
    setup->conn = NULL;
    setup->socket = -1;
}

static struct socket_limit limit_of(const struct setup *setup, uint64_t span)
{
    return (struct socket_limit){clock_add(clock_now(), span), setup->cancel};
}

static bool in_same_ip_stack(const struct setup *setup)
{
    const struct peer_table *peer_table = setup->peer_table;
    return peer_table_entry(peer_table, peer_table->rank)->stack ==
           peer_table_entry(peer_table, setup->request.peer)->stack;
}

static bool is_tcp_rail(const struct setup *setup)
{
    return setup->request.kind == CONNECT_PAIR && !setup->peer_table->rdma;
}

/* A routed rail is left to the routes, which can tell it by its source address. */
static const char *interface_of(const struct setup *setup, const struct ip_address *far)
{
    const struct nic *nic = &setup->peer_table->provider->nics[setup->request.nic];
    const bool pinned = is_tcp_rail(setup) && !setup->request.any_interface &&
                        !in_same_ip_stack(setup) && ip_same_subnet(&nic->address, far);
    return pinned ? nic->name : NULL;
}

static void aim(const struct setup *setup, struct socket_target *target)
{
    const struct peer_table *peer_table = setup->peer_table;
    const struct connect_request *request = &setup->request;
    const struct peer_entry *card = peer_table_entry(peer_table, request->peer);
    *target = (struct socket_target){.port = card->port, .count = 1};
    if (!is_tcp_rail(setup)) {
        target->count = peer_table_addresses(peer_table, request->peer, target->addresses);
        return;
    }
    target->addresses[0] = card->nics[request->peer_nic].address;
    target->source = &peer_table->provider->nics[request->nic].address;
    target->interface = interface_of(setup, &target->addresses[0]);
}

/* By default Linux answers ARP on every NIC, so packets then come in by one that is not theirs. */
static bool shares_subnet(const struct setup *setup)
{
    const struct net_provider *provider = setup->peer_table->provider;
    int alike = 0;
    for (int i = 0; i < provider->nic_count; i++)
        alike +=
            ip_same_subnet(&provider->nics[i].address, &provider->nics[setup->request.nic].address);
    return alike > 1;
}

static bool fail_at(struct setup *setup, const struct socket_target *target, const char *what)
{
    const int cause = errno;
    char address[IP_TEXT_SIZE];
    ip_text(&target->addresses[0], address);
    setup->lacks_resources = error_is_shortage(cause);
    errno = cause;
    error_format_errno(&setup->error, "%s rank %d at %s port %u%s", what, setup->request.peer,
                       address, target->port, target->count > 1 ? ", or its other addresses" : "");
    if (target->interface && target->source->version == 4 && shares_subnet(setup))
        error_format(&setup->error, "%s (shared subnet: set arp_ignore=1, arp_announce=2)",
                     setup->error.text);
    return false;
}

static bool greet(struct setup *setup, const struct socket_target *target,
                  const struct conn_hello *hello, struct conn_reply *reply)
{
    for (int tries = 1;; tries++) {
        setup->socket = socket_connect(target, limit_of(setup, CONNECT_NS));
        if (setup->socket < 0)
            return fail_at(setup, target, "cannot connect to");
        socket_guard(setup->socket);
        const struct socket_limit limit = limit_of(setup, setup->timeout_ns);
        const bool written = socket_write(setup->socket, hello, sizeof *hello, limit);
        const uint64_t written_at = clock_now();
        if (written && socket_read(setup->socket, reply, sizeof *reply, limit))
            return true;
        /* So late a reset comes from a far kernel that could not deliver the reply. */
        if (errno == ECONNRESET && clock_now() - written_at >= CONNECT_NS)
            errno = ETIMEDOUT;
        if (tries == TRIES || (errno != ECONNRESET && errno != EPIPE))
            return fail_at(setup, target, "no reply from");
        socket_close(setup->socket);
    }
}

static bool open_conn(struct setup *setup, struct net_conn_info *card)
{
    const struct peer_table *peer_table = setup->peer_table;
    struct net_conn *conn = NULL;
    const muster_status status = peer_table->ops->conn_open(
        peer_table->provider, setup->request.nic, setup->range, &conn, card, &setup->error);
    setup->lacks_resources = status == MUSTER_NO_MEMORY;
    if (status != MUSTER_OK)
        return false;
    setup->conn = conn;
    return true;
}

/* The caller chose the index, so it may be of no path. */
static struct nic_pair path_of(const struct setup *setup)
{
    struct nic_pair_list pair_list;
    peer_table_nic_pairs(setup->peer_table, setup->request.peer, &pair_list);
    return setup->request.pair_index < pair_list.count ? pair_list.pairs[setup->request.pair_index]
                                                       : (struct nic_pair){0};
}

/* A rail that ought to work gets time at first. One that may lead nowhere must not hold threads. */
static bool join_conn(struct setup *setup, const struct net_conn_info *theirs)
{
    const struct nic_pair pair = path_of(setup);
    struct cross_rail_results *cross_rail = setup->cross_rail;
    const uint32_t nic = pair.tentative ? 1U << setup->request.nic : 0;
    if (cross_rail->timed_out & ~cross_rail->joined & nic) {
        error_format(&setup->error, "%s has found no route to other rails",
                     setup->peer_table->provider->nics[setup->request.nic].name);
        return false;
    }
    const bool patient = pair.expected && setup->request.generation == 1;
    const uint64_t until =
        clock_now() + (patient ? size_min(RESOLVE_NS, setup->timeout_ns / 4) : 0);
    muster_status status;
    do
        status = setup->peer_table->ops->conn_connect(setup->conn, theirs, &setup->error);
    while (status == MUSTER_TIMEOUT && clock_now() < until &&
           poll(&(struct pollfd){setup->cancel, POLLIN, 0}, 1, JOIN_PAUSE_MS) <= 0);
    cross_rail->timed_out |= status == MUSTER_TIMEOUT ? nic : 0;
    cross_rail->joined |= status == MUSTER_OK ? nic : 0;
    return status == MUSTER_OK;
}

static bool call_door(struct setup *setup)
{
    const struct connect_request *request = &setup->request;
    struct socket_target target;
    aim(setup, &target);
    if (target.count == 0) {
        error_format(&setup->error, "rank %d has no IP address that this host can reach",
                     request->peer);
        return false;
    }
    struct conn_hello hello = {.secret = peer_table_entry(setup->peer_table, request->peer)->secret,
                               .rank = (uint32_t)setup->peer_table->rank,
                               .generation = request->generation,
                               .kind = (uint8_t)request->kind,
                               .pair_index = (uint8_t)request->pair_index,
                               .conn_index = (uint8_t)setup->conn_index,
                               .nic = request->peer_nic,
                               .any_interface = request->any_interface};
    struct conn_reply reply;
    if ((request->kind == CONNECT_PAIR && !open_conn(setup, &hello.card)) ||
        !greet(setup, &target, &hello, &reply))
        return false;
    if (reply.verdict == REPLY_REFUSAL) {
        error_format(&setup->error, "rank %d: %.*s", request->peer, (int)sizeof reply.refusal,
                     reply.refusal);
        return false;
    }
    if (reply.verdict != REPLY_WELCOME) {
        errno = EPROTO;
        return fail_at(setup, &target, "another program answers for");
    }
    if (request->kind == CONNECT_WAKEUP)
        return true;
    return join_conn(setup, &reply.card) &&
           (socket_write(setup->socket, "", 1, limit_of(setup, setup->timeout_ns)) ||
            fail_at(setup, &target, "lost the connection to"));
}

static bool finish(struct setup *setup, bool success)
{
    if (success && setup->request.kind == CONNECT_PAIR)
        socket_settle(setup->socket, in_same_ip_stack(setup));
    else
        conn_setup_release(setup);
    return success;
}

bool conn_setup_connect(struct setup *setup)
{
    setup->socket = -1;
    return finish(setup, call_door(setup));
}

static void bind_to_nic(const struct setup *setup)
{
    struct sockaddr_storage far = {0};
    socklen_t size = sizeof far;
    struct ip_address address;
    if (getpeername(setup->socket, (struct sockaddr *)&far, &size) != 0 ||
        !ip_address_from((struct sockaddr *)&far, &address))
        return;
    address.prefix = setup->peer_table->provider->nics[setup->request.nic].address.prefix;
    const char *interface = interface_of(setup, &address);
    if (interface)
        socket_bind_to_device(setup->socket, interface);
}

bool conn_setup_accept(struct setup *setup, const struct net_conn_info *theirs)
{
    const bool wakeup = setup->request.kind == CONNECT_WAKEUP;
    struct conn_reply reply = {.verdict = REPLY_WELCOME};
    socket_guard(setup->socket);
    bind_to_nic(setup);
    const bool welcome = wakeup || (open_conn(setup, &reply.card) && join_conn(setup, theirs));
    /* This rank is about to fail the job. A refusal would make the caller blame the rail first. */
    if (setup->lacks_resources)
        return false;
    if (!welcome) {
        reply.verdict = REPLY_REFUSAL;
        snprintf(reply.refusal, sizeof reply.refusal, "%.*s", (int)sizeof reply.refusal - 1,
                 setup->error.text);
    }
    const struct socket_limit limit = limit_of(setup, setup->timeout_ns);
    char joined;
    return finish(setup, socket_write(setup->socket, &reply, sizeof reply, limit) && welcome &&
                             (wakeup || socket_read(setup->socket, &joined, 1, limit)));
}
