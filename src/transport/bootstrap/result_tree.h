/*
 * The tree down which the ranks of a large job forward the result of an all-gather, so that the
 * root sends that result once and not to every rank.
 *
 * The last of every eight ranks is a forwarder, for the other seven and for four more forwarders.
 * Launchers fill one host after another, so a result crosses the network about once for each host.
 *
 * The tree only carries data, and decides nothing. Each rank keeps its own connection to the root,
 * and reports there whether it got the result. The root sends the result to those that did not. So
 * a forwarder that is dead or frozen is missed, and named, by the root like any other rank.
 */
#ifndef MUSTER_TRANSPORT_BOOTSTRAP_RESULT_TREE_H
#define MUSTER_TRANSPORT_BOOTSTRAP_RESULT_TREE_H

#include "common/log.h"
#include "transport/bootstrap/rank_sockets.h"

enum { RESULT_TREE_ROOT = -1 };

/* Smaller jobs and smaller results take less time without the tree. */
bool result_tree_exists(int ranks);
bool result_tree_carries(int ranks, size_t bytes_of_each_rank);

/* The rank that forwards to `rank`, or RESULT_TREE_ROOT. */
int result_tree_parent(int rank, int ranks);

/* One rank's place in the tree. It belongs to the thread that does the all-gathers. */
struct result_tree {
    struct bootstrap *bootstrap;
    const struct local_settings *settings;
    const struct log *log;
    bool listens;
    struct rank_sockets children; /* while it listens; `id.location` says where */
    uint64_t bytes_moved;
};

/*
 * The first three fields must be set. A forwarder starts to listen, at loopback if the root does.
 * If it cannot, it logs that, and the root serves its children.
 */
void result_tree_open(struct result_tree *tree, const struct unique_id *root);
void result_tree_close(struct result_tree *tree);

/*
 * Fetches the result into `all` if the order names a parent, and serves the children. False if the
 * result has not come. It ends within the order's time, and soon after the job has failed.
 */
bool result_tree_forward(struct result_tree *tree, const struct wire_forward_order *order,
                         void *all, size_t bytes);

#endif
