/* The checker proves every algorithm, and measures the cost that it states to the cost model. */
#include <criterion/criterion.h>
#include <math.h>

#include "engine/algorithms/nvls.h"
#include "tests/engine/plan/plan_fixture.h"
#include "tests/support/rng.h"

TestSuite(algorithms, .timeout = 120);
TestSuite(slow_algorithms, .timeout = 600);

enum { CHUNK_BYTES = 1000 };

#define WHICH "algorithm %d (%s), %d ranks"
#define OF(index, ranks) index, operation_names[algorithms[index]->operation], ranks

/*
 * Without a root or a tree, equal bytes go between all pairs, or only from each rank to the next.
 */
static bool links_are_even(const uint64_t *link_bytes, int ranks,
                           const struct checker_traffic *traffic)
{
    bool even = true;
    for (int from = 0; from < ranks; from++) {
        for (int to = 0; to < ranks; to++) {
            const bool used = to != from && (traffic->peers > 1 || to == (from + 1) % ranks);
            even &= link_bytes[from * ranks + to] == (used ? traffic->max_on_link : 0);
        }
    }
    return even;
}

/* Over all links, in units of the whole buffer. */
static double least_traffic(enum operation operation, int ranks)
{
    if (operation == OPERATION_GATHER || operation == OPERATION_SCATTER)
        return (ranks - 1.0) / ranks;
    return (operation == OPERATION_ALL_REDUCE ? 2.0 : 1.0) * (ranks - 1);
}

/* One-shot sends everything to every rank. Zero-copy reduce sends the root's shard out and back. */
static bool moves_fewest_bytes(const struct algorithm *algorithm, int ranks)
{
    return !(algorithm == &all_reduce_one_shot && ranks > 2) &&
           !(algorithm == &reduce_zero_copy && ranks > 1);
}

static void expect_stated_cost(int index, const struct plan_fixture *fixture)
{
    const struct algorithm *algorithm = algorithms[index];
    const int ranks = fixture->collective.ranks;
    uint64_t *link_bytes = calloc((size_t)ranks * ranks, sizeof *link_bytes);
    struct checker_traffic traffic;
    muster_error error;
    cr_assert_not_null(link_bytes);
    cr_assert_eq(checker_measure(&fixture->collective, CHUNK_BYTES, &traffic, link_bytes, &error),
                 MUSTER_OK, "%s", error.text);
    const bool even = collective_has_root(algorithm->operation) ||
                      algorithm->family == ALGORITHM_TREE ||
                      links_are_even(link_bytes, ranks, &traffic);
    free(link_bytes);

    const double whole = fixture->plans[0].chunks * CHUNK_BYTES;
    const bool switched = algorithm_uses_nvls(algorithm); /* the bound is for links between ranks */
    if (!even ||
        fabs((double)traffic.min_total / whole - least_traffic(algorithm->operation, ranks)) >
            1e-9 ||
        (!switched &&
         (traffic.total < traffic.min_total ||
          (traffic.total == traffic.min_total) != moves_fewest_bytes(algorithm, ranks))))
        cr_assert_fail(WHICH ": %lu bytes%s, at least %lu", OF(index, ranks), traffic.total,
                       even ? "" : " unevenly", traffic.min_total);

    /* A single rank has no links, and its stated hops stand for the call itself. */
    const struct layout layout = one_island(ranks);
    const struct algo_cost cost = algorithm->cost(&layout);
    const double busiest = (double)traffic.max_at_rank / whole;
    if (fabs(busiest - cost.traffic) > 1e-9 ||
        fabs(plan_fixture_passes(fixture) - cost.passes) > 1e-9 ||
        cost.chunks != fixture->plans[0].chunks ||
        (ranks > 1 && (traffic.hops != cost.hops || traffic.peers != cost.peers)))
        cr_assert_fail(WHICH ": traffic %g, %g passes, %d hops and %d peers, not %g, %g, %d and %d",
                       OF(index, ranks), busiest, plan_fixture_passes(fixture), traffic.hops,
                       traffic.peers, cost.traffic, cost.passes, cost.hops, cost.peers);
}

static bool applies(int index, int ranks)
{
    const struct layout layout = one_island(ranks);
    return algorithms[index]->applies(&layout);
}

