/* The bond in a simulated world. The cargo checks order, content, and that nothing lands late. */
#include <inttypes.h>
#include <string.h>

#include "common/sizes.h"
#include "tests/transport/bootstrap/job_fixture.h"
#include "tests/transport/net/bond/simulated_network.h"

TestSuite(bond, .timeout = 120);

#define PATIENCE WORLD_PATIENCE_NS

/* Longer than the longest pause between attempts at a lost rail, and one attempt. */
#define REPAIR_NS (5 * NS_PER_S)

/* Both ends send by the first `senders` rails. */
static void lay_out(struct world *world, uint64_t seed, int rails, int senders)
{
    *world = (struct world){.dice = dice_for(seed), .route.count = rails, .slot_bytes = 4 * KIB};
    for (int i = 0; i < rails; i++) {
        const uint8_t nic = (uint8_t)i;
        world->route.paths[i] =
            (struct path){{nic, nic}, {i < senders, i < senders}, .expected = true};
        world->route.lanes[i] = (uint8_t)(1 + dice_below(&world->dice, 2));
    }
}

static struct flow *flow_from(struct world *world, int rank)
{
    return &world->sides[rank].cargo.flows[!rank];
}

/* With `ways` a bit for each rank that sends. */
static void start_traffic(struct world *world, uint64_t ways)
{
    for (int rank = 0; rank < 2; rank++)
        if (ways >> rank & 1)
            flow_from(world, rank)->to_send = UINT64_MAX;
}

static void start_world(struct world *world, uint64_t seed, int rails, int senders, uint64_t ways)
{
    lay_out(world, seed, rails, senders);
    world_create(world);
    start_traffic(world, ways);
}

static void check_healthy(struct world *world, uint64_t seed)
{
    muster_error error;
    for (int rank = 0; rank < 2; rank++)
        cr_assert(bond_status(world->sides[rank].bond, &error) == MUSTER_OK, "case %" PRIu64 ": %s",
                  seed, error.text);
}

static void finish_traffic(struct world *world, uint64_t seed)
{
    for (int rank = 0; rank < 2; rank++)
        flow_from(world, rank)->to_send = flow_from(world, !rank)->to_receive =
            flow_from(world, rank)->sent;
    const uint64_t deadline = world->now + 3 * REPAIR_NS;
    while (!cargo_is_done(&world->sides[0].cargo) || !cargo_is_done(&world->sides[1].cargo)) {
        world_run(world, PATIENCE / 4);
        check_healthy(world, seed);
        cr_assert(world->now < deadline, "case %" PRIu64 " is stuck", seed);
    }
}

/* Of one rank and rail. `last` gets the latest. */
static int count_news(struct world *world, int rank, int rail, struct failover *last)
{
    int count = 0;
    struct failover news;
    for (int i = 0; bond_failover(world->sides[rank].bond, i, &news); i++) {
        if (news.nic[1] == '0' + rail) {
            *last = news;
            count++;
        }
    }
    return count;
}

static void check_no_news(struct world *world, int rail, uint64_t seed)
{
    struct failover news = {0};
    for (int rank = 0; rank < 2; rank++)
        cr_assert(count_news(world, rank, rail, &news) == 0, "case %" PRIu64 " blames %s: %s", seed,
                  news.nic, news.cause);
}

static void cause_mayhem(struct world *world, int spared)
{
    struct dice *dice = &world->dice;
    const int rail = (int)dice_below(dice, (uint64_t)world->route.count);
    const int end = (int)dice_below(dice, 2);
    if (dice_one_in(dice, 10))
        world->sides[end].frozen_until = world->now + dice_below(dice, 5 * PATIENCE);
    else if (dice_one_in(dice, 2))
        world_mend(world, rail);
    else if (rail != spared)
        world_harm(world, rail, end, (enum fault)dice_below(dice, FAULTS));
    /* Often within the exchange that the last fault began. */
    world_run(world, dice_below(dice, dice_one_in(dice, 2) ? 2 * WORLD_LATENCY_NS : 2 * PATIENCE));
}

