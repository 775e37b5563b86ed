/*
 * Two-shot all-reduce through the links: rank r collects chunk r from everyone, reduces it, and
 * sends the result to everyone. Two hops, and the fewest bytes.
 */
#include "engine/algorithm.h"

/* Each rank starts with a different peer, so that no rank is everyone's first target. */
static void describe(struct plan_builder *plan, int rank, int ranks)
{
    plan_copy(plan);
    for (int distance = 1; distance < ranks; distance++) {
        const int peer = (rank + distance) % ranks;
        plan_from(plan, input_of(rank, peer));
        plan_to(plan, link_with(peer, peer));
    }

    plan_reduce(plan, true);
    for (int peer = 0; peer < ranks; peer++)
        plan_from(plan, peer == rank ? input_of(rank, rank) : link_with(peer, rank));
    for (int distance = 1; distance < ranks; distance++)
        plan_to(plan, link_with((rank + distance) % ranks, rank));
    plan_to(plan, output_of(rank, rank));

    plan_copy(plan);
    for (int distance = 1; distance < ranks; distance++) {
        const int peer = (rank + ranks - distance) % ranks;
        plan_from(plan, link_with(peer, peer));
        plan_to(plan, output_of(rank, peer));
    }
}

static struct effort effort(int ranks)
{
    return (struct effort){.hops = 2, .peers = ranks - 1, .traffic = 2.0 * (ranks - 1) / ranks};
}

const struct algorithm algorithm_two_shot = {"two-shot", PLAN_MAX_PEERS + 1, describe, effort};
