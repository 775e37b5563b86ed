/* The kernel for small one-shot plans under LL; see fixed_shape.cuh. Each block has one slice. */
#include "kernels/cuda/fixed_shape.cuh"

/* This block's slice of a chunk. */
DEVICE extent slice_of(const fixed_shape_launch &launch, const char *buffer, uint32_t chunk)
{
    const uint32_t start = blockIdx.x * launch.slice_bytes;
    return {(char *)buffer + chunk * launch.chunk_bytes + start,
            min(launch.slice_bytes, launch.chunk_bytes - start)};
}

/* Returns the pack of the rank's own chunk, and fills in the packs for the peers. */
template <typename Reduction>
DEVICE uint64_t read_input(const fixed_shape_launch &launch, uint32_t offset,
                           uint64_t (&packs)[FIXED_SHAPE_RANKS])
{
    const fixed_shape shape = launch.shape;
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
    for (int rank = 0; rank < FIXED_SHAPE_RANKS; rank++) {
        if (!shape.scatters_input)
            packs[rank] = own;
        else if (Reduction::SCALES)
            packs[rank] = Reduction::scale(packs[rank], scalars);
    }
    return own;
}

template <typename Reduction>
DEVICE void write_output(const fixed_shape_launch &launch, uint32_t offset, uint64_t own,
                         const uint64_t (&packs)[FIXED_SHAPE_RANKS])
{
    const fixed_shape shape = launch.shape;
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

/* No data is forwarded, so the data need not wait for this. A wrong header still fails the rank. */
DEVICE void count_and_check(const fixed_shape_launch &launch, const peer_link &state,
                            uint32_t length, uint64_t call_hash)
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
    one_shot_kernel(const __grid_constant__ fixed_shape_launch launch)
{
    const endpoint &self = launch.head.self;
    const uint32_t peer = threadIdx.x % WARP;
    const bool sends = (uint32_t)launch.shape.sends >> peer & 1;
    const bool receives = (uint32_t)launch.shape.receives >> peer & 1;
    peer_link state = open_link(self, sends || receives);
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
    uint64_t packs[FIXED_SHAPE_RANKS] = {};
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
        send_to_all(out, active && healthy ? ~0U : 0, offset, packs);
    else if (sends && healthy)
        send_header(self, state, length, call_hash_next(before, launch.signature));
    if (!waits)
        timestamp_start(self, launch.number);

    /* Every warp has read the counters by now. */
    if (!__syncthreads_and(healthy))
        return;
    if (is_counter_warp)
        return count_and_check(launch, state, length, call_hash_next(before, launch.signature));

    extent slots[FIXED_SHAPE_RANKS];
#pragma unroll
    for (int rank = 0; rank < FIXED_SHAPE_RANKS; rank++) {
        slots[rank] = slot_with(in, rank);
        packs[rank] = own;
    }
    if (!active || !receive_from_all(launch, launch.shape.sends != 0, slots, offset, packs))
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
