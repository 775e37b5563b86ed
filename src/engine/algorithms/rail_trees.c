/*
 * The rings and trees that connect islands.
 *
 * A tree's nodes are the numbers from 1 to the count of islands, in the order of a binary search
 * tree. A node's lowest set bit is its span: its subtree is all numbers nearer than that. So the
 * odd numbers are the leaves, and numbering the islands once more, shifted by one, makes a leaf of
 * every inner node.
 */
#include "engine/algorithms/rail_trees.h"

#include <stdlib.h>

#include "engine/algorithms/algorithm.h"

/* Island 0, the usual root, is the root of tree 0 when the count of islands is a power of two. */
static int number_of(int islands, int tree, int island)
{
    return rank_after(island, tree - 1, islands) + 1;
}

static int island_at(int islands, int tree, int number)
{
    return rank_after(number, -tree, islands);
}

static int span_of(int number)
{
    return number & -number;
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

static struct subtree subtree_of(int islands, int tree, int number)
{
    const int first = number - span_of(number) + 1;
    const int last = (int)size_min(number + span_of(number) - 1, islands);
    return (struct subtree){island_at(islands, tree, first), last - first + 1};
}

static void add_child(struct tree_node *node, int island, struct subtree subtree)
{
    node->subtrees[node->child_count] = subtree;
    node->children[node->child_count++] = island;
}

/* If the last subtree is not full, the search for a parent or a child skips the missing nodes. */
struct tree_node rail_tree_node(int islands, int tree, int island)
{
    const int number = number_of(islands, tree, island);
    struct tree_node node = {.parent = NO_NODE};
    if (number != 1 << floor_log2(islands)) {
        int above = number;
        do
            above = (above - span_of(above)) | 2 * span_of(above);
        while (above > islands);
        node.parent = island_at(islands, tree, above);
    }
    int offset_to_child = span_of(number) / 2;
    if (offset_to_child > 0)
        add_child(&node, island_at(islands, tree, number - offset_to_child),
                  subtree_of(islands, tree, number - offset_to_child));
    while (number + offset_to_child > islands)
        offset_to_child /= 2;
    if (offset_to_child > 0)
        add_child(&node, island_at(islands, tree, number + offset_to_child),
                  subtree_of(islands, tree, number + offset_to_child));
    return node;
}

struct tree_node rail_rerooted_tree_node(int islands, int tree, int island, int tree_root)
{
    const struct tree_node original = rail_tree_node(islands, tree, island);
    const int number = number_of(islands, tree, island);
    const int offset = number_of(islands, tree, tree_root) - number;
    if (abs(offset) >= span_of(number))
        return original;

    struct tree_node rerooted = {.parent = offset == 0 ? NO_NODE : original.children[offset > 0]};
    const struct subtree own = subtree_of(islands, tree, number);
    if (original.parent != NO_NODE)
        add_child(&rerooted, original.parent,
                  (struct subtree){(own.first + own.count) % islands, islands - own.count});
    for (int i = 0; i < original.child_count; i++)
        if (original.children[i] != rerooted.parent)
            add_child(&rerooted, original.children[i], original.subtrees[i]);
    return rerooted;
}

/* The `ahead` islands after the root form a chain in one direction, and the rest in the other. */
static struct tree_node cut_ring_node(int islands, int island, int tree_root, int ahead)
{
    const int next = rank_after(island, 1, islands);
    const int previous = rank_after(island, -1, islands);
    const int distance = rank_after(island, -tree_root, islands);
    struct tree_node node = {.parent = NO_NODE};
    if (distance > 0)
        node.parent = distance <= ahead ? previous : next;
    if (distance < ahead)
        add_child(&node, next, (struct subtree){next, ahead - distance});
    const int behind = rank_after(distance, -1, islands) - ahead;
    if (behind > 0)
        add_child(&node, previous, (struct subtree){rank_after(island, -behind, islands), behind});
    return node;
}

struct tree_node rail_chain_node(int islands, int island, int tree_root)
{
    return cut_ring_node(islands, island, tree_root, islands - 1);
}

struct tree_node rail_ring_node(int islands, int island, int tree_root)
{
    return cut_ring_node(islands, island, tree_root, islands / 2);
}

int rail_tree_with_leaf(int islands, int island)
{
    return span_of(number_of(islands, 0, island)) > 1;
}

/* The root's left subtree is full, and its right subtree has the rest. */
int rail_tree_diameter(int islands)
{
    const int left = floor_log2(islands);
    const int rest = islands - (1 << left);
    const int through_root = left + (rest > 0 ? floor_log2(rest) + 1 : 0);
    return through_root > 2 * (left - 1) ? through_root : 2 * (left - 1);
}

int rail_tree_degree(int islands)
{
    return (int)size_min(islands - 1, 3);
}
