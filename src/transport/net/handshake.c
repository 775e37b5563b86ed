/*
 * The caller sends a hello with its card. The other end joins, and replies with its own card; the
 * caller joins, and sends one byte to say so. A knock ends with the reply.
 *
 * Only the far kernel has a short deadline. The far process has the job's timeout, because it may
 * be starved, or not have started its network yet.
 */
#include "transport/net/handshake.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>

#include "common/error.h"
#include "common/sizes.h"
#include "transport/net/dial.h"

/* A door that is crowded by strays may close a connection before its hello has come. */
enum { TRIES = 6 };

enum { JOIN_PAUSE_MS = 100 };

enum { REPLY_WELCOME = 0x574f4c4c, REPLY_REFUSAL };

struct reply {
    uint32_t verdict;
    struct strand_card card;
    char refusal[200];
};

void handshake_release(struct handshake *handshake)
{
    if (handshake->strand)
        handshake->roster->ops->strand_close(handshake->strand);
    if (handshake->socket >= 0)
        wire_close(handshake->socket);
    handshake->strand = NULL;
    handshake->socket = -1;
}

static struct dial_limit limit_of(const struct handshake *handshake, uint64_t span)
{
    return (struct dial_limit){wire_later(clock_now(), span), handshake->closing};
}

static bool within_stack(const struct handshake *handshake)
{
    const struct roster *roster = handshake->roster;
    return roster_card(roster, roster->rank)->stack ==
           roster_card(roster, handshake->call.peer)->stack;
}

static bool is_tcp_rail(const struct handshake *handshake)
{
    return handshake->call.kind == CALL_RAIL && !handshake->roster->rdma;
}

/* A routed rail is left to the routes, which can tell it by its source address. */
static const char *interface_of(const struct handshake *handshake, const struct ip_address *far)
{
    const struct nic *nic = &handshake->roster->driver->nics[handshake->call.nic];
    const bool pinned = is_tcp_rail(handshake) && !handshake->call.loose &&
                        !within_stack(handshake) && ip_same_subnet(&nic->address, far);
    return pinned ? nic->name : NULL;
}

static void aim(const struct handshake *handshake, struct dial_target *target)
{
    const struct roster *roster = handshake->roster;
    const struct call *call = &handshake->call;
    const struct card *card = roster_card(roster, call->peer);
    *target = (struct dial_target){.port = card->port, .count = 1};
    if (!is_tcp_rail(handshake)) {
        target->count = roster_doors(roster, call->peer, target->addresses);
        return;
    }
    target->addresses[0] = card->nics[call->peer_nic].address;
    target->source = &roster->driver->nics[call->nic].address;
    target->interface = interface_of(handshake, &target->addresses[0]);
}

/* By default Linux answers ARP on every NIC, so packets then come in by one that is not theirs. */
static bool shares_subnet(const struct handshake *handshake)
{
    const struct driver_base *driver = handshake->roster->driver;
    int alike = 0;
    for (int i = 0; i < driver->nic_count; i++)
        alike +=
            ip_same_subnet(&driver->nics[i].address, &driver->nics[handshake->call.nic].address);
    return alike > 1;
}

static bool fail_at(struct handshake *handshake, const struct dial_target *target, const char *what)
{
    const int cause = errno;
    char address[IP_TEXT_SIZE];
    ip_text(&target->addresses[0], address);
    handshake->no_descriptors = cause == EMFILE || cause == ENFILE;
    errno = cause;
    error_format_errno(&handshake->error, "%s rank %d at %s port %u%s", what, handshake->call.peer,
                       address, target->port, target->count > 1 ? ", or its other addresses" : "");
    if (target->interface && target->source->version == 4 && shares_subnet(handshake))
        error_format(&handshake->error, "%s (shared subnet: set arp_ignore=1, arp_announce=2)",
                     handshake->error.text);
    return false;
}

static bool greet(struct handshake *handshake, const struct dial_target *target,
                  const struct hello *hello, struct reply *reply)
{
    for (int tries = 1;; tries++) {
        handshake->socket = dial_connect(target, limit_of(handshake, CONNECT_NS));
        if (handshake->socket < 0)
            return fail_at(handshake, target, "cannot connect to");
        dial_guard(handshake->socket);
        const struct dial_limit limit = limit_of(handshake, handshake->timeout_ns);
        if (dial_write(handshake->socket, hello, sizeof *hello, limit) &&
            dial_read(handshake->socket, reply, sizeof *reply, limit))
            return true;
        if (tries == TRIES || (errno != ECONNRESET && errno != EPIPE))
            return fail_at(handshake, target, "no reply from");
        wire_close(handshake->socket);
    }
}

static bool open_strand(struct handshake *handshake, struct strand_card *card)
{
    const struct roster *roster = handshake->roster;
    struct strand *strand = NULL;
    if (roster->ops->strand_open(roster->driver, handshake->call.nic, handshake->grant, &strand,
                                 card, &handshake->error) != MUSTER_OK)
        return false;
    handshake->strand = strand;
    return true;
}

