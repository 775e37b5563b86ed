/*
 * The kernel for long or many sends and receives. In each block, thread i handles p2p op i. The
 * block loops: those threads poll whether their next slice can move, and then all threads move the
 * slices that can. So no p2p op ever blocks another.
 */
#include "kernels/cuda/p2p/channel.cuh"

/* The block's shared memory. A p2p op with nothing to move has empty extents. */
struct block_state {
    extent sources[BASIC_PROTOCOLS][P2P_OPS_PER_LAUNCH];
    extent destinations[BASIC_PROTOCOLS][P2P_OPS_PER_LAUNCH];
    p2p_channel channels[P2P_OPS_PER_LAUNCH];
    bool done[P2P_OPS_PER_LAUNCH]; /* changes only where no thread is reading it */
};

/* A p2p op that has finished, but is not yet marked in `done`, counts as ready too. */
DEVICE poll_result post_slice(const p2p_op &op, p2p_channel &state, block_state &shared,
                              uint64_t collective_hash)
{
    if (state.phase == PHASE_QUEUED && (op.after == 0 || shared.done[op.after - 1]))
        p2p_channel_start(op, state, load_start(counters_of(op, state)),
                          p2p_op_signature(&op) + collective_hash);
    if (op.in_place && state.phase != PHASE_DONE &&
        shared.channels[threadIdx.x - 1].offset <= state.offset) /* that slice is not sent yet */
        return poll_not_ready(state, AWAIT_CREDIT, 0, 0);
    const poll_result found = p2p_channel_poll(op, state, shared.sources[op.protocol][threadIdx.x],
                                               shared.destinations[op.protocol][threadIdx.x]);
    return state.phase == PHASE_DONE && !shared.done[threadIdx.x] ? POLL_READY : found;
}

/* Moves every posted slice. An LL slot's header is sent after its lines, but may overtake them. */
DEVICE bool move_slices(const launch_head &head, uint64_t number, const p2p_op *items,
                        const block_state &shared)
{
    copy_simple<BLOCK_THREADS>({shared.sources[PROTOCOL_SIMPLE],
                                shared.destinations[PROTOCOL_SIMPLE], nullptr, head.count,
                                head.count});
    const step_operands lines = {shared.sources[PROTOCOL_LL], shared.destinations[PROTOCOL_LL],
                                 nullptr, head.count, head.count};
    uint32_t longest = 0;
    for (uint32_t i = threadIdx.x % WARP; i < head.count; i += WARP)
        longest = max(longest, (uint32_t)lines.sources[i].length);
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        longest = max(longest, __shfl_xor_sync(~0U, longest, distance));
    const auto who = [&](uint32_t index) {
        return wait_id{number, index, items[index].peer, (operation)items->operation};
    };
    const ll_failure failure = move_ll<bytewise>(head.self, lines, longest, true, {}, who);
    if (failure.failed)
        fail_wait(head.self, who(failure.source), AWAIT_DATA, lines.sources[failure.source].flag,
                  failure.seen);
    return __syncthreads_and(!failure.failed);
}

template <int CAPACITY>
static __global__ void __launch_bounds__(BLOCK_THREADS, 1)
    sendrecv_blocks_kernel(const __grid_constant__ p2p_op_list<CAPACITY> launch)
{
    __shared__ block_state shared;
    const endpoint &self = launch.head.self;
    const bool owns_op = threadIdx.x < launch.head.count;
    const p2p_op &op = launch.p2p_ops[owns_op ? threadIdx.x : 0];
    p2p_channel &state = shared.channels[owns_op ? threadIdx.x : 0];
    if (owns_op) {
        p2p_channel_open(self, op, state);
        shared.done[threadIdx.x] = false;
        for (int kind = 0; kind < BASIC_PROTOCOLS; kind++)
            shared.sources[kind][threadIdx.x] = {};
    }
    await_previous_kernel();
    timestamp_start(self, launch.number);

    const uint64_t before = load_call_hash(self);
    bool failed = owns_op && load_relaxed(self.halted);
    const uint64_t collective_hash = call_hash_of_shards(launch, before);
    if (launch.signature) {
        __syncthreads();
        if (threadIdx.x < WARP)
            save_call_hash(self, collective_hash);
    }
    for (spin_state spin = {};;) {
        if (!__syncthreads_or(owns_op && (failed || state.phase != PHASE_DONE)))
            return timestamp_end(self, launch.number);
        if (__syncthreads_or(failed))
            return;
        const poll_result found =
            owns_op ? post_slice(op, state, shared, collective_hash) : POLL_NOT_READY;
        const bool moving = __syncthreads_or(found == POLL_READY);
        if (moving && !move_slices(launch.head, launch.number, launch.p2p_ops, shared))
            return;
        if (moving)
            spin = {};
        if (!owns_op)
            continue;

        if (found == POLL_READY && state.phase != PHASE_DONE) {
            shared.sources[op.protocol][threadIdx.x] = {};
            finish_slice(op, state);
        }
        shared.done[threadIdx.x] = state.phase == PHASE_DONE;
        const bool waiting = !moving && state.phase != PHASE_QUEUED && state.phase != PHASE_DONE;
        const auto who = [&] {
            return wait_id{launch.number, threadIdx.x, op.peer, (operation)op.operation};
        };
        if (found == POLL_MISMATCH || (waiting && !keep_waiting(self, spin, state.awaited, who)))
            failed = !fail_wait(self, who(), state.awaited, state.expected, state.seen,
                                found == POLL_MISMATCH);
    }
}

const void *kernel_for_p2p_blocks(size_t count)
{
    return count <= FEW_P2P_OPS ? (const void *)sendrecv_blocks_kernel<FEW_P2P_OPS>
                                : (const void *)sendrecv_blocks_kernel<P2P_OPS_PER_LAUNCH>;
}
