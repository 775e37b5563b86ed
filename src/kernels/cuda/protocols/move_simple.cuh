/*
 * Moving bulk data with many warps. Speed is a matter of loads in flight, so every loop issues
 * a batch of 16-byte loads before it uses the first.
 */
#ifndef MUSTER_KERNELS_CUDA_PROTOCOLS_MOVE_SIMPLE_CUH
#define MUSTER_KERNELS_CUDA_PROTOCOLS_MOVE_SIMPLE_CUH

#include "kernels/cuda/extent.cuh"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/reduction.cuh"

enum { LOADS_IN_FLIGHT = 8, TILE = WARP * VECTOR * LOADS_IN_FLIGHT };

/* For copies that never scale. */
typedef reduction<byte_format, FOLD_SUM> bytewise;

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

/* Copies source i to destination i. Tiles are dealt to warps in turn, across all the pairs. */
template <uint32_t THREADS, typename Reduction = bytewise>
DEVICE void copy_simple(const operands &move)
{
    uint32_t tile = threadIdx.x / WARP;
#pragma unroll 1
    for (uint32_t pair = 0; pair < move.source_count; pair++) {
        const extent from = move.sources[pair];
        const bool scales = Reduction::SCALES && from.scaled;
        const bool in_place = from.address == move.destinations[pair].address && !scales;
        const uint32_t tiles = in_place ? 0 : (from.length + TILE - 1) / TILE;
#pragma unroll 1
        for (; tile < tiles; tile += THREADS / WARP)
            copy_tile<Reduction>(from, move.destinations[pair], tile * TILE,
                                 scales ? move.scalars[pair] : 0);
        tile -= tiles;
    }
}

/* A lone source passes through bit for bit; converting it could change an infinity or a NaN. */
DEVICE bool passes_through(const operands &move, const variant &how)
{
    return move.source_count == 1 && how.divisor == 0;
}

template <typename Reduction>
DEVICE uint64_t scaled_pack(const operands &move, uint32_t source, uint64_t pack)
{
    return Reduction::SCALES && move.sources[source].scaled
               ? Reduction::scale(pack, move.scalars[source])
               : pack;
}

/* A reduction of one vector, under way. */
template <typename Reduction>
struct vector_total {
    typename Reduction::accumulator low, high;

    __device__ __forceinline__ void take(const operands &move, uint32_t source, bool first,
                                         ulonglong2 &vector, const variant &how)
    {
        vector.x = scaled_pack<Reduction>(move, source, vector.x);
        vector.y = scaled_pack<Reduction>(move, source, vector.y);
        if (first) {
            low = Reduction::start(vector.x, how);
            high = Reduction::start(vector.y, how);
        } else {
            Reduction::include(low, vector.x, source, how);
            Reduction::include(high, vector.y, source, how);
        }
    }
    __device__ __forceinline__ ulonglong2 finish(const variant &how) const
    {
        return make_ulonglong2(Reduction::finish(low, how), Reduction::finish(high, how));
    }
};

/* Up to SOURCES sources: a thread keeps several vectors of each in flight. */
template <uint32_t SOURCES, typename Reduction>
DEVICE void reduce_few(const operands &move, uint32_t length, const variant &how)
{
    enum { VECTORS = LOADS_IN_FLIGHT / SOURCES, STRIDE = MOVERS * VECTOR };
    const auto has = [&](uint32_t s) { return s == 0 || s < move.source_count; };
#pragma unroll 1
    for (uint32_t offset = threadIdx.x * VECTOR; offset < length; offset += VECTORS * STRIDE) {
        const char *from[SOURCES];
#pragma unroll
        for (uint32_t s = 0; s < SOURCES; s++)
            from[s] = move.sources[has(s) ? s : 0].address + offset;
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
                    total.take(move, s, s == 0, vectors[i][s], how);
            if (!passes_through(move, how))
                vectors[i][0] = total.finish(how);
        }
#pragma unroll 1
        for (uint32_t d = 0; d < move.destination_count; d++) {
            const extent to = move.destinations[d];
#pragma unroll
            for (uint32_t i = 0; i < VECTORS; i++)
                if (offset + i * STRIDE < length)
                    store_vector(to.address + offset + i * STRIDE, to.is_link, vectors[i][0]);
        }
    }
}

