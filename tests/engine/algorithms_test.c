/* The checker proves every algorithm, and finds that it costs what it tells the cost model. */
#include <criterion/criterion.h>
#include <math.h>

#include "tests/engine/draft.h"
#include "tests/support/dice.h"

TestSuite(algorithms, .timeout = 120);
TestSuite(slow_algorithms, .timeout = 600);

enum { CHUNK_BYTES = 1000 };

static const struct algorithm *const algorithms[] = {&algorithm_one_shot, &algorithm_two_shot,
                                                     &algorithm_interleaved, &algorithm_zero_copy,
                                                     &algorithm_ring};

/* All pairs carry alike, or else only each rank and the next. */
static bool links_are_even(const uint64_t *link_bytes, int ranks, const struct traffic *traffic)
{
    bool even = true;
    for (int from = 0; from < ranks; from++) {
        for (int to = 0; to < ranks; to++) {
            const bool used = to != from && (traffic->peers > 1 || to == (from + 1) % ranks);
            even &= link_bytes[from * ranks + to] == (used ? traffic->most_on_link : 0);
        }
    }
    return even;
}

static double own_passes(const struct plan *plan)
{
    int chunks = 0;
    for (int i = 0; i < plan->operand_count; i++)
        chunks += plan_operands(plan)[i].kind <= OPERAND_OUTPUT;
    return (double)chunks / plan->chunks;
}

static void expect_stated_effort(const struct algorithm *algorithm, const struct draft *draft)
{
    const int ranks = draft->collective.ranks;
    uint64_t *link_bytes = calloc((size_t)ranks * ranks, sizeof *link_bytes);
    struct traffic traffic;
    muster_error error;
    cr_assert_not_null(link_bytes);
    cr_assert_eq(checker_measure(&draft->collective, CHUNK_BYTES, &traffic, link_bytes, &error),
                 MUSTER_OK, "%s", error.text);
    cr_expect(links_are_even(link_bytes, ranks, &traffic), "%s, %d ranks", algorithm->name, ranks);
    free(link_bytes);

    const uint64_t bytes = (uint64_t)draft->plans[0].chunks * CHUNK_BYTES;
    const bool frugal = algorithm != &algorithm_one_shot || ranks <= 2;
    cr_expect_eq(traffic.least_total, 2 * bytes * (ranks - 1));
    cr_expect(frugal ? traffic.total == traffic.least_total : traffic.total > traffic.least_total,
              "%s, %d ranks: %lu bytes, at least %lu", algorithm->name, ranks, traffic.total,
              traffic.least_total);

    /* A lone rank has no links, and its stated hops stand for the call itself. */
    const struct effort effort = algorithm->effort(ranks);
    const double sent = (double)traffic.most_sent / (double)bytes;
    cr_expect(fabs(sent - effort.traffic) < 1e-9 &&
                  (ranks == 1 || (traffic.hops == effort.hops && traffic.peers == effort.peers)),
              "%s, %d ranks: traffic %g, %d hops and %d peers, not %g, %d and %d", algorithm->name,
              ranks, sent, traffic.hops, traffic.peers, effort.traffic, effort.hops, effort.peers);
    cr_expect(fabs(own_passes(&draft->plans[0]) - effort.passes) < 1e-9, "%s, %d ranks",
              algorithm->name, ranks);
}

static void prove(const struct algorithm *algorithm, int ranks)
{
    struct draft draft = draft_algorithm(algorithm, ranks);
    muster_error error;
    cr_assert_eq(checker_prove(&draft.collective, &error), MUSTER_OK, "%s, %d ranks: %s",
                 algorithm->name, ranks, error.text);

    /* Measuring proves it again, this time out of place. */
    draft.collective.in_place = false;
    expect_stated_effort(algorithm, &draft);
    draft_free(&draft);
}

Test(algorithms, all_are_proved_for_1_to_64_and_128_ranks)
{
    for (size_t i = 0; i < COUNT_OF(algorithms); i++) {
        for (int ranks = 1; ranks <= 64; ranks++)
            prove(algorithms[i], ranks);
        prove(algorithms[i], 128);
    }
}

Test(algorithms, only_one_shot_between_ranks_is_an_exchange)
{
    for (size_t i = 0; i < COUNT_OF(algorithms); i++) {
        for (int ranks = 1; ranks <= 9; ranks++) {
            struct draft draft = draft_algorithm(algorithms[i], ranks);
            for (int rank = 0; rank < ranks; rank++)
                cr_expect_eq(draft.plans[rank].exchange,
                             algorithms[i] == &algorithm_one_shot && ranks > 1, "%s, rank %d of %d",
                             algorithms[i]->name, rank, ranks);
            draft_free(&draft);
        }
    }
}

Test(slow_algorithms, the_ring_is_proved_for_1024_ranks)
{
    prove(&algorithm_ring, 1024);
}

Test(algorithms, each_refuses_more_ranks_than_it_can_take)
{
    for (size_t i = 0; i < COUNT_OF(algorithms); i++) {
        struct plan plan;
        cr_expect_eq(algorithm_plan(algorithms[i], 0, algorithms[i]->max_ranks + 1, &plan, NULL),
                     MUSTER_UNSUPPORTED);
    }
}

Test(algorithms, random_sequences_of_them_are_proved)
{
    struct dice dice = dice_for(0);
    for (int ranks = 1; ranks <= 17; ranks++) {
        struct draft drafts[COUNT_OF(algorithms)];
        struct checker_operation operations[100];
        muster_error error;
        for (size_t i = 0; i < COUNT_OF(drafts); i++)
            drafts[i] = draft_algorithm(algorithms[i], ranks);
        for (size_t i = 0; i < COUNT_OF(operations); i++) {
            operations[i].collective = &drafts[dice_below(&dice, COUNT_OF(drafts))].collective;
            operations[i].protocol = dice_below(&dice, PROTOCOL_COUNT);
            operations[i].slices = 1 + dice_below(&dice, LINK_DEPTH + 2);
        }
        cr_expect_eq(checker_prove_sequence(operations, COUNT_OF(operations), &error), MUSTER_OK,
                     "seed %lu, %d ranks: %s", dice_seed(), ranks, error.text);
        for (size_t i = 0; i < COUNT_OF(drafts); i++)
            draft_free(&drafts[i]);
    }
}
