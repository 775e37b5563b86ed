/*
 * Two ranks over both rails of the Soft-RoCE VM, and cuts amid their checked traffic.
 *
 * MUSTER_TEST_SEED chooses other cuts, and MUSTER_TEST_CUTS how many. With --verbose, each is
 * printed with its times.
 */
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "tests/support/rng.h"
#include "tests/transport/net/rank_fixture.h"
#include "tests/transport/net/verbs/rxe_vm.h"

TestSuite(rdma_network);

#define PATIENCE_NS (40 * NS_PER_S)
#define ENDLESS (UINT64_MAX / 2)

static struct rank_fixture fixtures[2];
static _Atomic uint64_t received[2];
static _Atomic uint64_t sent_in_all[2];
static atomic_bool stop;

#define AWAIT(condition)                                                                         \
    for (const uint64_t until = clock_now() + PATIENCE_NS; !(condition); clock_sleep(NS_PER_MS)) \
    CHECK(clock_now() < until && #condition)

static struct rank_fixture *open_rank(struct test_rank *self)
{
    struct rank_fixture *fixture = &fixtures[self->rank];
    fixture_init(fixture, self);
    snprintf(fixture->settings.ib_hca, sizeof fixture->settings.ib_hca, "rxe_%c", 'a' + self->rank);
    fixture->traffic.slot_bytes = 32 << 10;
    fixture_open(fixture);
    CHECK(fixture->facts.rdma && !fixture->facts.degraded);
    fixture_start(fixture);
    return fixture;
}

static void run_ranks(rank_body *body)
{
    setenv("NCCL_SOCKET_IFNAME", "=lo", 1);
    setenv("NCCL_IB_TIMEOUT", "16", 0);
    const muster_id id = new_id();
    run_threads(&id, 2, PATIENCE_NS, body);
}

static void stream_until_stopped(struct test_rank *self)
{
    struct rank_fixture *fixture = open_rank(self);
    struct peer_traffic *flow = &fixture->traffic.flows[!self->rank];
    flow->to_send = flow->to_receive = ENDLESS;
    while (!stop) {
        CHECK_STATUS(self, fixture_step(fixture), MUSTER_OK);
        received[self->rank] = flow->received;
    }
    sent_in_all[self->rank] = flow->to_send = flow->sent;
    fixture_barrier(fixture);
    flow->to_receive = sent_in_all[!self->rank];
    fixture_finish(fixture);
    fixture_close(fixture, true);
}

/* More than could have been under way. */
static void await_traffic(void)
{
    for (int rank = 0; rank < 2; rank++) {
        const uint64_t wanted = received[rank] + TRAFFIC_SLOTS + 1;
        AWAIT(received[rank] >= wanted);
    }
}

/* The first loss of a rail that either rank saw since then. */
static bool find_loss(int rail, uint64_t since, struct failover *first)
{
    struct failover one;
    first->at_ns = UINT64_MAX;
    for (int rank = 0; rank < 2; rank++)
        for (int i = 0; network_failover(fixtures[rank].network, i, &one); i++)
            if (one.kind == FAILOVER_LOST && one.nic[strlen("rxe_a")] == '0' + rail &&
                one.at_ns >= since && one.at_ns < first->at_ns)
                *first = one;
    return first->at_ns != UINT64_MAX;
}

static bool all_are_restored(void)
{
    int missing = 0;
    for (int rank = 0; rank < 2; rank++)
        missing += fixture_failovers(&fixtures[rank], FAILOVER_LOST, NULL) +
                   fixture_failovers(&fixtures[rank], FAILOVER_UNREACHABLE, NULL) -
                   fixture_failovers(&fixtures[rank], FAILOVER_RESTORED, NULL);
    return missing == 0;
}

static void cut_and_repair(struct rng *rng, enum rxe_cut cut)
{
    const char host = rng_one_in(rng, 2) ? 'a' : 'b';
    const int rail = (int)rng_below(rng, 2);
    struct failover loss;
    clock_sleep(rng_below(rng, 50 * NS_PER_MS));
    const uint64_t start = clock_now();
    rxe_cut(host, rail, cut);
    AWAIT(find_loss(rail, start, &loss));
    CHECK(loss.degrades);
    await_traffic();
    cr_log_info("%s at %c%d: noticed after %.1f ms, switched in %.1f ms: %s", rxe_cut_names[cut],
                host, rail, (double)(loss.at_ns - start) / NS_PER_MS,
                (double)loss.switch_ns / NS_PER_MS, loss.cause);
    rxe_repair(host, rail);
    AWAIT(all_are_restored());
    await_traffic();
}

static void *make_cuts(void *unused)
{
    struct rng rng = rng_create(0);
    await_traffic();

    /* Traffic starts on the first rail that connects, and only one that works can be lost. */
    for (int rail = 0; rail < 2; rail++) {
        const uint64_t wanted = rxe_packets_sent('a', rail) + 100;
        AWAIT(rxe_packets_sent('a', rail) >= wanted);
        const uint64_t wanted_back = rxe_packets_sent('b', rail) + 100;
        AWAIT(rxe_packets_sent('b', rail) >= wanted_back);
    }
    for (enum rxe_cut cut = 0; cut < RXE_CUTS; cut++)
        cut_and_repair(&rng, cut);
    stop = true;
    return unused;
}

Test(rdma_network, no_byte_is_lost_or_doubled_by_seeded_cuts_and_repairs)
{
    pthread_t cutter;
    require_rxe_vm();
    cr_assert_eq(pthread_create(&cutter, NULL, make_cuts, NULL), 0);
    run_ranks(stream_until_stopped);
    pthread_join(cutter, NULL);
}

static void lose_both_rails(struct test_rank *self)
{
    struct rank_fixture *fixture = open_rank(self);
    fixture_exchange(fixture, 40);
    for (int rail = 0; rail < 2; rail++) {
        fixture_barrier(fixture);
        if (self->rank == 0)
            rxe_cut('a', rail, rail ? RXE_SILENT_DROP : RXE_NIC_DOWN);
        fixture_barrier(fixture);
        if (rail == 0)
            fixture_exchange(fixture, 40);
    }
    fixture->traffic.flows[!self->rank].to_send += 40;
    while (fixture_step(fixture) == MUSTER_OK &&
           bootstrap_status(self->bootstrap, &self->error) == MUSTER_OK)
        continue;
    CHECK_TEXT(self, "has no rail left");
    CHECK_TEXT(self, "rxe_a1:1");
    bootstrap_fail(self->bootstrap, MUSTER_DEVICE, self->error.text);
    fixture_close(fixture, false);
}

Test(rdma_network, the_loss_of_the_last_rail_names_the_link, .timeout = 120)
{
    require_rxe_vm();
    setenv("NCCL_IB_QPS_PER_CONNECTION", "3", 1);
    run_ranks(lose_both_rails);
}

/* Ranks 0 and 1 share the host that has both rails, and ranks 2 and 3 the one that lacks a cable.
 */
static void start_without_a_rail(struct test_rank *self)
{
    struct rank_fixture fixture;
    fixture_init(&fixture, self);
    snprintf(fixture.settings.ib_hca, sizeof fixture.settings.ib_hca, "rxe_%c",
             'a' + self->rank / 2);
    fixture.host = (uint64_t)self->rank / 2;
    fixture_open(&fixture);
    CHECK_STATUS(self, network_check_nics(fixture.network, &fixture.facts, &self->error),
                 MUSTER_OK);
    CHECK(fixture.facts.rdma && fixture.facts.degraded);
    CHECK(strstr(fixture.facts.warnings[NETWORK_WARNING_PORTS], "passed over rxe_b1:1"));
    CHECK(
        strstr(fixture.facts.warnings[NETWORK_WARNING_OTHER_NIC], "rank 1 to rank 2 by rxe_a0:1"));
    fixture_start(&fixture);
    fixture_exchange(&fixture, 10);
    fixture_close(&fixture, true);
}

Test(rdma_network, a_port_that_is_down_from_the_start_is_named_with_the_ranks_that_use_another)
{
    require_rxe_vm();
    rxe_cut('b', 1, RXE_NIC_DOWN);
    setenv("NCCL_SOCKET_IFNAME", "=lo", 1);
    const muster_id id = new_id();
    run_threads(&id, 4, PATIENCE_NS, start_without_a_rail);
}
