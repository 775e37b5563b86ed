/*
 * The kernel for a few short sends and receives. The loop of sendrecv_blocks.cu would take longer
 * than their data, because each pass stops all p2p ops for a fence. Here each p2p op has a group of
 * warps, which waits for no other group until it has finished.
 */
#include "kernels/cuda/p2p/channel.cuh"
#include "kernels/cuda/protocols/prims_ll.cuh"

/*
 * One thread's part of a send or receive that fits one LL slot. Every thread polls for itself. The
 * link is used exactly as a p2p_channel uses it, so the two ends may run different kernels.
 */
struct ll_task {
    const endpoint &self;
    const p2p_op &op;
    wait_id who;
    extent own;
    uint32_t first; /* the offset of its first pack */
    uint32_t pitch; /* the distance between its packs */
    uint64_t sequence;
    uint64_t call_hash;
    fifo_view local_fifo;
    fifo_view remote_fifo;
    fifo_sizes sizes;
};

/* A bit for each pack of the batch at `offset` that lies inside the slice. */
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

DEVICE extent slot_in(const ll_task &task, fifo_view fifo)
{
    return {fifo_slot(fifo, &task.sizes, PROTOCOL_LL, task.sequence), task.own.length, true, false,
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
 * Only the header shows that the sender made the same calls. The lines are polled together with it,
 * but only briefly until the header has arrived: they may lie across PCIe, which a NIC needs.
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

struct warp_group {
    const p2p_op_list<MAX_WARP_GROUPS> &launch;
    const endpoint &self;
    const p2p_op &op;
    wait_id who;
    uint32_t index;
    uint32_t threads;
    uint32_t thread;          /* this thread's index in the group */
    uint64_t collective_hash; /* from call_hash_of_shards; set by begin_group */
};

/* Barrier 0 is the whole block's. */
DEVICE bool group_barrier_and(const warp_group &group, bool value)
{
    uint32_t all;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; barrier.red.and.pred p, %2, %3, p;"
                 "selp.u32 %0, 1, 0, p; }"
                 : "=r"(all)
                 : "r"((uint32_t)value), "r"(group.index + 1), "r"(group.threads)
                 : "memory");
    return all;
}

/*
 * Before this, a warp group may read only constant data. All of these loads are in flight together.
 * False on a rank that has failed.
 */
DEVICE bool begin_group(warp_group &group, const p2p_counters &counters, p2p_start &start)
{
    await_previous_kernel();
    start = load_start(counters);
    const uint64_t before = load_call_hash(group.self);
    const uint32_t halted = load_relaxed(group.self.halted);
    timestamp_start(group.self, group.who.number);
    group.collective_hash = call_hash_of_shards(group.launch, before);
    return !halted;
}

/* The credit needs no fence: each line was polled until it held its final value. */
DEVICE bool run_ll_op(warp_group &group)
{
    const p2p_op &op = group.op;
    const struct fifo_link ends = *endpoint_link(&group.self, op.peer, p2p_op_traffic_class(&op));
    const uint32_t channel = blockIdx.x - op.first_block; /* wraps for the blocks before */
    const uint32_t start = channel * op.slice_bytes;
    const bool sends = op.kind == P2P_OP_SEND;
    fifo_cursor *counters =
        endpoint_cursor(&group.self, op.peer, p2p_op_traffic_class(&op), channel);
    uint64_t *counter = sends ? &counters->sent[PROTOCOL_LL] : &counters->received[PROTOCOL_LL];
    uint64_t *call_hash = &counters->call_hashes[op.kind];
    const bool has_slice = channel < op.channels && start < op.bytes;
    const uint64_t signature = p2p_op_signature(&op);
    p2p_start first;
    bool healthy =
        begin_group(group, has_slice ? p2p_counters{counter, call_hash} : p2p_counters{}, first);
    if (!has_slice)
        return healthy;
    const ll_task task = {group.self,
                          op,
                          group.who,
                          {op.buffer + start, min(op.slice_bytes, (uint32_t)op.bytes - start)},
                          group.thread * PACK,
                          group.threads * PACK,
                          first.sequence,
                          call_hash_next(first.call_hash, signature + group.collective_hash),
                          fifo_view_at(ends.local_fifo, &ends.sizes, channel),
                          fifo_view_at(ends.remote_fifo, &ends.sizes, channel),
                          ends.sizes};
    healthy = healthy && (sends ? send_slice(task) : receive_slice(task));
    if (!group_barrier_and(group, healthy))
        return false;
    if (group.thread == 0 && !sends)
        store_relaxed(task.remote_fifo.ctrl->credits[PROTOCOL_LL], task.sequence + 1);
    if (group.thread == 0) {
        *counter = task.sequence + 1;
        *call_hash = task.call_hash;
    }
    return true;
}

/* False if no slice follows: the p2p op is done, or has failed. */
DEVICE bool await_slice(const warp_group &group, p2p_channel &state, extent &from, extent &to)
{
    for (spin_state spin = {};;) {
        const poll_result found = p2p_channel_poll(group.op, state, from, to);
        if (found == POLL_READY || state.phase == PHASE_DONE)
            return found == POLL_READY;
        if (found == POLL_MISMATCH ||
            !keep_waiting(group.self, spin, state.awaited, [&] { return group.who; }))
            return fail_wait(group.self, group.who, state.awaited, state.expected, state.seen,
                             found == POLL_MISMATCH);
    }
}

/*
 * The group's first thread drives the channel. The barriers extend its acquires to the other
 * threads, and their accesses to its release.
 */
DEVICE bool run_simple_op(warp_group &group)
{
    __shared__ p2p_channel channels[MAX_WARP_GROUPS];
    __shared__ extent slices[MAX_WARP_GROUPS][2];
    p2p_channel &state = channels[group.index];
    extent &from = slices[group.index][0], &to = slices[group.index][1];
    const bool is_leader = group.thread == 0;
    if (is_leader)
        p2p_channel_open(group.self, group.op, state);
    const uint64_t signature = p2p_op_signature(&group.op);
    p2p_start first;
    const bool started =
        begin_group(group, is_leader ? counters_of(group.op, state) : p2p_counters{}, first) &&
        is_leader;
    if (started)
        p2p_channel_start(group.op, state, first, signature + group.collective_hash);
    while (
        group_barrier_and(group, !is_leader || (started && await_slice(group, state, from, to)))) {
        __syncwarp(); /* or the leader and the rest of its warp may copy one after the other */
#pragma unroll 1
        for (uint32_t start = group.thread / WARP * TILE; start < from.length;
             start += group.threads / WARP * TILE)
            copy_tile(extent(from), extent(to), start);
        group_barrier_and(group, true);
        if (is_leader)
            finish_slice(group.op, state);
    }
    return !is_leader || state.phase == PHASE_DONE;
}

static __global__ void __launch_bounds__(BLOCK_THREADS, 1)
    sendrecv_warps_kernel(const __grid_constant__ p2p_op_list<MAX_WARP_GROUPS> launch)
{
    const endpoint &self = launch.head.self;
    const uint32_t threads = blockDim.x / launch.head.count;
    const uint32_t index = threadIdx.x / threads;
    const p2p_op &op = launch.p2p_ops[index];
    warp_group group = {launch,
                        self,
                        op,
                        {launch.number, index, op.peer, (operation)op.operation},
                        index,
                        threads,
                        threadIdx.x % threads};
    if (!__syncthreads_and(op.protocol == PROTOCOL_LL ? run_ll_op(group) : run_simple_op(group)))
        return;
    allow_next_kernel();
    if (launch.signature && threadIdx.x < WARP)
        save_call_hash(self, group.collective_hash);
    timestamp_end(self, launch.number);
}

const void *kernel_for_p2p_warps(void)
{
    return (const void *)sendrecv_warps_kernel;
}
