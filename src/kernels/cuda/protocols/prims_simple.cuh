/*
 * The Simple primitives, which move large data with many warps. Speed depends on the loads in
 * flight, so every loop issues a batch of 16-byte loads before it uses the first.
 */
#ifndef MUSTER_KERNELS_CUDA_PROTOCOLS_PRIMS_SIMPLE_CUH
#define MUSTER_KERNELS_CUDA_PROTOCOLS_PRIMS_SIMPLE_CUH

#include "kernels/cuda/launch.h"
#include "kernels/cuda/load_store.cuh"
#include "kernels/cuda/reduction.cuh"

enum { LOADS_IN_FLIGHT = 8, TILE = WARP * VECTOR * LOADS_IN_FLIGHT };

/* For copies that never scale. */
typedef reduction<byte_format, REDUCE_SUM> bytewise;

/* One warp copies the tile at `start`. `scalars` is a pack, for a source that is scaled. */
template <typename Reduction = bytewise>
DEVICE void copy_tile(const extent &from, const extent &to, uint32_t start, uint64_t scalars = 0)
{
    const bool scales = Reduction::SCALES && from.scaled;
    const uint32_t lane = threadIdx.x % WARP;
    const uint32_t end = min(start + TILE, (uint32_t)from.length);
    uint32_t copied = start;
    if (((uintptr_t)from.address | (uintptr_t)to.address) % VECTOR == 0) {
        copied = end / VECTOR * VECTOR;
        const uint32_t first = start + lane * VECTOR;
        ulonglong2 vectors[LOADS_IN_FLIGHT] = {};
#pragma unroll
        for (uint32_t i = 0; i < LOADS_IN_FLIGHT; i++)
            if (first + i * WARP * VECTOR < copied)
                vectors[i] = load_vector(from.address + first + i * WARP * VECTOR);
#pragma unroll
        for (uint32_t i = 0; i < LOADS_IN_FLIGHT && scales; i++)
            vectors[i] = make_ulonglong2(Reduction::scale(vectors[i].x, scalars),
                                         Reduction::scale(vectors[i].y, scalars));
#pragma unroll
        for (uint32_t i = 0; i < LOADS_IN_FLIGHT; i++)
            if (first + i * WARP * VECTOR < copied)
                store_vector(to.address + first + i * WARP * VECTOR, to.is_link, vectors[i]);
    }
#pragma unroll 1
    for (uint32_t offset = copied + lane * PACK; offset < end; offset += WARP * PACK) {
        const uint64_t pack = load_pack(from, offset);
        store_pack(to, offset, scales ? Reduction::scale(pack, scalars) : pack);
    }
}

/* Copies source i to destination i. The warps take tiles in turn, across all the pairs. */
template <uint32_t THREADS, typename Reduction = bytewise>
DEVICE void copy_simple(const step_operands &operands)
{
    uint32_t tile = threadIdx.x / WARP;
#pragma unroll 1
    for (uint32_t pair = 0; pair < operands.source_count; pair++) {
        const extent from = operands.sources[pair];
        const bool scales = Reduction::SCALES && from.scaled;
        const bool in_place = from.address == operands.destinations[pair].address && !scales;
        const uint32_t tiles = in_place ? 0 : (from.length + TILE - 1) / TILE;
#pragma unroll 1
        for (; tile < tiles; tile += THREADS / WARP)
            copy_tile<Reduction>(from, operands.destinations[pair], tile * TILE,
                                 scales ? operands.scalars[pair] : 0);
        tile -= tiles;
    }
}

/* A single source is copied bit for bit; converting it could change an infinity or a NaN. */
DEVICE bool passes_through(const step_operands &operands, const reduce_args &args)
{
    return operands.source_count == 1 && args.divisor == 0;
}

template <typename Reduction>
DEVICE uint64_t scaled_pack(const step_operands &operands, uint32_t source, uint64_t pack)
{
    return Reduction::SCALES && operands.sources[source].scaled
               ? Reduction::scale(pack, operands.scalars[source])
               : pack;
}

