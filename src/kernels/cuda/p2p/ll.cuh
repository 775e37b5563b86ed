/*
 * A send or a receive of one LL slot, by a team of warps whose threads each poll for themselves. It
 * uses the link exactly as a flow does, so the two ends may differ.
 */
#ifndef MUSTER_KERNELS_CUDA_P2P_LL_CUH
#define MUSTER_KERNELS_CUDA_P2P_LL_CUH

#include "kernels/cuda/protocols/prims_ll.cuh"

/* A thread's part in this block's slice of one p2p op. */
struct ll_task {
    const endpoint &self;
    const p2p_op &op;
    wait_id who;
    extent own;
    uint32_t first; /* the offset of its first pack */
    uint32_t pitch; /* from there to its next */
    uint64_t sequence;
    uint64_t call_hash;
    fifo_view local_fifo;
    fifo_view remote_fifo;
    fifo_sizes sizes;
};

/* A bit for each pack that the slice has, of the batch from `offset`. */
DEVICE uint32_t batch_at(const ll_task &task, uint32_t offset)
{
    uint32_t present = 0;
#pragma unroll
    for (uint32_t i = 0; i < LL_BATCH; i++)
        present |= (uint32_t)(offset + i * task.pitch < task.own.length) << i;
    return present;
}

/* Only the last pack of a slice can be short, and it is read apart from the rest. */
DEVICE uint32_t load_batch(const ll_task &task, uint32_t offset, uint64_t (&packs)[LL_BATCH])
{
    const uint32_t present = batch_at(task, offset);
    const uint32_t whole = batch_at(task, offset + PACK - 1);
    load_packs(task.own, offset, task.pitch, whole, packs);
    if (present == whole)
        return present;
    const uint64_t last = load_pack(task.own, offset + __popc((int)whole) * task.pitch);
#pragma unroll
    for (uint32_t i = 0; i < LL_BATCH; i++)
        if (!(whole >> i & 1))
            packs[i] = last;
    return present;
}

DEVICE void store_batch(const ll_task &task, const extent &to, uint32_t offset, uint32_t present,
                        const uint64_t (&packs)[LL_BATCH])
{
#pragma unroll
    for (uint32_t i = 0; i < LL_BATCH; i++)
        if (present >> i & 1)
            write_pack(to, offset + i * task.pitch, packs[i]);
}

DEVICE extent slot_in(const ll_task &task, fifo_view place)
{
    return {fifo_slot(place, &task.sizes, PROTOCOL_LL, task.sequence), task.own.length, true, false,
            slot_flag(task.sequence)};
}

DEVICE bool send_slice(const ll_task &task)
{
    const uint64_t *credits = task.local_fifo.ctrl->credits[PROTOCOL_LL];
    uint64_t credit = load_relaxed(credits);
    const extent slot = slot_in(task, task.remote_fifo);
#pragma unroll 1
    for (uint32_t offset = task.first; offset < task.own.length; offset += LL_BATCH * task.pitch) {
        uint64_t packs[LL_BATCH] = {};
        const uint32_t present = load_batch(task, offset, packs);
        if (!slot_is_free(task.sequence, credit) &&
            !await_counter(task.self, task.who, AWAIT_CREDIT, credits,
                           task.sequence + 1 - FIFO_DEPTH, credit))
            return false;
        store_batch(task, slot, offset, present, packs);
    }
    if (task.first != 0)
        return true;
    if (slot_needs_scrub(task.sequence))
        scrub_slot(slot.address, slot.length, task.sizes.slot_bytes[PROTOCOL_LL], slot.flag);
    store_relaxed(fifo_ctrl_header(task.remote_fifo.ctrl, PROTOCOL_LL, task.sequence),
                  slot_header(task.sequence, slot.length, task.call_hash));
    return true;
}

/*
 * Only the header shows that the sender made the same calls. The lines are polled beside it, but
 * not for long before it has come: they may lie across PCIe, which a NIC needs.
 */
DEVICE bool await_batch(const ll_task &task, uint32_t offset, uint32_t missing,
                        uint64_t (&packs)[LL_BATCH])
{
    enum { EAGER_SPINS = 16 };
    const extent slot = slot_in(task, task.local_fifo);
    const uint64_t expected = slot_header(task.sequence, slot.length, task.call_hash);
    bool has_header = false;
    for (spin_state spin = {};;) {
        const uint64_t header =
            load_relaxed(fifo_ctrl_header(task.local_fifo.ctrl, PROTOCOL_LL, task.sequence));
        const uint32_t polled = spin.spins < EAGER_SPINS || has_header ? missing : 0;
        ll_line lines[LL_BATCH] = {};
#pragma unroll
        for (uint32_t i = 0; i < LL_BATCH; i++)
            if (polled >> i & 1)
                lines[i] = load_line(slot.address + 2 * (offset + i * task.pitch));
        has_header = header_announces(header, task.sequence);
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
        if (header != expected && has_header)
            return fail_wait(task.self, task.who, AWAIT_DATA, expected, header, true);
        if (!keep_waiting(task.self, spin, AWAIT_DATA, [&] { return task.who; }))
            return fail_wait(task.self, task.who, AWAIT_DATA, slot.flag, seen);
    }
}

DEVICE bool receive_slice(const ll_task &task)
{
#pragma unroll 1
    for (uint32_t offset = task.first; offset < task.own.length; offset += LL_BATCH * task.pitch) {
        uint64_t packs[LL_BATCH] = {};
        const uint32_t present = batch_at(task, offset);
        if (!await_batch(task, offset, present, packs))
            return false;
        store_batch(task, task.own, offset, present, packs);
    }
    return true;
}

#endif
