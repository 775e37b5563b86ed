/* The NICs and rails of synthetic hosts. */
#include <arpa/inet.h>
#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

#include "tests/support/rng.h"
#include "transport/net/nic/nic.h"

TestSuite(nic, .timeout = 60);

static struct nic_list lists[8];

static struct nic *add_nic(struct nic_list *list, const char *name, const char *address, int prefix)
{
    struct nic *nic = &list->nics[list->count];
    list->distances[list->count++] = PCI_SYS;
    *nic = (struct nic){.address = {strchr(address, ':') ? 6 : 4, (uint8_t)prefix, {0}},
                        .mbps = 400000};
    snprintf(nic->name, sizeof nic->name, "%s", name);
    cr_assert(
        inet_pton(nic->address.version == 4 ? AF_INET : AF_INET6, address, nic->address.bytes));
    return nic;
}

/* NIC n of host h is at 10.0.n.h. The prefix makes them isolated rails, a fabric, or routed. */
enum { FABRIC = 16, RAILS = 24, ROUTED = 32 };

static void make_host(struct nic_list *list, int host, int nics, int prefix, uint32_t own)
{
    *list = (struct nic_list){.host = (uint64_t)host,
                              .net_namespace = (uint64_t)host,
                              .own = own,
                              .assigned = (uint32_t)((UINT64_C(1) << nics) - 1)};
    for (int i = 0; i < nics; i++) {
        char name[32];
        char address[32];
        snprintf(name, sizeof name, "mlx5_%d:1", i);
        snprintf(address, sizeof address, "10.0.%d.%d", i, host);
        add_nic(list, name, address, prefix);
    }
}

static void assign(int ranks)
{
    struct nic_list *pointers[8];
    for (int rank = 0; rank < ranks; rank++)
        pointers[rank] = &lists[rank];
    nics_assign(pointers, ranks);
}

/* Eight GPUs and the NICs, spread evenly under the switches. */
static void require_server(int nics, int switches, const uint32_t expected[8])
{
    for (int rank = 0; rank < 8; rank++) {
        make_host(&lists[rank], 1, nics, RAILS, UINT32_MAX);
        for (int i = 0; i < nics; i++)
            if (i * switches / nics == rank * switches / 8)
                lists[rank].distances[i] = PCI_PXB;
    }
    assign(8);
    for (int rank = 0; rank < 8; rank++)
        cr_assert_eq(lists[rank].own, expected[rank], "%d NICs: rank %d has %#x", nics, rank,
                     lists[rank].own);
}

Test(nic, equally_near_nics_are_divided_among_the_ranks)
{
    require_server(8, 4, (const uint32_t[]){1, 2, 4, 8, 16, 32, 64, 128});
    require_server(2, 2, (const uint32_t[]){1, 1, 1, 1, 2, 2, 2, 2});
    require_server(2, 1, (const uint32_t[]){1, 2, 1, 2, 1, 2, 1, 2});
    require_server(16, 4, (const uint32_t[]){5, 0xa, 0x50, 0xa0, 0x500, 0xa00, 0x5000, 0xa000});
}

Test(nic, a_lone_rank_sends_by_its_fastest_nics_and_a_slow_one_stands_by_however_near)
{
    make_host(&lists[0], 1, 5, RAILS, 0);
    lists[0].nics[0].mbps = 25000;
    lists[0].distances[0] = PCI_PIX;
    lists[0].nics[2].mbps = 200000;
    lists[0].nics[3].mbps = 0;
    lists[0].nics[4].last_resort = true;
    assign(1);
    cr_assert_eq(lists[0].own, 2);
}

Test(nic, a_rank_with_one_nic_keeps_it_to_itself)
{
    make_host(&lists[0], 1, 2, RAILS, 0);
    make_host(&lists[1], 1, 1, RAILS, 0);
    make_host(&lists[2], 1, 0, RAILS, 0);
    assign(3);
    cr_assert(lists[0].own == 2 && lists[1].own == 1 && lists[2].own == 0);
}

/* ---- Rails */

/* As "0=0 1>1 2<2 3-3?": both send, the lower does, the higher does, neither; not expected. */
static void require_pairs(bool rdma, const char *expected)
{
    struct nic_pair pairs[MAX_NICS];
    char text[512] = "";
    const int count = nic_pairs_between(&lists[0], &lists[1], rdma, pairs);
    for (int i = 0; i < count; i++)
        snprintf(text + strlen(text), sizeof text - strlen(text), "%s%d%c%d%s", i ? " " : "",
                 pairs[i].nics[0], "-><="[pairs[i].sends[0] + 2 * pairs[i].sends[1]],
                 pairs[i].nics[1], pairs[i].expected ? "" : "?");
    cr_assert_str_eq(text, expected, "'%s', not '%s'", text, expected);
}