/* The accumulators of one vector. */
template <typename Reduction>
struct vector_total {
    typename Reduction::accumulator low, high;

    __device__ __forceinline__ void accumulate(const step_operands &operands, uint32_t source,
                                               bool first, ulonglong2 &vector,
                                               const reduce_args &args)
    {
        vector.x = scaled_pack<Reduction>(operands, source, vector.x);
        vector.y = scaled_pack<Reduction>(operands, source, vector.y);
        if (first) {
            low = Reduction::start(vector.x, args);
            high = Reduction::start(vector.y, args);
        } else {
            Reduction::include(low, vector.x, source, args);
            Reduction::include(high, vector.y, source, args);
        }
    }
    __device__ __forceinline__ ulonglong2 finish(const reduce_args &args) const
    {
        return make_ulonglong2(Reduction::finish(low, args), Reduction::finish(high, args));
    }
};

/* Up to SOURCES sources: a thread keeps several vectors of each in flight. */
template <uint32_t SOURCES, typename Reduction>
DEVICE void reduce_few(const step_operands &operands, uint32_t length, const reduce_args &args)
{
    enum { VECTORS = LOADS_IN_FLIGHT / SOURCES, STRIDE = WORKER_THREADS * VECTOR };
    const auto has = [&](uint32_t s) { return s == 0 || s < operands.source_count; };
#pragma unroll 1
    for (uint32_t offset = threadIdx.x * VECTOR; offset < length; offset += VECTORS * STRIDE) {
        const char *from[SOURCES];
#pragma unroll
        for (uint32_t s = 0; s < SOURCES; s++)
            from[s] = operands.sources[has(s) ? s : 0].address + offset;
        ulonglong2 vectors[VECTORS][SOURCES] = {};
#pragma unroll
        for (uint32_t i = 0; i < VECTORS; i++)
#pragma unroll
            for (uint32_t s = 0; s < SOURCES; s++)
                if (offset + i * STRIDE < length && has(s))
                    vectors[i][s] = load_vector(from[s] + i * STRIDE);
#pragma unroll
        for (uint32_t i = 0; i < VECTORS; i++) {
            vector_total<Reduction> total;
#pragma unroll
            for (uint32_t s = 0; s < SOURCES; s++)
                if (has(s))
                    total.accumulate(operands, s, s == 0, vectors[i][s], args);
            if (!passes_through(operands, args))
                vectors[i][0] = total.finish(args);
        }
#pragma unroll 1
        for (uint32_t d = 0; d < operands.destination_count; d++) {
            const extent to = operands.destinations[d];
#pragma unroll
            for (uint32_t i = 0; i < VECTORS; i++)
                if (offset + i * STRIDE < length)
                    store_vector(to.address + offset + i * STRIDE, to.is_link, vectors[i][0]);
        }
    }
}

template <uint32_t BATCH, typename Reduction, typename AddressOf>
DEVICE void accumulate_batch(vector_total<Reduction> &total, const step_operands &operands,
                             uint32_t base, const reduce_args &args, AddressOf address_of)
{
    ulonglong2 vectors[BATCH] = {};
#pragma unroll
    for (uint32_t i = 0; i < BATCH; i++)
        if (base + i < operands.source_count)
            vectors[i] = load_vector(address_of(i));
#pragma unroll
    for (uint32_t i = 0; i < BATCH; i++)
        if (base + i < operands.source_count)
            total.accumulate(operands, base + i, i == 0 && base == 0, vectors[i], args);
}

