/*
 * Running plans on a GPU. Each block is one channel, and knows nothing of the others.
 *
 * A step has three parts, with a barrier between them. One thread per operand works out its address
 * and waits for it; the whole block moves the data; then, under Simple, one thread per link fences
 * and tells the peer. The waiting threads are the first of the block and the telling threads the
 * last, so that one step's slow fence overlaps the next step's wait.
 */
#ifndef MUSTER_KERNELS_CUDA_RUN_PLAN_CUH
#define MUSTER_KERNELS_CUDA_RUN_PLAN_CUH

#include "common/types.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/move_ll.cuh"

/* This channel's link with one of the plan's peers. */
struct peer_state {
    port *inbox;
    port *outbox;
    uint64_t sent;
    uint64_t received;
    uint64_t credit;
};

/* What a peer said in its greeting. */
struct peer_buffers {
    char *input;
    char *output;
    uint64_t scalar;
};

enum { CACHED_PLAN_BYTES = 2048 };

/* The block's shared memory. */
struct channel_state {
    extent extents[2 * STEP_MAX_WIDTH];
    uint64_t scalars[STEP_MAX_WIDTH];
    peer_state peers[PLAN_MAX_PEERS];
    peer_buffers buffers[PLAN_MAX_PEERS];
    plan current; /* its image is the one below, if that is large enough */
    uint32_t image[CACHED_PLAN_BYTES / 4];
};

struct channel {
    const endpoint &self;
    const work &job;
    channel_state &state;
};

DEVICE uint32_t own_port(const channel &on)
{
    return port_index(&on.self.geometry, LANE_COLLECTIVE, blockIdx.x);
}

DEVICE waiter waiting_for(const channel &on, uint32_t step_index, uint32_t peer)
{
    return {on.job.number, step_index, plan_peers(&on.state.current)[peer], LANE_COLLECTIVE};
}

/*
 * Brings a plan and its links into shared memory; thread p looks after peer p, and gets its cursor.
 * This reads only what never changes, so it runs while the previous kernel finishes.
 */
DEVICE cursor *open_plan(const channel &on, const plan &chosen)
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
    const struct link ends = on.self.links[rank];
    peer_state &peer = on.state.peers[threadIdx.x];
    peer.inbox = port_at(ends.inbox, &on.self.geometry, own_port(on));
    peer.outbox = port_at(ends.outbox, &on.self.geometry, own_port(on));
    return endpoint_cursor(&on.self, rank, own_port(on));
}

/* False on a rank that has failed: what it sent now could pass for an earlier operation's data. */
template <protocol PROTOCOL>
DEVICE bool load_cursors(const channel &on, const cursor *mine)
{
    bool healthy = true;
    if (mine) {
        peer_state &peer = on.state.peers[threadIdx.x];
        const uint64_t sent = load_relaxed(&mine->sent[PROTOCOL]);
        const uint64_t received = load_relaxed(&mine->received[PROTOCOL]);
        healthy = !load_relaxed(on.self.halted);
        const uint64_t *credit = peer.inbox->credits[PROTOCOL];
        peer.credit = PROTOCOL == PROTOCOL_LL ? load_relaxed(credit) : load_acquire(credit);
        peer.sent = sent;
        peer.received = received;
    }
    return __syncthreads_and(healthy);
}

template <protocol PROTOCOL>
DEVICE void save_cursors(const channel &on, cursor *mine)
{
    if (mine) {
        mine->sent[PROTOCOL] = on.state.peers[threadIdx.x].sent;
        mine->received[PROTOCOL] = on.state.peers[threadIdx.x].received;
    }
}

/* A scalar, repeated to fill a pack. */
DEVICE uint64_t scalar_pack(uint64_t scalar, muster_type type)
{
    for (size_t bits = 8 * type_size(type); bits < 64; bits *= 2)
        scalar |= scalar << bits;
    return scalar;
}

template <protocol PROTOCOL>
DEVICE bool claim_source_slot(const channel &on, uint32_t step_index, uint32_t index, extent &slot)
{
    peer_state &peer = on.state.peers[index];
    const uint64_t sequence = peer.received++;
    slot.address = port_slot(peer.inbox, &on.self.geometry, PROTOCOL, sequence);
    slot.flag = slot_flag(sequence);
    if (PROTOCOL == PROTOCOL_SIMPLE)
        return await_header(on.self, waiting_for(on, step_index, index),
                            &peer.inbox->headers[PROTOCOL][sequence % LINK_DEPTH],
                            slot_header(sequence, slot.length, work_signature(&on.job)));

    /*
     * Earlier slots are handed back only now, so that no kernel ends on a store to a peer. No fence
     * is needed: each of their lines was polled until it held its final value.
     */
    store_relaxed(peer.outbox->credits[PROTOCOL], sequence);
    return true;
}

template <protocol PROTOCOL>
DEVICE bool claim_destination_slot(const channel &on, uint32_t step_index, uint32_t index,
                                   extent &slot)
{
    peer_state &peer = on.state.peers[index];
    const uint64_t sequence = peer.sent++;
    slot.address = port_slot(peer.outbox, &on.self.geometry, PROTOCOL, sequence);
    slot.flag = slot_flag(sequence);
    if (!slot_is_free(sequence, peer.credit)) {
        uint64_t credit;
        if (!await_counter(on.self, waiting_for(on, step_index, index), AWAIT_CREDIT,
                           peer.inbox->credits[PROTOCOL], sequence + 1 - LINK_DEPTH, credit))
            return false;
        peer.credit = credit;
    }
    if (PROTOCOL == PROTOCOL_LL && slot_needs_scrub(sequence))
        scrub_slot(slot.address, slot.length, on.self.geometry.slot_bytes[PROTOCOL], slot.flag);
    return true;
}