Test(bond, faults_of_every_kind_at_any_moment_lose_and_double_nothing)
{
    int losses = 0;
    for (uint64_t seed = 0; seed < 150; seed++) {
        struct world world;
        const int rails = 2 + (int)(seed % 3);
        lay_out(&world, seed, rails, 1 + (int)(seed / 3 % (uint64_t)rails));
        if (seed % 16 == 0)
            world.slot_bytes = 40 * KIB;
        if (seed % 5 == 0) {
            world.route.paths[0].sends[1] = false;
            world.route.paths[1].sends[1] = true;
        }
        world_create(&world);
        start_traffic(&world, 1 + dice_below(&world.dice, 3));
        const int spared = (int)dice_below(&world.dice, (uint64_t)rails);
        for (int i = 0; i < 40; i++)
            cause_mayhem(&world, spared);
        finish_traffic(&world, seed);
        check_no_news(&world, spared, seed);
        struct failover news;
        for (int i = 0; bond_failover(world.sides[0].bond, i, &news); i++)
            losses += news.kind == FAILOVER_LOST;
        world_destroy(&world);
    }
    cr_assert_gt(losses, 150);
}

static void check_switch(struct world *world, int rail, enum fault fault, uint64_t seed)
{
    const uint64_t cut_at = world->now;
    world_harm(world, rail, (int)dice_below(&world->dice, 2), fault);
    world_run(world, 4 * PATIENCE);
    const bool silent = fault == DROP || fault == DROP_OUTGOING;
    for (int rank = 0; rank < 2; rank++) {
        struct failover news = {0};
        cr_assert(count_news(world, rank, rail, &news) > 0 && news.kind == FAILOVER_LOST,
                  "case %" PRIu64, seed);
        const uint64_t took = news.at_ns + news.switch_ns - cut_at;
        cr_assert(took <= (silent ? 3 * PATIENCE : 4 * WORLD_LATENCY_NS),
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
        struct world world;
        start_world(&world, seed, 4, 1 + (int)(seed % 4), 1 + seed / 4 % 3);
        world_run(&world, PATIENCE);
        for (int rail = 0; rail < 3; rail++)
            check_switch(&world, rail, (enum fault)dice_below(&world.dice, RESET), seed);
        finish_traffic(&world, seed);

        world_mend(&world, 0);
        world_run(&world, REPAIR_NS);
        struct failover news;
        for (int rank = 0; rank < 2; rank++)
            cr_assert(count_news(&world, rank, 0, &news) == 2 && news.kind == FAILOVER_RESTORED);
        start_traffic(&world, 3);
        check_switch(&world, 3, PORT_DOWN, seed);
        finish_traffic(&world, seed);
        world_destroy(&world);
    }
}

Test(bond, a_drop_in_a_lull_of_the_traffic_is_found_as_soon)
{
    for (uint64_t seed = 0; seed < 8; seed++) {
        struct world world;
        start_world(&world, seed, 2, 1, 1);
        world_run(&world, PATIENCE);
        finish_traffic(&world, seed);
        world_run(&world, PATIENCE);
        check_switch(&world, 0, seed % 2 ? DROP : DROP_OUTGOING, seed);
        world_destroy(&world);
    }
}

Test(bond, a_short_outage_or_a_frozen_peer_is_no_failure)
{
    for (uint64_t seed = 0; seed < 24; seed++) {
        struct world world;
        start_world(&world, seed, 2, 1 + (int)(seed % 2), 3);
        world_run(&world, PATIENCE);
        world_harm(&world, 0, 0, DROP);
        world_run(&world, 2 * PATIENCE);
        world_mend(&world, 0);
        world_run(&world, PATIENCE);
        world.sides[seed / 2 % 2].frozen_until = world.now + 20 * PATIENCE;
        world_run(&world, 24 * PATIENCE);
        finish_traffic(&world, seed);
        check_no_news(&world, 0, seed);
        check_no_news(&world, 1, seed);
        world_destroy(&world);
    }
}

static void check_failed_with(struct world *world, int rank, const char *text)
{
    muster_error error = {""};
    cr_assert_eq(bond_status(world->sides[rank].bond, &error), MUSTER_DEVICE, "rank %d", rank);
    cr_assert(strstr(error.text, text), "%s", error.text);
}

Test(bond, with_no_rail_left_both_ends_name_the_link_and_each_cause)
{
    struct world world;
    start_world(&world, 0, 2, 1, 3);
    world_run(&world, PATIENCE);
    world_harm(&world, 0, 0, PORT_DOWN);
    world_run(&world, PATIENCE);
    world_harm(&world, 1, 0, DROP);
    world_run(&world, 2 * PATIENCE + WORLD_OUTAGE_NS);
    check_healthy(&world, 0);
    world_run(&world, 4 * PATIENCE + NS_PER_S);
    check_failed_with(&world, 0,
                      "rank 0 and rank 1 has no rail left: a0-b0: port down; a1-b1: no answer");
    world_run(&world, 3 * CONNECT_NS);
    check_failed_with(&world, 1, "no rail left: b0-a0: port down at the peer; b1-a1: no answer");
    world_destroy(&world);
}

Test(bond, a_link_survives_the_loss_of_all_its_rails_if_one_returns_in_time)
{
    for (uint64_t seed = 0; seed < 48; seed++) {
        struct world world;
        const int rails = 1 + (int)(seed % 3);
        start_world(&world, seed, rails, rails, 1 + seed / 3 % 3);
        struct dice *dice = &world.dice;
        for (int outage = 0; outage < 3; outage++) {
            world_run(&world, 4 * PATIENCE + dice_below(dice, PATIENCE));
            for (int rail = 0; rail < rails; rail++)
                world_harm(&world, rail, (int)dice_below(dice, 2),
                           (enum fault)dice_below(dice, RESET));
            world_run(&world, 4 * PATIENCE + dice_below(dice, 2 * PATIENCE));
            const int mended = (int)dice_below(dice, (uint64_t)rails);
            world_mend(&world, mended);
            world_run(&world, 4 * PATIENCE);
            struct failover news = {0};
            for (int rank = 0; rank < 2; rank++)
                cr_assert(count_news(&world, rank, mended, &news) >= 2 &&
                              news.kind == FAILOVER_RESTORED,
                          "case %" PRIu64, seed);
        }
        finish_traffic(&world, seed);
        world_destroy(&world);
    }
}

/* Longer than a rail may keep its data before it is given up. */
#define STUCK_NS (4 * NS_PER_S)

Test(bond, a_rail_that_passes_only_small_packets_is_named_once_and_returns_only_when_mended)
{
    for (uint64_t seed = 0; seed < 12; seed++) {
        struct world world;
        start_world(&world, seed, 2, 2, 3);
        const bool from_the_start = seed % 2;
        world_run(&world, from_the_start ? 0 : PATIENCE);
        world_harm(&world, 0, (int)(seed / 2 % 2), (enum fault)(DROP_LARGE + seed / 4));
        struct failover news = {0};
        while (from_the_start && !flow_from(&world, 0)->received && !flow_from(&world, 1)->received)
            world_run(&world, 1);
        world_run(&world, from_the_start ? 0 : STUCK_NS);
        cr_assert_eq(count_news(&world, 0, 0, &news), 1, "case %" PRIu64, seed);
        cr_assert(news.degrades);
        cr_assert_eq(news.kind, from_the_start ? FAILOVER_UNREACHABLE : FAILOVER_LOST);
        finish_traffic(&world, seed);
        world_run(&world, 3 * STUCK_NS);
        cr_assert_eq(count_news(&world, 0, 0, &news), 1, "case %" PRIu64, seed);
        cr_assert(!from_the_start || !world.sides[0].bytes_sent[0]);

        world_mend(&world, 0);
        world_run(&world, REPAIR_NS);
        cr_assert(count_news(&world, 0, 0, &news) == 2 && news.kind == FAILOVER_RESTORED);
        check_no_news(&world, 1, seed);
        world_destroy(&world);
    }
}

Test(bond, a_peer_that_freezes_while_its_rails_connect_costs_none)
{
    for (uint64_t seed = 0; seed < 12; seed++) {
        struct world world;
        start_world(&world, seed, 2, 2, 3);
        world_run(&world, seed / 2 * WORLD_LATENCY_NS);
        world.sides[seed % 2].frozen_until = world.now + 2 * STUCK_NS;
        world_run(&world, 2 * STUCK_NS + PATIENCE);
        finish_traffic(&world, seed);
        check_no_news(&world, 0, seed);
        check_no_news(&world, 1, seed);
        world_destroy(&world);
    }
}

static void flap(struct world *world, int times)
{
    for (int i = 0; i < times; i++) {
        world_harm(world, 0, i % 2, PORT_DOWN);
        world_run(world, PATIENCE);
        world_mend(world, 0);
        world_run(world, 4 * PATIENCE);
    }
}

Test(bond, a_flapping_rail_stays_out_for_a_minute_unless_it_is_the_last)
{
    for (int is_last = 0; is_last < 2; is_last++) {
        struct world world;
        lay_out(&world, 0, 2, 2);
        world_create(&world);
        bond_connect(world.sides[0].bond, 1);
        world_run(&world, PATIENCE);
        flap(&world, 10);
        struct failover news = {0};
        cr_assert_eq(count_news(&world, 0, 0, &news), 7);
        cr_assert_str_eq(news.cause,
                         "port down at the peer; it keeps failing, and stays out for 60 s");
        if (is_last)
            world_harm(&world, 1, 0, PORT_DOWN);
        world_run(&world, is_last ? 4 * PATIENCE : 60 * NS_PER_S);
        cr_assert(count_news(&world, 0, 0, &news) == 8 && news.kind == FAILOVER_RESTORED);
        check_healthy(&world, 0);
        world_destroy(&world);
    }
}

Test(bond, without_bonding_the_first_loss_is_fatal)
{
    struct world world;
    lay_out(&world, 0, 2, 2);
    world.no_bonding = true;
    world_create(&world);
    start_traffic(&world, 3);
    world_run(&world, PATIENCE);
    world_harm(&world, 1, 1, PORT_DOWN);
    world_run(&world, NS_PER_S);
    check_failed_with(&world, 0, "NCCL_NET_PLUGIN=none forbids failover: a1-b1: port down at the");
    check_failed_with(&world, 1, "NCCL_NET_PLUGIN=none forbids failover: b1-a1: port down");
    world_destroy(&world);
}

Test(bond, lanes_that_end_after_a_goodbye_are_no_failure_in_any_order)
{
    for (uint64_t seed = 0; seed < 64; seed++) {
        struct world world;
        lay_out(&world, seed, 1, 1);
        world.route.lanes[0] = 2;
        world_create(&world);
        start_traffic(&world, 3);
        world_run(&world, PATIENCE);
        finish_traffic(&world, seed);
        const int leaver = (int)(seed % 2);
        world.sides[!leaver].frozen_until = world.now + PATIENCE;
        bond_leave(world.sides[leaver].bond, true);
        world_run(&world, PATIENCE / 2);
        world_harm(&world, 0, leaver, RESET);
        world_run(&world, PATIENCE / 4);
        world_harm(&world, 0, !leaver, RESET);
        world_run(&world, 2 * NS_PER_S);
        check_healthy(&world, seed);
        check_no_news(&world, 0, seed);
        world_destroy(&world);
    }
}

Test(bond, a_rail_that_never_connects_is_reported_once_and_replaced)
{
    struct world world;
    lay_out(&world, 0, 3, 1);
    world_create(&world);
    world_harm(&world, 0, 0, DROP);
    start_traffic(&world, 1);
    struct failover news;
    while (flow_from(&world, 1)->received == 0)
        world_run(&world, 1);
    cr_assert_eq(count_news(&world, 0, 0, &news), 1, "a short run would hide it");
    world_run(&world, REPAIR_NS);
    finish_traffic(&world, 0);
    cr_assert_eq(count_news(&world, 0, 0, &news), 1);
    cr_assert(news.kind == FAILOVER_UNREACHABLE && news.degrades);
    cr_assert_gt(world.sides[0].bytes_sent[1], 0);
    world_destroy(&world);
}

static void lay_out_crossing(struct world *world)
{
    lay_out(world, 0, 4, 1);
    world->route.paths[0].tentative = true;
    world->route.paths[0].expected = false;
    world->route.paths[1].stands_in[1] = world->route.paths[2].stands_in[0] = true;
    world_create(world);
    start_traffic(world, 3);
}

Test(bond, each_end_sends_by_its_own_stand_in_without_waiting_for_a_tentative_rail)
{
    struct world world;
    lay_out_crossing(&world);
    world_harm(&world, 0, 0, DROP);
    world_run(&world, PATIENCE);
    cr_assert(flow_from(&world, 0)->received > 0 && flow_from(&world, 1)->received > 0);
    world_run(&world, REPAIR_NS);
    finish_traffic(&world, 0);
    struct failover news;
    cr_assert(count_news(&world, 0, 0, &news) == 1 && !news.degrades);
    cr_assert(!world.sides[0].bytes_sent[1] && !world.sides[1].bytes_sent[2]);
    world_destroy(&world);
}

Test(bond, a_tentative_rail_that_works_takes_all_traffic_and_its_loss_degrades)
{
    struct world world;
    lay_out_crossing(&world);
    world_run(&world, PATIENCE);
    const uint64_t before = world.sides[0].bytes_sent[2];
    world_run(&world, PATIENCE);
    cr_assert(world.sides[0].bytes_sent[0] > 0 && world.sides[0].bytes_sent[2] == before);
    world_harm(&world, 0, 0, PORT_DOWN);
    world_run(&world, PATIENCE);
    finish_traffic(&world, 0);
    struct failover news;
    cr_assert(count_news(&world, 0, 0, &news) == 1 && news.degrades);
    world_destroy(&world);
}

Test(bond, rails_share_the_bytes_by_their_speed_and_a_standby_takes_none)
{
    struct world world;
    lay_out(&world, 0, 3, 2);
    world.slot_bytes = 64 * KIB;
    for (int rail = 0; rail < 3; rail++)
        world.route.mbps[rail] = rail == 1 ? 200 : 100;
    world_create(&world);
    start_traffic(&world, 1);
    world_run(&world, 10 * PATIENCE);
    const uint64_t *bytes = world.sides[0].bytes_sent;
    cr_assert_float_eq((double)bytes[1] / (double)bytes[0], 2, 0.5);
    cr_assert_eq(bytes[2], 0);
    world_destroy(&world);
}

Test(bond, an_idle_link_is_probed_seldom_and_its_dead_standby_is_found)
{
    struct world world;
    lay_out(&world, 0, 2, 1);
    world.route.lanes[0] = world.route.lanes[1] = 1;
    world_create(&world);
    bond_connect(world.sides[1].bond, 0);
    world_run(&world, PATIENCE);
    const uint64_t before = world.sides[0].frames_sent;
    world_run(&world, 40 * PATIENCE);
    cr_assert_leq(world.sides[0].frames_sent - before, 40);
    world_harm(&world, 1, 0, DROP);
    world_run(&world, 8 * PATIENCE);
    struct failover news;
    cr_assert(count_news(&world, 0, 1, &news) == 1 && news.kind == FAILOVER_LOST);
    world_destroy(&world);
}
