/*
 * Broadcast. In one-shot, the root sends everything to every rank. In the other algorithms the
 * buffer leaves the root only once: down a chain, or as each other rank reads one chunk and writes
 * it to the rest.
 */
#include "engine/algorithms/rings.h"

static void one_shot(struct plan_builder *plan)
{
    const int rank = plan->rank, ranks = plan->ranks, root = plan->root;
    plan_reduce(plan, false);
    plan_from(plan, rank == root ? plan_input(root, 0) : plan_link(root, 0));
    for (int distance = 1; distance < ranks && rank == root; distance++)
        plan_to(plan, plan_link(rank_after(root, distance, ranks), 0));
    plan_to(plan, plan_output(rank, 0));
}

static void zero_copy(struct plan_builder *plan)
{
    const int rank = plan->rank, ranks = plan->ranks, root = plan->root;
    if (rank == root) {
        /* In place this moves nothing, so the other ranks may read the input meanwhile. */
        plan_copy(plan);
        for (int chunk = 0; chunk < plan->chunks; chunk++)
            plan_pair(plan, plan_input(root, chunk), plan_output(root, chunk));
        return;
    }
    const int own = chunk_of(rank, root, ranks);
    plan_reduce(plan, false);
    plan_from(plan, plan_input(root, own));
    for (int distance = 1; distance < ranks; distance++)
        plan_to(plan, plan_output(owner_of((own + distance) % (ranks - 1), root, ranks), own));
}

static void chain(struct plan_builder *plan)
{
    const int rank = plan->rank, root = plan->root;
    const struct chain_node node = ring_chain_node(plan->layout, rank, root);
    plan_reduce(plan, false);
    plan_from(plan, rank == root ? plan_input(root, 0) : plan_link(node.parent, 0));
    for (int i = 0; i < node.child_count; i++)
        plan_to(plan, plan_link(node.children[i], 0));
    plan_to(plan, plan_output(rank, 0));
}

static struct algo_cost zero_copy_cost(const struct layout *layout)
{
    const int ranks = layout->ranks;
    return (struct algo_cost){.chunks = ranks > 1 ? ranks - 1 : 1,
                              .hops = 2,
                              .peers = ranks > 2 ? ranks - 2 : 1,
                              .traffic = ranks > 1,
                              .passes = 2};
}

DEFINE_ALGORITHM(broadcast_one_shot, OPERATION_BROADCAST, ALGORITHM_ONE_SHOT, false, on_one_island,
                 one_shot, .cost = algo_cost_star);
DEFINE_ALGORITHM(broadcast_zero_copy, OPERATION_BROADCAST, ALGORITHM_ONE_SHOT, true, on_one_island,
                 zero_copy, .cost = zero_copy_cost);
DEFINE_RINGS(broadcast, OPERATION_BROADCAST, chain, algo_cost_chain);
