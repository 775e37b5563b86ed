/*
 * The kernel for small one-shot plans under LL (see struct one_shot_shape), where interpreting the
 * steps would take longer than moving the data. It uses links exactly as the plan would, so it can
 * be mixed with the general kernel.
 *
 * A thread has one pack of each chunk. In every warp, lane r handles the link with rank r and
 * passes its state on by shuffles, so that no barrier lies between the kernel's start and its
 * stores. One more warp, the last, has no data and handles the counters and the headers.
 */
#include "kernels/cuda/protocols/prims_ll.cuh"
#include "kernels/cuda/reduction_dispatch.cuh"

/* One direction of a lane's link. Where the plan does not use it, `slot` is null. */
struct fifo_direction {
    char *slot;
    uint64_t sequence;
};

DEVICE extent slot_with(const fifo_direction &direction, int rank)
{
    extent slot = {};
    slot.address = (char *)__shfl_sync(~0U, (uintptr_t)direction.slot, rank);
    slot.flag = __shfl_sync(~0U, slot_flag(direction.sequence), rank);
    return slot;
}

DEVICE void send_to_all(const fifo_direction &out, bool active, uint32_t offset,
                        const uint64_t (&packs)[ONE_SHOT_RANKS])
{
#pragma unroll
    for (int rank = 0; rank < ONE_SHOT_RANKS; rank++) {
        const extent to = slot_with(out, rank);
        if (active && to.address)
            store_line(to.address + 2 * offset, packs[rank], to.flag);
    }
}

/* Does not change the packs of ranks that send nothing. */
DEVICE bool receive_from_all(const one_shot_launch &launch, const extent (&slots)[ONE_SHOT_RANKS],
                             uint32_t offset, uint64_t (&packs)[ONE_SHOT_RANKS])
{
    for (spin_state spin = {};;) {
        ll_line lines[ONE_SHOT_RANKS] = {};
#pragma unroll
        for (int rank = 0; rank < ONE_SHOT_RANKS; rank++)
            if (slots[rank].address)
                lines[rank] = load_line(slots[rank].address + 2 * offset);
        uint32_t late = ONE_SHOT_RANKS, expected = 0, seen = 0;
#pragma unroll
        for (int rank = 0; rank < ONE_SHOT_RANKS; rank++) {
            if (!slots[rank].address)
                continue;
            packs[rank] = line_data(lines[rank]);
            if (!line_has(lines[rank], slots[rank].flag)) {
                late = rank;
                expected = slots[rank].flag;
                seen = flag_of(lines[rank].words[0]);
            }
        }
        if (late == ONE_SHOT_RANKS)
            return true;
        const wait_id who = {launch.number, launch.shape.sends != 0, late,
                             (operation)launch.operation};
        if (!keep_waiting(launch.head.self, spin, AWAIT_DATA, [&] { return who; }))
            return fail_wait(launch.head.self, who, AWAIT_DATA, expected, seen);
    }
}

template <typename Reduction>
DEVICE uint64_t reduce_in_order(const uint64_t (&packs)[ONE_SHOT_RANKS], uint32_t ranks,
                                const reduce_args &args)
{
    typename Reduction::accumulator total = Reduction::start(packs[0], args);
#pragma unroll
    for (uint32_t rank = 1; rank < ONE_SHOT_RANKS; rank++)
        if (rank < ranks)
            Reduction::include(total, packs[rank], rank, args);
    return Reduction::finish(total, args);
}

/* This block's slice of a chunk. */
DEVICE extent slice_of(const one_shot_launch &launch, const char *buffer, uint32_t chunk)
{
    const uint32_t start = blockIdx.x * launch.slice_bytes;
    return {(char *)buffer + chunk * launch.chunk_bytes + start,
            min(launch.slice_bytes, launch.chunk_bytes - start)};
}