/* Gives operand `index` of a step its extent, and waits until that may be used. */
template <protocol PROTOCOL, bool SCALES>
DEVICE bool resolve_operand(const channel &on, const route &path, uint32_t step_index,
                            const step &now, uint32_t index, uint64_t offset)
{
    const operand which = plan_operands(&on.state.current)[now.first_operand + index];
    extent place = {};
    place.length = slice_length(&path, on.job.bytes, which.chunk, offset);
    bool ready = true;
    if (which.kind == OPERAND_LINK) {
        place.is_link = true;
        ready = index < now.sources
                    ? claim_source_slot<PROTOCOL>(on, step_index, which.peer, place)
                    : claim_destination_slot<PROTOCOL>(on, step_index, which.peer, place);
    } else {
        const bool is_input = which.kind == OPERAND_INPUT || which.kind == OPERAND_PEER_INPUT;
        const peer_buffers owner =
            PROTOCOL == PROTOCOL_SIMPLE && which.kind >= OPERAND_PEER_INPUT
                ? on.state.buffers[which.peer]
                : peer_buffers{(char *)on.job.input, on.job.output, on.job.scalar};
        place.address =
            (is_input ? owner.input : owner.output) + slice_start(&path, which.chunk, offset);
        place.scaled = SCALES && is_input;
        if (place.scaled)
            on.state.scalars[index] = scalar_pack(owner.scalar, (muster_type)on.job.type);
    }
    on.state.extents[index] = place;
    return ready;
}

DEVICE variant variant_of(const channel &on, const step &now)
{
    const muster_type type = (muster_type)on.job.type;
    return {type == MUSTER_INT8 || type == MUSTER_INT32 || type == MUSTER_INT64,
            on.job.op == MUSTER_MAX, on.job.op == MUSTER_AVG && now.completes ? on.self.ranks : 0};
}

template <typename Reduction>
DEVICE bool finish_ll_step(const channel &on, const route &path, uint32_t step_index,
                           const step &now, const operands &move)
{
    const bool pairwise = now.kind == STEP_COPY;
    const shortfall lack =
        move_ll<Reduction>(on.self, move, pairwise ? path.slice_bytes : move.sources[0].length,
                           pairwise, variant_of(on, now));
    if (lack.happened) {
        const operand which = plan_operands(&on.state.current)[now.first_operand + lack.source];
        fail_wait(on.self, waiting_for(on, step_index, which.peer), AWAIT_DATA,
                  move.sources[lack.source].flag, lack.seen);
    }
    return __syncthreads_and(!lack.happened);
}

/* Once every thread has moved its part, announces the slots filled and hands back those read. */
DEVICE void publish_slots(const channel &on, const step &now)
{
    const uint32_t index = BLOCK_THREADS - 1 - threadIdx.x;
    uint64_t *word = nullptr;
    uint64_t value = 0;
    if (index < now.sources + now.destinations && on.state.extents[index].is_link) {
        const operand which = plan_operands(&on.state.current)[now.first_operand + index];
        const peer_state &peer = on.state.peers[which.peer];
        if (index < now.sources) {
            word = peer.outbox->credits[PROTOCOL_SIMPLE];
            value = peer.received;
        } else {
            const uint64_t sequence = peer.sent - 1;
            word = &peer.outbox->headers[PROTOCOL_SIMPLE][sequence % LINK_DEPTH];
            value = slot_header(sequence, on.state.extents[index].length, work_signature(&on.job));
        }
    }
    __syncthreads();
    if (word)
        store_release(word, value); /* pairs with await_counter, or with await_header */
}

template <typename Reduction>
DEVICE void finish_simple_step(const channel &on, const step &now, operands move)
{
    if (now.kind == STEP_COPY && !Reduction::SCALES) {
        copy_simple(move);
    } else {
        /* A copy that may have to scale is one reduction for each pair. */
        const uint32_t reductions = now.kind == STEP_COPY ? now.sources : 1;
        if (now.kind == STEP_COPY)
            move.source_count = move.destination_count = 1;
#pragma unroll 1
        for (uint32_t i = 0; i < reductions;
             i++, move.sources++, move.destinations++, move.scalars++)
            reduce_simple<Reduction>(move, variant_of(on, now));
    }
    publish_slots(on, now);
}

template <protocol PROTOCOL, typename Reduction>
DEVICE bool run_step(const channel &on, const route &path, uint32_t step_index, uint64_t offset)
{
    const step now = plan_steps(&on.state.current)[step_index];
    const bool ready = threadIdx.x >= now.sources + now.destinations ||
                       resolve_operand<PROTOCOL, Reduction::SCALES>(on, path, step_index, now,
                                                                    threadIdx.x, offset);
    if (!__syncthreads_and(ready))
        return false;

    const operands move = {on.state.extents, on.state.extents + now.sources, on.state.scalars,
                           now.sources, now.destinations};
    if (PROTOCOL == PROTOCOL_SIMPLE)
        finish_simple_step<Reduction>(on, now, move);
    else if (!finish_ll_step<Reduction>(on, path, step_index, now, move))
        return false;
    return true;
}

template <protocol PROTOCOL, typename Reduction>
DEVICE bool run_route(const channel &on, const route &path)
{
#pragma unroll 1
    for (uint64_t offset = (uint64_t)blockIdx.x * path.slice_bytes; offset < path.chunk_bytes;
         offset += (uint64_t)on.job.channels * path.slice_bytes)
#pragma unroll 1
        for (uint32_t step_index = 0; step_index < path.plan.step_count; step_index++)
            if (!run_step<PROTOCOL, Reduction>(on, path, step_index, offset))
                return false;
    return true;
}

#endif
