/*
 * The bond on a simulated network. The traffic checks order, content, and that no copy arrives
 * late.
 */
#include <inttypes.h>
#include <string.h>

#include "common/sizes.h"
#include "tests/transport/bootstrap/job_fixture.h"
#include "tests/transport/net/bond/simulated_network.h"
#include "transport/net/bond/internal.h"

TestSuite(bond, .timeout = 120);

#define PATIENCE SIMULATION_PERIOD_NS

/* Longer than the longest pause between attempts at a lost NIC pair, and one attempt. */
#define REPAIR_NS (5 * NS_PER_S)

/* Both ends send by the first `senders` NIC pairs. */
static void lay_out(struct simulated_network *simulation, uint64_t seed, int rails, int senders)
{
    *simulation = (struct simulated_network){
        .rng = rng_create(seed), .nic_pairs.count = rails, .slot_bytes = 4 * KIB};
    for (int i = 0; i < rails; i++) {
        const uint8_t nic = (uint8_t)i;
        simulation->nic_pairs.pairs[i] =
            (struct nic_pair){{nic, nic}, {i < senders, i < senders}, .expected = true};
        simulation->nic_pairs.conns[i] = (uint8_t)(1 + rng_below(&simulation->rng, 2));
    }
}

static struct peer_traffic *flow_from(struct simulated_network *simulation, int rank)
{
    return &simulation->sides[rank].traffic.flows[!rank];
}

/* With `ways` a bit for each rank that sends. */
static void start_traffic(struct simulated_network *simulation, uint64_t ways)
{
    for (int rank = 0; rank < 2; rank++)
        if (ways >> rank & 1)
            flow_from(simulation, rank)->to_send = UINT64_MAX;
}

static void start_simulation(struct simulated_network *simulation, uint64_t seed, int rails,
                             int senders, uint64_t ways)
{
    lay_out(simulation, seed, rails, senders);
    simulation_create(simulation);
    start_traffic(simulation, ways);
}

static void check_healthy(struct simulated_network *simulation, uint64_t seed)
{
    muster_error error;
    for (int rank = 0; rank < 2; rank++)
        cr_assert(bond_status(simulation->sides[rank].bond, &error) == MUSTER_OK,
                  "case %" PRIu64 ": %s", seed, error.text);
}

static void finish_traffic(struct simulated_network *simulation, uint64_t seed)
{
    for (int rank = 0; rank < 2; rank++)
        flow_from(simulation, rank)->to_send = flow_from(simulation, !rank)->to_receive =
            flow_from(simulation, rank)->sent;
    const uint64_t deadline = simulation->now + 3 * REPAIR_NS;
    while (!traffic_is_done(&simulation->sides[0].traffic) ||
           !traffic_is_done(&simulation->sides[1].traffic)) {
        simulation_run(simulation, PATIENCE / 4);
        check_healthy(simulation, seed);
        cr_assert(simulation->now < deadline, "case %" PRIu64 " is stuck", seed);
    }
}

/* Of one rank and NIC pair. `last` gets the latest. */
static int count_failovers(struct simulated_network *simulation, int rank, int rail,
                           struct failover *last)
{
    int count = 0;
    struct failover news;
    for (int i = 0; bond_failover(simulation->sides[rank].bond, i, &news); i++) {
        if (news.nic[1] == '0' + rail) {
            *last = news;
            count++;
        }
    }
    return count;
}

static void check_no_failover(struct simulated_network *simulation, int rail, uint64_t seed)
{
    struct failover news = {0};
    for (int rank = 0; rank < 2; rank++)
        cr_assert(count_failovers(simulation, rank, rail, &news) == 0,
                  "case %" PRIu64 " blames %s: %s", seed, news.nic, news.cause);
}

