/* The checker proves the algorithms across islands, and measures what they send where. */
#include <criterion/criterion.h>
#include <math.h>
#include <stdio.h>

#include "common/clock.h"
#include "engine/algorithms/plan_store.h"
#include "engine/algorithms/rail_trees.h"
#include "tests/engine/plan/plan_fixture.h"
#include "tests/support/check.h"

TestSuite(islands, .timeout = 120);
TestSuite(slow_islands, .timeout = 600);

static const char *const small_jobs[] = {
    "2x1",     "3x1",         "4x1", "7x1",      "2x2",          "1x2,1x1",
    "1x1,1x3", "1x1,1x2,1x1", "3x2", "2x8",      "~2x8",         "~5x3",
    "4x4",     "3x8,1x7",     "2x9", "1x2,1x17", "~1x5,1x1,2x3", "~1x3,1x7,3x2,1x4"};

#define WHICH "algorithm %d (%s) on %s"
#define OF(index, job) index, operation_names[algorithms[index]->operation], job

static int root_count(int index, const struct layout *layout)
{
    return collective_has_root(algorithms[index]->operation) ? layout->ranks : 1;
}

static bool is_for_networks(const struct algorithm *algorithm)
{
    return algorithm->family >= ALGORITHM_RING && algorithm->family != ALGORITHM_NVLS &&
           algorithm != &all_reduce_island_trees;
}

/* The algorithms that need several rails, or equal islands. */
static bool may_not_apply(const struct algorithm *algorithm, const struct layout *layout)
{
    if (algorithm->family == ALGORITHM_RAIL_RINGS)
        return layout->max_island_size == 1;
    if (algorithm == &alltoall_two_phase)
        return layout->min_island_size == 1 || layout->min_island_size < layout->max_island_size;
    if (algorithm->zero_copy && layout->max_island_size == 1)
        return true;
    return layout->min_island_size == 1 &&
           (algorithm->family == ALGORITHM_NVLS_TREE || algorithm == &all_reduce_tree ||
            algorithm == &broadcast_rail_trees || algorithm == &reduce_rail_trees);
}

/* Takes every root whose distance from the last rank is a multiple of `stride`. */
static void prove_family(const char *job, int stride, enum algorithm_family family)
{
    const struct layout layout = islands_of(job);
    for (int i = 0; i < ALGORITHM_COUNT; i++) {
        if (algorithms[i]->family != family)
            continue;
        cr_assert(!is_for_networks(algorithms[i]) || may_not_apply(algorithms[i], &layout) ||
                      algorithms[i]->applies(&layout),
                  WHICH " does not apply", OF(i, job));
        if (!algorithms[i]->applies(&layout))
            continue;
        for (int root = root_count(i, &layout) - 1; root >= 0; root -= stride) {
            struct plan_fixture fixture = plan_fixture_across(algorithms[i], &layout, root);
            muster_error error;
            if (checker_prove(&fixture.collective, &error) != MUSTER_OK)
                cr_assert_fail(WHICH ", root %d: %s", OF(i, job), root, error.text);
            plan_fixture_free(&fixture);
        }
    }
}

static void prove_all(const char *job, int stride)
{
    for (int family = 0; family < ALGORITHM_FAMILIES; family++)
        prove_family(job, stride, family);
}

Test(islands, all_are_proved_for_small_jobs_and_every_root)
{
    for (size_t i = 0; i < COUNT_OF(small_jobs); i++)
        prove_all(small_jobs[i], 1);
}

Test(islands, all_are_proved_for_2_to_33_islands_and_a_root_in_each)
{
    for (int islands = 2; islands <= 33; islands++) {
        char job[16];
        snprintf(job, sizeof job, "%dx2", islands);
        prove_all(job, 2);
    }
}

