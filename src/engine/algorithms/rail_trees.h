/*
 * The rings and trees that connect islands. Rail r is the group of the ranks with local rank r, and
 * that rank is the rail's leader in its island. Local ranks beyond the smallest island's size lead
 * no rail. Every rail has the same edges: a ring, and two binary trees in which no island is an
 * inner node twice. Plans only choose among these edges and their directions, because each network
 * peer costs pinned memory.
 */
#ifndef MUSTER_ENGINE_ALGORITHMS_RAIL_TREES_H
#define MUSTER_ENGINE_ALGORITHMS_RAIL_TREES_H

#include "common/exec/layout.h"

enum { MAX_RAILS = 72 /* an NVL72 rack's NICs */, TREES = 2, NO_NODE = -1 };

/* Two peers in the ring of all ranks, two in the rail's ring, and three and one in the trees. */
enum { MAX_NET_PEERS = 8 };

static inline int rail_count(const struct layout *layout)
{
    return (int)size_min(layout->min_island_size, MAX_RAILS);
}

/* Consecutive islands. Island 0 follows the last. */
struct subtree {
    int first;
    int count;
};

int subtree_ranks(const struct layout *layout, struct subtree subtree);

/* An island's neighbours in some tree of islands. The root's parent is NO_NODE. */
struct tree_node {
    int parent;
    int child_count;
    int children[3];
    struct subtree subtrees[3]; /* each child, with all the islands below it */
};

struct tree_node rail_tree_node(int islands, int tree, int island);

/* The same edges, directed so that `tree_root` is the root. */
struct tree_node rail_rerooted_tree_node(int islands, int tree, int island, int tree_root);

/* The ring, cut before `tree_root`. */
struct tree_node rail_chain_node(int islands, int island, int tree_root);

/* The ring, cut opposite `tree_root`, which so reaches every island in islands / 2 hops. */
struct tree_node rail_ring_node(int islands, int island, int tree_root);

/* A tree in which the island is a leaf. */
int rail_tree_with_leaf(int islands, int island);

/* For either tree: the hops of its longest path, and the most neighbours of any island. */
int rail_tree_diameter(int islands);
int rail_tree_degree(int islands);

#endif
