/*
 * A block's view of a plan: its links, and the addresses and waits that follow from a step's
 * operands. Each block is one channel, and knows nothing of the others.
 */
#ifndef MUSTER_KERNELS_CUDA_CHANNEL_CUH
#define MUSTER_KERNELS_CUDA_CHANNEL_CUH

#include "kernels/cuda/launch.h"
#include "kernels/cuda/protocols/prims_ll.cuh"

/* This channel's link with one of the plan's peers. */
struct peer_state {
    fifo_view local_fifo;
    fifo_view remote_fifo;
    uint64_t sent;
    uint64_t received;
    uint64_t credit;
    uint32_t slot_bytes; /* under the work's protocol */
};

/* The fields of a peer's entry message. */
struct peer_buffers {
    char *input;
    char *output;
    uint64_t scalar;
};

/*
 * The store that tells the peer that a step has finished with a Simple slot. Under LL and LL128
 * `word` is the slot's header, and under LL128 `value` is the flag of its lines.
 */
struct peer_signal {
    uint64_t *word;
    uint64_t value;
};

/*
 * A step on one slice, once its operands may be used. The extents are the sources, then the
 * destinations, then the signals: links of length 0, which are posted like any link. A step that
 * only signals is a STEP_COPY with no sources and no destinations. The last two fields are set only
 * under Simple.
 */
struct ready_step {
    extent extents[2 * STEP_MAX_WIDTH];
    peer_signal signals[2 * STEP_MAX_WIDTH];
    uint64_t scalars[STEP_MAX_WIDTH];
    step descriptor;
    uint16_t signal_count;
    bool in_bulk; /* in a launch with bulk loads: the sources arrive through them */
};

DEVICE uint32_t extent_count(const ready_step &ready)
{
    return ready.descriptor.sources + ready.descriptor.destinations + ready.signal_count;
}

/* An extent's flag under Simple. Only move_nvls reads it. */
enum {
    EXTENT_MULTICAST = 1,
    EXTENT_ALIASED = 2 /* other steps of the plan may reach the same memory by another address */
};

enum { CACHED_PLAN_BYTES = 4096 };

/* In the block's shared memory. */
struct channel_state {
    peer_state peers[PLAN_MAX_PEERS];
    peer_buffers buffers[PLAN_MAX_PEERS];
    uint64_t call_hash; /* including the current work */
    plan current;       /* its image is in `image`, if it fits there */
    uint32_t image[CACHED_PLAN_BYTES / 4];
};

struct channel {
    const endpoint &self;
    const work &coll;
    channel_state &state;
    uint32_t *slice_counters; /* this work's entry of endpoint.slice_counters */
    const work *earlier;      /* the work before it in the launch, or null */
};

/*
 * Takes the call hash from before the launch, and returns the hash that includes this work. The
 * other threads see it after the block's next barrier. For the threads that handle a peer; without
 * peers, no thread needs the hash.
 */
DEVICE uint64_t enter_work(const channel &ctx, uint64_t call_hash)
{
    static_assert(WORKS_PER_LAUNCH == 2, "");
    if (ctx.earlier)
        call_hash = call_hash_next(call_hash, ctx.earlier->signature);
    call_hash = call_hash_next(call_hash, ctx.coll.signature);
    if (threadIdx.x == 0)
        ctx.state.call_hash = call_hash;
    return call_hash;
}

DEVICE wait_id wait_id_for(const channel &ctx, uint32_t step_index, uint32_t peer)
{
    return {ctx.coll.number, step_index, plan_peers(&ctx.state.current)[peer],
            (operation)ctx.coll.operation};
}

/*
 * Loads a plan and its links into shared memory; thread p handles peer p, and gets its cursor. This
 * reads only constant data, so it runs while the previous kernel finishes.
 */
DEVICE fifo_cursor *open_plan(const channel &ctx, plan chosen)
{
    if (chosen.variants)
        chosen = plan_variants(
            &chosen)[plan_variant_of_channel(chosen.variants, blockIdx.x, ctx.coll.channels)];
    const uint32_t bytes = plan_image_bytes(&chosen);
    const bool is_peer = threadIdx.x < chosen.peer_count;
    const uint32_t rank = is_peer ? plan_peers(&chosen)[threadIdx.x] : 0;
    if (bytes <= CACHED_PLAN_BYTES)
#pragma unroll 1
        for (uint32_t i = threadIdx.x; i < bytes / 4; i += blockDim.x)
            ctx.state.image[i] = ((const uint32_t *)chosen.image)[i];
    if (threadIdx.x == 0) {
        ctx.state.current = chosen;
        if (bytes <= CACHED_PLAN_BYTES)
            ctx.state.current.image = ctx.state.image;
    }
    if (!is_peer)
        return nullptr;
    const struct fifo_link *ends = endpoint_link(&ctx.self, rank, TRAFFIC_COLLECTIVE);
    peer_state &peer = ctx.state.peers[threadIdx.x];
    peer.local_fifo = fifo_view_at(ends->local_fifo, &ends->sizes, blockIdx.x);
    peer.remote_fifo = fifo_view_at(ends->remote_fifo, &ends->sizes, blockIdx.x);
    peer.slot_bytes = ends->sizes.slot_bytes[ctx.coll.protocol];
    return endpoint_cursor(&ctx.self, rank, TRAFFIC_COLLECTIVE, blockIdx.x);
}