Test(islands, random_jobs_are_proved_singly_and_in_sequences)
{
    struct rng rng = rng_create(0);
    for (int round = 0; round < 20; round++) {
        char job[64] = "~";
        size_t used = rng_below(&rng, 2);
        for (int kind = 0; kind < 3; kind++) {
            const int count = 1 + (int)rng_below(&rng, 3);
            used += snprintf(job + used, sizeof job - used, "%dx%d,", count,
                             1 + (int)rng_below(&rng, 11));
        }
        prove_all(job, 13);
        const struct layout layout = islands_of(job);
        plan_fixture_prove_sequence(&layout, 60, &rng);
    }
}

/* The islands whose bit is set run the first algorithm, and the others the second. */
static void prove_mixed(const struct algorithm *const pair[2], const char *job, unsigned islands)
{
    const struct layout layout = islands_of(job);
    struct plan_fixture fixtures[2] = {plan_fixture_across(pair[0], &layout, 0),
                                       plan_fixture_across(pair[1], &layout, 0)};
    for (int rank = 0; rank < layout.ranks; rank++) {
        const struct plan first = fixtures[0].plans[rank];
        if (islands >> layout.island_of[rank] & 1) {
            fixtures[0].plans[rank] = fixtures[1].plans[rank];
            fixtures[1].plans[rank] = first;
        }
    }
    for (int i = 0; i < 2; i++) {
        muster_error error;
        cr_assert_eq(checker_prove(&fixtures[i].collective, &error), MUSTER_OK, "%s, %#x: %s", job,
                     islands, error.text);
        plan_fixture_free(&fixtures[i]);
    }
}

Test(islands, each_island_may_stage_a_zero_copy_plan_without_telling_the_others)
{
    static const struct algorithm *const pairs[][2] = {
        {&all_reduce_hierarchical_zero_copy, &all_reduce_hierarchical},
        {&all_reduce_hierarchical_zero_copy_long, &all_reduce_hierarchical_long},
        {&all_gather_hierarchical_zero_copy, &all_gather_hierarchical},
        {&reduce_scatter_hierarchical_zero_copy, &reduce_scatter_hierarchical},
        {&all_reduce_nvls_tree_zero_copy, &all_reduce_nvls_tree},
        {&all_reduce_nvls_tree_zero_copy_long, &all_reduce_nvls_tree_long}};
    static const char *const jobs[] = {"2x8", "1x2,1x5", "~3x3", "3x4,1x3", "2x2,3x3"};
    for (size_t k = 0; k < COUNT_OF(jobs); k++)
        for (size_t i = 0; i < COUNT_OF(pairs); i++)
            for (unsigned islands = 1; islands < 1U << (islands_of(jobs[k]).islands - 1); islands++)
                prove_mixed(pairs[i], jobs[k], islands);
}

/* Such islands have fewer sets of scratch, and steps that only signal. */
Test(slow_islands, nvls_tree_is_proved_for_racks_and_for_many_hosts)
{
    prove_family("3x72", 1, ALGORITHM_NVLS_TREE);
    prove_family("1x128,1x64,1x63", 1, ALGORITHM_NVLS_TREE);
    prove_family("24x8", 1, ALGORITHM_NVLS_TREE);
}

Test(islands, sequences_are_proved_for_small_jobs)
{
    struct rng rng = rng_create(1);
    for (size_t i = 0; i < COUNT_OF(small_jobs); i++) {
        const struct layout layout = islands_of(small_jobs[i]);
        plan_fixture_prove_sequence(&layout, 300, &rng);
    }
}

static const char *const large_jobs[] = {"128x8", "1024x1", "~100x8,32x7", "8x128", "1x128,896x1"};

Test(slow_islands, trees_are_proved_for_1024_ranks)
{
    for (size_t i = 0; i < COUNT_OF(large_jobs); i++)
        prove_family(large_jobs[i], 700, ALGORITHM_TREE);
}

Test(slow_islands, rings_are_proved_for_1024_ranks)
{
    prove_family("~100x8,32x7", 700, ALGORITHM_RING);
}