/* Returns the pack of the rank's own chunk, and fills in the packs for the peers. */
template <typename Reduction>
DEVICE uint64_t read_input(const one_shot_launch &launch, uint32_t offset,
                           uint64_t (&packs)[ONE_SHOT_RANKS])
{
    const one_shot_shape shape = launch.shape;
    uint64_t own = 0;
    if (shape.copies_own_chunk || shape.reduces || (shape.sends && !shape.scatters_input))
        own = load_pack(slice_of(launch, launch.input, shape.own_chunk), offset);
    if (shape.scatters_input)
        load_packs(slice_of(launch, launch.input, 0), offset, launch.chunk_bytes, shape.sends,
                   packs);
    const uint64_t scalars =
        Reduction::SCALES ? scalar_pack(scalar_of(launch), (muster_type)launch.type) : 0;
    if (Reduction::SCALES)
        own = Reduction::scale(own, scalars);
#pragma unroll
    for (int rank = 0; rank < ONE_SHOT_RANKS; rank++) {
        if (!shape.scatters_input)
            packs[rank] = own;
        else if (Reduction::SCALES)
            packs[rank] = Reduction::scale(packs[rank], scalars);
    }
    return own;
}

template <typename Reduction>
DEVICE void write_output(const one_shot_launch &launch, uint32_t offset, uint64_t own,
                         const uint64_t (&packs)[ONE_SHOT_RANKS])
{
    const one_shot_shape shape = launch.shape;
    const uint32_t ranks = launch.head.self.ranks;
    if (shape.reduces)
        own = reduce_in_order<Reduction>(packs, ranks,
                                         reduce_args_for(launch.type, launch.op, ranks, true));
    if (shape.reduces || shape.copies_own_chunk)
        store_pack(slice_of(launch, launch.output, shape.own_chunk), offset, own);
    if (!shape.reduces)
        store_packs(slice_of(launch, launch.output, shape.gathers_output ? 0 : shape.own_chunk),
                    offset, shape.gathers_output ? launch.chunk_bytes : 0, shape.receives, packs);
}

/* The link that a lane handles, and the counters that it has read. */
struct peer_link {
    uint32_t peer;
    fifo_view local_fifo, remote_fifo;
    fifo_cursor *counters;
    fifo_direction out, in;
};

DEVICE void send_header(const endpoint &self, const peer_link &state, uint32_t length,
                        uint64_t call_hash)
{
    if (slot_needs_scrub(state.out.sequence))
        scrub_slot(state.out.slot, length, self.sizes.slot_bytes[PROTOCOL_LL],
                   slot_flag(state.out.sequence));
    store_relaxed(fifo_ctrl_header(state.remote_fifo.ctrl, PROTOCOL_LL, state.out.sequence),
                  slot_header(state.out.sequence, length, call_hash));
}

/* No data is forwarded, so the data need not wait for this. A wrong header still fails the rank. */
DEVICE void count_and_check(const one_shot_launch &launch, const peer_link &state, uint32_t length,
                            uint64_t call_hash)
{
    const endpoint &self = launch.head.self;
    const uint64_t *header =
        fifo_ctrl_header(state.local_fifo.ctrl, PROTOCOL_LL, state.in.sequence);
    const uint64_t expected = slot_header(state.in.sequence, length, call_hash);
    const uint64_t seen = state.in.slot ? load_relaxed(header) : expected;
    if (state.in.slot) {
        if (state.in.sequence > 0) /* see claim_source_slot */
            store_relaxed(state.remote_fifo.ctrl->credits[PROTOCOL_LL], state.in.sequence);
        state.counters->received[PROTOCOL_LL] = state.in.sequence + 1;
    }
    if (state.out.slot)
        state.counters->sent[PROTOCOL_LL] = state.out.sequence + 1;
    save_call_hash(self, call_hash);
    if (seen != expected)
        await_header<PROTOCOL_LL>(
            self, {launch.number, launch.shape.sends != 0, state.peer, (operation)launch.operation},
            header, expected);
}

