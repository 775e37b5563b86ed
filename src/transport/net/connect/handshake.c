/*
 * The caller sends a hello with its card. The other end joins, and replies with its own card; the
 * caller joins, and sends one byte to say so. A knock ends with the reply.
 *
 * Only the far kernel has a short deadline. The far process has the job's timeout, because it may
 * be starved, or not have started its network yet.
 */
#include "transport/net/connect/handshake.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>

#include "common/error.h"
#include "common/sizes.h"
#include "transport/socket/connect.h"

/* A door that is crowded by strays may close a connection before its hello has come. */
enum { TRIES = 6 };

enum { JOIN_PAUSE_MS = 100 };

enum { REPLY_WELCOME = 0x574f4c4c, REPLY_REFUSAL };

struct reply {
    uint32_t verdict;
    struct net_conn_info card;
    char refusal[200];
};

void introduction_release(struct introduction *introduction)
{
    if (introduction->conn)
        introduction->roster->ops->conn_close(introduction->conn);
    if (introduction->socket >= 0)
        wire_close(introduction->socket);
    introduction->conn = NULL;
    introduction->socket = -1;
}

static struct socket_limit limit_of(const struct introduction *introduction, uint64_t span)
{
    return (struct socket_limit){wire_later(clock_now(), span), introduction->closing};
}

static bool within_stack(const struct introduction *introduction)
{
    const struct roster *roster = introduction->roster;
    return roster_card(roster, roster->rank)->stack ==
           roster_card(roster, introduction->request.peer)->stack;
}

static bool is_tcp_rail(const struct introduction *introduction)
{
    return introduction->request.kind == CONNECT_PAIR && !introduction->roster->rdma;
}

/* A routed rail is left to the routes, which can tell it by its source address. */
static const char *interface_of(const struct introduction *introduction,
                                const struct ip_address *far)
{
    const struct nic *nic = &introduction->roster->provider->nics[introduction->request.nic];
    const bool pinned = is_tcp_rail(introduction) && !introduction->request.any_interface &&
                        !within_stack(introduction) && ip_same_subnet(&nic->address, far);
    return pinned ? nic->name : NULL;
}

static void aim(const struct introduction *introduction, struct socket_target *target)
{
    const struct roster *roster = introduction->roster;
    const struct connect_request *request = &introduction->request;
    const struct card *card = roster_card(roster, request->peer);
    *target = (struct socket_target){.port = card->port, .count = 1};
    if (!is_tcp_rail(introduction)) {
        target->count = roster_doors(roster, request->peer, target->addresses);
        return;
    }
    target->addresses[0] = card->nics[request->peer_nic].address;
    target->source = &roster->provider->nics[request->nic].address;
    target->interface = interface_of(introduction, &target->addresses[0]);
}

/* By default Linux answers ARP on every NIC, so packets then come in by one that is not theirs. */
static bool shares_subnet(const struct introduction *introduction)
{
    const struct net_provider *provider = introduction->roster->provider;
    int alike = 0;
    for (int i = 0; i < provider->nic_count; i++)
        alike += ip_same_subnet(&provider->nics[i].address,
                                &provider->nics[introduction->request.nic].address);
    return alike > 1;
}

static bool fail_at(struct introduction *introduction, const struct socket_target *target,
                    const char *what)
{
    const int cause = errno;
    char address[IP_TEXT_SIZE];
    ip_text(&target->addresses[0], address);
    introduction->lacks_resources = error_is_shortage(cause);
    errno = cause;
    error_format_errno(&introduction->error, "%s rank %d at %s port %u%s", what,
                       introduction->request.peer, address, target->port,
                       target->count > 1 ? ", or its other addresses" : "");
    if (target->interface && target->source->version == 4 && shares_subnet(introduction))
        error_format(&introduction->error, "%s (shared subnet: set arp_ignore=1, arp_announce=2)",
                     introduction->error.text);
    return false;
}

static bool greet(struct introduction *introduction, const struct socket_target *target,
                  const struct hello *hello, struct reply *reply)
{
    for (int tries = 1;; tries++) {
        introduction->socket = socket_connect(target, limit_of(introduction, CONNECT_NS));
        if (introduction->socket < 0)
            return fail_at(introduction, target, "cannot connect to");
        socket_guard(introduction->socket);
        const struct socket_limit limit = limit_of(introduction, introduction->timeout_ns);
        const bool written = socket_write(introduction->socket, hello, sizeof *hello, limit);
        const uint64_t written_at = clock_now();
        if (written && socket_read(introduction->socket, reply, sizeof *reply, limit))
            return true;
        /* So late a reset comes from a far kernel that could not deliver the reply. */
        if (errno == ECONNRESET && clock_now() - written_at >= CONNECT_NS)
            errno = ETIMEDOUT;
        if (tries == TRIES || (errno != ECONNRESET && errno != EPIPE))
            return fail_at(introduction, target, "no reply from");
        wire_close(introduction->socket);
    }
}

static bool open_conn(struct introduction *introduction, struct net_conn_info *card)
{
    const struct roster *roster = introduction->roster;
    struct net_conn *conn = NULL;
    const muster_status status =
        roster->ops->conn_open(roster->provider, introduction->request.nic, introduction->range,
                               &conn, card, &introduction->error);
    introduction->lacks_resources = status == MUSTER_NO_MEMORY;
    if (status != MUSTER_OK)
        return false;
    introduction->conn = conn;
    return true;
}

