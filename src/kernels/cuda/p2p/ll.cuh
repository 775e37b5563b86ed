/*
 * A send or a receive of one LL slot, by a team of warps whose threads each poll for themselves. It
 * uses the link exactly as a flow does, so the two ends may differ.
 */
#ifndef MUSTER_KERNELS_CUDA_P2P_LL_CUH
#define MUSTER_KERNELS_CUDA_P2P_LL_CUH

#include "kernels/cuda/protocols/move_ll.cuh"

/* A thread's part in this block's slice of one p2p op. */
struct errand {
    const endpoint &self;
    const p2p_op &item;
    waiter who;
    extent own;
    uint32_t first; /* the offset of its first pack */
    uint32_t pitch; /* from there to its next */
    uint64_t sequence;
    uint64_t history;
    box local_fifo;
    box remote_fifo;
    fifo_sizes sizes;
};

/* A bit for each pack that the slice has, of the batch from `offset`. */
DEVICE uint32_t batch_at(const errand &my, uint32_t offset)
{
    uint32_t present = 0;
#pragma unroll
    for (uint32_t i = 0; i < LL_BATCH; i++)
        present |= (uint32_t)(offset + i * my.pitch < my.own.length) << i;
    return present;
}

/* Only the last pack of a slice can be short, and it is read apart from the rest. */
DEVICE uint32_t load_batch(const errand &my, uint32_t offset, uint64_t (&packs)[LL_BATCH])
{
    const uint32_t present = batch_at(my, offset);
    const uint32_t whole = batch_at(my, offset + PACK - 1);
    load_packs(my.own, offset, my.pitch, whole, packs);
    if (present == whole)
        return present;
    const uint64_t last = load_pack(my.own, offset + __popc((int)whole) * my.pitch);
#pragma unroll
    for (uint32_t i = 0; i < LL_BATCH; i++)
        if (!(whole >> i & 1))
            packs[i] = last;
    return present;
}

DEVICE void store_batch(const errand &my, const extent &to, uint32_t offset, uint32_t present,
                        const uint64_t (&packs)[LL_BATCH])
{
#pragma unroll
    for (uint32_t i = 0; i < LL_BATCH; i++)
        if (present >> i & 1)
            deliver_pack(to, offset + i * my.pitch, packs[i]);
}

DEVICE extent slot_in(const errand &my, fifo_view place)
{
    return {fifo_slot(place, &my.sizes, PROTOCOL_LL, my.sequence), my.own.length, true, false,
            slot_flag(my.sequence)};
}

DEVICE bool send_slice(const errand &my)
{
    const uint64_t *credits = my.local_fifo.ctrl->credits[PROTOCOL_LL];
    uint64_t credit = load_relaxed(credits);
    const extent slot = slot_in(my, my.remote_fifo);
#pragma unroll 1
    for (uint32_t offset = my.first; offset < my.own.length; offset += LL_BATCH * my.pitch) {
        uint64_t packs[LL_BATCH] = {};
        const uint32_t present = load_batch(my, offset, packs);
        if (!slot_is_free(my.sequence, credit) &&
            !await_counter(my.self, my.who, AWAIT_CREDIT, credits, my.sequence + 1 - FIFO_DEPTH,
                           credit))
            return false;
        store_batch(my, slot, offset, present, packs);
    }
    if (my.first != 0)
        return true;
    if (slot_needs_scrub(my.sequence))
        scrub_slot(slot.address, slot.length, my.sizes.slot_bytes[PROTOCOL_LL], slot.flag);
    store_relaxed(fifo_ctrl_header(my.remote_fifo.ctrl, PROTOCOL_LL, my.sequence),
                  slot_header(my.sequence, slot.length, my.history));
    return true;
}

/*
 * Only the header shows that the sender made the same calls. The lines are polled beside it, but
 * not for long before it has come: they may lie across PCIe, which a NIC needs.
 */
DEVICE bool await_batch(const errand &my, uint32_t offset, uint32_t missing,
                        uint64_t (&packs)[LL_BATCH])
{
    enum { EAGER_SPINS = 16 };
    const extent slot = slot_in(my, my.local_fifo);
    const uint64_t expected = slot_header(my.sequence, slot.length, my.history);
    bool announced = false;
    for (patience wait = {};;) {
        const uint64_t header =
            load_relaxed(fifo_ctrl_header(my.local_fifo.ctrl, PROTOCOL_LL, my.sequence));
        const uint32_t polled = wait.spins < EAGER_SPINS || announced ? missing : 0;
        ll_line lines[LL_BATCH] = {};
#pragma unroll
        for (uint32_t i = 0; i < LL_BATCH; i++)
            if (polled >> i & 1)
                lines[i] = load_line(slot.address + 2 * (offset + i * my.pitch));
        announced = header_announces(header, my.sequence);
        uint32_t seen = header_flag(header);
#pragma unroll
        for (uint32_t i = 0; i < LL_BATCH; i++) {
            if (!(polled >> i & 1))
                continue;
            packs[i] = line_data(lines[i]);
            if (line_has(lines[i], slot.flag))
                missing ^= 1U << i;
            else
                seen = flag_of(lines[i].words[0]);
        }
        if (header == expected && missing == 0)
            return true;
        if (header != expected && announced)
            return fail_wait(my.self, my.who, AWAIT_DATA, expected, header, true);
        if (!keep_waiting(my.self, wait, AWAIT_DATA, [&] { return my.who; }))
            return fail_wait(my.self, my.who, AWAIT_DATA, slot.flag, seen);
    }
}

DEVICE bool receive_slice(const errand &my)
{
#pragma unroll 1
    for (uint32_t offset = my.first; offset < my.own.length; offset += LL_BATCH * my.pitch) {
        uint64_t packs[LL_BATCH] = {};
        const uint32_t present = batch_at(my, offset);
        if (!await_batch(my, offset, present, packs))
            return false;
        store_batch(my, my.own, offset, present, packs);
    }
    return true;
}

#endif
