/* The step of a zero-copy alltoall in place; see work_swaps. */
#ifndef MUSTER_KERNELS_CUDA_ALLTOALL_IN_PLACE_CUH
#define MUSTER_KERNELS_CUDA_ALLTOALL_IN_PLACE_CUH

#include "kernels/cuda/protocols/prims_simple.cuh"

enum { SWAP_VECTORS = LOADS_IN_FLIGHT / 2, SWAP_TILE = WARP * VECTOR * SWAP_VECTORS };

/* One warp swaps the tile at `start` of two extents of equal length. */
DEVICE void swap_tile(const extent &own, const extent &peers, uint32_t start)
{
    const uint32_t lane = threadIdx.x % WARP;
    const uint32_t end = min(start + SWAP_TILE, (uint32_t)own.length);
    uint32_t swapped = start;
    if (((uintptr_t)own.address | (uintptr_t)peers.address) % VECTOR == 0) {
        swapped = end / VECTOR * VECTOR;
        ulonglong2 vectors[SWAP_VECTORS][2] = {};
#pragma unroll
        for (uint32_t i = 0, at = start + lane * VECTOR; i < SWAP_VECTORS;
             i++, at += WARP * VECTOR) {
            if (at < swapped) {
                vectors[i][0] = load_vector(peers.address + at);
                vectors[i][1] = load_vector(own.address + at);
            }
        }
#pragma unroll
        for (uint32_t i = 0, at = start + lane * VECTOR; i < SWAP_VECTORS;
             i++, at += WARP * VECTOR) {
            if (at < swapped) {
                store_vector(own.address + at, false, vectors[i][0]);
                store_vector(peers.address + at, false, vectors[i][1]);
            }
        }
    }
#pragma unroll 1
    for (uint32_t offset = swapped + lane * PACK; offset < end; offset += WARP * PACK) {
        const uint64_t incoming = load_pack(peers, offset), outgoing = load_pack(own, offset);
        store_pack(own, offset, incoming);
        store_pack(peers, offset, outgoing);
    }
}

/*
 * For the worker warps. In `plan_pairs`, a source's chunk is the peer's rank, and a destination's
 * chunk is this rank.
 */
DEVICE void swap_simple(const step_operands &operands, const operand *plan_pairs)
{
    const uint32_t rank = plan_pairs[operands.source_count].chunk;
    uint32_t tile = threadIdx.x / WARP;
#pragma unroll 1
    for (uint32_t pair = 0; pair < operands.source_count; pair++) {
        const uint32_t peer = plan_pairs[pair].chunk;
        extent own = operands.sources[pair], peers = operands.destinations[pair];
        const uint32_t first = swap_first_part(own.length);
        const uint32_t start = rank < peer ? 0 : first;
        own.length = peers.length = rank == peer ? 0 : rank < peer ? first : own.length - first;
        own.address += start;
        peers.address += start;
        const uint32_t tiles = (own.length + SWAP_TILE - 1) / SWAP_TILE;
#pragma unroll 1
        for (; tile < tiles; tile += WORKER_THREADS / WARP)
            swap_tile(own, peers, tile * SWAP_TILE);
        tile -= tiles;
    }
}

#endif
