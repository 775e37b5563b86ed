/*
 * Setting up one connection. The dialing rank sends its connection info in the handshake's hello.
 * The accepting rank connects its end and replies with its own info. The dialing rank then connects
 * its end, and sends one byte to say so. A wake-up ends with the reply.
 *
 * Only the peer's kernel has a short deadline. The peer's process has the job's timeout, because it
 * may be starved, or may not have started its network yet.
 */
#include "transport/net/connect/conn_setup.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include "common/error.h"
#include "common/format.h"
#include "transport/socket/dialer.h"

_Static_assert(sizeof(struct conn_setup_hello) <= HANDSHAKE_PAYLOAD_BYTES, "it must fit");

/* A listener that is flooded with strays may close a connection before its challenge has come. */
enum { TRIES = 6 };

enum { CONNECT_PAUSE_MS = 100 };

/* For this time after a timeout, a NIC that has never reached another rail does not try to. */
#define CROSS_RAIL_PAUSE_NS (15 * NS_PER_S)

struct conn_reply {
    uint32_t refused;
    struct net_conn_info info;
    char refusal[200];
};

bool conn_setup_parse_hello(const struct peer_table *table, const struct conn_setup_hello *hello,
                            struct connect_request *request)
{
    if (hello->rank >= (uint32_t)table->ranks)
        return false;
    const int peer = (int)hello->rank;
    if (hello->kind == CONNECT_WAKEUP) {
        *request = (struct connect_request){
            .kind = CONNECT_WAKEUP, .peer = peer, .wants_standby = hello->wants_standby != 0};
        return peer > table->rank;
    }
    *request = (struct connect_request){.kind = CONNECT_PAIR,
                                        .peer = peer,
                                        .pair_index = hello->pair_index,
                                        .generation = hello->generation,
                                        .nic = hello->nic,
                                        .any_interface = hello->any_interface != 0};
    return hello->kind == CONNECT_PAIR && peer < table->rank && hello->pair_index < MAX_NICS &&
           hello->conn_index < MAX_CONNS_PER_PAIR && hello->nic < table->provider->nic_count &&
           hello->generation > 0;
}

void conn_setup_release(struct conn_setup *setup)
{
    if (setup->conn)
        setup->peer_table->ops->conn_close(setup->conn);
    if (setup->socket >= 0)
        socket_close(setup->socket);
    setup->conn = NULL;
    setup->socket = -1;
}

static struct socket_limit limit_of(const struct conn_setup *setup, uint64_t span)
{
    return (struct socket_limit){clock_add(clock_now(), span), setup->cancel};
}

static bool in_same_namespace(const struct conn_setup *setup)
{
    const struct peer_table *peer_table = setup->peer_table;
    return peer_table_entry(peer_table, peer_table->rank)->net_namespace ==
           peer_table_entry(peer_table, setup->request.peer)->net_namespace;
}

static bool is_tcp_pair(const struct conn_setup *setup)
{
    return setup->request.kind == CONNECT_PAIR && !setup->peer_table->rdma;
}

/* A routed NIC pair is left to the routes, which can tell it by its source address. */
static const char *interface_of(const struct conn_setup *setup, const struct ip_address *remote)
{
    const struct nic *nic = &setup->peer_table->provider->nics[setup->request.nic];
    const bool bound = is_tcp_pair(setup) && !setup->request.any_interface &&
                       !in_same_namespace(setup) && ip_same_subnet(&nic->address, remote);
    return bound ? nic->name : NULL;
}

static void add_targets(const struct conn_setup *setup, struct dialer *dialer)
{
    const struct peer_table *table = setup->peer_table;
    const struct connect_request *request = &setup->request;
    const struct peer_entry *peer = peer_table_entry(table, request->peer);
    if (!is_tcp_pair(setup)) {
        peer_table_add_targets(table, request->peer, peer->port, dialer);
        return;
    }
    const struct ip_address *address = &peer->nics[request->peer_nic].address;
    dialer_add(dialer, address, peer->port, &table->provider->nics[request->nic].address,
               interface_of(setup, address));
}

