/* The network over loopback TCP, with real bootstraps. */
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/transport/net/rank_fixture.h"

static void stay_on_loopback(void)
{
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
}

TestSuite(net_loopback, .init = stay_on_loopback, .timeout = 60);
TestSuite(forked_net, .init = stay_on_loopback, .timeout = 60);

static void run(int ranks, rank_body *body)
{
    const muster_id id = new_id();
    run_threads(&id, ranks, LONG_TIMEOUT_NS, body);
}

static void check_no_failover(struct rank_fixture *fixture)
{
    CHECK(!network_failover(fixture->network, 0, &(struct failover){0}));
}

static void exchange_with_all(struct test_rank *self)
{
    struct rank_fixture fixture;
    fixture_ready(&fixture, self);
    CHECK(!fixture.facts.rdma && !fixture.facts.degraded && !fixture.facts.gpu_direct);
    CHECK(strcmp(fixture.facts.transport, "TCP, because NCCL_IB_DISABLE=1") == 0);
    fixture_exchange(&fixture, self->ranks > 4 ? 10 : 500);
    check_no_failover(&fixture);
    fixture_close(&fixture, true);
}

Test(net_loopback, ranks_that_all_send_at_once_get_everything_in_order)
{
    run(3, exchange_with_all);
}

Test(net_loopback, everything_arrives_in_order_with_io_threads)
{
    setenv("NCCL_SOCKET_NTHREADS", "3", 1);
    run(3, exchange_with_all);
}

Test(forked_net, sixty_four_processes_all_connect_to_each_other)
{
    run_processes(64, LONG_TIMEOUT_NS, exchange_with_all, NO_VICTIM);
}

static void send_to_late_middle(struct test_rank *self)
{
    struct rank_fixture fixture;
    fixture_init(&fixture, self);
    fixture.settings.ib_disable = 1;
    fixture.settings.ib_timeout = 10;
    fixture_open(&fixture);
    if (self->rank == 1) {
        clock_sleep(300 * NS_PER_MS);
        fixture.traffic.flows[0].to_receive = fixture.traffic.flows[2].to_receive = 50;
    } else {
        fixture.traffic.flows[1].to_send = 50;
    }
    fixture_start(&fixture);
    fixture_finish(&fixture);
    check_no_failover(&fixture);
    fixture_close(&fixture, true);
}

Test(net_loopback, a_rank_that_starts_late_and_only_receives_is_reached_from_both_sides)
{
    run(3, send_to_late_middle);
}

static void count_tag(void *context, int peer, struct net_tag tag)
{
    uint64_t *count = context;
    CHECK(peer == 0 && tag.words[0] == (*count)++);
}

static void send_and_leave(struct test_rank *self)
{
    enum { NOTICES = 5000 };
    struct rank_fixture fixture;
    fixture_init(&fixture, self);
    fixture.settings.ib_disable = 1;
    uint64_t count = 0;
    const struct network_config config = {.bootstrap = self->bootstrap,
                                          .settings = &fixture.settings,
                                          .log = &fixture.log,
                                          .deliver = count_tag,
                                          .context = &count};
    const struct net_remote_range ranges[2] = {0};
    CHECK(network_open(&fixture.network, &config, &fixture.facts, NULL) == MUSTER_OK);
    CHECK(network_start(fixture.network, ranges, NULL) == MUSTER_OK);
    for (uint64_t i = 0; i < NOTICES && self->rank == 0; i++)
        network_send(fixture.network, 1, &(struct net_message){.tag = {{i}}});
    while (self->rank == 1 && count < NOTICES)
        network_progress(fixture.network);
    network_close(fixture.network, true);
}

Test(net_loopback, a_graceful_close_first_delivers_all_that_was_queued)
{
    run(2, send_and_leave);
}

static void outlive_peers(struct test_rank *self)
{
    struct rank_fixture fixture;
    fixture_ready(&fixture, self);
    fixture_exchange(&fixture, 10);
    fixture_barrier(&fixture);
    if (self->rank != 1) {
        fixture_close(&fixture, self->rank == 0);
        CHECK_STATUS(self, barrier(self), MUSTER_OK);
        return;
    }
    fixture_barrier(&fixture);
    fixture.traffic.flows[0].to_send += 5;
    fixture.traffic.flows[2].to_send += 5;
    for (const uint64_t end = clock_now() + NS_PER_S; clock_now() < end;)
        CHECK_STATUS(self, fixture_step(&fixture), MUSTER_OK);
    CHECK(network_is_flushed(fixture.network));
    check_no_failover(&fixture);
    fixture_close(&fixture, true);
}

Test(net_loopback, peers_that_have_closed_are_no_failure)
{
    run(3, outlive_peers);
}

static void outlive_victim(struct test_rank *self)
{
    struct rank_fixture fixture;
    fixture_ready(&fixture, self);
    fixture_exchange(&fixture, 10);
    fixture_barrier(&fixture);
    if (self->rank == 1)
        raise(SIGKILL);
    await_failure(self);
    CHECK_STATUS(self, fixture_await_failure(&fixture), MUSTER_PEER);
    CHECK_TEXT(self, "rank 1");
    check_no_failover(&fixture);
    fixture_close(&fixture, true);
}

