/* It joins the parts as proxy.c and network.c do. Those need the other ranks to start. */
#include "tests/proxy_rate/rank_verbs.h"

#include <string.h>

#include "common/list.h"
#include "tests/proxy_rate/free_nic_verbs.h"
#include "tests/support/check.h"
#include "tools/plan/scenario.h"
#include "tools/plan/server_preset.h"
#include "transport/net/bond/bond.h"
#include "transport/proxy/relay_set.h"

enum { GPUS = 8 };

static muster_comm *comm;
static struct net_provider *provider;
static struct staging staging;
static struct relay_set relays;
static struct bond *bond;
static struct connect_request *requests;
static int request_count;

static muster_status reg_mr(void *context, enum net_region_kind kind,
                            const struct net_region *region, muster_error *error)
{
    return net_provider_verbs.reg_mr(context, kind, region, error);
}

static void deliver(void *context, int peer, struct net_tag tag)
{
    int requested = -1;
    CHECK(relay_set_deliver(context, peer, tag, &requested) && requested < 0);
}

static void send_message(void *context, int peer, const struct net_message *message)
{
    bond_send(context, peer, message);
}

static uint64_t read_clock(void *context)
{
    (void)context;
    return clock_now();
}

static void find_pairs(void *context, int peer, struct nic_pair_list *pair_list)
{
    (void)context;
    struct nic_list lists[2];
    for (int end = 0; end < 2; end++) {
        lists[end] = (struct nic_list){(uint64_t)end, .count = GPUS, .own = 1U << end * peer % GPUS,
                                       .assigned = (1U << GPUS) - 1};
        memcpy(lists[end].nics, provider->nics, sizeof provider->nics);
    }
    *pair_list = (struct nic_pair_list){0};
    pair_list->standby_on_demand = !comm->plans.peers[peer];
    pair_list->count = nic_pairs_between(&lists[0], &lists[1], true, pair_list->pairs);
    memset(pair_list->conns, 1, sizeof pair_list->conns);
}

static const char *get_nic_name(void *context, int rank, int nic)
{
    (void)context, (void)rank;
    return provider->nics[nic].name;
}

static muster_status get_job_status(void *context, muster_error *error)
{
    (void)context, (void)error;
    return MUSTER_OK;
}

static void start_connect(void *context, const struct connect_request *request)
{
    (void)context;
    CHECK(list_append(&requests, &request_count, request, sizeof *request, NULL) == MUSTER_OK);
}

static void connect_to_itself(struct connect_request request)
{
    struct net_conn *conn = NULL;
    struct net_conn_info info;
    CHECK(net_provider_verbs.conn_open(provider, request.nic, &relays.ranges[request.peer], &conn,
                                       &info, NULL) == MUSTER_OK &&
          net_provider_verbs.conn_connect(conn, &info, NULL) == MUSTER_OK);
    bond_add_conn(bond, &request, 0, conn, -1);
}

static void open_comm(int hosts)
{
    struct topology *topology = NULL;
    struct scenario *scenario = NULL;
    CHECK(server_preset_build(&topology, "hgx-h100", NULL) == MUSTER_OK);
    struct scenario_request request = {topology, .hosts = hosts};
    CHECK(settings_read(&request.settings, 1, NULL) == MUSTER_OK &&
          local_settings_read(&request.local, NULL) == MUSTER_OK &&
          scenario_make(&scenario, &request, NULL) == MUSTER_OK);
    comm = calloc(1, sizeof *comm);
    int *keys = calloc((size_t)hosts * GPUS, sizeof *keys);
    CHECK(comm && keys);
    comm->ranks = hosts * GPUS;
    for (int rank = 0; rank < comm->ranks; rank++)
        keys[rank] = rank / GPUS;
    layout_make(&comm->link_map.layout, keys, comm->ranks);
    comm->methods = scenario->methods;
    for (int i = 0; i < ALGORITHM_COUNT; i++)
        comm->plans.wanted[i] = methods_use(&comm->methods, algorithms[i]);
    comm->transports.network_links.two_phase = methods_use(&comm->methods, &alltoall_two_phase);
    CHECK(plan_store_build(&comm->plans, &comm->link_map.layout, 0, comm->methods.plans, NULL) ==
          MUSTER_OK);
    free(keys);
    free(scenario);
    free(topology);
}

static void add_link(int link, bool from_start)
{
    const struct relay_spec spec = {.sizes = network_links_sizes(comm, link)};
    uint64_t bytes[REGION_COUNT] = {0};
    struct staging_place place;
    relay_spec_add_bytes(&spec, bytes);
    CHECK(staging_take(&staging, bytes, (uint64_t[]){GIB, GIB}, &place, NULL) == MUSTER_OK &&
          relay_set_add(&relays, link, &spec, from_start, &place, NULL) == MUSTER_OK);
    bond_announce_ranges(bond, link % comm->ranks);
}

const muster_comm *rank_open(int hosts)
{
    open_comm(hosts);
    provider = free_nics_open(GPUS);
    const struct bond_config config = {.ops = &net_provider_verbs,
                                       .provider = provider,
                                       .log = &comm->log,
                                       .transport = "RDMA",
                                       .rdma = true,
                                       .ranks = comm->ranks,
                                       .retry_period_ns = NS_PER_S,
                                       .timeout_ns = 60 * NS_PER_S,
                                       .deliver = deliver,
                                       .deliver_context = &relays,
                                       .clock = read_clock,
                                       .nic_pairs = find_pairs,
                                       .nic_name = get_nic_name,
                                       .job_status = get_job_status,
                                       .connect = start_connect};
    uint64_t bytes[REGION_COUNT] = {0};
    for (int peer = GPUS; peer < comm->ranks; peer++)
        if (comm->plans.peers[peer])
            relay_spec_add_bytes(&(struct relay_spec){.sizes = comm->methods.sizes}, bytes);
    staging = (struct staging){&device_host, .reg_mr = reg_mr, .context = provider};
    CHECK(bond_create(&bond, &config, NULL) == MUSTER_OK &&
          relay_set_open(&relays, comm->ranks, NULL) == MUSTER_OK &&
          staging_open(&staging, bytes, true, NULL) == MUSTER_OK &&
          staging.regions[REGION_DATA].on_gpu);
    for (int peer = GPUS; peer < comm->ranks; peer++)
        if (comm->plans.peers[peer])
            add_link(TRAFFIC_COLLECTIVE * comm->ranks + peer, true);
    return comm;
}

const struct fifo_link *rank_link(enum traffic_class traffic_class, int peer)
{
    const int link = (int)traffic_class * comm->ranks + peer;
    if (!relays.by_link[link])
        add_link(link, false);
    return &relays.by_link[link]->on_device;
}

void rank_progress(void)
{
    relay_set_scan(&relays, false, send_message, bond);
    bond_progress(bond);
    muster_error error;
    if (bond_status(bond, &error) != MUSTER_OK)
        check_failed(__FILE__, __LINE__, "the bond works", error.text);
    for (; request_count > 0; request_count--)
        connect_to_itself(requests[request_count - 1]);
}
