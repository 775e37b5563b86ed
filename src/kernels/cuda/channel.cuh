/*
 * A block's view of a plan: its links, and the addresses and waits that follow from a step's
 * operands. Each block is one channel, and knows nothing of the others.
 */
#ifndef MUSTER_KERNELS_CUDA_CHANNEL_CUH
#define MUSTER_KERNELS_CUDA_CHANNEL_CUH

#include "kernels/cuda/launch.h"
#include "kernels/cuda/protocols/move_ll.cuh"

/* This channel's link with one of the plan's peers. */
struct peer_state {
    box local_fifo;
    box remote_fifo;
    uint64_t sent;
    uint64_t received;
    uint64_t credit;
};

/* What a peer said in its entry message. */
struct peer_buffers {
    char *input;
    char *output;
    uint64_t scalar;
};

/*
 * What the peer is told once a step is done with a Simple slot. Under LL and LL128 the word is the
 * slot's header, and under LL128 the value is the flag of its lines.
 */
struct notice {
    uint64_t *word;
    uint64_t value;
};

/* A step on one slice, once its operands may be used. */
struct ready_step {
    extent extents[2 * STEP_MAX_WIDTH];
    notice notices[2 * STEP_MAX_WIDTH];
    uint64_t scalars[STEP_MAX_WIDTH];
    step shape;
};

enum { CACHED_PLAN_BYTES = 2048 };

/* In the block's shared memory. */
struct channel_state {
    peer_state peers[PLAN_MAX_PEERS];
    peer_buffers buffers[PLAN_MAX_PEERS];
    uint64_t history; /* up to and with the current work */
    plan current;     /* its image is the one below, if that is large enough */
    uint32_t image[CACHED_PLAN_BYTES / 4];
};

struct channel {
    const endpoint &self;
    const work &job;
    channel_state &state;
    uint32_t *slice_counters; /* this work's counter among endpoint.claims */
    const work *earlier;      /* the work before it in the launch, or null */
};

/*
 * Returns the history with this work, from that before the launch, and leaves it for the block's
 * next barrier. For the threads that look after a peer; without peers, nobody needs the history.
 */
DEVICE uint64_t enter_work(const channel &on, uint64_t history)
{
    static_assert(WORKS_PER_LAUNCH == 2, "");
    if (on.earlier)
        history = call_hash_next(history, on.earlier->signature);
    history = call_hash_next(history, on.job.signature);
    if (threadIdx.x == 0)
        on.state.history = history;
    return history;
}

DEVICE waiter waiting_for(const channel &on, uint32_t step_index, uint32_t peer)
{
    return {on.job.number, step_index, plan_peers(&on.state.current)[peer],
            (operation)on.job.operation};
}

/*
 * Brings a plan and its links into shared memory; thread p looks after peer p, and gets its cursor.
 * This reads only what never changes, so it runs while the previous kernel finishes.
 */
DEVICE fifo_cursor *open_plan(const channel &on, const plan &chosen)
{
    const uint32_t bytes = plan_image_bytes(&chosen);
    const bool is_peer = threadIdx.x < chosen.peer_count;
    const uint32_t rank = is_peer ? plan_peers(&chosen)[threadIdx.x] : 0;
    if (bytes <= CACHED_PLAN_BYTES)
#pragma unroll 1
        for (uint32_t i = threadIdx.x; i < bytes / 4; i += blockDim.x)
            on.state.image[i] = ((const uint32_t *)chosen.image)[i];
    if (threadIdx.x == 0) {
        on.state.current = chosen;
        if (bytes <= CACHED_PLAN_BYTES)
            on.state.current.image = on.state.image;
    }
    if (!is_peer)
        return nullptr;
    const struct fifo_link *ends = endpoint_link(&on.self, rank, TRAFFIC_COLLECTIVE);
    peer_state &peer = on.state.peers[threadIdx.x];
    peer.local_fifo = fifo_view_at(ends->local_fifo, &on.self.sizes, blockIdx.x);
    peer.remote_fifo = fifo_view_at(ends->remote_fifo, &on.self.sizes, blockIdx.x);
    return endpoint_cursor(&on.self, rank, TRAFFIC_COLLECTIVE, blockIdx.x);
}

/* False on a rank that has failed: what it sent now could pass for an earlier operation's data. */
template <protocol PROTOCOL>
DEVICE bool load_cursors(const channel &on, const fifo_cursor *mine)
{
    bool healthy = true;
    if (mine) {
        peer_state &peer = on.state.peers[threadIdx.x];
        const uint64_t sent = load_relaxed(&mine->sent[PROTOCOL]);
        const uint64_t received = load_relaxed(&mine->received[PROTOCOL]);
        const uint32_t halted = load_relaxed(on.self.halted);
        const uint64_t before = load_history(on.self);
        const uint64_t *credit = peer.local_fifo.ctrl->credits[PROTOCOL];
        peer.credit = PROTOCOL == PROTOCOL_SIMPLE ? load_acquire(credit) : load_relaxed(credit);
        peer.sent = sent;
        peer.received = received;
        healthy = !halted;
        (void)enter_work(on, before);
    }
    return __syncthreads_and(healthy);
}