static void inject_random_faults(struct simulated_network *simulation, int spared)
{
    struct rng *rng = &simulation->rng;
    const int rail = (int)rng_below(rng, (uint64_t)simulation->nic_pairs.count);
    const int end = (int)rng_below(rng, 2);
    if (rng_one_in(rng, 10))
        simulation->sides[end].frozen_until = simulation->now + rng_below(rng, 5 * PATIENCE);
    else if (rng_one_in(rng, 2))
        simulation_repair(simulation, rail);
    else if (rail != spared)
        simulation_inject(simulation, rail, end, (enum simulated_fault)rng_below(rng, FAULTS));
    /* Often within the exchange that the last fault began. */
    simulation_run(simulation,
                   rng_below(rng, rng_one_in(rng, 2) ? 2 * SIMULATION_LATENCY_NS : 2 * PATIENCE));
}

Test(bond, faults_of_every_kind_at_any_moment_lose_and_double_nothing)
{
    int losses = 0;
    for (uint64_t seed = 0; seed < 150; seed++) {
        struct simulated_network simulation;
        const int rails = 2 + (int)(seed % 3);
        lay_out(&simulation, seed, rails, 1 + (int)(seed / 3 % (uint64_t)rails));
        simulation.nic_pairs.standby_on_demand = seed % 7 < 3;
        if (seed % 16 == 0)
            simulation.slot_bytes = 40 * KIB;
        if (seed % 5 == 0) {
            simulation.nic_pairs.pairs[0].sends[1] = false;
            simulation.nic_pairs.pairs[1].sends[1] = true;
        }
        simulation_create(&simulation);
        start_traffic(&simulation, 1 + rng_below(&simulation.rng, 3));
        const int spared = (int)rng_below(&simulation.rng, (uint64_t)rails);
        for (int i = 0; i < 40; i++)
            inject_random_faults(&simulation, spared);
        finish_traffic(&simulation, seed);
        check_no_failover(&simulation, spared, seed);
        struct failover news;
        for (int i = 0; bond_failover(simulation.sides[0].bond, i, &news); i++)
            losses += news.kind == FAILOVER_LOST;
        simulation_destroy(&simulation);
    }
    cr_assert_gt(losses, 150);
}

static void check_switch(struct simulated_network *simulation, int rail, enum simulated_fault fault,
                         uint64_t seed)
{
    const uint64_t cut_at = simulation->now;
    simulation_inject(simulation, rail, (int)rng_below(&simulation->rng, 2), fault);
    simulation_run(simulation, 4 * PATIENCE);
    const bool silent = fault == DROP || fault == DROP_OUTGOING;
    for (int rank = 0; rank < 2; rank++) {
        struct failover news = {0};
        cr_assert(count_failovers(simulation, rank, rail, &news) > 0 && news.kind == FAILOVER_LOST,
                  "case %" PRIu64, seed);
        const uint64_t took = news.at_ns + news.switch_ns - cut_at;
        cr_assert(took <= (silent ? 3 * PATIENCE : 4 * SIMULATION_LATENCY_NS),
                  "case %" PRIu64 " took %" PRIu64, seed, took);
        cr_assert(!silent || took >= 2 * PATIENCE, "case %" PRIu64 " took %" PRIu64, seed, took);
        cr_assert(news.degrades && news.rank == rank && news.peer == !rank);
        cr_assert(fault == RESET || strstr(news.cause, silent ? "no answer" : "port down"), "%s",
                  news.cause);
    }
}

Test(bond, rails_fail_one_after_another_in_time_and_are_taken_back)
{
    for (uint64_t seed = 0; seed < 36; seed++) {
        struct simulated_network simulation;
        start_simulation(&simulation, seed, 4, 1 + (int)(seed % 4), 1 + seed / 4 % 3);
        simulation_run(&simulation, PATIENCE);
        for (int rail = 0; rail < 3; rail++)
            check_switch(&simulation, rail, (enum simulated_fault)rng_below(&simulation.rng, RESET),
                         seed);
        finish_traffic(&simulation, seed);

        simulation_repair(&simulation, 0);
        simulation_run(&simulation, REPAIR_NS);
        struct failover news;
        for (int rank = 0; rank < 2; rank++)
            cr_assert(count_failovers(&simulation, rank, 0, &news) == 2 &&
                      news.kind == FAILOVER_RESTORED);
        start_traffic(&simulation, 3);
        check_switch(&simulation, 3, PORT_DOWN, seed);
        finish_traffic(&simulation, seed);
        simulation_destroy(&simulation);
    }
}

