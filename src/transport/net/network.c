/* A network is a roster, which chose the driver; a connector, which makes strands; and a bond. */
#include "transport/net/network.h"

#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "common/error.h"
#include "common/sizes.h"
#include "transport/net/connect/connector.h"

/* How long a goodbye may take to be answered, by a peer that may be busy with other things. */
#define GOODBYE_NS (250 * NS_PER_MS)
#define HASTY_GOODBYE_NS (10 * NS_PER_MS)

struct network {
    struct bootstrap *bootstrap;
    struct roster roster;
    struct connector *connector;
    struct bond *bond;
    int listener, poller;
    struct region regions[REGION_COUNT];
    const struct grant *grants;
};

static uint64_t read_clock(void *context)
{
    (void)context;
    return clock_now();
}

static void find_route(void *context, int peer, struct net_route *route)
{
    const struct network *network = context;
    roster_route(&network->roster, peer, route);
}

static const char *name_nic(void *context, int rank, int nic)
{
    const struct network *network = context;
    return roster_card(&network->roster, rank)->nics[nic].name;
}

static bool has_left(void *context, int peer)
{
    const struct network *network = context;
    return bootstrap_has_left(network->bootstrap, peer);
}

static muster_status ask_job(void *context, muster_error *error)
{
    const struct network *network = context;
    return bootstrap_status(network->bootstrap, error);
}

static void place_call(void *context, const struct call *call)
{
    struct network *network = context;
    muster_error error;
    const muster_status status = connector_call(network->connector, call, &error);
    if (status != MUSTER_OK)
        bond_fail(network->bond, status, "%s", error.text);
}

static muster_status watch_parts(struct network *network, muster_error *error)
{
    const int parts[] = {network->roster.driver->descriptor,
                         connector_descriptor(network->connector)};
    network->poller = epoll_create1(EPOLL_CLOEXEC);
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (network->poller < 0 || epoll_ctl(network->poller, EPOLL_CTL_ADD, parts[i],
                                             &(struct epoll_event){.events = EPOLLIN}) != 0)
            return FAIL_ERRNO(error, "cannot create an epoll set for the network");
    return MUSTER_OK;
}

/* At every address, unless only one may be used: a job on loopback then shows nothing outside. */
static muster_status listen_for_peers(struct network *network,
                                      const struct local_settings *settings, uint16_t *port,
                                      muster_error *error)
{
    struct ip_interface found[IP_MAX_INTERFACES];
    int count = 0;
    TRY(ip_interfaces(settings, found, &count, error));
    return ip_listen_within(settings, count == 1 ? &found[0].address : NULL, &network->listener,
                            port, error);
}

static muster_status open_parts(struct network *network, const struct network_config *config,
                                struct network_facts *facts, muster_error *error)
{
    const struct roster *roster = &network->roster;
    const uint64_t timeout_ns = bootstrap_config(config->bootstrap)->timeout_ns;
    struct wire_token secret;
    uint16_t port = 0;
    TRY(wire_token_create(&secret, error));
    TRY(listen_for_peers(network, config->settings, &port, error));
    TRY(roster_open(&network->roster, config, &secret, port, facts, error));
    TRY(connector_open(&network->connector, roster, network->listener, timeout_ns, error));
    TRY(watch_parts(network, error));
    const struct bond_config bond = {.ops = roster->ops,
                                     .driver = roster->driver,
                                     .log = config->log,
                                     .transport = roster->rdma ? "RDMA" : "TCP",
                                     .rdma = roster->rdma,
                                     .rank = roster->rank,
                                     .ranks = roster->ranks,
                                     .patience_ns = settings_ib_timeout_ns(config->settings),
                                     .retries = config->settings->ib_retry_count,
                                     .timeout_ns = timeout_ns,
                                     .no_bonding = config->settings->no_bonding != 0,
                                     .record = config->record,
                                     .deliver = config->deliver,
                                     .deliver_context = config->context,
                                     .context = network,
                                     .clock = read_clock,
                                     .route = find_route,
                                     .nic_name = name_nic,
                                     .job_status = ask_job,
                                     .has_left = has_left,
                                     .call = place_call};
    return bond_create(&network->bond, &bond, error);
}

muster_status network_open(struct network **opened, const struct network_config *config,
                           struct network_facts *facts, muster_error *error)
{
    struct network *network = malloc(sizeof *network);
    if (!network)
        return FAIL_MEMORY(error, "no memory for the network");
    *network = (struct network){.bootstrap = config->bootstrap, .listener = -1, .poller = -1};
    const muster_status status = open_parts(network, config, facts, error);
    if (status == MUSTER_OK)
        *opened = network;
    else
        network_close(network, false);
    return status;
}

muster_status network_enrol(struct network *network, enum region_kind kind,
                            const struct region *region, muster_error *error)
{
    TRY(network->roster.ops->enrol(network->roster.driver, kind, region, error));
    network->regions[kind] = *region;
    return MUSTER_OK;
}

muster_status network_review(struct network *network, struct network_facts *facts,
                             muster_error *error)
{
    return roster_review(&network->roster, network->bootstrap, facts, error);
}

static bool lies_within(uint64_t start, uint64_t bytes, uint64_t whole)
{
    return start <= whole && bytes <= whole - start;
}