static void prove(int index, int ranks, int root)
{
    struct plan_fixture fixture = plan_fixture_algorithm(algorithms[index], ranks, root);
    muster_error error;
    if (checker_prove(&fixture.collective, &error) != MUSTER_OK)
        cr_assert_fail(WHICH ", root %d: %s", OF(index, ranks), root, error.text);

    /* Measuring proves it again, this time out of place. */
    fixture.collective.in_place = false;
    expect_stated_cost(index, &fixture);
    plan_fixture_free(&fixture);
}

static void prove_for_every_root(int first_ranks, int last_ranks)
{
    for (int i = 0; i < ALGORITHM_COUNT; i++)
        for (int ranks = first_ranks; ranks <= last_ranks && applies(i, ranks); ranks++)
            for (int root = 0; root < (collective_has_root(algorithms[i]->operation) ? ranks : 1);
                 root++)
                prove(i, ranks, root);
}

Test(algorithms, all_are_proved_for_1_to_20_ranks_and_every_root)
{
    prove_for_every_root(1, 20);
}

Test(slow_algorithms, all_are_proved_for_21_to_64_ranks_and_every_root)
{
    prove_for_every_root(21, 64);
}

Test(slow_algorithms, all_are_proved_for_1024_ranks_or_the_most_that_they_take)
{
    enum { RANKS = 1024 };
    for (int i = 0; i < ALGORITHM_COUNT; i++) {
        const int ranks = applies(i, RANKS) ? RANKS : ISLAND_MAX_RANKS;
        if (applies(i, ranks))
            prove(i, ranks, collective_has_root(algorithms[i]->operation) ? 77 : 0);
    }
}

static struct scratch_shape tested_shape;

static void describe_start_up_test(struct plan_builder *plan)
{
    nvls_island_all_reduce(plan, tested_shape);
}

static struct algo_cost start_up_test_cost(const struct layout *layout)
{
    (void)layout;
    return (struct algo_cost){.chunks = tested_shape.sets * tested_shape.width};
}

/* In a job of several islands, the shape is that of the whole job. */
Test(algorithms, the_start_up_test_of_nvls_is_proved_and_uses_every_slot)
{
    static const char *const jobs[] = {"1x2", "1x8", "1x128", "2x8", "1x5,1x3", "2x64", "2x128"};
    const struct algorithm test = {
        .applies = on_one_island, .describe = describe_start_up_test, .cost = start_up_test_cost};
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        const struct layout layout = islands_of(jobs[i]);
        tested_shape = nvls_scratch_shape(&layout);
        struct plan_fixture fixture = plan_fixture_algorithm(&test, layout.max_island_size, 0);
        muster_error error;
        cr_expect_eq(checker_prove(&fixture.collective, &error), MUSTER_OK, "%s", error.text);
        cr_expect_eq(fixture.plans[0].scratch_slots, tested_shape.sets * tested_shape.width);
        plan_fixture_free(&fixture);
    }
}

Test(algorithms, every_collective_has_one_of_one_hop_and_one_that_moves_the_fewest_bytes)
{
    const struct layout eight = one_island(8);
    for (int operation = 0; operation < COLLECTIVE_COUNT; operation++) {
        bool has_one_hop = false;
        bool has_fewest_bytes = false;
        for (int i = 0; i < ALGORITHM_COUNT; i++) {
            const bool staged = (int)algorithms[i]->operation == operation &&
                                !algorithms[i]->zero_copy && applies(i, 8);
            has_one_hop |= staged && algorithms[i]->cost(&eight).hops == 1;
            has_fewest_bytes |= staged && moves_fewest_bytes(algorithms[i], 8) &&
                                algorithms[i]->cost(&eight).traffic < 2;
        }
        cr_expect(has_one_hop && has_fewest_bytes, "%s", operation_names[operation]);
    }
}

Test(algorithms, all_but_rings_refuse_too_large_an_island)
{
    for (int i = 0; i < ALGORITHM_COUNT; i++) {
        struct plan plan;
        const struct layout layout = one_island(ISLAND_MAX_RANKS + 1);
        if (algorithms[i]->family == ALGORITHM_RING)
            continue;
        cr_expect_eq(algorithm_plan(algorithms[i], &layout, 0, 0, &plan, NULL), MUSTER_UNSUPPORTED);
    }
}

Test(algorithms, random_sequences_of_them_are_proved)
{
    struct rng rng = rng_create(0);
    for (int ranks = 1; ranks <= 17; ranks++) {
        const struct layout layout = one_island(ranks);
        plan_fixture_prove_sequence(&layout, 400, &rng);
    }
}