/* False on a rank that has failed: peers could take its data for an earlier operation's. */
template <protocol PROTOCOL>
DEVICE bool load_cursors(const channel &ctx, const fifo_cursor *cursor)
{
    bool healthy = true;
    if (cursor) {
        peer_state &peer = ctx.state.peers[threadIdx.x];
        const uint64_t sent = load_relaxed(&cursor->sent[PROTOCOL]);
        const uint64_t received = load_relaxed(&cursor->received[PROTOCOL]);
        const uint32_t halted = load_relaxed(ctx.self.halted);
        const uint64_t before = load_call_hash(ctx.self);
        const uint64_t *credit = peer.local_fifo.ctrl->credits[PROTOCOL];
        peer.credit = PROTOCOL == PROTOCOL_SIMPLE ? load_acquire(credit) : load_relaxed(credit);
        peer.sent = sent;
        peer.received = received;
        healthy = !halted;
        (void)enter_work(ctx, before);
    }
    return __syncthreads_and(healthy);
}

template <protocol PROTOCOL>
DEVICE void save_cursors(const channel &ctx, fifo_cursor *cursor)
{
    if (cursor) {
        cursor->sent[PROTOCOL] = ctx.state.peers[threadIdx.x].sent;
        cursor->received[PROTOCOL] = ctx.state.peers[threadIdx.x].received;
    }
}

template <protocol PROTOCOL>
DEVICE void find_slot(const channel &ctx, fifo_view range, uint32_t slot_bytes, uint64_t sequence,
                      extent &slot, peer_signal &signal)
{
    signal.word = fifo_ctrl_header(range.ctrl, PROTOCOL, sequence);
    if (PROTOCOL == PROTOCOL_LL128) {
        slot.address = ll128_slot(range, &ctx.self.sizes, sequence);
        slot.flag = signal.value = ll128_flag(sequence);
    } else {
        slot.address = fifo_slot_of_size(range, slot_bytes, PROTOCOL, sequence);
        slot.flag = slot_flag(sequence);
    }
}

template <protocol PROTOCOL>
DEVICE bool claim_source_slot(const channel &ctx, uint32_t step_index, uint32_t index, extent &slot,
                              peer_signal &signal)
{
    peer_state &peer = ctx.state.peers[index];
    const uint64_t sequence = peer.received++;
    find_slot<PROTOCOL>(ctx, peer.local_fifo, peer.slot_bytes, sequence, slot, signal);
    if (PROTOCOL == PROTOCOL_SIMPLE) {
        const uint64_t *header = signal.word;
        signal = {peer.remote_fifo.ctrl->credits[PROTOCOL], sequence + 1};
        return await_header<PROTOCOL>(ctx.self, wait_id_for(ctx, step_index, index), header,
                                      slot_header(sequence, slot.length, ctx.state.call_hash));
    }
    /*
     * Earlier slots' credits are returned only now, so that no kernel ends on a store to a peer. No
     * fence is needed: each of their lines was polled until it held its final value. A credit of 0
     * is left out, since credits_await could not see it arrive.
     */
    if (sequence > 0)
        store_relaxed(peer.remote_fifo.ctrl->credits[PROTOCOL], sequence);
    return true;
}

template <protocol PROTOCOL>
DEVICE bool claim_destination_slot(const channel &ctx, uint32_t step_index, uint32_t index,
                                   extent &slot, peer_signal &signal)
{
    peer_state &peer = ctx.state.peers[index];
    const uint64_t sequence = peer.sent++;
    find_slot<PROTOCOL>(ctx, peer.remote_fifo, peer.slot_bytes, sequence, slot, signal);
    if (!slot_is_free(sequence, peer.credit)) {
        uint64_t credit;
        if (!await_counter(ctx.self, wait_id_for(ctx, step_index, index), AWAIT_CREDIT,
                           peer.local_fifo.ctrl->credits[PROTOCOL], sequence + 1 - FIFO_DEPTH,
                           credit))
            return false;
        peer.credit = credit;
    }
    if (PROTOCOL == PROTOCOL_SIMPLE)
        signal.value = slot_header(sequence, slot.length, ctx.state.call_hash);
    if (PROTOCOL == PROTOCOL_LL && slot_needs_scrub(sequence))
        scrub_slot(slot.address, slot.length, peer.slot_bytes, slot.flag);
    return true;
}

