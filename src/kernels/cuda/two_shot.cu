/*
 * The kernel for the two-shot all_reduce under LL; see fixed_shape.cuh. A thread sends its pack of
 * every other rank's chunk, reduces its pack of the own chunk, sends that result, and receives the
 * other results. A block does this for each of its slices.
 */
#include "kernels/cuda/fixed_shape.cuh"

/* The plan's steps that send. The step after each of them receives. */
enum { SCATTER, REDUCE };

/* One slice of every chunk. Where the buffer ends, a chunk's slice is short or empty. */
struct slices {
    uint32_t start; /* in chunk 0 */
    uint32_t length;
};

DEVICE extent slice_in(const fixed_shape_launch &launch, const char *buffer, slices current,
                       uint32_t chunk)
{
    const uint32_t start = chunk * launch.chunk_bytes + current.start;
    return {(char *)buffer + start,
            start < launch.bytes ? min(current.length, launch.bytes - start) : 0};
}

/* The ranks whose chunks have a pack for this thread. Only the last of those packs can be short. */
struct held_packs {
    uint32_t whole;  /* a bit for each rank */
    uint32_t ragged; /* at most one bit */
};

DEVICE held_packs packs_of(const fixed_shape_launch &launch, slices current, uint32_t offset)
{
    held_packs held = {};
#pragma unroll
    for (uint32_t rank = 0; rank < FIXED_SHAPE_RANKS; rank++) {
        const uint32_t start = rank * launch.chunk_bytes + current.start + offset;
        if (offset < current.length && rank < launch.head.self.ranks && start < launch.bytes)
            (start + PACK <= launch.bytes ? held.whole : held.ragged) |= 1U << rank;
    }
    return held;
}

/* Chunk 0 has the longest slice, so its extent can stand for all whole packs. */
template <typename Reduction>
DEVICE void read_input(const fixed_shape_launch &launch, slices current, uint32_t offset,
                       held_packs held, uint64_t (&packs)[FIXED_SHAPE_RANKS])
{
    load_packs(slice_in(launch, launch.input, current, 0), offset, launch.chunk_bytes, held.whole,
               packs);
    const uint64_t last =
        held.ragged
            ? load_pack(slice_in(launch, launch.input, current, __ffs((int)held.ragged) - 1),
                        offset)
            : 0;
    const uint64_t scalars =
        Reduction::SCALES ? scalar_pack(scalar_of(launch), (muster_type)launch.type) : 0;
#pragma unroll
    for (uint32_t rank = 0; rank < FIXED_SHAPE_RANKS; rank++) {
        packs[rank] = held.ragged >> rank & 1 ? last : packs[rank];
        if (Reduction::SCALES)
            packs[rank] = Reduction::scale(packs[rank], scalars);
    }
}

DEVICE uint64_t pack_of(const uint64_t (&packs)[FIXED_SHAPE_RANKS], uint32_t wanted)
{
    uint64_t pack = 0;
#pragma unroll
    for (uint32_t rank = 0; rank < FIXED_SHAPE_RANKS; rank++)
        pack = rank == wanted ? packs[rank] : pack;
    return pack;
}

DEVICE void write_output(const fixed_shape_launch &launch, slices current, uint32_t offset,
                         held_packs held, const uint64_t (&packs)[FIXED_SHAPE_RANKS])
{
    store_packs(slice_in(launch, launch.output, current, 0), offset, launch.chunk_bytes, held.whole,
                packs);
    const uint32_t last = __ffs((int)held.ragged) - 1;
    if (held.ragged)
        store_pack(slice_in(launch, launch.output, current, last), offset, pack_of(packs, last));
}

/* What a thread keeps from one shot to the next. Only the last warp has the call hash. */
struct two_shot_state {
    peer_link link;
    uint64_t credit;
    uint64_t call_hash;
    bool has_peer;
    bool healthy;
};

/* The lengths of the slots that a lane's link carries, and the ranks with which a thread has packs.
 */
struct shot {
    uint32_t step; /* that sends; the next step receives */
    uint32_t sent_bytes;
    uint32_t received_bytes;
    uint32_t to;
    uint32_t from;
};

/* The rank's headers of the second shot leave only after those of the first have been checked. */
DEVICE bool check_header(const fixed_shape_launch &launch, const two_shot_state &state,
                         const shot &now)
{
    const peer_link &link = state.link;
    if (link.in.sequence > 0) /* see claim_source_slot */
        store_relaxed(link.remote_fifo.ctrl->credits[PROTOCOL_LL], link.in.sequence);
    return await_header<PROTOCOL_LL>(
        launch.head.self, {launch.number, now.step + 1, link.peer, (operation)launch.operation},
        fifo_ctrl_header(link.local_fifo.ctrl, PROTOCOL_LL, link.in.sequence),
        slot_header(link.in.sequence, now.received_bytes, state.call_hash));
}