template <uint32_t BATCH, typename Reduction, typename Place>
DEVICE void take_batch(vector_total<Reduction> &total, const operands &move, uint32_t base,
                       const variant &how, Place place)
{
    ulonglong2 vectors[BATCH] = {};
#pragma unroll
    for (uint32_t i = 0; i < BATCH; i++)
        if (base + i < move.source_count)
            vectors[i] = load_vector(place(i));
#pragma unroll
    for (uint32_t i = 0; i < BATCH; i++)
        if (base + i < move.source_count)
            total.take(move, base + i, i == 0 && base == 0, vectors[i], how);
}

/* More sources: a thread keeps one vector from each of a batch of them in flight. */
template <typename Reduction>
DEVICE void reduce_many(const operands &move, uint32_t length, const variant &how)
{
    /* An average of partial results has no registers to spare for the first batch. */
    enum { BATCH = 8, KEPT = Reduction::TAKES_PARTIALS ? 0 : BATCH };
    /* In registers, or the compiler may put a read of shared memory between any two loads. */
    const char *first_batch[BATCH];
#pragma unroll
    for (uint32_t i = 0; i < BATCH; i++)
        first_batch[i] = move.sources[min(i, move.source_count - 1)].address;
#pragma unroll 1
    for (uint32_t offset = threadIdx.x * VECTOR; offset < length; offset += MOVERS * VECTOR) {
        vector_total<Reduction> total = {};
        if (KEPT > 0)
            take_batch<BATCH>(total, move, 0, how,
                              [&](uint32_t i) { return first_batch[i] + offset; });
#pragma unroll 1
        for (uint32_t base = KEPT; base < move.source_count; base += BATCH)
            take_batch<BATCH>(total, move, base, how,
                              [&](uint32_t i) { return move.sources[base + i].address + offset; });
        const ulonglong2 result = total.finish(how);
#pragma unroll 2
        for (uint32_t d = 0; d < move.destination_count; d++) {
            const extent to = move.destinations[d];
            store_vector(to.address + offset, to.is_link, result);
        }
    }
}

/* From `start` on, pack by pack: the end of an extent, or all of a misaligned one. */
template <typename Reduction>
DEVICE void reduce_packs(const operands &move, uint32_t start, const variant &how)
{
#pragma unroll 1
    for (uint32_t offset = start + threadIdx.x * PACK; offset < move.sources[0].length;
         offset += MOVERS * PACK) {
        uint64_t pack = scaled_pack<Reduction>(move, 0, load_pack(move.sources[0], offset));
        typename Reduction::accumulator total = Reduction::start(pack, how);
#pragma unroll 1
        for (uint32_t s = 1; s < move.source_count; s++)
            Reduction::include(
                total, scaled_pack<Reduction>(move, s, load_pack(move.sources[s], offset)), s, how);
        if (!passes_through(move, how))
            pack = Reduction::finish(total, how);
#pragma unroll 1
        for (uint32_t d = 0; d < move.destination_count; d++)
            store_pack(move.destinations[d], offset, pack);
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

/* In place, a rank that hands on its input has it already. Plans list its own output last. */
template <typename Reduction>
DEVICE bool last_is_in_place(const operands &move, const variant &how)
{
    const extent from = move.sources[0];
    return passes_through(move, how) && !(Reduction::SCALES && from.scaled) &&
           from.address == move.destinations[move.destination_count - 1].address;
}

/* Reduces the sources, which are all of one length, into every destination. For the movers. */
template <typename Reduction>
DEVICE void reduce_simple(operands move, const variant &how)
{
    if constexpr (Reduction::TAKES_PARTIALS)
        if (how.inputs == move.source_count)
            return reduce_simple<typename Reduction::of_whole_inputs>(move, how);
    move.destination_count -= last_is_in_place<Reduction>(move, how);
    const bool aligned = all_aligned(move.sources, move.source_count) &&
                         all_aligned(move.destinations, move.destination_count);
    const uint32_t in_vectors = aligned ? move.sources[0].length / VECTOR * VECTOR : 0;
    if (move.source_count <= 2)
        reduce_few<2, Reduction>(move, in_vectors, how);
    else if (move.source_count <= 4 && !Reduction::TAKES_PARTIALS)
        reduce_few<4, Reduction>(move, in_vectors, how);
    else
        reduce_many<Reduction>(move, in_vectors, how);
    reduce_packs<Reduction>(move, in_vectors, how);
}

#endif
