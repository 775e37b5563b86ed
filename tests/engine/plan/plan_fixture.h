/* Collectives for the checker's tests, from an algorithm or written out in a small notation. */
#ifndef MUSTER_TESTS_ENGINE_PLAN_PLAN_FIXTURE_H
#define MUSTER_TESTS_ENGINE_PLAN_PLAN_FIXTURE_H

#include <string.h>

#include "common/settings/algo_proto_filter.h"
#include "engine/algorithms/algorithm.h"
#include "tests/engine/plan/checker/checker.h"
#include "tests/support/rng.h"

/* Tests change the plans and the goal. A parsed fixture starts as an all-reduce, in place. */
struct plan_fixture {
    struct checker_collective collective;
    struct plan *plans;
    struct contributors *goal;
};

static inline struct layout one_island(int ranks)
{
    struct layout layout;
    layout_make(&layout, NULL, ranks);
    return layout;
}

/* The same list for all operations. */
static inline struct selection selection_of(unsigned choices)
{
    struct selection selection = {0};
    memset(selection.banned, (uint8_t)~choices, sizeof selection.banned);
    memset(selection.named, (uint8_t)choices, sizeof selection.named);
    return selection;
}

/*
 * "2x8,1x3" is two islands of eight ranks and one of three. Ranks fill one island after another, or
 * after a leading `~` go to the islands round-robin.
 */
struct layout islands_of(const char *text);

struct plan_fixture plan_fixture_across(const struct algorithm *algorithm,
                                        const struct layout *layout, int root);
struct plan_fixture plan_fixture_algorithm(const struct algorithm *algorithm, int ranks, int root);

/*
 * `text` holds the ranks' plans, separated by `|`. A step starts with R (reduce), F (reduce and
 * complete) or C (copy), and `>` separates its sources from its destinations. An operand is i
 * (input), o (output) or l (link), then a rank, then a chunk: "R i00 > l10 | F l00 i10 > o10". The
 * rank `*` makes an operand multicast, and E gives a plan barriers with every rank. "l10x2" is a
 * partial result of two inputs.
 *
 * A step through the switch starts with N (it completes) or M (it does not). The operands s (own
 * scratch) and m (all ranks' scratch) have a slot in the place of the rank. A plan that starts with
 * I may await signals with W, and send them with S.
 */
struct plan_fixture plan_fixture_parse(const char *text);

void plan_fixture_free(struct plan_fixture *fixture);

/* How often the busiest rank reads or writes the whole size in its own buffers. */
double plan_fixture_passes(const struct plan_fixture *fixture);

/* Proves a random sequence of the algorithms that apply, with random roots and protocols. */
void plan_fixture_prove_sequence(const struct layout *layout, int length, struct rng *rng);

#endif
