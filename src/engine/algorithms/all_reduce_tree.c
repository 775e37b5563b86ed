/*
 * Tree all-reduce across islands: half of the buffer goes up and down each of two binary trees. The
 * fewest hops, and no island sends more than twice the buffer.
 *
 * The top of a tree and its first child do not wait for each other's answer: they exchange their
 * sums, and both add the two in the same order. That makes two islands one hop apart.
 */
#include "engine/algorithms/rail_steps.h"

struct climb {
    struct wave wave;
    bool exchanges; /* the writer holds a load at one end of a top edge */
};

/* The two ends of the top edge each take the other for a parent. */
static void add_load(const struct writer *writer, struct climb *climb, int tree, int rail,
                     int chunk)
{
    const int islands = writer->layout->islands;
    struct branch branch = branch_of_tree(islands, tree, writer->island);
    bool at_top_edge = true;
    if (branch.parent == NOBODY) {
        branch = (struct branch){
            branch.children[0], branch.child_count - 1, {branch.children[1]}, {branch.subtrees[1]}};
    } else {
        const struct branch upper = branch_of_tree(islands, tree, branch.parent);
        at_top_edge = upper.parent == NOBODY && upper.children[0] == writer->island;
    }
    climb->exchanges |= at_top_edge && rail == writer->local_rank;
    climb->wave.loads[climb->wave.count++] = (struct load){rail, chunk, NOBODY, branch};
}

/* The output keeps a sum that is exchanged until the other one comes. */
static void go_up(const struct writer *writer, const struct climb *climb)
{
    wave_scatter(writer, &climb->wave);
    wave_reduce(writer, &climb->wave);
    if (climb->exchanges)
        plan_to(writer->plan, plan_output(writer->rank, wave_held(writer, &climb->wave)->chunk));
}

static int odd_part(int number)
{
    return number / (number & -number);
}

/* An average takes the mean of its first source, which is exact for a power of two of inputs. */
static void from_both_ends(const struct writer *writer, const struct load *load)
{
    int own = layout_island_size(writer->layout, writer->island);
    for (int i = 0; i < load->branch.child_count; i++)
        own += subtree_ranks(writer->layout, load->branch.subtrees[i]);
    const int inputs[] = {own, writer->layout->ranks - own};
    const struct operand_ref sums[] = {plan_output(writer->rank, load->chunk),
                                       rail_link(writer, load, load->branch.parent)};
    const int order = odd_part(inputs[1]) - odd_part(inputs[0]);
    const bool other_first = order ? order < 0 : load->branch.parent < writer->island;
    plan_from_partial(writer->plan, sums[other_first], inputs[other_first]);
    plan_from_partial(writer->plan, sums[!other_first], inputs[!other_first]);
}

static void go_down(const struct writer *writer, const struct climb *climb)
{
    if (climb->exchanges) {
        const struct load *load = wave_held(writer, &climb->wave);
        plan_reduce(writer->plan, true);
        from_both_ends(writer, load);
        load_to_below(writer, load);
    } else {
        wave_forward(writer, &climb->wave);
    }
    wave_spread(writer, &climb->wave);
}

/* Every rail has both trees. A leaf is the first to send and the last to hear. */
static void on_all_rails(struct plan_builder *plan, const struct layout *layout, int rank, int root)
{
    (void)root;
    const struct writer writer = writer_for(plan, layout, rank);
    const int leafy = tree_with_leaf(layout->islands, writer.island);
    struct climb as_leaf = {0};
    struct climb as_inner = {0};
    for (int rail = 0; rail < rail_count(layout); rail++) {
        add_load(&writer, &as_leaf, leafy, rail, rail * TREES + leafy);
        add_load(&writer, &as_inner, !leafy, rail, rail * TREES + !leafy);
    }
    go_up(&writer, &as_leaf);
    go_up(&writer, &as_inner);
    go_down(&writer, &as_inner);
    go_down(&writer, &as_leaf);
    wave_collect(&writer, &as_inner.wave);
    wave_collect(&writer, &as_leaf.wave);
}

/* Each tree has a rail to itself, which takes the fewest steps and slots. */
static void on_two_rails(struct plan_builder *plan, const struct layout *layout, int rank, int root)
{
    (void)root;
    const struct writer writer = writer_for(plan, layout, rank);
    struct climb both = {0};
    for (int tree = 0; tree < TREES; tree++)
        add_load(&writer, &both, tree, tree, tree);
    go_up(&writer, &both);
    go_down(&writer, &both);
    wave_collect(&writer, &both.wave);
}

static struct algo_cost effort_on(const struct layout *layout, int rails, int trees_per_rail)
{
    const int inner_edges = tree_degree(layout->islands);
    struct algo_cost effort = effort_of_waves(layout, rails, tree_diameter(layout->islands));
    effort.chunks = rails * trees_per_rail;
    effort.net_traffic = (inner_edges + trees_per_rail - 1.0) / effort.chunks;
    effort.host_traffic = (inner_edges + 1.0) / TREES;
    return effort;
}

static struct algo_cost all_rails_effort(const struct layout *layout)
{
    struct algo_cost effort = effort_on(layout, rail_count(layout), TREES);
    effort.hops += layout->max_island_size > 1; /* the second tree's inputs follow the first's */
    return effort;
}

static struct algo_cost two_rails_effort(const struct layout *layout)
{
    return effort_on(layout, TREES, 1);
}

const struct algorithm all_reduce_tree = {
    OPERATION_ALL_REDUCE, ALGORITHM_TREE,   false, waves_apply_on_several_rails,
    on_two_rails,         two_rails_effort, NULL};
const struct algorithm all_reduce_rail_trees = {
    OPERATION_ALL_REDUCE, ALGORITHM_TREE, false, waves_apply, on_all_rails, all_rails_effort, NULL};