Test(slow_islands, hierarchical_plans_are_proved_for_1024_ranks)
{
    prove_family("128x8", 700, ALGORITHM_HIERARCHICAL);
}

Test(slow_islands, hierarchical_plans_are_proved_for_the_largest_and_for_many_unequal_islands)
{
    prove_family("1x128,1x127,1x120", 200, ALGORITHM_HIERARCHICAL);
    prove_family("~40x8,16x7,1x20", 200, ALGORITHM_HIERARCHICAL);
    prove_family("255x1", 200, ALGORITHM_HIERARCHICAL);
}

Test(slow_islands, a_sequence_is_proved_for_256_ranks)
{
    struct rng rng = rng_create(2);
    const struct layout layout = islands_of("30x8,1x7,1x9");
    plan_fixture_prove_sequence(&layout, 40, &rng);
}

Test(islands, only_what_is_made_for_the_network_crosses_it)
{
    const struct layout few = islands_of("2x2");
    const struct layout more = islands_of("1x2,1x3");
    for (int i = 0; i < ALGORITHM_COUNT; i++) {
        const struct algorithm *algorithm = algorithms[i];
        const bool made_for_it = is_for_networks(algorithm);
        const bool excepted = algorithm == &all_reduce_one_shot ||
                              algorithm == &all_gather_one_shot ||
                              algorithm == &reduce_scatter_one_shot;
        struct plan plan = {0};
        cr_expect_eq(algorithm->applies(&few), made_for_it || excepted, WHICH, OF(i, "2x2"));
        cr_expect_eq(algorithm_plan(algorithm, &more, 0, 0, &plan, NULL),
                     made_for_it && !may_not_apply(algorithm, &more) ? MUSTER_OK
                                                                     : MUSTER_UNSUPPORTED,
                     WHICH, OF(i, "2 and 3"));
        plan_free(&plan);
    }
}

/* A kernel that has received from all ranks lets the next kernel start. */
static void expect_true_marks(int index, const char *job, const struct plan *plan, int ranks)
{
    for (const struct step *step = plan_steps(plan); step < plan_steps(plan) + plan->step_count;
         step++) {
        int links = 0;
        for (int k = 0; k < step->sources; k++)
            links += plan_operands(plan)[step->first_operand + k].kind == OPERAND_LINK;
        if (step->receives_from_all != (links == ranks - 1))
            cr_assert_fail(WHICH " is wrong about receiving from all", OF(index, job));
    }
}

/* What the busiest ranks and islands do, in units of the whole buffer. */
struct measured_cost {
    struct algo_cost cost;
    double by_local_rank[ISLAND_MAX_RANKS]; /* the bytes that each rail sends across the network */
    bool changes_local_rank;
};

static void count_links(struct measured_cost *usage, const struct layout *layout,
                        const struct checker_collective *collective, const uint64_t *link_bytes,
                        double whole)
{
    double hosts[PLAN_MAX_RANKS][2] = {0};
    for (int rank = 0; rank < layout->ranks; rank++) {
        uint64_t switched[2] = {0};
        checker_count_multicast(collective, rank, 1, &switched[0], &switched[1]);
        double inside[2] = {(double)switched[0] / whole, (double)switched[1] / whole};
        double across[2] = {0};
        for (int peer = 0; peer < layout->ranks; peer++) {
            double *sums = layout_same_island(layout, rank, peer) ? inside : across;
            const uint64_t sent = link_bytes[rank * layout->ranks + peer];
            sums[0] += (double)sent / whole;
            sums[1] += (double)link_bytes[peer * layout->ranks + rank] / whole;
            usage->changes_local_rank |= sent && sums == across &&
                                         layout->local_rank_of[rank] != layout->local_rank_of[peer];
        }
        usage->by_local_rank[layout->local_rank_of[rank]] += across[0];
        for (int way = 0; way < 2; way++) {
            double *host = &hosts[layout->island_of[rank]][way];
            *host += across[way];
            usage->cost.traffic = fmax(usage->cost.traffic, inside[way]);
            usage->cost.net_traffic = fmax(usage->cost.net_traffic, across[way]);
            usage->cost.host_traffic = fmax(usage->cost.host_traffic, *host);
        }
    }
}

