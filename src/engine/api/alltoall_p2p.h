/*
 * Collectives that only move shares, as messages. Across a network they have no plan: one would
 * name every rank, and each link that a plan names needs the collective traffic class's many large
 * slots.
 */
#ifndef MUSTER_ENGINE_API_ALLTOALL_P2P_H
#define MUSTER_ENGINE_API_ALLTOALL_P2P_H

#include "common/exec/work.h"

/*
 * Lists a rank's part of an alltoall, gather or scatter, in the order of group_order_p2p_ops.
 * Returns how many there are, at most two for each rank.
 */
size_t alltoall_p2p_list_ops(const struct work *work, int rank, int ranks, struct p2p_op *list);

#endif
