/*
 * Broadcast and reduce across islands: a wave whose top is the root's island. It takes a tree on
 * one rail, for the fewest slots; a tree on every rail; or a chain on every rail, for the fewest
 * bytes. Nothing answers across the network, so slices follow each other without a pause.
 *
 * A root that holds a rail moves the buffer nearly twice inside its island: once as its owner, and
 * once as a holder. So the chain's long form has several waves, and for each a deputy stands in for
 * the root as the holder within that island.
 */
#include "engine/algorithms/rail_steps.h"

enum shape { ONE_TREE, RAIL_TREES, RAIL_CHAINS, LONG_CHAINS };

/* With eight ranks to an island, the fewest that leave a deputy no busier than the root. */
enum { DEPUTIES = 3 };

struct rooted {
    struct writer writer;
    int count;
    struct wave waves[DEPUTIES];

    /*
     * By how many waves the hop inside the island is out of step, so that no rank waits for the
     * slowest holder. None without deputies: a link to the root would carry two streams unevenly.
     */
    int lag;

    /* The loads of the root's rail, where deputies take them: on the rail, and in the island. */
    struct load relieved[DEPUTIES];
    struct wave deputed;
};

/* As an inner node the root's island is nearer to the others, and as a leaf it sends only once. */
static struct branch branch_for(const struct writer *writer, enum shape shape, int top)
{
    const int islands = writer->layout->islands;
    if (shape >= RAIL_CHAINS)
        return branch_of_chain(islands, writer->island, top);
    const int tree = tree_with_leaf(islands, top) ^ (shape == ONE_TREE);
    return branch_of_turned_tree(islands, tree, writer->island, top);
}

static struct rooted rooted_for(struct writer writer, enum shape shape, int root)
{
    const struct layout *layout = writer.layout;
    const int root_local_rank = layout->local_rank_of[root];
    const int size = layout_island_size(layout, writer.island);
    const int rails = shape == ONE_TREE ? 1 : rail_count(layout);
    const struct branch branch = branch_for(&writer, shape, layout->island_of[root]);
    const bool has_deputies = shape == LONG_CHAINS && size > DEPUTIES;
    struct rooted rooted = {writer, .count = shape == LONG_CHAINS ? DEPUTIES : 1,
                            .lag = has_deputies};
    for (int chunk = 0; chunk < rooted.count * rails; chunk++) {
        const int rail = shape == ONE_TREE ? root_local_rank % rail_count(layout) : chunk % rails;
        struct load load = {rail, chunk, root, branch};
        struct wave *wave = &rooted.waves[chunk / rails];
        if (has_deputies && branch.parent == NOBODY && rail == root_local_rank) {
            wave = &rooted.deputed;
            rooted.relieved[wave->count] = load;
            load.rail = rank_after(root_local_rank, 1 + wave->count, size);
            load.branch.child_count = 0;
        }
        wave->loads[wave->count++] = load;
    }
    return rooted;
}

/* The deputies' wave is the last, and beyond the ends all are empty. */
static const struct wave *wave_at(const struct rooted *rooted, int index)
{
    static const struct wave none;
    if (index == rooted->count)
        return &rooted->deputed;
    return index >= 0 && index < rooted->count ? &rooted->waves[index] : &none;
}

static void broadcast(struct rooted rooted, int root)
{
    const struct writer *writer = &rooted.writer;
    for (int i = 0; i <= rooted.count + rooted.lag; i++) {
        if (i < rooted.deputed.count && writer->rank == root) {
            const struct load *load = &rooted.relieved[i];
            plan_copy(writer->plan);
            plan_pair(writer->plan, plan_input(root, load->chunk),
                      rail_link(writer, load, load->branch.children[0]));
        }
        wave_hand_in(writer, wave_at(&rooted, i));
        wave_forward(writer, wave_at(&rooted, i));
        wave_spread(writer, wave_at(&rooted, i));
        wave_collect(writer, wave_at(&rooted, i - rooted.lag));
    }
}

/* A deputy sums the island, and the root adds what comes along its rail. */
static void reduce_by_deputies(const struct rooted *rooted, int root)
{
    const struct writer *writer = &rooted->writer;
    const struct load *held = wave_held(writer, &rooted->deputed);
    const int own = layout_island_size(writer->layout, writer->island);
    if (held) {
        plan_reduce(writer->plan, false);
        load_from_below(writer, held);
        plan_to(writer->plan, plan_link(root, held->chunk));
    }
    for (int i = 0; i < rooted->deputed.count && writer->rank == root; i++) {
        const struct load *load = &rooted->relieved[i];
        plan_reduce(writer->plan, true);
        plan_from_partial(writer->plan,
                          rail_link(writer, &rooted->deputed.loads[i], writer->island), own);
        plan_from_partial(writer->plan, rail_link(writer, load, load->branch.children[0]),
                          writer->layout->ranks - own);
        plan_to(writer->plan, plan_output(root, load->chunk));
    }
}