/* The caller chose the index, so it may be of no path. */
static struct nic_pair path_of(const struct introduction *introduction)
{
    struct nic_pair_list pair_list;
    roster_nic_pairs(introduction->roster, introduction->request.peer, &pair_list);
    return introduction->request.pair_index < pair_list.count
               ? pair_list.pairs[introduction->request.pair_index]
               : (struct nic_pair){0};
}

/* A rail that ought to work gets time at first. One that may lead nowhere must not hold threads. */
static bool join_conn(struct introduction *introduction, const struct net_conn_info *theirs)
{
    const struct nic_pair pair = path_of(introduction);
    struct crossings *crossings = introduction->crossings;
    const uint32_t nic = pair.tentative ? 1U << introduction->request.nic : 0;
    if (crossings->timed_out & ~crossings->joined & nic) {
        error_format(&introduction->error, "%s has found no route to other rails",
                     introduction->roster->provider->nics[introduction->request.nic].name);
        return false;
    }
    const bool patient = pair.expected && introduction->request.generation == 1;
    const uint64_t until =
        clock_now() + (patient ? size_min(RESOLVE_NS, introduction->timeout_ns / 4) : 0);
    muster_status status;
    do
        status = introduction->roster->ops->conn_connect(introduction->conn, theirs,
                                                         &introduction->error);
    while (status == MUSTER_TIMEOUT && clock_now() < until &&
           poll(&(struct pollfd){introduction->closing, POLLIN, 0}, 1, JOIN_PAUSE_MS) <= 0);
    crossings->timed_out |= status == MUSTER_TIMEOUT ? nic : 0;
    crossings->joined |= status == MUSTER_OK ? nic : 0;
    return status == MUSTER_OK;
}

static bool call_door(struct introduction *introduction)
{
    const struct connect_request *request = &introduction->request;
    struct socket_target target;
    aim(introduction, &target);
    if (target.count == 0) {
        error_format(&introduction->error, "rank %d has no IP address that this host can reach",
                     request->peer);
        return false;
    }
    struct hello hello = {.secret = roster_card(introduction->roster, request->peer)->secret,
                          .rank = (uint32_t)introduction->roster->rank,
                          .generation = request->generation,
                          .kind = (uint8_t)request->kind,
                          .pair_index = (uint8_t)request->pair_index,
                          .conn_index = (uint8_t)introduction->conn_index,
                          .nic = request->peer_nic,
                          .any_interface = request->any_interface};
    struct reply reply;
    if ((request->kind == CONNECT_PAIR && !open_conn(introduction, &hello.card)) ||
        !greet(introduction, &target, &hello, &reply))
        return false;
    if (reply.verdict == REPLY_REFUSAL) {
        error_format(&introduction->error, "rank %d: %.*s", request->peer,
                     (int)sizeof reply.refusal, reply.refusal);
        return false;
    }
    if (reply.verdict != REPLY_WELCOME) {
        errno = EPROTO;
        return fail_at(introduction, &target, "another program answers for");
    }
    if (request->kind == CONNECT_WAKEUP)
        return true;
    return join_conn(introduction, &reply.card) &&
           (socket_write(introduction->socket, "", 1,
                         limit_of(introduction, introduction->timeout_ns)) ||
            fail_at(introduction, &target, "lost the connection to"));
}

static bool conclude(struct introduction *introduction, bool success)
{
    if (success && introduction->request.kind == CONNECT_PAIR)
        socket_settle(introduction->socket, within_stack(introduction));
    else
        introduction_release(introduction);
    return success;
}

bool introduction_call(struct introduction *introduction)
{
    introduction->socket = -1;
    return conclude(introduction, call_door(introduction));
}

static void pin_to_caller(const struct introduction *introduction)
{
    struct sockaddr_storage far = {0};
    socklen_t size = sizeof far;
    struct ip_address address;
    if (getpeername(introduction->socket, (struct sockaddr *)&far, &size) != 0 ||
        !ip_address_from((struct sockaddr *)&far, &address))
        return;
    address.prefix = introduction->roster->provider->nics[introduction->request.nic].address.prefix;
    const char *interface = interface_of(introduction, &address);
    if (interface)
        socket_pin(introduction->socket, interface);
}

bool introduction_answer(struct introduction *introduction, const struct net_conn_info *theirs)
{
    const bool wakeup = introduction->request.kind == CONNECT_WAKEUP;
    struct reply reply = {.verdict = REPLY_WELCOME};
    socket_guard(introduction->socket);
    pin_to_caller(introduction);
    const bool welcome =
        wakeup || (open_conn(introduction, &reply.card) && join_conn(introduction, theirs));
    /* This rank is about to fail the job. A refusal would make the caller blame the rail first. */
    if (introduction->lacks_resources)
        return false;
    if (!welcome) {
        reply.verdict = REPLY_REFUSAL;
        snprintf(reply.refusal, sizeof reply.refusal, "%.*s", (int)sizeof reply.refusal - 1,
                 introduction->error.text);
    }
    const struct socket_limit limit = limit_of(introduction, introduction->timeout_ns);
    char joined;
    return conclude(introduction,
                    socket_write(introduction->socket, &reply, sizeof reply, limit) && welcome &&
                        (wakeup || socket_read(introduction->socket, &joined, 1, limit)));
}