/* Keeps the worst of this root's cost and the costs that were measured before. */
static void measure(struct measured_cost *usage, int index, const char *job, int root)
{
    const struct layout layout = islands_of(job);
    struct plan_fixture fixture = plan_fixture_across(algorithms[index], &layout, root);
    uint64_t *link_bytes = calloc((size_t)layout.ranks * layout.ranks, sizeof *link_bytes);
    struct checker_traffic traffic;
    int crossings = 0;
    muster_error error;
    cr_assert(link_bytes &&
              checker_measure(&fixture.collective, 1, &traffic, link_bytes, &error) == MUSTER_OK &&
              checker_count_crossings(&fixture.collective, &layout, &crossings, &error) ==
                  MUSTER_OK);
    struct algo_cost *cost = &usage->cost;
    cost->chunks = fixture.plans[0].chunks;
    cost->hops = (int)size_max(cost->hops, traffic.hops);
    cost->net_hops = (int)size_max(cost->net_hops, crossings);
    cost->passes = fmax(cost->passes, plan_fixture_passes(&fixture));
    count_links(usage, &layout, &fixture.collective, link_bytes, cost->chunks);
    expect_true_marks(index, job, &fixture.plans[root], layout.ranks);
    free(link_bytes);
    plan_fixture_free(&fixture);
}

static bool within(double measured, double stated, double factor)
{
    return measured <= stated * factor + 1e-9 && stated <= measured * factor + 1e-9;
}

/*
 * A tree may be shorter than its longest path. A pipelined variant's hops overlap, and are unused.
 */
static bool hops_agree(const struct algorithm *algorithm, const struct algo_cost *measured,
                       const struct algo_cost *stated, double factor)
{
    const bool is_long = algorithm == &all_reduce_hierarchical_long ||
                         algorithm == &all_reduce_hierarchical_zero_copy_long ||
                         algorithm == &all_reduce_nvls_tree_long ||
                         algorithm == &all_reduce_nvls_tree_zero_copy_long ||
                         algorithm == &broadcast_hierarchical_long ||
                         algorithm == &reduce_hierarchical_long;
    const int shortfall = stated->hops - measured->hops;
    const int net_shortfall = stated->net_hops - measured->net_hops;
    if (algorithm == &alltoall_two_phase) /* its last rounds may have few turns with a link */
        return shortfall >= 0 && shortfall <= stated->hops / 2 && net_shortfall >= 0;
    if (algorithm->family == ALGORITHM_TREE)
        return shortfall >= 0 && shortfall <= (factor > 1 ? 2 : 1) && net_shortfall >= 0 &&
               net_shortfall <= 1;
    if (algorithm->zero_copy && factor > 1) /* a lone rank has no barriers */
        return within(measured->net_hops, stated->net_hops, factor) && shortfall >= 0;
    return within(measured->net_hops, stated->net_hops, factor) &&
           (is_long || within(measured->hops, stated->hops, factor));
}

