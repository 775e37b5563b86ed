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
    run_threads(&id, ranks, PATIENT_NS, body);
}

static void check_no_failover(struct station *station)
{
    CHECK(!network_failover(station->network, 0, &(struct failover){0}));
}

static void exchange_with_all(struct seat *seat)
{
    struct station station;
    station_ready(&station, seat);
    CHECK(!station.facts.rdma && !station.facts.degraded && !station.facts.gpu_direct);
    CHECK(strcmp(station.facts.transport, "TCP, because NCCL_IB_DISABLE=1") == 0);
    station_exchange(&station, seat->ranks > 4 ? 10 : 500);
    check_no_failover(&station);
    station_close(&station, true);
}

Test(net_loopback, ranks_that_all_send_at_once_get_everything_in_order)
{
    run(3, exchange_with_all);
}

Test(net_loopback, so_they_do_with_threads_for_the_bulk)
{
    setenv("NCCL_SOCKET_NTHREADS", "3", 1);
    run(3, exchange_with_all);
}

Test(forked_net, sixty_four_processes_all_connect_to_each_other)
{
    run_processes(64, PATIENT_NS, exchange_with_all, NO_VICTIM);
}

static void send_to_late_middle(struct seat *seat)
{
    struct station station;
    station_init(&station, seat);
    station.settings.ib_disable = 1;
    station.settings.ib_timeout = 10;
    station_open(&station);
    if (seat->rank == 1) {
        clock_sleep(300 * NS_PER_MS);
        station.cargo.flows[0].to_receive = station.cargo.flows[2].to_receive = 50;
    } else {
        station.cargo.flows[1].to_send = 50;
    }
    station_start(&station);
    station_finish(&station);
    check_no_failover(&station);
    station_close(&station, true);
}

Test(net_loopback, a_rank_that_starts_late_and_only_receives_is_reached_from_both_sides)
{
    run(3, send_to_late_middle);
}

static void count_notice(void *context, int peer, struct notice notice)
{
    uint64_t *count = context;
    CHECK(peer == 0 && notice.words[0] == (*count)++);
}

static void send_and_leave(struct seat *seat)
{
    enum { NOTICES = 5000 };
    struct station station;
    station_init(&station, seat);
    station.settings.ib_disable = 1;
    uint64_t count = 0;
    const struct network_config config = {.bootstrap = seat->bootstrap,
                                          .settings = &station.settings,
                                          .log = &station.log,
                                          .deliver = count_notice,
                                          .context = &count};
    const struct grant grants[2] = {0};
    CHECK(network_open(&station.network, &config, &station.facts, NULL) == MUSTER_OK);
    CHECK(network_start(station.network, grants, NULL) == MUSTER_OK);
    for (uint64_t i = 0; i < NOTICES && seat->rank == 0; i++)
        network_send(station.network, 1, &(struct parcel){.notice = {{i}}});
    while (seat->rank == 1 && count < NOTICES)
        network_progress(station.network);
    network_close(station.network, true);
}

Test(net_loopback, a_graceful_close_first_delivers_all_that_was_queued)
{
    run(2, send_and_leave);
}

static void outlive_peers(struct seat *seat)
{
    struct station station;
    station_ready(&station, seat);
    station_exchange(&station, 10);
    station_meet(&station);
    if (seat->rank != 1) {
        station_close(&station, seat->rank == 0);
        CHECK_STATUS(seat, barrier(seat), MUSTER_OK);
        return;
    }
    station_meet(&station);
    station.cargo.flows[0].to_send += 5;
    station.cargo.flows[2].to_send += 5;
    for (const uint64_t end = clock_now() + NS_PER_S; clock_now() < end;)
        CHECK_STATUS(seat, station_step(&station), MUSTER_OK);
    CHECK(network_is_flushed(station.network));
    check_no_failover(&station);
    station_close(&station, true);
}

Test(net_loopback, peers_that_have_closed_are_no_failure)
{
    run(3, outlive_peers);
}

static void outlive_victim(struct seat *seat)
{
    struct station station;
    station_ready(&station, seat);
    station_exchange(&station, 10);
    station_meet(&station);
    if (seat->rank == 1)
        raise(SIGKILL);
    await_alarm(seat);
    CHECK_STATUS(seat, station_await_failure(&station), MUSTER_PEER);
    CHECK_TEXT(seat, "rank 1");
    check_no_failover(&station);
    station_close(&station, true);
}

