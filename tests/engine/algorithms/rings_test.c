/* The checker proves the rails' rings and the two-phase alltoall, and counts what each rail
 * carries. */
#include <criterion/criterion.h>
#include <math.h>
#include <stdio.h>

#include "engine/algorithms/plan_store.h"
#include "engine/algorithms/rings.h"
#include "tests/engine/plan/plan_fixture.h"

TestSuite(rails, .timeout = 120);
TestSuite(slow_rails, .timeout = 600);

static const char *const jobs[] = {
    "2x2", "3x2",  "4x2",     "5x2",     "3x3",         "2x8",         "3x8",
    "4x4", "~5x3", "1x2,1x1", "1x8,1x7", "1x1,1x2,1x1", "1x2,1x5,1x3", "~1x3,1x7,3x2,1x4"};

/* In units of the whole buffer, by rank. */
struct rail_loads {
    double sent[PLAN_MAX_RANKS], received[PLAN_MAX_RANKS]; /* across the network */
    double inside[PLAN_MAX_RANKS];                         /* sent in its island */
    bool crosses_rails;
};

/* Proves the plans, and adds their bytes for a `share` of the buffer. */
static void prove_and_count(struct rail_loads *loads, const struct algorithm *algorithm,
                            const struct layout *layout, int root, double share)
{
    const int ranks = layout->ranks;
    struct plan_fixture fixture = plan_fixture_across(algorithm, layout, root);
    uint64_t *link_bytes = calloc((size_t)ranks * ranks, sizeof *link_bytes);
    struct checker_traffic traffic;
    muster_error error = {"out of memory"};
    if (!link_bytes || checker_prove(&fixture.collective, &error) != MUSTER_OK ||
        checker_measure(&fixture.collective, 1, &traffic, link_bytes, &error) != MUSTER_OK)
        cr_assert_fail("%s on %d ranks in %d islands, root %d: %s",
                       operation_names[algorithm->operation], ranks, layout->islands, root,
                       error.text);
    for (int link = 0; link < ranks * ranks; link++) {
        const int from = link / ranks, to = link % ranks;
        const double part = share * (double)link_bytes[link] / fixture.plans[0].chunks;
        if (layout_same_island(layout, from, to)) {
            loads->inside[from] += part;
            continue;
        }
        loads->sent[from] += part;
        loads->received[to] += part;
        loads->crosses_rails |=
            part > 0 && layout->local_rank_of[from] != layout->local_rank_of[to];
    }
    free(link_bytes);
    plan_fixture_free(&fixture);
}

static struct rail_loads load_of_rings(const struct algorithm *algorithm,
                                       const struct layout *layout, int root)
{
    struct rail_loads loads = {0};
    for (int index = 0; index < rail_count(layout); index++) {
        struct layout ring;
        rings_make_for_rail(&ring, layout, index);
        prove_and_count(&loads, algorithm, &ring, root, 1.0 / rail_count(layout));
    }
    return loads;
}

static bool is_near(double a, double b)
{
    return fabs(a - b) < 1e-9;
}

/* A chain leaves out the hop into its root, so some hosts send or receive less. */
static void expect_even_rings(const struct algorithm *algorithm, const struct layout *layout,
                              const char *job)
{
    const int ranks = layout->ranks, rails = rail_count(layout);
    const bool rooted = collective_has_root(algorithm->operation);
    const double laps = algorithm->operation == OPERATION_ALL_REDUCE ? 2 : 1;
    const double each = (rooted ? 1 : laps * (ranks - 1) / ranks) / rails;
    const struct algo_cost cost = algorithm->cost(layout);
    cr_expect(is_near(cost.net_traffic, each) && cost.variants == rails, "%s", job);
    for (int root = 0; root < (rooted ? ranks : 1); root++) {
        const struct rail_loads loads = load_of_rings(algorithm, layout, root);
        double inside = 0;
        cr_assert_not(loads.crosses_rails, "%s", job);
        for (int rank = 0; rank < ranks; rank++) {
            const double wanted = layout->local_rank_of[rank] < rails ? each : 0;
            inside = fmax(inside, loads.inside[rank]);
            if (rooted
                    ? fmax(loads.sent[rank], loads.received[rank]) > wanted + 1e-9
                    : !is_near(loads.sent[rank], wanted) || !is_near(loads.received[rank], wanted))
                cr_assert_fail("%s on %s: rank %d sends %g and receives %g, not %g",
                               operation_names[algorithm->operation], job, rank, loads.sent[rank],
                               loads.received[rank], wanted);
        }
        cr_assert(rooted || is_near(inside, cost.traffic), "%s: %g inside a host, not %g", job,
                  inside, cost.traffic);
    }
}

