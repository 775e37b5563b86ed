/*
 * Two ranks over both rails of the guest, and cuts amid their checked traffic.
 *
 * MUSTER_TEST_SEED chooses other cuts, and MUSTER_TEST_CUTS how many. With --verbose, each is
 * printed with its times.
 */
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "tests/support/rng.h"
#include "tests/transport/net/rank_fixture.h"
#include "tests/transport/net/verbs/guest.h"

TestSuite(rdma_network);

#define PATIENCE_NS (40 * NS_PER_S)
#define ENDLESS (UINT64_MAX / 2)

static struct station stations[2];
static _Atomic uint64_t received[2];
static _Atomic uint64_t sent_in_all[2];
static atomic_bool stop;

#define AWAIT(condition)                                                                         \
    for (const uint64_t until = clock_now() + PATIENCE_NS; !(condition); clock_sleep(NS_PER_MS)) \
    CHECK(clock_now() < until && #condition)

static struct station *take_station(struct seat *seat)
{
    struct station *station = &stations[seat->rank];
    station_init(station, seat);
    snprintf(station->settings.ib_hca, sizeof station->settings.ib_hca, "rxe_%c", 'a' + seat->rank);
    station->cargo.slot_bytes = 32 << 10;
    station_open(station);
    CHECK(station->facts.rdma && !station->facts.degraded);
    station_start(station);
    return station;
}

static void run_ranks(rank_body *body)
{
    setenv("NCCL_SOCKET_IFNAME", "=lo", 1);
    setenv("NCCL_IB_TIMEOUT", "16", 0);
    const muster_id id = new_id();
    run_threads(&id, 2, PATIENCE_NS, body);
}

static void stream_until_stopped(struct seat *seat)
{
    struct station *station = take_station(seat);
    struct flow *flow = &station->cargo.flows[!seat->rank];
    flow->to_send = flow->to_receive = ENDLESS;
    while (!stop) {
        CHECK_STATUS(seat, station_step(station), MUSTER_OK);
        received[seat->rank] = flow->received;
    }
    sent_in_all[seat->rank] = flow->to_send = flow->sent;
    station_meet(station);
    flow->to_receive = sent_in_all[!seat->rank];
    station_finish(station);
    station_close(station, true);
}

/* More than could have been under way. */
static void await_traffic(void)
{
    for (int rank = 0; rank < 2; rank++) {
        const uint64_t wanted = received[rank] + CARGO_SLOTS + 1;
        AWAIT(received[rank] >= wanted);
    }
}

/* The first loss of a rail that either rank saw since then. */
static bool find_loss(int rail, uint64_t since, struct failover *first)
{
    struct failover one;
    first->at_ns = UINT64_MAX;
    for (int rank = 0; rank < 2; rank++)
        for (int i = 0; network_failover(stations[rank].network, i, &one); i++)
            if (one.kind == FAILOVER_LOST && one.nic[strlen("rxe_a")] == '0' + rail &&
                one.at_ns >= since && one.at_ns < first->at_ns)
                *first = one;
    return first->at_ns != UINT64_MAX;
}

static bool all_are_restored(void)
{
    int missing = 0;
    for (int rank = 0; rank < 2; rank++)
        missing += station_failovers(&stations[rank], FAILOVER_LOST, NULL) +
                   station_failovers(&stations[rank], FAILOVER_UNREACHABLE, NULL) -
                   station_failovers(&stations[rank], FAILOVER_RESTORED, NULL);
    return missing == 0;
}

static void cut_and_repair(struct dice *dice, enum guest_cut cut)
{
    const char host = dice_one_in(dice, 2) ? 'a' : 'b';
    const int rail = (int)dice_below(dice, 2);
    struct failover loss;
    clock_sleep(dice_below(dice, 50 * NS_PER_MS));
    const uint64_t start = clock_now();
    guest_cut(host, rail, cut);
    AWAIT(find_loss(rail, start, &loss));
    CHECK(loss.degrades);
    await_traffic();
    cr_log_info("%s at %c%d: noticed after %.1f ms, switched in %.1f ms: %s", guest_cut_names[cut],
                host, rail, (double)(loss.at_ns - start) / NS_PER_MS,
                (double)loss.switch_ns / NS_PER_MS, loss.cause);
    guest_repair(host, rail);
    AWAIT(all_are_restored());
    await_traffic();
}

static void *make_cuts(void *unused)
{
    struct dice dice = dice_for(0);
    await_traffic();

    /* Traffic starts on the first rail that connects, and only one that works can be lost. */
    for (int rail = 0; rail < 2; rail++) {
        const uint64_t wanted = guest_packets_sent('a', rail) + 100;
        AWAIT(guest_packets_sent('a', rail) >= wanted);
        const uint64_t wanted_back = guest_packets_sent('b', rail) + 100;
        AWAIT(guest_packets_sent('b', rail) >= wanted_back);
    }
    for (enum guest_cut cut = 0; cut < GUEST_CUTS; cut++)
        cut_and_repair(&dice, cut);
    stop = true;
    return unused;
}

Test(rdma_network, no_byte_is_lost_or_doubled_by_seeded_cuts_and_repairs)
{
    pthread_t cutter;
    require_guest();
    cr_assert_eq(pthread_create(&cutter, NULL, make_cuts, NULL), 0);
    run_ranks(stream_until_stopped);
    pthread_join(cutter, NULL);
}

static void lose_both_rails(struct seat *seat)
{
    struct station *station = take_station(seat);
    station_exchange(station, 40);
    for (int rail = 0; rail < 2; rail++) {
        station_meet(station);
        if (seat->rank == 0)
            guest_cut('a', rail, rail ? GUEST_SILENT_DROP : GUEST_NIC_DOWN);
        station_meet(station);
        if (rail == 0)
            station_exchange(station, 40);
    }
    station->cargo.flows[!seat->rank].to_send += 40;
    while (station_step(station) == MUSTER_OK &&
           bootstrap_status(seat->bootstrap, &seat->error) == MUSTER_OK)
        continue;
    CHECK_TEXT(seat, "has no rail left");
    CHECK_TEXT(seat, "rxe_a1:1");
    bootstrap_fail(seat->bootstrap, MUSTER_DEVICE, seat->error.text);
    station_close(station, false);
}

Test(rdma_network, the_loss_of_the_last_rail_names_the_link, .timeout = 120)
{
    require_guest();
    setenv("NCCL_IB_QPS_PER_CONNECTION", "3", 1);
    run_ranks(lose_both_rails);
}

/* Ranks 0 and 1 share the host that has both rails, and ranks 2 and 3 the one that lacks a cable.
 */
static void start_without_a_rail(struct seat *seat)
{
    struct station station;
    station_init(&station, seat);
    snprintf(station.settings.ib_hca, sizeof station.settings.ib_hca, "rxe_%c",
             'a' + seat->rank / 2);
    station.host = (uint64_t)seat->rank / 2;
    station_open(&station);
    CHECK_STATUS(seat, network_review(station.network, &station.facts, &seat->error), MUSTER_OK);
    CHECK(station.facts.rdma && station.facts.degraded);
    CHECK(strstr(station.facts.remarks[REMARK_PORTS], "passed over rxe_b1:1"));
    CHECK(strstr(station.facts.remarks[REMARK_DETOURS], "rank 1 to rank 2 by rxe_a0:1"));
    station_start(&station);
    station_exchange(&station, 10);
    station_close(&station, true);
}

Test(rdma_network, a_port_that_is_down_from_the_start_is_named_with_the_detours_that_it_causes)
{
    require_guest();
    guest_cut('b', 1, GUEST_NIC_DOWN);
    setenv("NCCL_SOCKET_IFNAME", "=lo", 1);
    const muster_id id = new_id();
    run_threads(&id, 4, PATIENCE_NS, start_without_a_rail);
}
