/*
 * The Simple primitives for steps whose sources arrive by bulk loads. The wait warp and the workers
 * go through a step's pieces in the same order: a copy pair by pair, and a reduction offset by
 * offset, with one piece from every source.
 */
#ifndef MUSTER_KERNELS_CUDA_PROTOCOLS_PRIMS_BULK_CUH
#define MUSTER_KERNELS_CUDA_PROTOCOLS_PRIMS_BULK_CUH

#include "kernels/cuda/bulk_loads.cuh"
#include "kernels/cuda/protocols/prims_simple.cuh"

/* The rows of a piece. A thread has an accumulator for each row, and an average's are large. */
template <typename Reduction>
constexpr uint32_t BULK_ROWS = Reduction::IS_FLOAT_AVERAGE ? 2 : 4;

/* For a whole warp. */
DEVICE bool all_whole_vectors(const extent *extents, uint32_t count)
{
    bool whole = true;
#pragma unroll 1
    for (uint32_t i = threadIdx.x % WARP; i < count; i += WARP)
        whole &= ((uintptr_t)extents[i].address | extents[i].length) % VECTOR == 0;
    return __all_sync(~0U, whole);
}

/* Calls `reduce` with a reduction's operands, or with each pair of a copy that changes something.
 */
template <typename Reduction, typename Reduce>
DEVICE void for_each_reduction(const step_operands &step, bool is_copy, Reduce reduce)
{
#pragma unroll 1
    for (uint32_t i = 0; i < (is_copy ? step.source_count : 1); i++) {
        const extent from = step.sources[i];
        if (is_copy && from.address == step.destinations[i].address &&
            !(Reduction::SCALES && from.scaled))
            continue;
        reduce(step_operands{step.sources + i, step.destinations + i, step.scalars + i,
                             is_copy ? 1 : step.source_count,
                             is_copy ? 1 : step.destination_count});
    }
}

/* For the wait warp. It calls `before_load` before each piece. */
template <typename BeforeLoad>
DEVICE void load_bulk(bulk_ring &ring, const step_operands &operands, BeforeLoad before_load)
{
    const uint32_t length = operands.sources[0].length;
#pragma unroll 1
    for (uint32_t offset = 0; offset < length; offset += ring.buffer_bytes) {
#pragma unroll 1
        for (uint32_t s = 0; s < operands.source_count; s++) {
            before_load();
            bulk_ring_load(ring, operands.sources[s].address + offset,
                           min(length - offset, ring.buffer_bytes));
        }
    }
}

/* Replaces the first source's vectors with their reduction over all sources. */
template <typename Reduction, uint32_t ROWS>
DEVICE void reduce_pieces(bulk_ring &ring, const step_operands &operands, uint32_t bytes,
                          const reduce_args &args, ulonglong2 (&vectors)[ROWS])
{
    if constexpr (Reduction::TAKES_PARTIALS)
        if (args.inputs == operands.source_count)
            return reduce_pieces<typename Reduction::of_whole_inputs>(ring, operands, bytes, args,
                                                                      vectors);
    vector_total<Reduction> totals[ROWS];
#pragma unroll
    for (uint32_t row = 0; row < ROWS; row++)
        totals[row].accumulate(operands, 0, true, vectors[row], args);
    if (passes_through(operands, args))
        return;
#pragma unroll 1
    for (uint32_t s = 1; s < operands.source_count; s++) {
        bulk_ring_take(ring, bytes, vectors);
#pragma unroll
        for (uint32_t row = 0; row < ROWS; row++)
            if (row * ROW_BYTES < bytes)
                totals[row].accumulate(operands, s, false, vectors[row], args);
    }
#pragma unroll
    for (uint32_t row = 0; row < ROWS; row++)
        if (row * ROW_BYTES < bytes)
            vectors[row] = totals[row].finish(args);
}

/* For the worker warps. Reduces what load_bulk has loaded into every destination. */
template <typename Reduction>
DEVICE void reduce_bulk(bulk_ring &ring, const step_operands &operands, const reduce_args &args)
{
    const uint32_t length = operands.sources[0].length;
    const uint32_t destinations =
        operands.destination_count - last_is_in_place<Reduction>(operands, args);
    const uint32_t first = threadIdx.x * VECTOR;
#pragma unroll 1
    for (uint32_t offset = 0; offset < length; offset += ring.buffer_bytes) {
        const uint32_t bytes = min(length - offset, ring.buffer_bytes);
        ulonglong2 vectors[BULK_ROWS<Reduction>] = {};
        bulk_ring_take(ring, bytes, vectors);
        if (Reduction::SCALES || !passes_through(operands, args))
            reduce_pieces<Reduction>(ring, operands, bytes, args, vectors);
#pragma unroll 2
        for (uint32_t d = 0; d < destinations; d++) {
            const extent to = operands.destinations[d];
#pragma unroll
            for (uint32_t row = 0; row < BULK_ROWS<Reduction>; row++)
                if (first + row * ROW_BYTES < bytes)
                    store_vector(to.address + offset + first + row * ROW_BYTES, to.is_link,
                                 vectors[row]);
        }
    }
}

#endif