/* Each island has its own order of good links. */
static void shuffle_islands(struct layout *layout, struct rng *rng)
{
    for (int island = 0; island < layout->islands; island++) {
        uint8_t order[ISLAND_MAX_RANKS] = {0};
        for (int i = 0; i < layout_island_size(layout, island); i++) {
            const int other = (int)rng_below(rng, i + 1);
            order[i] = order[other];
            order[other] = i;
        }
        layout_set_ring(layout, island, order);
    }
}

Test(rails, rings_are_proved_keep_to_the_rails_and_load_them_equally)
{
    struct rng rng = rng_create(0);
    for (size_t k = 0; k < 2 * COUNT_OF(jobs); k++) {
        struct layout layout = islands_of(jobs[k / 2]);
        if (k % 2)
            shuffle_islands(&layout, &rng);
        for (int i = 0; i < ALGORITHM_COUNT; i++)
            if (algorithms[i]->family == ALGORITHM_RAIL_RINGS)
                expect_even_rings(algorithms[i], &layout, jobs[k / 2]);
    }
}

/* The hops in islands that are not between neighbours in the island's own ring. */
static int count_far_hops(const struct layout *ring, const struct layout *layout)
{
    int count = 0;
    for (int rank = 0; rank < layout->ranks; rank++) {
        const int target = ring_target(ring, rank);
        const int apart = abs(layout->ring_index_of[rank] - layout->ring_index_of[target]);
        count += layout_same_island(layout, rank, target) && apart != 1 &&
                 apart != layout_local_ranks(layout, rank) - 1;
    }
    return count;
}

Test(rails, rings_follow_the_good_links_of_a_host)
{
    static const uint8_t order[] = {0, 1, 4, 5, 2, 3, 6, 7};
    for (int hosts = 2; hosts <= 5; hosts++) {
        char job[32];
        snprintf(job, sizeof job, "%dx8", hosts);
        struct layout layout = islands_of(job), ring;
        for (int island = 0; island < hosts; island++)
            layout_set_ring(&layout, island, order);
        for (int index = 0; index < 8; index++) {
            rings_make_for_rail(&ring, &layout, index);
            cr_expect_eq(count_far_hops(&ring, &layout), hosts % 2, "ring %d of %s", index, job);
        }
    }
}

Test(rails, without_pxn_a_ring_crosses_rails_only_where_it_would_be_forwarded)
{
    static const char *const cases[] = {"3x3", "4x2", "3x2", "1x3,1x1"};
    for (size_t k = 0; k < COUNT_OF(cases); k++) {
        struct layout layout = islands_of(cases[k]);
        layout.pxn_disabled = true;
        cr_expect_eq(load_of_rings(&all_reduce_rail_rings, &layout, 0).crosses_rails, k >= 2);
        cr_expect_not(alltoall_two_phase.applies(&layout));
    }
}

Test(rails, every_ring_gets_equally_many_channels_and_few_channels_spread_out)
{
    int channels[8] = {0};
    for (uint32_t channel = 0; channel < 32; channel++)
        channels[plan_variant_of_channel(8, channel, 32)]++;
    for (int ring = 0; ring < 8; ring++)
        cr_expect_eq(channels[ring], 4);
    for (uint32_t channel = 0; channel < 4; channel++)
        cr_expect_eq(plan_variant_of_channel(8, channel, 4), 2 * channel);
}