static void name_nics(const struct card *card, char *names, size_t size)
{
    for (int i = 0; i < card->nic_count; i++)
        nic_names_append(names, size, card->nics[i].name);
}

/* Before any operation, so that both ends say the same and neither is taken for dead. */
static muster_status require_rail(const struct roster *roster, int peer, muster_error *error)
{
    struct net_route route;
    roster_route(roster, peer, &route);
    if (route.count > 0)
        return MUSTER_OK;
    const int lower = roster->rank < peer ? roster->rank : peer,
              higher = roster->rank + peer - lower;
    char names[2][96] = {""};
    name_nics(roster_card(roster, lower), names[0], sizeof names[0]);
    name_nics(roster_card(roster, higher), names[1], sizeof names[1]);
    return FAIL(
        error, MUSTER_DEVICE,
        "the link between rank %d (%s) and rank %d (%s) has no rail, because their NICs %s. "
        "Choose others with %s",
        lower, names[0], higher, names[1],
        roster->rdma ? "are of different kinds"
                     : "differ in their IP version, or have addresses that both hosts use",
        roster->rdma ? "NCCL_IB_HCA" : "NCCL_SOCKET_IFNAME");
}

muster_status network_start(struct network *network, const struct grant *grants,
                            muster_error *error)
{
    for (int peer = 0; peer < network->roster.ranks; peer++) {
        if (peer != network->roster.rank && grants[peer].bytes[REGION_CONTROL] > 0)
            TRY(require_rail(&network->roster, peer, error));
        for (int kind = 0; kind < REGION_COUNT; kind++)
            if (grants[peer].bytes[kind] > 0 &&
                !lies_within(grants[peer].start[kind], grants[peer].bytes[kind],
                             network->regions[kind].bytes))
                return FAIL(error, MUSTER_INVALID, "rank %d is granted memory that is not enrolled",
                            peer);
    }
    network->grants = grants;
    connector_start(network->connector, grants);
    return MUSTER_OK;
}

static bool is_peer(struct network *network, int peer)
{
    const bool valid = peer >= 0 && peer < network->roster.ranks && peer != network->roster.rank;
    if (!valid)
        bond_fail(network->bond, MUSTER_INVALID, "rank %d has no network link to rank %d",
                  network->roster.rank, peer);
    return valid;
}

static bool fits(const struct network *network, int peer, const struct parcel *parcel)
{
    if (parcel->length == 0)
        return true;
    const struct region *region = &network->regions[parcel->region];
    return network->grants && parcel->length <= PARCEL_MAX_BYTES &&
           lies_within((uintptr_t)parcel->source - (uintptr_t)region->start, parcel->length,
                       region->bytes) &&
           lies_within(parcel->offset, parcel->length, network->grants[peer].bytes[parcel->region]);
}

void network_send(struct network *network, int peer, const struct parcel *parcel)
{
    if (!is_peer(network, peer))
        return;
    if (fits(network, peer, parcel))
        bond_send(network->bond, peer, parcel);
    else
        bond_fail(network->bond, MUSTER_INVALID,
                  "%" PRIu32 " bytes for offset %" PRIu64
                  " of rank %d lie outside the link's memory",
                  parcel->length, parcel->offset, peer);
}

bool network_progress(struct network *network)
{
    const bool connected = connector_report(network->connector, network->bond);
    return bond_progress(network->bond) || connected;
}

bool network_is_flushed(const struct network *network)
{
    return bond_is_flushed(network->bond);
}

int network_descriptor(const struct network *network)
{
    return network->poller;
}

muster_status network_status(const struct network *network, muster_error *error)
{
    return bond_status(network->bond, error);
}

bool network_failover(struct network *network, int index, struct failover *failover)
{
    return bond_failover(network->bond, index, failover);
}

static void progress_until(struct network *network, enum bond_leaving stage, uint64_t span)
{
    const uint64_t deadline = wire_later(clock_now(), span);
    for (bool moved = network_progress(network); bond_leaving(network->bond) < stage;
         moved = network_progress(network)) {
        if (clock_now() >= deadline || network_status(network, NULL) != MUSTER_OK ||
            bootstrap_status(network->bootstrap, NULL) != MUSTER_OK)
            return;
        if (!moved)
            poll(&(struct pollfd){network->poller, POLLIN, 0}, 1, 1);
    }
}

static void say_goodbye(struct network *network, bool graceful)
{
    if (graceful) {
        bond_leave(network->bond, false);
        progress_until(network, BOND_SAID_GOODBYE,
                       bootstrap_config(network->bootstrap)->timeout_ns);
    }
    /* After a failure of its own, a goodbye would have the peers wait for it in silence. */
    if (network_status(network, NULL) != MUSTER_OK)
        return;
    bond_leave(network->bond, true);
    progress_until(network, BOND_LEFT, graceful ? GOODBYE_NS : HASTY_GOODBYE_NS);
}

void network_close(struct network *network, bool graceful)
{
    if (!network)
        return;
    if (network->bond)
        say_goodbye(network, graceful);
    connector_close(network->connector);
    bond_destroy(network->bond);
    roster_close(&network->roster);
    if (network->listener >= 0)
        wire_close(network->listener);
    if (network->poller >= 0)
        close(network->poller);
    free(network);
}