/* The address of scratch, or of a multicast operand. */
DEVICE char *nvls_address(const channel &ctx, const sliced_plan &sliced, operand entry,
                          bool is_source, uint64_t offset)
{
    if (entry.kind == OPERAND_ALL_BUFFERS)
        return (is_source ? (char *)ctx.coll.multicast.input : ctx.coll.multicast.output) +
               slice_start(&sliced, entry.chunk, offset);
    const scratch &slots = ctx.self.scratch;
    return (entry.kind == OPERAND_SCRATCH ? slots.own : slots.multicast) +
           scratch_offset(&slots, blockIdx.x, entry.peer);
}

/* Gives operand `index` of a step its extent, and waits until that may be used. */
template <protocol PROTOCOL, bool SCALES>
DEVICE bool resolve_operand(const channel &ctx, const sliced_plan &sliced, uint32_t step_index,
                            const step &current, uint32_t index, uint64_t offset, ready_step &out)
{
    const operand entry = plan_operands(&ctx.state.current)[current.first_operand + index];
    extent range = {};
    range.length = slice_length(&sliced, ctx.coll.bytes, entry.chunk, offset);
    bool ready = true;
    if (entry.kind == OPERAND_LINK) {
        range.is_link = true;
        ready = index < current.sources
                    ? claim_source_slot<PROTOCOL>(ctx, step_index, entry.peer, range,
                                                  out.signals[index])
                    : claim_destination_slot<PROTOCOL>(ctx, step_index, entry.peer, range,
                                                       out.signals[index]);
    } else if (PROTOCOL == PROTOCOL_SIMPLE && entry.kind > OPERAND_LINK) {
        range.address = nvls_address(ctx, sliced, entry, index < current.sources, offset);
    } else {
        const bool is_input = entry.kind == OPERAND_INPUT || entry.kind == OPERAND_PEER_INPUT;
        const bool is_peer_buffer = PROTOCOL == PROTOCOL_SIMPLE && entry.kind >= OPERAND_PEER_INPUT;
        const peer_buffers owner = is_peer_buffer
                                       ? ctx.state.buffers[entry.peer]
                                       : peer_buffers{(char *)ctx.coll.input, ctx.coll.output, 0};
        range.address =
            (is_input ? owner.input : owner.output) + slice_start(&sliced, entry.chunk, offset);
        range.scaled = SCALES && is_input;
        if (range.scaled)
            out.scalars[index] = scalar_pack(is_peer_buffer ? owner.scalar : scalar_of(ctx.coll),
                                             (muster_type)ctx.coll.type);
    }
    if (PROTOCOL == PROTOCOL_SIMPLE)
        range.flag = (entry.kind >= OPERAND_ALL_BUFFERS ? EXTENT_MULTICAST : 0) |
                     (sliced.plan.has_links ? EXTENT_ALIASED : 0);
    out.extents[index] = range;
    return ready;
}

/* The same for the signal that has extent `index`. */
DEVICE bool resolve_signal(const channel &ctx, uint32_t step_index, const step &current,
                           uint32_t index, ready_step &out)
{
    const step_signal signal = step_signal_at(&ctx.state.current, &current,
                                              index - current.sources - current.destinations);
    extent slot = {};
    slot.is_link = true;
    const bool ready = signal.awaited
                           ? claim_source_slot<PROTOCOL_SIMPLE>(ctx, step_index, signal.peer, slot,
                                                                out.signals[index])
                           : claim_destination_slot<PROTOCOL_SIMPLE>(ctx, step_index, signal.peer,
                                                                     slot, out.signals[index]);
    out.extents[index] = slot;
    return ready;
}

DEVICE reduce_args reduce_args_of(const channel &ctx, const step &current)
{
    reduce_args args =
        reduce_args_for(ctx.coll.type, ctx.coll.op, ctx.self.ranks, current.completes);
    args.inputs = current.inputs;
    args.sources = plan_operands(&ctx.state.current) + current.first_operand;
    return args;
}

DEVICE step_operands operands_of(const ready_step &ready, const step &current)
{
    return {ready.extents, ready.extents + current.sources, ready.scalars, current.sources,
            current.destinations};
}

#endif
