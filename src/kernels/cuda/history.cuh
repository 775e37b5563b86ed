/*
 * A rank's history of collectives (see common/link.h). It stays in the GPU's memory, so that it
 * counts every replay of a graph. Each block reads and writes only a copy of its own, since it may
 * end before another has started; block 0 also writes the copies of the blocks that a launch lacks.
 */
#ifndef MUSTER_KERNELS_CUDA_HISTORY_CUH
#define MUSTER_KERNELS_CUDA_HISTORY_CUH

#include "kernels/cuda/launch.h"
#include "kernels/cuda/order.cuh"

/* Once the previous kernel has ended. */
DEVICE uint64_t load_history(const endpoint &self)
{
    return load_relaxed(&self.histories[blockIdx.x]);
}

/* For the first warp of every block, after a barrier that follows the block's last load. */
DEVICE void save_history(const endpoint &self, uint64_t history)
{
    if (threadIdx.x == 0)
        self.histories[blockIdx.x] = history;
#pragma unroll 1
    for (uint32_t copy = gridDim.x + threadIdx.x; blockIdx.x == 0 && copy < self.geometry.channels;
         copy += WARP)
        self.histories[copy] = history;
}

/* What a launch of transfers passes to transfer_history. */
template <int CAPACITY>
DEVICE uint64_t history_of_shares(const transfer_list<CAPACITY> &launch)
{
    if (launch.transfers[0].operation == OPERATION_TRANSFER)
        return 0;
    const uint64_t before = load_history(launch.head.self);
    return launch.signature ? hash_word(before, launch.signature) : before;
}

#endif
