/*
 * The two barriers around a zero-copy plan. In the entry barrier, ranks tell each other where their
 * buffers are. After the exit barrier, no peer touches this rank's buffers. Thread p handles peer
 * p, and `cursor` is null unless that peer is in the island.
 */
#ifndef MUSTER_KERNELS_CUDA_ZERO_COPY_BARRIERS_CUH
#define MUSTER_KERNELS_CUDA_ZERO_COPY_BARRIERS_CUH

#include "kernels/cuda/channel.cuh"

/* This rank's buffers as this thread's peer sees them. Like open_plan, it may run early. */
DEVICE peer_buffers buffers_for_peer(const channel &ctx, const fifo_cursor *cursor)
{
    const uint64_t scalar = work_entry_scalar(&ctx.coll);
    if (!cursor || !ctx.coll.input_peer_offsets || !ctx.coll.output_peer_offsets)
        return {nullptr, nullptr, scalar};
    const uint32_t rank = plan_peers(&ctx.coll.sliced.plan)[threadIdx.x];
    return {(char *)ctx.coll.input + ctx.coll.input_peer_offsets[rank],
            ctx.coll.output + ctx.coll.output_peer_offsets[rank], scalar};
}

DEVICE void send_entry_message(fifo_ctrl *remote, uint64_t sequence,
                               const uint64_t (&fields)[ENTRY_FIELDS])
{
    for (int i = 0; i < ENTRY_FIELDS; i++)
        store_line(&remote->entry_messages[sequence % 2][i], fields[i], slot_flag(sequence));
}

/*
 * False unless the whole message has arrived. The acquire keeps the reads of the peer's buffers
 * after the message, and out of this SM's cache. It is the last load, so that all are in flight at
 * once.
 */
DEVICE bool poll_entry_message(const fifo_ctrl *local, uint64_t sequence,
                               uint64_t (&fields)[ENTRY_FIELDS])
{
    const ll_line *lines = local->entry_messages[sequence % 2];
    ll_line seen[ENTRY_FIELDS];
    bool complete = true;
    for (int i = 0; i < ENTRY_FIELDS; i++)
        seen[i] = i < ENTRY_FIELDS - 1 ? load_line(&lines[i]) : load_line_acquire(&lines[i]);
    for (int i = 0; i < ENTRY_FIELDS; i++) {
        complete &= line_has(seen[i], slot_flag(sequence));
        fields[i] = line_data(seen[i]);
    }
    return complete;
}

DEVICE bool await_entry_message(const channel &ctx, uint64_t sequence, uint64_t call_hash,
                                uint64_t (&fields)[ENTRY_FIELDS])
{
    const fifo_ctrl *local = ctx.state.peers[threadIdx.x].local_fifo.ctrl;
    const auto who = [&] { return wait_id_for(ctx, 0, threadIdx.x); };
    for (spin_state spin = {}; !poll_entry_message(local, sequence, fields);)
        if (!keep_waiting(ctx.self, spin, AWAIT_ENTRY_BARRIER, who))
            return fail_wait(ctx.self, who(), AWAIT_ENTRY_BARRIER, slot_flag(sequence),
                             flag_of(load_line(local->entry_messages[sequence % 2]).words[0]));
    return fields[ENTRY_CALL_HASH] == call_hash ||
           fail_wait(ctx.self, who(), AWAIT_ENTRY_BARRIER, call_hash, fields[ENTRY_CALL_HASH],
                     true);
}

enum entry_result { ENTRY_FAILED, ENTRY_ZERO_COPY, ENTRY_STAGED };

/* An entry message needs no fence: the earlier kernels that used the buffers have completed. */
template <bool MULTICASTS>
DEVICE entry_result entry_barrier(const channel &ctx, fifo_cursor *cursor, const peer_buffers &own)
{
    bool arrived = true;
    bool registered = true;
    if (cursor) {
        const uint64_t sequence = load_relaxed(&cursor->entries_sent);
        const uint64_t before = load_call_hash(ctx.self);
        arrived = !load_relaxed(ctx.self.halted);
        const uint64_t call_hash = enter_work(ctx, before);
        uint64_t fields[ENTRY_FIELDS] = {(uint64_t)own.input, (uint64_t)own.output, own.scalar,
                                         call_hash};
        if (arrived)
            send_entry_message(ctx.state.peers[threadIdx.x].remote_fifo.ctrl, sequence, fields);
        cursor->entries_sent = sequence + 1;
        ctx.state.peers[threadIdx.x].sent = sequence + 1; /* it sends this peer no slots */
        arrived = arrived && await_entry_message(ctx, sequence, call_hash, fields);
        ctx.state.buffers[threadIdx.x] = {(char *)fields[ENTRY_INPUT], (char *)fields[ENTRY_OUTPUT],
                                          fields[ENTRY_SCALAR]};
        registered = own.output && work_allows_zero_copy(&ctx.coll, fields);
        if (MULTICASTS && ctx.coll.sliced.plan.multicast)
            fence_aliases(); /* after every use of the buffers before this work */
    }
    if (!__syncthreads_and(arrived))
        return ENTRY_FAILED;
    return __syncthreads_and(registered) ? ENTRY_ZERO_COPY : ENTRY_STAGED;
}

/* Call after a barrier that follows the block's last access to peers' buffers. */
template <bool MULTICASTS>
DEVICE bool exit_barrier(const channel &ctx, const fifo_cursor *cursor)
{
    bool arrived = true;
    if (cursor) {
        const peer_state &peer = ctx.state.peers[threadIdx.x];
        uint64_t seen;
        if (MULTICASTS && ctx.coll.sliced.plan.multicast)
            fence_aliases(); /* before every use of the buffers after this work */
        store_release(peer.remote_fifo.ctrl->exits,
                      peer.sent); /* pairs with the peer's wait below */
        arrived =
            await_counter(ctx.self, wait_id_for(ctx, ctx.coll.sliced.plan.step_count, threadIdx.x),
                          AWAIT_EXIT_BARRIER, peer.local_fifo.ctrl->exits, peer.sent, seen);
    }
    return __syncthreads_and(arrived);
}

#endif