Test(bond, a_drop_in_a_lull_of_the_traffic_is_found_as_soon)
{
    for (uint64_t seed = 0; seed < 8; seed++) {
        struct simulated_network simulation;
        start_simulation(&simulation, seed, 2, 1, 1);
        simulation_run(&simulation, PATIENCE);
        finish_traffic(&simulation, seed);
        simulation_run(&simulation, PATIENCE);
        check_switch(&simulation, 0, seed % 2 ? DROP : DROP_OUTGOING, seed);
        simulation_destroy(&simulation);
    }
}

Test(bond, a_short_outage_or_a_frozen_peer_is_no_failure)
{
    for (uint64_t seed = 0; seed < 24; seed++) {
        struct simulated_network simulation;
        start_simulation(&simulation, seed, 2, 1 + (int)(seed % 2), 3);
        simulation_run(&simulation, PATIENCE);
        simulation_inject(&simulation, 0, 0, DROP);
        simulation_run(&simulation, 2 * PATIENCE);
        simulation_repair(&simulation, 0);
        simulation_run(&simulation, PATIENCE);
        simulation.sides[seed / 2 % 2].frozen_until = simulation.now + 20 * PATIENCE;
        simulation_run(&simulation, 24 * PATIENCE);
        finish_traffic(&simulation, seed);
        check_no_failover(&simulation, 0, seed);
        check_no_failover(&simulation, 1, seed);
        simulation_destroy(&simulation);
    }
}

static void check_failed_with(struct simulated_network *simulation, int rank, const char *text)
{
    muster_error error = {""};
    cr_assert_eq(bond_status(simulation->sides[rank].bond, &error), MUSTER_DEVICE, "rank %d", rank);
    cr_assert(strstr(error.text, text), "%s", error.text);
}

Test(bond, with_no_rail_left_both_ends_name_the_link_and_each_cause)
{
    struct simulated_network simulation;
    start_simulation(&simulation, 0, 2, 1, 3);
    simulation_run(&simulation, PATIENCE);
    simulation_inject(&simulation, 0, 0, PORT_DOWN);
    simulation_run(&simulation, PATIENCE);
    simulation_inject(&simulation, 1, 0, DROP);
    simulation_run(&simulation, 2 * PATIENCE + SIMULATION_OUTAGE_NS);
    check_healthy(&simulation, 0);
    simulation_run(&simulation, 4 * PATIENCE + NS_PER_S);
    check_failed_with(&simulation, 0,
                      "rank 0 and rank 1 has no rail left: a0-b0: port down; a1-b1: no answer");
    simulation_run(&simulation, 3 * CONNECT_NS);
    check_failed_with(&simulation, 1,
                      "no rail left: b0-a0: port down at the peer; b1-a1: no answer");
    simulation_destroy(&simulation);
}