template <protocol PROTOCOL>
DEVICE void save_cursors(const channel &on, fifo_cursor *mine)
{
    if (mine) {
        mine->sent[PROTOCOL] = on.state.peers[threadIdx.x].sent;
        mine->received[PROTOCOL] = on.state.peers[threadIdx.x].received;
    }
}

template <protocol PROTOCOL>
DEVICE void find_slot(const channel &on, fifo_view place, uint64_t sequence, extent &slot,
                      notice &news)
{
    news.word = fifo_ctrl_header(place.ctrl, PROTOCOL, sequence);
    if (PROTOCOL == PROTOCOL_LL128) {
        slot.address = ll128_slot(place, &on.self.sizes, sequence);
        slot.flag = news.value = ll128_flag(sequence);
    } else {
        slot.address = fifo_slot(place, &on.self.sizes, PROTOCOL, sequence);
        slot.flag = slot_flag(sequence);
    }
}

template <protocol PROTOCOL>
DEVICE bool claim_source_slot(const channel &on, uint32_t step_index, uint32_t index, extent &slot,
                              notice &news)
{
    peer_state &peer = on.state.peers[index];
    const uint64_t sequence = peer.received++;
    find_slot<PROTOCOL>(on, peer.local_fifo, sequence, slot, news);
    if (PROTOCOL == PROTOCOL_SIMPLE) {
        const uint64_t *header = news.word;
        news = {peer.remote_fifo.ctrl->credits[PROTOCOL], sequence + 1};
        return await_header<PROTOCOL>(on.self, waiting_for(on, step_index, index), header,
                                      slot_header(sequence, slot.length, on.state.history));
    }
    /*
     * Earlier slots are handed back only now, so that no kernel ends on a store to a peer. No
     * fence is needed: each of their lines was polled until it held its final value. A credit of 0
     * is left out, since credits_await could not see it arrive.
     */
    if (sequence > 0)
        store_relaxed(peer.remote_fifo.ctrl->credits[PROTOCOL], sequence);
    return true;
}

template <protocol PROTOCOL>
DEVICE bool claim_destination_slot(const channel &on, uint32_t step_index, uint32_t index,
                                   extent &slot, notice &news)
{
    peer_state &peer = on.state.peers[index];
    const uint64_t sequence = peer.sent++;
    find_slot<PROTOCOL>(on, peer.remote_fifo, sequence, slot, news);
    if (!slot_is_free(sequence, peer.credit)) {
        uint64_t credit;
        if (!await_counter(on.self, waiting_for(on, step_index, index), AWAIT_CREDIT,
                           peer.local_fifo.ctrl->credits[PROTOCOL], sequence + 1 - FIFO_DEPTH,
                           credit))
            return false;
        peer.credit = credit;
    }
    if (PROTOCOL == PROTOCOL_SIMPLE)
        news.value = slot_header(sequence, slot.length, on.state.history);
    if (PROTOCOL == PROTOCOL_LL && slot_needs_scrub(sequence))
        scrub_slot(slot.address, slot.length, on.self.sizes.slot_bytes[PROTOCOL], slot.flag);
    return true;
}

/* Gives operand `index` of a step its extent, and waits until that may be used. */
template <protocol PROTOCOL, bool SCALES>
DEVICE bool resolve_operand(const channel &on, const sliced_plan &path, uint32_t step_index,
                            const step &now, uint32_t index, uint64_t offset, ready_step &into)
{
    const operand which = plan_operands(&on.state.current)[now.first_operand + index];
    extent place = {};
    place.length = slice_length(&path, on.job.bytes, which.chunk, offset);
    bool ready = true;
    if (which.kind == OPERAND_LINK) {
        place.is_link = true;
        ready = index < now.sources ? claim_source_slot<PROTOCOL>(on, step_index, which.peer, place,
                                                                  into.notices[index])
                                    : claim_destination_slot<PROTOCOL>(on, step_index, which.peer,
                                                                       place, into.notices[index]);
    } else {
        const bool is_input = which.kind == OPERAND_INPUT || which.kind == OPERAND_PEER_INPUT;
        const bool is_peers = PROTOCOL == PROTOCOL_SIMPLE && which.kind >= OPERAND_PEER_INPUT;
        const peer_buffers owner = is_peers ? on.state.buffers[which.peer]
                                            : peer_buffers{(char *)on.job.input, on.job.output, 0};
        place.address =
            (is_input ? owner.input : owner.output) + slice_start(&path, which.chunk, offset);
        place.scaled = SCALES && is_input;
        if (place.scaled)
            into.scalars[index] =
                scalar_pack(is_peers ? owner.scalar : scalar_of(on.job), (muster_type)on.job.type);
    }
    into.extents[index] = place;
    return ready;
}

DEVICE variant variant_of(const channel &on, const step &now)
{
    variant how = variant_for(on.job.type, on.job.op, on.self.ranks, now.completes);
    how.inputs = now.inputs;
    how.sources = plan_operands(&on.state.current) + now.first_operand;
    return how;
}

DEVICE operands operands_of(const ready_step &ready, const step &now)
{
    return {ready.extents, ready.extents + now.sources, ready.scalars, now.sources,
            now.destinations};
}

#endif
