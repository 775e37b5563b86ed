/* One-shot all-reduce: every rank sends its whole input to every other. One hop, most bytes. */
#include "engine/algorithm.h"

static void describe(struct plan_builder *plan, int rank, int ranks)
{
    if (ranks > 1) {
        plan_reduce(plan, false);
        plan_from(plan, input_of(rank, 0));
        for (int distance = 1; distance < ranks; distance++)
            plan_to(plan, link_with((rank + distance) % ranks, 0));
    }

    /* Rank order everywhere, so that all ranks round alike. */
    plan_reduce(plan, true);
    for (int peer = 0; peer < ranks; peer++)
        plan_from(plan, peer == rank ? input_of(rank, 0) : link_with(peer, 0));
    plan_to(plan, output_of(rank, 0));
}

static struct effort effort(int ranks)
{
    return (struct effort){
        .hops = 1, .peers = ranks - 1, .traffic = ranks - 1, .passes = ranks > 1 ? 3 : 2};
}

const struct algorithm algorithm_one_shot = {"one-shot", PLAN_MAX_PEERS + 1, describe, effort};