/* Copies through a rank's own buffers cost least of all, and are stated only roughly. */
static void expect_stated_costs(const char *job, double factor)
{
    const struct layout layout = islands_of(job);
    for (int i = 0; i < ALGORITHM_COUNT; i++) {
        if (!algorithms[i]->applies(&layout) || algorithms[i]->family == ALGORITHM_RAIL_RINGS)
            continue; /* rings_test.c adds up the rails' rings */
        struct measured_cost usage = {0};
        for (int root = 0; root < root_count(i, &layout); root++)
            measure(&usage, i, job, root);
        const struct algo_cost *measured = &usage.cost;
        const struct algo_cost stated = algorithms[i]->cost(&layout);
        cr_expect(measured->chunks == stated.chunks &&
                      hops_agree(algorithms[i], measured, &stated, factor) &&
                      within(measured->traffic, stated.traffic, factor) &&
                      within(measured->net_traffic, stated.net_traffic, factor) &&
                      within(measured->host_traffic, stated.host_traffic, factor) &&
                      within(measured->passes, stated.passes, 2),
                  WHICH ": hops %d (%d), crossings %d (%d), inside %g (%g), NIC %g (%g), host %g "
                        "(%g), passes %g (%g)",
                  OF(i, job), measured->hops, stated.hops, measured->net_hops, stated.net_hops,
                  measured->traffic, stated.traffic, measured->net_traffic, stated.net_traffic,
                  measured->host_traffic, stated.host_traffic, measured->passes, stated.passes);
    }
}

Test(islands, stated_costs_hold_for_equal_islands)
{
    static const char *const jobs[] = {"2x1", "3x1", "4x1", "5x1", "12x1", "31x1", "32x1",
                                       "2x2", "3x2", "7x3", "2x8", "~4x8", "8x4"};
    for (size_t i = 0; i < COUNT_OF(jobs); i++)
        expect_stated_costs(jobs[i], 1);
}

Test(islands, stated_costs_are_near_for_unequal_and_large_islands)
{
    static const char *const jobs[] = {"1x2,1x1", "1x1,1x3", "3x8,1x7",
                                       "1x8,1x4", "2x16",    "~1x3,1x7,3x2,1x4"};
    for (size_t i = 0; i < COUNT_OF(jobs); i++)
        expect_stated_costs(jobs[i], 1.5);
}

/* If the rails do not divide the shards, a rail carries one more shard to each other island. */
static void expect_even_rails(int index, const char *job)
{
    const struct layout layout = islands_of(job);
    const int rails = rail_count(&layout);
    struct measured_cost usage = {0};
    measure(&usage, index, job, root_count(index, &layout) / 2);
    const bool odd_shards =
        collective_buffers(algorithms[index]->operation).is_sharded && layout.ranks % rails != 0;
    const double slack = 1e-9 + (odd_shards ? (layout.islands - 1.0) / layout.ranks : 0);
    cr_expect(!usage.changes_local_rank && usage.by_local_rank[0] > 0, WHICH, OF(index, job));
    for (int local_rank = 0; local_rank < layout.max_island_size; local_rank++)
        cr_expect(local_rank < rails
                      ? fabs(usage.by_local_rank[local_rank] - usage.by_local_rank[0]) <= slack
                      : usage.by_local_rank[local_rank] == 0,
                  WHICH ": local rank %d sends %g, and local rank 0 %g", OF(index, job), local_rank,
                  usage.by_local_rank[local_rank], usage.by_local_rank[0]);
}

Test(islands, hierarchical_plans_keep_to_their_rails_and_load_them_evenly)
{
    static const char *const jobs[] = {"2x8",     "~5x4", "3x8,1x7",
                                       "7x8,1x7", "3x16", "~1x3,1x7,3x2,1x4"};
    for (size_t k = 0; k < COUNT_OF(jobs); k++)
        for (int i = 0; i < ALGORITHM_COUNT; i++)
            if ((algorithms[i]->family == ALGORITHM_HIERARCHICAL &&
                 algorithms[i] != &alltoall_two_phase) ||
                algorithms[i]->family == ALGORITHM_NVLS_TREE ||
                algorithms[i] == &all_reduce_rail_trees || algorithms[i] == &broadcast_rail_trees ||
                algorithms[i] == &reduce_rail_trees)
                expect_even_rails(i, jobs[k]);
}

/* Returns the bytes of all the rank's plans, and marks their peers. */
static size_t build_store(const struct layout *layout, int rank, bool *peers)
{
    struct plan_store store = {0};
    const struct plan *plans[ALGORITHM_COUNT];
    muster_error error;
    cr_assert_eq(plan_store_build(&store, layout, rank, plans, &error), MUSTER_OK, "%s",
                 error.text);
    memcpy(peers, store.peers, layout->ranks);
    const size_t bytes = store.bytes;
    plan_store_free(&store, &device_host);
    return bytes;
}

