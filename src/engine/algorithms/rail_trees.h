/*
 * The shapes in which islands are joined. Rail r is the rank in local rank r of every island, its
 * holder there; local ranks beyond the smallest island's hold none. Every rail has the same edges:
 * a ring, and two binary trees in which no island is an inner node twice. Plans only choose among
 * those edges and turn them, because each network peer costs pinned memory.
 */
#ifndef MUSTER_ENGINE_ALGORITHMS_RAIL_TREES_H
#define MUSTER_ENGINE_ALGORITHMS_RAIL_TREES_H

#include "common/exec/layout.h"

enum { MAX_RAILS = 72 /* an NVL72 rack's NICs */, TREES = 2, NOBODY = -1 };

/* Two in the ring of all ranks, two in its rail's ring, and three and one in the trees. */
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

/* An island's neighbours in some tree of islands. The top has NOBODY for a parent. */
struct branch {
    int parent;
    int child_count;
    int children[3];
    struct subtree subtrees[3]; /* each child, with all that lie below it */
};

struct branch branch_of_tree(int islands, int tree, int island);

/* The same edges, turned so that `top` is the top. */
struct branch branch_of_turned_tree(int islands, int tree, int island, int top);

/* The ring, cut before `top`. */
struct branch branch_of_chain(int islands, int island, int top);

/* The ring, cut opposite `top`, which reaches every island in islands / 2 hops. */
struct branch branch_of_ring(int islands, int island, int top);

/* A tree in which the island is a leaf. */
int tree_with_leaf(int islands, int island);

/* Of either tree: the hops of its longest path, and the most neighbours of any island. */
int tree_diameter(int islands);
int tree_degree(int islands);

#endif
