/*
 * Running an alltoall, a gather or a scatter as p2p ops. Across a network they have no plan: a plan
 * would name every rank, and each link that a plan names needs many large slots.
 */
#ifndef MUSTER_ENGINE_API_ALLTOALL_P2P_H
#define MUSTER_ENGINE_API_ALLTOALL_P2P_H

#include "common/exec/work.h"

/* Lists at most two ops for each rank, in the order of group_order_p2p_ops. Returns how many. */
size_t alltoall_p2p_list_ops(const struct work *work, int rank, int ranks, struct p2p_op *list);

#endif
