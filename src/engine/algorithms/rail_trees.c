/*
 * The shapes in which islands are joined.
 *
 * A tree's nodes are the numbers from 1 to the count of islands, in search order. A node's lowest
 * set bit is its span: its subtree is all numbers nearer than that. So the odd numbers are the
 * leaves, and numbering the islands once more, shifted by one, makes a leaf of every inner node.
 */
#include "engine/algorithms/rail_trees.h"

#include <stdlib.h>

#include "engine/algorithms/algorithm.h"

/* Island 0, the usual root, is the top of the first tree when the count is a power of two. */
static int node_of(int islands, int tree, int island)
{
    return rank_after(island, tree - 1, islands) + 1;
}

static int island_at(int islands, int tree, int node)
{
    return rank_after(node, -tree, islands);
}

static int span_of(int node)
{
    return node & -node;
}

static int floor_log2(int number)
{
    return 31 - __builtin_clz(number);
}

int subtree_ranks(const struct layout *layout, struct subtree subtree)
{
    const int end = subtree.first + subtree.count;
    return end / layout->islands * layout->ranks + layout->first[end % layout->islands] -
           layout->first[subtree.first];
}

static struct subtree subtree_of(int islands, int tree, int node)
{
    const int first = node - span_of(node) + 1;
    const int last = (int)size_min(node + span_of(node) - 1, islands);
    return (struct subtree){island_at(islands, tree, first), last - first + 1};
}

static void add_child(struct branch *branch, int island, struct subtree subtree)
{
    branch->subtrees[branch->child_count] = subtree;
    branch->children[branch->child_count++] = island;
}

/* Where the last subtree is not full, a node's relatives lie beyond those that are missing. */
struct branch branch_of_tree(int islands, int tree, int island)
{
    const int node = node_of(islands, tree, island);
    struct branch branch = {.parent = NOBODY};
    if (node != 1 << floor_log2(islands)) {
        int above = node;
        do
            above = (above - span_of(above)) | 2 * span_of(above);
        while (above > islands);
        branch.parent = island_at(islands, tree, above);
    }
    int reach = span_of(node) / 2;
    if (reach > 0)
        add_child(&branch, island_at(islands, tree, node - reach),
                  subtree_of(islands, tree, node - reach));
    while (node + reach > islands)
        reach /= 2;
    if (reach > 0)
        add_child(&branch, island_at(islands, tree, node + reach),
                  subtree_of(islands, tree, node + reach));
    return branch;
}

struct branch branch_of_turned_tree(int islands, int tree, int island, int top)
{
    const struct branch upright = branch_of_tree(islands, tree, island);
    const int node = node_of(islands, tree, island);
    const int offset = node_of(islands, tree, top) - node;
    if (abs(offset) >= span_of(node))
        return upright;

    struct branch turned = {.parent = offset == 0 ? NOBODY : upright.children[offset > 0]};
    const struct subtree own = subtree_of(islands, tree, node);
    if (upright.parent != NOBODY)
        add_child(&turned, upright.parent,
                  (struct subtree){(own.first + own.count) % islands, islands - own.count});
    for (int i = 0; i < upright.child_count; i++)
        if (upright.children[i] != turned.parent)
            add_child(&turned, upright.children[i], upright.subtrees[i]);
    return turned;
}

/* The `ahead` islands after the top hang from it in one direction, and the rest in the other. */
static struct branch branch_of_cut_ring(int islands, int island, int top, int ahead)
{
    const int next = rank_after(island, 1, islands);
    const int previous = rank_after(island, -1, islands);
    const int distance = rank_after(island, -top, islands);
    struct branch branch = {.parent = NOBODY};
    if (distance > 0)
        branch.parent = distance <= ahead ? previous : next;
    if (distance < ahead)
        add_child(&branch, next, (struct subtree){next, ahead - distance});
    const int behind = rank_after(distance, -1, islands) - ahead;
    if (behind > 0)
        add_child(&branch, previous,
                  (struct subtree){rank_after(island, -behind, islands), behind});
    return branch;
}

struct branch branch_of_chain(int islands, int island, int top)
{
    return branch_of_cut_ring(islands, island, top, islands - 1);
}

struct branch branch_of_ring(int islands, int island, int top)
{
    return branch_of_cut_ring(islands, island, top, islands / 2);
}

int tree_with_leaf(int islands, int island)
{
    return span_of(node_of(islands, 0, island)) > 1;
}

/* The top's left subtree is full, and its right one has the rest. */
int tree_diameter(int islands)
{
    const int left = floor_log2(islands);
    const int rest = islands - (1 << left);
    const int through_top = left + (rest > 0 ? floor_log2(rest) + 1 : 0);
    return through_top > 2 * (left - 1) ? through_top : 2 * (left - 1);
}

int tree_degree(int islands)
{
    return (int)size_min(islands - 1, 3);
}