/* Sends the packs, and replaces those that it receives. False for all threads if any has failed. */
DEVICE bool exchange(const fixed_shape_launch &launch, two_shot_state &state, const shot &now,
                     uint32_t offset, uint64_t (&packs)[FIXED_SHAPE_RANKS])
{
    const endpoint &self = launch.head.self;
    peer_link &link = state.link;
    const bool is_counter_warp = threadIdx.x >= blockDim.x - WARP;
    if (state.has_peer) {
        link.out.slot = fifo_slot(link.remote_fifo, &self.sizes, PROTOCOL_LL, link.out.sequence);
        link.in.slot = fifo_slot(link.local_fifo, &self.sizes, PROTOCOL_LL, link.in.sequence);
    }
    if (state.has_peer && state.healthy && !slot_is_free(link.out.sequence, state.credit))
        state.healthy =
            await_counter(self, {launch.number, now.step, link.peer, (operation)launch.operation},
                          AWAIT_CREDIT, link.local_fifo.ctrl->credits[PROTOCOL_LL],
                          link.out.sequence + 1 - FIFO_DEPTH, state.credit);
    state.healthy = __all_sync(~0U, state.healthy);
    if (!is_counter_warp)
        send_to_all(link.out, state.healthy ? now.to : 0, offset, packs);
    else if (state.has_peer && state.healthy)
        send_header(self, link, now.sent_bytes, state.call_hash);

    /* Every warp has read the counters and the earlier slots by now. */
    if (!__syncthreads_and(state.healthy))
        return false;
    if (is_counter_warp) {
        state.healthy = !state.has_peer || check_header(launch, state, now);
    } else {
        extent slots[FIXED_SHAPE_RANKS];
#pragma unroll
        for (int rank = 0; rank < FIXED_SHAPE_RANKS; rank++) {
            slots[rank] = slot_with(link.in, rank);
            slots[rank].address = now.from >> rank & 1 ? slots[rank].address : nullptr;
        }
        state.healthy = receive_from_all(launch, now.step + 1, slots, offset, packs);
    }
    link.out.sequence++;
    link.in.sequence++;
    return true;
}

/* Both shots go through one copy of the code, which the second then finds in the cache. */
template <typename Reduction>
DEVICE bool run_slices(const fixed_shape_launch &launch, two_shot_state &state, slices current)
{
    const uint32_t own = launch.shape.own_chunk, ranks = launch.head.self.ranks;
    const uint32_t offset = threadIdx.x * PACK;
    const held_packs held = packs_of(launch, current, offset);
    const uint32_t in_peers = (held.whole | held.ragged) & launch.shape.sends;
    const uint32_t in_own = (held.whole | held.ragged) >> own & 1 ? launch.shape.sends : 0;
    shot now = {SCATTER,
                slice_in(launch, nullptr, current, state.link.peer % FIXED_SHAPE_RANKS).length,
                slice_in(launch, nullptr, current, own).length, in_peers, in_own};
    uint64_t packs[FIXED_SHAPE_RANKS] = {};
    read_input<Reduction>(launch, current, offset, held, packs);
#pragma unroll 1
    while (exchange(launch, state, now, offset, packs)) {
        if (now.step == REDUCE) {
            if (state.healthy)
                write_output(launch, current, offset, held, packs);
            return true;
        }
        const uint64_t result = reduce_in_order<Reduction>(
            packs, ranks, reduce_args_for(launch.type, launch.op, ranks, true));
        for (uint64_t &pack : packs)
            pack = result;
        now = {REDUCE, now.received_bytes, now.sent_bytes, now.from, now.to};
    }
    return false;
}

template <typename Reduction>
static __global__ void __launch_bounds__(BLOCK_THREADS + WARP, 1)
    two_shot_kernel(const __grid_constant__ fixed_shape_launch launch)
{
    const endpoint &self = launch.head.self;
    const bool has_peer = (uint32_t)launch.shape.sends >> threadIdx.x % WARP & 1;
    const bool is_counter_warp = threadIdx.x >= blockDim.x - WARP;
    two_shot_state state = {open_link(self, has_peer), 0, 0, has_peer, false};
    peer_link &link = state.link;
    await_previous_kernel();

    state.healthy = !load_relaxed(self.halted);
    if (has_peer) {
        link.out.sequence = load_relaxed(&link.counters->sent[PROTOCOL_LL]);
        link.in.sequence = load_relaxed(&link.counters->received[PROTOCOL_LL]);
        state.credit = load_relaxed(link.local_fifo.ctrl->credits[PROTOCOL_LL]);
    }
    if (is_counter_warp)
        state.call_hash = call_hash_next(load_call_hash(self), launch.signature);
    timestamp_start(self, launch.number);
#pragma unroll 1
    for (uint32_t start = blockIdx.x * launch.slice_bytes; start < launch.chunk_bytes;
         start += gridDim.x * launch.slice_bytes)
        if (!run_slices<Reduction>(launch, state,
                                   {start, min(launch.slice_bytes, launch.chunk_bytes - start)}))
            return;
    allow_next_kernel();
    if (state.healthy)
        timestamp_end(self, launch.number);
    if (!is_counter_warp)
        return;
    if (has_peer) {
        link.counters->sent[PROTOCOL_LL] = link.out.sequence;
        link.counters->received[PROTOCOL_LL] = link.in.sequence;
    }
    save_call_hash(self, state.call_hash);
}

struct two_shot_kernels {
    template <typename Reduction>
    static const void *find()
    {
        return (const void *)two_shot_kernel<Reduction>;
    }
};

const void *kernel_for_two_shot(muster_type type, muster_op op)
{
    return kernel_for<two_shot_kernels>(type, op);
}
