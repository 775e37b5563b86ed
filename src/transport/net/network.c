/* A network has a peer table, which chooses the provider; a connector, for conns; and a bond. */
#include "transport/net/network.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "common/error.h"
#include "common/format.h"
#include "common/sizes.h"
#include "topology/probe/sysfs.h"
#include "transport/net/connect/connector.h"

/* How long a goodbye may take to be answered, by a peer that may be busy with other things. */
#define GOODBYE_NS (250 * NS_PER_MS)
#define SHORT_GOODBYE_NS (10 * NS_PER_MS)

struct network {
    struct bootstrap *bootstrap;
    struct peer_table peer_table;
    struct connector *connector;
    struct bond *bond;
    struct listener listener;
    int epoll_fd;
    struct net_region regions[NET_REGIONS];
    const struct net_remote_range *ranges;
};

static uint64_t read_clock(void *context)
{
    (void)context;
    return clock_now();
}

static void find_pairs(void *context, int peer, struct nic_pair_list *pair_list)
{
    const struct network *network = context;
    peer_table_nic_pairs(&network->peer_table, peer, pair_list);

    /* A rank has a few peers from the start, but an alltoall may add thousands, each with QPs. */
    pair_list->standby_on_demand =
        network->peer_table.rdma && network->ranges[peer].bytes[REGION_CONTROL] == 0;
}

static const char *get_nic_name(void *context, int rank, int nic)
{
    const struct network *network = context;
    return peer_table_entry(&network->peer_table, rank)->nics[nic].name;
}

static bool has_left(void *context, int peer)
{
    const struct network *network = context;
    return bootstrap_has_left(network->bootstrap, peer);
}

static muster_status get_job_status(void *context, muster_error *error)
{
    const struct network *network = context;
    return bootstrap_status(network->bootstrap, error);
}

static void start_connect(void *context, const struct connect_request *request)
{
    struct network *network = context;
    muster_error error;
    const muster_status status = connector_connect(network->connector, request, &error);
    if (status != MUSTER_OK)
        bond_fail(network->bond, status, "%s", error.text);
}

static muster_status watch_parts(struct network *network, muster_error *error)
{
    const int parts[] = {network->peer_table.provider->descriptor,
                         connector_descriptor(network->connector)};
    network->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (network->epoll_fd < 0 || epoll_ctl(network->epoll_fd, EPOLL_CTL_ADD, parts[i],
                                               &(struct epoll_event){.events = EPOLLIN}) != 0)
            return FAIL_ERRNO(error, "cannot create an epoll set for the network");
    return MUSTER_OK;
}

/* Listens at every address, unless only one may be used: a job on loopback then opens no other. */
static muster_status listen_for_peers(struct network *network,
                                      const struct local_settings *settings, uint16_t *port,
                                      muster_error *error)
{
    struct ip_interface found[IP_MAX_INTERFACES];
    int count = 0;
    TRY(ip_interfaces(settings, found, &count, error));
    const int rank = bootstrap_config(network->bootstrap)->rank;
    const struct secret secret = bootstrap_secret(network->bootstrap, "network", rank);
    int socket = -1;
    TRY(ip_listen_within(settings, count == 1 ? &found[0].address : NULL, &socket, port, error));
    return listener_open(&network->listener, socket, &secret, error);
}

static bool lies_on_own_nic(const struct peer_entry *own, const struct ip_interface *interface)
{
    char path[64], bus[BUS_ID_SIZE] = "";
    snprintf(path, sizeof path, "/sys/class/net/%.15s/device", interface->name);
    sysfs_pci_function(path, bus);
    for (int i = 0; i < own->nic_count; i++)
        if (own->own >> i & 1 && ((*bus && strcmp(bus, own->nics[i].bus) == 0) ||
                                  memcmp(own->nics[i].address.bytes, interface->address.bytes,
                                         sizeof interface->address.bytes) == 0))
            return true;
    return false;
}

/* Whether all the IP interfaces by which it can set up connections lie on the NICs that it sends
 * by. */
static bool dials_by_own_nic(const struct network *network, const struct local_settings *settings)
{
    const struct peer_entry *own = peer_table_entry(&network->peer_table, network->peer_table.rank);
    struct ip_interface found[IP_MAX_INTERFACES];
    int count = 0;
    if (ip_interfaces(settings, found, &count, NULL) != MUSTER_OK)
        return true;
    for (int i = 0; i < count; i++)
        if ((found[0].last_resort || !found[i].last_resort) && !lies_on_own_nic(own, &found[i]))
            return false;
    return true;
}