Test(forked_net, a_dead_peer_is_not_taken_for_a_dead_rail)
{
    run_processes(2, LONG_TIMEOUT_NS, outlive_victim, 1);
}

/* It is sent more than the sockets hold, for forty periods. */
static void freeze_one(struct test_rank *self)
{
    struct rank_fixture fixture;
    fixture_init(&fixture, self);
    fixture.settings.ib_disable = 1;
    fixture.settings.ib_timeout = 13;
    fixture.traffic.slot_bytes = NET_MESSAGE_MAX_BYTES;
    fixture_open(&fixture);
    fixture_start(&fixture);
    fixture_exchange(&fixture, 1);
    if (self->rank == 1)
        clock_sleep(40 * settings_ib_timeout_ns(&fixture.settings));
    fixture_exchange(&fixture, 40);
    check_no_failover(&fixture);
    fixture_close(&fixture, true);
}

Test(net_loopback, a_frozen_peer_is_not_taken_for_a_dead_rail)
{
    run(2, freeze_one);
}

static void dial_closed_port(struct test_rank *self)
{
    struct rank_fixture fixture;
    fixture_ready(&fixture, self);
    if (self->rank == 1)
        fixture_close(&fixture, true);
    CHECK_STATUS(self, barrier(self), MUSTER_OK);
    if (self->rank != 1) {
        fixture.traffic.flows[1].to_send = 1;
        CHECK_STATUS(self, fixture_await_failure(&fixture), MUSTER_DEVICE);
        CHECK_TEXT(self, "between rank %d and rank 1 cannot be connected", self->rank);
        CHECK_TEXT(self, "cannot connect to rank 1 at 127.0.0.1 port ");
        CHECK_TEXT(self, "Connection refused");
        CHECK_TEXT(self, "firewall (MUSTER_PORT_RANGE sets the ports) and NCCL_SOCKET_IFNAME");
        fixture_close(&fixture, true);
    }
    /* A link to a rank that has left the job is not at fault. */
    CHECK_STATUS(self, barrier(self), MUSTER_OK);
}

Test(net_loopback, a_refused_connection_is_named_with_its_address_and_remedies)
{
    run(3, dial_closed_port);
}

static void run_out_of_descriptors(struct test_rank *self)
{
    struct rank_fixture fixture;
    fixture_ready(&fixture, self);
    const struct rlimit limit = {200, 200};
    CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
    int last = -1;
    for (int copy; self->rank > 0 && (copy = dup(STDERR_FILENO)) >= 0;)
        last = copy;
    CHECK_STATUS(self, barrier(self), MUSTER_OK);
    /* Rank 1 must accept, and rank 2 must dial. */
    if (self->rank != 1) {
        fixture.traffic.flows[!self->rank].to_send = 1;
        (void)fixture_step(&fixture);
    }
    if (self->rank > 0) {
        CHECK_STATUS(self, fixture_await_failure(&fixture), MUSTER_SYSTEM);
        CHECK_TEXT(self, "Too many open files");
        CHECK_TEXT(self, "`ulimit -n` is 200");
        close(last);
    }
    CHECK_STATUS(self, barrier(self), MUSTER_OK);
    fixture_close(&fixture, false);
}

Test(forked_net, a_lack_of_descriptors_names_the_limit)
{
    run_processes(3, LONG_TIMEOUT_NS, run_out_of_descriptors, NO_VICTIM);
}

static void send_out_of_range(struct test_rank *self)
{
    struct rank_fixture fixture;
    fixture_ready(&fixture, self);
    const struct net_message message = {.source = fixture.traffic.regions[0].start,
                                        .offset = fixture.traffic.ranges[0].bytes[0] - 1,
                                        .length = 2};
    network_send(fixture.network, !self->rank, &message);
    CHECK_STATUS(self, network_status(fixture.network, &self->error), MUSTER_INVALID);
    CHECK_TEXT(self, "outside the link's memory");
    fixture_close(&fixture, true);
}

Test(net_loopback, a_message_beyond_the_range_is_refused)
{
    run(2, send_out_of_range);
}

static void ask_for_absent_nic(struct test_rank *self)
{
    struct rank_fixture fixture;
    fixture_init(&fixture, self);
    fixture.settings.ib_disable = self->rank == 0;
    strcpy(fixture.settings.ib_hca, "=no_such_nic");
    fixture_open(&fixture);
    CHECK(!fixture.facts.rdma && fixture.facts.degraded);
    CHECK(strstr(fixture.facts.transport, "TCP, because of rank 1 on "));
    fixture_close(&fixture, true);
}

Test(net_loopback, a_named_nic_that_is_missing_degrades_the_run_on_every_rank)
{
    run(2, ask_for_absent_nic);
}
