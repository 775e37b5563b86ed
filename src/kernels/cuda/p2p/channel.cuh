/* The state machine of one send or receive in one channel. A single thread drives it. */
#ifndef MUSTER_KERNELS_CUDA_P2P_CHANNEL_CUH
#define MUSTER_KERNELS_CUDA_P2P_CHANNEL_CUH

#include "kernels/cuda/protocols/prims_ll.cuh"

enum p2p_phase {
    PHASE_QUEUED,        /* behind an earlier p2p op on the same link */
    PHASE_AWAIT_ADDRESS, /* a sender, until it learns where the receiver's buffer is */
    PHASE_STAGED,        /* slices go through the link's slots */
    PHASE_ZERO_COPY,     /* slices go straight to `target` */
    PHASE_AWAIT_SENDER,  /* a receiver, until the sender has finished with its buffer */
    PHASE_DONE
};

/* One p2p op's progress in this channel. */
struct p2p_channel {
    fifo_view local_fifo;
    fifo_view remote_fifo;
    fifo_sizes sizes;
    fifo_cursor *counters;
    char *target;
    uint64_t call_hash;
    uint64_t offset;
    uint32_t slice_bytes;
    uint64_t sequence; /* of slots, or of entry messages in the phases that use no slots */
    uint64_t expected; /* this and `seen` describe the last poll that failed */
    uint64_t seen;
    enum awaited awaited;
    enum p2p_phase phase;
};

enum poll_result { POLL_NOT_READY, POLL_READY, POLL_MISMATCH };

DEVICE poll_result poll_not_ready(p2p_channel &state, awaited what, uint64_t expected,
                                  uint64_t seen)
{
    state.awaited = what;
    state.expected = expected;
    state.seen = seen;
    return POLL_NOT_READY;
}

DEVICE poll_result poll_mismatch(p2p_channel &state, awaited what, uint64_t expected, uint64_t seen)
{
    poll_not_ready(state, what, expected, seen);
    return POLL_MISMATCH;
}

DEVICE uint32_t next_length(const p2p_op &op, const p2p_channel &state)
{
    return (uint32_t)size_min(state.slice_bytes, op.bytes - state.offset);
}

DEVICE uint64_t *slot_counter(const p2p_op &op, const p2p_channel &state)
{
    return op.kind == P2P_OP_SEND ? &state.counters->sent[op.protocol]
                                  : &state.counters->received[op.protocol];
}

DEVICE void use_slots(const p2p_op &op, p2p_channel &state)
{
    state.sequence = load_relaxed(slot_counter(op, state));
    state.phase = PHASE_STAGED;
}

/* This needs no fence: the earlier kernels that used the buffer have completed. */
DEVICE void send_address(const p2p_op &op, p2p_channel &state)
{
    ll_line *lines = state.remote_fifo.ctrl->entry_messages[state.sequence % 2];
    store_line(&lines[ENTRY_OUTPUT], (uint64_t)op.target, slot_flag(state.sequence));
    store_line(&lines[ENTRY_CALL_HASH], state.call_hash, slot_flag(state.sequence));
    state.counters->entries_sent = ++state.sequence;
    state.phase = PHASE_AWAIT_SENDER;
    if (!op.target)
        use_slots(op, state);
}

DEVICE poll_result poll_address(const p2p_op &op, p2p_channel &state)
{
    const ll_line *lines = state.local_fifo.ctrl->entry_messages[state.sequence % 2];
    const ll_line target = load_line(&lines[ENTRY_OUTPUT]);
    const ll_line call_hash = load_line(&lines[ENTRY_CALL_HASH]);
    const uint32_t flag = slot_flag(state.sequence);
    if (!line_has(target, flag) || !line_has(call_hash, flag))
        return poll_not_ready(state, AWAIT_ENTRY_BARRIER, flag, flag_of(target.words[0]));
    if (line_data(call_hash) != state.call_hash)
        return poll_mismatch(state, AWAIT_ENTRY_BARRIER, state.call_hash, line_data(call_hash));
    state.counters->entries_received = ++state.sequence;
    state.target = (char *)line_data(target);
    state.phase = PHASE_ZERO_COPY;
    if (state.target) {
        state.offset *= op.zero_copy_slices;
        state.slice_bytes *= op.zero_copy_slices;
    } else {
        use_slots(op, state);
    }
    return POLL_READY;
}

/* The values of a channel's counters when a p2p op starts. */
struct p2p_start {
    uint64_t sequence;
    uint64_t call_hash;
};

/* Both are null for a p2p op that uses no link. The addresses are constant, so find them early. */
struct p2p_counters {
    const uint64_t *sequence;
    const uint64_t *call_hash;
};

DEVICE p2p_counters counters_of(const p2p_op &op, const p2p_channel &state)
{
    if (state.offset >= op.bytes || op.kind == P2P_OP_LOCAL)
        return {};
    return {!op.zero_copy_slices     ? slot_counter(op, state)
            : op.kind == P2P_OP_SEND ? &state.counters->entries_received
                                     : &state.counters->entries_sent,
            &state.counters->call_hashes[op.kind]};
}

DEVICE p2p_start load_start(const p2p_counters &counters)
{
    return counters.sequence
               ? p2p_start{load_relaxed(counters.sequence), load_relaxed(counters.call_hash)}
               : p2p_start{};
}

