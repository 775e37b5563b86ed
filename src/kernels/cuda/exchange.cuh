/*
 * The kernel for small exchanges (see plan.exchange) under LL, where interpreting steps would take
 * longer than the exchange. It uses links exactly as the plan would, so the two can take turns.
 *
 * A thread has one pack. In every warp, lane r looks after the link with rank r and passes on what
 * it knows by shuffles, so that no barrier lies between the kernel's start and its stores.
 */
#ifndef MUSTER_KERNELS_CUDA_EXCHANGE_CUH
#define MUSTER_KERNELS_CUDA_EXCHANGE_CUH

#include "kernels/cuda/move_ll.cuh"

/* One direction of a lane's link. Without a link, `slot` is null. */
struct turn {
    char *slot;
    uint64_t sequence;
};

DEVICE extent slot_with(const turn &mine, int rank)
{
    extent slot = {};
    slot.address = (char *)__shfl_sync(~0U, (uintptr_t)mine.slot, rank);
    slot.flag = __shfl_sync(~0U, slot_flag(mine.sequence), rank);
    return slot;
}

DEVICE void send_to_all(const turn &out, bool active, uint32_t offset, uint64_t pack)
{
#pragma unroll
    for (int rank = 0; rank < EXCHANGE_RANKS; rank++) {
        const extent to = slot_with(out, rank);
        if (active && to.address)
            store_line(to.address + 2 * offset, pack, to.flag);
    }
}

/* Leaves the packs of ranks without a link as they are. */
DEVICE bool receive_from_all(const exchange_launch &launch, const extent (&slots)[EXCHANGE_RANKS],
                             uint32_t offset, uint64_t (&packs)[EXCHANGE_RANKS])
{
    for (patience wait = {};;) {
        ll_line lines[EXCHANGE_RANKS] = {};
#pragma unroll
        for (int rank = 0; rank < EXCHANGE_RANKS; rank++)
            if (slots[rank].address)
                lines[rank] = load_line(slots[rank].address + 2 * offset);
        uint32_t late = EXCHANGE_RANKS, expected = 0, seen = 0;
#pragma unroll
        for (int rank = 0; rank < EXCHANGE_RANKS; rank++) {
            if (!slots[rank].address)
                continue;
            packs[rank] = line_data(lines[rank]);
            if (!line_has(lines[rank], slots[rank].flag)) {
                late = rank;
                expected = slots[rank].flag;
                seen = flag_of(lines[rank].words[0]);
            }
        }
        if (late == EXCHANGE_RANKS)
            return true;
        const waiter who = {launch.number, 1, late, OPERATION_ALL_REDUCE};
        if (!keep_waiting(launch.head.self, wait, AWAIT_DATA, [&] { return who; }))
            return fail_wait(launch.head.self, who, AWAIT_DATA, expected, seen);
    }
}

template <typename Reduction>
DEVICE uint64_t reduce_in_order(const uint64_t (&packs)[EXCHANGE_RANKS], uint32_t ranks,
                                const variant &how)
{
    typename Reduction::accumulator total = Reduction::start(packs[0]);
#pragma unroll
    for (uint32_t rank = 1; rank < EXCHANGE_RANKS; rank++)
        if (rank < ranks)
            Reduction::include(total, packs[rank], how);
    return Reduction::finish(total, how);
}

template <typename Reduction>
static __global__ void __launch_bounds__(BLOCK_THREADS, 1)
    run_exchange(const __grid_constant__ exchange_launch launch)
{
    const endpoint &self = launch.head.self;
    const uint32_t peer = threadIdx.x % WARP;
    const struct link ends =
        peer < self.ranks ? *endpoint_link(&self, peer, LANE_COLLECTIVE) : link{};
    const box inbox = box_at(ends.inbox, &self.geometry, blockIdx.x);
    const box outbox = box_at(ends.outbox, &self.geometry, blockIdx.x);
    const bool linked = ends.inbox.port;
    cursor *counters = endpoint_cursor(&self, peer, LANE_COLLECTIVE, blockIdx.x);

    const uint32_t start = min(blockIdx.x * launch.slice_bytes, launch.bytes);
    const uint32_t length = min(launch.slice_bytes, launch.bytes - start);
    const uint32_t offset = threadIdx.x * PACK;
    const bool active = offset < length;
    await_previous_kernel();

    turn out = {}, in = {};
    uint64_t credit = 0;
    bool healthy = !load_relaxed(self.halted);
    if (linked) {
        out.sequence = load_relaxed(&counters->sent[PROTOCOL_LL]);
        in.sequence = load_relaxed(&counters->received[PROTOCOL_LL]);
        credit = load_relaxed(inbox.port->credits[PROTOCOL_LL]);
    }
    uint64_t pack = active ? load_pack({(char *)launch.input + start, length}, offset) : 0;
    if (Reduction::SCALES)
        pack = Reduction::scale(pack, scalar_pack(scalar_of(launch), (muster_type)launch.type));
    if (linked) {
        out.slot = box_slot(outbox, &self.geometry, PROTOCOL_LL, out.sequence);
        in.slot = box_slot(inbox, &self.geometry, PROTOCOL_LL, in.sequence);
        if (healthy && !slot_is_free(out.sequence, credit))
            healthy = await_counter(self, {launch.number, 0, peer, OPERATION_ALL_REDUCE},
                                    AWAIT_CREDIT, inbox.port->credits[PROTOCOL_LL],
                                    out.sequence + 1 - LINK_DEPTH, credit);
    }
    healthy = __all_sync(~0U, healthy);
    send_to_all(out, active && healthy, offset, pack);
    stamp_start(self, launch.number); /* while the packs travel */

    /* Every warp has read the counters by now. */
    if (!__syncthreads_and(healthy))
        return;
    if (linked && threadIdx.x < WARP) {
        if (self.proxied)
            store_relaxed(&outbox.port->headers[PROTOCOL_LL][out.sequence % LINK_DEPTH],
                          slot_header(out.sequence, length, launch.signature));
        if (slot_needs_scrub(out.sequence))
            scrub_slot(out.slot, length, self.geometry.slot_bytes[PROTOCOL_LL],
                       slot_flag(out.sequence));
        store_relaxed(outbox.port->credits[PROTOCOL_LL], in.sequence); /* see claim_source_slot */
        counters->sent[PROTOCOL_LL] = out.sequence + 1;
        counters->received[PROTOCOL_LL] = in.sequence + 1;
    }

    extent slots[EXCHANGE_RANKS];
    uint64_t packs[EXCHANGE_RANKS];
#pragma unroll
    for (int rank = 0; rank < EXCHANGE_RANKS; rank++) {
        slots[rank] = slot_with(in, rank);
        packs[rank] = pack;
    }
    if (!active || !receive_from_all(launch, slots, offset, packs))
        return;
    admit_next_kernel();
    store_pack({launch.output + start, length}, offset,
               reduce_in_order<Reduction>(packs, self.ranks,
                                          variant_for(launch.type, launch.op, self.ranks, true)));
    stamp_end(self, launch.number);
}

#endif
