/*
 * What the one-shot and the two-shot kernel share. They run small plans under LL (see struct
 * fixed_shape), where interpreting the steps would take longer than moving the data. They use links
 * exactly as the plan would, so they can be mixed with the general kernel.
 *
 * A thread has one pack of each chunk. In every warp, lane r handles the link with rank r and
 * passes its state on by shuffles, so that no barrier lies between the kernel's start and its
 * stores. One more warp, the last, has no data and handles the counters and the headers.
 */
#ifndef MUSTER_KERNELS_CUDA_FIXED_SHAPE_CUH
#define MUSTER_KERNELS_CUDA_FIXED_SHAPE_CUH

#include "kernels/cuda/protocols/prims_ll.cuh"
#include "kernels/cuda/reduction_dispatch.cuh"

/* One direction of a lane's link. Where the plan does not use it, `slot` is null. */
struct fifo_direction {
    char *slot;
    uint64_t sequence;
};

DEVICE extent slot_with(const fifo_direction &direction, int rank)
{
    extent slot = {};
    slot.address = (char *)__shfl_sync(~0U, (uintptr_t)direction.slot, rank);
    slot.flag = __shfl_sync(~0U, slot_flag(direction.sequence), rank);
    return slot;
}

/* `ranks` has a bit for each rank that may get a pack from this thread. */
DEVICE void send_to_all(const fifo_direction &out, uint32_t ranks, uint32_t offset,
                        const uint64_t (&packs)[FIXED_SHAPE_RANKS])
{
#pragma unroll
    for (int rank = 0; rank < FIXED_SHAPE_RANKS; rank++) {
        const extent to = slot_with(out, rank);
        if (ranks >> rank & 1 && to.address)
            store_line(to.address + 2 * offset, packs[rank], to.flag);
    }
}

/* Does not change the packs of ranks that send nothing. */
DEVICE bool receive_from_all(const fixed_shape_launch &launch, uint32_t step_index,
                             const extent (&slots)[FIXED_SHAPE_RANKS], uint32_t offset,
                             uint64_t (&packs)[FIXED_SHAPE_RANKS])
{
    for (spin_state spin = {};;) {
        ll_line lines[FIXED_SHAPE_RANKS] = {};
#pragma unroll
        for (int rank = 0; rank < FIXED_SHAPE_RANKS; rank++)
            if (slots[rank].address)
                lines[rank] = load_line(slots[rank].address + 2 * offset);
        uint32_t late = FIXED_SHAPE_RANKS, expected = 0, seen = 0;
#pragma unroll
        for (int rank = 0; rank < FIXED_SHAPE_RANKS; rank++) {
            if (!slots[rank].address)
                continue;
            packs[rank] = line_data(lines[rank]);
            if (!line_has(lines[rank], slots[rank].flag)) {
                late = rank;
                expected = slots[rank].flag;
                seen = flag_of(lines[rank].words[0]);
            }
        }
        if (late == FIXED_SHAPE_RANKS)
            return true;
        const wait_id who = {launch.number, step_index, late, (operation)launch.operation};
        if (!keep_waiting(launch.head.self, spin, AWAIT_DATA, [&] { return who; }))
            return fail_wait(launch.head.self, who, AWAIT_DATA, expected, seen);
    }
}

template <typename Reduction>
DEVICE uint64_t reduce_in_order(const uint64_t (&packs)[FIXED_SHAPE_RANKS], uint32_t ranks,
                                const reduce_args &args)
{
    typename Reduction::accumulator total = Reduction::start(packs[0], args);
#pragma unroll
    for (uint32_t rank = 1; rank < FIXED_SHAPE_RANKS; rank++)
        if (rank < ranks)
            Reduction::include(total, packs[rank], rank, args);
    return Reduction::finish(total, args);
}

/* The link that a lane handles, and the counters that it has read. */
struct peer_link {
    uint32_t peer;
    fifo_view local_fifo, remote_fifo;
    fifo_cursor *counters;
    fifo_direction out, in;
};

/* It reads only constant data, so it runs while the previous kernel finishes. */
DEVICE peer_link open_link(const endpoint &self, bool is_used)
{
    const uint32_t peer = threadIdx.x % WARP;
    const struct fifo_link ends =
        is_used ? *endpoint_link(&self, peer, TRAFFIC_COLLECTIVE) : fifo_link{};
    return {peer,
            fifo_view_at(ends.local_fifo, &self.sizes, blockIdx.x),
            fifo_view_at(ends.remote_fifo, &self.sizes, blockIdx.x),
            endpoint_cursor(&self, peer, TRAFFIC_COLLECTIVE, blockIdx.x),
            {},
            {}};
}

DEVICE void send_header(const endpoint &self, const peer_link &state, uint32_t length,
                        uint64_t call_hash)
{
    if (slot_needs_scrub(state.out.sequence))
        scrub_slot(state.out.slot, length, self.sizes.slot_bytes[PROTOCOL_LL],
                   slot_flag(state.out.sequence));
    store_relaxed(fifo_ctrl_header(state.remote_fifo.ctrl, PROTOCOL_LL, state.out.sequence),
                  slot_header(state.out.sequence, length, call_hash));
}

#endif