/* More sources: a thread keeps one vector in flight from each source of a batch. */
template <typename Reduction>
DEVICE void reduce_many(const step_operands &operands, uint32_t length, const reduce_args &args)
{
    /* An average of partial results has no registers to spare for the first batch. */
    enum { BATCH = 8, KEPT = Reduction::TAKES_PARTIALS ? 0 : BATCH };
    /* In registers, or the compiler may put a read of shared memory between any two loads. */
    const char *first_batch[BATCH];
#pragma unroll
    for (uint32_t i = 0; i < BATCH; i++)
        first_batch[i] = operands.sources[min(i, operands.source_count - 1)].address;
#pragma unroll 1
    for (uint32_t offset = threadIdx.x * VECTOR; offset < length;
         offset += WORKER_THREADS * VECTOR) {
        vector_total<Reduction> total = {};
        if (KEPT > 0)
            accumulate_batch<BATCH>(total, operands, 0, args,
                                    [&](uint32_t i) { return first_batch[i] + offset; });
#pragma unroll 1
        for (uint32_t base = KEPT; base < operands.source_count; base += BATCH)
            accumulate_batch<BATCH>(total, operands, base, args, [&](uint32_t i) {
                return operands.sources[base + i].address + offset;
            });
        const ulonglong2 result = total.finish(args);
#pragma unroll 2
        for (uint32_t d = 0; d < operands.destination_count; d++) {
            const extent to = operands.destinations[d];
            store_vector(to.address + offset, to.is_link, result);
        }
    }
}

/* Reduces pack by pack from `start`: the end of an extent, or all of a misaligned extent. */
template <typename Reduction>
DEVICE void reduce_packs(const step_operands &operands, uint32_t start, const reduce_args &args)
{
#pragma unroll 1
    for (uint32_t offset = start + threadIdx.x * PACK; offset < operands.sources[0].length;
         offset += WORKER_THREADS * PACK) {
        uint64_t pack = scaled_pack<Reduction>(operands, 0, load_pack(operands.sources[0], offset));
        typename Reduction::accumulator total = Reduction::start(pack, args);
#pragma unroll 1
        for (uint32_t s = 1; s < operands.source_count; s++)
            Reduction::include(
                total, scaled_pack<Reduction>(operands, s, load_pack(operands.sources[s], offset)),
                s, args);
        if (!passes_through(operands, args))
            pack = Reduction::finish(total, args);
#pragma unroll 1
        for (uint32_t d = 0; d < operands.destination_count; d++)
            store_pack(operands.destinations[d], offset, pack);
    }
}

DEVICE bool all_aligned(const extent *extents, uint32_t count)
{
    bool aligned = true;
#pragma unroll 1
    for (uint32_t i = threadIdx.x % WARP; i < count; i += WARP)
        aligned &= (uintptr_t)extents[i].address % VECTOR == 0;
    return __all_sync(~0U, aligned);
}

/* In place, a rank that forwards its input need not copy it. Plans list its own output last. */
template <typename Reduction>
DEVICE bool last_is_in_place(const step_operands &operands, const reduce_args &args)
{
    const extent from = operands.sources[0];
    return passes_through(operands, args) && !(Reduction::SCALES && from.scaled) &&
           from.address == operands.destinations[operands.destination_count - 1].address;
}

/* For the worker warps. Reduces the sources, which have equal lengths, into every destination. */
template <typename Reduction>
DEVICE void reduce_simple(step_operands operands, const reduce_args &args)
{
    if constexpr (Reduction::TAKES_PARTIALS)
        if (args.inputs == operands.source_count)
            return reduce_simple<typename Reduction::of_whole_inputs>(operands, args);
    operands.destination_count -= last_is_in_place<Reduction>(operands, args);
    const bool aligned = all_aligned(operands.sources, operands.source_count) &&
                         all_aligned(operands.destinations, operands.destination_count);
    const uint32_t in_vectors = aligned ? operands.sources[0].length / VECTOR * VECTOR : 0;
    if (operands.source_count <= 2)
        reduce_few<2, Reduction>(operands, in_vectors, args);
    else if (operands.source_count <= 4 && !Reduction::TAKES_PARTIALS)
        reduce_few<4, Reduction>(operands, in_vectors, args);
    else
        reduce_many<Reduction>(operands, in_vectors, args);
    reduce_packs<Reduction>(operands, in_vectors, args);
}

#endif