template <typename Reduction>
static __global__ void __launch_bounds__(BLOCK_THREADS + WARP, 1)
    one_shot_kernel(const __grid_constant__ one_shot_launch launch)
{
    const endpoint &self = launch.head.self;
    const uint32_t peer = threadIdx.x % WARP;
    const bool sends = (uint32_t)launch.shape.sends >> peer & 1;
    const bool receives = (uint32_t)launch.shape.receives >> peer & 1;
    const struct fifo_link ends =
        sends || receives ? *endpoint_link(&self, peer, TRAFFIC_COLLECTIVE) : fifo_link{};
    peer_link state = {peer,
                       fifo_view_at(ends.local_fifo, &self.sizes, blockIdx.x),
                       fifo_view_at(ends.remote_fifo, &self.sizes, blockIdx.x),
                       endpoint_cursor(&self, peer, TRAFFIC_COLLECTIVE, blockIdx.x),
                       {},
                       {}};
    const uint32_t length = slice_of(launch, launch.input, 0).length;
    const uint32_t offset = threadIdx.x * PACK;
    const bool active = offset < length;
    const bool is_counter_warp = threadIdx.x >= blockDim.x - WARP;
    await_previous_kernel();

    fifo_direction &out = state.out, &in = state.in;
    bool healthy = !load_relaxed(self.halted);
    if (sends)
        out.sequence = load_relaxed(&state.counters->sent[PROTOCOL_LL]);
    if (receives)
        in.sequence = load_relaxed(&state.counters->received[PROTOCOL_LL]);
    uint64_t credit = sends ? load_relaxed(state.local_fifo.ctrl->credits[PROTOCOL_LL]) : 0;
    const uint64_t before = is_counter_warp ? load_call_hash(self) : 0;
    uint64_t packs[ONE_SHOT_RANKS] = {};
    const uint64_t own = active ? read_input<Reduction>(launch, offset, packs) : 0;
    if (receives)
        in.slot = fifo_slot(state.local_fifo, &self.sizes, PROTOCOL_LL, in.sequence);
    if (sends)
        out.slot = fifo_slot(state.remote_fifo, &self.sizes, PROTOCOL_LL, out.sequence);

    /* The start time is taken after the send, unless a wait for credit would look like lateness. */
    const bool fifo_is_full = sends && !slot_is_free(out.sequence, credit);
    const bool waits = __any_sync(~0U, fifo_is_full);
    if (waits)
        timestamp_start(self, launch.number);
    if (healthy && fifo_is_full)
        healthy = await_counter(self, {launch.number, 0, peer, (operation)launch.operation},
                                AWAIT_CREDIT, state.local_fifo.ctrl->credits[PROTOCOL_LL],
                                out.sequence + 1 - FIFO_DEPTH, credit);
    healthy = __all_sync(~0U, healthy);
    if (!is_counter_warp)
        send_to_all(out, active && healthy, offset, packs);
    else if (sends && healthy)
        send_header(self, state, length, call_hash_next(before, launch.signature));
    if (!waits)
        timestamp_start(self, launch.number);

    /* Every warp has read the counters by now. */
    if (!__syncthreads_and(healthy))
        return;
    if (is_counter_warp)
        return count_and_check(launch, state, length, call_hash_next(before, launch.signature));

    extent slots[ONE_SHOT_RANKS];
#pragma unroll
    for (int rank = 0; rank < ONE_SHOT_RANKS; rank++) {
        slots[rank] = slot_with(in, rank);
        packs[rank] = own;
    }
    if (!active || !receive_from_all(launch, slots, offset, packs))
        return;
    allow_next_kernel();
    write_output<Reduction>(launch, offset, own, packs);
    timestamp_end(self, launch.number);
}

struct one_shot_kernels {
    template <typename Reduction>
    static const void *find()
    {
        return (const void *)one_shot_kernel<Reduction>;
    }
};

const void *kernel_for_one_shot(muster_type type, muster_op op)
{
    return kernel_for<one_shot_kernels>(type, op);
}