/* The checker would take hours here. A field that was too narrow would lose chunks or inputs. */
static void expect_whole_plan(int index, const struct layout *layout, int rank)
{
    static bool written[PLAN_MAX_CHUNKS];
    const struct algorithm *algorithm = algorithms[index];
    struct plan plan;
    muster_error error;
    if (algorithm_plan(algorithm, layout, rank, rank, &plan, &error) != MUSTER_OK)
        cr_assert_fail("algorithm %d, %d islands: %s", index, layout->islands, error.text);
    memset(written, false, sizeof written);
    uint32_t operands = 0, chunks = 0;
    for (const struct step *step = plan_steps(&plan); step < plan_steps(&plan) + plan.step_count;
         step++) {
        if (step->first_operand != operands ||
            (step->completes && step->kind == STEP_REDUCE && step->inputs != layout->ranks))
            cr_assert_fail("algorithm %d, %d islands: a step is cut", index, layout->islands);
        for (int i = 0; i < step->sources + step->destinations; i++) {
            const struct operand operand = plan_operands(&plan)[operands++];
            chunks += operand.kind == OPERAND_OUTPUT && !written[operand.chunk];
            written[operand.chunk] |= operand.kind == OPERAND_OUTPUT;
        }
    }
    cr_assert_eq(operands, plan.operand_count);
    if (!plan.zero_copy)
        cr_assert_eq(chunks, algorithm->operation == OPERATION_REDUCE_SCATTER ? 1 : plan.chunks,
                     "algorithm %d, %d islands", index, layout->islands);
    plan_free(&plan);
}

Test(islands, the_plans_of_the_largest_jobs_fit_their_fields)
{
    static const char *const jobs[] = {"2048x8", "16384x1", "1x100,2300x2"};
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        const struct layout layout = islands_of(jobs[i]);
        for (int index = 0; index < ALGORITHM_COUNT; index++)
            if (algorithms[index]->applies(&layout))
                expect_whole_plan(index, &layout, i % 2 ? layout.ranks - 1 : 0);
    }
    const struct layout usual = islands_of(jobs[0]);
    cr_expect(all_reduce_hierarchical.applies(&usual) && all_reduce_nvls_tree.applies(&usual) &&
              all_gather_hierarchical.applies(&usual));
}

Test(islands, ranks_agree_on_who_their_peers_are)
{
    enum { MOST = 48 };
    for (size_t i = 0; i < COUNT_OF(small_jobs); i++) {
        const struct layout layout = islands_of(small_jobs[i]);
        bool peers[MOST][MOST] = {0};
        cr_assert_leq(layout.ranks, MOST);
        for (int rank = 0; rank < layout.ranks; rank++)
            build_store(&layout, rank, peers[rank]);
        for (int rank = 0; rank < layout.ranks; rank++) {
            cr_assert(peers[rank][ring_after(&layout, rank, 1)] && !peers[rank][rank]);
            for (int peer = 0; peer < rank; peer++)
                if (peers[rank][peer] != peers[peer][rank])
                    cr_assert_fail("%s: ranks %d and %d", small_jobs[i], rank, peer);
        }
    }
}

static void expect_same_image(const struct plan *one, const struct plan *other)
{
    CHECK(one->variants == other->variants);
    for (int i = 0; i < one->variants || i == 0; i++) {
        const struct plan *a = one->variants ? &plan_variants(one)[i] : one;
        const struct plan *b = one->variants ? &plan_variants(other)[i] : other;
        if (plan_image_bytes(a) != plan_image_bytes(b) ||
            memcmp(a->image, b->image, plan_image_bytes(a)) != 0)
            cr_assert_fail("a deferred plan differs");
    }
}