Test(forked_net, a_dead_peer_is_not_taken_for_a_dead_rail)
{
    run_processes(2, PATIENT_NS, outlive_victim, 1);
}

/* It is sent more than the sockets hold, for forty periods. */
static void freeze_one(struct seat *seat)
{
    struct station station;
    station_init(&station, seat);
    station.settings.ib_disable = 1;
    station.settings.ib_timeout = 13;
    station.cargo.slot_bytes = PARCEL_MAX_BYTES;
    station_open(&station);
    station_start(&station);
    station_exchange(&station, 1);
    if (seat->rank == 1)
        clock_sleep(40 * settings_ib_timeout_ns(&station.settings));
    station_exchange(&station, 40);
    check_no_failover(&station);
    station_close(&station, true);
}

Test(net_loopback, a_frozen_peer_is_not_taken_for_a_dead_rail)
{
    run(2, freeze_one);
}

static void call_closed_door(struct seat *seat)
{
    struct station station;
    station_ready(&station, seat);
    if (seat->rank == 1)
        station_close(&station, true);
    CHECK_STATUS(seat, barrier(seat), MUSTER_OK);
    if (seat->rank != 1) {
        station.cargo.flows[1].to_send = 1;
        CHECK_STATUS(seat, station_await_failure(&station), MUSTER_DEVICE);
        CHECK_TEXT(seat, "between rank %d and rank 1 cannot be connected", seat->rank);
        CHECK_TEXT(seat, "cannot connect to rank 1 at 127.0.0.1 port ");
        CHECK_TEXT(seat, "Connection refused");
        CHECK_TEXT(seat, "firewall (MUSTER_PORT_RANGE sets the ports) and NCCL_SOCKET_IFNAME");
        station_close(&station, true);
    }
    /* A link to a rank that has left the job is not at fault. */
    CHECK_STATUS(seat, barrier(seat), MUSTER_OK);
}

Test(net_loopback, a_refused_connection_is_named_with_its_address_and_remedies)
{
    run(3, call_closed_door);
}

static void run_out_of_descriptors(struct seat *seat)
{
    struct station station;
    station_ready(&station, seat);
    const struct rlimit limit = {200, 200};
    CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
    int last = -1;
    for (int copy; seat->rank > 0 && (copy = dup(STDERR_FILENO)) >= 0;)
        last = copy;
    CHECK_STATUS(seat, barrier(seat), MUSTER_OK);
    /* Rank 1 must accept, and rank 2 must dial. */
    if (seat->rank != 1) {
        station.cargo.flows[!seat->rank].to_send = 1;
        (void)station_step(&station);
    }
    if (seat->rank > 0) {
        CHECK_STATUS(seat, station_await_failure(&station), MUSTER_SYSTEM);
        CHECK_TEXT(seat, "Too many open files");
        CHECK_TEXT(seat, "`ulimit -n` is 200");
        close(last);
    }
    CHECK_STATUS(seat, barrier(seat), MUSTER_OK);
    station_close(&station, false);
}

Test(forked_net, a_lack_of_descriptors_names_the_limit)
{
    run_processes(3, PATIENT_NS, run_out_of_descriptors, NO_VICTIM);
}

static void overstep(struct seat *seat)
{
    struct station station;
    station_ready(&station, seat);
    const struct parcel parcel = {.source = station.cargo.regions[0].start,
                                  .offset = station.cargo.grants[0].bytes[0] - 1,
                                  .length = 2};
    network_send(station.network, !seat->rank, &parcel);
    CHECK_STATUS(seat, network_status(station.network, &seat->error), MUSTER_INVALID);
    CHECK_TEXT(seat, "outside the link's memory");
    station_close(&station, true);
}

Test(net_loopback, a_parcel_beyond_the_grant_is_refused)
{
    run(2, overstep);
}

static void ask_for_absent_nic(struct seat *seat)
{
    struct station station;
    station_init(&station, seat);
    station.settings.ib_disable = seat->rank == 0;
    strcpy(station.settings.ib_hca, "=no_such_nic");
    station_open(&station);
    CHECK(!station.facts.rdma && station.facts.degraded);
    CHECK(strstr(station.facts.transport, "TCP, because of rank 1 on "));
    station_close(&station, true);
}

Test(net_loopback, a_named_nic_that_is_missing_degrades_the_run_on_every_rank)
{
    run(2, ask_for_absent_nic);
}
