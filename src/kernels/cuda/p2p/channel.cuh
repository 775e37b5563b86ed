/* A send's or a receive's way through one channel, which a single thread looks after. */
#ifndef MUSTER_KERNELS_CUDA_P2P_CHANNEL_CUH
#define MUSTER_KERNELS_CUDA_P2P_CHANNEL_CUH

#include "kernels/cuda/protocols/move_ll.cuh"

enum phase {
    PHASE_QUEUED,  /* behind an earlier p2p op on the same link */
    PHASE_OFFER,   /* a sender, until it learns where the receiver's buffer is */
    PHASE_STAGED,  /* slices go through the link's slots */
    PHASE_DIRECT,  /* slices go straight to `target` */
    PHASE_WRITTEN, /* a receiver, until the sender has finished with its buffer */
    PHASE_DONE
};

/* One p2p op's progress in this channel. */
struct flow {
    box local_fifo;
    box remote_fifo;
    fifo_sizes sizes;
    cursor *counters;
    char *target;
    uint64_t history;
    uint64_t offset;
    uint32_t slice_bytes;
    uint64_t sequence; /* of slots; of offers in the phases that use no slots */
    uint64_t expected; /* this and `seen` describe the last look that found nothing */
    uint64_t seen;
    enum awaited awaited;
    enum phase phase;
};

enum look { LOOK_NOTHING, LOOK_READY, LOOK_MISMATCH };

DEVICE look found_nothing(flow &mine, awaited what, uint64_t expected, uint64_t seen)
{
    mine.awaited = what;
    mine.expected = expected;
    mine.seen = seen;
    return LOOK_NOTHING;
}

DEVICE look found_mismatch(flow &mine, awaited what, uint64_t expected, uint64_t seen)
{
    found_nothing(mine, what, expected, seen);
    return LOOK_MISMATCH;
}

DEVICE uint32_t next_length(const p2p_op &item, const flow &mine)
{
    return (uint32_t)size_min(mine.slice_bytes, item.bytes - mine.offset);
}

DEVICE uint64_t *slot_counter(const p2p_op &item, const flow &mine)
{
    return item.kind == P2P_OP_SEND ? &mine.counters->sent[item.protocol]
                                    : &mine.counters->received[item.protocol];
}

DEVICE void use_slots(const p2p_op &item, flow &mine)
{
    mine.sequence = load_relaxed(slot_counter(item, mine));
    mine.phase = PHASE_STAGED;
}

/* An offer needs no fence: the kernels that used the buffer before this one have completed. */
DEVICE void make_offer(const p2p_op &item, flow &mine)
{
    ll_line *lines = mine.remote_fifo.ctrl->greetings[mine.sequence % 2];
    store_line(&lines[ENTRY_OUTPUT], (uint64_t)item.target, slot_flag(mine.sequence));
    store_line(&lines[ENTRY_CALL_HASH], mine.history, slot_flag(mine.sequence));
    mine.counters->entries_sent = ++mine.sequence;
    mine.phase = PHASE_WRITTEN;
    if (!item.target)
        use_slots(item, mine);
}

DEVICE look take_offer(const p2p_op &item, flow &mine)
{
    const ll_line *lines = mine.local_fifo.ctrl->greetings[mine.sequence % 2];
    const ll_line target = load_line(&lines[ENTRY_OUTPUT]);
    const ll_line history = load_line(&lines[ENTRY_CALL_HASH]);
    const uint32_t flag = slot_flag(mine.sequence);
    if (!line_has(target, flag) || !line_has(history, flag))
        return found_nothing(mine, AWAIT_ENTRY_BARRIER, flag, flag_of(target.words[0]));
    if (line_data(history) != mine.history)
        return found_mismatch(mine, AWAIT_ENTRY_BARRIER, mine.history, line_data(history));
    mine.counters->entries_received = ++mine.sequence;
    mine.target = (char *)line_data(target);
    mine.phase = PHASE_DIRECT;
    if (mine.target) {
        mine.offset *= item.zero_copy_slices;
        mine.slice_bytes *= item.zero_copy_slices;
    } else {
        use_slots(item, mine);
    }
    return LOOK_READY;
}

/* Where a flow's counters stand. */
struct flow_start {
    uint64_t sequence;
    uint64_t history;
};

/* Both are null for a flow that uses no link. They never change, so find them early. */
struct flow_counters {
    const uint64_t *sequence;
    const uint64_t *history;
};

DEVICE flow_counters counters_of(const p2p_op &item, const flow &mine)
{
    if (mine.offset >= item.bytes || item.kind == P2P_OP_LOCAL)
        return {};
    return {!item.zero_copy_slices     ? slot_counter(item, mine)
            : item.kind == P2P_OP_SEND ? &mine.counters->entries_received
                                       : &mine.counters->entries_sent,
            &mine.counters->call_hashes[item.kind]};
}

DEVICE flow_start load_start(const flow_counters &counters)
{
    return counters.sequence
               ? flow_start{load_relaxed(counters.sequence), load_relaxed(counters.history)}
               : flow_start{};
}

DEVICE void start_flow(const p2p_op &item, flow &mine, flow_start start, uint64_t signature)
{
    if (mine.offset >= item.bytes) {
        mine.phase = PHASE_DONE;
    } else if (item.kind == P2P_OP_LOCAL) {
        mine.target = item.target;
        mine.phase = PHASE_DIRECT;
    } else {
        mine.sequence = start.sequence;
        mine.counters->call_hashes[item.kind] = mine.history =
            call_hash_next(start.history, signature);
        mine.phase = item.zero_copy_slices ? PHASE_OFFER : PHASE_STAGED;
        if (item.zero_copy_slices && item.kind == P2P_OP_RECEIVE)
            make_offer(item, mine);
    }
}