DEVICE void p2p_channel_start(const p2p_op &op, p2p_channel &state, p2p_start start,
                              uint64_t signature)
{
    if (state.offset >= op.bytes) {
        state.phase = PHASE_DONE;
    } else if (op.kind == P2P_OP_LOCAL) {
        state.target = op.target;
        state.phase = PHASE_ZERO_COPY;
    } else {
        state.sequence = start.sequence;
        state.counters->call_hashes[op.kind] = state.call_hash =
            call_hash_next(start.call_hash, signature);
        state.phase = op.zero_copy_slices ? PHASE_AWAIT_ADDRESS : PHASE_STAGED;
        if (op.zero_copy_slices && op.kind == P2P_OP_RECEIVE)
            send_address(op, state);
    }
}

DEVICE poll_result poll_slot(const p2p_op &op, p2p_channel &state, extent &slot)
{
    const protocol kind = (protocol)op.protocol;
    const bool sends = op.kind == P2P_OP_SEND;
    if (sends) {
        const uint64_t credit = load_acquire(state.local_fifo.ctrl->credits[kind]);
        if (!slot_is_free(state.sequence, credit))
            return poll_not_ready(state, AWAIT_CREDIT, state.sequence + 1 - FIFO_DEPTH, credit);
    } else {
        const uint64_t expected = slot_header(state.sequence, slot.length, state.call_hash);
        const uint64_t seen =
            load_acquire(fifo_ctrl_header(state.local_fifo.ctrl, kind, state.sequence));
        if (!header_announces(seen, state.sequence))
            return poll_not_ready(state, AWAIT_DATA, header_flag(expected), header_flag(seen));
        if (seen != expected)
            return poll_mismatch(state, AWAIT_DATA, expected, seen);
    }
    slot.address =
        fifo_slot(sends ? state.remote_fifo : state.local_fifo, &state.sizes, kind, state.sequence);
    slot.is_link = true;
    slot.flag = slot_flag(state.sequence);
    if (sends && kind == PROTOCOL_LL && slot_needs_scrub(state.sequence))
        scrub_slot(slot.address, slot.length, state.sizes.slot_bytes[kind], slot.flag);
    return POLL_READY;
}

/* Advances a p2p op without waiting. If its next slice can move, this fills in `from` and `to`. */
DEVICE poll_result p2p_channel_poll(const p2p_op &op, p2p_channel &state, extent &from, extent &to)
{
    if (state.phase == PHASE_AWAIT_ADDRESS) {
        const poll_result address = poll_address(op, state);
        if (address != POLL_READY)
            return address;
    }
    if (state.phase == PHASE_AWAIT_SENDER) {
        const uint64_t seen = load_acquire(state.local_fifo.ctrl->exits);
        if (seen < state.sequence)
            return poll_not_ready(state, AWAIT_EXIT_BARRIER, state.sequence, seen);
        state.phase = PHASE_DONE;
    }
    if (state.phase == PHASE_QUEUED || state.phase == PHASE_DONE)
        return POLL_NOT_READY;

    extent own = {};
    own.length = next_length(op, state);
    extent other = own;
    own.address = op.buffer + state.offset;
    if (state.phase == PHASE_ZERO_COPY) {
        other.address = state.target + state.offset;
    } else {
        const poll_result slot = poll_slot(op, state, other);
        if (slot != POLL_READY)
            return slot;
    }
    const bool receives = op.kind == P2P_OP_RECEIVE;
    from = receives ? other : own;
    to = receives ? own : other;
    return POLL_READY;
}

/* Tells the peer about a slot. Under LL each line has its own flag, so that needs no fence. */
DEVICE void publish_slot(const p2p_op &op, p2p_channel &state)
{
    const bool sends = op.kind == P2P_OP_SEND;
    uint64_t *word =
        sends ? fifo_ctrl_header(state.remote_fifo.ctrl, (protocol)op.protocol, state.sequence)
              : state.remote_fifo.ctrl->credits[op.protocol];
    const uint64_t value =
        sends ? slot_header(state.sequence, next_length(op, state), state.call_hash)
              : state.sequence + 1;
    if (op.protocol == PROTOCOL_LL)
        store_relaxed(word, value);
    else
        store_release(word, value); /* pairs with poll_slot */
    *slot_counter(op, state) = ++state.sequence;
}

DEVICE void finish_slice(const p2p_op &op, p2p_channel &state)
{
    if (state.phase == PHASE_STAGED)
        publish_slot(op, state);
    state.offset += (uint64_t)op.channels * state.slice_bytes;
    if (state.offset < op.bytes)
        return;
    if (state.phase == PHASE_ZERO_COPY && op.kind == P2P_OP_SEND)
        store_release(state.remote_fifo.ctrl->exits,
                      state.sequence); /* pairs with PHASE_AWAIT_SENDER */
    state.phase = PHASE_DONE;
}

/* Reads only constant data, so it runs while the previous kernel finishes. */
DEVICE void p2p_channel_open(const endpoint &self, const p2p_op &op, p2p_channel &state)
{
    const struct fifo_link ends = *endpoint_link(&self, op.peer, p2p_op_traffic_class(&op));
    const uint32_t channel = blockIdx.x - op.first_block; /* wraps for the blocks before */
    state.offset = op.bytes;
    if (channel < op.channels) {
        state.local_fifo = fifo_view_at(ends.local_fifo, &ends.sizes, channel);
        state.remote_fifo = fifo_view_at(ends.remote_fifo, &ends.sizes, channel);
        state.sizes = ends.sizes;
        state.counters = endpoint_cursor(&self, op.peer, p2p_op_traffic_class(&op), channel);
        state.offset = (uint64_t)channel * op.slice_bytes;
    }
    state.slice_bytes = op.slice_bytes;
    state.phase = PHASE_QUEUED;
}

#endif