static muster_status open_parts(struct network *network, const struct network_config *config,
                                struct network_facts *facts, muster_error *error)
{
    const struct peer_table *peer_table = &network->peer_table;
    const uint64_t timeout_ns = bootstrap_config(config->bootstrap)->timeout_ns;
    uint16_t port = 0;
    TRY(listen_for_peers(network, config->settings, &port, error));
    TRY(peer_table_open(&network->peer_table, config, port, facts, error));
    peer_table->provider->distant_nics = peer_table_distant_nics(peer_table, peer_table->rank);
    TRY(connector_open(&network->connector, peer_table, &network->listener, timeout_ns, error));
    TRY(watch_parts(network, error));
    const struct bond_config bond = {.ops = peer_table->ops,
                                     .provider = peer_table->provider,
                                     .log = config->log,
                                     .transport = peer_table->rdma ? "RDMA" : "TCP",
                                     .rdma = peer_table->rdma,
                                     .rank = peer_table->rank,
                                     .ranks = peer_table->ranks,
                                     .retry_period_ns = settings_ib_timeout_ns(config->settings),
                                     .retries = config->settings->ib_retry_count,
                                     .timeout_ns = timeout_ns,
                                     .no_bonding = config->settings->no_bonding != 0,
                                     .dials_by_own_nic =
                                         dials_by_own_nic(network, config->settings),
                                     .record = config->record,
                                     .deliver = config->deliver,
                                     .deliver_context = config->context,
                                     .context = network,
                                     .clock = read_clock,
                                     .nic_pairs = find_pairs,
                                     .nic_name = get_nic_name,
                                     .job_status = get_job_status,
                                     .has_left = has_left,
                                     .connect = start_connect};
    return bond_create(&network->bond, &bond, error);
}

muster_status network_open(struct network **opened, const struct network_config *config,
                           struct network_facts *facts, muster_error *error)
{
    struct network *network = malloc(sizeof *network);
    if (!network)
        return FAIL_MEMORY(error, "no memory for the network");
    *network = (struct network){
        .bootstrap = config->bootstrap, .listener = {.socket = -1, .poller = -1}, .epoll_fd = -1};
    const muster_status status = open_parts(network, config, facts, error);
    if (status == MUSTER_OK)
        *opened = network;
    else
        network_close(network, false);
    return status;
}

bool network_is_staged(const struct network *network, int peer)
{
    return peer_table_is_staged(&network->peer_table, peer);
}

bool network_needs_mirror(const struct network *network)
{
    return network->peer_table.provider->distant_nics != 0;
}

muster_status network_reg_mr(struct network *network, enum net_region_kind kind,
                             const struct net_region *region, muster_error *error)
{
    TRY(network->peer_table.ops->reg_mr(network->peer_table.provider, kind, region, error));
    network->regions[net_region_index(region->segment, kind)] = *region;
    return MUSTER_OK;
}

muster_status network_check_nics(struct network *network, struct network_facts *facts,
                                 muster_error *error)
{
    const bool has_mirror = network->regions[REGION_DATA].mirror.start;
    return peer_table_check_nics(&network->peer_table, has_mirror, facts, error);
}

static void name_nics(const struct peer_entry *entry, char *names, size_t size)
{
    for (int i = 0; i < entry->nic_count; i++)
        nic_names_append(names, size, entry->nics[i].name);
}

/* This runs before any operation, so that both ends report the same and neither seems dead. */
muster_status network_require_rail(const struct network *network, int peer, muster_error *error)
{
    const struct peer_table *peer_table = &network->peer_table;
    struct nic_pair_list pair_list;
    peer_table_nic_pairs(peer_table, peer, &pair_list);
    if (pair_list.count > 0)
        return MUSTER_OK;
    const int lower = peer_table->rank < peer ? peer_table->rank : peer,
              higher = peer_table->rank + peer - lower;
    char names[2][96] = {""};
    name_nics(peer_table_entry(peer_table, lower), names[0], sizeof names[0]);
    name_nics(peer_table_entry(peer_table, higher), names[1], sizeof names[1]);
    return FAIL(
        error, MUSTER_DEVICE,
        "the link between rank %d (%s) and rank %d (%s) has no rail, because their NICs %s. "
        "Choose others with %s",
        lower, names[0], higher, names[1],
        peer_table->rdma ? "are of different kinds"
                         : "differ in their IP version, or have addresses that both hosts use",
        peer_table->rdma ? "NCCL_IB_HCA" : "NCCL_SOCKET_IFNAME");
}