static void reduce(struct rooted rooted, int root)
{
    const struct writer *writer = &rooted.writer;
    for (int i = -rooted.lag; i < rooted.count; i++) {
        wave_scatter(writer, wave_at(&rooted, i + rooted.lag));
        wave_reduce(writer, wave_at(&rooted, i));
        wave_hand_out(writer, wave_at(&rooted, i));
    }
    reduce_by_deputies(&rooted, root);
}

/* For the root that fares worst. */
static struct algo_cost effort_of(const struct layout *layout, enum shape shape)
{
    const int islands = layout->islands;
    const int rails = shape == ONE_TREE ? 1 : rail_count(layout);
    const bool chain = shape >= RAIL_CHAINS;
    struct algo_cost effort =
        effort_of_waves(layout, rails, chain ? islands - 1 : tree_diameter(islands));
    effort.host_traffic =
        chain ? 1 : (double)size_max(tree_degree(islands) - (shape == RAIL_TREES), 1);
    effort.net_traffic = effort.host_traffic / rails;
    effort.pipelined = true;
    effort.overlapped = chain;
    if (shape == ONE_TREE && layout->max_island_size > 1 &&
        layout->max_island_size == rail_count(layout))
        effort.hops--; /* every root holds a rail */
    return effort;
}

/* A deputy serves `mates` ranks once in each wave, and once more for the root. */
static struct algo_cost long_effort(const struct layout *layout, int mates)
{
    struct algo_cost effort = effort_of(layout, LONG_CHAINS);
    effort.chunks *= DEPUTIES;
    if (layout->max_island_size > DEPUTIES) {
        const uint64_t busiest = size_max((uint64_t)mates * (DEPUTIES + 1),
                                          (uint64_t)(layout->max_island_size - 1) * DEPUTIES);
        effort.traffic = (double)size_max(effort.chunks, busiest) / effort.chunks;
    }
    return effort;
}

static struct algo_cost long_spread_effort(const struct layout *layout)
{
    return long_effort(layout, layout->max_island_size - 2);
}

static struct algo_cost long_sum_effort(const struct layout *layout)
{
    return long_effort(layout, layout->max_island_size - 1);
}

static struct algo_cost tree_effort(const struct layout *layout)
{
    return effort_of(layout, ONE_TREE);
}

static struct algo_cost trees_effort(const struct layout *layout)
{
    return effort_of(layout, RAIL_TREES);
}

static struct algo_cost chains_effort(const struct layout *layout)
{
    return effort_of(layout, RAIL_CHAINS);
}

/* Describes one shape's two algorithms. */
#define DESCRIBE(name, shape)                                                                   \
    static void spread_##name(struct plan_builder *plan, const struct layout *layout, int rank, \
                              int root)                                                         \
    {                                                                                           \
        broadcast(rooted_for(writer_for(plan, layout, rank), shape, root), root);               \
    }                                                                                           \
    static void sum_##name(struct plan_builder *plan, const struct layout *layout, int rank,    \
                           int root)                                                            \
    {                                                                                           \
        reduce(rooted_for(writer_for(plan, layout, rank), shape, root), root);                  \
    }

DESCRIBE(tree, ONE_TREE)
DESCRIBE(trees, RAIL_TREES)
DESCRIBE(chains, RAIL_CHAINS)
DESCRIBE(long_chains, LONG_CHAINS)

const struct algorithm broadcast_tree = {OPERATION_BROADCAST, ALGORITHM_TREE, false, waves_apply,
                                         spread_tree,         tree_effort,    NULL};
const struct algorithm broadcast_rail_trees = {
    OPERATION_BROADCAST, ALGORITHM_TREE, false, waves_apply_on_several_rails,
    spread_trees,        trees_effort,   NULL};
const struct algorithm broadcast_hierarchical = {
    OPERATION_BROADCAST, ALGORITHM_HIERARCHICAL,      false, waves_apply, spread_chains,
    chains_effort,       &broadcast_hierarchical_long};
const struct algorithm broadcast_hierarchical_long = {
    OPERATION_BROADCAST, ALGORITHM_HIERARCHICAL, false, waves_apply,
    spread_long_chains,  long_spread_effort,     NULL};
const struct algorithm reduce_tree = {OPERATION_REDUCE, ALGORITHM_TREE, false, waves_apply,
                                      sum_tree,         tree_effort,    NULL};
const struct algorithm reduce_rail_trees = {
    OPERATION_REDUCE, ALGORITHM_TREE, false, waves_apply_on_several_rails,
    sum_trees,        trees_effort,   NULL};
const struct algorithm reduce_hierarchical = {
    OPERATION_REDUCE, ALGORITHM_HIERARCHICAL,   false, waves_apply, sum_chains,
    chains_effort,    &reduce_hierarchical_long};
const struct algorithm reduce_hierarchical_long = {
    OPERATION_REDUCE, ALGORITHM_HIERARCHICAL, false, waves_apply,
    sum_long_chains,  long_sum_effort,        NULL};