Test(bond, a_link_survives_the_loss_of_all_its_rails_if_one_returns_in_time)
{
    for (uint64_t seed = 0; seed < 48; seed++) {
        struct simulated_network simulation;
        const int rails = 1 + (int)(seed % 3);
        start_simulation(&simulation, seed, rails, rails, 1 + seed / 3 % 3);
        struct rng *rng = &simulation.rng;
        for (int outage = 0; outage < 3; outage++) {
            simulation_run(&simulation, 4 * PATIENCE + rng_below(rng, PATIENCE));
            for (int rail = 0; rail < rails; rail++)
                simulation_inject(&simulation, rail, (int)rng_below(rng, 2),
                                  (enum simulated_fault)rng_below(rng, RESET));
            simulation_run(&simulation, 4 * PATIENCE + rng_below(rng, 2 * PATIENCE));
            const int mended = (int)rng_below(rng, (uint64_t)rails);
            simulation_repair(&simulation, mended);
            simulation_run(&simulation, 4 * PATIENCE);
            struct failover news = {0};
            for (int rank = 0; rank < 2; rank++)
                cr_assert(count_failovers(&simulation, rank, mended, &news) >= 2 &&
                              news.kind == FAILOVER_RESTORED,
                          "case %" PRIu64, seed);
        }
        finish_traffic(&simulation, seed);
        simulation_destroy(&simulation);
    }
}

/* Longer than a NIC pair may keep its data before it is given up. */
#define STUCK_NS (4 * NS_PER_S)

Test(bond, a_rail_that_passes_only_small_packets_is_named_once_and_returns_only_when_repaired)
{
    for (uint64_t seed = 0; seed < 12; seed++) {
        struct simulated_network simulation;
        start_simulation(&simulation, seed, 2, 2, 3);
        const bool from_the_start = seed % 2;
        simulation_run(&simulation, from_the_start ? 0 : PATIENCE);
        simulation_inject(&simulation, 0, (int)(seed / 2 % 2),
                          (enum simulated_fault)(DROP_LARGE + seed / 4));
        struct failover news = {0};
        while (from_the_start && !flow_from(&simulation, 0)->received &&
               !flow_from(&simulation, 1)->received)
            simulation_run(&simulation, 1);
        simulation_run(&simulation, from_the_start ? 0 : STUCK_NS);
        cr_assert_eq(count_failovers(&simulation, 0, 0, &news), 1, "case %" PRIu64, seed);
        cr_assert(news.degrades);
        cr_assert_eq(news.kind, from_the_start ? FAILOVER_UNREACHABLE : FAILOVER_LOST);
        finish_traffic(&simulation, seed);
        simulation_run(&simulation, 3 * STUCK_NS);
        cr_assert_eq(count_failovers(&simulation, 0, 0, &news), 1, "case %" PRIu64, seed);
        cr_assert(!from_the_start || !simulation.sides[0].bytes_sent[0]);

        simulation_repair(&simulation, 0);
        simulation_run(&simulation, REPAIR_NS);
        cr_assert(count_failovers(&simulation, 0, 0, &news) == 2 && news.kind == FAILOVER_RESTORED);
        check_no_failover(&simulation, 1, seed);
        simulation_destroy(&simulation);
    }
}

Test(bond, a_peer_that_freezes_while_its_rails_connect_costs_none)
{
    for (uint64_t seed = 0; seed < 12; seed++) {
        struct simulated_network simulation;
        start_simulation(&simulation, seed, 2, 2, 3);
        simulation_run(&simulation, seed / 2 * SIMULATION_LATENCY_NS);
        simulation.sides[seed % 2].frozen_until = simulation.now + 2 * STUCK_NS;
        simulation_run(&simulation, 2 * STUCK_NS + PATIENCE);
        finish_traffic(&simulation, seed);
        check_no_failover(&simulation, 0, seed);
        check_no_failover(&simulation, 1, seed);
        simulation_destroy(&simulation);
    }
}

static void flap(struct simulated_network *simulation, int times)
{
    for (int i = 0; i < times; i++) {
        simulation_inject(simulation, 0, i % 2, PORT_DOWN);
        simulation_run(simulation, PATIENCE);
        simulation_repair(simulation, 0);
        simulation_run(simulation, 4 * PATIENCE);
    }
}

