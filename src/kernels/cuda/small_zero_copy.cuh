/*
 * Running a small zero-copy plan of fixed shape (see struct fixed_shape), with one slice for
 * each block. The general code takes 3 us longer. The barriers' messages are the same, so the ranks
 * need not agree on which code they run. In the first warp, lane r handles rank r.
 *
 * Whatever is unusual is left to the general code: a peer that is late, has no window, has made
 * another call or has a misaligned buffer. That code sends the same entry message again.
 */
#ifndef MUSTER_KERNELS_CUDA_SMALL_ZERO_COPY_CUH
#define MUSTER_KERNELS_CUDA_SMALL_ZERO_COPY_CUH

#include "kernels/cuda/zero_copy_barriers.cuh"

/* By rank, the block's slice of each buffer. */
struct rank_slices {
    const char *inputs[FIXED_SHAPE_RANKS];
    char *outputs[FIXED_SHAPE_RANKS];
};

/* A lane's link with its peer. Where the lane has no peer, all but the call hash is zero. */
struct barrier_link {
    const fifo_ctrl *local;
    fifo_ctrl *remote;
    fifo_cursor *cursor;
    uint64_t sequence;
    uint64_t call_hash;
};

/* For the first warp. False if a buffer or a message does not suit, or if a message is late. */
DEVICE bool exchange_buffers(const endpoint &self, const work &coll, uint64_t start,
                             barrier_link &link, rank_slices &slices)
{
    const uint32_t rank = threadIdx.x;
    const bool is_peer = (uint32_t)coll.sliced.plan.shape.sends >> rank & 1;
    uint64_t fields[ENTRY_FIELDS] = {(uint64_t)coll.input, (uint64_t)coll.output, coll.scalar};
    if (is_peer) {
        const struct fifo_link *ends = endpoint_link(&self, rank, TRAFFIC_COLLECTIVE);
        link.local = fifo_view_at(ends->local_fifo, &self.sizes, blockIdx.x).ctrl;
        link.remote = fifo_view_at(ends->remote_fifo, &self.sizes, blockIdx.x).ctrl;
        link.cursor = endpoint_cursor(&self, rank, TRAFFIC_COLLECTIVE, blockIdx.x);
        fields[ENTRY_INPUT] += coll.input_peer_offsets[rank];
        fields[ENTRY_OUTPUT] += coll.output_peer_offsets[rank];
    }
    await_previous_kernel();
    if (is_peer)
        link.sequence = load_relaxed(&link.cursor->entries_sent);
    const uint64_t before = load_call_hash(self);
    bool suits = !load_relaxed(self.halted);
    fields[ENTRY_CALL_HASH] = link.call_hash = call_hash_next(before, coll.signature);
    if (is_peer && suits)
        send_entry_message(link.remote, link.sequence, fields);
    timestamp_start(self, coll.number);
    if (is_peer) {
#pragma unroll 1
        for (uint32_t spins = 1; suits && !poll_entry_message(link.local, link.sequence, fields);
             spins++)
            suits = spins < SPINS_PER_CHECK;
    }
    if (rank < self.ranks) {
        slices.inputs[rank] = (const char *)fields[ENTRY_INPUT] + start;
        slices.outputs[rank] = (char *)fields[ENTRY_OUTPUT] + start;
    }
    return suits && fields[ENTRY_CALL_HASH] == link.call_hash &&
           (fields[ENTRY_OUTPUT] || !is_peer) &&
           (fields[ENTRY_INPUT] | fields[ENTRY_OUTPUT]) % VECTOR == 0;
}

template <typename Reduction>
DEVICE ulonglong2 reduce_inputs(const rank_slices &slices, uint32_t ranks, uint32_t offset,
                                const reduce_args &args)
{
    if constexpr (Reduction::TAKES_PARTIALS) {
        return reduce_inputs<typename Reduction::of_whole_inputs>(slices, ranks, offset, args);
    } else {
        ulonglong2 vectors[FIXED_SHAPE_RANKS] = {};
#pragma unroll
        for (uint32_t rank = 0; rank < FIXED_SHAPE_RANKS; rank++)
            if (rank < ranks)
                vectors[rank] = load_vector(slices.inputs[rank] + offset);
        vector_total<Reduction> total;
#pragma unroll
        for (uint32_t rank = 0; rank < FIXED_SHAPE_RANKS; rank++)
            if (rank == 0 || rank < ranks)
                total.accumulate({}, rank, rank == 0, vectors[rank], args);
        return total.finish(args);
    }
}

/* Each rank starts with a different peer, and an all_gather in place leaves its own chunk alone. */
template <typename Reduction>
DEVICE void move_slice(const work &coll, const rank_slices &slices, uint32_t ranks, uint32_t length)
{
    const fixed_shape shape = coll.sliced.plan.shape;
    const uint32_t own = shape.own_chunk;
    const reduce_args args = reduce_args_for(coll.type, coll.op, ranks, true);
    const bool writes_own = shape.reduces || coll.input != coll.output;
    const uint32_t peers = shape.result_to_all ? shape.sends : 0;
#pragma unroll 1
    for (uint32_t offset = threadIdx.x * VECTOR; offset < length;
         offset += BLOCK_THREADS * VECTOR) {
        const ulonglong2 result = shape.reduces
                                      ? reduce_inputs<Reduction>(slices, ranks, offset, args)
                                      : load_vector(slices.inputs[own] + offset);
#pragma unroll
        for (uint32_t distance = 1; distance < FIXED_SHAPE_RANKS; distance++) {
            const uint32_t peer = (own + distance) % FIXED_SHAPE_RANKS;
            if (peers >> peer & 1)
                store_vector(slices.outputs[peer] + offset, false, result);
        }
        if (writes_own)
            store_vector(slices.outputs[own] + offset, false, result);
    }
}

/* False if the general code must run the work. The operation's start time is taken in any case. */
template <typename Reduction>
DEVICE bool run_small_zero_copy(const endpoint &self, const work &coll)
{
    __shared__ rank_slices slices;
    const sliced_plan &sliced = coll.sliced;
    const uint32_t chunk = sliced.plan.shape.own_chunk;
    const uint64_t offset = (uint64_t)blockIdx.x * sliced.slice_bytes;
    const uint32_t length =
        offset < sliced.chunk_bytes ? slice_length(&sliced, coll.bytes, chunk, offset) : 0;
    const bool is_first_warp = threadIdx.x < WARP;
    barrier_link link = {};
    if (!is_first_warp)
        await_previous_kernel();
    if (!__syncthreads_and(
            !is_first_warp ||
            exchange_buffers(self, coll, slice_start(&sliced, chunk, offset), link, slices)))
        return false;
    allow_next_kernel();
    move_slice<Reduction>(coll, slices, self.ranks, length);
    if (is_first_warp)
        save_call_hash(self, link.call_hash);
    if (link.cursor)
        link.cursor->entries_sent = link.sequence + 1;
    __syncthreads();
    if (!is_first_warp)
        return true;

    uint64_t seen;
    if (link.cursor) /* pairs with the peer's wait below, or in exit_barrier */
        store_release(link.remote->exits, link.sequence + 1);
    const bool arrived =
        !link.cursor ||
        await_counter(self, {coll.number, 1, threadIdx.x, (operation)coll.operation},
                      AWAIT_EXIT_BARRIER, link.local->exits, link.sequence + 1, seen);
    if (__all_sync(~0U, arrived) && blockIdx.x == 0)
        timestamp_end(self, coll.number);
    return true;
}

#endif