/* By default Linux answers ARP on every NIC, so packets may then come in by the wrong NIC. */
static bool shares_subnet(const struct conn_setup *setup)
{
    const struct net_provider *provider = setup->peer_table->provider;
    int in_subnet = 0;
    for (int i = 0; i < provider->nic_count; i++)
        in_subnet +=
            ip_same_subnet(&provider->nics[i].address, &provider->nics[setup->request.nic].address);
    return in_subnet > 1;
}

static bool fail_at(struct conn_setup *setup, const struct dialer *dialer, const char *what)
{
    const int cause = errno;
    const struct dialer_target *target = dialer->targets;
    char address[IP_TEXT_SIZE];
    ip_text(&target->address, address);
    setup->lacks_resources = error_is_shortage(cause);
    errno = cause;
    error_format_errno(&setup->error, "%s rank %d at %s port %u%s", what, setup->request.peer,
                       address, target->port, dialer->count > 1 ? ", or its other addresses" : "");
    if (*target->interface && target->source.version == 4 && shares_subnet(setup))
        error_format(&setup->error, "%s (shared subnet: set arp_ignore=1, arp_announce=2)",
                     setup->error.text);
    return false;
}

static bool send_hello(struct conn_setup *setup, struct dialer *dialer,
                       const struct conn_setup_hello *hello, struct conn_reply *reply)
{
    for (int tries = 1;; tries++) {
        const uint64_t start = clock_now();
        *dialer = (struct dialer){.secret = bootstrap_secret(setup->peer_table->bootstrap,
                                                             "network", setup->request.peer),
                                  .connect_deadline = start + CONNECT_NS,
                                  .peer_timeout_ns = CONNECT_NS};
        add_targets(setup, dialer);
        if (dialer->count == 0) {
            error_format(&setup->error, "rank %d has no IP address that this host can reach",
                         setup->request.peer);
            return false;
        }
        const struct socket_limit limit = limit_of(setup, size_max(setup->timeout_ns, CONNECT_NS));
        if (dialer_run(dialer, limit)) {
            setup->socket = dialer_finish(dialer, hello, sizeof *hello);
            if (socket_read(setup->socket, reply, sizeof *reply, limit))
                return true;
        } else {
            dialer_close(dialer);
            if (!dialer_best_failure(dialer)->has_connected)
                return fail_at(setup, dialer, "cannot connect to");
        }
        /* So late a reset comes from a peer's kernel that could not deliver the reply. */
        if (errno == ECONNRESET && clock_now() - start >= CONNECT_NS)
            errno = ETIMEDOUT;
        if (tries == TRIES || (errno != ECONNRESET && errno != EPIPE))
            return fail_at(setup, dialer,
                           errno == EPROTO ? "another program answers for" : "no reply from");
        if (setup->socket >= 0)
            socket_close(setup->socket);
        setup->socket = -1;
    }
}

static bool open_conn(struct conn_setup *setup, struct net_conn_info *info)
{
    const struct peer_table *peer_table = setup->peer_table;
    struct net_conn *conn = NULL;
    const muster_status status = peer_table->ops->conn_open(
        peer_table->provider, setup->request.nic, setup->range, &conn, info, &setup->error);
    setup->lacks_resources = status == MUSTER_NO_MEMORY;
    if (status != MUSTER_OK)
        return false;
    setup->conn = conn;
    return true;
}

/* The peer may have chosen the index, so it may be out of range. */
static struct nic_pair nic_pair_of(const struct conn_setup *setup)
{
    struct nic_pair_list pair_list;
    peer_table_nic_pairs(setup->peer_table, setup->request.peer, &pair_list);
    return setup->request.pair_index < pair_list.count ? pair_list.pairs[setup->request.pair_index]
                                                       : (struct nic_pair){0};
}

