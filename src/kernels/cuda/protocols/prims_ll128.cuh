/*
 * The LL128 primitives: a warp takes one tile of every operand, and polls its own lines.
 *
 * A thread holds two vectors of a tile, and each goes into a line beside the vectors of its
 * neighbours. The eighth thread, whose position holds the flag, has only one vector, and puts a
 * half in each line. So buffers are read and written in whole vectors, although a line holds seven
 * and a half.
 *
 * One kernel serves every type and operator, and picks its arithmetic at run time. Floating-point
 * averages have a second kernel, because they need more registers than the first has left.
 */
#ifndef MUSTER_KERNELS_CUDA_PROTOCOLS_PRIMS_LL128_CUH
#define MUSTER_KERNELS_CUDA_PROTOCOLS_PRIMS_LL128_CUH

#include "kernels/cuda/channel.cuh"
#include "kernels/cuda/reduction_dispatch.cuh"

enum { LINE_THREADS = LL128_LINE / VECTOR, HALF_TILE = WARP * VECTOR, LL128_BATCH = 4 };
static_assert(LL128_TILE == 2 * HALF_TILE, "a warp moves a tile in two instructions");

/* Replaces the reduction in the templates of those two kernels. */
template <bool AVERAGES>
struct any_reduction {
    static constexpr bool SCALES = !AVERAGES;
    static constexpr bool IS_FLOAT_AVERAGE = AVERAGES;

    /* Space for any reduction's accumulators for the four packs of a tile_part. */
    typedef uint32_t part_total[4][AVERAGES ? 14 : 8];
};

DEVICE bool ends_line()
{
    return threadIdx.x % LINE_THREADS == LINE_THREADS - 1;
}

/* Where the thread's two vectors lie in a tile's data. */
DEVICE uint32_t first_offset()
{
    return threadIdx.x % WARP * VECTOR;
}

DEVICE uint32_t second_offset()
{
    return HALF_TILE + first_offset() - threadIdx.x % WARP / LINE_THREADS * VECTOR;
}

static __device__ __noinline__ ulonglong2 load_partial_vector(extent from, uint32_t offset)
{
    return make_ulonglong2(load_pack(from, offset),
                           offset + PACK < from.length ? load_pack(from, offset + PACK) : 0);
}

static __device__ __noinline__ void store_partial_vector(extent to, uint32_t offset,
                                                         ulonglong2 vector)
{
    store_pack(to, offset, vector.x);
    if (offset + PACK < to.length)
        store_pack(to, offset + PACK, vector.y);
}

DEVICE bool has_vector(const extent &range, uint32_t offset)
{
    return (uintptr_t)range.address % VECTOR == 0 && offset + VECTOR <= range.length;
}

DEVICE void load_buffer_vector(const extent &from, uint32_t offset, ulonglong2 &vector)
{
    if (has_vector(from, offset))
        vector = load_vector(from.address + offset);
    else if (offset < from.length)
        vector = load_partial_vector(from, offset);
}

DEVICE void store_buffer_vector(const extent &to, uint32_t offset, ulonglong2 vector)
{
    if (has_vector(to, offset))
        store_vector(to.address + offset, false, vector);
    else if (offset < to.length)
        store_partial_vector(to, offset, vector);
}

DEVICE char *slot_address(const extent &slot, uint32_t tile)
{
    return slot.address + tile * LL128_TILE + first_offset();
}

DEVICE void write_part(const extent &to, uint64_t flag, uint32_t tile, const tile_part &own)
{
    if (to.is_link) {
        store_lines(slot_address(to, tile), {{own.first.x, ends_line() ? flag : own.first.y},
                                             {ends_line() ? own.first.y : own.second.x,
                                              ends_line() ? flag : own.second.y}});
        return;
    }
    store_buffer_vector(to, tile * LL128_TILE_DATA + first_offset(), own.first);
    if (!ends_line())
        store_buffer_vector(to, tile * LL128_TILE_DATA + second_offset(), own.second);
}

/* Gives the same answer to the whole warp. If the lines have arrived, `own` becomes plain data. */
DEVICE bool unpack_lines(tile_part &own, uint64_t flag)
{
    if (!__all_sync(~0U, !ends_line() || (own.first.y == flag && own.second.y == flag)))
        return false;
    if (ends_line())
        own.first.y = own.second.x;
    return true;
}

/* The flag of some line that has not arrived. */
DEVICE uint32_t stale_flag(const extent &slot, uint32_t tile, uint64_t flag)
{
    uint64_t seen = flag;
#pragma unroll 1
    for (uint32_t end = LL128_LINE; end <= LL128_TILE && seen == flag; end += LL128_LINE)
        seen = load_relaxed((const uint64_t *)(slot.address + tile * LL128_TILE + end) - 1);
    return (uint32_t)seen;
}

/* Reads a tile of sources [base, base + LL128_BATCH), and polls all missing sources together. */
template <typename Who>
DEVICE ll_failure read_parts(const endpoint &self, const ready_step &ready, uint32_t sources,
                             uint32_t base, uint32_t tile, tile_part (&parts)[LL128_BATCH], Who who)
{
    const uint32_t start = tile * LL128_TILE_DATA;
    uint32_t missing = 0;
#pragma unroll
    for (uint32_t i = 0; i < LL128_BATCH; i++) {
        if (base + i >= sources)
            break;
        const extent from = ready.extents[base + i];
        missing |= (from.is_link && start < from.length) << i;
        if (!from.is_link)
            load_buffer_vector(from, start + first_offset(), parts[i].first);
        if (!from.is_link && !ends_line())
            load_buffer_vector(from, start + second_offset(), parts[i].second);
    }
    for (spin_state spin = {}; missing != 0;) {
#pragma unroll
        for (uint32_t i = 0; i < LL128_BATCH; i++)
            if (missing >> i & 1)
                parts[i] = load_lines(slot_address(ready.extents[base + i], tile));
#pragma unroll
        for (uint32_t i = 0; i < LL128_BATCH; i++)
            if (missing >> i & 1 && unpack_lines(parts[i], ready.signals[base + i].value))
                missing ^= 1U << i;
        const uint32_t source = base + __ffs((int)missing) - 1;
        if (missing != 0 &&
            !__all_sync(~0U, keep_waiting(self, spin, AWAIT_DATA, [&] { return who(source); })))
            return {true, source,
                    stale_flag(ready.extents[source], tile, ready.signals[source].value)};
    }
    return {};
}