/* One channel of a CPU takes the rings in turn, and a GPU's next operation may take any ring. */
Test(rails, rings_may_follow_each_other_on_the_same_links)
{
    struct rng rng = rng_create(1);
    for (size_t k = 0; k < COUNT_OF(jobs); k++) {
        const struct layout layout = islands_of(jobs[k]);
        struct plan_fixture fixtures[24];
        struct checker_operation operations[COUNT_OF(fixtures)];
        for (size_t i = 0; i < COUNT_OF(fixtures);) {
            const struct algorithm *algorithm = algorithms[rng_below(&rng, ALGORITHM_COUNT)];
            if (algorithm->family != ALGORITHM_RAIL_RINGS)
                continue;
            struct layout ring;
            rings_make_for_rail(&ring, &layout, (int)rng_below(&rng, rail_count(&layout)));
            fixtures[i] = plan_fixture_across(algorithm, &ring, (int)rng_below(&rng, layout.ranks));
            operations[i] = (struct checker_operation){
                &fixtures[i].collective, rng_below(&rng, BASIC_PROTOCOLS), 1 + rng_below(&rng, 6)};
            i++;
        }
        muster_error error;
        cr_expect_eq(checker_prove_sequence(operations, COUNT_OF(operations), &error), MUSTER_OK,
                     "seed %lu, %s: %s", rng_seed(), jobs[k], error.text);
        for (size_t i = 0; i < COUNT_OF(fixtures); i++)
            plan_fixture_free(&fixtures[i]);
    }
}

/* The checker's alltoall is in place. */
static void expect_two_phases(const char *job)
{
    const struct layout layout = islands_of(job);
    const struct algo_cost cost = alltoall_two_phase.cost(&layout);
    struct rail_loads loads = {0};
    prove_and_count(&loads, &alltoall_two_phase, &layout, 0, 1);
    cr_expect_not(loads.crosses_rails, "%s", job);
    for (int rank = 0; rank < layout.ranks; rank++)
        cr_assert(is_near(loads.sent[rank], 1 - 1.0 / layout.islands) &&
                      is_near(loads.received[rank], cost.net_traffic) &&
                      is_near(loads.inside[rank], cost.traffic),
                  "%s: rank %d", job, rank);
}

Test(rails, the_two_phase_alltoall_is_proved_and_puts_nothing_across_rails)
{
    for (int hosts = 2; hosts <= 11; hosts++) {
        for (int size = 2; size <= 9; size++) {
            char job[32];
            snprintf(job, sizeof job, "%s%dx%d", size % 2 ? "~" : "", hosts, size);
            expect_two_phases(job);
        }
    }
    expect_two_phases("2x72");
}

Test(slow_rails, the_two_phase_alltoall_is_proved_for_1024_ranks)
{
    expect_two_phases("128x8");
    expect_two_phases("32x32");
}

Test(rails, the_plans_of_the_largest_jobs_can_be_built_and_need_no_more_large_links)
{
    static const char *const large[] = {"128x8", "127x8", "14x72", "511x2", "1x128,896x1"};
    for (size_t k = 0; k < COUNT_OF(large); k++) {
        const struct layout layout = islands_of(large[k]);
        struct plan_store store = {0};
        const struct plan *plans[ALGORITHM_COUNT];
        muster_error error;
        memset(store.wanted, true, sizeof store.wanted);
        cr_assert_eq(plan_store_build(&store, &layout, 0, plans, &error), MUSTER_OK, "%s: %s",
                     large[k], error.text);
        int across = 0;
        for (int peer = 0; peer < layout.ranks; peer++)
            across += store.peers[peer] && !layout_same_island(&layout, 0, peer);
        cr_expect(across <= MAX_NET_PEERS && store.bytes < 48 * MIB, "%s: %d peers, %zu bytes",
                  large[k], across, store.bytes);
        plan_store_free(&store, &device_host);
    }
}
