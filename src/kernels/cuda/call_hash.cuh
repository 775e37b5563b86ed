/*
 * A rank's call hash of collectives (see common/exec/fifo_link.h). It stays in the GPU's memory, so
 * that it counts every replay of a graph. Each block reads and writes only its own copy, since it
 * may end before another block has started. Block 0 also writes the copies of the blocks that a
 * launch does not have.
 */
#ifndef MUSTER_KERNELS_CUDA_CALL_HASH_CUH
#define MUSTER_KERNELS_CUDA_CALL_HASH_CUH

#include "kernels/cuda/launch.h"
#include "kernels/cuda/memory_order.cuh"

/* Call it after the previous kernel has ended. */
DEVICE uint64_t load_call_hash(const endpoint &self)
{
    return load_relaxed(&self.call_hashes[blockIdx.x]);
}

/* For one whole warp of every block, after a barrier that follows the block's last load. */
DEVICE void save_call_hash(const endpoint &self, uint64_t call_hash)
{
    static_assert(MAX_CHANNELS == 2 * WARP, "each lane has two copies");
#pragma unroll
    for (uint32_t i = 0, copy = threadIdx.x % WARP; i < 2; i++, copy += WARP)
        if (copy == blockIdx.x || (blockIdx.x == 0 && copy >= gridDim.x))
            self.call_hashes[copy] = call_hash;
}

/* What a launch of p2p ops adds to their signatures. `before` comes from load_call_hash. */
template <int CAPACITY>
DEVICE uint64_t call_hash_of_shards(const p2p_op_list<CAPACITY> &launch, uint64_t before)
{
    if (launch.p2p_ops[0].operation == OPERATION_P2P)
        return 0;
    return launch.signature ? call_hash_next(before, launch.signature) : before;
}

#endif