Test(bond, a_flapping_rail_stays_out_for_a_minute_unless_it_is_the_last)
{
    for (int is_last = 0; is_last < 2; is_last++) {
        struct simulated_network simulation;
        lay_out(&simulation, 0, 2, 2);
        simulation_create(&simulation);
        bond_connect(simulation.sides[0].bond, 1, false);
        simulation_run(&simulation, PATIENCE);
        flap(&simulation, 10);
        struct failover news = {0};
        cr_assert_eq(count_failovers(&simulation, 0, 0, &news), 7);
        cr_assert_str_eq(news.cause,
                         "port down at the peer; it keeps failing, and stays out for 60 s");
        if (is_last)
            simulation_inject(&simulation, 1, 0, PORT_DOWN);
        simulation_run(&simulation, is_last ? 4 * PATIENCE : 60 * NS_PER_S);
        cr_assert(count_failovers(&simulation, 0, 0, &news) == 8 && news.kind == FAILOVER_RESTORED);
        check_healthy(&simulation, 0);
        simulation_destroy(&simulation);
    }
}

Test(bond, without_bonding_the_first_loss_is_fatal)
{
    struct simulated_network simulation;
    lay_out(&simulation, 0, 2, 2);
    simulation.no_bonding = true;
    simulation_create(&simulation);
    start_traffic(&simulation, 3);
    simulation_run(&simulation, PATIENCE);
    simulation_inject(&simulation, 1, 1, PORT_DOWN);
    simulation_run(&simulation, NS_PER_S);
    check_failed_with(&simulation, 0,
                      "NCCL_NET_PLUGIN=none forbids failover: a1-b1: port down at the");
    check_failed_with(&simulation, 1, "NCCL_NET_PLUGIN=none forbids failover: b1-a1: port down");
    simulation_destroy(&simulation);
}

Test(bond, conns_that_end_after_a_goodbye_are_no_failure_in_any_order)
{
    for (uint64_t seed = 0; seed < 64; seed++) {
        struct simulated_network simulation;
        lay_out(&simulation, seed, 1, 1);
        simulation.nic_pairs.conns[0] = 2;
        simulation_create(&simulation);
        start_traffic(&simulation, 3);
        simulation_run(&simulation, PATIENCE);
        finish_traffic(&simulation, seed);
        const int leaver = (int)(seed % 2);
        simulation.sides[!leaver].frozen_until = simulation.now + PATIENCE;
        bond_leave(simulation.sides[leaver].bond, true);
        simulation_run(&simulation, PATIENCE / 2);
        simulation_inject(&simulation, 0, leaver, RESET);
        simulation_run(&simulation, PATIENCE / 4);
        simulation_inject(&simulation, 0, !leaver, RESET);
        simulation_run(&simulation, 2 * NS_PER_S);
        check_healthy(&simulation, seed);
        check_no_failover(&simulation, 0, seed);
        simulation_destroy(&simulation);
    }
}

Test(bond, a_rail_that_never_connects_is_reported_once_and_replaced)
{
    struct simulated_network simulation;
    lay_out(&simulation, 0, 3, 1);
    simulation_create(&simulation);
    simulation_inject(&simulation, 0, 0, DROP);
    start_traffic(&simulation, 1);
    struct failover news;
    while (flow_from(&simulation, 1)->received == 0)
        simulation_run(&simulation, 1);
    cr_assert_eq(count_failovers(&simulation, 0, 0, &news), 1, "a short run would hide it");
    simulation_run(&simulation, REPAIR_NS);
    finish_traffic(&simulation, 0);
    cr_assert_eq(count_failovers(&simulation, 0, 0, &news), 1);
    cr_assert(news.kind == FAILOVER_UNREACHABLE && news.degrades);
    cr_assert_gt(simulation.sides[0].bytes_sent[1], 0);
    simulation_destroy(&simulation);
}

static void lay_out_crossing(struct simulated_network *simulation)
{
    lay_out(simulation, 0, 4, 1);
    simulation->nic_pairs.pairs[0].tentative = true;
    simulation->nic_pairs.pairs[0].expected = false;
    simulation->nic_pairs.pairs[1].is_fallback[1] = simulation->nic_pairs.pairs[2].is_fallback[0] =
        true;
    simulation_create(simulation);
    start_traffic(simulation, 3);
}