muster_status network_start(struct network *network, const struct net_remote_range *ranges,
                            muster_error *error)
{
    for (int peer = 0; peer < network->peer_table.ranks; peer++) {
        for (int kind = 0; kind < REGION_COUNT; kind++)
            if (ranges[peer].bytes[kind] > 0 &&
                !net_lies_within(ranges[peer].start[kind], ranges[peer].bytes[kind],
                                 network->regions[kind].bytes))
                return FAIL(error, MUSTER_INVALID,
                            "the remote range of rank %d lies outside the registered memory", peer);
    }
    network->ranges = ranges;
    connector_start(network->connector, ranges);
    return MUSTER_OK;
}

void network_announce_ranges(struct network *network, int peer)
{
    bond_announce_ranges(network->bond, peer);
}

static bool is_peer(struct network *network, int peer)
{
    const bool valid =
        peer >= 0 && peer < network->peer_table.ranks && peer != network->peer_table.rank;
    if (!valid)
        bond_fail(network->bond, MUSTER_INVALID, "rank %d has no network link to rank %d",
                  network->peer_table.rank, peer);
    return valid;
}

static bool fits(const struct network *network, int peer, const struct net_message *message)
{
    if (message->length == 0)
        return true;
    const struct net_remote_range *range =
        network->ranges ? net_range_at(&network->ranges[peer], message->range) : NULL;
    if (!range)
        return false;
    const struct net_region *region = &network->regions[net_range_region(range, message->region)];
    return message->length <= NET_MESSAGE_MAX_BYTES &&
           net_lies_within((uintptr_t)message->source - (uintptr_t)region->start, message->length,
                           region->bytes) &&
           net_lies_within(message->offset, message->length, range->bytes[message->region]);
}

void network_send(struct network *network, int peer, const struct net_message *message)
{
    if (!is_peer(network, peer))
        return;
    if (fits(network, peer, message))
        bond_send(network->bond, peer, message);
    else
        bond_fail(network->bond, MUSTER_INVALID,
                  "%" PRIu32 " bytes for offset %" PRIu64
                  " of rank %d lie outside the link's memory",
                  message->length, message->offset, peer);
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

bool network_has_left(const struct network *network, int peer)
{
    return bond_has_left(network->bond, peer) || bootstrap_has_left(network->bootstrap, peer);
}

int network_descriptor(const struct network *network)
{
    return network->epoll_fd;
}

muster_status network_status(const struct network *network, muster_error *error)
{
    return bond_status(network->bond, error);
}

bool network_failover(struct network *network, int index, struct failover *failover)
{
    return bond_failover(network->bond, index, failover);
}

int network_nic_bytes(const struct network *network, struct nic_bytes *nics)
{
    const struct peer_entry *own = peer_table_entry(&network->peer_table, network->peer_table.rank);
    for (int i = 0; i < own->nic_count; i++) {
        nics[i] = bond_nic_bytes(network->bond, i);
        SET_TEXT(nics[i].name, own->nics[i].name);
    }
    return own->nic_count;
}

static void progress_until(struct network *network, enum bond_leaving stage, uint64_t span)
{
    const uint64_t deadline = clock_add(clock_now(), span);
    for (bool moved = network_progress(network); bond_leaving(network->bond) < stage;
         moved = network_progress(network)) {
        if (clock_now() >= deadline || network_status(network, NULL) != MUSTER_OK ||
            bootstrap_status(network->bootstrap, NULL) != MUSTER_OK)
            return;
        if (!moved)
            poll(&(struct pollfd){network->epoll_fd, POLLIN, 0}, 1, 1);
    }
}

static void say_goodbye(struct network *network, bool graceful)
{
    if (graceful) {
        bond_leave(network->bond, false);
        progress_until(network, BOND_SAID_GOODBYE,
                       bootstrap_config(network->bootstrap)->timeout_ns);
    }
    /* After this rank's failure, a goodbye would leave the peers waiting with no error. */
    if (network_status(network, NULL) != MUSTER_OK)
        return;
    bond_leave(network->bond, true);
    progress_until(network, BOND_LEFT, graceful ? GOODBYE_NS : SHORT_GOODBYE_NS);
}

void network_close(struct network *network, bool graceful)
{
    if (!network)
        return;
    if (network->bond)
        say_goodbye(network, graceful);
    connector_close(network->connector);
    bond_destroy(network->bond);
    peer_table_close(&network->peer_table);
    listener_close(&network->listener);
    if (network->epoll_fd >= 0)
        close(network->epoll_fd);
    free(network);
}