DEVICE look look_at_slot(const p2p_op &item, flow &mine, extent &slot)
{
    const protocol kind = (protocol)item.protocol;
    const bool sends = item.kind == P2P_OP_SEND;
    if (sends) {
        const uint64_t credit = load_acquire(mine.local_fifo.ctrl->credits[kind]);
        if (!slot_is_free(mine.sequence, credit))
            return found_nothing(mine, AWAIT_CREDIT, mine.sequence + 1 - FIFO_DEPTH, credit);
    } else {
        const uint64_t expected = slot_header(mine.sequence, slot.length, mine.history);
        const uint64_t seen =
            load_acquire(fifo_ctrl_header(mine.local_fifo.ctrl, kind, mine.sequence));
        if (!header_announces(seen, mine.sequence))
            return found_nothing(mine, AWAIT_DATA, header_flag(expected), header_flag(seen));
        if (seen != expected)
            return found_mismatch(mine, AWAIT_DATA, expected, seen);
    }
    slot.address =
        fifo_slot(sends ? mine.remote_fifo : mine.local_fifo, &mine.sizes, kind, mine.sequence);
    slot.is_link = true;
    slot.flag = slot_flag(mine.sequence);
    if (sends && kind == PROTOCOL_LL && slot_needs_scrub(mine.sequence))
        scrub_slot(slot.address, slot.length, mine.sizes.slot_bytes[kind], slot.flag);
    return LOOK_READY;
}

/* Takes a p2p op as far as it goes without waiting. If its next slice can move, it gives that. */
DEVICE look look_at_flow(const p2p_op &item, flow &mine, extent &from, extent &to)
{
    if (mine.phase == PHASE_OFFER) {
        const look offer = take_offer(item, mine);
        if (offer != LOOK_READY)
            return offer;
    }
    if (mine.phase == PHASE_WRITTEN) {
        const uint64_t seen = load_acquire(mine.local_fifo.ctrl->farewell);
        if (seen < mine.sequence)
            return found_nothing(mine, AWAIT_EXIT_BARRIER, mine.sequence, seen);
        mine.phase = PHASE_DONE;
    }
    if (mine.phase == PHASE_QUEUED || mine.phase == PHASE_DONE)
        return LOOK_NOTHING;

    extent own = {};
    own.length = next_length(item, mine);
    extent other = own;
    own.address = item.buffer + mine.offset;
    if (mine.phase == PHASE_DIRECT) {
        other.address = mine.target + mine.offset;
    } else {
        const look slot = look_at_slot(item, mine, other);
        if (slot != LOOK_READY)
            return slot;
    }
    const bool receives = item.kind == P2P_OP_RECEIVE;
    from = receives ? other : own;
    to = receives ? own : other;
    return LOOK_READY;
}

/* Tells the peer about a slot. Under LL the lines vouch for themselves, so it needs no fence. */
DEVICE void publish_slot(const p2p_op &item, flow &mine)
{
    const bool sends = item.kind == P2P_OP_SEND;
    uint64_t *word =
        sends ? fifo_ctrl_header(mine.remote_fifo.ctrl, (protocol)item.protocol, mine.sequence)
              : mine.remote_fifo.ctrl->credits[item.protocol];
    const uint64_t value = sends ? slot_header(mine.sequence, next_length(item, mine), mine.history)
                                 : mine.sequence + 1;
    if (item.protocol == PROTOCOL_LL)
        store_relaxed(word, value);
    else
        store_release(word, value); /* pairs with look_at_slot */
    *slot_counter(item, mine) = ++mine.sequence;
}

DEVICE void finish_slice(const p2p_op &item, flow &mine)
{
    if (mine.phase == PHASE_STAGED)
        publish_slot(item, mine);
    mine.offset += (uint64_t)item.channels * mine.slice_bytes;
    if (mine.offset < item.bytes)
        return;
    if (mine.phase == PHASE_DIRECT && item.kind == P2P_OP_SEND)
        store_release(mine.remote_fifo.ctrl->farewell,
                      mine.sequence); /* pairs with PHASE_WRITTEN */
    mine.phase = PHASE_DONE;
}

/* Reads only what never changes, so it runs while the previous kernel finishes. */
DEVICE void open_flow(const endpoint &self, const p2p_op &item, flow &mine)
{
    const struct fifo_link ends = *endpoint_link(&self, item.peer, p2p_op_traffic_class(&item));
    const uint32_t channel = blockIdx.x - item.first_block; /* wraps for the blocks before */
    mine.offset = item.bytes;
    if (channel < item.channels) {
        mine.local_fifo = fifo_view_at(ends.local_fifo, &ends.sizes, channel);
        mine.remote_fifo = fifo_view_at(ends.remote_fifo, &ends.sizes, channel);
        mine.sizes = ends.sizes;
        mine.counters = endpoint_cursor(&self, item.peer, p2p_op_traffic_class(&item), channel);
        mine.offset = (uint64_t)channel * item.slice_bytes;
    }
    mine.slice_bytes = item.slice_bytes;
    mine.phase = PHASE_QUEUED;
}

#endif
