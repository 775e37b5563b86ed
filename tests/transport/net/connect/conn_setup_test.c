/* Which hellos a rank accepts, and how it sets up conns over a provider that only counts. */
#include "transport/net/connect/conn_setup.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <unistd.h>

#include "common/sizes.h"

Test(net_conn_setup, a_hello_needs_every_field_in_range)
{
    const struct peer_table table = {
        .rank = 2, .ranks = 4, .provider = &(struct net_provider){.nic_count = 2}};
    const struct conn_setup_hello good = {.rank = 1, .generation = 1, .kind = CONNECT_PAIR};
    struct conn_setup_hello bad[9];
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        bad[i] = good;
    bad[0].kind = CONNECT_WAKEUP;
    bad[1].rank = 2;
    bad[2].rank = 3;
    bad[3].rank = UINT32_MAX;
    bad[4].generation = 0;
    bad[5].kind = 2;
    bad[6].pair_index = MAX_NICS;
    bad[7].conn_index = MAX_CONNS_PER_PAIR;
    bad[8].nic = 2;
    struct connect_request request;
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        cr_expect_not(conn_setup_parse_hello(&table, &bad[i], &request), "hello %zu", i);
    cr_expect(conn_setup_parse_hello(&table, &good, &request) && request.peer == 1 &&
              request.kind == CONNECT_PAIR);
    bad[0].rank = 3;
    cr_expect(conn_setup_parse_hello(&table, &bad[0], &request) && request.peer == 3 &&
              request.kind == CONNECT_WAKEUP);
}

enum { ENTRY_BYTES = sizeof(struct peer_entry) + 2 * sizeof(struct nic) };

static muster_status connect_status;
static int connects, answers;

static muster_status open_conn(struct net_provider *provider, int nic,
                               const struct net_remote_range *range, struct net_conn **conn,
                               struct net_conn_info *mine, muster_error *error)
{
    (void)provider, (void)nic, (void)range, (void)conn, (void)mine, (void)error;
    return MUSTER_OK;
}

static muster_status connect_conn(struct net_conn *conn, const struct net_conn_info *theirs,
                                  muster_error *error)
{
    (void)conn, (void)theirs, (void)error;
    connects++;
    return connect_status;
}

static void answer(const struct net_conn *conn, struct net_conn_info *mine)
{
    (void)conn, (void)mine;
    answers++;
}

static const struct net_provider_ops ops = {
    .conn_open = open_conn, .conn_connect = connect_conn, .conn_answer = answer};
static struct net_provider provider = {.nic_count = 2};
static struct peer_table two_hosts = {
    .rank = 1, .ranks = 2, .rdma = true, .ops = &ops, .provider = &provider};

/* Each host has two ports in one subnet, and rank r sends by port r. */
static void fill_table(bool infiniband, uint8_t conns)
{
    two_hosts.entry_bytes = size_round_up(ENTRY_BYTES, _Alignof(struct peer_entry));
    free(two_hosts.entries);
    two_hosts.entries = calloc(2, two_hosts.entry_bytes);
    for (uint8_t rank = 0; rank < 2; rank++) {
        struct peer_entry *entry = (struct peer_entry *)peer_table_entry(&two_hosts, rank);
        *entry =
            (struct peer_entry){.host = rank, .own = 1U << rank, .conns = conns, .nic_count = 2};
        for (uint8_t i = 0; i < 2; i++) {
            entry->nics[i] =
                (struct nic){.address = {4, 16, {10, 0, rank, i}}, .infiniband = infiniband};
            snprintf(entry->nics[i].name, sizeof entry->nics[i].name, "mlx5_%d:1", i);
        }
    }
}

static int conns_of_first_pair(bool infiniband, uint8_t setting)
{
    struct nic_pair_list list;
    fill_table(infiniband, setting);
    peer_table_nic_pairs(&two_hosts, 0, &list);
    return list.conns[0];
}

Test(net_conn_setup, roce_has_two_queue_pairs_and_infiniband_one_unless_their_number_is_set)
{
    cr_expect(conns_of_first_pair(false, 0) == 2 && conns_of_first_pair(true, 0) == 1);
    cr_expect(conns_of_first_pair(false, 1) == 1 && conns_of_first_pair(true, 4) == 4);
}

static bool accept_cross_rail(struct cross_rail_results *results)
{
    int ends[2];
    cr_assert(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 && write(ends[1], "", 1) == 1);
    struct conn_setup setup = {.cross_rail = results,
                               .peer_table = &two_hosts,
                               .cancel = -1,
                               .timeout_ns = 10 * NS_PER_S,
                               .request = {.kind = CONNECT_PAIR, .generation = 1, .nic = 1},
                               .socket = ends[0]};
    const bool accepted = conn_setup_accept(&setup, &(struct net_conn_info){0});
    conn_setup_release(&setup);
    close(ends[1]);
    return accepted;
}

Test(net_conn_setup, a_nic_that_found_no_route_to_another_rail_pauses_and_then_tries_again)
{
    struct cross_rail_results results = {0};
    fill_table(false, 0);
    connect_status = MUSTER_TIMEOUT;
    cr_assert(!accept_cross_rail(&results) && connects == 1);
    connect_status = MUSTER_OK;
    cr_assert(!accept_cross_rail(&results) && connects == 1 && answers == 0);
    results.paused_until[1] -= 15 * NS_PER_S;
    cr_assert(accept_cross_rail(&results) && connects == 2 && answers == 1);
}