/* The caller chose the index, so it may be of no path. */
static struct path path_of(const struct handshake *handshake)
{
    struct net_route route;
    roster_route(handshake->roster, handshake->call.peer, &route);
    return handshake->call.path < route.count ? route.paths[handshake->call.path]
                                              : (struct path){0};
}

/* A rail that ought to work gets time at first. One that may lead nowhere must not hold threads. */
static bool join_strand(struct handshake *handshake, const struct strand_card *theirs)
{
    const struct path path = path_of(handshake);
    struct crossings *crossings = handshake->crossings;
    const uint32_t nic = path.tentative ? 1U << handshake->call.nic : 0;
    if (crossings->timed_out & ~crossings->joined & nic) {
        error_format(&handshake->error, "%s has found no route to other rails",
                     handshake->roster->driver->nics[handshake->call.nic].name);
        return false;
    }
    const bool patient = path.expected && handshake->call.generation == 1;
    const uint64_t until =
        clock_now() + (patient ? size_min(RESOLVE_NS, handshake->timeout_ns / 4) : 0);
    muster_status status;
    do
        status = handshake->roster->ops->strand_join(handshake->strand, theirs, &handshake->error);
    while (status == MUSTER_TIMEOUT && clock_now() < until &&
           poll(&(struct pollfd){handshake->closing, POLLIN, 0}, 1, JOIN_PAUSE_MS) <= 0);
    crossings->timed_out |= status == MUSTER_TIMEOUT ? nic : 0;
    crossings->joined |= status == MUSTER_OK ? nic : 0;
    return status == MUSTER_OK;
}

static bool call_door(struct handshake *handshake)
{
    const struct call *call = &handshake->call;
    struct dial_target target;
    aim(handshake, &target);
    if (target.count == 0) {
        error_format(&handshake->error, "rank %d has no IP address that this host can reach",
                     call->peer);
        return false;
    }
    struct hello hello = {.secret = roster_card(handshake->roster, call->peer)->secret,
                          .rank = (uint32_t)handshake->roster->rank,
                          .generation = call->generation,
                          .kind = (uint8_t)call->kind,
                          .path = (uint8_t)call->path,
                          .lane = (uint8_t)handshake->lane,
                          .nic = call->peer_nic,
                          .loose = call->loose};
    struct reply reply;
    if ((call->kind == CALL_RAIL && !open_strand(handshake, &hello.card)) ||
        !greet(handshake, &target, &hello, &reply))
        return false;
    if (reply.verdict == REPLY_REFUSAL) {
        error_format(&handshake->error, "rank %d: %.*s", call->peer, (int)sizeof reply.refusal,
                     reply.refusal);
        return false;
    }
    if (reply.verdict != REPLY_WELCOME) {
        errno = EPROTO;
        return fail_at(handshake, &target, "another program answers for");
    }
    if (call->kind == CALL_KNOCK)
        return true;
    return join_strand(handshake, &reply.card) &&
           (dial_write(handshake->socket, "", 1, limit_of(handshake, handshake->timeout_ns)) ||
            fail_at(handshake, &target, "lost the connection to"));
}

static bool conclude(struct handshake *handshake, bool success)
{
    if (success && handshake->call.kind == CALL_RAIL)
        dial_settle(handshake->socket, within_stack(handshake));
    else
        handshake_release(handshake);
    return success;
}

bool handshake_call(struct handshake *handshake)
{
    handshake->socket = -1;
    return conclude(handshake, call_door(handshake));
}

static void pin_to_caller(const struct handshake *handshake)
{
    struct sockaddr_storage far = {0};
    socklen_t size = sizeof far;
    struct ip_address address;
    if (getpeername(handshake->socket, (struct sockaddr *)&far, &size) != 0 ||
        !ip_address_from((struct sockaddr *)&far, &address))
        return;
    address.prefix = handshake->roster->driver->nics[handshake->call.nic].address.prefix;
    const char *interface = interface_of(handshake, &address);
    if (interface)
        dial_pin(handshake->socket, interface);
}

bool handshake_answer(struct handshake *handshake, const struct strand_card *theirs)
{
    const bool knock = handshake->call.kind == CALL_KNOCK;
    struct reply reply = {.verdict = REPLY_WELCOME};
    dial_guard(handshake->socket);
    pin_to_caller(handshake);
    const bool welcome =
        knock || (open_strand(handshake, &reply.card) && join_strand(handshake, theirs));
    if (!welcome) {
        reply.verdict = REPLY_REFUSAL;
        snprintf(reply.refusal, sizeof reply.refusal, "%.*s", (int)sizeof reply.refusal - 1,
                 handshake->error.text);
    }
    const struct dial_limit limit = limit_of(handshake, handshake->timeout_ns);
    char joined;
    return conclude(handshake, dial_write(handshake->socket, &reply, sizeof reply, limit) &&
                                   welcome &&
                                   (knock || dial_read(handshake->socket, &joined, 1, limit)));
}