static void make_pair(int nics, int prefix, uint32_t own, uint32_t other_own)
{
    make_host(&lists[0], 1, nics, prefix, own);
    make_host(&lists[1], 2, nics, prefix, other_own);
}

Test(nic, isolated_rails_are_paired_by_subnet)
{
    make_pair(2, RAILS, 3, 3);
    require_pairs(true, "0=0 1=1");
    make_pair(4, RAILS, 1, 8);
    lists[0].distances[2] = PCI_PHB;
    require_pairs(true, "0>0 3<3 2-2 1-1");
    make_pair(2, RAILS, 2, 1);
    lists[1].count = 1;
    require_pairs(true, "0=0");
}

Test(nic, on_one_fabric_or_a_routed_one_own_nics_pair_with_each_other)
{
    make_pair(4, FABRIC, 1, 8);
    require_pairs(true, "0=3? 0-0 3-3 1-1 2-2");
    require_pairs(false, "0=3 1-1 2-2 3-0");
    make_pair(4, ROUTED, 1, 8);
    require_pairs(true, "0=3? 0-0 3-3 1-1 2-2");
    require_pairs(false, "0=3? 1-1? 2-2? 3-0?");
    make_pair(2, FABRIC, 3, 1);
    lists[1].count = 1;
    require_pairs(true, "0=0 1=0?");
}

Test(nic, a_shared_management_subnet_does_not_draw_traffic_from_routed_nics)
{
    make_pair(1, ROUTED, 1, 1);
    add_nic(&lists[0], "eno1", "192.168.0.1", 24)->mbps = 1000;
    add_nic(&lists[1], "eno1", "192.168.0.2", 24)->mbps = 1000;
    require_pairs(true, "0=0 1-1?");
    require_pairs(false, "0=0? 1-1?");
}

Test(nic, only_nics_of_one_kind_pair)
{
    make_pair(0, RAILS, 1, 1);
    add_nic(&lists[0], "a", "fe80::1", 64)->infiniband = true;
    add_nic(&lists[0], "b", "10.0.0.1", 24);
    add_nic(&lists[1], "a", "fe80::2", 64);
    require_pairs(true, "");
    lists[1].nics[0].infiniband = true;
    add_nic(&lists[1], "b", "10.0.0.2", 24);
    require_pairs(true, "0=0 1-1?");
}

Test(nic, last_resorts_serve_only_alone_and_only_where_they_are_shared)
{
    make_pair(1, RAILS, 1, 1);
    for (int end = 0; end < 2; end++) {
        add_nic(&lists[end], "docker0", "172.17.0.1", 16)->last_resort = true;
        add_nic(&lists[end], "lo", "127.0.0.1", 8)->last_resort = true;
    }
    require_pairs(false, "0=0");
    lists[1].nics[0].address.version = 6;
    require_pairs(false, "");
    lists[1].net_namespace = lists[0].net_namespace;
    require_pairs(false, "1=1? 2-2?");
}

Test(nic, ranks_of_one_host_survive_the_loss_of_a_nic_that_both_use)
{
    make_host(&lists[0], 1, 2, FABRIC, 1);
    make_host(&lists[1], 1, 2, FABRIC, 2);
    require_pairs(true, "0=1? 0-0 1-1");
    lists[1].own = 1;
    require_pairs(true, "0=0 1-1");
}

Test(nic, after_the_loss_of_any_one_nic_a_sender_or_the_first_standby_works)
{
    struct rng rng = rng_create(0);
    for (int round = 0; round < 300; round++) {
        const int nics = 2 + (int)rng_below(&rng, MAX_NICS - 1);
        const uint64_t all = (UINT64_C(1) << nics) - 1;
        uint32_t own[2];
        for (int end = 0; end < 2; end++)
            own[end] = round % 2 ? 1U << rng_below(&rng, (uint64_t)nics)
                                 : 1 + (uint32_t)rng_below(&rng, all);
        make_pair(nics, FABRIC + 8 * (round % 3), own[0], own[1]);

        struct nic_pair pairs[MAX_NICS];
        const int count = nic_pairs_between(&lists[0], &lists[1], true, pairs);
        uint32_t sending[2] = {0, 0};
        uint32_t connected[2] = {0, 0};
        for (int i = 0, spares = 0; i < count; i++) {
            const bool is_fallback = pairs[i].is_fallback[0] || pairs[i].is_fallback[1];
            if (!pairs[i].sends[0] && !pairs[i].sends[1] && spares++ && !is_fallback)
                break;
            for (int end = 0; end < 2; end++) {
                sending[end] |= (uint32_t)pairs[i].sends[end] << pairs[i].nics[end];
                connected[end] |= 1U << pairs[i].nics[end];
            }
        }
        for (int end = 0; end < 2; end++)
            cr_assert(sending[end] == own[end] && __builtin_popcount(connected[end]) > 1,
                      "round %d", round);
    }
}