/* Adds one source's tile_part to the totals. After the last source, `own` holds the result. */
template <typename Any>
struct part_reducer {
    tile_part &own;
    typename Any::part_total &totals;
    const reduce_args &args;
    const uint64_t *scalar; /* NULL unless it is scaled */
    uint32_t source;
    bool first;
    bool last;

    __device__ __forceinline__ bool is_copy() const
    {
        return first && last && args.divisor == 0;
    }

    template <typename Reduction>
    __device__ __forceinline__ void operator()(Reduction) const
    {
        if constexpr (Reduction::IS_FLOAT_AVERAGE != Any::IS_FLOAT_AVERAGE)
            return;
        else if constexpr (Any::IS_FLOAT_AVERAGE)
            average<Reduction>();
        else
            reduce<Reduction>();
    }

    /* A pack at a time, since the arithmetic is long. */
    template <typename Reduction>
    __device__ __forceinline__ void average() const
    {
        uint64_t packs[4] = {own.first.x, own.first.y, own.second.x, own.second.y};
#pragma unroll 1
        for (int i = 0; i < 4; i++) {
            typename Reduction::accumulator total;
            static_assert(sizeof total <= sizeof totals[0], "");
            memcpy(&total, totals[i], sizeof total);
            if (first)
                total = Reduction::start(packs[i], args);
            else
                Reduction::include(total, packs[i], source, args);
            memcpy(totals[i], &total, sizeof total);
            if (last)
                packs[i] = Reduction::finish(total, args);
        }
        own = {{packs[0], packs[1]}, {packs[2], packs[3]}};
    }

    template <typename Reduction>
    __device__ __forceinline__ void reduce() const
    {
        uint64_t packs[4] = {own.first.x, own.first.y, own.second.x, own.second.y};
        typename Reduction::accumulator sums[4];
        static_assert(sizeof sums[0] <= sizeof totals[0], "");
        for (int i = 0; i < 4; i++) {
            if (Reduction::SCALES && scalar)
                packs[i] = Reduction::scale(packs[i], *scalar);
            typename Reduction::accumulator earlier;
            memcpy(&earlier, totals[i], sizeof earlier);
            Reduction::include(earlier, packs[i], source, args);
            sums[i] = first ? Reduction::start(packs[i], args) : earlier;
            memcpy(totals[i], &sums[i], sizeof earlier);
        }
        if (last && !is_copy())
            for (int i = 0; i < 4; i++)
                packs[i] = Reduction::finish(sums[i], args);
        own = {{packs[0], packs[1]}, {packs[2], packs[3]}};
    }
};

/* Moves a tile of every operand. Parts shift through registers, to compile the arithmetic once. */
template <typename Any, typename Who>
DEVICE ll_failure move_tile(const channel &ctx, const ready_step &ready, const step &current,
                            uint32_t tile, Who who)
{
    const bool pairwise = current.kind == STEP_COPY;
    const reduce_args args = reduce_args_of(ctx, current);
    typename Any::part_total totals = {};
    tile_part parts[LL128_BATCH] = {};
#pragma unroll 1
    for (uint32_t source = 0; source < current.sources; source++) {
        if (source % LL128_BATCH == 0) {
            const ll_failure failure =
                read_parts(ctx.self, ready, current.sources, source, tile, parts, who);
            if (failure.failed)
                return failure;
        }
        tile_part own = parts[0];
        for (uint32_t i = 1; i < LL128_BATCH; i++)
            parts[i - 1] = parts[i];

        const extent from = ready.extents[source];
        const bool scaled = from.scaled && ctx.coll.op == MUSTER_MULSUM;
        const part_reducer<Any> reducer = {own,
                                           totals,
                                           args,
                                           scaled ? &ready.scalars[source] : nullptr,
                                           source,
                                           pairwise || source == 0,
                                           pairwise || source + 1 == current.sources};
        if (scaled || !reducer.is_copy())
            with_reduction((muster_type)ctx.coll.type, (muster_op)ctx.coll.op, reducer);
        if (!reducer.last || tile * LL128_TILE_DATA >= from.length)
            continue;
        const uint32_t first = current.sources + (pairwise ? source : 0);
#pragma unroll 1
        for (uint32_t to = first; to < first + (pairwise ? 1 : current.destinations); to++)
            write_part(ready.extents[to], ready.signals[to].value, tile, own);
    }
    return {};
}

/* No operand is longer than `length`. A slot's flag is the value of its peer_signal. */
template <typename Any, typename Who>
DEVICE ll_failure move_ll128(const channel &ctx, const ready_step &ready, const step &current,
                             uint32_t length, Who who)
{
    ll_failure failure = {};
#pragma unroll 1
    for (uint32_t tile = threadIdx.x / WARP; tile * LL128_TILE_DATA < length && !failure.failed;
         tile += BLOCK_THREADS / WARP)
        failure = move_tile<Any>(ctx, ready, current, tile, who);
    return failure;
}

#endif