Test(bond, each_end_sends_by_its_own_fallback_without_waiting_for_a_tentative_pair)
{
    struct simulated_network simulation;
    lay_out_crossing(&simulation);
    simulation_inject(&simulation, 0, 0, DROP);
    simulation_run(&simulation, PATIENCE);
    cr_assert(flow_from(&simulation, 0)->received > 0 && flow_from(&simulation, 1)->received > 0);
    simulation_run(&simulation, REPAIR_NS);
    finish_traffic(&simulation, 0);
    struct failover news;
    cr_assert(count_failovers(&simulation, 0, 0, &news) == 1 && !news.degrades);
    cr_assert(!simulation.sides[0].bytes_sent[1] && !simulation.sides[1].bytes_sent[2]);
    simulation_destroy(&simulation);
}

Test(bond, a_tentative_rail_that_works_takes_all_traffic_and_its_loss_degrades)
{
    struct simulated_network simulation;
    lay_out_crossing(&simulation);
    simulation_run(&simulation, PATIENCE);
    const uint64_t before = simulation.sides[0].bytes_sent[2];
    simulation_run(&simulation, PATIENCE);
    cr_assert(simulation.sides[0].bytes_sent[0] > 0 && simulation.sides[0].bytes_sent[2] == before);
    simulation_inject(&simulation, 0, 0, PORT_DOWN);
    simulation_run(&simulation, PATIENCE);
    finish_traffic(&simulation, 0);
    struct failover news;
    cr_assert(count_failovers(&simulation, 0, 0, &news) == 1 && news.degrades);
    simulation_destroy(&simulation);
}

Test(bond, a_tentative_pair_that_failed_is_tried_ever_less_often_and_taken_once_it_works)
{
    struct simulated_network simulation;
    lay_out_crossing(&simulation);
    simulation_inject(&simulation, 0, 0, DROP);
    simulation_run(&simulation, PATIENCE);
    finish_traffic(&simulation, 0);
    simulation_run(&simulation, 80 * NS_PER_S);
    const struct bond_pair *pair = simulation.sides[0].bond->peers[1]->pairs;
    cr_assert(pair->generation >= 3 && pair->generation <= 5, "%u attempts", pair->generation);
    struct failover news;
    cr_assert_eq(count_failovers(&simulation, 0, 0, &news), 1);

    simulation_repair(&simulation, 0);
    simulation_run(&simulation, 70 * NS_PER_S);
    for (int rank = 0; rank < 2; rank++)
        cr_assert(count_failovers(&simulation, rank, 0, &news) == 2 &&
                  news.kind == FAILOVER_RESTORED);
    start_traffic(&simulation, 3);
    simulation_run(&simulation, PATIENCE);
    finish_traffic(&simulation, 0);
    cr_assert(simulation.sides[0].bytes_sent[0] > 0 && simulation.sides[1].bytes_sent[0] > 0);
    simulation_destroy(&simulation);
}

Test(bond, rails_share_the_bytes_by_their_speed_and_a_standby_takes_none)
{
    struct simulated_network simulation;
    lay_out(&simulation, 0, 3, 2);
    simulation.slot_bytes = 64 * KIB;
    for (int rail = 0; rail < 3; rail++)
        simulation.nic_pairs.mbps[rail] = rail == 1 ? 200 : 100;
    simulation_create(&simulation);
    start_traffic(&simulation, 1);
    simulation_run(&simulation, 10 * PATIENCE);
    const uint64_t *bytes = simulation.sides[0].bytes_sent;
    cr_assert_float_eq((double)bytes[1] / (double)bytes[0], 2, 0.5);
    cr_assert_eq(bytes[2], 0);
    simulation_destroy(&simulation);
}