/* An expected NIC pair gets time at first. A tentative pair must not keep threads waiting. */
static bool connect_conn(struct conn_setup *setup, const struct net_conn_info *theirs)
{
    const struct nic_pair pair = nic_pair_of(setup);
    struct cross_rail_results *cross_rail = setup->cross_rail;
    const uint32_t nic = pair.tentative ? 1U << setup->request.nic : 0;
    _Atomic uint64_t *paused_until = &cross_rail->paused_until[setup->request.nic];
    if (nic & ~cross_rail->connected && clock_now() < *paused_until) {
        error_format(&setup->error, "%s has found no route to other rails",
                     setup->peer_table->provider->nics[setup->request.nic].name);
        return false;
    }
    const bool may_wait = pair.expected && setup->request.generation == 1;
    const uint64_t until =
        clock_now() + (may_wait ? size_min(RESOLVE_NS, setup->timeout_ns / 4) : 0);
    muster_status status;
    do
        status = setup->peer_table->ops->conn_connect(setup->conn, theirs, &setup->error);
    while (status == MUSTER_TIMEOUT && clock_now() < until &&
           poll(&(struct pollfd){setup->cancel, POLLIN, 0}, 1, CONNECT_PAUSE_MS) <= 0);
    if (nic && status == MUSTER_TIMEOUT)
        *paused_until = clock_now() + CROSS_RAIL_PAUSE_NS;
    cross_rail->connected |= status == MUSTER_OK ? nic : 0;
    return status == MUSTER_OK;
}

static bool connect_to_peer(struct conn_setup *setup)
{
    const struct connect_request *request = &setup->request;
    struct dialer dialer;
    struct conn_setup_hello hello = {.rank = (uint32_t)setup->peer_table->rank,
                                     .generation = request->generation,
                                     .kind = (uint8_t)request->kind,
                                     .pair_index = (uint8_t)request->pair_index,
                                     .conn_index = (uint8_t)setup->conn_index,
                                     .nic = request->peer_nic,
                                     .any_interface = request->any_interface,
                                     .wants_standby = request->wants_standby};
    struct conn_reply reply;
    if ((request->kind == CONNECT_PAIR && !open_conn(setup, &hello.info)) ||
        !send_hello(setup, &dialer, &hello, &reply))
        return false;
    if (reply.refused) {
        error_format(&setup->error, "rank %d: %.*s", request->peer, (int)sizeof reply.refusal,
                     reply.refusal);
        return false;
    }
    if (request->kind == CONNECT_WAKEUP)
        return true;
    return connect_conn(setup, &reply.info) &&
           (socket_write(setup->socket, "", 1, limit_of(setup, setup->timeout_ns)) ||
            fail_at(setup, &dialer, "lost the connection to"));
}

static bool finish(struct conn_setup *setup, bool success)
{
    if (!success || setup->request.kind != CONNECT_PAIR) {
        conn_setup_release(setup);
        return success;
    }
    socket_set_peer_timeout(setup->socket, 0);
    /* Loopback is never congested, and an algorithm that paces would only add timers. */
    if (in_same_namespace(setup))
        setsockopt(setup->socket, IPPROTO_TCP, TCP_CONGESTION, "reno", sizeof "reno");
    return true;
}

bool conn_setup_connect(struct conn_setup *setup)
{
    setup->socket = -1;
    return finish(setup, connect_to_peer(setup));
}

static void bind_to_nic(const struct conn_setup *setup)
{
    struct sockaddr_storage remote = {0};
    socklen_t size = sizeof remote;
    struct ip_address address;
    if (getpeername(setup->socket, (struct sockaddr *)&remote, &size) != 0 ||
        !ip_address_from((struct sockaddr *)&remote, &address))
        return;
    address.prefix = setup->peer_table->provider->nics[setup->request.nic].address.prefix;
    const char *interface = interface_of(setup, &address);
    if (interface)
        socket_bind_to_device(setup->socket, interface);
}

bool conn_setup_accept(struct conn_setup *setup, const struct net_conn_info *theirs)
{
    const bool wakeup = setup->request.kind == CONNECT_WAKEUP;
    struct conn_reply reply = {0};
    bind_to_nic(setup);
    const bool accepted = wakeup || (open_conn(setup, &reply.info) && connect_conn(setup, theirs));
    /* This rank is about to fail the job. A refusal would make the peer blame the NICs first. */
    if (setup->lacks_resources)
        return false;
    if (accepted && !wakeup && setup->peer_table->ops->conn_answer)
        setup->peer_table->ops->conn_answer(setup->conn, &reply.info);
    if (!accepted) {
        reply.refused = true;
        SET_TEXT(reply.refusal, setup->error.text);
    }
    const struct socket_limit limit = limit_of(setup, setup->timeout_ns);
    char connected;
    return finish(setup, socket_write(setup->socket, &reply, sizeof reply, limit) && accepted &&
                             (wakeup || socket_read(setup->socket, &connected, 1, limit)));
}
