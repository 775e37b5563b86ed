/*
 * Long or many sends and receives. In each block, thread i looks after p2p op i. The block goes
 * round and round: those threads look, without waiting, whether their next slice can move, and then
 * all threads move the slices that can. So no p2p op ever holds up another.
 */
#include "kernels/cuda/p2p/channel.cuh"

/* The block's shared memory. A p2p op with nothing to move has empty extents. */
struct board {
    extent sources[BASIC_PROTOCOLS][P2P_OPS_PER_LAUNCH];
    extent destinations[BASIC_PROTOCOLS][P2P_OPS_PER_LAUNCH];
    flow flows[P2P_OPS_PER_LAUNCH];
    bool done[P2P_OPS_PER_LAUNCH]; /* changes only where no thread is reading it */
};

/* An end that the board does not show yet counts as ready too. */
DEVICE look put_up_slice(const p2p_op &item, flow &mine, board &shared, uint64_t collectives)
{
    if (mine.phase == PHASE_QUEUED && (item.after == 0 || shared.done[item.after - 1]))
        start_flow(item, mine, load_start(counters_of(item, mine)),
                   p2p_op_signature(&item) + collectives);
    if (item.in_place && mine.phase != PHASE_DONE &&
        shared.flows[threadIdx.x - 1].offset <= mine.offset) /* that slice is not sent yet */
        return found_nothing(mine, AWAIT_CREDIT, 0, 0);
    const look found = look_at_flow(item, mine, shared.sources[item.protocol][threadIdx.x],
                                    shared.destinations[item.protocol][threadIdx.x]);
    return mine.phase == PHASE_DONE && !shared.done[threadIdx.x] ? LOOK_READY : found;
}

/* Moves every slice that is up. An LL slot's header is sent after its lines, but may pass them. */
DEVICE bool move_slices(const launch_head &head, uint64_t number, const p2p_op *items,
                        const board &shared)
{
    copy_simple<BLOCK_THREADS>({shared.sources[PROTOCOL_SIMPLE],
                                shared.destinations[PROTOCOL_SIMPLE], nullptr, head.count,
                                head.count});
    const operands lines = {shared.sources[PROTOCOL_LL], shared.destinations[PROTOCOL_LL], nullptr,
                            head.count, head.count};
    uint32_t longest = 0;
    for (uint32_t i = threadIdx.x % WARP; i < head.count; i += WARP)
        longest = max(longest, (uint32_t)lines.sources[i].length);
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        longest = max(longest, __shfl_xor_sync(~0U, longest, distance));
    const auto who = [&](uint32_t index) {
        return waiter{number, index, items[index].peer, (operation)items->operation};
    };
    const shortfall lack = move_ll<bytewise>(head.self, lines, longest, true, {}, who);
    if (lack.happened)
        fail_wait(head.self, who(lack.source), AWAIT_DATA, lines.sources[lack.source].flag,
                  lack.seen);
    return __syncthreads_and(!lack.happened);
}

template <int CAPACITY>
static __global__ void __launch_bounds__(BLOCK_THREADS, 1)
    run_p2p_ops(const __grid_constant__ p2p_op_list<CAPACITY> launch)
{
    __shared__ board shared;
    const endpoint &self = launch.head.self;
    const bool minder = threadIdx.x < launch.head.count;
    const p2p_op &item = launch.p2p_ops[minder ? threadIdx.x : 0];
    flow &mine = shared.flows[minder ? threadIdx.x : 0];
    if (minder) {
        open_flow(self, item, mine);
        shared.done[threadIdx.x] = false;
        for (int kind = 0; kind < BASIC_PROTOCOLS; kind++)
            shared.sources[kind][threadIdx.x] = {};
    }
    await_previous_kernel();
    timestamp_start(self, launch.number);

    const uint64_t before = load_history(self);
    bool failed = minder && load_relaxed(self.halted);
    const uint64_t collectives = history_of_shares(launch, before);
    if (launch.signature) {
        __syncthreads();
        if (threadIdx.x < WARP)
            save_history(self, collectives);
    }
    for (patience wait = {};;) {
        if (!__syncthreads_or(minder && (failed || mine.phase != PHASE_DONE)))
            return timestamp_end(self, launch.number);
        if (__syncthreads_or(failed))
            return;
        const look found = minder ? put_up_slice(item, mine, shared, collectives) : LOOK_NOTHING;
        const bool moving = __syncthreads_or(found == LOOK_READY);
        if (moving && !move_slices(launch.head, launch.number, launch.p2p_ops, shared))
            return;
        if (moving)
            wait = {};
        if (!minder)
            continue;

        if (found == LOOK_READY && mine.phase != PHASE_DONE) {
            shared.sources[item.protocol][threadIdx.x] = {};
            finish_slice(item, mine);
        }
        shared.done[threadIdx.x] = mine.phase == PHASE_DONE;
        const bool waiting = !moving && mine.phase != PHASE_QUEUED && mine.phase != PHASE_DONE;
        const auto who = [&] {
            return waiter{launch.number, threadIdx.x, item.peer, (operation)item.operation};
        };
        if (found == LOOK_MISMATCH || (waiting && !keep_waiting(self, wait, mine.awaited, who)))
            failed = !fail_wait(self, who(), mine.awaited, mine.expected, mine.seen,
                                found == LOOK_MISMATCH);
    }
}

const void *kernel_for_p2p_ops(size_t count)
{
    return count <= FEW_P2P_OPS ? (const void *)run_p2p_ops<FEW_P2P_OPS>
                                : (const void *)run_p2p_ops<P2P_OPS_PER_LAUNCH>;
}