/* Adding a root fails if its plans name a peer on another island that the first plans did not. */
static void expect_deferred_roots_to_match(const struct layout *layout, int rank, bool rail_rings)
{
    struct plan_store stores[2] = {[1].defers_roots = true};
    const struct plan *plans[2][ALGORITHM_COUNT];
    muster_error error;
    for (int i = 0; i < 2; i++) {
        memset(stores[i].wanted, rail_rings, sizeof stores[i].wanted);
        CHECK(plan_store_build(&stores[i], layout, rank, plans[i], NULL) == MUSTER_OK &&
              plan_store_upload(&stores[i], &device_host, NULL, NS_PER_S, NULL) == MUSTER_OK);
    }
    const int ranges[][2] = {{layout->ranks - 1, layout->ranks - 1}, {0, layout->ranks - 1}};
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        if (plan_store_add_roots(&stores[1], ranges[i][0], ranges[i][1], &error) != MUSTER_OK)
            cr_assert_fail("%s", error.text);
        CHECK(plan_store_upload(&stores[1], &device_host, NULL, NS_PER_S, NULL) == MUSTER_OK);
    }
    for (int index = 0; index < ALGORITHM_COUNT; index++) {
        const int roots = collective_has_root(algorithms[index]->operation) ? layout->ranks : 1;
        for (int root = 0; root < roots && plans[0][index]; root++)
            expect_same_image(&plans[0][index][root], &plans[1][index][root]);
    }
    for (int i = 0; i < 2; i++)
        plan_store_free(&stores[i], &device_host);
}

Test(islands, the_plans_of_deferred_roots_are_the_same_and_need_no_new_link)
{
    static const char *const jobs[] = {"2x1", "3x1", "9x1", "2x4",          "3x2",
                                       "5x4", "6x3", "7x2", "~3x1,4x2,2x5", "1x5,4x1"};
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        const struct layout layout = islands_of(jobs[i]);
        for (int rank = 0; rank < 2 * layout.ranks; rank++)
            expect_deferred_roots_to_match(&layout, rank / 2, rank % 2);
    }
}

static void expect_few_net_peers(const char *job, int stride)
{
    const struct layout layout = islands_of(job);
    for (int rank = 0; rank < layout.ranks; rank += stride) {
        bool peers[PLAN_MAX_RANKS] = {0};
        int across = 0;
        build_store(&layout, rank, peers);
        for (int peer = 0; peer < layout.ranks; peer++)
            across += peers[peer] && !layout_same_island(&layout, rank, peer);
        cr_assert_leq(across, MAX_NET_PEERS, "%s: rank %d has %d", job, rank, across);
    }
}

Test(islands, a_rank_has_few_network_peers_over_all_plans_and_roots)
{
    expect_few_net_peers("16x8", 1);
    expect_few_net_peers("~9x1,20x2,8x3", 1);
    for (size_t i = 0; i < COUNT_OF(large_jobs); i++)
        expect_few_net_peers(large_jobs[i], 127);
}

Test(islands, the_plans_of_a_rank_grow_no_faster_than_the_job)
{
    static const char *const pairs[][2] = {
        {"16x8", "128x8"}, {"128x1", "1024x1"}, {"~7x9,13x5", "~56x9,104x5"}};
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        double per_rank[2] = {0};
        for (int large = 0; large < 2; large++) {
            const struct layout layout = islands_of(pairs[i][large]);
            bool peers[PLAN_MAX_RANKS] = {0};
            for (int rank = 0; rank < 16; rank++)
                per_rank[large] =
                    fmax(per_rank[large], (double)build_store(&layout, rank, peers) / layout.ranks);
        }
        cr_expect(per_rank[1] <= 1.1 * per_rank[0] && per_rank[1] < 4 * KIB,
                  "%s: %g bytes for each rank, after %g", pairs[i][1], per_rank[1], per_rank[0]);
    }
}