Test(bond, an_idle_link_is_probed_seldom_and_its_dead_standby_is_found)
{
    struct simulated_network simulation;
    lay_out(&simulation, 0, 2, 1);
    simulation.nic_pairs.conns[0] = simulation.nic_pairs.conns[1] = 1;
    simulation_create(&simulation);
    bond_connect(simulation.sides[1].bond, 0, false);
    simulation_run(&simulation, PATIENCE);
    const uint64_t before = simulation.sides[0].frames_sent;
    simulation_run(&simulation, 40 * PATIENCE);
    cr_assert_leq(simulation.sides[0].frames_sent - before, 40);
    simulation_inject(&simulation, 1, 0, DROP);
    simulation_run(&simulation, 8 * PATIENCE);
    struct failover news;
    cr_assert(count_failovers(&simulation, 0, 1, &news) == 1 && news.kind == FAILOVER_LOST);
    simulation_destroy(&simulation);
}

static int count_dialled(const struct simulated_network *simulation)
{
    const struct bond_peer *peer = simulation->sides[0].bond->peers[1];
    int count = 0;
    for (int i = 0; i < peer->pair_count; i++)
        count += peer->pairs[i].state != PAIR_UNTRIED;
    return count;
}

Test(bond, a_standby_on_demand_is_connected_as_soon_as_either_end_loses_the_rail)
{
    for (uint64_t seed = 0; seed < 24; seed++) {
        struct simulated_network simulation;
        lay_out(&simulation, seed, 3, 1);
        simulation.nic_pairs.standby_on_demand = true;
        simulation_create(&simulation);
        start_traffic(&simulation, 1 + seed / 4 % 3);
        simulation_run(&simulation, PATIENCE);
        cr_assert_eq(count_dialled(&simulation), 1);

        /* Silence takes more than two periods to notice, and a port's event none. */
        const bool silent = seed / 2 % 2;
        simulation_inject(&simulation, 0, (int)(seed % 2), silent ? DROP : PORT_DOWN);
        simulation_run(&simulation, (silent ? 4 : 1) * PATIENCE);
        struct failover news;
        for (int rank = 0; rank < 2; rank++)
            cr_assert(count_failovers(&simulation, rank, 0, &news) == 1 &&
                          news.kind == FAILOVER_LOST,
                      "case %" PRIu64, seed);
        finish_traffic(&simulation, seed);
        simulation_destroy(&simulation);
    }
}

Test(bond, an_end_that_could_not_dial_without_its_own_nic_keeps_a_standby_connected)
{
    for (int end = 0; end < 2; end++) {
        struct simulated_network simulation;
        lay_out(&simulation, 0, 3, 1);
        simulation.nic_pairs.standby_on_demand = simulation.dials_by_own_nic[end] = true;
        simulation_create(&simulation);
        start_traffic(&simulation, 1);
        simulation_run(&simulation, PATIENCE);
        cr_assert_eq(count_dialled(&simulation), 2);
        cr_assert_eq(simulation.sides[1].bond->peers[0]->pairs[1].state, PAIR_UP);
        simulation_destroy(&simulation);
    }
}

Test(bond, a_rank_that_has_reached_other_rails_connects_fallbacks_only_if_it_must)
{
    for (int cut = 0; cut < 2; cut++) {
        struct simulated_network simulation;
        lay_out_crossing(&simulation);
        simulation.nic_pairs.standby_on_demand = simulation.sides[0].bond->has_crossed_rails = true;
        if (cut)
            simulation_inject(&simulation, 0, 0, DROP);
        simulation_run(&simulation, cut ? REPAIR_NS : PATIENCE);
        cr_assert(flow_from(&simulation, 0)->received > 0 &&
                  flow_from(&simulation, 1)->received > 0);
        cr_assert_eq(count_dialled(&simulation), cut ? 4 : 1);
        finish_traffic(&simulation, 0);
        simulation_destroy(&simulation);
    }
}
